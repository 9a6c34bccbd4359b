"""Which rows of a pool to ask about first."""

from collections.abc import Sequence

import numpy as np

from pairtune.tasks.base import UNCALIBRATED, Task
from pairtune.tasks.outputs import uncertainty


def order_to_ask(
    task: Task, outputs: np.ndarray, is_open: np.ndarray, answered: Sequence[int]
) -> list[int]:
    """The open rows, from the least certain. The rows themselves are in a random order."""
    doubts = uncertainty(task, outputs, UNCALIBRATED)
    return [at for at in np.argsort(-doubts, kind="stable").tolist() if is_open[at]]
