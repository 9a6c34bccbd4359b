"""BM25, the usual search by words, as Lucene scores it."""

import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise

import numpy as np

from pairtune.data.language import main_language
from pairtune.data.words import find_words, fold, is_unspaced
from pairtune.retrieval.trigrams import Sparse, row_products
from pairtune.utils.blocks import in_blocks

_SATURATION, _LENGTH_WEIGHT = 1.5, 0.75
"""k1 and b."""
_ENGLISH_STOP_WORDS = frozenset(
    {"an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it"}
    | {"no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these"}
    | {"they", "this", "to", "was", "will", "with"}
)
"""Lucene's, less "a", which tells vitamin A from vitamin D."""
_LEFT_OUT = 0
"""The column of all stop words."""


class Bm25Index:
    """An `Index` that finds the passages which share a word with a query, and no others."""

    def __init__(self, queries: Sequence[str], pool: Sequence[str]) -> None:
        terms = _Terms(main_language(pool))
        self._pool, self._queries = terms.count(pool), terms.count(queries)
        self._pool.resize(len(pool), terms.columns)
        _weigh(self._pool)
        self._postings = self._pool.T.tocsr()

    def nearest(self, rows: range | np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        best = [self._best(row, count) for row in rows]
        queries = np.repeat(np.asarray(rows, np.int64), [len(each) for each in best])
        return queries, np.concatenate([np.empty(0, np.int64), *best])

    def scores(self, queries: np.ndarray, texts: np.ndarray) -> np.ndarray:
        return row_products(self._queries, queries, self._pool, texts)

    def _best(self, row: int, count: int) -> np.ndarray:
        """One query's results. Ties go to the earlier passage, whatever the version of numpy."""
        query = self._queries[row]
        scores = query.data @ self._postings[query.indices]
        found = np.flatnonzero(scores)
        if len(found) > count:
            found = found[scores[found] >= np.partition(scores[found], -count)[-count]]
        return found[np.argsort(-scores[found], kind="stable")[:count]]


class _Terms(dict[str, int]):
    """The column of each word met so far. Words with one stem share a column."""

    def __init__(self, language: str) -> None:
        from Stemmer import Stemmer

        super().__init__(dict.fromkeys(_ENGLISH_STOP_WORDS if language == "en" else (), _LEFT_OUT))
        self._column_of_stem = {"": _LEFT_OUT}
        self._stemmer = None
        with suppress(KeyError):  # Snowball has no stemmer for that language.
            self._stemmer = Stemmer(language, 0)

    def __missing__(self, word: str) -> int:
        # Accents go only where a stemmer is known: Vietnamese, for one, tells its words by them.
        stem = fold(self._stemmer.stemWord(word)) if self._stemmer else word
        self[word] = self._column_of_stem.setdefault(stem or word, self.columns)
        return self[word]

    @property
    def columns(self) -> int:
        return len(self._column_of_stem)

    def count(self, texts: Sequence[str]) -> Sparse:
        """(texts, columns): how often each text holds each stem."""
        from scipy import sparse

        blocks = [sparse.csr_matrix((0, 1), dtype=np.float32)]
        for rows in in_blocks(len(texts)):
            words = [_words_to_search_by(texts[row]) for row in rows]
            columns = np.fromiter(map(self.__getitem__, chain.from_iterable(words)), np.int32)
            owners = np.repeat(np.arange(len(rows)), [len(each) for each in words])
            kept = columns != _LEFT_OUT
            cells = np.ones(kept.sum(), np.float32), (owners[kept], columns[kept])
            blocks.append(sparse.csr_matrix(cells, shape=(len(rows), self.columns)))
        for block in blocks:
            block.resize(block.shape[0], self.columns)
        return sparse.vstack(blocks, format="csr")


def _words_to_search_by(text: str) -> list[str]:
    if text.isascii():
        return find_words(text.lower())
    words = find_words(unicodedata.normalize("NFKC", text).lower())
    return [*words, *_neighbouring_characters(words)]


def _neighbouring_characters(words: list[str]) -> Iterator[str]:
    """In a script with no spaces, two characters together stand in for a word."""
    unspaced = (word if is_unspaced(word) else "" for word in words)
    return (first + second for first, second in pairwise(unspaced) if first and second)


def _weigh(counts: Sparse) -> None:
    """Turn the pool's counts into what each term adds to a passage's score, in place."""
    holders = np.bincount(counts.indices, minlength=counts.shape[1])
    rarity = np.log1p((counts.shape[0] - holders + 0.5) / (holders + 0.5)).astype(np.float32)
    lengths = np.asarray(counts.sum(axis=1)).ravel()
    if lengths.any():
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
        counts.data /= counts.data + np.repeat(damping, np.diff(counts.indptr))
        counts.data *= rarity[counts.indices]
