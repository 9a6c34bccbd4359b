"""The `Scorer`: texts in, a model's outputs out. Whatever runs a model does so through one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.models.spec import Spec
from pairtune.utils.errors import PairtuneError
from pairtune.utils.ragged import join_rows


class Answers(NamedTuple):
    """What a model gave for some rows."""

    outputs: Any
    """(rows, outputs); `Ragged` where each word has outputs."""
    evidence: list[str]
    """For each row, the window that decided it; empty for a row that was read at once."""

    @staticmethod
    def plain(outputs: Any) -> "Answers":
        """For rows that were each read at once."""
        return Answers(outputs, [""] * len(outputs))

    @staticmethod
    def join(parts: Sequence["Answers"]) -> "Answers":
        """The rows of all parts, one after another."""
        evidence = [text for part in parts for text in part.evidence]
        return Answers(join_rows([part.outputs for part in parts]), evidence)

    def take(self, rows: np.ndarray) -> "Answers":
        """Those for these rows."""
        return Answers(self.outputs[rows], [self.evidence[row] for row in rows.tolist()])


@dataclass(frozen=True, eq=False, repr=False)
class Scorer(ABC):
    """A model that reads rows of texts. It decides nothing: that is left to a `Predictor`.

    A subclass needs only `score` and `digest`. The other methods' defaults suit a model that shows
    nothing of its inside, and that reads texts of any length.
    """

    name: str
    """The model's folder or its name on the Hub, for messages."""
    spec: Spec

    @abstractmethod
    def score(self, pairs: Pairs) -> Answers:
        """The answers for any number of rows. A classifier's outputs are logits."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the model does, so that saved answers are never another's."""

    def features(self, pairs: Pairs) -> np.ndarray:
        """(rows, width): what the model makes of each row, for a new linear head to learn from."""
        return self.score(pairs).outputs

    def vectors(self, texts: Pairs) -> np.ndarray:
        """A bi-encoder's (texts, width)."""
        raise PairtuneError(f"{self.name} gives no vector for a text.")

    def cuts(self, pairs: Pairs) -> bool:
        """Whether any of these rows is too long to be read at once."""
        return False

    def has_windows(self, pairs: Pairs) -> bool:
        """Whether any of these rows would be decided by some of its windows."""
        return False

    def but(self, **changes: object) -> Self:
        """The same model, with these fields of its spec changed."""
        return replace(self, spec=self.spec.but(**changes))

    def truncating(self, side: str | None = None) -> Self:
        """The same model, reading only what fits. It cuts at this `side`, or else as trained."""
        return self.but(window_rule="first")
