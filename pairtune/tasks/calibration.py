"""Calibration: whether a classifier's confidence can be believed, and two numbers that mend it."""

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import is_positive
from pairtune.tasks.head import log_softmax
from pairtune.tasks.thresholds import choose_threshold

_BINS = 10
_TEMPERATURE_RANGE = (0.05, 20.0)
_MOST_LOGITS = 500_000
_FEWEST_OF_A_CLASS = 5


def fit_calibration(task: Task, outputs: np.ndarray, dev: Pairs, metric: str) -> Calibration:
    """The temperature with the least loss on dev, then the threshold with the best `metric`."""
    if not task.head.picks_class or not np.isfinite(outputs).all():
        return UNCALIBRATED
    temperature = _fit_temperature(np.asarray(outputs, np.float64), task.targets(dev))
    if not is_binary(task):
        return Calibration(temperature)
    chances, truth = task.scores(outputs, temperature), is_positive(task, dev)
    return Calibration(temperature, choose_threshold(chances, truth, metric=metric, default=0.5))


def _fit_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The number to divide the logits by that gives the least cross-entropy."""
    from scipy import optimize

    # With no mistake to learn from, the best fit would be to claim certainty.
    if (logits.argmax(axis=1) == truth).all():
        return 1.0
    sample = np.random.default_rng(0).permutation(len(truth))[: _MOST_LOGITS // logits.shape[1]]
    logits, truth = logits[sample], truth[sample]

    def loss(log_temperature: float) -> float:
        logs = log_softmax(logits / np.exp(log_temperature))
        return -logs[np.arange(len(truth)), truth].mean()

    fit = optimize.minimize_scalar(loss, bounds=np.log(_TEMPERATURE_RANGE))
    return float(np.exp(fit.x))


def shifts_to_shares(logits: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(classes,): what to add to the logits, so that each class is given as often as it is true.

    A student of a strict teacher ranks rows well, but gives the rare class too seldom.
    """
    sizes = np.bincount(truth, minlength=logits.shape[1])
    movable = np.flatnonzero(np.minimum(sizes, len(truth) - sizes) >= _FEWEST_OF_A_CLASS)
    shifts = np.zeros(logits.shape[1])
    for each in np.tile(movable, 3):  # Moving one class takes rows from the others.
        moved = logits + shifts
        leads = np.sort(moved[:, each] - np.delete(moved, each, axis=1).max(axis=1))[::-1]
        last_in, first_out = leads[sizes[each] - 1 : sizes[each] + 1]
        if not last_in > 0 > first_out:
            shifts[each] -= (last_in + first_out) / 2
    return shifts


def reliability(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(bins, 3): rows, mean confidence and accuracy, for each tenth of confidence that has rows."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((confidence * _BINS).astype(np.int64), _BINS - 1)
    sums = np.column_stack([np.bincount(bins, each) for each in (None, confidence, right)])
    sums = sums[sums[:, 0] > 0]
    return np.column_stack([sums[:, 0], sums[:, 1:] / sums[:, :1]])


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The expected calibration error (ECE): the mean gap between confidence and accuracy."""
    rows, confidence, accuracy = reliability(probabilities, truth).T
    return float(rows @ np.abs(confidence - accuracy) / rows.sum())
