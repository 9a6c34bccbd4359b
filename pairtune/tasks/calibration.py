"""Whether a classifier's confidence can be believed, and two numbers that mend it."""

import numpy as np

from pairtune.tasks.base import UNCALIBRATED, Calibration, Scored
from pairtune.tasks.metrics import from_counts, log_softmax
from pairtune.utils.charts import Chart, scale

_BINS, _FEW = 10, 5
_TEMPERATURES = (0.05, 20.0)
_MOST_LOGITS = 500_000


def softmax(logits: np.ndarray, temperature: float | None = None) -> np.ndarray:
    return np.exp(log_softmax(np.asarray(logits, np.float64) / (temperature or 1)))


def fit_calibration(
    logits: np.ndarray, truth: np.ndarray, positive: int | None, metric: str
) -> Calibration:
    """The temperature with the least loss, then the threshold with the best `metric`."""
    if not np.isfinite(logits).all():
        return UNCALIBRATED
    temperature = _temperature(np.asarray(logits, np.float64), truth)
    if positive is None:
        return Calibration(temperature)
    chances = softmax(logits, temperature)[:, positive]
    return Calibration(temperature, _threshold(chances, truth == positive, metric))


def _temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    from scipy import optimize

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


def describe(split: Scored, fitted: Calibration, applied: bool) -> str:
    line = f"Calibration error: {split.scores['calibration_error']:.4f}"
    if fitted.temperature is None:
        return f"{line}."
    numbers = f"temperature {fitted.temperature:.2f}"
    numbers += "" if fitted.threshold is None else f" and threshold {fitted.threshold:.3f}"
    if applied:
        return f"{line}, with {numbers} (fitted on dev) applied."
    mended = calibration_error(softmax(split.outputs, fitted.temperature), split.truth)
    return f"{line}. With --calibrated ({numbers}, fitted on dev) it is {mended:.4f}."


def reliability_chart(split: Scored, temperature: float | None) -> Chart:
    versions = [("first", "as trained", 1.0)]
    if temperature:
        versions.insert(0, ("second", "calibrated", temperature))
    chances = [softmax(split.outputs, each) for _, _, each in versions]
    bins = [reliability(each, split.truth) for each in chances]
    confidence = scale("confidence", [1 / split.task.outputs, 1])
    accuracy = scale("accuracy", [confidence.low, 1], *(each[:, 2] for each in bins))
    caption = "On the diagonal, confidence can be taken at its word; below it, it is too high."
    if any(each[:, 0].min() < _FEW for each in bins):
        caption += f" A faint dot has under {_FEW} rows."
    chart = Chart("Reliability", confidence, accuracy, caption)
    chart.draw("line", "guide", [chart.x.low, 1], [chart.x.low, 1])
    for (colour, name, _), each, points in zip(versions, chances, bins, strict=True):
        error = calibration_error(each, split.truth)
        few = points[:, 0] < min(_FEW, points[:, 0].max())
        chart.draw("cloud", colour, points[few, 1], points[few, 2])
        chart.join(colour, points[~few, 1], points[~few, 2], f"{name}, error {error:.3f}")
    return chart
