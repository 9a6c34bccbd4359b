"""The `Scorer`: texts in, a model's outputs out. Whatever runs a model does so through one."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.models.spec import Spec
from pairtune.utils.errors import PairtuneError
from pairtune.utils.ragged import Ragged, join_rows

EVIDENCE = "evidence"
"""The remark that holds the window which decided a long row."""


class Answers(NamedTuple):
    """What a model gave for some rows."""

    outputs: Any
    """(rows, outputs); `Ragged` where each word has outputs."""
    remarks: dict[str, list[str]]
    """Columns of text that go with the answers into files and responses, such as `EVIDENCE`.

    A cell is "" where there is nothing to say, and a column of only such cells may be left out.
    """

    @staticmethod
    def plain(outputs: Any) -> "Answers":
        """With no remarks."""
        return Answers(outputs, {})

    @staticmethod
    def join(parts: Sequence["Answers"]) -> "Answers":
        """The rows of all parts, one after another."""
        names = dict.fromkeys(name for part in parts for name in part.remarks)
        remarks = {name: [cell for part in parts for cell in part.column(name)] for name in names}
        return Answers(join_rows([part.outputs for part in parts]), remarks)

    def take(self, rows: np.ndarray) -> "Answers":
        """Those for these rows."""
        remarks = {name: [cells[row] for row in rows] for name, cells in self.remarks.items()}
        return Answers(self.outputs[rows], remarks)

    def column(self, name: str) -> list[str]:
        """One remark's cell for each row."""
        return self.remarks.get(name) or [""] * len(self.outputs)

    def with_columns(self, names: Sequence[str]) -> "Answers":
        """The same answers with just these remarks, for a table whose columns are settled."""
        return Answers(self.outputs, {name: self.column(name) for name in names})

    def remarks_on(self, row: int) -> dict[str, str]:
        """What there is to say of one row."""
        return {name: cells[row] for name, cells in self.remarks.items() if cells[row]}


@dataclass(frozen=True, eq=False, repr=False)
class Scorer(ABC):
    """A model that reads rows of texts. It decides nothing: that is left to a `Predictor`.

    A subclass needs only `score` and `digest`. The other methods' defaults suit a model that shows
    nothing of its inside, and that reads texts of any length.
    """

    name: str
    """The model's folder or its name on the Hub, for messages."""
    spec: Spec
    may_abstain: ClassVar[bool] = False
    """Whether outputs of NaN mean that a row got no answer, and not that the model is broken."""

    @abstractmethod
    def score(self, pairs: Pairs) -> Answers:
        """The answers for any number of rows. A classifier's outputs are logits."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes whenever the model does, so that saved answers are never another's."""

    def prepare(self, blocks: Iterable[Pairs]) -> None:  # noqa: B027
        """Learn of all the rows to come, for a model whose cost must be known beforehand."""

    def features(self, pairs: Pairs) -> np.ndarray:
        """(rows, width): what the model makes of each row, for a new linear head to learn from."""
        return self.score(pairs).outputs

    def vectors(self, texts: Pairs) -> np.ndarray:
        """A bi-encoder's (texts, width)."""
        raise PairtuneError(f"{self.name} gives no vector for a text.")

    def cuts(self, pairs: Pairs) -> bool:
        """Whether any of these rows is too long to be read at once."""
        return False

    def remark_names(self, pairs: Pairs) -> list[str]:
        """The remarks that some of these rows would get, found without scoring them."""
        return []

    def but(self, **changes: object) -> Self:
        """The same model, with these fields of its spec changed."""
        return replace(self, spec=self.spec.but(**changes))

    def truncating(self, side: str | None = None) -> Self:
        """The same model, reading only what fits. It cuts at this `side`, or else as trained."""
        return self.but(window_rule="first")


def is_answered(outputs: np.ndarray) -> np.ndarray:
    """(rows,) bool: all but the rows on which a model has abstained."""
    return ~np.isnan(outputs).all(axis=1)


def blank_where_unanswered(cells: list, outputs: Any) -> list:
    """A cell for each row, with None in place of those that have no answer behind them."""
    if isinstance(outputs, Ragged) or (given := is_answered(outputs)).all():
        return cells
    return [cell if is_given else None for cell, is_given in zip(cells, given, strict=True)]
