"""From a model's outputs to a verdict: scores, intervals, baselines, calibration and warnings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.findings import leaked
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation import baselines as baseline_models
from pairtune.evaluation.calibration import (
    Calibration,
    calibration_error,
    fit_calibration,
)
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.evaluation.scored import Scored
from pairtune.evaluation.summary import figure, summary
from pairtune.tasks.base import Classification, Ranking, Task
from pairtune.tasks.targets import listed

_LOPSIDED = 0.8
"""When the commonest class has this share of the rows, accuracy says little."""


@dataclass(frozen=True, eq=False)
class Assessment:
    task: Task
    metric: str
    """The one that the verdict is about."""
    splits: dict[str, Scored]
    temperature: float | None
    threshold: float | None

    @property
    def scores(self) -> dict[str, dict[str, Any]]:
        return {name: split.scores for name, split in self.splits.items()}

    @property
    def baselines(self) -> dict[str, dict[str, dict[str, float]]]:
        """split -> baseline -> metric -> value."""
        return {name: split.baselines for name, split in self.splits.items()}

    @property
    def last(self) -> Scored:
        """The split to judge by: test where there is one."""
        return list(self.splits.values())[-1]

    @cached_property
    def warnings(self) -> list[str]:
        return list(_warnings(self.last, self.metric)) if self.splits else []

    def __str__(self) -> str:
        return "\n\n".join(summary(split, self.metric) for split in self.splits.values())


def assess(
    task: Task,
    splits: Splits,
    outputs: dict[str, np.ndarray],
    metric: str | None = None,
    *,
    word_baseline: bool = True,
) -> Assessment:
    """Judge `outputs`, which cover the labelled rows of dev and perhaps test."""
    scored = {name: pairs.labelled() for name, pairs in splits.items() if name in outputs}
    calibration = Calibration()
    if isinstance(task, Classification) and scored.get("dev"):
        calibration = fit_calibration(task, outputs["dev"], scored["dev"], metric or "accuracy")
    train = splits.train.labelled() if splits.train else None
    return judge(task, train, scored, outputs, metric, calibration, word_baseline=word_baseline)


def judge(
    task: Task,
    train: Pairs | None,
    scored: dict[str, Pairs],
    outputs: dict[str, np.ndarray],
    metric: str | None,
    calibration: Calibration,
    *,
    calibrated: bool = False,
    word_baseline: bool = True,
) -> Assessment:
    if metric not in task.metric_names or metric == "loss" or metric is None:
        metric = task.default_metric
    scored = {name: pairs for name, pairs in scored.items() if len(pairs)}
    by_words = baseline_models.word_scores(task, train, scored) if word_baseline else {}
    applied = calibration if calibrated else Calibration()
    splits = {}
    for name, pairs in scored.items():
        values = np.asarray(outputs[name], np.float64) / (applied.temperature or 1)
        scores = scores_with_intervals(task, values, pairs, applied.threshold)
        if isinstance(task, Classification) and np.isfinite(values).all():
            truth = task.targets(pairs)
            scores["calibration_error"] = calibration_error(task.probabilities(values), truth)
        if isinstance(task, Ranking):
            answers = np.bincount(pairs.groups, task.gains(pairs))
            scores |= {"queries": len(answers), "queries_without_answer": int((answers == 0).sum())}
        if train:
            scores |= _without_leaks(task, train, pairs, values, metric, applied.threshold)
        baselines = {
            baseline_models.BLIND[task.name]: baseline_models.blind_scores(task, train, pairs)
        }
        if name in by_words:
            baselines["word_counts" if pairs.text_b is None else "word_overlap"] = by_words[name]
        splits[name] = Scored(name, task, pairs, values, applied.threshold, scores, baselines)
    return Assessment(task, metric, splits, calibration.temperature, calibration.threshold)


def _without_leaks(
    task: Task,
    train: Pairs,
    pairs: Pairs,
    outputs: np.ndarray,
    metric: str,
    threshold: float | None,
) -> dict[str, Any]:
    fresh = np.flatnonzero(~leaked(train, pairs))
    if len(fresh) == len(pairs):
        return {}
    scores: dict[str, Any] = {"leaked_rows": len(pairs) - len(fresh)}
    if len(fresh):
        clean = scores_with_intervals(task, outputs[fresh], pairs.take(fresh), threshold)
        scores |= {f"{name}_without_leaks": clean[name] for name in task.metric_names}
        if interval := clean.get(f"{metric}_interval"):
            scores[f"{metric}_without_leaks_interval"] = interval
    return scores


def _warnings(split: Scored, metric: str) -> Iterator[str]:
    task, value = split.task, split.scores[metric]
    if not split.finite:
        yield f"The model's outputs on {split.title} are not all finite, so they have no score."
        return
    if split.scores.get("leaked_rows") == len(split.pairs):
        yield f"Every row of {split.title} is also in train, so its score shows only memory."
    advice = (
        "Try more epochs or another --learning_rate, and look at the data with `pairtune check`."
    )
    if task.name != "classification":
        floor = next(iter(split.baselines.values()))[metric] if task.name == "ranking" else 0
        if len(split.pairs) > 1 and np.ptp(split.outputs) == 0:
            yield f"The model gives every row of {split.title} the same score. {advice}"
        elif value <= floor:
            yield f"The model's {metric} on {split.title} is no better than chance. {advice}"
        return
    _, actual, guessed = split.counts
    if np.count_nonzero(actual) < 2:
        yield f"There is only one class in {split.title}, so its scores say little."
        return
    if value <= (floor := split.baselines["commonest_label"][metric]):
        yield (
            f"The model is no better than always giving the commonest label: {metric} on "
            f"{split.title} is {figure(metric, value)} against {figure(metric, floor)}. {advice}"
        )
    if np.count_nonzero(guessed) == 1:
        label = listed([task.labels[guessed.argmax()]])
        yield f"The model predicts one class, {label}, for every row of {split.title}."
    if metric == "accuracy" and actual.max() >= _LOPSIDED * actual.sum():
        worst = min((row for row in split.per_class if row.rows), key=lambda row: row.recall)
        yield (
            f"Accuracy may mislead: {actual.max() / actual.sum():.0%} of {split.title} is one "
            f"class, and the model finds {worst.recall:.0%} of {listed([worst.label])}. Judge by "
            "macro_f1, and try --class_weights balanced --metric macro_f1."
        )
