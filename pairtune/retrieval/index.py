"""`Index`: what BM25, trigrams and embeddings all offer to those who search with them."""

from typing import Protocol

import numpy as np

Results = list[tuple[int, float]]
"""For one query, the places in the pool of its results and their scores, from the best."""


class Index(Protocol):
    """Some queries, and the pool of texts in which to look for them. Both go by their numbers."""

    def nearest(self, rows: range | np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Each of these queries' `count` nearest texts at most, from the nearest.

        returns: the queries' numbers, and beside them the texts' numbers in the pool
        """

    def scores(self, queries: np.ndarray, texts: np.ndarray) -> np.ndarray:
        """The score of each query with the text beside it. The nearer, the higher."""


def search(index: Index, rows: range | np.ndarray, count: int) -> list[Results]:
    """Each of these queries' results. One that is like no text of the pool has none."""
    results: dict[int, Results] = {row: [] for row in np.asarray(rows).tolist()}
    queries, texts = index.nearest(rows, count)
    scores = index.scores(queries, texts)
    for query, text, score in zip(queries.tolist(), texts.tolist(), scores.tolist(), strict=True):
        results[query].append((text, score))
    return list(results.values())
