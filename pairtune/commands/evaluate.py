"""`pairtune evaluate`: how good a checkpoint is, how sure that is, and against what."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.assess import Assessment, assess
from pairtune.evaluation.inputs import count_seen, read_inputs
from pairtune.evaluation.summary import summary, verdict
from pairtune.models.scoring import open_scorer
from pairtune.tasks import TaskFlag
from pairtune.tasks.base import Task
from pairtune.utils.console import note, table, warn
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result
from pairtune.utils.settings import in_force, settings

if TYPE_CHECKING:
    import pandas as pd


@settings
class Settings(Scoring):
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


def evaluate(
    checkpoint: str | Path, data_dir: Any = None, *, file: Any = None, **settings: Any
) -> "Evaluation":
    """Score a checkpoint on the dev and test splits of `data_dir`, or on all of `file`.

    Either may be a path or a DataFrame. With neither, a run is scored on its own data.
    The result reads as `result["test"]["accuracy"]`.
    """
    options = Settings(checkpoint=checkpoint, **settings)
    scorer = open_scorer(checkpoint, options)
    record = scorer.located.record
    inputs = read_inputs(data_dir, file, options, scorer.spec, record)
    task = scorer.task_for(options.task, options.positive_label, inputs.scored.values())
    if options.calibrated and not (task.classes and "dev" in inputs.scored):
        scorer.require_calibration(task)

    assessment = assess(
        task,
        Splits(_usable(inputs.train, task), None, None),
        {name: scorer.outputs(pairs, task) for name, pairs in inputs.scored.items()},
        record.metric if record else None,
        calibration=scorer.calibration_for(task),
        calibrated=options.calibrated,
        scored=inputs.scored,
    )
    keys = scorer.located.keys("trained")
    for split in assessment.splits.values():
        seen = 0 if keys is None else count_seen(keys, split.pairs)
        # Its training file may have changed since, or an earlier run may have seen the rows.
        if seen > split.scores.get("leaked_rows", 0):
            warn(f"The model has trained on {seen:,} rows of {split.title}, which flatters it.")
    with in_force(record and record.config):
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
        parts, task = [], self._assessment.task
        for split in self._assessment.splits.values():
            parts.append(summary(split, self._assessment.metric))
            if split.finite:
                parts += [table(each.rows) for each in task.tables(split)]
                fitted = self._assessment.calibration
                parts.append(task.calibration_line(split, fitted, self._calibrated))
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
