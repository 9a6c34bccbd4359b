"""The tables to be linked, as distinct records: rows that are copies are compared only once."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash

from pairtune.data.nearest import split_words
from pairtune.data.records import Records

_FREE_TEXT_WORDS = 5


class Table:
    """A table's distinct records, numbered in an order that the order of its rows cannot change.

    Rows are copies if all their fields are equal but for case and spacing. An empty row is no
    record, and matches nothing.
    """

    def __init__(self, rows: Records, kept_apart: Mapping[int, int] | None = None) -> None:
        """Copies with different numbers in `kept_apart`, which is by row, are different records."""
        self.rows = rows
        keys = [_key(cells) for cells in zip(*rows.fields.values(), strict=True)]
        variants: dict[int | None, dict[int, None]] = {}
        for row, number in (kept_apart or {}).items():
            variants.setdefault(keys[row], {})[number] = None
        for row, number in (kept_apart or {}).items():
            key = keys[row]
            if key is not None:
                keys[row] = (key + list(variants[key]).index(number)) % 2**64

        filled = np.flatnonzero([key is not None for key in keys])
        hashes = np.array([key for key in keys if key is not None], np.uint64)
        distinct, numbers = np.unique(hashes, return_inverse=True)
        self.keys: np.ndarray = distinct
        """For each record, a hash of its fields."""
        self.record_of = np.full(len(keys), -1)
        """For each row, its record, or -1 if the row is empty."""
        self.record_of[filled] = numbers
        self.copies = np.bincount(numbers, minlength=len(distinct))
        """For each record, how many rows hold it."""
        self._rows_by_record = filled[np.argsort(numbers, kind="stable")]
        self._starts = np.cumsum(self.copies) - self.copies
        self.first_rows: list[int] = self._rows_by_record[self._starts].tolist()

    def __len__(self) -> int:
        return len(self.keys)

    def rows_of(self, record: int) -> list[int]:
        """The rows that hold a record, in their order."""
        start = self._starts[record]
        return self._rows_by_record[start : start + self.copies[record]].tolist()

    def column(self, name: str) -> list[str]:
        """Each record's cell in this column."""
        cells = self.rows.fields[name]
        return [cells[row] for row in self.first_rows]

    @cached_property
    def texts(self) -> list[str]:
        """Each record as a model reads it. Which of its copies comes first makes no difference."""
        texts = [self.rows.texts[row] for row in self.first_rows]
        for record in np.flatnonzero(self.copies > 1).tolist():
            texts[record] = min(self.rows.texts[row] for row in self.rows_of(record))
        return texts

    @cached_property
    def is_free_text(self) -> bool:
        """Whether `texts` is one column of sentences, rather than names or several fields."""
        if not any(cells == self.rows.texts for cells in self.rows.fields.values()):
            return False
        sample = self.texts[:1000]
        return sum(len(split_words(text)) for text in sample) >= _FREE_TEXT_WORDS * len(sample)


@dataclass(frozen=True, eq=False)
class Tables:
    """Two tables to match, or the same one twice to de-duplicate it.

    A pair is (a record of `left`, a record of `right`). Within one table the lower comes first.
    """

    left: Table
    right: Table

    @property
    def single(self) -> bool:
        """Whether one table is being de-duplicated."""
        return self.left is self.right

    def numbers(self, pairs: np.ndarray) -> np.ndarray:
        """One integer for each of the (n, 2) pairs, which sorts as the pairs do."""
        return pairs[:, 0].astype(np.int64) * len(self.right) + pairs[:, 1]

    def distinct(self, pairs: np.ndarray) -> np.ndarray:
        """The pairs, sorted and each once. Within one table, no record is paired with itself."""
        if self.single:
            pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
        return np.column_stack(np.divmod(np.unique(self.numbers(pairs)), max(len(self.right), 1)))

    def hashes(self, pairs: np.ndarray) -> np.ndarray:
        """A uint64 for each pair, which follows from its two records' fields alone."""
        mixed = self.left.keys[pairs[:, 0]] * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= self.right.keys[pairs[:, 1]]
        return (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)


def find_in(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The place of each wanted number in a sorted array, or -1."""
    if not len(ordered):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(ordered, wanted), len(ordered) - 1)
    return np.where(ordered[places] == wanted, places, -1)


def _key(cells: tuple[str, ...]) -> int | None:
    """A hash of a row's fields, or None if all are empty."""
    if not any(cells):
        return None
    folded = " ".join("\0".join(cells).casefold().split())
    return xxhash.xxh3_64_intdigest(folded.encode("utf-8", "surrogatepass"))
