"""Negatives as the runs of format 2 mined them. Nothing here may change a row or its place."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs, Splits, join
from pairtune.retrieval.matches import two_labels

_FEATURES = 2**20
_MOST_CHARACTERS = 1000
_POSTINGS = 10_000
_FEWEST_TRIGRAMS = 3
_SHORTLIST = 4
_MOST_NEIGHBOURS = 1024
_BLOCK_ROWS = 2000
_ACCENTS = re.compile("[\u0300-\u036f]")


def with_negatives(splits: Splits, count: int) -> Splits:
    """Each split gains `count` negatives for each match: the query's nearest by trigrams."""
    named: dict[str, Any] = dict(splits.items())
    every = join(list(named.values()))
    yes, no = two_labels(every)
    barred = Barred(every, {yes})
    train_texts = (splits.train and splits.train.text_b) or []
    for name, pairs in splits.items():
        matches: dict[int, list[int]] = defaultdict(list)
        for row, query in enumerate(pairs.groups.tolist()):
            if pairs.labels[row] == yes:
                matches[query].append(row)
        pool = distinct(chain(splits.pool or (), pairs.text_b or [], train_texts))
        if not (matches and pool):
            continue
        queries = [pairs.text_a[rows[0]] for rows in matches.values()]
        index, rows, mined = _TrigramIndex(queries, pool), list[int](), list[str]()
        for at, (query, own_rows) in enumerate(zip(queries, matches.values(), strict=True)):
            if at % _BLOCK_ROWS == 0:  # A block was searched before any of its pairs were barred.
                sizes = [barred.count(each) for each in queries[at : at + _BLOCK_ROWS]]
            wanted = count * len(own_rows)
            needed = wanted + sizes[at % _BLOCK_ROWS]
            nearest = index.nearest(at, min(2 ** needed.bit_length(), _MOST_NEIGHBOURS))
            texts = (pool[place] for place in _then_the_others(nearest, len(pool), text_key(query)))
            found = list(islice((text for text in texts if barred.allows(query, text)), wanted))
            barred.add(query, found)
            rows += [own_rows[0]] * len(found)
            mined += found
        if mined:
            negatives = replace(pairs.take(rows), text_b=mined, labels=[no] * len(rows))
            named[name] = replace(join([pairs, negatives]), row_keys=None)
    return replace(splits, **named)


class Barred:
    """What may not be a query's negative: itself, its partners, and its duplicates' duplicates."""

    def __init__(self, every: Pairs, yes: Collection[str]) -> None:
        from scipy.cluster.hierarchy import DisjointSet

        firsts, seconds = list(map(text_key, every.text_a)), list(map(text_key, every.text_b or []))
        self._paired: dict[int, set[int]] = defaultdict(set)
        families = DisjointSet(firsts + seconds)
        for first, second, label in zip(firsts, seconds, every.labels, strict=True):
            self._pair(first, second)
            if label in yes:
                families.merge(first, second)
        self._duplicates: dict[int, set[int]] = defaultdict(set)
        for key in set(firsts) & set(seconds):
            if key not in self._duplicates:
                family = families.subset(key)
                self._duplicates.update(dict.fromkeys(family, family))

    def count(self, query: str) -> int:
        own = text_key(query)
        return 1 + len(self._paired[own]) + len(self._duplicates[own])

    def allows(self, query: str, text: str) -> bool:
        own, key = text_key(query), text_key(text)
        return key != own and key not in self._paired[own] and key not in self._duplicates[own]

    def add(self, query: str, texts: list[str]) -> None:
        for text in texts:
            self._pair(text_key(query), text_key(text))

    def _pair(self, first: int, second: int) -> None:
        self._paired[first].add(second)
        self._paired[second].add(first)


def distinct(texts: Iterable[str]) -> list[str]:
    """The first spelling of each text that is not empty."""
    spellings: dict[int, str] = {}
    for text in filter(str.strip, texts):
        spellings.setdefault(text_key(text), text)
    return list(spellings.values())


def text_key(text: str) -> int:
    """A hash that ignores case, accents and spacing."""
    return xxhash.xxh3_64_intdigest(_fold(text).replace(" ", "").encode("utf-8", "surrogatepass"))


def _fold(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))
    return " ".join(text.casefold().split())


def _then_the_others(nearest: list[int], size: int, start: int) -> Iterable[int]:
    given, steps = set(nearest), range(min(size, 4 * _MOST_NEIGHBOURS))
    others = ((start + step) % size for step in steps)
    return chain(nearest, (place for place in others if place not in given))


class _TrigramIndex:
    """Unit TF-IDF vectors over the trigrams of some queries, and of the pool to look in."""

    def __init__(self, queries: Sequence[str], pool: Sequence[str]) -> None:
        sides = self._queries, self._pool = _count_trigrams(queries), _count_trigrams(pool)
        holders = sum(np.bincount(side.indices, minlength=_FEATURES) for side in sides)
        rarity = (np.log((1 + len(queries) + len(pool)) / (1 + holders)) + 1).astype(np.float32)
        for side in sides:
            weights = (1 + np.log(side.data)) * rarity[side.indices]
            owners = np.repeat(np.arange(side.shape[0]), np.diff(side.indptr))
            side.data[:] = weights / np.sqrt(np.bincount(owners, weights**2))[owners]
        self._index = self._pool.T.tocsr()
        self._postings = np.diff(self._index.indptr)

    def nearest(self, number: int, count: int) -> list[int]:
        """The places of a query's nearest texts. Its rarest trigrams alone made the shortlist."""
        rare = self._queries[[number]]
        rarest_first = np.argsort(self._postings[rare.indices], kind="stable")
        postings = self._postings[rare.indices[rarest_first]]
        is_enough = np.cumsum(postings > 1) > _FEWEST_TRIGRAMS
        rare.data[rarest_first[is_enough & (np.cumsum(postings) > _POSTINGS)]] = 0
        rare.eliminate_zeros()
        overlaps = rare @ self._index
        best = np.lexsort((overlaps.indices, -overlaps.data))[: _SHORTLIST * count]
        shortlist = np.sort(overlaps.indices[best])
        shared = self._queries[np.full(len(shortlist), number)].multiply(self._pool[shortlist])
        cosines = np.asarray(shared.sum(axis=1)).ravel()
        return shortlist[np.argsort(-cosines, kind="stable")[:count]].tolist()


def _count_trigrams(texts: Sequence[str]) -> Any:
    """A sparse (texts, features) matrix of counts."""
    from scipy import sparse

    blocks = []
    for start in range(0, len(texts), _BLOCK_ROWS):
        padded = [f" {_fold(t[:_MOST_CHARACTERS])} " for t in texts[start : start + _BLOCK_ROWS]]
        encoded = "".join(padded).encode("utf-32-le", "surrogatepass")
        letters = np.frombuffer(encoded, "<u4").astype(np.uint64)
        hashes = letters[:-2] << np.uint64(42) | letters[1:-1] << np.uint64(21) | letters[2:]
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes ^= hashes >> np.uint64(32)
        columns = (hashes * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(44)).astype(np.int32)
        owners = np.repeat(np.arange(len(padded)), list(map(len, padded)))[:-2]
        kept = letters[1:-1] != ord(" ")
        cells = np.ones(kept.sum(), np.float32), (owners[kept], columns[kept])
        blocks.append(sparse.csr_matrix(cells, shape=(len(padded), _FEATURES)))
    return sparse.vstack(blocks, format="csr")
