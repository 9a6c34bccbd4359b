"""Promises: thresholds whose precision or recall holds on new rows, with 95% confidence.

Thresholds are tried in an order that is fixed before the labels are seen, each by an exact
binomial test, until one fails. However many are tried, the chance that any which passed is wrong
stays within 5%. This is a fixed-sequence test; with several starts, it is the fallback procedure.
"""

import math
from typing import NamedTuple

import numpy as np

from pairtune.tasks.thresholds import Curve

RISK = 0.05
"""The most that the chance of a false promise may be."""
_MOST_STARTS, _LEAST_SPACING = 6, 1.5
_MOST_TRIALS = 1e7


class Choice(NamedTuple):
    """A threshold for a goal."""

    threshold: float
    is_promised: bool
    more_rows_needed: int | None = None
    """If it is not: about how many more rows would do, should they go as these did."""


def choose_for_goal(
    scores: np.ndarray, truth: np.ndarray, name: str, least: float, models_tried: int = 1
) -> Choice:
    """The most useful threshold that can be promised, or else the one that comes nearest.

    scores:       (rows,), the probability of yes
    truth:        (rows,) bool
    name:         "precision" or "recall", which must be at `least` so much
    models_tried: how many these rows chose the model from. They flatter the winner, so the risk
                  is shared out among all.
    """
    from scipy import special  # Scoring needs this module's caller, and not scipy.

    curve, risk = Curve.of(scores, truth), RISK / models_tried
    if name == "precision":
        trials, other = curve.flagged, curve.recall
        risks = _risk_at_starts(trials, least, risk, expected=float(scores.sum()))
        passed = _pass_in_sequence(_p_value(curve.found, trials, least), risks)
    else:  # Recall only falls as the threshold rises, so one sequence has all the risk.
        trials, other = np.full(len(curve.found), curve.positives), curve.precision
        passed = _p_value(curve.found, trials, least) <= risk
    if passed.any():
        return Choice(float(curve.thresholds[np.where(passed, other, -1).argmax()]), True)

    # The nearest has the highest lower bound, among those that meet the goal here if any does.
    rates = curve.found / np.maximum(trials, 1)
    bounds = np.nan_to_num(special.betaincinv(curve.found, trials - curve.found + 1, RISK))
    nearest = np.lexsort((other, bounds, rates >= least))[-1]
    if name == "precision":
        risk /= _MOST_STARTS
    growth = _growth_needed(rates[nearest], trials[nearest], least, risk)
    rows = None if growth is None else math.ceil((growth - 1) * len(scores))
    return Choice(float(curve.thresholds[nearest]), False, rows)


def outcome_in_words(is_promised: bool, *, is_met: bool) -> str:
    """What became of a goal, as the end of a sentence that begins with it."""
    if is_promised:
        return "is promised with 95% confidence, for rows like those that chose it"
    return "was met but is not promised" if is_met else "was missed"


def _p_value(successes: np.ndarray, trials: np.ndarray, least: float) -> np.ndarray:
    """The chance of so many successes or more, if the true rate were only `least`."""
    from scipy import special

    return np.where(successes > 0, special.betainc(successes, trials - successes + 1, least), 1.0)


def _risk_at_starts(flagged: np.ndarray, least: float, risk: float, expected: float) -> np.ndarray:
    """For each threshold, strictest first, the share of `risk` with which a sequence starts there.

    The strictest thresholds flag too few rows to pass, and one early mistake would end a lone
    sequence. So up to six start, from the fewest rows that could pass to half of the positives
    that the model `expected`. No label has a say in where.
    """
    risks = np.zeros(len(flagged))
    if least >= 1:
        return risks

    def fewest(starts: int) -> int:
        return math.ceil(math.log(risk / starts, least))

    starts = _MOST_STARTS
    while starts > 1 and fewest(starts) * _LEAST_SPACING ** (starts - 1) > expected / 2:
        starts -= 1
    sizes = np.geomspace(fewest(starts), max(fewest(starts), expected / 2), starts).round()
    np.add.at(risks, np.searchsorted(flagged, sizes).clip(max=len(risks) - 1), risk / starts)
    return risks


def _pass_in_sequence(p_values: np.ndarray, risks: np.ndarray) -> np.ndarray:
    """Which tests pass. One that passes hands its risk on to the next; one that fails loses it."""
    passed, risk = [], 0.0
    for p_value, added in zip(p_values.tolist(), risks.tolist(), strict=True):
        risk += added
        passed.append(risk > 0 and p_value <= risk)
        if not passed[-1]:
            risk = 0.0
    return np.array(passed)


def _growth_needed(rate: float, trials: int, least: float, risk: float) -> float | None:
    """How many times as many trials would pass at this rate; None if no number would."""
    if rate <= least:
        return None
    # A rate that passes by itself was missed by the sequence, which a few more rows do not mend.
    sizes = np.geomspace(1.5 * trials, max(_MOST_TRIALS, 2 * trials), 1000)
    enough = sizes[_p_value(rate * sizes, sizes, least) <= risk]
    return float(enough[0] / trials) if len(enough) else None
