"""Warnings about a scored model, and about the threshold that it decides by."""

from collections.abc import Iterator

import numpy as np

from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.baselines import ONE_SIDE
from pairtune.evaluation.scores import Scored
from pairtune.evaluation.standing import best_constant
from pairtune.tasks.decisions import Decision, in_words
from pairtune.tasks.metrics import figure

_MOST_SHORTFALL = 0.05
"""How far below its goal an interval may reach before the user is warned."""


def model_warnings(split: Scored, metric: str) -> Iterator[str]:
    """Signs that the model has not learnt the task, or that the labels are at fault.

    `split` is scored without the user's threshold, which gives up accuracy on purpose.
    """
    if not split.finite:
        yield f"The model's outputs {split.where} are not all finite, so they have no score."
        return
    if split.scores.get("leaked_rows") == len(split.pairs):
        yield f"Every row of {split.title} is also in train, so its score shows only memory."
    yield from analyse(split).warnings(metric)

    value = split.scores[metric]
    constant = np.nan_to_num(split.baselines[best_constant(split, metric)][metric])
    for name, side in ONE_SIDE.items():
        alone = split.baselines.get(name, {}).get(metric)
        if alone is not None and alone > max(value, constant):
            yield (
                f"The words of {side} alone beat the model: {metric} {split.where} is "
                f"{figure(metric, alone)} against {figure(metric, value)}. The labels may follow "
                "how that text was written, more than how the two relate."
            )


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
    if chosen_on and not chosen_on[name] >= least:
        yield (
            f"No threshold reaches a {name} of {least:g} {decision.chosen_where}. The one taken "
            f"comes nearest, with {in_words(chosen_on)}. Train a better model, or lower "
            f"--min_{name}."
        )
        return
    if chosen_on:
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
    if headline is not dev and interval and interval[1] < least:
        yield (
            f"The goal of a {name} of {least:g} does not hold {headline.where}, which has "
            f"{in_words(headline.scores)}."
        )
