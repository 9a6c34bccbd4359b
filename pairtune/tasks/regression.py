"""Regression: one number for each row, on any scale."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import UNCALIBRATED, Calibration, Scale, Task, row_losses
from pairtune.tasks.head import Head
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import numbers
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor


class Regression(Task):
    """Each row has a score, which is learnt with a squared error."""

    name = "regression"
    kind = LabelKind(scale=True)
    metric_names = ("spearman", "pearson", "loss")
    epoch_metrics = ("pearson", "spearman")
    head = Head(
        ("score",),
        "one number, on the scale of the training labels",
        problem_type="regression",
        cosine=4.0,  # Cosines run from about 0 to 1, and standardised scores over about four.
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

    def target_scale(self, targets: np.ndarray) -> Scale:
        """The targets' mean and standard deviation.

        A loss that is a power of the error grows by that power of the spread. A subclass with
        another kind of loss, such as Huber's, returns `Scale()` and trains on the labels as given.
        """
        import torch

        at_one, at_two = self.loss(torch.tensor([[1.0], [2.0]]), torch.zeros(2)).tolist()
        power = math.log2(at_two / at_one)
        spread = float(targets.std()) or 1.0
        return Scale(float(targets.mean()), spread, spread**power)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs[:, 0].float() - targets).square()

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return outputs[:, 0].tolist()

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = self.targets(pairs), outputs[:, 0]
        blocks = metrics.deal(len(truth), most_blocks)
        if type(self).loss is Regression.loss:
            losses = (guess - truth) ** 2
        else:
            losses = row_losses(self, outputs, pairs)
        return [
            metrics.correlation(blocks, "spearman", truth, guess),
            metrics.correlation(blocks, "pearson", truth, guess),
            metrics.means(blocks, loss=losses),
        ]
