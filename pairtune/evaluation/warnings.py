"""Warnings about the threshold that a model decides by."""

from collections.abc import Iterator

import numpy as np

from pairtune.evaluation.scores import Scored
from pairtune.tasks.decisions import Decision, in_words

_MOST_SHORTFALL = 0.05
"""How far below its goal an interval may reach before the user is warned."""


def threshold_warnings(decision: Decision, dev: Scored | None, headline: Scored) -> Iterator[str]:
    """Whether the goal was missed or may not hold, and whether the threshold flags anything."""
    if not headline.finite:
        return
    if np.isnan(headline.scores["precision"]):
        yield (
            f"No row of {headline.title} reaches the threshold, so none is given "
            f"{headline.task.positive!r}. Lower the threshold or its goal."
        )
    if decision.goal is None:
        return
    name, least = decision.goal
    chosen_on = dev.scores if dev and dev.finite else None
    if decision.goal_met is False:
        yield (
            f"No threshold reaches a {name} of {least:g} {decision.chosen_where}. The one taken "
            f"comes nearest. Train a better model, or lower --min_{name}."
        )
        return
    if chosen_on and chosen_on[name] >= least:
        low = chosen_on[f"{name}_interval"][0]
        lucky = chosen_on[name] == 1 and low < least
        if lucky or low < least - min(_MOST_SHORTFALL, 1 - least):
            rows = "There are too few rows" if decision.cross_validated else "Dev is too small"
            advice = "Label more rows." if decision.cross_validated else "Label more rows for dev."
            yield (
                f"{rows} to promise a {name} of {least:g}: on other rows it could be as low as "
                f"{low:.2f}. {advice}"
            )
    interval = headline.scores.get(f"{name}_interval")
    if interval and interval[1] < least:
        yield (
            f"The goal of a {name} of {least:g} does not hold {headline.where}, which has "
            f"{in_words(headline.scores)}."
        )
