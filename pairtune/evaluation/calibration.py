"""Whether a classifier's confidence can be believed, and two numbers that mend it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Classification
from pairtune.tasks.metrics import from_counts, log_softmax

_BINS = 10
_TEMPERATURES = (0.05, 20.0)
_MOST_LOGITS = 500_000


@dataclass(frozen=True)
class Calibration:
    temperature: float | None = None
    threshold: float | None = None


def fit_calibration(
    task: Classification, outputs: np.ndarray, dev: Pairs, metric: str
) -> Calibration:
    """The temperature with the least loss, then the threshold with the best `metric`."""
    if not np.isfinite(outputs).all():
        return Calibration()
    truth = task.targets(dev).astype(np.int64)
    temperature = _temperature(np.asarray(outputs, np.float64), truth)
    if task.positive is None:
        return Calibration(temperature)
    chances = task.probabilities(outputs, temperature)[:, task.positive]
    return Calibration(temperature, _threshold(chances, truth == task.positive, metric))


def _temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    # With no mistake to learn from, the best fit would be to claim certainty.
    if (logits.argmax(axis=1) == truth).all():
        return 1.0
    rows = np.random.default_rng(0).permutation(len(truth))[: _MOST_LOGITS // logits.shape[1]]
    logits, right = logits[rows], (np.arange(len(rows)), truth[rows])
    fit = optimize.minimize_scalar(
        lambda power: -log_softmax(logits / np.exp(power))[right].mean(),
        bounds=np.log(_TEMPERATURES),
    )
    return float(np.exp(fit.x))


def _threshold(chances: np.ndarray, positive: np.ndarray, metric: str) -> float:
    if positive.all() or not positive.any():
        return 0.5
    levels = np.unique(chances)
    cuts = np.append((levels[1:] + levels[:-1]) / 2, 0.5)
    passed, missed = (
        np.searchsorted(np.sort(chances[side]), cuts) for side in (~positive, positive)
    )
    found, alarms = positive.sum() - missed, (~positive).sum() - passed
    counts = [passed, found, passed + alarms, found + missed, passed + missed, found + alarms]
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = from_counts(np.column_stack(counts).astype(float), positive=1)
    score = scores.get(metric, scores["accuracy"])
    best = cuts[score >= score.max() - 1e-12]
    return float(best[np.abs(best - 0.5).argmin()])


def reliability(probabilities: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(bins, 3): rows, mean confidence and accuracy, for each tenth of confidence that has rows."""
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
    bins = np.minimum((confidence * _BINS).astype(np.int64), _BINS - 1)
    sums = np.column_stack([np.bincount(bins, each) for each in (None, confidence, right)])
    sums = sums[sums[:, 0] > 0]
    return np.column_stack([sums[:, 0], sums[:, 1:] / sums[:, :1]])


def calibration_error(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The mean gap between confidence and accuracy (ECE)."""
    rows, confidence, accuracy = reliability(probabilities, truth).T
    return float(rows @ np.abs(confidence - accuracy) / rows.sum())
