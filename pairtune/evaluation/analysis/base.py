"""The analysis that any task gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from pairtune.evaluation.analysis.parts import Mistake, Mistakes, RowScores, Table, worst
from pairtune.evaluation.scores import Scored
from pairtune.evaluation.standing import baseline_title, best_constant
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.metrics import figure
from pairtune.tasks.outputs import label_doubts
from pairtune.utils.charts import Chart

TRY_AGAIN = (
    "Try more epochs or another --learning_rate, and look at the data with `pairtune check`."
)

SomeTask = TypeVar("SomeTask", bound=Task)


@dataclass(frozen=True, eq=False)
class Analysis(Generic[SomeTask]):
    """Where a model goes wrong on one split. These defaults use only what every `Task` has."""

    task: SomeTask
    split: Scored

    def in_plain_words(self) -> str:
        """How good the model is, for a reader who knows no metric; by default, nothing."""
        return ""

    def warnings(self, metric: str) -> Iterator[str]:
        """Signs that the model has not learnt the task."""
        split = self.split
        if len(split.pairs) > 1 and not np.ptp(split.outputs, axis=0).any():
            yield f"The model gives every row of {split.title} the same score. {TRY_AGAIN}"
        else:
            yield from self._no_better_than_constant(metric)

    def _no_better_than_constant(self, metric: str) -> Iterator[str]:
        split = self.split
        name = best_constant(split, metric)
        value, floor = split.scores[metric], split.baselines[name][metric]
        if np.isnan(floor):  # A constant has no correlation with anything.
            if value <= 0:
                yield f"The model's {metric} {split.where} is no better than chance. {TRY_AGAIN}"
        elif value <= floor:
            yield (
                f"The model is no better than {baseline_title(name, self.task)}: {metric} "
                f"{split.where} is {figure(metric, value)} against {figure(metric, floor)}. "
                f"{TRY_AGAIN}"
            )

    def tables(self) -> list[Table]:
        """Tables for `evaluate` and the report, such as a confusion matrix."""
        return []

    def charts(self, fitted: Calibration) -> list[Chart]:
        """Charts for the report. `fitted` is the calibration that was fitted on dev."""
        return []

    def row_scores(self) -> RowScores:
        """How well each row went."""
        errors = label_doubts(self.task, self.split.outputs, self.split.truth)
        return RowScores("Mean error", np.arange(len(errors)), errors)

    def mistakes(self) -> Mistakes:
        """The rows that went worst."""
        split = self.split
        errors = label_doubts(self.task, split.outputs, split.truth)
        listed, _ = worst(np.arange(len(errors)), errors, "Rows")
        predictions = self.task.predictions(split.outputs[listed])
        rows = [
            Mistake.of(
                split.pairs, row, label=str(split.pairs.labels[row]), predicted=_text(answer)
            )
            for row, answer in zip(listed, predictions, strict=True)
        ]
        caption = f"The rows of {split.title} whose prediction is furthest from their label."
        return Mistakes("Largest mistakes", caption, rows)


def _text(prediction: object) -> str:
    """A label, a number or a list of labels, as text."""
    if isinstance(prediction, list | tuple):
        return ", ".join(map(_text, prediction)) or "(none)"
    return f"{prediction:.4g}" if isinstance(prediction, float) else str(prediction)
