"""What an analysis is made of: tables, and lists of mistakes. They hold text, never markup."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.metrics import figure
from pairtune.utils.wording import excerpt, printable, share

MOST_TABLE_ROWS = 30
_MOST_MISTAKES = 200
_MOST_CHARACTERS = 1200


class TitledTable(NamedTuple):
    """A titled table of text."""

    title: str
    rows: list[list[str]]
    """The header comes first."""
    shares: list[list[float]] | None = None
    """For a confusion matrix, each cell's share of its row."""


class ClassCounts(NamedTuple):
    """For each class: the rows that are rightly given it, that have it, and that are given it."""

    right: np.ndarray
    actual: np.ndarray
    guessed: np.ndarray

    @staticmethod
    def of(right: np.ndarray, truth: np.ndarray, guess: np.ndarray, classes: int) -> "ClassCounts":
        """From three arrays of class numbers."""
        return ClassCounts(
            *(np.bincount(each, minlength=classes) for each in (right, truth, guess))
        )

    @property
    def f1(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return 2 * self.right / (self.actual + self.guessed)

    def rows(self, names: Sequence[str], shown: Sequence[int]) -> list[list[str]]:
        """For each class shown: its name, count, precision, recall and f1."""
        with np.errstate(invalid="ignore"):
            scores = np.transpose([self.right / self.guessed, self.right / self.actual, self.f1])
        return [
            [short(names[at]), f"{self.actual[at]:,}", *(figure("f1", x) for x in scores[at])]
            for at in shown
        ]


class RowScores(NamedTuple):
    """How well single rows went, for charts of the score against length and word overlap."""

    title: str
    rows: np.ndarray
    values: np.ndarray
    """One for each of `rows`. Booleans are right or wrong."""
    highest: float = np.inf
    """The most that a value can be."""


class Piece(NamedTuple):
    """A stretch of a text."""

    text: str
    marked: bool = False


class Mistake(NamedTuple):
    """One row that the model got wrong."""

    line: str
    """Its number in its file, with that file's name if several were joined."""
    texts: dict[str, list[Piece]]
    """Each text, under a word on what it is."""
    facts: dict[str, str]
    """Such as its label, and the one predicted."""

    @staticmethod
    def of(pairs: Pairs, row: int, texts: dict[str, str] | None = None, **facts: str) -> "Mistake":
        """The mistake on this row. By default, its texts are the row's own."""
        if texts is None:
            first, second = pairs.texts(row)
            texts = {"": first} if second is None else {"A": first, "B": second}
        if pairs.evidence and pairs.evidence[row]:
            texts = texts | {"evidence": pairs.evidence[row]}
        file, line = pairs.file_and_line(pairs.lines[row])
        return Mistake(
            f"{line} of {PurePath(file).name}" if pairs.files else str(line),
            {name: [Piece(excerpt(text, _MOST_CHARACTERS))] for name, text in texts.items()},
            {name: excerpt(text, 60) for name, text in facts.items()},
        )


class Mistakes(NamedTuple):
    """A titled list of mistakes, the worst first."""

    title: str
    caption: str
    rows: list[Mistake]
    filters: tuple[str, ...] = ()
    """The facts by whose values the reader may filter the rows."""


def worst(among: np.ndarray, badness: np.ndarray, what: str) -> tuple[list[int], str]:
    """Which of the rows `among` to list, the worst first, and a caption that counts them all."""
    listed = among[np.argsort(-badness[among], kind="stable")[:_MOST_MISTAKES]].tolist()
    caption = f"{what}: {len(among):,}."
    if len(listed) < len(among):
        caption += f" The worst {len(listed)} are listed."
    return listed, caption


def short(label: str) -> str:
    """A label, fit for a table's cell."""
    return printable(excerpt(label, 30))


def out_of(part: int, whole: int, things: str) -> str:
    """Such as "6 of 10 rows". With over a hundred, a percentage follows."""
    text = f"{part:,} of {whole:,} {things}"
    return f"{text} ({share(part, whole)})" if whole > 100 else text
