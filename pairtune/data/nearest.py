"""Finding similar texts by their character trigrams, in time that grows with their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np

_FEATURES, _MOST_CHARACTERS = 2**20, 1000
_POSTINGS = 20_000
"""A query reads about this many entries of the index: those of its rarest trigrams."""
_FEWEST_TRIGRAMS = 3
_SHORTLIST = 4
"""Texts that get an exact cosine, for each one that is wanted."""
_ROWS = 2000


class Trigrams:
    """TF-IDF vectors of some queries, and of the pool in which to look for them."""

    def __init__(self, queries: Sequence[str], pool: Sequence[str]) -> None:
        from sklearn.preprocessing import normalize

        self.pool = _counts(pool)
        self.queries = self.pool if queries is pool else _counts(queries)
        sides = [self.pool] if queries is pool else [self.pool, self.queries]
        held = [np.bincount(side.indices, minlength=_FEATURES) for side in sides]
        texts = sum(side.shape[0] for side in sides)
        rarity = (np.log((1 + texts) / (1 + sum(held))) + 1).astype(np.float32)
        for side in sides:
            side.data = (1 + np.log(side.data)) * rarity[side.indices]
            normalize(side, copy=False)
        self._postings, self._index = held[0], self.pool.T.tocsr()

    def nearest(self, rows: range, count: int) -> tuple[np.ndarray, np.ndarray]:
        """(queries, texts of the pool): for each of these queries, the `count` best at most."""
        from sparse_dot_topn import sp_matmul_topn

        rare = self._rarest(self.queries[rows.start : rows.stop])
        found = sp_matmul_topn(rare, self._index, _SHORTLIST * count).tocoo()
        asked, given = found.row.astype(np.int64) + rows.start, found.col.astype(np.int64)
        kept = best_of_each(asked, self.cosines(asked, given), count)
        return asked[kept], given[kept]

    def cosines(self, asked: np.ndarray, given: np.ndarray) -> np.ndarray:
        parts = (
            self.queries[asked[at : at + _ROWS]].multiply(self.pool[given[at : at + _ROWS]])
            for at in range(0, len(asked), _ROWS)
        )
        return np.concatenate([[], *(np.asarray(part.sum(axis=1)).ravel() for part in parts)])

    def _rarest(self, queries: Any) -> Any:
        """A common trigram would tie every text to every other, and says little of any."""
        sizes, cost = np.diff(queries.indptr), self._postings[queries.indices]
        order = np.lexsort((cost, np.repeat(np.arange(len(sizes)), sizes)))
        starts = np.repeat(queries.indptr[:-1], sizes)
        spent, useful = (np.cumsum(each) for each in (cost[order], cost[order] > 1))
        spent, useful = (each - np.append(0, each)[starts] for each in (spent, useful))
        queries = queries.copy()
        queries.data[order[(spent > _POSTINGS) & (useful > _FEWEST_TRIGRAMS)]] = 0
        queries.eliminate_zeros()
        return queries


def best_of_each(groups: np.ndarray, merits: np.ndarray, count: int) -> np.ndarray:
    """The places of each group's `count` highest merits, by group and then from the best."""
    order = np.lexsort((-merits, groups))
    return order[np.arange(len(order)) - np.searchsorted(groups[order], groups[order]) < count]


def in_blocks(count: int) -> list[range]:
    return [range(start, min(start + _ROWS, count)) for start in range(0, count, _ROWS)]


def _counts(texts: Sequence[str]) -> Any:
    from scipy import sparse
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 3),
        strip_accents="unicode",
        n_features=_FEATURES,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    blocks = ([texts[at][:_MOST_CHARACTERS] for at in rows] for rows in in_blocks(len(texts)))
    return sparse.vstack([hasher.transform(block) for block in blocks], format="csr")
