"""The `Asker`: what a sitting needs from the thing that is being labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from pairtune.labelling.answer_file import Line


class Answer(NamedTuple):
    """A label, and the place that says so."""

    label: str
    where: str


AnswersByKey = Mapping[str, Answer]
"""By each question's key."""


class Entry(NamedTuple):
    """What a line of the file says."""

    key: str | None
    """Its question. None for a mere note, or for a question that the data no longer has."""
    label: str | None
    cells: dict[str, str]
    """The line as it is to be written next."""


class Field(NamedTuple):
    """One line of a question: a name, and a text for each side."""

    name: str
    texts: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Fit:
    """What has been learnt from the answers so far."""

    queue: list[str]
    """The keys of the questions, from the one that is most worth asking."""
    decisions: np.ndarray
    """The present guess for each candidate or row, to be set against earlier ones."""
    size: int
    """How many of them matter: the links, or else the rows."""
    summary: str
    is_partial: bool = False
    """Whether the pool is still being read, so that fitting again will change it."""


class Asker(Protocol):
    """Chooses and shows questions. Only `fit` may be slow, and it runs in a thread of its own."""

    title: str
    sides: tuple[str, ...]
    """A heading for each of a field's texts."""
    classes: dict[str, str]
    """Each label as the file has it, with what the page calls it."""
    columns: list[str]
    key_columns: list[str]
    """The file's columns, and those of them that say what was asked."""
    unit: str
    """What `Fit.size` counts, in the plural."""
    subject: str
    """What is being labelled. While it stays the same, a key stands for the same question."""

    def read(self, lines: Sequence[Line]) -> list[Entry]:
        """What each line of the file says."""

    def row(self, key: str) -> list[str]:
        """The cells of `columns` for a question. It raises LookupError for a key that is none."""

    def fields(self, key: str) -> list[Field]:
        """What the page shows of a question."""

    def check(self, answers: AnswersByKey) -> None:
        """Refuse answers that contradict each other."""

    def fit(self, answers: AnswersByKey) -> Fit:
        """Learn from the answers."""

    def next_commands(self, path: str) -> list[str]:
        """What to do with the file of answers."""
