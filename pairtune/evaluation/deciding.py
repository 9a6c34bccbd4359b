"""Choosing a threshold on dev, and keeping it with the model."""

import numpy as np

from pairtune.config import Goal
from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.decisions import Curve, Decision
from pairtune.utils.errors import PairtuneError


def require_decidable(wanted: Goal, task: Task, dev: Pairs) -> None:
    if flag := wanted.flag():
        task.require_two_classes(flag)
        if flag != "--threshold" and not is_positive(task, dev).any():
            raise PairtuneError(
                f"{flag} needs rows labelled {task.positive!r} in dev, and {dev.source} has none."
            )


def decide(wanted: Goal, task: Task, outputs: np.ndarray, dev: Pairs) -> Decision | None:
    if not wanted.flag():
        return None
    if (given := getattr(wanted, "threshold", None)) is not None:
        return Decision(threshold=given)
    goal = Decision(threshold=0, min_precision=wanted.min_precision, min_recall=wanted.min_recall)
    threshold = Curve.of(task.scores(outputs), is_positive(task, dev)).choose(goal.goal)
    return goal.model_copy(update={"threshold": threshold})


def is_positive(task: Task, pairs: Pairs) -> np.ndarray:
    """For a task of two labels."""
    return task.targets(pairs) == task.labels.index(task.positive or task.labels[-1])
