"""Paired tests: whether two models differ on the same rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from pairtune.evaluation.intervals import percentiles, resample
from pairtune.tasks.metrics import Tally

_SWAPS, _AT_ONCE = 5000, 250


class Difference(NamedTuple):
    """The second model's score minus the first's."""

    difference: float
    interval: list[float]
    p_value: float


def mcnemar(first: np.ndarray, second: np.ndarray, alpha: float = 0.05) -> Difference:
    """McNemar's exact test of accuracy, with Bonett and Price's interval.

    first, second: (rows,) bool, whether each model is right
    """
    gained, lost, rows = int((second & ~first).sum()), int((first & ~second).sum()), len(first)
    p_value = min(1.0, 2 * special.bdtr(min(gained, lost), gained + lost, 0.5))
    middle, apart = (gained - lost) / (rows + 2), (gained + lost + 2) / (rows + 2)
    reach = special.ndtri(1 - alpha / 2) * np.sqrt((apart - middle**2) / (rows + 2))
    ends = np.clip([middle - reach, middle + reach], -1, 1).tolist()
    return Difference((gained - lost) / rows, ends, float(p_value))


def bootstrap(
    first: Tally, second: Tally, metric: str, alpha: float = 0.05
) -> tuple[float, list[float]]:
    """The second's score minus the first's, with a paired bootstrap interval."""
    difference = second.values()[metric] - first.values()[metric]
    a, b = (draws[metric] for draws in resample([first, second]))
    return difference, percentiles(b - a, difference, len(first.sums), alpha)


def permutation(first: Tally, second: Tally, metric: str, alpha: float = 0.05) -> Difference:
    """A paired permutation test of any metric, with a paired bootstrap interval."""
    difference, interval = bootstrap(first, second, metric, alpha)
    rng, gaps = np.random.default_rng(0), second.sums - first.sums
    # The least p that can come out is one over the number of swaps, so a small alpha needs more.
    as_large, rounds = 0, math.ceil(max(_SWAPS, 4 / alpha) / _AT_ONCE)
    for _ in range(rounds):
        # The models trade places in a random half of the blocks.
        moved = (rng.random((_AT_ONCE, len(gaps))) < 0.5) @ gaps
        a = first.read(first.sums.sum(axis=0) + moved)[metric]
        b = second.read(second.sums.sum(axis=0) - moved)[metric]
        as_large += int((np.abs(b - a) >= abs(difference) * (1 - 1e-9) - 1e-12).sum())
    return Difference(difference, interval, (as_large + 1) / (rounds * _AT_ONCE + 1))


def over_seeds(
    first: Sequence[Tally], second: Sequence[Tally], metric: str, alpha: float = 0.05
) -> Difference:
    """Welch's test of two recipes, from a tally for each seed. The rows' noise counts too."""
    scores = [np.array([tally.values()[metric] for tally in side]) for side in (first, second)]
    draws = np.array([each[metric] for each in resample([*first, *second])])
    by_rows = np.nanvar(draws[len(first) :].mean(axis=0) - draws[: len(first)].mean(axis=0))
    variances = np.array([*(side.var(ddof=1) / len(side) for side in scores), by_rows])
    degrees = np.maximum([len(first) - 1, len(second) - 1, len(first[0].sums) - 1], 1)
    difference, error = float(scores[1].mean() - scores[0].mean()), np.sqrt(variances.sum())
    if not error > 0:
        return Difference(difference, [difference, difference], 1.0)
    freedom = error**4 / (variances**2 / degrees).sum()
    reach = float(special.stdtrit(freedom, 1 - alpha / 2) * error)
    p_value = float(2 * special.stdtr(freedom, -abs(difference) / error))
    return Difference(difference, [difference - reach, difference + reach], p_value)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: p-values raised to allow for there being several tests."""
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(raised, 1)[np.argsort(order)].tolist()
