"""Negatives for data that has only matches: each text beside those that merely look like it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import xxhash

from pairtune.data.labels import known_positive, label_key, order_labels
from pairtune.data.nearest import TextIndex, fold, in_blocks
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.utils.errors import PairtuneError

USUAL_NEGATIVES = 3
_FEWEST_MATCHES = 20
_MOST_NEIGHBOURS = 1024
_OPPOSITES = {"1": "0", "yes": "no", "true": "false", "positive": "negative"}


def only_matches(splits: list[Pairs]) -> bool:
    """Whether every row is a pair whose label plainly says yes."""
    labels = order_labels(label for pairs in splits for label in pairs.labels)
    enough = sum(map(len, splits)) >= _FEWEST_MATCHES and all(pairs.text_b for pairs in splits)
    return enough and len(labels) == 1 and known_positive([*labels, "no"]) == labels[0]


def as_matches(pairs: Pairs) -> Pairs:
    """The same rows, each labelled as a match."""
    return replace(pairs, labels=["1"] * len(pairs))


def with_negatives(splits: Splits, count: int, corpus: Sequence[str] = ()) -> Splits:
    """Each split gains `count` negatives for each match, on the line of a match of that query.

    They come from `corpus`, the whole table that the second texts were looked up in. Without one,
    train's come from its own texts, so that none of dev's or test's is trained on.
    """
    named: dict[str, Any] = dict(splits.items())
    every = join(list(named.values()))
    yes, no = two_labels(every)
    barred = Barred(every, {yes})
    train_texts = (splits.train and splits.train.text_b) or []
    matches = 0
    for name, pairs in splits.items():
        # The rows that are matches, for each query.
        queries: dict[int, list[int]] = defaultdict(list)
        for row, (query, label) in enumerate(zip(pairs.groups.tolist(), pairs.labels, strict=True)):
            if label == yes:
                queries[query].append(row)
                matches += 1
        firsts = [rows[0] for rows in queries.values()]
        wanted = [count * len(rows) for rows in queries.values()]
        pool = distinct(chain(corpus, pairs.text_b or [], train_texts))
        texts = [pairs.text_a[row] for row in firsts]

        if not (texts and pool):
            continue
        index = TextIndex.of_trigrams(texts, pool)

        rows: list[int] = []
        mined: list[str] = []
        for at, found in _look_alikes(texts, wanted, pool, index, barred):
            barred.add(texts[at], found)
            rows += [firsts[at]] * len(found)
            mined += found
        if mined:
            negatives = replace(pairs.take(rows), text_b=mined, labels=[no] * len(rows))
            named[name] = replace(join([pairs, negatives]), row_keys=None)

    added = sum(map(len, named.values())) - len(every)
    note = (
        f"Added {added:,} negatives for {matches:,} matches, labelled {no!r}: {count} for each "
        "match, where there are that many texts. They look like the query, and are not known to "
        "match it. To change that: --mine_negatives"
    )
    return replace(splits, notes=[*splits.notes, note], **named)


def two_labels(every: Pairs) -> tuple[str, str]:
    """The positive label and the negative one, which is made up if no row has it."""
    labels = order_labels(every.labels)
    if every.text_b is not None and len(labels) == 1:
        labels += (_OPPOSITES.get(label_key(labels[0]), f"not_{labels[0]}"),)
    yes = known_positive(labels)
    if every.text_b is None or not yes:
        raise PairtuneError(
            "--mine_negatives needs pairs that are all matches, or are labelled 1 and 0 or yes "
            f"and no, and {every.source} has neither. Relabel it, or leave the flag out."
        )
    return yes, next(label for label in labels if label != yes)


class Barred:
    """The texts that may not become a query's negatives. Case, accents and spacing are ignored.

    These are the query itself and whatever it is already paired with. Where a text stands in both
    columns, the matches are duplicates, so a match's matches are barred too. Two questions that
    merely share a passage bar nothing of each other's.
    """

    def __init__(self, every: Pairs, yes: Collection[str]) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        firsts = [text_key(text) for text in every.text_a]
        seconds = [text_key(text) for text in every.text_b or []]
        self._paired: dict[int, set[int]] = defaultdict(set)
        families = DisjointSet([*firsts, *seconds])
        for first, second, label in zip(firsts, seconds, every.labels, strict=True):
            self._paired[first].add(second)
            self._paired[second].add(first)
            if label in yes:
                families.merge(first, second)
        self._duplicates: dict[int, set[int]] = {}
        for key in set(firsts) & set(seconds):
            if key not in self._duplicates:
                family = families.subset(key)
                self._duplicates.update(dict.fromkeys(family, family))

    def count(self, query: str) -> int:
        """How many texts are barred, at most."""
        key = text_key(query)
        return 1 + len(self._paired[key]) + len(self._duplicates.get(key, ()))

    def allowed(self, query: str, texts: Iterator[str]) -> Iterator[str]:
        """Those of the texts that may be negatives of the query."""
        own = text_key(query)
        paired, duplicates = self._paired[own], self._duplicates.get(own, ())
        for text in texts:
            key = text_key(text)
            if key != own and key not in paired and key not in duplicates:
                yield text

    def add(self, query: str, texts: list[str]) -> None:
        """Note mined pairs, so that no split gets one of them again, in either order."""
        own = text_key(query)
        for key in map(text_key, texts):
            self._paired[own].add(key)
            self._paired[key].add(own)


def _look_alikes(
    queries: list[str], depths: list[int], pool: list[str], index: TextIndex, barred: Barred
) -> Iterator[tuple[int, list[str]]]:
    """Each query's number, with its `depths` nearest texts that are allowed, from the nearest."""
    for block in in_blocks(len(queries)):
        # Queries that need about as many neighbours are searched together.
        alike: dict[int, list[int]] = defaultdict(list)
        for at in block:
            needed = depths[at] + barred.count(queries[at])
            alike[min(2 ** needed.bit_length(), _MOST_NEIGHBOURS)].append(at)
        nearest: dict[int, list[int]] = defaultdict(list)
        for needed, numbers in alike.items():
            asked, found = index.nearest(np.array(numbers), needed)
            for at, place in zip(asked.tolist(), found.tolist(), strict=True):
                nearest[at].append(place)
        for at in block:
            places = _then_the_others(nearest[at], len(pool), start=text_key(queries[at]))
            texts = (pool[place] for place in places)
            yield at, list(islice(barred.allowed(queries[at], texts), depths[at]))


def _then_the_others(nearest: list[int], size: int, start: int) -> Iterator[int]:
    """The nearest places and then others, for a query that shares anything with too few texts."""
    yield from nearest
    given = set(nearest)
    for step in range(min(size, 4 * _MOST_NEIGHBOURS)):
        place = (start + step) % size
        if place not in given:
            yield place


def distinct(texts: Iterable[str]) -> list[str]:
    """The first spelling of each text that is not empty."""
    spellings: dict[int, str] = {}
    for text in texts:
        if text.strip():
            spellings.setdefault(text_key(text), text)
    return list(spellings.values())


def text_key(text: str) -> int:
    """A hash that ignores case, accents and spacing."""
    return xxhash.xxh3_64_intdigest(fold(text).replace(" ", "").encode("utf-8", "surrogatepass"))
