"""From a model's outputs to a verdict: scores, intervals, baselines, calibration and warnings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.findings import leaked
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.baselines import ONE_SIDE, word_baselines
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.evaluation.summary import summary
from pairtune.tasks.base import UNCALIBRATED, Calibration, Scored, Task
from pairtune.tasks.decisions import Decision, doubts, overruled
from pairtune.tasks.metrics import Scores, figure

Rivals = dict[str, dict[str, Scores]]
"""baseline -> split -> metric -> value."""


@dataclass(frozen=True, eq=False)
class Assessment:
    task: Task
    metric: str
    """The one that the verdict is about."""
    splits: dict[str, Scored]
    calibration: Calibration
    decision: Decision | None = None

    @property
    def scores(self) -> dict[str, Scores]:
        return {name: split.scores for name, split in self.splits.items()}

    @property
    def baselines(self) -> dict[str, dict[str, Scores]]:
        """split -> baseline -> metric -> value."""
        return {name: split.baselines for name, split in self.splits.items()}

    @property
    def last(self) -> Scored:
        """The split to judge by: test where there is one."""
        return list(self.splits.values())[-1]

    @cached_property
    def warnings(self) -> list[str]:
        found = list(_warnings(self.last, self.metric)) if self.splits else []
        if self.decision and "precision" in (dev := self.scores.get("dev", {})):
            found += doubts(self.decision, dev)
        return found

    def __str__(self) -> str:
        return "\n\n".join(summary(split, self.metric) for split in self.splits.values())


def assess(
    task: Task,
    splits: Splits,
    outputs: dict[str, np.ndarray],
    metric: str | None = None,
    *,
    calibration: Calibration | None = None,
    calibrated: bool = False,
    decision: Decision | None = None,
    threshold: float | None = None,
    word_baseline: bool = True,
    rivals: Rivals | None = None,
    scored: dict[str, Pairs] | None = None,
) -> Assessment:
    """Judge `outputs`, which cover the labelled rows of dev and perhaps test, or `scored`.

    Unless a `calibration` is given, one is fitted on dev. It is applied only if `calibrated`.
    """
    if scored is None:
        scored = {name: pairs.labelled() for name, pairs in splits.items() if name in outputs}
    scored = {name: pairs for name, pairs in scored.items() if len(pairs)}
    train = splits.train.labelled() if splits.train else None
    if metric is None or metric not in task.metric_names or metric == "loss":
        metric = task.choose_metric(None)
    if calibration is None:
        dev = scored.get("dev")
        calibration = task.calibrate(outputs["dev"], dev, metric) if dev else UNCALIBRATED
    applied = overruled(calibration if calibrated else UNCALIBRATED, decision, threshold)
    rivals = (word_baselines(task, train, scored) if word_baseline else {}) | (rivals or {})
    judged = {}
    for name, pairs in scored.items():
        values = outputs[name].astype(np.float64) / (applied.temperature or 1)
        scores = scores_with_intervals(task, values, pairs, applied.threshold)
        scores |= task.facts(values, pairs, applied.threshold)
        if train:
            scores |= _without_leaks(task, train, pairs, values, metric, applied.threshold)
        baselines = {task.blind: task.blind_scores(pairs)}
        baselines |= {rival: each[name] for rival, each in rivals.items() if name in each}
        judged[name] = Scored(name, task, pairs, values, applied.threshold, scores, baselines)
    return Assessment(task, metric, judged, calibration, decision)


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
    if not split.finite:
        yield f"The model's outputs on {split.title} are not all finite, so they have no score."
        return
    if split.scores.get("leaked_rows") == len(split.pairs):
        yield f"Every row of {split.title} is also in train, so its score shows only memory."
    yield from split.task.warnings(split, metric)
    value, blind = split.scores[metric], split.baselines[split.task.blind][metric]
    for name, side in ONE_SIDE.items():
        alone = split.baselines.get(name, {}).get(metric, np.nan)
        if alone > max(value, np.nan_to_num(blind)):
            yield (
                f"The words of {side} alone beat the model: {metric} on {split.title} is "
                f"{figure(metric, alone)} against {figure(metric, value)}. The labels may follow "
                "how that text was written, more than how the two relate."
            )
