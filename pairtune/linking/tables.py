"""The tables to be linked, as distinct records: rows that are copies are compared only once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pairtune.data.records import Records
from pairtune.data.vocabulary import exact_key, same_words
from pairtune.data.words import split_words

_FREE_TEXT_WORDS = 5


class DistinctRecords:
    """A table's distinct records, numbered by what they hold.

    Neither the order of the rows nor the order or names of the columns change a record's number.
    Rows are copies if all their fields are equal but for case and spacing. An empty row is no
    record, and matches nothing.
    """

    def __init__(self, rows: Records, kept_apart: Mapping[int, int] | None = None) -> None:
        """Copies with different numbers in `kept_apart`, which is by row, are different records."""
        self.rows = rows
        self.answered = set(kept_apart or ())
        """The rows that some answer names."""
        keys = _keys(list(rows.fields.values()), kept_apart or {})
        filled = np.flatnonzero([key is not None for key in keys])
        hashes = np.array([key for key in keys if key is not None], np.uint64)
        distinct, numbers = np.unique(hashes, return_inverse=True)
        self.keys: np.ndarray = distinct
        """For each record, a hash of its cells."""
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

    left: DistinctRecords
    right: DistinctRecords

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


def _keys(columns: list[list[str]], kept_apart: Mapping[int, int]) -> list[int | None]:
    """For each row, a hash that it shares with its copies alone; None if it is empty."""
    telling = [cells for cells in columns if len(set(cells)) > 1] or columns
    is_filled = map(any, zip(*columns, strict=True))
    keys: list[int | None] = []
    # Rows with the same cells in other columns, such as swapped names, have one hash at first.
    layouts: dict[int, int] = {}
    shared = set()
    for cells, filled in zip(zip(*telling, strict=True), is_filled, strict=True):
        folded = _folded(cells)
        key, layout = exact_key("\0".join(sorted(folded.split("\0")))), exact_key(folded)
        keys.append(key if filled else None)
        if layouts.setdefault(key, layout) != layout:
            shared.add(key)

    if shared:
        by_content = sorted(telling, key=lambda cells: sum(exact_key(_folded([c])) for c in cells))
        for row, each in enumerate(keys):
            if each in shared:
                keys[row] = exact_key(_folded([cells[row] for cells in by_content]))

    variants: dict[int | None, dict[int, int]] = {}
    for row, number in kept_apart.items():
        own, known = keys[row], variants.setdefault(keys[row], {})
        if own is not None:
            keys[row] = (own + known.setdefault(number, len(known))) % 2**64
    return keys


def _folded(cells: Sequence[str]) -> str:
    """The cells as one text, without case or spacing."""
    return same_words("\0".join(cells))
