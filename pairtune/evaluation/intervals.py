"""Confidence intervals: how far a score could move on other rows of the same kind."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import Scores, Tally, Values, wilson

BLOCKS = 1000
"""Up to this many rows or queries are resampled one by one, and more in random blocks."""
_RESAMPLES, _AT_ONCE = 2000, 250


def resample(
    tallies: Sequence[Tally],
) -> list[Values]:
    """Each tally's metrics over bootstrap resamples, which are the same for all the tallies."""
    rng, blocks = np.random.default_rng(0), len(tallies[0].sums)
    batches: list[list[Values]] = [[] for _ in tallies]
    for _ in range(_RESAMPLES // _AT_ONCE):
        counts = _draw_counts(rng, blocks)
        for tally, found in zip(tallies, batches, strict=True):
            totals = counts @ tally.sums
            if tally.prior is not None:
                # Half a row each, as in Jeffreys' prior, and no more than two rows in all.
                weight = min(0.5, 2 / len(tally.prior))
                totals += rng.gamma(weight, size=(_AT_ONCE, len(tally.prior))) @ tally.prior
            found.append(tally.read(totals))
    return [_joined(found) for found in batches]


def _draw_counts(rng: np.random.Generator, blocks: int) -> np.ndarray:
    """(resamples, blocks): how often each resample draws each block."""
    picks = rng.integers(blocks, size=(_AT_ONCE, blocks))
    return np.array([np.bincount(row, minlength=blocks) for row in picks], dtype=float)


def _joined(batches: list[Values]) -> Values:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def percentiles(draws: np.ndarray, value: float, blocks: int, alpha: float = 0.05) -> list[float]:
    """The interval of `value`: the middle 1 - alpha of its resampled `draws`.

    It is widened as a t interval is, since few blocks understate the spread.
    """
    draws = draws[np.isfinite(draws)]
    if blocks < 2 or not len(draws):
        return [value, value]
    tail = special.ndtr(special.stdtrit(blocks - 1, alpha / 2) * np.sqrt(blocks / (blocks - 1)))
    low, high = np.quantile(draws, [tail, 1 - tail]).tolist()
    return [min(low, value), max(high, value)]


def scores_with_intervals(
    task: Task, outputs: np.ndarray, pairs: Pairs, threshold: float | None = None
) -> Scores:
    """Each metric, and its 95% `METRIC_interval` where the rows are enough to give one."""
    values = task.metrics(outputs, pairs, threshold)
    draws: Values = {}
    if np.isfinite(outputs).all():
        tallies = task.tallies(outputs.astype(np.float64), pairs, BLOCKS, threshold)
        for resampled in resample(tallies):
            draws |= resampled
    scores: Scores = {}
    for name, value in values.items():
        scores[name] = value
        if name == "accuracy" and draws and task.head.picks_class:
            scores["accuracy_interval"] = wilson(value, len(pairs))
        elif np.isfinite(value):
            low, high = percentiles(draws[name], value, len(tallies[0].sums))
            if high - low > 1e-12:
                scores[f"{name}_interval"] = [low, high]
    return scores
