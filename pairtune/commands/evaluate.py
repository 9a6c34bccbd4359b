"""`pairtune evaluate`: how good a checkpoint is, how sure that is, and against what."""

from pathlib import Path
from typing import Any

from pairtune._commands import Evaluate
from pairtune.data.pairs import Pairs
from pairtune.evaluation import summary as summaries
from pairtune.evaluation.assess import Assessment, judge
from pairtune.evaluation.calibration import (
    Calibration,
    calibration_error,
    fit_calibration,
)
from pairtune.evaluation.checkpoint import (
    no_calibration,
    open_checkpoint,
    outputs_for,
    stored_calibration,
    task_for,
)
from pairtune.evaluation.inputs import read_inputs
from pairtune.evaluation.scored import Scored
from pairtune.tasks.base import Classification, Task
from pairtune.utils.console import note, table, warn
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result


def evaluate(
    checkpoint: str | Path, data_dir: Any = None, *, file: Any = None, **settings: Any
) -> "Evaluation":
    """Score a checkpoint on the dev and test splits of `data_dir`, or on all of `file`.

    Either may be a path or a DataFrame. With neither, a run is scored on its own data.
    The result reads as `result["test"]["accuracy"]`.
    """
    options = Evaluate(checkpoint=checkpoint, **settings)
    scorer = open_checkpoint(checkpoint, options, options.ensemble)
    record = scorer.located.record
    inputs = read_inputs(data_dir, file, options, scorer.spec, record)
    task = task_for(scorer, options.task, inputs.scored.values())
    calibration = stored_calibration(scorer, task)
    can_fit = isinstance(task, Classification) and "dev" in inputs.scored
    if options.calibrated and not (calibration or can_fit):
        raise no_calibration(scorer, task)

    outputs = {name: outputs_for(scorer, task, pairs) for name, pairs in inputs.scored.items()}
    metric = (record or {}).get("metric")
    if calibration is None and isinstance(task, Classification) and can_fit:
        calibration = fit_calibration(
            task, outputs["dev"], inputs.scored["dev"], metric or "accuracy"
        )
    assessment = judge(
        task,
        _usable(inputs.train, task),
        inputs.scored,
        outputs,
        metric,
        calibration or Calibration(),
        calibrated=options.calibrated,
    )
    for line in assessment.warnings:
        warn(line)
    return Evaluation(assessment, options.calibrated)


def _usable(train: Pairs | None, task: Task) -> Pairs | None:
    reason = "There are no training rows at hand"
    if train:
        try:
            task.targets(train)
        except PairtuneError:
            reason = f"The labels of {train.source} do not fit this task"
        else:
            note(f"Baselines learn from {train.source}, and leaks are looked for there.")
            return train
    note(f"{reason}, so baselines are cross-validated on the scored rows, and leaks go unchecked.")
    return None


class Evaluation(Result):
    """What `evaluate` returns: {split: {metric: value}}."""

    def __init__(self, assessment: Assessment, calibrated: bool) -> None:
        self._assessment, self._calibrated = assessment, calibrated

    def to_dict(self) -> dict[str, Any]:
        metric = self._assessment.metric
        return {
            name: split.scores
            | {f"{rival}_{metric}": values[metric] for rival, values in split.baselines.items()}
            for name, split in self._assessment.splits.items()
        }

    def __str__(self) -> str:
        parts = []
        for split in self._assessment.splits.values():
            parts.append(summaries.summary(split, self._assessment.metric))
            if split.task.name == "classification" and split.finite:
                parts += [
                    table(summaries.class_rows(split)),
                    table(summaries.confusion_rows(split)),
                ]
                parts.append(self._calibration(split))
        return "\n\n".join(parts)

    def _calibration(self, split: Scored) -> str:
        temperature, threshold = self._assessment.temperature, self._assessment.threshold
        line = f"Calibration error: {split.scores['calibration_error']:.4f}"
        if temperature is None:
            return f"{line}."
        fitted = f"temperature {temperature:.2f}"
        fitted += "" if threshold is None else f" and threshold {threshold:.3f}"
        if self._calibrated:
            return f"{line}, with {fitted} (fitted on dev) applied."
        mended = calibration_error(
            split.task.probabilities(split.outputs, temperature), split.truth
        )
        return f"{line}. With --calibrated ({fitted}, fitted on dev) it is {mended:.4f}."
