"""Every metric, written as a formula over sums.

Rows (for ranking, queries) are dealt into blocks, and each block keeps a few sums. The total gives
the metric, and a weighted total gives it for a resample. So thousands of resamples cost one matrix
product, however many rows there are.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np

_MOST_AUC_CLASSES = 100

Values = dict[str, np.ndarray]
"""For each metric, its value on each of several resamples or queries."""
Scores = dict[str, Any]
"""Metrics by name, with their intervals. One that is undefined is NaN, or None once stored."""


@dataclass(frozen=True, eq=False)
class Tally:
    """The sums that some metrics are computed from, block by block, with their formula."""

    sums: np.ndarray
    """(blocks, columns)."""
    formula: Callable[[np.ndarray], Values]
    """Totals (resamples, columns) -> a (resamples,) array for each metric."""
    prior: np.ndarray | None = None
    """(rows, columns): imagined rows, some right and some wrong, that resamples take in lightly.
    Without them, five right answers out of five would give an interval of no width."""

    def read(self, totals: np.ndarray) -> Values:
        """The metrics for (resamples, columns) totals."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.formula(totals)

    def values(self) -> dict[str, float]:
        """The metrics over all the rows."""
        read = self.read(self.sums.sum(axis=0, keepdims=True))
        return {name: float(value[0]) for name, value in read.items()}

    def only(self, *names: str) -> "Tally":
        """The same sums, giving just these metrics."""

        def formula(totals: np.ndarray) -> Values:
            values = self.formula(totals)
            return {name: values[name] for name in names}

        return replace(self, formula=formula)


def deal(units: int, most_blocks: int) -> np.ndarray:
    """(units,): a block for each row or query, at random but the same on every call."""
    blocks = np.arange(units) % most_blocks
    return np.random.default_rng(0).permutation(blocks) if 1 < most_blocks < units else blocks


def _block_sums(blocks: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """(blocks, columns): each column summed within each block."""
    return np.stack([np.bincount(blocks, column, minlength=1) for column in columns], axis=1)


def means(blocks: np.ndarray, **columns: np.ndarray) -> Tally:
    """Metrics that are the mean of a value for each unit; units whose value is NaN are left out."""
    counted = ~np.isnan(next(iter(columns.values())))
    values = [np.where(counted, column, 0) for column in columns.values()]
    names = list(columns)

    def formula(totals: np.ndarray) -> Values:
        return {name: totals[:, at] / totals[:, 0] for at, name in enumerate(names, 1)}

    return Tally(_block_sums(blocks, counted, *values), formula)


def fractions(blocks: np.ndarray, columns: Values) -> Tally:
    """Means of values that lie between 0 and 1."""
    worst_and_best = np.array([[1] + [0] * len(columns), [1] + [1] * len(columns)])
    return replace(means(blocks, **columns), prior=worst_and_best)


def from_counts(totals: np.ndarray, positive: int | None) -> Values:
    """accuracy, f1, macro_f1 and mcc; with a positive class, its precision and recall too.

    `f1` is the positive class's, or else the macro average.

    totals: (resamples, 3 * classes): the rows that are right, labelled and predicted, by class
    """
    right, actual, guessed = np.split(totals, 3, axis=1)
    rows, seen = actual.sum(axis=1), actual + guessed
    f1 = np.where(seen > 0, 2 * right / seen, 0)
    macro = f1.sum(axis=1) / (seen > 0).sum(axis=1)
    spread = (rows**2 - (actual**2).sum(axis=1)) * (rows**2 - (guessed**2).sum(axis=1))
    covariance = right.sum(axis=1) * rows - (actual * guessed).sum(axis=1)
    values = {
        "accuracy": right.sum(axis=1) / rows,
        "f1": macro if positive is None else f1[:, positive],
        "macro_f1": macro,
        "mcc": np.where(spread > 0, covariance / np.sqrt(spread), 0),
    }
    if positive is not None:
        found, flagged = right[:, positive], guessed[:, positive]
        values["precision"] = np.where(flagged > 0, found / flagged, 0)
        values["recall"] = found / actual[:, positive]
    return values


def agreement(
    blocks: np.ndarray, truth: np.ndarray, guess: np.ndarray, classes: int, positive: int | None
) -> Tally:
    """The metrics of `from_counts`, for (rows,) true and predicted class numbers."""
    cells = (int(blocks.max(initial=0)) + 1) * classes

    def by_class(numbers: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(blocks * classes + numbers, weights, cells).reshape(-1, classes)

    sums = np.hstack([by_class(truth, truth == guess), by_class(truth), by_class(guess)])

    # A few classes stand for all: one imagined hit each, and one mix-up with the next.
    some = np.arange(2) if classes == 2 else np.union1d(truth, guess)[:_MOST_AUC_CLASSES]
    one_hot = (some[:, None] == np.arange(classes)).astype(float)
    hits = [one_hot, one_hot, one_hot]
    mix_ups = [np.zeros_like(one_hot), one_hot, np.roll(one_hot, 1, axis=0)]
    formula = partial(from_counts, positive=positive)
    return Tally(sums.astype(float), formula, np.block([hits, mix_ups]))


def _sum_below(values: np.ndarray, *weights: np.ndarray) -> list[np.ndarray]:
    """For each value, the weight of the smaller ones plus half the weight of the equal ones."""
    level = np.unique(values, return_inverse=True)[1]
    at_level = [np.bincount(level, each) for each in weights]
    return [(np.cumsum(each) - each / 2)[level] for each in at_level]


def auc(blocks: np.ndarray, truth: np.ndarray, scores: np.ndarray) -> Tally:
    """The area under the ROC curve: each class against the rest, averaged over those present.

    scores: (rows, classes). Resamples follow DeLong: a row keeps the share of the other side
    that it beats, so nothing is sorted again.
    """
    present = np.unique(truth)
    if not 2 <= len(present) <= _MOST_AUC_CLASSES:
        return means(blocks, auc=np.full(len(truth), np.nan))
    sums, halves = [], []
    if scores.shape[1] == 2:  # Both classes have the same area.
        present = present[-1:]
    for each in present:
        inside = truth == each
        ours, others = _sum_below(scores[:, each], inside, ~inside)
        beaten = np.where(inside, others / (~inside).sum(), 1 - ours / inside.sum())
        halves.append(beaten[inside].mean() / 2)
        share = beaten - halves[-1]
        sums.append(_block_sums(blocks, inside, ~inside, share * inside, share * ~inside))

    def formula(totals: np.ndarray) -> Values:
        # (resamples, classes, count or share, inside or outside)
        sides = totals.reshape(len(totals), -1, 2, 2)
        return {"auc": (sides[:, :, 1] / sides[:, :, 0]).sum(axis=2).mean(axis=1).clip(0, 1)}

    # An imagined row is half on each side.
    prior = [[[1, 1, beaten - half, beaten - half] for half in halves] for beaten in (0, 1)]
    return Tally(np.hstack(sums), formula, np.reshape(prior, (2, -1)) / 2)


def correlation(blocks: np.ndarray, name: str, x: np.ndarray, y: np.ndarray) -> Tally:
    """pearson or spearman. Resamples add up each row's influence, on Fisher's z scale."""
    ones = np.ones(len(x))
    if len(x) < 2 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return means(blocks, **{name: ones * np.nan})
    if name == "spearman":
        x, y = (_sum_below(each, ones)[0] for each in (x, y))
    zx, zy = (x - x.mean()) / x.std(), (y - y.mean()) / y.std()
    r = float(np.clip(np.mean(zx * zy), -1, 1))
    influence = zx * zy - r / 2 * (zx**2 + zy**2)
    if name == "spearman":
        # A row also shifts the rank of every row above it.
        influence -= _sum_below(x, zy - r * zx)[0] / x.std()
        influence -= _sum_below(y, zx - r * zy)[0] / y.std()

    def formula(totals: np.ndarray) -> Values:
        value, shift = totals[:, 1] / totals[:, 0], totals[:, 2] / totals[:, 0]
        moved = np.tanh(np.arctanh(value) + shift / (1 - value**2))
        return {name: np.where(np.abs(value) < 1 - 1e-9, moved, value)}

    return Tally(_block_sums(blocks, ones, ones * r, influence - influence.mean()), formula)


def per_query(groups: np.ndarray, gains: np.ndarray, scores: np.ndarray) -> Values:
    """Each query's ranking metrics; NaN for one that has no right answer.

    groups: (rows,) query numbers from 0, without gaps
    gains:  (rows,) above 0 for a right answer; only nDCG tells the grades apart
    scores: (rows,); -inf for a right answer that was not retrieved, and so has no rank

    Row order never settles a tie. MAP and nDCG treat ties as scikit-learn does, and MRR puts a
    right answer after the wrong ones that it ties with.
    """
    order = np.lexsort((gains, -scores, groups))
    query, gain, score = groups[order], gains[order], scores[order]
    answers = np.bincount(query, gain > 0)
    gain = np.where(np.isneginf(score), 0, gain)
    right = gain > 0
    query_start = np.searchsorted(query, query)
    rank = np.arange(len(query)) - query_start + 1
    # Rows of one query with equal scores share a number in `tie`.
    tie = np.cumsum((rank == 1) | (score != np.roll(score, 1))) - 1
    tie_end = np.searchsorted(tie, tie, side="right") - 1
    # The right answers down to each row, within its query.
    found = np.cumsum(right)
    found = found - (found - right)[query_start]
    precision = (found / rank)[tie_end]
    discount, in_top = 1 / np.log2(rank + 1), rank <= 10
    best_gain = gains[np.lexsort((-gains, groups))]

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(query, values)

    def shared(values: np.ndarray) -> np.ndarray:
        return (np.bincount(tie, values) / np.bincount(tie))[tie]

    gained, ideal = shared(gain) * discount, best_gain * discount
    with np.errstate(divide="ignore", invalid="ignore"):
        return {
            "map": total(precision * right) / answers,
            "mrr": np.where(answers > 0, total((right & (found == 1)) / rank), np.nan),
            "ndcg": total(gained) / total(ideal),
            "ndcg_at_10": total(gained * in_top) / total(ideal * in_top),
            "recall_at_10": total(shared(right) * in_top) / answers,
        }


def wilson(share: float, rows: int) -> list[float]:
    """Wilson's 95% interval for a proportion."""
    z2 = NormalDist().inv_cdf(0.975) ** 2 / rows
    middle, reach = share + z2 / 2, (z2 * share * (1 - share) + z2**2 / 4) ** 0.5
    low, high = (middle - reach) / (1 + z2), (middle + reach) / (1 + z2)
    return [min(max(low, 0.0), share), max(min(high, 1.0), share)]


def figure(metric: str, value: float | None) -> str:
    """A value as every table shows it; a dash if it is undefined."""
    if value is None or not math.isfinite(value):
        return "-"
    if metric == "loss" and not 0.001 <= value < 100:
        return f"{value:.4g}"
    return f"{value:.4f}"
