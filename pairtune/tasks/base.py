"""The `Task`: what labels mean, as targets, a loss, predictions and metrics.

Throughout, `outputs` is (rows, task.outputs), as the model's last layer gives it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.data.pairs import Pairs
from pairtune.data.units import Unit, unit_of
from pairtune.tasks.head import Head
from pairtune.tasks.linear import Linear, fit_ridge, fit_sigmoids, fit_soft_labels, fit_softmax
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import listed
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Calibration:
    """The two numbers that turn a classifier's logits into probabilities and labels."""

    temperature: float | None = None
    """Dividing the logits by it calibrates the probabilities."""
    threshold: float | None = None
    """For two classes, the positive one's least calibrated probability."""


UNCALIBRATED = Calibration()

Skill = Literal["relations", "relevance", "topics", "words"]
"""What a base model may know: how two texts relate, which answers a query, what a text is about,
or what each of its words is."""


class Scale(NamedTuple):
    """Training is on (target - centre) / spread, so that labels of any size suit one recipe."""

    centre: float = 0.0
    spread: float = 1.0
    loss_factor: float = 1.0
    """A loss in training, multiplied by this, is the loss on the labels' own scale."""


@dataclass(frozen=True)
class Task(ABC):
    """What a model is trained to answer. A subclass fills in the abstract methods.

    A checkpoint stores only `name` and these three fields, so all else must follow from them.
    """

    labels: tuple[str, ...] = ()
    """Classes in the order of the outputs; for ranking, grades from worst to best."""
    positive: str | None = None
    """Of two labels, the one that means yes."""
    thresholds: tuple[float, ...] = ()
    """For a task that decides on each label apart, each one's least probability. See `tuned`."""

    name: ClassVar[str]
    """The value of --task."""
    kind: ClassVar[LabelKind]
    """What reading and splitting the data need to know."""
    metric_names: ClassVar[tuple[str, ...]]
    """The first is the default, and one is "loss". For all others, higher is better."""
    epoch_metrics: ClassVar[tuple[str, ...]] = ()
    """Those that the epoch table shows, beside the loss and --metric."""
    list_size = 1
    """How many neighbouring rows `loss` takes together. A batch never parts them."""

    # What training goes by where the user leaves a choice open
    skill: ClassVar[Skill] = "relations"
    """What the base model should know already."""
    favours_base_model: ClassVar[bool] = False
    """Whether a base model that was trained for this task is kept unless it is clearly beaten."""
    steps_to_learn: ClassVar[int] = 0
    """Where the usual epochs take fewer steps than this, up to twice as many are trained."""

    @property
    def unit(self) -> Unit:
        """What the labels are given to: rows, queries or words."""
        return unit_of(self.kind)

    # Meeting the data

    @classmethod
    @abstractmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        """The task for these labelled rows. `positive` is --positive_label."""

    def check_scoring(self, pairs: Pairs) -> None:
        """Refuse labelled rows that cannot be given a score."""
        self.targets(pairs)

    def announce(self, train: Pairs) -> Iterator[str]:
        """The lines that tell the user that this task was guessed."""
        yield f"Task: {self.name} (--task changes this)."

    def announce_model(self) -> None:  # noqa: B027
        """Log what the user of a saved model must know to read its answers, if anything."""

    def tell_positive(self, advice: str = "") -> None:
        """Log which label counts as yes, if one does."""
        if self.positive:
            logger.info(f"Positive label: {listed([self.positive])}{advice}.")

    def with_positive(self, label: str) -> Self:
        """The same task, with this one of its two labels as yes."""
        return type(self)(self.labels, label)

    def check_teacher(self, teacher: "Task", name: str) -> None:
        """Refuse the task of a teacher that would teach nonsense. `name` begins the message."""
        if teacher.kind.scale != self.kind.scale:
            raise PairtuneError(
                f"{name} is a {teacher.name} model, and cannot teach {self.name}. Train the "
                "teacher on this data first."
            )

    # The head

    @property
    @abstractmethod
    def head(self) -> Head:
        """The model's last layer."""

    @property
    def outputs(self) -> int:
        """How many numbers the last layer gives."""
        return len(self.head.names)

    @property
    def classes(self) -> tuple[str, ...]:
        """The columns of `probabilities`; none for a model of scores."""
        return ()

    @property
    def has_two_labels(self) -> bool:
        """Whether each row has one of just two labels, be they classes or grades."""
        return len(self.labels) == 2 and not (self.head.per_token or self.head.has_several_answers)

    # Targets and loss

    @abstractmethod
    def targets(self, pairs: Pairs) -> np.ndarray:
        """(rows,) or (rows, outputs): what the model should give. Every row has a label."""

    def training_targets(self, pairs: Pairs) -> np.ndarray:
        """What is learnt from. Soft labels say more than the `targets` that are scored."""
        return self.targets(pairs)

    def target_scale(self, targets: np.ndarray) -> Scale:
        """How the targets are standardised for training. The saved head undoes it."""
        return Scale()

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        """(rows,): weights with a mean of 1 that make every class count alike."""
        raise PairtuneError(f"--class_weights needs classes, but this task is {self.name}.")

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """(rows,): each row's loss. It runs inside CUDA graphs, so it never reads a value back."""

    def correct(self, outputs: "Tensor", targets: "Tensor") -> "Tensor | None":
        """(rows,): 1 where the model is right; None for a task that has no right and wrong."""
        return None

    @classmethod
    def has_accuracy(cls) -> bool:
        """Whether the task defines `correct`, so that training has an accuracy."""
        return cls.correct is not Task.correct

    def fit_linear(
        self, features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None = None
    ) -> Linear:
        """A linear head on fixed features. `freedom` is the inverse of its L2 penalty."""
        if self.head.link == "softmax" and targets.ndim == 2:
            return fit_soft_labels(features, targets, freedom, weights)
        if self.head.link == "softmax":
            return fit_softmax(features, targets.astype(np.int64), self.outputs, freedom, weights)
        if self.head.link == "sigmoid":
            return fit_sigmoids(features, targets, freedom, weights)
        return fit_ridge(features, targets, freedom, weights)

    # Predictions

    def tuned(self, outputs: np.ndarray, pairs: Pairs) -> Self:
        """The task with its `thresholds` chosen on these rows, if it has any to choose."""
        return self

    @abstractmethod
    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        """The answer for each row, such as a label or a number."""

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """(rows, len(self.classes))."""
        if not self.classes:
            return np.empty((len(outputs), 0))
        return self.head.activate(outputs, temperature)

    def scores(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """(rows,): how well each pair goes together, for a model of one output or two classes."""
        column = self.classes.index(self.positive) if self.positive in self.classes else 0
        return self.head.activate(outputs, temperature)[:, column]

    def window_strength(self, outputs: np.ndarray, overlap: np.ndarray) -> np.ndarray:
        """(windows,): of a long row's windows, the one for which this is highest decides.

        `overlap` is, from 0 to 1, how much of the other text's words each window holds.
        """
        return outputs.max(axis=1)

    def window_agreement(self, outputs: np.ndarray) -> np.ndarray:
        """(windows,): how well the two texts go together in each; all 0 if no output says so."""
        return outputs[:, 0] if self.outputs == 1 else np.zeros(len(outputs))

    def off_topic(self, outputs: np.ndarray) -> np.ndarray:
        """What these outputs become for windows that are about something else altogether."""
        return outputs

    @property
    def is_one_way(self) -> bool:
        """Whether the labels ask if one text is in the other, and not if the two are the same."""
        return False

    # Metrics

    def usual_metric(self, pairs: Pairs | None = None) -> str:
        """The metric that picks the best epoch on such rows, unless --metric names another."""
        return self.metric_names[0]

    def metric_for_heads(self, metric: str) -> str:
        """What two heads are compared by, where `metric` picks the best epoch."""
        return "loss"

    @abstractmethod
    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        """The sums behind each of `metric_names`, from which intervals and tests also follow.

        `outputs` is float64 and finite. `most_blocks` is for `metrics.deal`.
        """

    def metrics(
        self, outputs: np.ndarray, pairs: Pairs, threshold: float | None = None
    ) -> dict[str, float]:
        """The value of each of `metric_names`; NaN where one is undefined."""
        values: dict[str, float] = {}
        if len(pairs) and np.isfinite(outputs).all():
            for tally in self.tallies(outputs.astype(np.float64), pairs, 1, threshold):
                values |= tally.values()
        return {name: values.get(name, math.nan) for name in self.metric_names}


def row_losses(task: Task, outputs: np.ndarray, pairs: Pairs) -> np.ndarray:
    """(rows,): the loss that the task trains with, on outputs that are already computed.

    The built-in tasks write their losses in NumPy as well, so that scoring an ONNX export needs no
    torch. They come here when a subclass has changed the loss.
    """
    import torch

    targets = task.targets(pairs)
    losses = task.loss(torch.tensor(outputs).float(), torch.tensor(targets).float())
    return losses.double().numpy()
