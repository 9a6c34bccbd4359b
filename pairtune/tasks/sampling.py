"""Taking a sample of rows without tearing apart those that are scored together."""

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task


def sample_rows(task: Task, pairs: Pairs, most: int) -> np.ndarray:
    """The numbers of about `most` rows, in whole queries, and the same on every call."""
    most = task.unit.sample_size(pairs, most)
    if len(pairs) <= most:
        return np.arange(len(pairs))
    groups = task.unit.groups(pairs)
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    rows_so_far = np.cumsum(np.bincount(groups)[order])
    enough = np.searchsorted(rows_so_far, most) + 1
    return np.flatnonzero(np.isin(groups, order[:enough]))


def independent_rows(task: Task, pairs: Pairs) -> int:
    """How many rows a score rests on. For ranking, that is the number of queries."""
    return len(np.unique(task.unit.groups(pairs)))
