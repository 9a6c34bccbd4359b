"""What a task must supply, and what it gets for free if it is one number for each row.

Throughout, `outputs` is (rows, task.outputs), as the model's last layer gives it.
"""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from pairtune.data.labels import LabelKind
from pairtune.data.pairs import Pairs
from pairtune.tasks.metrics import Tally
from pairtune.utils.charts import Chart
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import excerpt

if TYPE_CHECKING:
    from torch import Tensor

TRY_AGAIN = (
    "Try more epochs or another --learning_rate, and look at the data with `pairtune check`."
)
_MOST_MISTAKES, _MOST_CHARACTERS = 200, 1000


@dataclass(frozen=True)
class Head:
    """The model's last layer, and how other libraries are told to read it."""

    names: tuple[str, ...]
    """Of the outputs: transformers' id2label."""
    meaning: str
    """What the outputs are, for the model card."""
    problem_type: str | None = None
    readout: str = ""
    """The tensor method that turns logits into answers, such as `.sigmoid()`."""
    activation: str = "linear.Identity"
    """CrossEncoder's, under torch.nn.modules."""
    pipeline: str = "text-classification"
    cosine: float | None = None
    """A bi-encoder's head reads the cosine, stretched by this much; with None, both vectors."""
    per_token: bool = False
    """Whether there is an output and a target for each token, and not for each row."""


@dataclass(frozen=True)
class Calibration:
    temperature: float | None = None
    """Dividing the logits by it calibrates the probabilities."""
    threshold: float | None = None
    """For two classes, the positive one's least calibrated probability."""


UNCALIBRATED = Calibration()


class Linear(NamedTuple):
    weight: np.ndarray
    """(outputs, features)."""
    bias: np.ndarray

    def __call__(self, features: Any) -> np.ndarray:
        return features @ self.weight.T + self.bias


@dataclass(frozen=True, eq=False)
class Scored:
    """One split with a model's outputs on it."""

    name: str
    task: "Task"
    pairs: Pairs
    outputs: np.ndarray
    """float64, already divided by the temperature if that was asked for."""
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
        return self.task.targets(self.pairs)


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The header comes first."""
    shares: list[list[float]] | None = None
    """For a confusion matrix, each cell's share of its row."""


class Mistake(NamedTuple):
    line: int
    texts: list[tuple[str, str]]
    """Each text, after a word on what it is."""
    facts: list[tuple[str, str]]

    @staticmethod
    def of(pairs: Pairs, row: int, texts: dict[str, str] | None = None, **facts: str) -> "Mistake":
        if texts is None:
            first = pairs.text_a[row]
            texts = {"A": first, "B": pairs.text_b[row]} if pairs.text_b else {"": first}
        return Mistake(
            int(pairs.lines[row]),
            [(name, excerpt(text, _MOST_CHARACTERS)) for name, text in texts.items()],
            [(name, excerpt(text, 60)) for name, text in facts.items()],
        )


class Mistakes(NamedTuple):
    title: str
    caption: str
    rows: list[Mistake]


def worst(among: np.ndarray, badness: np.ndarray, what: str) -> tuple[list[int], str]:
    """The mistakes to list, and a caption that counts them all."""
    listed = among[np.argsort(-badness[among], kind="stable")[:_MOST_MISTAKES]].tolist()
    more = f" The worst {len(listed)} are listed." * (len(listed) < len(among))
    return listed, f"{what}: {len(among):,}.{more}"


@dataclass(frozen=True)
class Task(ABC):
    labels: tuple[str, ...] = ()
    """Classes in the order of the outputs; for ranking, grades from worst to best."""
    positive: str | None = None
    """Of two labels, the one that means yes."""

    name: ClassVar[str]
    kind: ClassVar[LabelKind]
    metric_names: ClassVar[tuple[str, ...]]
    """The first is the default."""
    epoch_metrics: ClassVar[tuple[str, ...]]
    """Those that the epoch table shows."""
    blind: ClassVar[str]
    """The name of the baseline that ignores the text."""
    has_hits: ClassVar[bool] = True
    """Whether an answer is right or wrong, so that training has an accuracy."""

    # Meeting the data

    @classmethod
    @abstractmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        """The task for these labelled rows. `positive` is --positive_label."""

    def check_scoring(self, pairs: Pairs) -> None:
        """Refuse labelled rows that cannot be given a score."""
        self.targets(pairs)

    def announce(self, train: Pairs) -> Iterator[str]:
        """What the user is told when this task was guessed."""
        yield f"Task: {self.name} (--task changes this)."

    def units(self, pairs: Pairs) -> np.ndarray:
        """A number for each row, shared by rows that are scored together."""
        return pairs.groups if self.kind.by_query else np.arange(len(pairs))

    def sample(self, pairs: Pairs, most: int) -> np.ndarray:
        """About `most` rows, in whole units, and the same on every call."""
        if len(pairs) <= most:
            return np.arange(len(pairs))
        units = self.units(pairs)
        order = np.random.default_rng(0).permutation(units.max() + 1)
        enough = np.searchsorted(np.cumsum(np.bincount(units)[order]), most) + 1
        return np.flatnonzero(np.isin(units, order[:enough]))

    # The head

    @property
    @abstractmethod
    def head(self) -> Head: ...

    @property
    def outputs(self) -> int:
        return len(self.head.names)

    @property
    def classes(self) -> tuple[str, ...]:
        """The columns of `predict_proba`; none for a model of scores."""
        return ()

    def head_order(self, other: "Task") -> list[int] | None:
        """Where each of our outputs is in a head for `other`; None if that head is of no use."""
        return None

    def from_outputs_of(self, other: "Task", model: str) -> np.ndarray:
        """(other.outputs, self.outputs): the matrix that turns `model`'s outputs into ours."""
        return other.as_score(model)

    def as_score(self, model: str) -> np.ndarray:
        """(self.outputs, 1): the matrix that turns our outputs into one score."""
        return np.ones((1, 1))

    # Training

    @abstractmethod
    def targets(self, pairs: Pairs) -> np.ndarray:
        """What the model should give for each row. Every row must have a label."""

    def scale(self, targets: np.ndarray) -> tuple[float, float]:
        """Training is on (target - centre) / spread, and the saved head undoes that."""
        return 0.0, 1.0

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        """Weights with a mean of 1 that make every class count alike."""
        raise PairtuneError(f"--class_weights needs classes, but this task is {self.name}.")

    @abstractmethod
    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """(rows,). It runs inside CUDA graphs, so it never reads a value back."""

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor | None":
        """(rows,): 1 where the model is right. None unless `has_hits`."""
        return None

    def soft_targets(self, outputs: np.ndarray, temperature: float | None) -> np.ndarray:
        """A teacher's outputs as targets."""
        return np.array(self.predictions(outputs, Calibration(temperature)))

    def softened(self, targets: np.ndarray) -> np.ndarray:
        """Targets in the form of `soft_targets`."""
        return targets

    @abstractmethod
    def fit_linear(
        self, features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None = None
    ) -> Linear:
        """A linear head on fixed features. `freedom` is the inverse of its L2 penalty."""

    # Answers

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """(rows, len(self.classes))."""
        return np.empty((len(outputs), 0))

    @abstractmethod
    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        """A label or a number for each row."""

    def scores(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        """(rows,) float64: how well each pair goes together. `as_score` says if there is one."""
        return np.array(self.predictions(outputs), np.float64)

    def require_rows(self, purpose: str) -> None:  # noqa: B027
        """Refuse unless each row has one answer."""

    def require_two_classes(self, flag: str) -> None:
        if len(self.classes) != 2:
            has = f"{len(self.classes)} classes" if self.classes else f"the task {self.name}"
            raise PairtuneError(
                f"{flag} draws a line between two classes, but this model has {has}. Leave it out."
            )

    def columns(self, outputs: np.ndarray, calibration: Calibration) -> dict[str, list]:
        """What `predict` adds to the user's rows."""
        return {"prediction": self.predictions(outputs, calibration)}

    def average(self, outputs: np.ndarray) -> np.ndarray:
        """(models, rows, outputs) -> the outputs of their ensemble."""
        return outputs.mean(axis=0)

    def calibrate(self, outputs: np.ndarray, dev: Pairs, metric: str) -> Calibration:
        return UNCALIBRATED

    def doubts(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """(rows,): how strongly the outputs dispute each label."""
        return np.abs(np.array(self.predictions(outputs)) - targets) / self.scale(targets)[1]

    def uncertainty(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        """(rows,) from 0 to 1: how much a label would tell the model."""
        return np.ones(len(outputs))

    def differences(self, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
        """How far two versions of a model disagree."""
        gaps = np.subtract(self.predictions(before), self.predictions(after))
        return {"largest_difference": float(np.abs(gaps).max())}

    # Scores

    def choose_metric(self, given: str | None) -> str:
        if given not in (None, *self.metric_names):
            raise PairtuneError(
                f"--metric is {given!r}, but {self.name} has {', '.join(self.metric_names)}."
            )
        return given or self.metric_names[0]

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
            for tally in self.tallies(outputs.astype(np.float64), pairs, 1, threshold):
                values |= tally.values()
        return values

    def facts(self, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> dict[str, Any]:
        """What is recorded beside the metrics."""
        return {}

    def right(
        self, outputs: np.ndarray, pairs: Pairs, threshold: float | None
    ) -> np.ndarray | None:
        """(rows,) bool, for a task with an accuracy: McNemar's test needs it."""
        return None

    @abstractmethod
    def blind_scores(self, pairs: Pairs) -> dict[str, float]:
        """The best that a model can do without reading the texts."""

    def blind_title(self, metric: str) -> str:
        return "always giving the mean"

    # The verdict and the report

    def warnings(self, split: Scored, metric: str) -> Iterator[str]:
        floor = np.nan_to_num(split.baselines[self.blind][metric])
        if len(split.pairs) > 1 and np.ptp(split.outputs) == 0:
            yield f"The model gives every row of {split.title} the same score. {TRY_AGAIN}"
        elif split.scores[metric] <= floor:
            yield f"The model's {metric} on {split.title} is no better than chance. {TRY_AGAIN}"

    def tables(self, split: Scored) -> list[Table]:
        return []

    def calibration_line(self, split: Scored, fitted: Calibration, applied: bool) -> str:
        return ""

    def charts(self, split: Scored, fitted: Calibration) -> list[Chart]:
        return []

    @abstractmethod
    def merits(self, split: Scored) -> tuple[str, np.ndarray, np.ndarray]:
        """For slicing by length and overlap: a title, rows, and how well each of them went."""

    @abstractmethod
    def mistakes(self, split: Scored) -> Mistakes: ...


def logistic(
    features: Any, classes: np.ndarray, count: int, freedom: float, weights: np.ndarray | None
) -> Linear:
    """Logistic regression with a row for each of `count` classes, even those that are absent."""
    # Imported here, since it takes about a second.
    from sklearn.linear_model import LogisticRegression

    fitted = Linear(np.zeros((count, features.shape[1])), np.full(count, -10.0))
    present: Sequence[int] = np.unique(classes).tolist()
    fitted.bias[present] = 0
    if len(present) > 1:
        # Stopping short of convergence does no harm, and scikit-learn 1.6 warns of newer SciPys.
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(C=freedom).fit(features, classes, weights)
        sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(len(present))
        fitted.weight[present] = sides[:, None] * model.coef_
        fitted.bias[present] = sides * model.intercept_
    return fitted
