"""A classifier's errors: by class, as a confusion matrix, and against its confidence."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.parts import (
    MOST_TABLE_ROWS,
    ClassCounts,
    Mistake,
    Mistakes,
    RowScores,
    TitledTable,
    out_of,
    short,
    worst,
)
from pairtune.evaluation.baselines import Baseline
from pairtune.tasks import Classification
from pairtune.tasks.base import Calibration
from pairtune.tasks.calibration import calibration_error, reliability
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import in_words, operating_point
from pairtune.tasks.metrics import Scores
from pairtune.tasks.targets import listed
from pairtune.tasks.thresholds import Curve
from pairtune.utils.charts import Chart, scale
from pairtune.utils.settings import advise

_LOPSIDED = 0.8
"""When the commonest class has this share of the rows, accuracy says little."""
_MOST_IN_MATRIX = 12
_CURVE_POINTS = 400
_FEW_IN_BIN = 5


class ClassificationAnalysis(Analysis[Classification]):
    """The analysis of a model that gives each row one class."""

    @cached_property
    def _guess(self) -> np.ndarray:
        """(rows,): the predicted class numbers, under the threshold in force."""
        return self.task.decide(self.split.outputs, Calibration(None, self.split.threshold))

    @cached_property
    def _counts(self) -> ClassCounts:
        truth, guess = self.split.truth, self._guess
        return ClassCounts.of(truth[truth == guess], truth, guess, self.task.outputs)

    @property
    def _commonest_share(self) -> float:
        return self._counts.actual.max() / len(self.split.pairs)

    def fixed_baselines(self) -> dict[str, Baseline]:
        baselines = super().fixed_baselines()
        commonest = baselines["commonest_label"]
        # Where the positive label is the rarer, always giving it is what f1 and recall must beat.
        if is_binary(self.task) and commonest.outputs[0].argmax() != self.task.positive_index:
            baselines["always_positive"] = replace(commonest, threshold=0.0)
        return baselines

    def extra_scores(self) -> Scores:
        """The calibration error, and for two classes precision, recall and the threshold."""
        split = self.split
        if not split.finite:
            return {}
        error = calibration_error(self.task.probabilities(split.outputs), split.truth)
        scores: Scores = {"calibration_error": error}
        if is_binary(self.task):
            scores |= operating_point(self.task, split.outputs, split.pairs, split.threshold)
        if split.threshold is not None:
            scores["threshold"] = split.threshold
        return scores

    def fair_metric(self, metric: str) -> tuple[str, str]:
        if metric == "accuracy" and self._commonest_share >= _LOPSIDED:
            fairer, _ = super().fair_metric("macro_f1")
            why = f"{self._commonest_share:.0%} of these rows have one label"
            return fairer, f"Since {why}, accuracy says little, and this goes by {fairer}."
        return super().fair_metric(metric)

    def in_plain_words(self) -> str:
        (right, actual, guessed), labels = self._counts, self.task.labels
        if np.count_nonzero(guessed) == 1:
            return f"It answers {listed([labels[guessed.argmax()]])} for every row."
        overall = f"It gives the right label to {out_of(right.sum(), actual.sum(), 'rows')}."
        positive = self.task.positive_index
        if positive is None:
            hardest = np.where(actual > 0, right / np.maximum(actual, 1), np.inf).argmin()
            if right[hardest] == actual[hardest]:
                return overall
            found = out_of(right[hardest], actual[hardest], "such rows")
            return f"{overall} The hardest is {listed([labels[hardest]])}: it finds {found}."
        found = out_of(
            right[positive], actual[positive], f"rows labelled {listed([labels[positive]])}"
        )
        flags = out_of(right[positive], guessed[positive], "that it flags")
        return f"It finds {found}, and is right on {flags}."

    def warnings(self, metric: str) -> Iterator[str]:
        labels, title = self.task.labels, self.split.title
        right, actual, guessed = self._counts
        if np.count_nonzero(actual) < 2:
            return
        missed = np.flatnonzero((actual > 0) & (guessed == 0))
        if np.count_nonzero(guessed) == 1:
            label = listed([labels[guessed.argmax()]])
            yield f"The model predicts one class, {label}, for every row of {title}."
        elif len(missed):
            advice = advise(" Or try {}.", "--class_weights balanced")
            yield (
                f"The model never predicts {listed(labels[each] for each in missed)}, the label of "
                f"{actual[missed].sum():,} of the rows of {title}. Add such rows to train.{advice}"
            )

        if metric == "accuracy" and self._commonest_share >= _LOPSIDED:
            recalls = np.where(actual > 0, right / np.maximum(actual, 1), np.inf)
            advice = advise(" Try {}.", "--class_weights balanced", "--metric macro_f1", joint=" ")
            yield (
                f"Accuracy may mislead: {self._commonest_share:.0%} of {title} is one class, "
                f"and at even odds the model finds {recalls.min():.0%} of "
                f"{listed([labels[recalls.argmin()]])}. Judge by macro_f1.{advice}"
            )

    def tables(self) -> list[TitledTable]:
        small = self.task.outputs <= _MOST_IN_MATRIX
        return [self._by_class(), self._confusion_matrix() if small else self._commonest_mix_ups()]

    def _by_class(self) -> TitledTable:
        counts, shown, heading = self._counts, list(range(self.task.outputs)), "class"
        if len(shown) > MOST_TABLE_ROWS:
            present = np.flatnonzero(counts.actual)
            shown = present[np.argsort(counts.f1[present], kind="stable")].tolist()[
                :MOST_TABLE_ROWS
            ]
            heading = f"the {len(shown)} weakest classes"
        header = [heading, "rows", "precision", "recall", "f1"]
        return TitledTable("By class", [header, *counts.rows(self.task.labels, shown)])

    def _confusion_matrix(self) -> TitledTable:
        names = list(map(short, self.task.labels))
        matrix = np.zeros((len(names), len(names)), np.int64)
        np.add.at(matrix, (self.split.truth, self._guess), 1)
        rows = [["true \\ predicted", *names]]
        for name, cells in zip(names, matrix, strict=True):
            rows.append([name, *(f"{cell:,}" for cell in cells)])
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        return TitledTable("Confusion matrix", rows, shares.tolist())

    def _commonest_mix_ups(self) -> TitledTable:
        both = np.column_stack([self.split.truth, self._guess])
        mix_ups, counts = np.unique(both[both[:, 0] != both[:, 1]], axis=0, return_counts=True)
        rows = [["true", "predicted", "rows"]]
        for at in np.argsort(-counts, kind="stable")[:_MOST_IN_MATRIX]:
            true, predicted = (short(self.task.labels[number]) for number in mix_ups[at])
            rows.append([true, predicted, f"{counts[at]:,}"])
        return TitledTable("Confusion matrix: the commonest mix-ups", rows)

    def charts(self, fitted: Calibration) -> list[Chart]:
        charts = []
        if self.task.positive and self._counts.actual[self.task.positive_index]:
            charts.append(self._precision_and_recall())
        return [*charts, self._accuracy_by_share(), self._reliability(fitted.temperature)]

    def _precision_and_recall(self) -> Chart:
        split = self.split
        curve = Curve.of(self.task.scores(split.outputs), split.truth == self.task.positive_index)
        shown = np.unique(np.linspace(0, len(curve.found) - 1, _CURVE_POINTS).astype(int))
        recall, precision = curve.recall[shown], curve.precision[shown]
        chart = Chart(
            "Precision and recall",
            scale("recall", [0, 1]),
            scale("precision", [1], precision),
            "A lower threshold finds more, and is wrong more often. The dot has "
            f"{in_words(split.scores)}.",
        )
        chart.draw("line", "first", recall, precision, name="all thresholds")
        name = f"threshold {0.5 if split.threshold is None else split.threshold:.3g}"
        chart.draw(
            "dots", "second", [split.scores["recall"]], [split.scores["precision"]], name=name
        )
        return chart

    def _accuracy_by_share(self) -> Chart:
        """How accurate the surest answers are, against how many of them are used."""
        split = self.split
        confidence = self.task.probabilities(split.outputs).max(axis=1)
        curve = Curve.of(confidence, split.outputs.argmax(axis=1) == split.truth)
        shown = np.unique(np.linspace(0, len(curve.found) - 1, _CURVE_POINTS).astype(int))
        share, accuracy = curve.flagged[shown] / len(confidence), curve.precision[shown]
        chart = Chart(
            "Accuracy of the surest answers",
            scale("share of rows that is automatic", [0, 1]),
            scale("accuracy", [1], accuracy),
            "Leaving the doubtful rows to a person makes the rest more accurate. --min_accuracy "
            "chooses the share.",
        )
        chart.draw("line" if len(shown) > 1 else "dots", "first", share, accuracy)
        if "automatic_accuracy" in split.scores:
            point = [split.scores["automatic_share"]], [split.scores["automatic_accuracy"]]
            chart.draw("dots", "second", *point, name="as chosen")
        return chart

    def _reliability(self, temperature: float | None) -> Chart:
        """Accuracy against confidence, as trained and under the fitted temperature."""
        outputs, truth = self.split.outputs, self.split.truth
        versions = {}
        if temperature:
            versions["calibrated"] = self.task.probabilities(outputs, temperature)
        versions["as trained"] = self.task.probabilities(outputs)
        bins = {name: reliability(chances, truth) for name, chances in versions.items()}

        x = scale("confidence", [1 / self.task.outputs, 1])
        y = scale("accuracy", [x.low, 1], *(points[:, 2] for points in bins.values()))
        caption = "On the diagonal, confidence can be taken at its word; below it, it is too high."
        if any(points[:, 0].min() < _FEW_IN_BIN for points in bins.values()):
            caption += f" A faint dot has under {_FEW_IN_BIN} rows."
        chart = Chart("Reliability", x, y, caption)
        chart.draw("line", "guide", [x.low, 1], [x.low, 1])
        for name, chances in versions.items():
            colour = "second" if name == "calibrated" else "first"
            rows, confidence, accuracy = bins[name].T
            few = rows < min(_FEW_IN_BIN, rows.max())
            legend = f"{name}, error {calibration_error(chances, truth):.3f}"
            chart.draw("cloud", colour, confidence[few], accuracy[few])
            chart.join(colour, confidence[~few], accuracy[~few], legend)
        return chart

    def row_scores(self) -> RowScores:
        right = self._guess == self.split.truth
        return RowScores("Accuracy", np.arange(len(right)), right)

    def mistakes(self) -> Mistakes:
        split, labels, guess = self.split, self.task.labels, self._guess
        confidence = self.task.probabilities(split.outputs)[np.arange(len(guess)), guess]
        what = f"Rows of {split.title} that the model gets wrong"
        wrong, caption = worst(np.flatnonzero(split.truth != guess), confidence, what)
        rows = [
            Mistake.of(
                split.pairs,
                row,
                label=labels[split.truth[row]],
                predicted=labels[guess[row]],
                confidence=f"{confidence[row]:.3f}",
            )
            for row in wrong
        ]
        if rows:
            caption += " Confidence is the probability of the label predicted."
            if confidence[wrong].min() < 0.5 and self.task.positive:
                caption += " Where it is under 0.5, the threshold overruled the likelier label."
            else:
                caption += " Where a model is sure and disagrees, check the label too."
        return Mistakes("Most confident mistakes", caption, rows, filters=("label", "predicted"))
