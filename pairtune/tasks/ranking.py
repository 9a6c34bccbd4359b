"""Ranking: ordering the candidates of each query, by one logit for each row."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Self

import numpy as np

from pairtune.data.labels import BY_QUERY, known_positive, label_number, order_labels
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task, row_losses
from pairtune.tasks.head import Head
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import balanced, class_numbers, listed, named_positive, numbers
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

if TYPE_CHECKING:
    from torch import Tensor

_MOST_GRADES = 20


class Ranking(Task):
    """Each row has a grade of relevance to its query. The loss is logistic, on each row by itself.

    `ListLoss` has the other way to train it.
    """

    name = "ranking"
    kind = BY_QUERY
    metric_names = ("map", "mrr", "ndcg", "ndcg_at_10", "recall_at_10", "loss")
    epoch_metrics = ("map", "mrr")
    skill = "relevance"
    favours_base_model = True
    head = Head(
        ("score",),
        "one logit; the higher it is, the better the second text answers the first",
        "sigmoid",
        pipeline="text-ranking",
        cosine=10.0,
    )

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        labels = order_labels(pairs.labels)
        best = named_positive(labels, positive)
        if len(labels) != 2:
            numbers(pairs, "ranking with more than two grades")  # It refuses words.
            if len(labels) > _MOST_GRADES:  # Of a continuous scale, only the two ends are kept.
                return cls((labels[0], labels[-1]))
            return cls(labels)
        best = best or known_positive(labels)
        if best is None:
            raise PairtuneError(
                f"{pairs.source} has the labels {listed(labels)}, and nothing says which marks a "
                "right answer. Name it with --positive_label."
            )
        return cls(labels).with_positive(best)

    def check_scoring(self, pairs: Pairs) -> None:
        if not self.gains(pairs).any():
            raise PairtuneError(
                f"No query in {pairs.source} has a right answer, so a ranking cannot be scored "
                "there. Give a file that has some, or raise --max_rows."
            )
        if pairs.groups.max() + 1 == len(pairs):
            raise PairtuneError(
                f"Every query in {pairs.source} has just one row, so there is nothing to rank. "
                "Pass --query_column to name the column that groups the rows, or choose another "
                "--task."
            )

    def announce(self, train: Pairs) -> Iterator[str]:
        yield "Task: ranking, since each query has right and wrong answers (--task changes this)."

    def announce_model(self) -> None:
        self.tell_positive()

    def tell_positive(self, advice: str = "") -> None:
        if self.positive:
            super().tell_positive(advice)
            return
        logger.info(f"Positive label: {listed(self.labels[-1:])} ranks first.")
        known = known_positive(self.labels)
        if known not in (None, self.labels[-1]):
            logger.warning(
                f"This model ranks backwards. Train it again with --positive_label {known}."
            )

    def with_positive(self, label: str) -> Self:
        worst_to_best = tuple(sorted(self.labels, key=lambda each: each == label))
        return type(self)(worst_to_best, label)

    def check_teacher(self, teacher: Task, name: str) -> None:
        super().check_teacher(teacher, name)
        if isinstance(teacher, Ranking) and teacher.labels == self.labels[::-1]:
            raise PairtuneError(
                f"{name} ranks {self.labels[0]!r} first, and this run {self.labels[-1]!r}. Give "
                "both the same --positive_label."
            )

    def gains(self, pairs: Pairs) -> np.ndarray:
        """(rows,): 0 for a wrong answer, and 1 for the best grade that training saw."""
        low, high = label_number(self.labels[0]), label_number(self.labels[-1])
        if low is None or high is None or low >= high:
            return class_numbers(pairs, self.labels) / (len(self.labels) - 1)
        # Beside grades above zero, a negative one is as wrong as zero is.
        low = 0 if low < 0 < high else low
        return np.maximum(numbers(pairs, self.name) - low, 0) / (high - low)

    def targets(self, pairs: Pairs) -> np.ndarray:
        return np.minimum(self.gains(pairs), 1)

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return balanced(targets > 0)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[:, 0].float(), targets, reduction="none")

    def correct(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return ((outputs[:, 0] > 0) == (targets >= 0.5)).float()

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return self.scores(outputs).tolist()

    def usual_metric(self, pairs: Pairs | None = None) -> str:
        return "ndcg_at_10" if pairs and pairs.first_stage else super().usual_metric()

    def metric_for_heads(self, metric: str) -> str:
        return metric  # The loss would judge a ranker's scale, which does not matter.

    @property
    def is_one_way(self) -> bool:
        return True

    def per_query(self, outputs: np.ndarray, pairs: Pairs) -> metrics.Values:
        """Each query's metrics. A model cannot rank a passage that the search has missed."""
        scores = np.where(pairs.missed, -np.inf, outputs[:, 0])
        return metrics.per_query(pairs.groups, self.gains(pairs), scores)

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        gains, logits, queries = self.gains(pairs), outputs[:, 0], pairs.groups
        blocks = metrics.deal(int(queries.max()) + 1, most_blocks)
        if type(self).loss is Ranking.loss:
            losses = np.logaddexp(0, logits) - logits * np.minimum(gains, 1)
        else:
            losses = row_losses(self, outputs, pairs)
        return [
            metrics.fractions(blocks, self.per_query(outputs, pairs)),
            metrics.means(blocks[queries], loss=losses),
        ]
