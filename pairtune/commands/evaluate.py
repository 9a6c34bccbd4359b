"""`pairtune evaluate`: how good a checkpoint is, how sure that is, and against what."""

import operator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairtune.config import Goal, Scoring
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.read.settings import Reading
from pairtune.evaluation.assess import Assessment, assess
from pairtune.evaluation.deciding import decide, require_decidable
from pairtune.evaluation.subgroups import group_rows, rows_by, scores_by
from pairtune.evaluation.summary import summary, verdict
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import Inputs, count_seen, read_inputs
from pairtune.runs.thresholds import store
from pairtune.tasks import TaskFlag
from pairtune.tasks.base import Calibration, Task
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Result
from pairtune.utils.settings import in_force, settings

if TYPE_CHECKING:
    import pandas as pd


@settings
class Settings(Goal, Scoring):
    """Score a checkpoint on labelled pairs."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any transformers classifier."""
    data_dir: str | Path | None = None
    """Score this data set's dev and test splits. Default: the data that the run trained on."""
    file: str | Path | None = None
    """Score this one file instead."""
    task: TaskFlag = "auto"
    """What the labels mean. Default: the checkpoint's own task."""
    positive_label: str | None = None
    """Of two labels, the one that means yes. Default: the checkpoint's own."""
    by: str | None = None
    """Also score the rows of each value in this column."""


def evaluate(
    checkpoint: str | Path, data_dir: Any = None, *, file: Any = None, **settings: Any
) -> "Evaluation":
    """Score a checkpoint on the dev and test splits of `data_dir`, or on all of `file`.

    Either may be a path or a DataFrame. With neither, a run is scored on its own data.
    The result reads as `result["test"]["accuracy"]`.
    """
    options = Settings(checkpoint=checkpoint, **settings)
    found = Checkpoint.find(checkpoint)
    predictor, record = found.predictor(options), found.record
    inputs = read_inputs(data_dir, file, options, predictor.spec, record)
    predictor = predictor.for_labels(options.task, options.positive_label, inputs.scored.values())
    task = predictor.task
    if options.calibrated and not (task.classes and "dev" in inputs.scored):
        predictor.require_fitted_calibration()

    groups = {name: rows_by(p, options.by) for name, p in inputs.scored.items() if options.by}
    decision = predictor.decision
    dev = (
        _dev(inputs, predictor, task, options)
        if options.flag() not in (None, "--threshold")
        else None
    )

    outputs = {name: predictor.outputs(pairs, check=False) for name, pairs in inputs.scored.items()}
    if dev:
        if "dev" not in outputs:
            outputs["dev"], inputs = (
                predictor.outputs(dev, check=False),
                Inputs({"dev": dev} | inputs.scored, inputs.train),
            )
        decision = decide(options, task, outputs["dev"], dev)
    assessment = assess(
        task,
        Splits(_usable(inputs.train, task), None, None),
        outputs,
        record.metric if record else None,
        calibration=predictor.fitted_calibration,
        calibrated=options.calibrated,
        decision=decision,
        threshold=options.threshold,
        scored=inputs.scored,
    )
    for name, rows in groups.items():
        assessment.splits[name].scores["by"] = scores_by(assessment.splits[name], rows)
    if options.precision == "int8":
        _count_changes(assessment, outputs, options)
    if dev and decision:
        store(decision, found, options.ensemble)
    keys = found.row_keys()
    for split in assessment.splits.values():
        seen = 0 if keys is None else count_seen(keys.trained, split.pairs)
        # Its training file may have changed since, or an earlier run may have seen the rows.
        if seen > split.scores.get("leaked_rows", 0):
            logger.warning(
                f"The model has trained on {seen:,} rows of {split.title}, which flatters it."
            )
    with in_force(record and record.config):
        for line in assessment.warnings:
            logger.warning(line)
    return Evaluation(assessment, options)


def _dev(inputs: Inputs, predictor: Predictor, task: Task, options: Settings) -> Pairs:
    """The rows on which to choose a threshold. Beside a --file, they are the run's own dev."""
    task.require_two_classes(flag := str(options.flag()))
    if predictor.is_reversed:
        raise PairtuneError(
            f"{flag} is about the model's positive label, {predictor.spec.as_task.positive!r}. "
            "Leave out --positive_label, or train with it."
        )
    dev, record = inputs.scored.get("dev"), Checkpoint.find(options.checkpoint).record
    if dev is None and record and record.data_dir:
        dev = read_inputs(None, None, Reading(), predictor.spec, record).scored.get("dev")
    if dev is None:
        raise PairtuneError(
            f"{flag} chooses the threshold on dev, and there is none. Give a --data_dir that has a "
            "dev split."
        )
    require_decidable(options, task, dev)
    return dev


def _count_changes(found: Assessment, outputs: dict[str, np.ndarray], options: Settings) -> None:
    """Score the rows again in float32, and note how far 8 bits stray from that."""
    exact = Checkpoint.find(options.checkpoint).predictor(
        replace(options, precision="fp32", device="cpu")
    )
    task, temperature = found.task, found.calibration.temperature if options.calibrated else None
    for name, split in found.splits.items():
        sides = exact.for_task(task).outputs(split.pairs, check=False), outputs[name]
        applied = Calibration(temperature, split.threshold)
        before = task.metrics(sides[0] / (temperature or 1), split.pairs, split.threshold)
        split.baselines["fp32"] = before
        if task.has_hits and not task.kind.by_query:
            answers = (task.predictions(each, applied) for each in sides)
            split.scores["labels_changed"] = sum(map(operator.ne, *answers))
        split.scores["largest_difference"] = task.differences(*sides)["largest_difference"]


def _usable(train: Pairs | None, task: Task) -> Pairs | None:
    reason = "There are no training rows at hand"
    if train:
        try:
            task.targets(train)
        except PairtuneError:
            reason = f"The labels of {train.source} do not fit this task"
        else:
            logger.info(f"Baselines learn from {train.source}, and leaks are looked for there.")
            return train
    logger.info(
        f"{reason}, so baselines are cross-validated on the scored rows, and leaks go unchecked."
    )
    return None


class Evaluation(Result):
    """What `evaluate` returns: {split: {metric: value}}."""

    def __init__(self, assessment: Assessment, options: Settings) -> None:
        self._assessment, self._options = assessment, options

    def to_dict(self) -> dict[str, Any]:
        metric = self._assessment.metric
        return {
            name: split.scores
            | {f"{rival}_{metric}": values[metric] for rival, values in split.baselines.items()}
            for name, split in self._assessment.splits.items()
        }

    def __str__(self) -> str:
        parts, task = [], self._assessment.task
        for split in self._assessment.splits.values():
            parts.append(summary(split, self._assessment.metric))
            if split.finite:
                parts += [table(each.rows) for each in task.tables(split)]
                fitted = self._assessment.calibration
                parts.append(task.calibration_line(split, fitted, self._options.calibrated))
            if groups := split.scores.get("by"):
                metrics = list(dict.fromkeys([self._assessment.metric, *task.epoch_metrics]))
                parts.append(table(group_rows(groups, self._options.by or "", metrics)))
        return "\n\n".join(filter(None, parts))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each split and metric: the model's score, its interval and the baselines."""
        import pandas as pd

        rows = {
            (name, metric): {
                "model": split.scores[metric],
                **dict(
                    zip(("low", "high"), split.scores.get(f"{metric}_interval", ()), strict=False)
                ),
                **{rival: values[metric] for rival, values in split.baselines.items()},
            }
            for name, split in self._assessment.splits.items()
            for metric in split.task.metric_names
        }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["split", "metric"])

    def _footer(self) -> str:
        found = self._assessment
        return "\n".join([verdict(found.last, found.metric), *found.warnings])
