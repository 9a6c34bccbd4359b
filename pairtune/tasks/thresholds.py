"""The threshold picker: where to draw the line between yes and no, given scores and the truth."""

from typing import NamedTuple

import numpy as np

from pairtune.tasks.metrics import from_counts


class Curve(NamedTuple):
    """What each of several thresholds would do. A row is flagged if its score reaches one."""

    thresholds: np.ndarray
    found: np.ndarray
    """For each threshold, the positive rows that it flags."""
    flagged: np.ndarray
    """For each threshold, all the rows that it flags."""
    positives: int
    negatives: int

    @staticmethod
    def of(scores: np.ndarray, truth: np.ndarray, thresholds: np.ndarray | None = None) -> "Curve":
        """The curve at these thresholds; by default at all that differ in effect, strictest first.

        scores: (rows,)
        truth:  (rows,) bool
        """
        if thresholds is None:
            thresholds = _between_scores(scores)[::-1]
        found = truth.sum() - np.searchsorted(np.sort(scores[truth]), thresholds)
        flagged = len(scores) - np.searchsorted(np.sort(scores), thresholds)
        return Curve(thresholds, found, flagged, int(truth.sum()), int((~truth).sum()))

    @property
    def precision(self) -> np.ndarray:
        return self.found / np.maximum(self.flagged, 1)

    @property
    def recall(self) -> np.ndarray:
        return self.found / max(self.positives, 1)

    def metric(self, name: str) -> np.ndarray:
        """A classification metric at each threshold; accuracy, for one that no threshold moves."""
        rows = self.positives + self.negatives
        rightly_passed = self.negatives - (self.flagged - self.found)
        right = [rightly_passed, self.found]
        labelled = [np.full(len(self.found), count) for count in (self.negatives, self.positives)]
        predicted = [rows - self.flagged, self.flagged]
        counts = np.column_stack([*right, *labelled, *predicted]).astype(float)
        with np.errstate(divide="ignore", invalid="ignore"):
            values = from_counts(counts, positive=1)
        return values.get(name, values["accuracy"])


def choose_threshold(
    scores: np.ndarray,
    truth: np.ndarray,
    goal: tuple[str, float] | None = None,
    *,
    metric: str = "f1",
    positives: int | None = None,
    default: float | None = None,
) -> float:
    """The threshold that meets the goal at least cost, or with no goal has the best `metric`.

    scores:    (rows,), higher for a likelier yes
    truth:     (rows,) bool
    goal:      ("precision", least) or ("recall", least). If no threshold meets it, the one that
               comes nearest is taken.
    positives: how many positives there are in all, if some never got a score
    default:   a threshold that is already in use. Among equally good ones the nearest to it is
               taken, and it is not given up for one that flags every row. With no default, the
               strictest is taken.
    """
    if default is None:
        curve = Curve.of(scores, truth)
    elif truth.all() or not truth.any():
        return default
    else:
        curve = Curve.of(scores, truth, np.append(_between_scores(scores)[1:], default))
    if positives is not None:
        curve = curve._replace(positives=positives)

    merit = curve.metric(metric) if goal is None else _merit_for_goal(curve, *goal)
    best = curve.thresholds[merit >= merit.max() - 1e-12]
    if default is None:
        return float(best[0])
    return float(best[np.abs(best - default).argmin()])


def _merit_for_goal(curve: Curve, name: str, least: float) -> np.ndarray:
    """How well each threshold serves the goal; the higher the better."""
    precision, recall = curve.precision, curve.recall
    if name == "recall":
        return np.where(recall >= min(least, recall.max()), precision, -1)
    if (precision >= least).any():
        return np.where(precision >= least, recall, -1)
    # Two imagined mistakes, so that a lucky row or two does not pass for precision.
    return curve.found / (curve.flagged + 2)


def _between_scores(scores: np.ndarray) -> np.ndarray:
    """A threshold under each distinct score, rising.

    Each lies midway to the next lower score, so that rounding moves no row across it.
    """
    levels = np.unique(scores)
    below = np.append(min(0, levels[0]), levels[:-1])
    midway = (levels + below) / 2
    # Between neighbouring floats, the midpoint may round down to the lower one.
    return np.where(midway > below, midway, levels)
