"""Which rows of a pool to ask about first."""

from collections.abc import Sequence

import numpy as np

from pairtune.tasks.base import UNCALIBRATED, Task
from pairtune.tasks.outputs import uncertainty

_FEWEST_OF_A_CLASS, _MOST_AT_RANDOM = 5, 60
"""A head that has hardly seen a class doubts the wrong rows, and may never come to see it."""


def order_to_ask(
    task: Task, outputs: np.ndarray, is_open: np.ndarray, answered: Sequence[int]
) -> list[int]:
    """The open rows: at random until each class has a few answers, then from the least certain.

    The rows themselves are in a random order. `answered` has the class of each answer so far.
    """
    rarest = np.bincount(np.array(answered, int), minlength=task.outputs).min()
    if rarest < _FEWEST_OF_A_CLASS and len(answered) < _MOST_AT_RANDOM:
        return np.flatnonzero(is_open).tolist()
    doubts = uncertainty(task, outputs, UNCALIBRATED)
    return [at for at in np.argsort(-doubts, kind="stable").tolist() if is_open[at]]
