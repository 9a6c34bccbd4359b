"""What else outputs are used for: ensembles, distillation, and finding rows worth a second look.

Each of these follows from the head's link, so a new task gets them all.
"""

import numpy as np

from pairtune.tasks.base import Calibration, Task


def average_outputs(task: Task, outputs: np.ndarray) -> np.ndarray:
    """(models, rows, outputs) -> (rows, outputs): the outputs of the models' ensemble."""
    if task.head.link != "softmax":
        return outputs.mean(axis=0)
    # The logarithm of the mean probabilities.
    logs = outputs - np.logaddexp.reduce(outputs, axis=2, keepdims=True)
    return np.logaddexp.reduce(logs, axis=0) - np.float32(np.log(len(outputs)))


def soft_targets(task: Task, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
    """Outputs as targets for a student: (rows,) for a head of one output, else (rows, outputs)."""
    values = task.head.activate(outputs, temperature)
    return values[:, 0] if task.outputs == 1 else values


def as_soft_targets(task: Task, targets: np.ndarray) -> np.ndarray:
    """The labels' own targets in the form of `soft_targets`: class numbers become one-hot."""
    are_classes = task.head.link == "softmax" and targets.ndim == 1
    return np.eye(task.outputs)[targets] if are_classes else targets


def label_doubts(task: Task, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(rows,): how strongly the outputs dispute each label.

    For a class, it is the probability of all the others; for a number, the standardised error.
    """
    if task.head.link == "softmax":
        return 1 - task.head.activate(outputs)[np.arange(len(targets)), targets]
    gaps = np.abs(task.head.activate(outputs) - targets.reshape(outputs.shape))
    return gaps.max(axis=1) / task.target_scale(targets).spread


def uncertainty(task: Task, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
    """(rows,) from 0 to 1: how near each row is to getting another answer."""
    if task.head.link == "identity":
        return np.ones(len(outputs))
    if task.head.link == "sigmoid":
        gaps = np.abs(task.head.activate(outputs) - np.array(task.thresholds or 0.5))
        return 1 - np.minimum(2 * gaps.min(axis=1), 1)
    if calibration.threshold is None:
        *_, second, first = np.sort(task.head.activate(outputs), axis=1).T
        return 1 - (first - second)
    # Weighted so that the two sides are equal at the threshold.
    chances = task.scores(outputs, calibration.temperature)
    yes, no = chances * (1 - calibration.threshold), (1 - chances) * calibration.threshold
    return 1 - np.abs(yes - no) / np.maximum(yes + no, 1e-300)


def disagreement(task: Task, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """How far two versions of a model differ on the same rows."""
    before, after = np.asarray(before), np.asarray(after)
    gaps = task.head.activate(before) - task.head.activate(after)
    found = {"largest_difference": float(np.abs(gaps).max())}
    if task.head.link == "softmax":
        found["agreement"] = float((before.argmax(axis=1) == after.argmax(axis=1)).mean())
    return found
