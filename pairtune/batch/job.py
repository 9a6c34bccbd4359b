"""The `Job`: one command's scoring, block by block, wherever its flags say."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from os import PathLike
from typing import NamedTuple, Self, TypeVar

from pairtune.batch.cluster import Cluster
from pairtune.batch.folder import Folder
from pairtune.batch.place import Place
from pairtune.batch.saved_answers import SavedAnswers
from pairtune.config import Workers
from pairtune.data.pairs import Pairs
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.wording import count

T = TypeVar("T")


class _Started(NamedTuple):
    """A block whose answers may not have come yet."""

    pairs: Pairs
    wait: Callable[[], Answers]
    is_new: bool


class Job:
    """Scores in this process or on workers, and saves its answers for --resume.

    Use it in a `with` block that ends once the output is written. It serves one model.
    """

    def __init__(self, options: Workers, saves_in: Folder | None = None) -> None:
        if options.resume and saves_in is None:
            raise PairtuneError("--resume needs --output, beside which the scores are kept.")
        self._options, self._stack = options, ExitStack()
        self._saved = saves_in and SavedAnswers(saves_in, options.resume)
        self._cluster: Cluster | None = None
        self._reused_rows = 0

    @staticmethod
    def for_file(options: Workers, output: str | PathLike[str] | None) -> "Job":
        """A job that keeps its answers in a hidden folder beside its output, if it has one."""
        if output is None:
            return Job(options)
        place = Place.of(output)
        return Job(options, Folder(place.parent / f".{place.last_name}.scores"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._stack.close()
        if self._reused_rows:
            logger.info(f"Resumed: {count(self._reused_rows, 'pair')} had been scored before.")
        if self._saved and failure is None:
            self._saved.remove()

    def closed_after(self, chunks: Iterable[T]) -> Iterator[T]:
        """In place of `with`, for output that is made as it is consumed."""
        with self:
            yield from chunks

    def answers(self, predictor: Predictor, blocks: Iterable[Pairs]) -> Iterator[Answers]:
        """Each block's answers, in order. Only a few blocks are taken ahead of their turn.

        If a block cannot be read, those before it are still answered.
        """
        started: deque[_Started] = deque()
        remaining = iter(blocks)
        while True:
            try:
                pairs = next(remaining, None)
            except PairtuneError:
                yield from (self._finish(predictor, each) for each in started)
                raise
            if pairs is None:
                break
            started.append(self._start(predictor, pairs))
            while len(started) >= (self._cluster.room() if self._cluster else 1):
                yield self._finish(predictor, started.popleft())
        yield from (self._finish(predictor, each) for each in started)

    def _start(self, predictor: Predictor, pairs: Pairs) -> _Started:
        if self._saved and (saved := self._saved.get(predictor, pairs)):
            self._reused_rows += len(pairs)
            return _Started(pairs, lambda: saved, is_new=False)
        if self._options.is_local or not len(pairs):
            return _Started(pairs, lambda: predictor.answers(pairs), is_new=True)
        if self._cluster is None:
            self._cluster = self._stack.enter_context(Cluster.connect(self._options, predictor))
        return _Started(pairs, self._cluster.submit(pairs), is_new=True)

    def _finish(self, predictor: Predictor, started: _Started) -> Answers:
        with quiet():  # The caller shows one bar for all blocks.
            answers = started.wait()
        if self._saved and started.is_new:
            self._saved.put(predictor, started.pairs, answers)
        return answers
