"""Where a model stands against each baseline: clearly above it, within noise, or clearly below."""

import math
from typing import Literal, NamedTuple

from pairtune.evaluation import paired
from pairtune.evaluation.intervals import BLOCKS
from pairtune.evaluation.scores import Scored
from pairtune.tasks.metrics import Tally

Place = Literal["clearly above", "within noise of", "clearly below"]


class Standing(NamedTuple):
    """The model against one baseline, in one metric."""

    theirs: float
    """The baseline's score."""
    gain: float
    """The model's score minus the baseline's."""
    place: Place


def standing(split: Scored, metric: str, name: str) -> Standing:
    """The model against one of `split.rivals`, by the 95% interval of its gain on the same rows."""
    rival = split.rivals[name]
    outputs = split.outputs[rival.rows]
    ours = _with_metric(split.task.tallies(outputs, rival.pairs, BLOCKS, split.threshold), metric)
    theirs = _with_metric(rival.tallies(), metric)
    value = theirs.values()[metric]
    if math.isnan(value):  # One answer for all rows has no correlation, which is as good as 0.
        value, gain = 0.0, split.scores[metric]
        low, high = split.scores.get(f"{metric}_interval", (gain, gain))
    else:
        gain, (low, high) = paired.bootstrap(theirs, ours, metric)
    if low > 0:
        return Standing(value, gain, "clearly above")
    return Standing(value, gain, "clearly below" if high < 0 else "within noise of")


def _with_metric(tallies: list[Tally], metric: str) -> Tally:
    return next(tally for tally in tallies if metric in tally.values())
