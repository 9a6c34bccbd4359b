"""`ColumnDifferences`: how pairs of records differ, column by column."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np

from pairtune.data.numbers import NO_LABEL, NOT_A_NUMBER
from pairtune.linking.column_vocabulary import Vocabulary
from pairtune.linking.columns import ColumnPair
from pairtune.linking.differences import Difference, bare, difference, terms_of, words_of
from pairtune.linking.tables import Tables, find_in

_GAPS = (NOT_A_NUMBER | NO_LABEL) - {"none"}
_SMALL_NUMBER = re.compile(r"\d{0,3}")
_SAMPLE = 20_000
"""The records from which a column's vocabulary is taken."""
_SMALL_TABLE = 50
"""Up to this many records, two things hardly ever have the same typo."""


class ColumnValues:
    """One pair of columns, over both tables' records in one list."""

    def __init__(self, cells: list[str]) -> None:
        numbers = {"": 0}
        lowered = ("" if text in _GAPS else text for text in map(str.lower, cells))
        self.value_of = np.array([numbers.setdefault(text, len(numbers)) for text in lowered])
        """For each record, a number that equal cells share. It is 0 for an empty one."""
        self.values = list(numbers)
        holders = np.bincount(self.value_of)[1:].astype(float)
        self.is_distinctive = bool(holders @ holders <= holders.sum() ** 1.5)
        """Whether its values are rare ones, as names and phone numbers are, and states are not."""
        self.usual_length = sum(map(len, cells)) / max(holders.sum(), 1)
        self._terms = Vocabulary()

    def compare(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """The `Difference` of the records at the places in `left` with those beside them."""
        a, b = np.sort([self.value_of[left], self.value_of[right]], axis=0)
        found = np.where(a == 0, Difference.MISSING, Difference.NONE).astype(np.int8)
        unequal = (a != b) & (a > 0)
        distinct, back = np.unique(a[unequal] * len(self.values) + b[unequal], return_inverse=True)
        first, second = np.divmod(distinct, len(self.values))
        each = [
            difference(self.values[x], self.values[y], self._terms)
            for x, y in zip(first.tolist(), second.tolist(), strict=True)
        ]
        found[unequal] = np.array(each, np.int8)[back]
        return found

    def learn_terms(self, records: np.ndarray, things: np.ndarray, families: np.ndarray) -> None:
        """Learn from these records. Each is of a thing, which is in a family of look-alikes."""

        def uses(owners: np.ndarray) -> list[str]:
            owned = set(zip(self.value_of[records].tolist(), owners.tolist(), strict=True))
            used = {(t, owner) for value, owner in owned for t in terms_of(self.values[value])}
            return [term for term, _ in used]

        is_small = len(records) <= _SMALL_TABLE
        spread = Counter(uses(families) if self.is_distinctive and not is_small else ())
        # Where all values are common, as in a survey, chance links join all records to one thing.
        self._terms = Vocabulary(
            uses(things if self.is_distinctive or is_small else records),
            local=[term for term, count in spread.items() if count == 1],
            fewest_uses=2 if is_small else 3,
        )

    def has_both(self, first: str, second: str) -> bool:
        """Whether both of these bare values are in regular use in this column."""
        return self._terms.has_both(first, second)

    def words(self, records: np.ndarray) -> set[str]:
        """All the words in these records' cells."""
        return {word for text in set(self.texts(records)) for word in words_of(text)}

    def is_common(self, records: np.ndarray) -> np.ndarray:
        """Whether each record's value is one that several things have, or none at all.

        So is a small number, such as an age, even if no other record here happens to have it.
        """
        if not self.is_distinctive:
            return np.ones(len(records), bool)
        texts = map(bare, self.texts(records))
        return np.array(
            [_SMALL_NUMBER.fullmatch(t) or self._terms.is_common(t) for t in texts], bool
        )

    def text(self, record: int) -> str:
        """One record's cell, in lower case."""
        return self.values[self.value_of[record]]

    def texts(self, records: np.ndarray) -> list[str]:
        """These records' cells, in lower case."""
        return [self.values[value] for value in self.value_of[records].tolist()]


class ColumnDifferences:
    """Compares pairs of records in every column, and remembers what it has found."""

    def __init__(self, tables: Tables, columns: Sequence[ColumnPair], links: np.ndarray) -> None:
        """`links` are the likely matches. A word that only one thing's copies use is no term."""
        self.tables = tables
        self.columns = [ColumnValues(column.cells(tables)) for column in columns]
        self.is_distinctive = np.array([column.is_distinctive for column in self.columns])
        self._offset = 0 if tables.single else len(tables.left)
        self._known = np.empty(0, np.int64)
        self._found = np.empty((0, len(columns)), np.int8)
        self._learn_vocabularies(links)

    def of(self, pairs: np.ndarray) -> np.ndarray:
        """(pairs, columns): each `Difference`."""
        numbers = self.tables.numbers(pairs)
        new, first = np.unique(numbers, return_index=True)
        is_new = find_in(self._known, new) < 0
        if is_new.any():
            known = np.append(self._known, new[is_new])
            found = np.vstack([self._found, self._compare(pairs[first[is_new]])])
            order = np.argsort(known, kind="stable")
            self._known, self._found = known[order], found[order]
        return self._found[find_in(self._known, numbers)]

    def places(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the pairs' records are in the list that each `ColumnValues` holds."""
        return pairs[:, 0], pairs[:, 1] + self._offset

    def are_reworded(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether some column says the same in more words or in fewer.

        One of those words must be its table's own. "Agree" and "Strongly agree" are no two
        wordings if both tables use both.
        """
        found, reworded = self.of(pairs), np.zeros(len(pairs), bool)
        for column, differences in zip(self.columns, found.T, strict=True):
            on_left, on_right = (column.words(records) for records in self.places(pairs))
            own = on_left ^ on_right
            sides = (map(words_of, column.texts(records)) for records in self.places(pairs))
            for row, (a, b) in enumerate(zip(*sides, strict=True)):
                is_other_length = differences[row] >= Difference.SLIP and len(a) != len(b)
                if is_other_length or differences[row] in (
                    Difference.OMISSION,
                    Difference.ADDITION,
                ):
                    reworded[row] |= not own.isdisjoint(a + b)
        return reworded

    def are_noisy(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether it has a typo, an abbreviation, or a value that only one lacks."""
        only_left, only_right = self._filled_by_one(*self.places(pairs))
        is_respelt = np.isin(self.of(pairs), (Difference.TYPO, Difference.OMISSION))
        return (is_respelt | only_left | only_right).any(axis=1)

    def vague_records(self) -> np.ndarray:
        """A mask of the records that say too little to tell them from others, such as a state.

        They lack half of the columns that most records fill, and hold only common values.
        """
        is_filled = np.column_stack([column.value_of > 0 for column in self.columns])
        usual = is_filled[:, is_filled.mean(axis=0) >= 0.5]
        records = np.flatnonzero(2 * usual.sum(axis=1) <= usual.shape[1])
        for column in self.columns:
            records = records[column.is_common(records)]
        return np.isin(np.arange(len(is_filled)), records)

    def leave_a_doubt(self, pairs: np.ndarray) -> np.ndarray:
        """For each pair, whether one lacks a value of the other's, and has only common ones."""
        doubtful = np.zeros(len(pairs), bool)
        left, right = self.places(pairs)
        only_left, only_right = self._filled_by_one(left, right)
        for ours, lacking in (left, only_right), (right, only_left):
            rows = np.flatnonzero(lacking.any(axis=1))
            for column in self.columns:
                rows = rows[column.is_common(ours[rows])]
            doubtful[rows] = True
        return doubtful

    def _filled_by_one(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Two masks of (pairs, columns): where only the left record has a value, and the right."""
        a, b = (np.column_stack([c.value_of[at] > 0 for c in self.columns]) for at in (left, right))
        return a & ~b, b & ~a

    def _compare(self, pairs: np.ndarray) -> np.ndarray:
        left, right = self.places(pairs)
        found = np.column_stack([column.compare(left, right) for column in self.columns])
        # A value that was typed into the wrong column, as when two names change places.
        is_real = found >= Difference.REAL
        for row in np.flatnonzero(is_real.sum(axis=1) > 1).tolist():
            differing = np.flatnonzero(is_real[row]).tolist()
            a, b = (
                [bare(self.columns[at].text(record)) for at in differing]
                for record in (left[row], right[row])
            )
            for at, first, second in zip(differing, a, b, strict=True):
                is_moved = first in b or second in a
                is_moved &= not (first.isdecimal() or second.isdecimal())
                if is_moved and not self.columns[at].has_both(first, second):
                    found[row, at] = Difference.SLIP
        found[self._moved_to_gaps(left, right)] = Difference.SLIP
        return found

    def _moved_to_gaps(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """(pairs, columns): where one has a value that the other has elsewhere, as with a debit."""
        only_a, only_b = self._filled_by_one(left, right)
        moved = np.zeros_like(only_a)
        for row in np.flatnonzero(only_a.any(axis=1) & only_b.any(axis=1)).tolist():
            for i, j in product(np.flatnonzero(only_a[row]), np.flatnonzero(only_b[row])):
                if self.columns[i].text(left[row]) == self.columns[j].text(right[row]):
                    moved[row, [i, j]] = True
        return moved

    def _learn_vocabularies(self, links: np.ndarray) -> None:
        """Find each column's `Vocabulary`, counting a term once for all of a thing's copies."""
        size = self._offset + len(self.tables.right)
        # Records are in the order of their hashes, so evenly spaced ones are a fair sample.
        records = np.arange(0, size, max(size // _SAMPLE, 1))
        left, right = self.places(links)
        links = links[np.isin(left, records) & np.isin(right, records)]
        copies = links[(self._compare(links) < Difference.REAL).all(axis=1)]
        families, things = (self._components(pairs, size)[records] for pairs in (links, copies))
        for column in self.columns:
            column.learn_terms(records, things, families)

    def _components(self, pairs: np.ndarray, size: int) -> np.ndarray:
        """For each record, a number that all those share which `pairs` connect."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        graph = coo_array((np.ones(len(pairs)), self.places(pairs)), shape=(size, size))
        return connected_components(graph, directed=False)[1]
