"""The `Miner`: it picks negatives, which are texts that look like a query and do not match it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.vocabulary import text_key, text_keys
from pairtune.retrieval.index import Index
from pairtune.utils.blocks import in_blocks

_MOST_NEIGHBOURS = 1024
_MOST_OTHERS = 4096
"""How many texts to try for a query that is like too few."""


class Miner:
    """Knows which texts may be a query's negatives, and takes those from any `Index`.

    Barred are the query itself and whatever it is already paired with. Where a text stands in both
    columns, the matches are duplicates, so a match's matches are barred too. Two questions that
    merely share a passage bar nothing of each other's.
    """

    def __init__(self, every: Pairs, yes: Collection[str]) -> None:
        """`every` has the rows of all splits, and `yes` the labels that mark a match."""
        from scipy.cluster.hierarchy import DisjointSet

        firsts, seconds = text_keys(every.text_a), text_keys(every.text_b or [])
        self._paired: dict[int, set[int]] = defaultdict(set)
        families = DisjointSet([*firsts, *seconds])
        for first, second, label in zip(firsts, seconds, every.labels, strict=True):
            self._pair(first, second)
            if label in yes:
                families.merge(first, second)
        self._duplicates: dict[int, set[int]] = {}
        for key in set(firsts) & set(seconds):
            if key not in self._duplicates:
                family = families.subset(key)
                self._duplicates.update(dict.fromkeys(family, family))

    def allows(self, query: str, text: str) -> bool:
        """Whether the text may be a negative of the query."""
        return self._allows(text_key(query), text_key(text))

    def mine(
        self, index: Index, queries: Sequence[str], pool: Sequence[str], wanted: Sequence[int]
    ) -> Iterator[list[str]]:
        """Each query's `wanted` nearest texts that are allowed, from the nearest.

        `index` is that of these queries and this pool. No pair comes twice, in either order.
        """
        for block in in_blocks(len(queries)):
            # Queries that need about as many neighbours are searched together.
            by_depth: dict[int, list[int]] = defaultdict(list)
            for at in block:
                needed = wanted[at] + self._most_barred(text_key(queries[at]))
                by_depth[min(2 ** needed.bit_length(), _MOST_NEIGHBOURS)].append(at)
            nearest: dict[int, list[int]] = defaultdict(list)
            for depth, rows in by_depth.items():
                asked, near = index.nearest(np.array(rows), depth)
                for at, place in zip(asked.tolist(), near.tolist(), strict=True):
                    nearest[at].append(place)
            for at in block:
                own = text_key(queries[at])
                places = chain(nearest[at], _others(own, len(pool), nearest[at]))
                found = [pool[place] for place in self._first(wanted[at], own, places, pool)]
                for text in found:
                    self._pair(own, text_key(text))
                yield found

    def fill_up(self, query: str, pool: Sequence[str], found: list[int], size: int) -> list[int]:
        """The places of more negatives, for a search that found fewer than `size` texts."""
        own = text_key(query)
        return self._first(size - len(found), own, _others(own, len(pool), found), pool)

    def _first(self, count: int, own: int, places: Iterable[int], pool: Sequence[str]) -> list[int]:
        allowed = (place for place in places if self._allows(own, text_key(pool[place])))
        return list(islice(allowed, count))

    def _allows(self, own: int, key: int) -> bool:
        is_known = key in self._paired[own] or key in self._duplicates.get(own, ())
        return key != own and not is_known

    def _most_barred(self, own: int) -> int:
        return 1 + len(self._paired[own]) + len(self._duplicates.get(own, ()))

    def _pair(self, first: int, second: int) -> None:
        self._paired[first].add(second)
        self._paired[second].add(first)


def _others(start: int, size: int, found: list[int]) -> Iterator[int]:
    """Places in a pool of this size that were not found, from a place that depends on the query."""
    given = set(found)
    for step in range(min(size, _MOST_OTHERS)):
        place = (start + step) % size
        if place not in given:
            yield place
