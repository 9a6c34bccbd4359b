"""Classification: one class for each row."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from pairtune.data.labels import (
    ONE_CLASS,
    class_of,
    label_number,
    label_words,
    order_labels,
    positive_label,
)
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import text_keys
from pairtune.data.soft_labels import likeliest
from pairtune.tasks import metrics
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task, row_losses
from pairtune.tasks.head import Head, log_softmax
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import balanced, class_numbers, listed, named_positive
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor

_ONE_WAY = re.compile(r"entail(s|ed|ment)?|support(s|ed)?|relevant")
_PROVEN = re.compile(f"{_ONE_WAY.pattern}|yes|true")
_DISPROVEN = re.compile(r"contradict(s|ed|ion)?|refute[sd]?")
_OVERLAP_WORTH = 8.0
"""In log-odds: what a window gains by holding all of the other text's words."""
_PLAIN_NO = -4.0
"""Windows with lower log-odds than this are told apart by their words alone."""


class CrossEntropyTask(Task):
    """What classification and tagging share: a softmax over classes, and its loss.

    Targets are (rows,) class numbers, or (rows, classes) soft labels, such as a teacher's.
    """

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return balanced(targets if targets.ndim == 1 else targets.argmax(axis=1))

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import cross_entropy

        wanted = targets.long() if targets.ndim == 1 else targets
        return cross_entropy(outputs.float(), wanted, reduction="none")

    def correct(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        wanted = targets if targets.ndim == 1 else targets.argmax(1)
        return (outputs.argmax(1) == wanted).float()

    @property
    def positive_index(self) -> int | None:
        """The positive class's place among the outputs."""
        return None if self.positive is None else self.labels.index(self.positive)


@dataclass(frozen=True)
class Classification(CrossEntropyTask):
    """Each row has one of a fixed set of labels."""

    name = "classification"
    kind = ONE_CLASS
    metric_names = ("accuracy", "f1", "macro_f1", "mcc", "auc", "loss")
    epoch_metrics = ("accuracy", "f1")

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
        never_likeliest = [name for name in pairs.soft_classes if class_of(name, found) is None]
        labels = order_labels(found + never_likeliest)
        return cls(labels, named_positive(labels, positive))

    def announce(self, train: Pairs) -> Iterator[str]:
        yield f"Task: classification, with {len(self.labels):,} classes: {listed(self.labels)}."
        if train.soft_labels:
            yield "Soft labels: it learns the probabilities, and is scored on the likeliest class."
            return
        numeric = None not in map(label_number, self.labels)
        if numeric and len(self.labels) >= 4:
            yield "Hint: if these whole numbers are ratings on a scale, pass --task regression."
        if train.text_b is None or not (numeric or len(self.labels) == 2):
            return
        queries = train.groups if train.queries else text_keys(train)[0]
        rows_per_query = len(train) / len(np.unique(queries))
        if rows_per_query >= (4 if train.queries is None else 2):
            yield (
                f"Hint: rows come in groups of about {rows_per_query:.0f} with the same query. "
                "To order the candidates of each query, pass --task ranking."
            )

    @cached_property
    def head(self) -> Head:
        meaning = "one logit for each label; their softmax gives the probabilities"
        return Head(self.labels, meaning, "softmax", problem_type="single_label_classification")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.labels

    def targets(self, pairs: Pairs) -> np.ndarray:
        return class_numbers(pairs, self.labels).astype(np.int64)

    def training_targets(self, pairs: Pairs) -> np.ndarray:
        """With soft labels, (rows, classes) probabilities."""
        classes = self.targets(pairs)
        if not pairs.soft_classes:
            return classes
        places = {name: class_of(name, self.labels) for name in pairs.soft_classes}
        probabilities = np.zeros((len(pairs), self.outputs))
        for row, soft in enumerate(pairs.soft_labels or ()):
            # A row whose label has been changed, as a mined negative's has, goes by that alone.
            if soft and places[likeliest(soft)] == classes[row]:
                for name, probability in soft.items():
                    probabilities[row, places[name]] += probability
            else:
                probabilities[row, classes[row]] = 1
        return probabilities

    def decide(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        """(rows,): the number of each row's predicted class."""
        positive = self.positive_index
        if calibration.threshold is None or positive is None:
            return outputs.argmax(axis=1)
        flagged = self.scores(outputs, calibration.temperature) >= calibration.threshold
        return np.where(flagged, positive, 1 - positive)

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return [self.labels[number] for number in self.decide(outputs, calibration).tolist()]

    def window_strength(self, outputs: np.ndarray, overlap: np.ndarray) -> np.ndarray:
        """The odds of yes or of entailment; with no such class, the confidence."""
        if self._yes_index is None:
            return log_softmax(outputs).max(axis=1) + _OVERLAP_WORTH * overlap
        return np.logaddexp(self.window_agreement(outputs), _PLAIN_NO) + _OVERLAP_WORTH * overlap

    def window_agreement(self, outputs: np.ndarray) -> np.ndarray:
        """The log-odds of yes or of entailment."""
        logs, yes = log_softmax(outputs), self._yes_index
        if yes is None:
            return super().window_agreement(outputs)
        return logs[:, yes] - np.logaddexp.reduce(np.delete(logs, yes, axis=1), axis=1)

    def off_topic(self, outputs: np.ndarray) -> np.ndarray:
        """Neutral takes the lead from contradiction, by changing places with it.

        SNLI taught models that two captions of different scenes contradict each other.
        """
        yes, no = self._yes_index, self._index_named(_DISPROVEN)
        if self.outputs != 3 or yes is None or no is None:
            return outputs
        (neutral,) = {0, 1, 2} - {yes, no}
        mended = outputs.copy()
        mended[:, [no, neutral]] = np.sort(outputs[:, [no, neutral]], axis=1)
        return mended

    @property
    def is_one_way(self) -> bool:
        return self._index_named(_ONE_WAY) is not None

    @cached_property
    def _yes_index(self) -> int | None:
        """The class that one window can prove for a whole text."""
        return self._index_named(_PROVEN) if self.positive_index is None else self.positive_index

    def _index_named(self, names: re.Pattern[str]) -> int | None:
        """The place of the one class that has such a name."""
        named = [label for label in self.labels if names.fullmatch(label_words(label))]
        return self.labels.index(named[0]) if len(named) == 1 else None

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, guess = self.targets(pairs), self.decide(outputs, Calibration(None, threshold))
        blocks, logs = metrics.deal(len(truth), most_blocks), log_softmax(outputs)
        # Margins keep apart the confident rows whose probabilities all round to 1.
        scores = outputs - outputs[:, ::-1] if self.outputs == 2 else logs
        if type(self).loss is Classification.loss:
            losses = -logs[np.arange(len(truth)), truth]
        else:
            losses = row_losses(self, outputs, pairs)
        return [
            metrics.agreement(blocks, truth, guess, self.outputs, self.positive_index),
            metrics.auc(blocks, truth, scores),
            metrics.means(blocks, loss=losses),
        ]
