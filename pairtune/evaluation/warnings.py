"""Warnings about the threshold that a model decides by, and about its review."""

from collections.abc import Iterator

import numpy as np

from pairtune.evaluation.scores import Scored
from pairtune.tasks.decisions import Decision, in_words
from pairtune.tasks.review import Review


def threshold_warnings(decision: Decision, headline: Scored) -> Iterator[str]:
    """Whether the goal was missed or is not promised, and whether the threshold flags anything."""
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
    if decision.goal_met is False:
        yield (
            f"No threshold reaches a {name} of {least:g} {decision.chosen_where}. The one taken "
            f"comes nearest. Train a better model, or lower --min_{name}."
        )
        return
    if not decision.promised:
        yield _why_no_promise(decision, name, least)
    interval = headline.scores.get(f"{name}_interval")
    if interval and interval[1] < least:
        yield (
            f"The goal of a {name} of {least:g} does not hold {headline.where}, which has "
            f"{in_words(headline.scores)}."
        )


def review_warnings(review: Review, headline: Scored) -> Iterator[str]:
    """Whether --min_accuracy was missed, is not promised, or does not hold on these rows."""
    least = review.min_accuracy
    if least is None:
        return
    if review.confidence is None:
        yield (
            f"Not even the surest answers have an accuracy of {least:g}, so all are left to a "
            "person. Train a better model, or lower --min_accuracy."
        )
        return
    if not review.promised:
        yield _why_no_promise(review, "accuracy", least)
    interval = headline.scores.get("automatic_accuracy_interval")
    if interval and interval[1] < least:
        yield (
            f"The goal of an accuracy of {least:g} does not hold {headline.where}, where the "
            f"automatic answers have {headline.scores['automatic_accuracy']:.4f}."
        )


def _why_no_promise(decision: Decision | Review, name: str, least: float) -> str:
    goal = f"{'an' if name == 'accuracy' else 'a'} {name} of {least:g}"
    if least == 1:
        return f"No number of rows can promise {goal}. For a promise, lower --min_{name}."
    if decision.cross_validated:
        return (
            f"Cross-validation cannot promise {goal}, since other models scored those rows. "
            f"Label a dev split, and pass its folder to `evaluate --min_{name} {least:g}`."
        )
    if decision.more_rows_needed is None:
        return (
            f"Nothing shows that {goal} will hold on other rows. Choose the threshold again with "
            f"`evaluate --min_{name} {least:g}`, on a larger dev split or with a better model."
        )
    return (
        f"Dev is too small to promise {goal}. About {decision.more_rows_needed:,} more labelled "
        "rows there should do, if they go as these did."
    )
