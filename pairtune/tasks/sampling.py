"""Taking a sample of rows without tearing apart those that are scored together."""

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task

_WORDS_FOR_A_ROW = 4
"""Where each word has a label, this many words count as one row of a sample."""


def sample_rows(task: Task, pairs: Pairs, most: int) -> np.ndarray:
    """The numbers of about `most` rows, in whole queries, and the same on every call."""
    if task.kind.per_word:
        words = sum(map(len, pairs.word_lists()))
        most = max(1, most * _WORDS_FOR_A_ROW * len(pairs) // max(words, 1))
    if len(pairs) <= most:
        return np.arange(len(pairs))
    groups = pairs.groups if task.kind.by_query else np.arange(len(pairs))
    order = np.random.default_rng(0).permutation(groups.max() + 1)
    rows_so_far = np.cumsum(np.bincount(groups)[order])
    enough = np.searchsorted(rows_so_far, most) + 1
    return np.flatnonzero(np.isin(groups, order[:enough]))


def independent_rows(task: Task, pairs: Pairs) -> int:
    """How many rows a score rests on. For ranking, that is the number of queries."""
    return len(np.unique(pairs.groups)) if task.kind.by_query else len(pairs)
