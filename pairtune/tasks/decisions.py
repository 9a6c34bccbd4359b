"""The `Decision`: how a model's outputs become answers, and what its threshold reaches."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.metrics import wilson
from pairtune.tasks.promises import choose_for_goal, outcome_in_words
from pairtune.tasks.review import Review


class Decision(BaseModel, frozen=True):
    """How a model's outputs become answers. It is stored once, in the model's config.json."""

    calibration: Calibration = UNCALIBRATED
    """Fitted on dev, and applied only with --calibrated."""
    label_thresholds: tuple[float, ...] = ()
    """For several labels a row, each one's least probability, as chosen on dev."""
    threshold: float | None = None
    """The user's own: the positive label's least probability, before any temperature."""
    min_precision: float | None = None
    min_recall: float | None = None
    """The goal that the threshold was chosen for, if the user did not give it outright."""
    dev_precision: float | None = None
    """What it reached on the rows that it was chosen on; None if that was not recorded."""
    dev_recall: float | None = None
    cross_validated: bool = False
    """Whether those were training rows, scored out of fold, for want of a dev split."""
    promised: bool = False
    """Whether the goal holds on new rows with 95% confidence."""
    more_rows_needed: int | None = None
    """If it does not, about how many more rows of dev would let it; None if no number would."""
    review: Review | None = None
    """Which answers are left to a person. It is chosen in place of a threshold."""

    @staticmethod
    def choose(
        scores: np.ndarray,
        truth: np.ndarray,
        goal: tuple[str, float],
        *,
        cross_validated: bool = False,
        models_tried: int = 1,
    ) -> "Decision":
        """The threshold for a goal such as ("precision", 0.9), with what it reaches here."""
        name, least = goal
        threshold, is_promised, more_rows = choose_for_goal(
            scores, truth, name, least, models_tried
        )
        reached = precision_and_recall(scores >= threshold, truth)
        return Decision(
            threshold=threshold,
            min_precision=least if name == "precision" else None,
            min_recall=least if name == "recall" else None,
            dev_precision=None if math.isnan(reached["precision"]) else reached["precision"],
            dev_recall=None if math.isnan(reached["recall"]) else reached["recall"],
            cross_validated=cross_validated,
            # Out of fold, other models gave the scores, so the bound is not on this one.
            promised=is_promised and not cross_validated,
            more_rows_needed=more_rows,
        )

    def but(self, **changes: object) -> "Decision":
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def with_threshold_of(self, other: "Decision") -> "Decision":
        """What was fitted on dev, with another decision's threshold, goal and review."""
        return other.but(calibration=self.calibration, label_thresholds=self.label_thresholds)

    def overruled(self, threshold: float) -> "Decision":
        """The same, with a --threshold in place of any that is stored."""
        return self.with_threshold_of(Decision(threshold=threshold, review=self.review))

    def for_other_class(self) -> "Decision":
        """The same answers, with thresholds on the negative label's probability."""
        fitted = self.calibration
        return Decision(
            calibration=Calibration(fitted.temperature, _complement(fitted.threshold)),
            threshold=_complement(self.threshold),
            review=self.review,
        )

    def in_force(self, *, calibrated: bool = False, given: float | None = None) -> Calibration:
        """The temperature and the threshold to apply.

        A `given` --threshold comes first, then the stored one, then the one that was fitted.
        """
        fitted = self.calibration if calibrated else UNCALIBRATED
        if given is not None:
            return Calibration(fitted.temperature, given)
        if self.threshold is None:
            return fitted
        return Calibration(fitted.temperature, _tempered(self.threshold, fitted.temperature))

    @property
    def goal(self) -> tuple[str, float] | None:
        """("precision", least) or ("recall", least); None if there is no goal."""
        if self.min_precision is not None:
            return "precision", self.min_precision
        if self.min_recall is not None:
            return "recall", self.min_recall
        return None

    @property
    def flags(self) -> dict[str, float | None]:
        """The settings that ask for this decision. At most one has a value."""
        return {
            "min_precision": self.min_precision,
            "min_recall": self.min_recall,
            "min_accuracy": self.review.min_accuracy if self.review else None,
            "threshold": None if self.goal else self.threshold,
        }

    @property
    def goal_met(self) -> bool | None:
        """Whether the goal was reached; None if there is none, or no record of what was reached."""
        if self.goal is None:
            return None
        name, least = self.goal
        reached = self.dev_precision if name == "precision" else self.dev_recall
        return None if reached is None else reached >= least

    @property
    def chosen_where(self) -> str:
        """Where it was chosen, as words for a sentence."""
        return "in cross-validation" if self.cross_validated else "on dev"

    def __str__(self) -> str:
        """The user's threshold and its goal, or the review, as sentences; empty if neither."""
        if self.threshold is None:
            return str(self.review or "")
        threshold = f"Threshold: {self.threshold:.6g}."
        if self.goal is None:
            return threshold
        goal = f"a {self.goal[0]} of {self.goal[1]:g}"
        if self.dev_precision is None or self.dev_recall is None:
            return f"{threshold} The goal was {goal}; whether it was reached is not recorded."
        reached = f"precision is {self.dev_precision:.4f} and recall {self.dev_recall:.4f}"
        outcome = outcome_in_words(self.promised, is_met=bool(self.goal_met))
        return f"{threshold} The goal, {goal}, {outcome}: {self.chosen_where}, {reached}."


def _complement(threshold: float | None) -> float | None:
    return None if threshold is None else 1 - threshold


def _tempered(threshold: float, temperature: float | None) -> float:
    """The same threshold, among probabilities that a temperature has calibrated."""
    if not temperature or not 0 < threshold < 1:
        return threshold
    margin = math.log(threshold / (1 - threshold)) / temperature
    return float(np.exp(-np.logaddexp(0, -margin)))


def is_positive(task: Task, pairs: Pairs) -> np.ndarray:
    """(rows,) bool: which rows have the positive label, for a task of two labels."""
    return task.targets(pairs) == task.labels.index(task.positive or task.labels[-1])


def operating_point(
    task: Task, outputs: np.ndarray, pairs: Pairs, threshold: float | None
) -> dict[str, Any]:
    """The `precision_and_recall` of a model of two classes, at this threshold or at even odds."""
    if threshold is None:
        flagged = np.array(task.labels)[outputs.argmax(axis=1)] == task.positive
    else:
        flagged = task.scores(outputs) >= threshold
    return precision_and_recall(flagged, is_positive(task, pairs))


def precision_and_recall(guess: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    """Precision and recall of two boolean arrays, with Wilson's intervals; NaN where undefined."""
    found = int((guess & truth).sum())
    scores: dict[str, Any] = {}
    for name, rows in (("precision", int(guess.sum())), ("recall", int(truth.sum()))):
        scores[name] = found / rows if rows else math.nan
        if rows:
            scores[f"{name}_interval"] = wilson(scores[name], rows)
    return scores


def in_words(scores: dict[str, Any]) -> str:
    """What `precision_and_recall` gave, as part of a sentence."""
    parts = []
    for name in ("precision", "recall"):
        if interval := scores.get(f"{name}_interval"):
            parts.append(f"{name} {scores[name]:.4f} ({interval[0]:.4f} to {interval[1]:.4f})")
        else:
            parts.append(f"no {name}")
    return ", ".join(parts)
