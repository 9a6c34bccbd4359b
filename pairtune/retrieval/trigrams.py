"""Finding similar texts by their trigrams or words, in time that grows with their number."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.words import fold, split_words
from pairtune.utils.blocks import BLOCK_ROWS, in_blocks

Sparse = Any
"""A scipy CSR matrix. scipy is imported only when one is made."""

FEATURES = 2**20
"""Trigrams and words are hashed into this many columns."""
_MOST_CHARACTERS = 1000
_POSTINGS = 10_000
"""A query reads about this many entries of the index: those of its rarest terms."""
_JOINT_POSTINGS = 2000
"""With rare words among its terms, it needs fewer."""
_FEWEST_TERMS = 3
_SHORTLIST = 4
"""Texts that get an exact score, for each one that is wanted."""
_PRODUCT_ROWS = 200


class TextIndex:
    """An `Index` of sparse vectors, searched approximately, by a query's rarest terms."""

    def __init__(self, queries: Sparse, pool: Sparse, postings: int) -> None:
        """A query reads about `postings` entries of the index."""
        self.queries, self.pool, self._postings = queries, pool, postings

    @staticmethod
    def of_trigrams(queries: Sequence[str], pool: Sequence[str]) -> "TextIndex":
        """Scores are cosines of TF-IDF over character trigrams, which forgive typos."""
        return TextIndex(*_weighted(count_trigrams, queries, pool), _POSTINGS)

    @staticmethod
    def of_words(queries: Sequence[str], pool: Sequence[str]) -> "TextIndex":
        """The same over words."""
        return TextIndex(*_weighted(count_words, queries, pool), _POSTINGS)

    @staticmethod
    def of_both(trigrams: "TextIndex", words: "TextIndex") -> "TextIndex":
        """Scores are the sum of both. Among a million texts no trigram is rare, but words are."""
        from scipy import sparse

        pool = queries = sparse.hstack([trigrams.pool, words.pool], format="csr")
        if trigrams.queries is not trigrams.pool:
            queries = sparse.hstack([trigrams.queries, words.queries], format="csr")
        return TextIndex(queries, pool, _JOINT_POSTINGS)

    def reversed(self) -> "TextIndex":
        """An index for looking the pool's texts up among the queries."""
        return TextIndex(self.pool, self.queries, self._postings)

    def nearest(self, rows: range | np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each of these queries' `count` nearest texts at most, from the nearest.

        returns: the queries' numbers, and beside them the texts' numbers in the pool
        """
        numbers = np.asarray(rows, dtype=np.int64)
        asked, found = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for block in in_blocks(len(numbers), _PRODUCT_ROWS):
            queries = numbers[block]
            overlaps = self._rarest_terms(self.queries[queries]) @ self._index
            shortlists = list(_largest_in_each_row(overlaps, _SHORTLIST * count))
            query = np.repeat(queries, [len(each) for each in shortlists])
            text = np.concatenate(shortlists).astype(np.int64)
            kept = best_of_each(query, self.scores(query, text), count)
            asked.append(query[kept])
            found.append(text[kept])
        return np.concatenate(asked), np.concatenate(found)

    def scores(self, queries: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """The score of each query with the text beside it."""
        return row_products(self.queries, queries, self.pool, texts)

    @cached_property
    def _index(self) -> Sparse:
        """(terms, texts): the pool's texts that hold each term."""
        return self.pool.T.tocsr()

    def _rarest_terms(self, queries: Sparse) -> Sparse:
        """The queries less their common terms, which would tie every text to every other."""
        sizes = np.diff(queries.indptr)
        postings = self._index.indptr[queries.indices + 1] - self._index.indptr[queries.indices]
        rarest_first = np.lexsort((postings, np.repeat(np.arange(len(sizes)), sizes)))
        starts = np.repeat(queries.indptr[:-1], sizes)

        def running_total(values: np.ndarray) -> np.ndarray:
            total = np.cumsum(values[rarest_first], dtype=np.int64)
            return total - np.append(0, total)[starts]

        # A term that one text alone holds may be the query's own, and find nothing.
        enough = running_total(postings > 1) > _FEWEST_TERMS
        queries.data[rarest_first[enough & (running_total(postings) > self._postings)]] = 0
        queries.eliminate_zeros()
        return queries


def count_trigrams(texts: Sequence[str]) -> Sparse:
    """(texts, FEATURES): how often each text's words hold each trigram, with spaces at the ends."""
    from scipy import sparse

    blocks = [sparse.csr_matrix((0, FEATURES), dtype=np.float32)]
    for rows in in_blocks(len(texts)):
        padded = [f" {fold(texts[row][:_MOST_CHARACTERS])} " for row in rows]
        encoded = "".join(padded).encode("utf-32-le", "surrogatepass")
        letters = np.frombuffer(encoded, "<u4").astype(np.uint64)
        # A code point fits in 21 bits. Multiplying by an odd constant spreads them over the hash.
        trigrams = letters[:-2] << np.uint64(42) | letters[1:-1] << np.uint64(21) | letters[2:]
        trigrams *= np.uint64(0x9E3779B97F4A7C15)
        trigrams ^= trigrams >> np.uint64(32)
        columns = (trigrams * np.uint64(0xBF58476D1CE4E5B9) >> np.uint64(44)).astype(np.int32)
        owners = np.repeat(np.arange(len(padded)), [len(text) for text in padded])[:-2]
        within_word = letters[1:-1] != ord(" ")
        ones = np.ones(within_word.sum(), np.float32)
        places = owners[within_word], columns[within_word]
        blocks.append(sparse.csr_matrix((ones, places), shape=(len(padded), FEATURES)))
    return sparse.vstack(blocks, format="csr")


def count_words(texts: Sequence[str]) -> Sparse:
    """(texts, FEATURES): how often each text holds each word."""
    from sklearn.feature_extraction import FeatureHasher

    hasher = FeatureHasher(FEATURES, input_type="string", dtype=np.float32, alternate_sign=False)
    return hasher.transform(map(split_words, texts)).tocsr()


def weigh_by_rarity(first: Sparse, second: Sparse) -> None:
    """Turn two matrices of counts, which may be the same one, into unit TF-IDF vectors in place."""
    sides = [first] if first is second else [first, second]
    holders = sum(np.bincount(side.indices, minlength=side.shape[1]) for side in sides)
    texts = sum(side.shape[0] for side in sides)
    rarity = (np.log((1 + texts) / (1 + holders)) + 1).astype(np.float32)
    for side in sides:
        for rows in in_blocks(side.shape[0], 10 * BLOCK_ROWS):
            cells = slice(side.indptr[rows.start], side.indptr[rows.stop])
            weights = (1 + np.log(side.data[cells])) * rarity[side.indices[cells]]
            sizes = np.diff(side.indptr[rows.start : rows.stop + 1])
            owners = np.repeat(np.arange(len(rows)), sizes)
            side.data[cells] = weights / np.sqrt(np.bincount(owners, weights**2))[owners]


def row_products(first: Sparse, left: np.ndarray, second: Sparse, right: np.ndarray) -> np.ndarray:
    """The dot product of each row of `first` in `left` with the row of `second` beside it."""
    products = np.empty(len(left), np.float32)
    for rows in in_blocks(len(left), 5 * BLOCK_ROWS):
        block = slice(rows.start, rows.stop)
        shared = first[left[block]].multiply(second[right[block]])
        products[block] = np.asarray(shared.sum(axis=1)).ravel()
    return products


def best_of_each(groups: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's `count` highest scores, by group and then from the best."""
    order = np.lexsort((-scores, groups))
    rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return order[rank < count]


def _weighted(
    count: Callable[[Sequence[str]], Sparse], queries: Sequence[str], pool: Sequence[str]
) -> tuple[Sparse, Sparse]:
    """The TF-IDF vectors of the queries and of the pool, which may be the same list."""
    offered = count(pool)
    asked = offered if queries is pool else count(queries)
    weigh_by_rarity(asked, offered)
    return asked, offered


def _largest_in_each_row(matrix: Sparse, count: int) -> Iterator[np.ndarray]:
    """For each row, the columns of its `count` largest entries, in rising order.

    Ties go to the first column, so that no version of numpy or scipy changes the answer.
    """
    for start, end in zip(matrix.indptr[:-1].tolist(), matrix.indptr[1:].tolist(), strict=True):
        values, columns = matrix.data[start:end], matrix.indices[start:end]
        if len(values) > count:
            close = np.flatnonzero(values >= np.partition(values, -count)[-count])
            values, columns = values[close], columns[close]
        if len(values) > count:
            columns = columns[np.lexsort((columns, -values))[:count]]
        yield np.sort(columns)
