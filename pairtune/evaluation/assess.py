"""The `Assessment`: from a model's outputs to scores, baselines, a verdict and warnings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.familiarity import Familiarity, Unfamiliar
from pairtune.data.findings import leaked
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.baselines import (
    CONSTANT,
    Baseline,
    linear_baseline,
    model_baseline,
    on_same_terms,
)
from pairtune.evaluation.first_stage import CEILING
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.evaluation.scores import Scored, is_too_small
from pairtune.evaluation.verdict import Verdict, verdict_on
from pairtune.evaluation.warnings import review_warnings, threshold_warnings
from pairtune.tasks.base import UNCALIBRATED, Task
from pairtune.tasks.calibration import fit_calibration
from pairtune.tasks.checks import choose_metric
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores
from pairtune.tasks.review import with_unfamiliar

_MOST_CLASSES = 100
"""With more classes than this, the linear baselines would take too long."""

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
    decision: Decision
    """The user's threshold, with all that was fitted on dev."""
    unfamiliar: dict[str, Unfamiliar] = field(default_factory=dict)
    """For each split, if the model knows what its training rows were like."""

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
    def verdict(self) -> Verdict:
        """How good the model is, by the `headline` split."""
        split = self.headline
        found = verdict_on(split, self.metric, self.decision)
        if not split.pairs.is_model_labelled:
            return found
        caveat = "These rows are model-labelled, so each score is agreement with the teacher."
        evidence, words = split.worded(found.evidence), split.worded(found.in_plain_words)
        return replace(found, evidence=evidence, in_plain_words=f"{words} {caveat}".strip())

    @cached_property
    def warnings(self) -> list[str]:
        """What the user should know before they trust the model."""
        return list(map(self.headline.worded, self._warnings()))

    def _warnings(self) -> list[str]:
        split = self.headline
        found = [self.verdict.conclusion] if self.verdict.has_learnt_nothing else []
        for name, unfamiliar in self.unfamiliar.items():
            if unfamiliar.is_alarming:
                found.append(unfamiliar.warning(self.splits[name].title))
        if not split.finite:
            return found
        if self.decision.review:
            found += review_warnings(self.decision.review, split)
        if self.decision.threshold is None:
            return [*found, *analyse(split).warnings(self.metric)]
        # The user's threshold gives up accuracy on purpose, which is no fault of the model's.
        found += analyse(replace(split, threshold=None)).warnings(self.metric)
        return [*found, *threshold_warnings(self.decision, split)]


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
    familiarity: Familiarity | None = None,
) -> Assessment:
    """Judge a model by its `outputs` for the labelled rows of each split, or of each of `scored`.

    Out-of-fold outputs for the training rows go under "dev" if there is no dev split, and
    otherwise under "cross_validation".

    decision:   if it has no calibration, one is fitted on dev
    calibrated: whether to apply that calibration
    threshold:  overrides the decision's
    rivals:     other models to show beside the baselines, such as the base model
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
        decision = decision.overruled(threshold)
    applied = decision.in_force(calibrated=calibrated, given=threshold)

    unscored = {}
    for name, pairs in scored.items():
        values = outputs[name].astype(np.float64) / (applied.temperature or 1)
        unscored[name] = Scored(name, task, pairs, values, applied.threshold, pairs is train)

    others: dict[str, dict[str, Baseline]] = {}
    if word_baseline and task.outputs <= _MOST_CLASSES:
        analysis = analyse(next(iter(unscored.values())))
        rows = _with_rows_for_goal(scored, train, decision)
        for name, read in analysis.word_baselines(has_train=bool(train)).items():
            others[name] = on_same_terms(linear_baseline(task, train, rows, read), decision)
    stored: dict[str, Mapping[str, Scores]] = {}
    for name, by_split in (rivals or {}).items():
        if not any(isinstance(each, dict) for each in by_split.values()):
            others[name] = on_same_terms(model_baseline(task, by_split, scored), decision)
        elif decision.threshold is None:
            stored[name] = by_split

    judged, unfamiliar = {}, {}
    for name, split in unscored.items():
        baselines = {other: each[name] for other, each in others.items() if name in each}
        split = _with_baselines(_with_scores(split), baselines, decision)
        split.baselines.update(
            {other: each[name] for other, each in stored.items() if name in each}
        )
        if decision.review and split.finite:
            marks = decision.review.marks(task, outputs[name], applied)
            marks = with_unfamiliar(marks, split.pairs, familiarity)
            split.scores.update(decision.review.scores(marks, outputs[name], split.truth))
        if familiarity:
            unfamiliar[name] = familiarity.estimate(split.pairs)
            split.scores["unfamiliar_share"] = unfamiliar[name].share
        if train and not split.cross_validated:
            split = _with_leaks_counted(split, train, metric)
        judged[name] = split
    return Assessment(task, metric, judged, decision, unfamiliar)


def part_of(split: Scored, rows: np.ndarray) -> Scored:
    """Some of a split's rows, with scores of their own. `rows` rise."""
    part = replace(
        split,
        pairs=split.pairs.take(rows),
        outputs=split.outputs[rows],
        baselines={},
        rivals={},
        unseen=None,
    )
    return _with_scores(part)


def _with_scores(split: Scored) -> Scored:
    """The split with every metric and its interval, and the task's extra scores."""
    scores = scores_with_intervals(split.task, split.outputs, split.pairs, split.threshold)
    return replace(split, scores=scores | analyse(split).extra_scores())


def _with_baselines(split: Scored, others: dict[str, Baseline], decision: Decision) -> Scored:
    """The split with its task's fixed baselines and these others."""
    analysis = analyse(split)
    rivals = analysis.fixed_baselines() | others
    scores = {name: rival.scores(decision) for name, rival in rivals.items()}
    for name in rivals.keys() - {*CONSTANT, CEILING}:
        scores[name] |= analysis.gains_on(rivals[name])
    return replace(split, rivals=rivals, baselines=scores)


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


def _with_leaks_counted(split: Scored, train: Pairs, metric: str) -> Scored:
    """The split with the number of its rows that are also in train, and the others' scores."""
    fresh = np.flatnonzero(~leaked(train, split.pairs))
    if len(fresh) == len(split.pairs):
        return split
    scores = split.scores | {"leaked_rows": len(split.pairs) - len(fresh)}
    if not len(fresh):
        return replace(split, scores=scores)
    unseen = part_of(split, fresh)
    scores |= {f"{name}_without_leaks": unseen.scores[name] for name in split.task.metric_names}
    if interval := unseen.scores.get(f"{metric}_interval"):
        scores[f"{metric}_without_leaks_interval"] = interval
    rivals = {name: rival.among(fresh) for name, rival in split.rivals.items()}
    unseen = replace(unseen, rivals=rivals | analyse(unseen).fixed_baselines())
    return replace(split, scores=scores, unseen=unseen)
