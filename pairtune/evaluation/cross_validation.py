"""Cross-validation: dealing rows into folds, and scoring each row by a model that never saw it."""

from collections.abc import Callable, Sequence

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task


def fold_masks(task: Task, pairs: Pairs, folds: int, seed: int = 0) -> list[np.ndarray]:
    """A (rows,) mask for each of up to `folds` folds; none if the rows cannot be parted.

    A query and a --group_column group each stay within one fold. Without groups, so do the copies
    of a pair.
    """
    keys = task.unit.fold_keys(pairs)
    if pairs.group_ids is not None:
        groups = np.unique(pairs.group_ids, return_inverse=True)[1]
        keys = _linked(groups, keys) if task.unit.held_out_whole else groups
    _, first_rows, key_of_row = np.unique(keys, return_index=True, return_inverse=True)
    if len(first_rows) < 2:
        return []
    # Groups are numbered as they first appear, so that the folds do not depend on the keys' values.
    group_of_row = np.argsort(np.argsort(first_rows))[key_of_row]
    fold_of_row = np.random.default_rng(seed).permutation(len(first_rows))[group_of_row] % folds
    return [fold_of_row == fold for fold in np.unique(fold_of_row)]


def _linked(groups: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """(rows,): one number for all the groups that share queries. Both are numbered from 0."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = len(groups)
    links = coo_array((np.ones(rows), (groups, rows + queries)), shape=(2 * rows, 2 * rows))
    return connected_components(links, directed=False)[1][groups]


def out_of_fold(
    task: Task,
    pairs: Pairs,
    folds: Sequence[np.ndarray],
    fit_and_score: Callable[[np.ndarray], np.ndarray],
    *,
    keep_going: Callable[[np.ndarray, np.ndarray], bool] | None = None,
) -> np.ndarray:
    """(rows, task.outputs): each row's outputs from a model that was fitted without its fold.

    folds:         from `fold_masks`
    fit_and_score: gets one fold's mask, fits on the other rows, and returns the fold's outputs
    keep_going:    gets the outputs and the mask of the rows scored so far, after each fold.
                   If it returns False, the remaining rows are left as NaN.
    """
    outputs = np.full((len(pairs), task.outputs), np.nan)
    scored = np.zeros(len(pairs), bool)
    for held_out in folds:
        outputs[held_out] = fit_and_score(held_out)
        scored |= held_out
        if keep_going is not None and not keep_going(outputs, scored):
            break
    return outputs
