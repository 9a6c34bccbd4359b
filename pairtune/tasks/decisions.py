"""Where to draw the line between two classes, and what that gives in precision and recall."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from pairtune.tasks.base import Calibration
from pairtune.tasks.metrics import wilson
from pairtune.utils.charts import Chart, scale

_MOST_DOUBT = 0.05
"""How far below its goal an interval may reach before the user is warned."""
_CURVE_POINTS = 400


class Decision(BaseModel, frozen=True):
    """The user's own threshold. Unlike a calibration, it applies with no flag."""

    threshold: float
    """The positive label's least probability, before any temperature."""
    min_precision: float | None = None
    min_recall: float | None = None

    @property
    def goal(self) -> tuple[str, float] | None:
        goals = (("precision", self.min_precision), ("recall", self.min_recall))
        return next(((name, least) for name, least in goals if least is not None), None)

    def at(self, temperature: float | None) -> float:
        """The same line, among probabilities that have been calibrated."""
        if not temperature or not 0 < self.threshold < 1:
            return self.threshold
        margin = math.log(self.threshold / (1 - self.threshold)) / temperature
        return float(np.exp(-np.logaddexp(0, -margin)))

    def __str__(self) -> str:
        goal = self.goal and f", chosen on dev for a {self.goal[0]} of {self.goal[1]:g}"
        return f"Threshold: {self.threshold:.6g}{goal or ''}."


def overruled(fitted: Calibration, decision: Decision | None, given: float | None) -> Calibration:
    """--threshold comes first, then a decision, then the calibration's own threshold."""
    if given is None:
        given = decision.at(fitted.temperature) if decision else fitted.threshold
    return Calibration(fitted.temperature, given)


class Curve(NamedTuple):
    """An entry for each threshold that takes in more rows, from the strictest."""

    thresholds: np.ndarray
    found: np.ndarray
    taken: np.ndarray
    positives: int

    @staticmethod
    def of(chances: np.ndarray, truth: np.ndarray) -> "Curve":
        """A threshold lies midway to the next row's chance, so that rounding moves no row."""
        levels, which = np.unique(chances, return_inverse=True)
        found, taken = (np.bincount(which, each)[::-1].cumsum() for each in (truth, None))
        between = (levels + np.append(min(0, levels[0]), levels[:-1])) / 2
        return Curve(between[::-1], found, taken, int(truth.sum()))

    @property
    def precision(self) -> np.ndarray:
        return self.found / self.taken

    @property
    def recall(self) -> np.ndarray:
        return self.found / max(self.positives, 1)

    def choose(self, goal: tuple[str, float] | None) -> float:
        """The threshold that meets the goal at least cost, or comes nearest; else the best F1."""
        precision, recall = self.precision, self.recall
        if goal is None:
            merit = self.found / (self.taken + self.positives)
        elif goal[0] == "recall":
            merit = np.where(recall >= min(goal[1], recall[-1]), precision, -1)
        elif (precision >= goal[1]).any():
            merit = np.where(precision >= goal[1], recall, -1)
        else:
            merit = self.found / (self.taken + 2)  # A lucky row or two is not precision.
        return float(self.thresholds[merit.argmax()])


def precision_and_recall(guess: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Of two boolean arrays, with Wilson's intervals."""
    scores: dict[str, Any] = {}
    for name, rows in (("precision", int(guess.sum())), ("recall", int(truth.sum()))):
        scores[name] = int((guess & truth).sum()) / rows if rows else math.nan
        if rows:
            scores[f"{name}_interval"] = wilson(scores[name], rows)
    return scores


def in_words(scores: dict[str, Any]) -> str:
    def one(name: str) -> str:
        if not (ends := scores.get(f"{name}_interval")):
            return f"no {name}"
        return f"{name} {scores[name]:.4f} ({ends[0]:.4f} to {ends[1]:.4f})"

    return f"{one('precision')}, {one('recall')}"


def doubts(decision: Decision, dev: dict[str, Any]) -> Iterator[str]:
    """Warnings, given dev's scores under the decision."""
    if not decision.goal:
        return
    name, least = decision.goal
    if not dev[name] >= least:
        yield (
            f"No threshold reaches a {name} of {least:g} on dev. The one taken comes nearest, with "
            f"{in_words(dev)}. Train a better model, or lower --min_{name}."
        )
    elif (low := dev[f"{name}_interval"][0]) < least - min(_MOST_DOUBT, 1 - least) or (
        dev[name] == 1 and low < least
    ):
        yield (
            f"Dev is too small to promise a {name} of {least:g}: on other rows it could be as low "
            f"as {low:.2f}. Label more rows for dev."
        )


def chart(chances: np.ndarray, truth: np.ndarray, threshold: float) -> Chart:
    curve, point = Curve.of(chances, truth), precision_and_recall(chances >= threshold, truth)
    shown = np.unique(np.linspace(0, len(curve.found) - 1, _CURVE_POINTS).astype(int))
    axes = scale("recall", [0, 1]), scale("precision", [1], curve.precision[shown])
    drawn = Chart("Precision and recall", *axes, f"The dot has {in_words(point)}.")
    drawn.draw("line", "first", curve.recall[shown], curve.precision[shown], name="all thresholds")
    name = f"threshold {threshold:.3g}"
    drawn.draw("dots", "second", [point["recall"]], [point["precision"]], name=name)
    return drawn
