"""One number for each row, on any scale."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import (
    UNCALIBRATED,
    Calibration,
    Head,
    Linear,
    Mistake,
    Mistakes,
    Scored,
    Task,
    worst,
)
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import numbers
from pairtune.utils.charts import Chart, scale
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor

_MOST_DOTS = 2_000


class Regression(Task):
    name = "regression"
    kind = LabelKind(scale=True)
    metric_names = ("spearman", "pearson", "loss")
    epoch_metrics = ("pearson", "spearman")
    blind = "mean_score"
    has_hits = False
    # Cosines run from about 0 to 1, and standardized scores over about four.
    head = Head(
        ("score",), "one number, on the scale of the training labels", "regression", cosine=4.0
    )

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        if positive is not None:
            raise PairtuneError("--positive_label needs two labels, but this task is regression.")
        return cls()

    def announce(self, train: Pairs) -> Iterator[str]:
        yield "Task: regression, since the labels are real numbers (--task changes this)."

    def targets(self, pairs: Pairs) -> np.ndarray:
        return numbers(pairs, self.name)

    def scale(self, targets: np.ndarray) -> tuple[float, float]:
        return float(targets.mean()), float(targets.std()) or 1.0

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs[:, 0].float() - targets).square()

    def fit_linear(
        self, features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None = None
    ) -> Linear:
        from sklearn.linear_model import Ridge

        model = Ridge(alpha=1 / freedom).fit(features, targets, weights)
        return Linear(model.coef_[None], np.array([model.intercept_]))

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return outputs[:, 0].tolist()

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = self.targets(pairs), outputs[:, 0]
        blocks = metrics.deal(len(truth), most_blocks)
        return [
            metrics.correlation(blocks, "spearman", truth, guess),
            metrics.correlation(blocks, "pearson", truth, guess),
            metrics.means(blocks, loss=(guess - truth) ** 2),
        ]

    def blind_scores(self, pairs: Pairs) -> dict[str, float]:
        return self.metrics(np.full((len(pairs), 1), self.targets(pairs).mean()), pairs)

    def charts(self, split: Scored, fitted: Calibration) -> list[Chart]:
        rows = self.sample(split.pairs, _MOST_DOTS)
        truth, guess = split.truth[rows], split.outputs[rows, 0]
        caption = "A dot for each row. A perfect model would put them all on the diagonal."
        if len(rows) < len(split.pairs):
            caption += f" A sample of {len(rows):,} is shown."
        axes = scale("label", truth), scale("prediction", truth, guess)
        chart = Chart("Prediction against label", *axes, caption)
        # Dots of one path do not darken each other, so they are drawn in layers.
        for layer in range(8):
            shape: Any = "cloud" if len(rows) > 100 else "dots"
            chart.draw(shape, "first", truth[layer::8], guess[layer::8])
        chart.draw("line", "guide", [truth.min(), truth.max()], [truth.min(), truth.max()])
        return [chart]

    def merits(self, split: Scored) -> tuple[str, np.ndarray, np.ndarray]:
        return "Mean error", np.arange(len(split.pairs)), np.abs(split.outputs[:, 0] - split.truth)

    def mistakes(self, split: Scored) -> Mistakes:
        guess = split.outputs[:, 0]
        errors = guess - split.truth
        rows = [
            Mistake.of(
                split.pairs,
                row,
                label=f"{split.truth[row]:g}",
                predicted=f"{guess[row]:.4g}",
                error=f"{errors[row]:+.4g}",
            )
            for row in worst(np.arange(len(errors)), np.abs(errors), "Rows")[0]
        ]
        caption = f"The rows of {split.name} whose prediction is furthest from their label."
        return Mistakes("Largest mistakes", caption, rows)
