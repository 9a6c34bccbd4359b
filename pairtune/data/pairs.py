"""Rows as they were read: the form in which data travels through the rest of the program."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice

import numpy as np
import xxhash


@dataclass(frozen=True, eq=False)
class Pairs:
    source: str
    """The file's name, as messages give it."""
    text_a: list[str]
    text_b: list[str] | None
    """None for single texts."""
    labels: list[str | None]
    """One spelling for each class or number; None where a row has no label."""
    lines: np.ndarray
    """Where each row starts in its file, counted from 1."""
    queries: list[str] | None = None
    """Query ids, where the file has them."""
    unit: str = "line"
    """What `lines` counts: "line" in a text file, "row" in a sheet or a table."""

    def __len__(self) -> int:
        return len(self.text_a)

    def where(self, row: int) -> str:
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def take(self, rows: Sequence[int] | np.ndarray) -> "Pairs":
        picked = np.asarray(rows, dtype=np.int64).tolist()
        return Pairs(
            self.source,
            [self.text_a[row] for row in picked],
            None if self.text_b is None else [self.text_b[row] for row in picked],
            [self.labels[row] for row in picked],
            self.lines[picked],
            None if self.queries is None else [self.queries[row] for row in picked],
            self.unit,
        )

    def labelled(self) -> "Pairs":
        """The rows that have a label."""
        if None not in self.labels:
            return self
        return self.take([row for row, label in enumerate(self.labels) if label is not None])

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each row's query: by query id where there is one, else by text_a."""
        numbers: dict[str, int] = {}
        keys = self.text_a if self.queries is None else self.queries
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)

    @cached_property
    def text_digest(self) -> str:
        """Changes whenever a text or the order of rows does."""
        return _digest(self.text_a, self.text_b or [])

    @cached_property
    def digest(self) -> str:
        """Changes whenever a text, a label, a query id or the order of rows does."""
        return _digest([self.text_digest], self.labels, self.queries or [])


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set. Rows without a label are still in it."""

    train: Pairs | None
    dev: Pairs | None
    test: Pairs | None
    notes: list[str] = field(default_factory=list)
    """The guesses made in reading it, a line each."""

    def items(self) -> list[tuple[str, Pairs]]:
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return [(name, pairs) for name, pairs in named.items() if pairs is not None]


def _digest(*columns: Sequence[str | None]) -> str:
    digest = xxhash.xxh3_128()
    for column in columns:
        digest.update(f"{len(column)}:".encode())
        cells = iter(column)
        while chunk := list(islice(cells, 4096)):
            lengths = [-1 if cell is None else len(cell) for cell in chunk]
            digest.update(np.array(lengths, dtype="<i8").tobytes())
            digest.update("".join(filter(None, chunk)).encode("utf-8", "surrogatepass"))
    return digest.hexdigest()
