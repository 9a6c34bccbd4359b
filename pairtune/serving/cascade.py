"""A server's --fallback. It has a queue of its own, so that no other request waits for it."""

from pairtune.data.pairs import Pairs
from pairtune.inference.fallback import Fallback
from pairtune.inference.scorer import Answers
from pairtune.serving.batcher import Batcher, Truncation
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


class Cascade:
    """A `Fallback`, whose second model is behind `batcher`."""

    def __init__(self, fallback: Fallback, batcher: Batcher) -> None:
        self.fallback, self._batcher = fallback, batcher
        self._is_failing = False

    async def answers(self, pairs: Pairs, own: Answers) -> Answers:
        """As `Fallback.answers`. While the second model fails, the first one's answers stand."""
        theirs = None
        if marked := pairs.take(self.fallback.marked(own)):
            try:
                theirs = await self._batcher.answers(marked, Truncation())
                self._is_failing = False
            except PairtuneError as error:
                if not self._is_failing:
                    logger.warning(f"The fallback is not answering. {error}")
                self._is_failing = True
        return self.fallback.merged(pairs, own, theirs)
