"""Finding similar texts by their embeddings."""

from typing import Any

import numpy as np

from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress

_MOST_EXACT = 5000
"""In a larger pool the search is approximate."""


class EmbeddingIndex:
    """An `Index` of unit vectors, searched through an HNSW graph if the pool is large."""

    def __init__(self, queries: np.ndarray, pool: np.ndarray) -> None:
        from usearch.index import Index

        self.queries, self.pool = queries, pool
        self._index = Index(ndim=pool.shape[1], metric="cos", dtype="i8")
        with Progress("Indexing", len(pool), unit="record") as progress:
            for rows in in_blocks(len(pool)):
                # With more threads, the graph would differ from one run to the next.
                self._index.add(np.array(rows), pool[rows].astype(np.float32), threads=1)
                progress.advance(len(rows))

    def nearest(self, rows: range | np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The queries' numbers, and beside them the numbers of their nearest texts in the pool."""
        # One query alone would get an answer of another shape.
        asked = np.array([*rows, rows[0]])
        vectors = self.queries[asked].astype(np.float32)
        found: Any = self._index.search(vectors, count, exact=len(self.pool) <= _MOST_EXACT)
        real = np.arange(count) < found.counts[:, None]
        return np.repeat(asked, real.sum(axis=1)), found.keys[real].astype(np.int64)

    def scores(self, queries: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """The cosine of each query with the text beside it."""
        return np.einsum("ij,ij->i", self.queries[queries], self.pool[texts], dtype=np.float32)
