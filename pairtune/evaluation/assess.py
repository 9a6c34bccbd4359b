"""The `Assessment`: from a model's outputs to scores, baselines, calibration and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.findings import leaked
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.baselines import (
    MOST_SCORED,
    Answers,
    baseline_scores,
    constant_baselines,
    word_baselines,
)
from pairtune.evaluation.first_stage import gains, search_baselines
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.evaluation.scores import Scored, all_scores, is_too_small
from pairtune.evaluation.summary import summary
from pairtune.evaluation.warnings import model_warnings, threshold_warnings
from pairtune.tasks.base import UNCALIBRATED, Task
from pairtune.tasks.calibration import fit_calibration
from pairtune.tasks.checks import choose_metric
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores
from pairtune.tasks.sampling import sample_rows

Rivals = Mapping[str, Mapping[str, Any]]
"""model -> split -> its outputs, for all labelled rows or for their sample of MOST_SCORED.

Where the outputs are gone, stored scores will do. Those are left out under a threshold.
"""


@dataclass(frozen=True, eq=False)
class Assessment:
    """How a model did on each split, and against what."""

    task: Task
    metric: str
    """The one that the verdict is about."""
    splits: dict[str, Scored]
    without_threshold: dict[str, Scored]
    """The same, with the user's threshold left out. It tells what the model itself has learnt."""
    decision: Decision
    """The user's threshold, with all that was fitted on dev."""

    @property
    def scores(self) -> dict[str, Scores]:
        """split -> metric -> value."""
        return {name: split.scores for name, split in self.splits.items()}

    @property
    def baselines(self) -> dict[str, dict[str, Scores]]:
        """split -> baseline -> metric -> value."""
        return {name: split.baselines for name, split in self.splits.items()}

    @property
    def headline(self) -> Scored:
        """The split to judge by: test, else dev, but cross-validation where those are too small."""
        splits = list(self.splits.values())
        for split in splits:
            if split.cross_validated and is_too_small(len(splits[-1].pairs), len(split.pairs)):
                return split
        return splits[-1]

    @cached_property
    def warnings(self) -> list[str]:
        """What the user should know before they trust the model."""
        if not self.splits:
            return []
        found = list(model_warnings(self.without_threshold[self.headline.name], self.metric))
        if self.decision.threshold is not None:
            found += threshold_warnings(self.decision, self.splits.get("dev"), self.headline)
        return found

    def __str__(self) -> str:
        parts = [summary(split, self.metric, self.decision) for split in self.splits.values()]
        return "\n\n".join(parts)


def assess(
    task: Task,
    splits: Splits,
    outputs: Mapping[str, np.ndarray],
    metric: str | None = None,
    *,
    calibrated: bool = False,
    decision: Decision | None = None,
    threshold: float | None = None,
    word_baseline: bool = True,
    rivals: Rivals | None = None,
    scored: Mapping[str, Pairs] | None = None,
) -> Assessment:
    """Judge a model by its `outputs` for the labelled rows of each split, or of each of `scored`.

    Out-of-fold outputs for the training rows go under "dev" if there is no dev split, and
    otherwise under "cross_validation".

    decision:   if it has no calibration, one is fitted on dev
    calibrated: whether to apply that calibration
    threshold:  overrides the decision's
    rivals:     other models to show beside the baselines, such as the start
    """
    train = splits.train.labelled() if splits.train else None
    scored = _rows_to_score(splits, train, outputs, scored)
    dev = scored.get("dev")
    if metric is None or metric not in task.metric_names or metric == "loss":
        metric = choose_metric(task, None, next(iter(scored.values()), None))
    decision = (decision or Decision()).but(label_thresholds=task.thresholds)
    if dev and decision.calibration == UNCALIBRATED:
        decision = decision.but(calibration=fit_calibration(task, outputs["dev"], dev, metric))
    if threshold is not None:
        decision = decision.with_threshold_of(Decision(threshold=threshold))
    own = decision.calibration if calibrated else UNCALIBRATED
    applied = decision.in_force(calibrated=calibrated, given=threshold)

    answers: dict[str, dict[str, Answers]] = {}
    is_search = task.kind.by_query and any(pairs.first_stage for pairs in scored.values())
    if word_baseline and scored and not is_search:
        answers = word_baselines(task, train, _with_rows_for_goal(scored, train, decision))
    stored: dict[str, Mapping[str, Scores]] = {}
    for name, by_split in (rivals or {}).items():
        if any(isinstance(each, dict) for each in by_split.values()):
            stored[name] = by_split
        else:
            answers[name] = _with_their_rows(task, by_split, scored)

    def judge(threshold: float | None, decision: Decision) -> dict[str, Scored]:
        others: dict[str, Mapping[str, Scores]] = {
            name: baseline_scores(task, each, decision) for name, each in answers.items()
        }
        if decision.threshold is None:
            others |= stored
        judged = {}
        for name, pairs in scored.items():
            values = outputs[name].astype(np.float64) / (own.temperature or 1)
            scores = all_scores(task, values, pairs, threshold)
            baselines = constant_baselines(task, pairs, decision)
            baselines |= search_baselines(task, pairs, values)
            baselines |= {other: each[name] for other, each in others.items() if name in each}
            for rival, by_split in answers.items() if is_search else ():
                if name in by_split and len(by_split[name][1]) == len(pairs):
                    baselines[rival] |= gains(task, pairs, values, by_split[name][1])
            split = Scored(name, task, pairs, values, threshold, scores, baselines, pairs is train)
            if train and not split.cross_validated:
                split = replace(split, scores=scores | _without_leaks(split, train, metric))
            judged[name] = split
        return judged

    plain = judge(own.threshold, Decision())
    decided = plain if decision.threshold is None else judge(applied.threshold, decision)
    return Assessment(task, metric, decided, plain, decision)


def _rows_to_score(
    splits: Splits,
    train: Pairs | None,
    outputs: Mapping[str, np.ndarray],
    given: Mapping[str, Pairs] | None,
) -> dict[str, Pairs]:
    """The labelled rows behind each of `outputs`. For out-of-fold ones, that is `train` itself."""
    if given is None:
        given = {name: pairs.labelled() for name, pairs in splits.items() if name in outputs}
    rows = {}
    for name in ("cross_validation", "dev"):
        if train and name in outputs and not given.get(name):
            rows[name] = train
    for name, pairs in given.items():
        if len(pairs):
            # A copy, since rows that the model was trained on are not thereby cross-validated.
            rows[name] = replace(pairs) if pairs is train else pairs
    return rows


def _with_rows_for_goal(
    scored: dict[str, Pairs], train: Pairs | None, decision: Decision
) -> dict[str, Pairs]:
    """The splits, with a stand-in for dev if the baselines need one to choose their thresholds."""
    if decision.goal is None or "dev" in scored:
        return scored
    return scored | {"dev": train or next(iter(scored.values()))}


def _with_their_rows(
    task: Task, outputs: Mapping[str, np.ndarray], scored: dict[str, Pairs]
) -> dict[str, Answers]:
    """A rival's outputs on each split, beside the rows that they are for."""
    answers = {}
    for name, pairs in scored.items():
        if name not in outputs or not np.isfinite(outputs[name]).all():
            continue
        if len(outputs[name]) != len(pairs):
            pairs = pairs.take(sample_rows(task, pairs, MOST_SCORED))
        answers[name] = pairs, outputs[name]
    return answers


def _without_leaks(split: Scored, train: Pairs, metric: str) -> Scores:
    """How many of the split's rows are also in train, and the scores of the others."""
    task, pairs = split.task, split.pairs
    fresh = np.flatnonzero(~leaked(train, pairs))
    if len(fresh) == len(pairs):
        return {}
    scores: Scores = {"leaked_rows": len(pairs) - len(fresh)}
    if len(fresh):
        outputs = split.outputs[fresh]
        clean = scores_with_intervals(task, outputs, pairs.take(fresh), split.threshold)
        scores |= {f"{name}_without_leaks": clean[name] for name in task.metric_names}
        if interval := clean.get(f"{metric}_interval"):
            scores[f"{metric}_without_leaks_interval"] = interval
    return scores
