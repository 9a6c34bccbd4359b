"""`Scored`: one split with a model's outputs on it, and the scores that they earn."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.tasks.base import Task
from pairtune.tasks.calibration import calibration_error
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import is_positive, precision_and_recall
from pairtune.tasks.metrics import Scores

CROSS_VALIDATION = "cross-validation"
"""The title of training rows that are scored out of fold."""

_TRUSTED_ROWS = 100
"""On fewer held-out rows than this, an accuracy can be off by ten points."""


@dataclass(frozen=True, eq=False)
class Scored:
    """One split, with a model's outputs on it, their scores, and the baselines' scores."""

    name: str
    task: Task
    pairs: Pairs
    outputs: np.ndarray
    """float64, already divided by the temperature if that was asked for."""
    threshold: float | None
    scores: Scores
    baselines: dict[str, Scores]
    cross_validated: bool = False
    """Whether these are the training rows, each scored by a model that did not see it."""

    @property
    def heading(self) -> str:
        """Its name above a table."""
        return CROSS_VALIDATION if self.cross_validated else self.name

    @property
    def title(self) -> str:
        """Its name in a sentence, as in "every row of test"."""
        if self.cross_validated:
            return "the cross-validation"
        return "this file" if self.name == "file" else self.name

    @property
    def where(self) -> str:
        """Where a score was measured, as in "accuracy on test"."""
        return f"in {CROSS_VALIDATION}" if self.cross_validated else f"on {self.title}"

    @cached_property
    def finite(self) -> bool:
        """Whether every output is a finite number."""
        return bool(np.isfinite(self.outputs).all())

    @cached_property
    def truth(self) -> np.ndarray:
        """The rows' targets."""
        return self.task.targets(self.pairs)


def is_too_small(held_out_rows: int, cross_validated_rows: int) -> bool:
    """Whether a held-out split should give way to cross-validation as the estimate to lead with."""
    return held_out_rows < min(_TRUSTED_ROWS, cross_validated_rows)


def all_scores(task: Task, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> Scores:
    """Every metric with its interval, and the extra scores."""
    scores = scores_with_intervals(task, outputs, pairs, threshold)
    return scores | extra_scores(task, outputs, pairs, threshold)


def extra_scores(task: Task, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> Scores:
    """What is recorded beside the metrics: counts of queries, calibration, precision and recall."""
    if task.kind.by_query:
        relevance = np.bincount(pairs.groups, task.targets(pairs))
        counts = {"queries": len(relevance), "queries_without_answer": int((relevance == 0).sum())}
        if pairs.first_stage:
            counts["relevant"] = int((task.targets(pairs) > 0).sum())
            counts["relevant_missed"] = int(pairs.missed.sum())
        return counts
    if not task.head.picks_class or not np.isfinite(outputs).all():
        return {}
    error = calibration_error(task.probabilities(outputs), task.targets(pairs))
    scores: Scores = {"calibration_error": error}
    if is_binary(task):
        scores |= precision_and_recall(flagged(task, outputs, threshold), is_positive(task, pairs))
    if threshold is not None:
        scores["threshold"] = threshold
    return scores


def flagged(task: Task, outputs: np.ndarray, threshold: float | None) -> np.ndarray:
    """(rows,) bool: the rows that a model of two classes gives the positive label."""
    if threshold is None:
        return np.array(task.labels)[outputs.argmax(axis=1)] == task.positive
    return task.scores(outputs) >= threshold
