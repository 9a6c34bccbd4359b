"""`LabelledPairs`: pairs of records that are known to match, or known not to."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from pairtune import compat
from pairtune.data.fingerprints import fingerprint
from pairtune.linking.tables import DistinctRecords, Tables, find_in


@dataclass(frozen=True, eq=False)
class LabelledPairs:
    """Distinct pairs in sorted order, each with its label."""

    tables: Tables
    pairs: np.ndarray
    """(pairs, 2)."""
    is_match: np.ndarray
    entities: np.ndarray | None = None
    """Within one table: each record's true cluster, or -1 where that is not known."""

    @staticmethod
    def of(tables: Tables, labels: Iterable[tuple[int, int, bool]] = ()) -> "LabelledPairs":
        """From (left record, right record, label). A pair that comes twice keeps its last label."""
        known = {}
        for a, b, label in labels:
            if not (tables.single and a == b):
                known[(b, a) if tables.single and b < a else (a, b)] = label
        pairs = sorted(known)
        is_match = np.array([known[pair] for pair in pairs], bool)
        return LabelledPairs(tables, np.array(pairs, np.int64).reshape(-1, 2), is_match)

    def __len__(self) -> int:
        return len(self.pairs)

    def __or__(self, other: "LabelledPairs") -> "LabelledPairs":
        """The pairs of both. Where they disagree, `other` is right."""
        both = LabelledPairs.of(self.tables, [*self.triples(), *other.triples()])
        return replace(both, entities=other.entities)

    def triples(self) -> list[tuple[int, int, bool]]:
        """What `of` takes."""
        return list(zip(*self.pairs.T.tolist(), self.is_match.tolist(), strict=True))

    def answers_for(self, pairs: np.ndarray) -> np.ndarray:
        """For each of these pairs: 1 for a match, 0 for a non-match, and -1 if it has no label."""
        places = find_in(self.tables.numbers(self.pairs), self.tables.numbers(pairs))
        return np.append(self.is_match.astype(np.int8), np.int8(-1))[places]

    def without(self, pairs: np.ndarray) -> "LabelledPairs":
        """The other pairs."""
        kept = ~np.isin(self.tables.numbers(self.pairs), self.tables.numbers(pairs))
        return LabelledPairs(self.tables, self.pairs[kept], self.is_match[kept])


class TextLookup:
    """Finds pairs of texts, such as a model's dev pairs, among the records of some tables."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._left = _by_fingerprint(tables.left)
        self._right = self._left if tables.single else _by_fingerprint(tables.right)

    def find(self, first: str, second: str) -> list[tuple[int, int]]:
        """The pairs of records with these two fingerprints, in either order; mostly just one."""
        if first not in self._left or second not in self._right:
            first, second = second, first
        lefts, rights = self._left.get(first, [])[:10], self._right.get(second, [])[:10]
        return [(a, b) for a in lefts for b in rights]

    def labelled(self, rows: Iterable[tuple[str, str, bool]]) -> LabelledPairs:
        """Those of the (fingerprint, fingerprint, label) that are one pair of records each."""
        found = ((self.find(first, second), label) for first, second, label in rows)
        labels = [(*pairs[0], label) for pairs, label in found if len(pairs) == 1]
        return LabelledPairs.of(self._tables, labels)


def _by_fingerprint(table: DistinctRecords) -> dict[str, list[int]]:
    records = defaultdict(list)
    for record, text in enumerate(table.texts):
        records[fingerprint(text)].append(record)
        if older := compat.older_fingerprint(text):
            records[older].append(record)
    return dict(records)
