"""Candidates: the few pairs that are worth scoring, since they are near in spelling or meaning."""

from collections.abc import Sequence

import numpy as np

from pairtune.retrieval.index import Index
from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress


def nearest_pairs(
    indexes: Sequence[Index], queries: int, pool: int, count: int, single: bool
) -> np.ndarray:
    """(pairs, 2): each query with its `count` nearest by the sum of the scores, nearest first.

    `queries` and `pool` are their sizes. With `single` they are the same texts, and none is its
    own neighbour. A lone index must give its neighbours nearest first.
    """
    found = [np.empty((0, 2), np.int64)]
    wanted = count + 1 if single else count
    with Progress("Finding candidates", queries, unit="record") as progress:
        for rows in in_blocks(queries):
            if pool <= wanted:
                every = np.repeat(rows, pool), np.tile(np.arange(pool), len(rows))
                pairs = _nearest_first(indexes, *every)
            elif len(indexes) == 1:
                pairs = np.column_stack(indexes[0].nearest(rows, wanted))
            else:
                asked, given = np.hstack([index.nearest(rows, wanted) for index in indexes])
                pairs = _nearest_first(indexes, *np.divmod(np.unique(asked * pool + given), pool))
            if single:
                pairs = pairs[pairs[:, 0] != pairs[:, 1]]
            found.append(pairs[ranks(pairs) < count])
            progress.advance(len(rows))
    return np.concatenate(found)


def ranks(pairs: np.ndarray) -> np.ndarray:
    """For pairs from `nearest_pairs`: 0 for each query's nearest, 1 for its next, and so on."""
    return np.arange(len(pairs)) - np.searchsorted(pairs[:, 0], pairs[:, 0])


def _nearest_first(indexes: Sequence[Index], asked: np.ndarray, given: np.ndarray) -> np.ndarray:
    scores = np.sum([index.scores(asked, given) for index in indexes], axis=0)
    return np.column_stack([asked, given])[np.lexsort((-scores, asked))]
