"""A task says what labels mean: it supplies the targets, the loss and the metrics."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from pairtune.data.findings import refuse_doubtful_labels
from pairtune.data.labels import (
    GUESSED,
    LabelKind,
    are_scores,
    label_key,
    label_number,
    order_labels,
    positive_label,
)
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs, Splits
from pairtune.models.spec import Spec, TaskName
from pairtune.tasks import metrics as formulas
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import class_numbers, grades, listed, numbers
from pairtune.utils.console import note
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Task(ABC):
    """Throughout, `outputs` is (rows, self.outputs) and `targets` is (rows,) float32."""

    labels: tuple[str, ...] = ()
    """Classes in the order of the outputs; for ranking, grades from worst to best."""
    name: ClassVar[TaskName]
    kind: ClassVar[LabelKind]
    default_metric: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]

    @property
    def outputs(self) -> int:
        return 1

    @abstractmethod
    def targets(self, pairs: Pairs) -> np.ndarray:
        """What the model should give for each row. Every row must have a label."""

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """(rows,). It runs inside CUDA graphs, so it never reads a value back."""

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor | None":
        """(rows,): 1 where the model is right. None where there is no right and wrong."""
        return None

    def units(self, pairs: Pairs) -> np.ndarray:
        """A number for each row, shared by rows that must stay together in a sample."""
        return np.arange(len(pairs))

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        """Weights with a mean of 1 that make every class count alike."""
        _, which, counts = np.unique(targets, return_inverse=True, return_counts=True)
        return (len(targets) / (len(counts) * counts))[which].astype(np.float32)

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """(rows, classes); one column for ranking, and none for regression."""
        return np.empty((len(outputs), 0))

    @abstractmethod
    def predictions(
        self, outputs: np.ndarray, temperature: float | None = None, threshold: float | None = None
    ) -> list:
        """A label or a number for each row."""

    @abstractmethod
    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        """The sums behind every metric. `outputs` is float64 and finite."""

    def metrics(
        self, outputs: np.ndarray, pairs: Pairs, threshold: float | None = None
    ) -> dict[str, float]:
        """Each of `metric_names`; NaN where one is undefined."""
        values = dict.fromkeys(self.metric_names, math.nan)
        if len(pairs) and np.isfinite(outputs).all():
            for tally in self.tallies(np.asarray(outputs, dtype=np.float64), pairs, 1, threshold):
                values |= tally.values()
        return values


class Classification(Task):
    name = "classification"
    kind = LabelKind(scale=False)
    default_metric = "accuracy"
    metric_names = ("accuracy", "f1", "macro_f1", "mcc", "auc", "loss")

    @property
    def outputs(self) -> int:
        return len(self.labels)

    @property
    def positive(self) -> int | None:
        """Of two classes, the one that F1 and the threshold speak of."""
        return self.labels.index(positive_label(self.labels)) if self.outputs == 2 else None

    def targets(self, pairs: Pairs) -> np.ndarray:
        return class_numbers(pairs, self.labels).astype(np.float32)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn import functional

        return functional.cross_entropy(outputs.float(), targets.long(), reduction="none")

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs.argmax(dim=1) == targets).float()

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        return np.exp(formulas.log_softmax(np.asarray(outputs, np.float64) / (temperature or 1)))

    def decide(
        self, outputs: np.ndarray, temperature: float | None = None, threshold: float | None = None
    ) -> np.ndarray:
        """The number of each row's predicted class."""
        if threshold is None or (positive := self.positive) is None:
            return outputs.argmax(axis=1)
        chance = self.probabilities(outputs, temperature)[:, positive]
        return np.where(chance >= threshold, positive, 1 - positive)

    def predictions(
        self, outputs: np.ndarray, temperature: float | None = None, threshold: float | None = None
    ) -> list:
        return [self.labels[each] for each in self.decide(outputs, temperature, threshold).tolist()]

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth = self.targets(pairs).astype(np.int64)
        blocks, logs = formulas.deal(len(truth), most_blocks), formulas.log_softmax(outputs)
        guess = self.decide(outputs, threshold=threshold)
        # Margins keep apart the confident rows whose probabilities all round to 1.
        scores = outputs - outputs[:, ::-1] if self.outputs == 2 else logs
        return [
            formulas.agreement(blocks, truth, guess, self.outputs, self.positive),
            formulas.auc(blocks, truth, scores),
            formulas.means(blocks, loss=-logs[np.arange(len(truth)), truth]),
        ]


class Regression(Task):
    name = "regression"
    kind = LabelKind(scale=True)
    default_metric = "spearman"
    metric_names = ("spearman", "pearson", "loss")

    def targets(self, pairs: Pairs) -> np.ndarray:
        return numbers(pairs, self.name).astype(np.float32)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs[:, 0].float() - targets).square()

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return np.ones(len(targets), dtype=np.float32)

    def predictions(
        self, outputs: np.ndarray, temperature: float | None = None, threshold: float | None = None
    ) -> list:
        return outputs[:, 0].tolist()

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = numbers(pairs, self.name), outputs[:, 0]
        blocks = formulas.deal(len(truth), most_blocks)
        return [
            formulas.correlation(blocks, "spearman", truth, guess),
            formulas.correlation(blocks, "pearson", truth, guess),
            formulas.means(blocks, loss=(guess - truth) ** 2),
        ]


class Ranking(Task):
    name = "ranking"
    kind = LabelKind(scale=False, by_query=True)
    default_metric = "map"
    metric_names = ("map", "mrr", "ndcg", "loss")

    def gains(self, pairs: Pairs) -> np.ndarray:
        """0 for a wrong answer, and 1 for the best grade that training saw."""
        low, high = label_number(self.labels[0]), label_number(self.labels[-1])
        if low is None or high is None:
            return class_numbers(pairs, self.labels) / (len(self.labels) - 1)
        # Beside grades above zero, a negative one is as wrong as zero is.
        low = 0 if low < 0 < high else low
        return np.maximum(numbers(pairs, self.name) - low, 0) / (high - low)

    def targets(self, pairs: Pairs) -> np.ndarray:
        return np.minimum(self.gains(pairs), 1).astype(np.float32)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[:, 0].float(), targets, reduction="none")

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return ((outputs[:, 0] > 0) == (targets >= 0.5)).float()

    def units(self, pairs: Pairs) -> np.ndarray:
        return pairs.groups

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return super().row_weights(targets > 0)

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -np.asarray(outputs, np.float64) / (temperature or 1)))

    def predictions(
        self, outputs: np.ndarray, temperature: float | None = None, threshold: float | None = None
    ) -> list:
        return self.probabilities(outputs, temperature)[:, 0].tolist()

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        gains, score, groups = self.gains(pairs), outputs[:, 0], pairs.groups
        blocks = formulas.deal(int(groups.max()) + 1, most_blocks)
        losses = np.logaddexp(0, score) - score * np.minimum(gains, 1)
        return [
            formulas.fractions(blocks, formulas.per_query(groups, gains, score)),
            formulas.means(blocks[groups], loss=losses),
        ]


TASKS: dict[str, type[Task]] = {kind.name: kind for kind in (Classification, Regression, Ranking)}


def kind_of(requested: str) -> LabelKind:
    """What the data layer is told of --task."""
    return GUESSED if requested == "auto" else TASKS[requested].kind


def task_name(requested: str, labels: Iterable[str | None]) -> str:
    if requested != "auto":
        return requested
    return "regression" if are_scores(labels) else "classification"


def task_of(spec: Spec) -> Task:
    return TASKS[spec.task](tuple(spec.labels))


def choose_task(requested: str, splits: Splits) -> Task:
    """The task that the training labels allow, once every split is known to fit it."""
    refuse_doubtful_labels(splits, kind_of(requested))
    train = (splits.train or splits.items()[0][1]).labelled()
    if not len(train):
        raise PairtuneError(
            f"{train.source} has no labels to learn from. Pass --label_column to name the column."
        )
    found = [label for label in dict.fromkeys(train.labels) if label is not None]
    name = task_name(requested, found)
    if len({label_key(label) for label in found[:MAX_CLASSES]}) < 2:
        raise PairtuneError(
            f"{train.source} has only one class: every label is {found[0]!r}. Training needs at "
            "least two. Check --label_column; and if the file is sorted by label, raise --max_rows."
        )
    task: Task
    if name == "regression":
        task = Regression()
    elif name == "ranking":
        task = Ranking(grades(train))
    else:
        task = Classification(_classes(train, found))
    for _, pairs in splits.items():
        task.targets(pairs.labelled())
    if isinstance(task, Ranking):
        _check_queries(task, splits)
    if requested == "auto":
        _explain_guess(task, train)
    return task


def _classes(train: Pairs, found: list[str]) -> tuple[str, ...]:
    too_many = len(found) > MAX_CLASSES
    if too_many or len(found) > max(50, 0.8 * len(train)):
        why = f"the limit is {MAX_CLASSES:,}" if too_many else "nearly every row has its own"
        raise PairtuneError(
            f"{train.source} has {len(found):,} classes in {len(train):,} rows "
            f"({listed(found, 3)}), and {why}. Pass --label_column if this is the wrong column, "
            "or --task regression if the labels are scores."
        )
    return order_labels(found)


def _check_queries(task: Ranking, splits: Splits) -> None:
    dev = splits.dev.labelled() if splits.dev else None
    if dev and not task.gains(dev).any():
        raise PairtuneError(
            f"No query in {dev.source} has a right answer, so a ranking cannot be scored there. "
            "Give a dev file that has some, or raise --max_rows."
        )
    if dev and dev.groups.max() + 1 == len(dev):
        raise PairtuneError(
            f"Every query in {dev.source} has just one row, so there is nothing to rank. Pass "
            "--query_column to name the column that groups the rows, or leave out --task ranking."
        )


def _explain_guess(task: Task, train: Pairs) -> None:
    if task.name == "regression":
        note("Task: regression, since the labels are real numbers (--task changes this).")
    else:
        note(f"Task: classification, with {len(task.labels):,} classes: {listed(task.labels)}.")
    numeric = None not in map(label_number, task.labels)
    if numeric and len(task.labels) >= 4:
        note("Hint: if these whole numbers are ratings on a scale, pass --task regression.")
    if train.text_b is not None and (numeric or len(task.labels) == 2):
        per_query = len(train) / (train.groups.max() + 1)
        if per_query >= (4 if train.queries is None else 2):
            note(
                f"Hint: rows come in groups of about {per_query:.0f} with the same query. "
                "To order the candidates of each query, pass --task ranking."
            )
