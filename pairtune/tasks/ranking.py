"""Ordering the candidates of each query, by one logit for each row."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pairtune.data.labels import LabelKind, known_positive, label_number, order_labels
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
    logistic,
    worst,
)
from pairtune.tasks.metrics import Tally
from pairtune.tasks.targets import balanced, class_numbers, listed, named_positive, numbers
from pairtune.utils.charts import Chart, categories, scale
from pairtune.utils.errors import PairtuneError

if TYPE_CHECKING:
    from torch import Tensor

_MOST_GRADES = 20


class Ranking(Task):
    name = "ranking"
    kind = LabelKind(scale=False, by_query=True)
    metric_names = ("map", "mrr", "ndcg", "loss")
    epoch_metrics = ("map", "mrr")
    blind = "random_order"
    head = Head(
        ("score",),
        "one logit; the higher it is, the better the second text answers the first",
        readout=".sigmoid()",
        activation="activation.Sigmoid",
        pipeline="text-ranking",
        cosine=10.0,
    )

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        labels = order_labels(pairs.labels)
        best = named_positive(labels, positive)
        if len(labels) != 2:
            numbers(pairs, "ranking with more than two grades")
            # Of a continuous scale, only the two ends.
            return cls(labels if len(labels) <= _MOST_GRADES else (labels[0], labels[-1]))
        if (best := best or known_positive(labels)) is None:
            raise PairtuneError(
                f"{pairs.source} has the labels {listed(labels)}, and nothing says which marks a "
                "right answer. Name it with --positive_label."
            )
        return cls(tuple(sorted(labels, key=lambda label: label == best)), best)

    def check_scoring(self, pairs: Pairs) -> None:
        if not self._gains(pairs).any():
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

    def head_order(self, other: Task) -> list[int] | None:
        return [0] if isinstance(other, Ranking) else None

    def _gains(self, pairs: Pairs) -> np.ndarray:
        """0 for a wrong answer, and 1 for the best grade that training saw."""
        low, high = label_number(self.labels[0]), label_number(self.labels[-1])
        if low is None or high is None or low >= high:
            return class_numbers(pairs, self.labels) / (len(self.labels) - 1)
        # Beside grades above zero, a negative one is as wrong as zero is.
        low = 0 if low < 0 < high else low
        return np.maximum(numbers(pairs, self.name) - low, 0) / (high - low)

    def targets(self, pairs: Pairs) -> np.ndarray:
        return np.minimum(self._gains(pairs), 1)

    def row_weights(self, targets: np.ndarray) -> np.ndarray:
        return balanced(targets > 0)

    def loss(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs[:, 0].float(), targets, reduction="none")

    def hits(self, outputs: "Tensor", targets: "Tensor") -> "Tensor":
        return ((outputs[:, 0] > 0) == (targets >= 0.5)).float()

    def fit_linear(
        self, features: Any, targets: np.ndarray, freedom: float, weights: np.ndarray | None = None
    ) -> Linear:
        two = logistic(features, (targets > 0).astype(np.int64), 2, freedom, weights)
        return Linear(np.diff(two.weight, axis=0), np.diff(two.bias))

    def predictions(self, outputs: np.ndarray, calibration: Calibration = UNCALIBRATED) -> list:
        return np.exp(-np.logaddexp(0, -np.asarray(outputs[:, 0], np.float64))).tolist()

    def uncertainty(self, outputs: np.ndarray, calibration: Calibration) -> np.ndarray:
        return 1 - np.abs(2 * np.array(self.predictions(outputs)) - 1)

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        gains, score, groups = self._gains(pairs), outputs[:, 0], pairs.groups
        blocks = metrics.deal(int(groups.max()) + 1, most_blocks)
        losses = np.logaddexp(0, score) - score * np.minimum(gains, 1)
        return [
            metrics.fractions(blocks, metrics.per_query(groups, gains, score)),
            metrics.means(blocks[groups], loss=losses),
        ]

    def facts(self, outputs: np.ndarray, pairs: Pairs, threshold: float | None) -> dict[str, Any]:
        answers = np.bincount(pairs.groups, self._gains(pairs))
        return {"queries": len(answers), "queries_without_answer": int((answers == 0).sum())}

    def blind_scores(self, pairs: Pairs) -> dict[str, float]:
        share = (self.targets(pairs).sum() + 0.5) / (len(pairs) + 1)
        shape = min(20, 1 + 30_000 // len(pairs)), len(pairs), 1
        orders = np.random.default_rng(0).normal(np.log(share / (1 - share)), 1e-6, shape)
        tries = [self.metrics(order, pairs) for order in orders]
        return {name: float(np.mean([each[name] for each in tries])) for name in tries[0]}

    def blind_title(self, metric: str) -> str:
        return "a random order"

    def _by_query(self, split: Scored) -> metrics.Values:
        return metrics.per_query(split.pairs.groups, self._gains(split.pairs), split.outputs[:, 0])

    def charts(self, split: Scored, fitted: Calibration) -> list[Chart]:
        reciprocal = self._by_query(split)["mrr"]
        ranks = np.round(1 / reciprocal[np.isfinite(reciprocal)])
        shares = np.histogram(ranks, [1, 2, 3, 4, 5, 6, 11, np.inf])[0] / max(len(ranks), 1)
        chart = Chart(
            "Rank of the first right answer",
            categories("rank", ["1", "2", "3", "4", "5", "6–10", "11+"]),
            scale("share of queries", [0], shares),
            f"Over the queries that have a right answer: {len(ranks):,}.",
        )
        chart.draw("bars", "first", np.arange(len(shares)), shares)
        return [chart]

    def merits(self, split: Scored) -> tuple[str, np.ndarray, np.ndarray]:
        """A query is described by its best answer."""
        rows, values = _firsts(split.pairs.groups, -split.truth), self._by_query(split)["map"]
        return "MAP", rows[np.isfinite(values)], values[np.isfinite(values)]

    def mistakes(self, split: Scored) -> Mistakes:
        pairs, scores, right = split.pairs, split.outputs[:, 0], split.truth > 0
        answer, rival = (_firsts(pairs.groups, -scores, last) for last in (~right, right))
        lead = scores[rival] - scores[answer]
        what = f"Queries of {split.name} with a wrong answer put first"
        failed, caption = worst(
            np.flatnonzero(right[answer] & ~right[rival] & (lead >= 0)), lead, what
        )
        ranks = 1 + np.bincount(pairs.groups, ~right & (scores >= scores[answer][pairs.groups]))
        sizes, candidates = np.bincount(pairs.groups), pairs.text_b or pairs.text_a
        rows = []
        for query in failed:
            texts = {
                "query": pairs.text_a[answer[query]],
                "first": candidates[rival[query]],
                "right": candidates[answer[query]],
            }
            ranked = f"{ranks[query]:.0f} of {sizes[query]}"
            rows.append(Mistake.of(pairs, answer[query], texts, ranked=ranked))
        return Mistakes("Most confident mistakes", caption, rows)


def _firsts(groups: np.ndarray, *keys: np.ndarray) -> np.ndarray:
    """Each query's first row when sorted by the keys, of which the last counts most."""
    order = np.lexsort((*keys, groups))
    return order[np.unique(groups[order], return_index=True)[1]]
