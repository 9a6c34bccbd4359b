"""One split with a model's outputs on it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Classification, Task


class ClassScores(NamedTuple):
    label: str
    rows: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True, eq=False)
class Scored:
    name: str
    task: Task
    pairs: Pairs
    outputs: np.ndarray
    """(rows, task.outputs) float64, already divided by the temperature if that was asked for."""
    threshold: float | None
    scores: dict[str, Any]
    baselines: dict[str, dict[str, float]]

    @property
    def title(self) -> str:
        """Its name in a sentence."""
        return "this file" if self.name == "file" else self.name

    @cached_property
    def finite(self) -> bool:
        return bool(np.isfinite(self.outputs).all())

    @cached_property
    def truth(self) -> np.ndarray:
        targets = self.task.targets(self.pairs)
        return targets.astype(np.int64 if self.task.name == "classification" else np.float64)

    @cached_property
    def guess(self) -> np.ndarray:
        """Class numbers, or else the model's one output."""
        if isinstance(self.task, Classification):
            return self.task.decide(self.outputs, threshold=self.threshold)
        return self.outputs[:, 0]

    @cached_property
    def counts(self) -> np.ndarray:
        """(3, classes): rows that are right, that have each label, and that are given it."""
        columns = (self.truth[self.truth == self.guess], self.truth, self.guess)
        return np.stack([np.bincount(each, minlength=self.task.outputs) for each in columns])

    @cached_property
    def per_class(self) -> list[ClassScores]:
        right, actual, guessed = self.counts
        with np.errstate(invalid="ignore"):
            columns = [actual, right / guessed, right / actual, 2 * right / (actual + guessed)]
        rows = zip(self.task.labels, *(column.tolist() for column in columns), strict=True)
        return [ClassScores(*row) for row in rows]

    def confusion(self) -> np.ndarray:
        """(true class, predicted class)."""
        classes = self.task.outputs
        cells = np.bincount(self.truth * classes + self.guess, minlength=classes**2)
        return cells.reshape(classes, classes)

    def mix_ups(self, most: int) -> list[tuple[str, str, int]]:
        """The commonest (true label, predicted label, rows), for when a matrix is too large."""
        wrong, labels = self.truth != self.guess, self.task.labels
        cells, rows = np.unique((self.truth * len(labels) + self.guess)[wrong], return_counts=True)
        return [
            (labels[cells[at] // len(labels)], labels[cells[at] % len(labels)], int(rows[at]))
            for at in np.argsort(-rows, kind="stable")[:most]
        ]
