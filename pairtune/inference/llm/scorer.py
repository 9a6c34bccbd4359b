"""The `LlmScorer`: an LLM's answers as a classifier's outputs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from pairtune.config import Inference
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits
from pairtune.inference.llm.asking import Asker
from pairtune.inference.llm.description import Description
from pairtune.inference.llm.prompt import Texts, messages
from pairtune.inference.llm.remote import ChatServer, SystemOneServer
from pairtune.inference.llm.store import RequestBudget, key_of, stored_verdicts
from pairtune.inference.scorer import Answers, Scorer
from pairtune.models.spec import Spec
from pairtune.tasks import Classification
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.wording import count

_LEAST_PROBABILITY = 1e-6
"""What the other classes get beside a bare answer, so that every logit is finite."""
_ANY_LENGTH = Limits(1_000_000)
_BYTES_PER_TOKEN = 4


@dataclass(frozen=True, eq=False, repr=False)
class LlmScorer(Scorer):
    """It asks only what the store lacks. A row that gets no class has outputs of NaN."""

    llm: Description
    options: Inference
    budget: RequestBudget
    refused: dict[str, str]
    """The keys of the rows that it would not read, each with the reason."""
    may_abstain = True

    @staticmethod
    def open(name: str, path: Path, options: Inference, budget: RequestBudget) -> "LlmScorer":
        """Read the description. Nothing is loaded or sent until a row needs an answer."""
        if options.precision == "int8" or options.ensemble:
            raise PairtuneError(f"{name} is an LLM: leave out --precision int8 and --ensemble.")
        if not options.is_local:
            raise PairtuneError(
                f"{name} is an LLM, which one process asks. In place of --workers or --scheduler, "
                "set `concurrency` in that file."
            )
        llm = Description.read(path)
        spec = Spec.of(Classification(tuple(llm.classes)), _ANY_LENGTH, foreign=True)
        return LlmScorer(name, spec, llm, options, budget, {})

    @property
    def digest(self) -> str:
        return key_of(self.llm.identity)

    def prepare(self, blocks: Iterable[Pairs]) -> None:
        """Say what these rows will cost, and then ask about those that have no stored answer."""
        new: dict[str, Texts] = {}
        digests, total, too_many = [self.digest], 0, 0
        for pairs in blocks:
            rows = dict(zip(self._keys(pairs), _texts(pairs), strict=True))
            known = stored_verdicts(list(rows)).keys() | self.refused.keys()
            for key in (key for key in rows if key not in known and key not in new):
                if len(new) < self.budget.max_requests:
                    new[key] = rows[key]
                else:
                    too_many += 1
            digests.append(pairs.text_digest)
            total += len(pairs)
        is_first = self.budget.job is None
        self.budget.belongs_to(digests)
        needed, left = len(new) + too_many, self.budget.left
        if needed > left and not self.budget.may_fall_short:
            raise self._over_the_cap(needed)
        new = dict(list(new.items())[:left])
        if needed or is_first:
            self._announce(total, list(new.values()), needed)
        if not new:
            return
        self.refused.update(self._asker.ask_all(new))
        if refused := [self.refused[key] for key in new if key in self.refused]:
            logger.warning(f"{self.name} would not read {count(len(refused), 'row')}: {refused[0]}")
        # Requests that failed and were made again may have used the budget up.
        missing = len(new) - len(refused) - len(stored_verdicts(list(new)))
        if missing and not self.budget.may_fall_short:
            raise self._over_the_cap(missing)

    def score(self, pairs: Pairs) -> Answers:
        self.prepare([pairs])
        return Answers.plain(self.stored_outputs(pairs))

    def but(self, **changes: object) -> Self:
        """Itself, since no limit on lengths applies to it."""
        return self

    def stored_outputs(self, pairs: Pairs) -> np.ndarray:
        """(rows, classes): the log-probabilities of the answers at hand. Nothing is asked."""
        keys, classes = self._keys(pairs), self.spec.labels
        verdicts, outputs = stored_verdicts(keys), np.full((len(pairs), len(classes)), np.nan)
        for row, key in enumerate(keys):
            if verdict := verdicts.get(key):
                outputs[row] = [max(verdict.get(name, 0), _LEAST_PROBABILITY) for name in classes]
        return np.log(outputs)

    def count_without_class(self, pairs: Pairs) -> int:
        """How many of these rows were asked about, and got no class."""
        keys = self._keys(pairs)
        verdicts = stored_verdicts(keys)
        return sum(verdicts.get(key) == {} or key in self.refused for key in keys)

    def _keys(self, pairs: Pairs) -> list[str]:
        identity = self.digest
        return [key_of(identity, *texts) for texts in _texts(pairs)]

    @cached_property
    def _asker(self) -> Asker:
        llm = self.llm
        if llm.url:
            server = (ChatServer if llm.api == "chat" else SystemOneServer)(llm, self.name)
            return Asker(server.ask, llm.concurrency, self.budget)
        from pairtune.inference.llm.local import LocalModel  # These two need torch.
        from pairtune.models.devices import choose_hardware

        return Asker(LocalModel(llm, choose_hardware(self.options)).ask, 1, self.budget)

    def _announce(self, rows: int, new: list[Texts], needed: int) -> None:
        chats = (messages(self.llm, texts) for texts in new)
        size = sum(len(each["content"].encode(errors="replace")) for chat in chats for each in chat)
        tokens = int(float(f"{size / _BYTES_PER_TOKEN:.2g}"))
        where = f"at {self.llm.url}" if self.llm.url else "on this machine"
        logger.info(
            f"Asking {self.llm.model} {where}: {count(len(new), 'request')}, of about {tokens:,} "
            f"tokens in all. {rows - needed:,} of the {count(rows, 'row')} need none."
        )
        if needed > len(new):
            logger.info(f"{self._cap} leaves {count(needed - len(new), 'row')} unasked.")

    @property
    def _cap(self) -> str:
        """The cap, as the subject of a sentence."""
        cap, spent = f"--max_requests {self.budget.max_requests}", self.budget.spent
        return f"{cap}, of which this job has used {spent:,}," if spent else cap

    def _over_the_cap(self, needed: int) -> PairtuneError:
        return PairtuneError(
            f"{self.name} needs {count(needed, 'more request')}, and {self._cap} allows "
            f"{self.budget.left:,}. Pass --max_requests {self.budget.spent + needed}, or give it "
            "fewer rows."
        )


def _texts(pairs: Pairs) -> list[Texts]:
    columns = [pairs.text_a] if pairs.text_b is None else [pairs.text_a, pairs.text_b]
    return list(zip(*columns, strict=True))
