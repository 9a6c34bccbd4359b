"""The analysis that any task gets."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np

from pairtune.evaluation.analysis.parts import Mistake, Mistakes, RowScores, TitledTable, worst
from pairtune.evaluation.baselines import (
    BASE_MODEL,
    ONE_SIDE,
    TEACHER,
    Baseline,
    Features,
    logit_of_share,
)
from pairtune.evaluation.scores import Scored
from pairtune.evaluation.words import count_features, overlap_features
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.metrics import Scores
from pairtune.tasks.outputs import label_doubts
from pairtune.utils.charts import Chart

SomeTask = TypeVar("SomeTask", bound=Task)
Remedy = Literal["more labels", "larger model", "wrong labels"]


@dataclass(frozen=True, eq=False)
class Analysis(Generic[SomeTask]):
    """How a model is judged on one split. These defaults use only what every `Task` has."""

    task: SomeTask
    split: Scored

    titles: ClassVar[dict[str, str]] = {
        "commonest_label": "always giving the commonest label",
        "always_positive": "always giving the positive label",
        "mean_score": "always giving the mean",
        "word_overlap": "a word-overlap model",
        "word_counts": "a word-count model",
        **{name: f"the words of {side} alone" for name, side in ONE_SIDE.items()},
        BASE_MODEL: "the base model",
        TEACHER: "the teacher",
    }
    """Each baseline's name in a sentence."""
    remedies: ClassVar[tuple[Remedy, ...]] = ("more labels", "larger model", "wrong labels")
    """What pairtune can offer for a weak model of this task."""
    row_name: ClassVar[str] = "the row"
    """What one of `row_scores` is of."""

    # Baselines and scores. These need no finite outputs.

    def fixed_baselines(self) -> dict[str, Baseline]:
        """The baselines that learn nothing from the texts, such as one answer for every row.

        They go by these rows' own labels, since train's commonest could do worse here than chance.
        """
        truth, link = self.split.truth, self.task.head.link
        if link == "identity":
            return {"mean_score": self._always(truth.mean(axis=0))}
        if link == "sigmoid":
            return {"commonest_label": self._always(logit_of_share(truth))}
        counts = np.bincount(truth, minlength=self.task.outputs)[: self.task.outputs]
        return {"commonest_label": self._always(np.log(counts + 0.5))}

    def _always(self, outputs: np.ndarray) -> Baseline:
        """The baseline that gives these outputs every time."""
        pairs = self.split.pairs
        repeated = np.broadcast_to(outputs, (len(self.split.truth), self.task.outputs))
        return Baseline.of(self.task, pairs, self.task.unit.by_row(repeated, pairs))

    def word_baselines(self, *, has_train: bool) -> dict[str, Features]:
        """For each linear baseline, what it reads of the texts."""
        if self.split.pairs.text_b is None:
            return {"word_counts": partial(count_features, "text_a")}
        one_side = {name: partial(count_features, side) for name, side in ONE_SIDE.items()}
        return {"word_overlap": overlap_features, **one_side}

    def extra_scores(self) -> Scores:
        """What is recorded beside the metrics."""
        return {}

    def gains_on(self, baseline: Baseline) -> Scores:
        """What is recorded beside a baseline's scores, of how far the model leads it."""
        return {}

    @property
    def sample_size(self) -> int:
        """How many of the task's `unit` the scores rest on."""
        return len(self.split.pairs)

    # The verdict. From here on, the outputs must be finite.

    def fair_metric(self, metric: str) -> tuple[str, str]:
        """The metric to judge by; and if `metric` would mislead here, a sentence on why."""
        interval = self.split.scores.get("mcc_interval")
        if metric in ("f1", "macro_f1") and interval and interval[0] <= 0:
            return "mcc", f"Guessing can score in {metric}, so this goes by mcc, where it gets 0."
        return metric, ""

    def in_plain_words(self) -> str:
        """How good the model is, for a reader who knows no metric; by default, nothing."""
        return ""

    def warnings(self, metric: str) -> Iterator[str]:
        """Faults in the model's answers that the verdict does not show."""
        yield from ()

    # Where the model goes wrong

    def tables(self) -> list[TitledTable]:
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
