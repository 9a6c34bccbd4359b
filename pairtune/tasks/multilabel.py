"""Multi-label classification: any number of labels for each row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from pairtune.data.label_sets import names_in
from pairtune.data.labels import SEVERAL, order_labels
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.head import Head
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import class_key, listed
from pairtune.tasks.thresholds import choose_threshold
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor

_BY_CHANCE = 0.001
"""A p-value. It is strict because the threshold under test is the best of many, for many labels."""


@dataclass(frozen=True)
class MultiLabel(Task):
    """Each label is a yes or a no of its own, given where its probability reaches a threshold."""

    name = "multilabel"
    kind = SEVERAL
    metric_names = ("macro_f1", "micro_f1", "loss")
    epoch_metrics = ("macro_f1", "micro_f1")
    skill = "topics"  # Several labels mostly say what a row is about, not how its texts relate.
    steps_to_learn = 1000  # Rare labels are learnt last.

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        if positive is not None:
            raise PairtuneError("--positive_label picks one of two classes. Leave the flag out.")
        labels = order_labels(name for cell in set(pairs.labels) for name in names_in(cell or "[]"))
        if pairs.schema and pairs.schema.label and pairs.schema.label_lists == "columns":
            labels = pairs.schema.label.titles
        if not 2 <= len(labels) <= MAX_CLASSES:
            raise PairtuneError(
                f"{pairs.source} has the labels {listed(labels, 3) or '(none)'}, but multilabel "
                f"needs from 2 to {MAX_CLASSES:,}. Name their columns, as in --label_column a,b,c."
            )
        return cls(labels)

    def announce(self, train: Pairs) -> Iterator[str]:
        yield (
            f"Task: multilabel, since a row may have several of {len(self.labels):,} labels: "
            f"{listed(self.labels)}."
        )

    @cached_property
    def head(self) -> Head:
        meaning = "one logit for each label; its sigmoid is the probability that the label applies"
        return Head(self.labels, meaning, "sigmoid", problem_type="multi_label_classification")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    def targets(self, pairs: Pairs) -> np.ndarray:
        """(rows, labels) of 0 and 1."""
        places = {class_key(label): at for at, label in enumerate(self.labels)}
        cells = {cell: at for at, cell in enumerate(dict.fromkeys(pairs.labels))}
        targets = np.zeros((len(cells), self.outputs))
        for cell, row in cells.items():
            for name in names_in(cell or "[]"):
                if class_key(name) not in places:
                    raise PairtuneError(
                        f"{pairs.where(pairs.labels.index(cell))}: the label {listed([name])} is "
                        f"not in the model's training set, which has {listed(self.labels)}. Mend "
                        "the row, or add that label to train."
                    )
                targets[row, places[class_key(name)]] = 1
        return targets[[cells[cell] for cell in pairs.labels]]

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs.float(), targets, reduction="none").mean(1)

    def tuned(self, outputs: np.ndarray, pairs: Pairs) -> Self:
        """With a threshold for each label, chosen on these rows.

        It is the one with the label's best f1, if the rows show that the model knows the label.
        Otherwise it is the one that is best for all labels together.
        """
        if not np.isfinite(outputs).all():
            return self
        chances, truth = self.probabilities(outputs), self.targets(pairs) > 0
        shared = choose_threshold(chances.ravel(), truth.ravel(), default=0.5)
        thresholds = [
            _own_threshold(own, wanted, shared)
            for own, wanted in zip(chances.T, truth.T, strict=True)
        ]
        return replace(self, thresholds=tuple(thresholds))

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """(rows, labels) bool: the labels that each row is given."""
        return self.probabilities(outputs) >= np.array(self.thresholds or 0.5)

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return [[self.labels[at] for at in np.flatnonzero(row)] for row in self.decide(outputs)]

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = self.targets(pairs), self.decide(outputs)
        blocks = metrics.deal(len(pairs), most_blocks)
        sums = np.zeros((blocks.max() + 1, 3 * self.outputs))
        np.add.at(sums, blocks, np.hstack([truth * guess, truth, guess]))
        # One imagined row gets right every label that occurs, and one gets them all wrong.
        occurs = truth.any(axis=0) / 2
        hit_and_miss = np.array([np.tile(occurs, 3), np.concatenate([0 * occurs, occurs, occurs])])
        losses = (np.logaddexp(0, outputs) - outputs * truth).mean(axis=1)
        return [Tally(sums, _f1, hit_and_miss), metrics.means(blocks, loss=losses)]


def _own_threshold(chances: np.ndarray, truth: np.ndarray, shared: float) -> float:
    """One label's best threshold, or `shared` if the rows that it flags could be a random draw.

    For a label that the model has not learnt, the best f1 comes from giving it to nearly every row.
    """
    from scipy.stats import hypergeom

    threshold = choose_threshold(chances, truth, default=shared)
    flagged = chances >= threshold
    found = truth[flagged].sum()
    p_value = hypergeom.sf(found - 1, len(truth), truth.sum(), flagged.sum())
    return threshold if p_value < _BY_CHANCE else shared


def _f1(totals: np.ndarray) -> metrics.Values:
    """From each label's rows that are right, labelled and predicted.

    A label that no row has and none is given has no f1, and is left out of the mean.
    """
    right, actual, guessed = np.split(totals, 3, axis=1)
    seen = actual + guessed
    return {
        "macro_f1": np.where(seen > 0, 2 * right / seen, 0).sum(axis=1) / (seen > 0).sum(axis=1),
        "micro_f1": 2 * right.sum(axis=1) / seen.sum(axis=1),
    }
