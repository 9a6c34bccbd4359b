"""Baselines: other ways to answer the same rows, such as guessing or counting words."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import cross_validation
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.evaluation.intervals import BLOCKS
from pairtune.tasks.base import Task
from pairtune.tasks.decisions import Decision, is_positive, operating_point
from pairtune.tasks.metrics import Scores, Tally
from pairtune.tasks.sampling import sample_rows

MOST_SCORED = 20_000
"""A baseline that reads the texts is scored on a sample of about this many rows."""
CONSTANT = ("commonest_label", "always_positive", "mean_score", "random_order")
"""The baselines that never read the texts."""
ONE_SIDE = {"text_a_only": "text_a", "text_b_only": "text_b"}
"""The baselines that read one text of the pair, and which."""
BASE_MODEL, TEACHER = "start", "teacher"
"""The keys under which runs store two rivals: the untuned base model, and the one distilled."""

_MOST_FITTED = 5_000
_FOLDS = 5
_FREEDOM = 10.0

Features = Callable[[Pairs], Any]
"""What a linear baseline reads of some rows: (rows, features), dense or sparse."""


@dataclass(frozen=True, eq=False)
class Baseline:
    """The outputs that something other than the model gives, on all or some rows of a split."""

    task: Task
    pairs: Pairs
    outputs: Any
    rows: np.ndarray
    """The places of `pairs` in their split, rising."""
    threshold: float | None = None
    terms: Scores = field(default_factory=dict)
    """The threshold that it was given to match the model's, and whether that met the goal."""

    @classmethod
    def of(cls, task: Task, pairs: Pairs, outputs: Any, threshold: float | None = None) -> Self:
        """A baseline that answers every row."""
        return cls(task, pairs, outputs, np.arange(len(pairs)), threshold)

    def metrics(self) -> Scores:
        """The value of each of the task's metrics."""
        return self.task.metrics(self.outputs, self.pairs, self.threshold)

    def tallies(self) -> list[Tally]:
        """The sums behind those metrics, in the same blocks as a model's on these rows."""
        outputs = self.outputs.astype(np.float64)
        return self.task.tallies(outputs, self.pairs, BLOCKS, self.threshold)

    def scores(self, decision: Decision) -> Scores:
        """Its metrics, and its precision and recall where the model has a threshold."""
        if decision.threshold is None:
            return self.metrics()
        point = operating_point(self.task, self.outputs, self.pairs, self.threshold)
        reached = {"precision": point["precision"], "recall": point["recall"]}
        return self.metrics() | reached | self.terms

    def among(self, rows: np.ndarray) -> Self:
        """The same baseline, for a split that has only these of its rows."""
        kept = np.flatnonzero(np.isin(self.rows, rows))
        places = np.searchsorted(rows, self.rows[kept])
        return replace(self, pairs=self.pairs.take(kept), outputs=self.outputs[kept], rows=places)


def linear_baseline(
    task: Task, train: Pairs | None, scored: Mapping[str, Pairs], read: Features
) -> dict[str, Baseline]:
    """For each split, a linear model on the features that `read` gives.

    A split is cross-validated if it is `train` itself, or if there is no `train`.
    """
    if train:
        fitted_on = train.take(sample_rows(task, train, _MOST_FITTED))
        model = task.fit_linear(read(fitted_on), task.targets(fitted_on), _FREEDOM)
    by_split = {}
    for name, split in scored.items():
        rows = sample_rows(task, split, _MOST_FITTED if split is train else MOST_SCORED)
        pairs = split.take(rows)
        if train and split is not train:
            outputs = model(read(pairs))
        else:
            outputs = _cross_validated(task, pairs, read(pairs))
        if np.isfinite(outputs).all():
            by_split[name] = Baseline(task, pairs, task.unit.by_row(outputs, pairs), rows)
    return by_split


def _cross_validated(task: Task, pairs: Pairs, features: Any) -> np.ndarray:
    targets = task.targets(pairs)

    def fit_and_score(held: np.ndarray) -> np.ndarray:
        return task.fit_linear(features[~held], targets[~held], _FREEDOM)(features[held])

    return cross_validation.out_of_fold(task, pairs, fold_masks(task, pairs, _FOLDS), fit_and_score)


def model_baseline(
    task: Task, outputs: Mapping[str, Any], scored: Mapping[str, Pairs]
) -> dict[str, Baseline]:
    """For each split, another model's outputs: on all its rows, or on their sample."""
    by_split = {}
    for name, pairs in scored.items():
        if name not in outputs or not np.isfinite(outputs[name]).all():
            continue
        if len(outputs[name]) == len(pairs):
            by_split[name] = Baseline.of(task, pairs, outputs[name])
        else:
            rows = sample_rows(task, pairs, MOST_SCORED)
            by_split[name] = Baseline(task, pairs.take(rows), outputs[name], rows)
    return by_split


def on_same_terms(by_split: Mapping[str, Baseline], decision: Decision) -> dict[str, Baseline]:
    """One baseline on each split, deciding as the model does.

    For a goal, it gets a threshold of its own, chosen on its own answers for "dev". Without those
    it cannot be set against the model, and is left out.
    """
    if not by_split or (decision.goal and "dev" not in by_split):
        return {}
    dev = by_split.get("dev") or next(iter(by_split.values()))
    task = dev.task.tuned(dev.outputs, dev.pairs)
    terms: Scores = {"threshold": decision.threshold}
    if decision.goal:
        own = Decision.choose(task.scores(dev.outputs), is_positive(task, dev.pairs), decision.goal)
        terms = {"threshold": own.threshold, "goal_met": bool(own.goal_met)}
    return {
        name: replace(baseline, task=task, threshold=terms["threshold"], terms=terms)
        for name, baseline in by_split.items()
    }


def logit_of_share(targets: np.ndarray) -> np.ndarray:
    """The logit of each column's mean, kept finite by half a row on either side."""
    share = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
    return np.log(share / (1 - share))
