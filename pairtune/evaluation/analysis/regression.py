"""A regression model's errors, on the scale of the labels."""

import numpy as np

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.parts import Mistake, Mistakes, RowScores, worst
from pairtune.tasks import Regression
from pairtune.tasks.base import Calibration
from pairtune.tasks.sampling import sample_rows
from pairtune.utils.charts import Chart, Shape, scale

_MOST_DOTS = 2_000
_LAYERS = 8


class RegressionAnalysis(Analysis[Regression]):
    """The analysis of a model that gives each row a number."""

    @property
    def _errors(self) -> np.ndarray:
        """(rows,): the prediction minus the label."""
        return self.split.outputs[:, 0] - self.split.truth

    def in_plain_words(self) -> str:
        truth = self.split.truth
        error, of_mean = np.abs(self._errors).mean(), np.abs(truth - truth.mean()).mean()
        return (
            f"Its scores are off by {error:.3g} on average, where labels run from {truth.min():g} "
            f"to {truth.max():g}. Always giving the mean would be off by {of_mean:.3g}."
        )

    def charts(self, fitted: Calibration) -> list[Chart]:
        split = self.split
        rows = sample_rows(self.task, split.pairs, _MOST_DOTS)
        truth, guess = split.truth[rows], split.outputs[rows, 0]
        caption = "A dot for each row. A perfect model would put them all on the diagonal."
        if len(rows) < len(split.pairs):
            caption += f" A sample of {len(rows):,} is shown."
        axes = scale("label", truth), scale("prediction", truth, guess)
        chart = Chart("Prediction against label", *axes, caption)
        # Dots of one path do not darken each other, so they are drawn in layers.
        shape: Shape = "cloud" if len(rows) > 100 else "dots"
        for layer in range(_LAYERS):
            chart.draw(shape, "first", truth[layer::_LAYERS], guess[layer::_LAYERS])
        chart.draw("line", "guide", [truth.min(), truth.max()], [truth.min(), truth.max()])
        return [chart]

    def row_scores(self) -> RowScores:
        return RowScores("Mean error", np.arange(len(self.split.pairs)), np.abs(self._errors))

    def mistakes(self) -> Mistakes:
        split, errors = self.split, self._errors
        listed, _ = worst(np.arange(len(errors)), np.abs(errors), "Rows")
        rows = [
            Mistake.of(
                split.pairs,
                row,
                label=f"{split.truth[row]:g}",
                predicted=f"{split.outputs[row, 0]:.4g}",
                error=f"{errors[row]:+.4g}",
            )
            for row in listed
        ]
        caption = f"The rows of {split.title} whose prediction is furthest from their label."
        return Mistakes("Largest mistakes", caption, rows)
