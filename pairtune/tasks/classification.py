"""One class for each row."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pairtune.data.labels import LabelKind, label_number, order_labels, positive_label
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import text_keys
from pairtune.tasks import calibration as calibrating
from pairtune.tasks import decisions, metrics
from pairtune.tasks.base import (
    TRY_AGAIN,
    UNCALIBRATED,
    Calibration,
    Head,
    Linear,
    Mistake,
    Mistakes,
    Scored,
    Table,
    Task,
    logistic,
    worst,
)
from pairtune.tasks.metrics import Tally, figure
from pairtune.tasks.targets import balanced, class_key, class_numbers, listed, named_positive
from pairtune.utils.charts import Chart
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import advise
from pairtune.utils.wording import excerpt, printable

if TYPE_CHECKING:
    from torch import Tensor

_LOPSIDED = 0.8
"""When the commonest class has this share of the rows, accuracy says little."""
_MOST_IN_MATRIX, _MOST_LISTED = 12, 30


@dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    kind = LabelKind(scale=False)
    metric_names = ("accuracy", "f1", "macro_f1", "mcc", "auc", "loss")
    epoch_metrics = ("accuracy", "f1")
    blind = "commonest_label"

    def __post_init__(self) -> None:
        if len(self.labels) == 2 and self.positive not in self.labels:
            object.__setattr__(self, "positive", positive_label(self.labels))

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        found = [label for label in dict.fromkeys(pairs.labels) if label is not None]
        too_many = len(found) > MAX_CLASSES
        if too_many or len(found) > max(50, 0.8 * len(pairs)):
            why = f"the limit is {MAX_CLASSES:,}" if too_many else "nearly every row has its own"
            raise PairtuneError(
                f"{pairs.source} has {len(found):,} classes in {len(pairs):,} rows "
                f"({listed(found, 3)}), and {why}. Pass --label_column if this is the wrong "
                "column, or --task regression if the labels are scores."
            )
        labels = order_labels(found)
        return cls(labels, named_positive(labels, positive))

    def announce(self, train: Pairs) -> Iterator[str]:
        yield f"Task: classification, with {len(self.labels):,} classes: {listed(self.labels)}."
        numeric = None not in map(label_number, self.labels)
        if numeric and len(self.labels) >= 4:
            yield "Hint: if these whole numbers are ratings on a scale, pass --task regression."
        if train.text_b is not None and (numeric or len(self.labels) == 2):
            per_query = len(train) / len(
                np.unique(train.groups if train.queries else text_keys(train)[0])
            )
            if per_query >= (4 if train.queries is None else 2):
                yield (
                    f"Hint: rows come in groups of about {per_query:.0f} with the same query. "
                    "To order the candidates of each query, pass --task ranking."
                )

    @cached_property
    def head(self) -> Head:
        meaning = "one logit for each label; their softmax gives the probabilities"
        return Head(self.labels, meaning, "single_label_classification", ".softmax(-1)")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    @property
    def _yes(self) -> int | None:
        """The positive class's number."""
        return None if self.positive is None else self.labels.index(self.positive)

    def head_order(self, other: Task) -> list[int] | None:
        theirs, ours = ([*map(class_key, each.classes)] for each in (other, self))
        if sorted(theirs) != sorted(ours) or len(set(ours)) < len(ours):
            return None
        return [theirs.index(key) for key in ours]

    def from_outputs_of(self, other: Task, model: str) -> np.ndarray:
        if other.classes == self.classes:
            return np.eye(self.outputs)
        if order := self.head_order(other):
            return np.eye(self.outputs)[:, order]
        if other.classes:
            raise PairtuneError(
                f"{model} has the classes {listed(other.labels)}, which do not pair off with "
                f"{listed(self.labels)}. Name them alike in id2label, in each config.json."
            )
        if self._yes is None or other.kind.scale:
            raise PairtuneError(
                f"{model} gives one score, which cannot choose among {listed(self.labels)}. "
                "Pass --task regression or --task ranking."
            )
        return np.eye(2)[[self._yes]]

    def as_score(self, model: str) -> np.ndarray:
        if self._yes is None:
            raise PairtuneError(
                f"{model} has {self.outputs} classes, and gives no one score for a pair. Choose a "
                "model with one output or two classes, or leave out any --task."
            )
        return np.where(np.arange(2) == self._yes, 1.0, -1.0)[:, None]

    def targets(self, pairs: Pairs) -> np.ndarray:
        return class_numbers(pairs, self.labels).astype(np.int64)

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return balanced(targets if targets.ndim == 1 else targets.argmax(axis=1))

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        """`targets` is (rows,) class numbers, or (rows, classes) probabilities."""
        from torch.nn.functional import cross_entropy

        wanted = targets.long() if targets.ndim == 1 else targets
        return cross_entropy(outputs.float(), wanted, reduction="none")

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return (outputs.argmax(1) == (targets if targets.ndim == 1 else targets.argmax(1))).float()

    def soft_targets(self, outputs: np.ndarray, temperature: float | None) -> np.ndarray:
        return self.probabilities(outputs, temperature)

    def softened(self, targets: np.ndarray) -> np.ndarray:
        return np.eye(self.outputs)[targets]

    def fit_linear(
        self, features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None = None
    ) -> Linear:
        return logistic(features, targets.astype(np.int64), self.outputs, freedom, weights)

    def probabilities(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        return calibrating.softmax(outputs, temperature)

    def _decide(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        """The number of each row's predicted class."""
        if calibration.threshold is None or (yes := self._yes) is None:
            return outputs.argmax(axis=1)
        chance = self.probabilities(outputs, calibration.temperature)[:, yes]
        return np.where(chance >= calibration.threshold, yes, 1 - yes)

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return [self.labels[each] for each in self._decide(outputs, calibration).tolist()]

    def scores(self, outputs: np.ndarray, temperature: float | None = None) -> np.ndarray:
        return self.probabilities(outputs, temperature)[:, self._yes]

    def columns(self, outputs: np.ndarray, calibration: Calibration) -> dict[str, list]:
        chances = self.probabilities(outputs, calibration.temperature).T.tolist()
        named = zip((f"probability_{label}" for label in self.labels), chances, strict=True)
        return super().columns(outputs, calibration) | dict(named)

    def average(self, outputs: np.ndarray) -> np.ndarray:
        """The logarithm of the mean probabilities."""
        logs = outputs - np.logaddexp.reduce(outputs, axis=2, keepdims=True)
        return np.logaddexp.reduce(logs, axis=0) - np.float32(np.log(len(outputs)))

    def calibrate(self, outputs: np.ndarray, dev: Pairs, metric: str) -> Calibration:
        return calibrating.fit_calibration(outputs, self.targets(dev), self._yes, metric)

    def doubts(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return 1 - self.probabilities(outputs)[np.arange(len(targets)), targets]

    def uncertainty(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        if (line := calibration.threshold) is not None:
            chances = self.scores(outputs, calibration.temperature)
            yes, no = chances * (1 - line), (1 - chances) * line
            return 1 - np.abs(yes - no) / np.maximum(yes + no, 1e-300)
        *_, second, first = np.sort(self.probabilities(outputs), axis=1).T
        return 1 - (first - second)

    def differences(self, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
        gaps = self.probabilities(before) - self.probabilities(after)
        return {
            "largest_difference": float(np.abs(gaps).max()),
            "agreement": float((before.argmax(axis=1) == after.argmax(axis=1)).mean()),
        }

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = self.targets(pairs), self._decide(outputs, Calibration(None, threshold))
        blocks, logs = metrics.deal(len(truth), most_blocks), metrics.log_softmax(outputs)
        # Margins keep apart the confident rows whose probabilities all round to 1.
        scores = outputs - outputs[:, ::-1] if self.outputs == 2 else logs
        return [
            metrics.agreement(blocks, truth, guess, self.outputs, self._yes),
            metrics.auc(blocks, truth, scores),
            metrics.means(blocks, loss=-logs[np.arange(len(truth)), truth]),
        ]

    def facts(self, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> dict[str, Any]:
        if not np.isfinite(outputs).all():
            return {}
        truth = self.targets(pairs)
        facts = {
            "calibration_error": calibrating.calibration_error(self.probabilities(outputs), truth)
        }
        if self._yes is not None:
            guess = self._decide(outputs, Calibration(None, threshold))
            facts |= decisions.precision_and_recall(guess == self._yes, truth == self._yes)
        return facts if threshold is None else facts | {"threshold": threshold}

    def right(self, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> np.ndarray:
        return self._decide(outputs, Calibration(None, threshold)) == self.targets(pairs)

    def blind_scores(self, pairs: Pairs) -> dict[str, float]:
        # These rows' own shares: train's commonest label could do worse here than chance.
        logs = np.log(np.bincount(self.targets(pairs), minlength=self.outputs) + 0.5)
        outputs = np.broadcast_to(logs, (len(pairs), self.outputs))
        scores = self.metrics(outputs, pairs)
        if self._yes is not None:
            scores["f1"] = self.metrics(outputs, pairs, threshold=0.0)["f1"]
        return scores

    def blind_title(self, metric: str) -> str:
        positive = metric == "f1" and self._yes is not None
        return f"always giving the {'positive' if positive else 'commonest'} label"

    def _guess(self, split: Scored) -> np.ndarray:
        return self._decide(split.outputs, Calibration(None, split.threshold))

    def _counts(self, split: Scored) -> np.ndarray:
        """(3, classes): rows that are right, that have each label, and that are given it."""
        truth, guess = split.truth, self._guess(split)
        columns = (truth[truth == guess], truth, guess)
        return np.stack([np.bincount(each, minlength=self.outputs) for each in columns])

    def warnings(self, split: Scored, metric: str) -> Iterator[str]:
        right, actual, guessed = self._counts(split)
        if np.count_nonzero(actual) < 2:
            yield f"There is only one class in {split.title}, so its scores say little."
            return
        if (value := split.scores[metric]) <= (floor := split.baselines[self.blind][metric]):
            yield (
                f"The model is no better than {self.blind_title(metric)}: {metric} on "
                f"{split.title} is {figure(metric, value)} against {figure(metric, floor)}. "
                f"{TRY_AGAIN}"
            )
        if np.count_nonzero(guessed) == 1:
            label = listed([self.labels[guessed.argmax()]])
            yield f"The model predicts one class, {label}, for every row of {split.title}."
        elif len(missed := np.flatnonzero((actual > 0) & (guessed == 0))):
            yield (
                f"The model never predicts {listed(self.labels[each] for each in missed)}, the "
                f"label of {actual[missed].sum():,} of the rows of {split.title}. Add such rows "
                "to train." + advise(" Or try {}.", "--class_weights balanced")
            )
        if metric == "accuracy" and actual.max() >= _LOPSIDED * actual.sum():
            recalls = np.where(actual > 0, right / np.maximum(actual, 1), np.inf)
            yield (
                f"Accuracy may mislead: {actual.max() / actual.sum():.0%} of {split.title} is one "
                f"class, and the model finds {recalls.min():.0%} of "
                f"{listed([self.labels[recalls.argmin()]])}. Judge by macro_f1."
                + advise(" Try {}.", "--class_weights balanced", "--metric macro_f1", joint=" ")
            )

    def tables(self, split: Scored) -> list[Table]:
        names = [printable(excerpt(label, 30)) for label in self.labels]
        return [self._by_class(split, names), self._confusion(split, names)]

    def _by_class(self, split: Scored, names: list[str]) -> Table:
        right, actual, guessed = self._counts(split)
        with np.errstate(invalid="ignore"):
            scores = np.transpose([right / guessed, right / actual, 2 * right / (actual + guessed)])
        shown, title = list(range(self.outputs)), "class"
        if self.outputs > _MOST_LISTED:
            shown = sorted(np.flatnonzero(actual).tolist(), key=lambda at: scores[at, 2])[
                :_MOST_LISTED
            ]
            title = f"the {len(shown)} weakest classes"
        rows = [
            [names[at], f"{actual[at]:,}", *(figure("f1", value) for value in scores[at])]
            for at in shown
        ]
        return Table("By class", [[title, "rows", "precision", "recall", "f1"], *rows])

    def _confusion(self, split: Scored, names: list[str]) -> Table:
        cells, size = split.truth * self.outputs + self._guess(split), self.outputs
        if size > _MOST_IN_MATRIX:
            wrong, counts = np.unique(cells[cells // size != cells % size], return_counts=True)
            rows = [
                [names[wrong[at] // size], names[wrong[at] % size], f"{counts[at]:,}"]
                for at in np.argsort(-counts, kind="stable")[:_MOST_IN_MATRIX]
            ]
            title = "Confusion matrix: the commonest mix-ups"
            return Table(title, [["true", "predicted", "rows"], *rows])
        matrix = np.bincount(cells, minlength=size**2).reshape(size, size)
        rows = [[names[at], *(f"{cell:,}" for cell in matrix[at])] for at in range(size)]
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        return Table("Confusion matrix", [["true \\ predicted", *names], *rows], shares.tolist())

    def calibration_line(self, split: Scored, fitted: Calibration, applied: bool) -> str:
        return calibrating.describe(split, fitted, applied)

    def charts(self, split: Scored, fitted: Calibration) -> list[Chart]:
        charts = [calibrating.reliability_chart(split, fitted.temperature)]
        if self._yes is not None and (truth := split.truth == self._yes).any():
            line = 0.5 if split.threshold is None else split.threshold
            charts.insert(0, decisions.chart(self.scores(split.outputs), truth, line))
        return charts

    def merits(self, split: Scored) -> tuple[str, np.ndarray, np.ndarray]:
        return "Accuracy", np.arange(len(split.pairs)), self._guess(split) == split.truth

    def mistakes(self, split: Scored) -> Mistakes:
        guess, confidence = self._guess(split), self.probabilities(split.outputs).max(axis=1)
        what = f"Rows of {split.name} that the model gets wrong"
        wrong, caption = worst(np.flatnonzero(split.truth != guess), confidence, what)
        rows = [
            Mistake.of(
                split.pairs,
                row,
                label=self.labels[split.truth[row]],
                predicted=self.labels[guess[row]],
                confidence=f"{confidence[row]:.3f}",
            )
            for row in wrong
        ]
        hint = " Where a model is sure and disagrees, check the label too." * bool(rows)
        return Mistakes("Most confident mistakes", caption + hint, rows)
