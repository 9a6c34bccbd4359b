"""From --min_precision, --min_recall, --min_accuracy or --threshold to a `Decision`."""

import numpy as np

from pairtune.config import Goal
from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.checks import require_two_classes
from pairtune.tasks.decisions import Decision, is_positive
from pairtune.tasks.review import Review
from pairtune.utils.errors import PairtuneError


def require_task_for(flag: str, task: Task) -> None:
    """Refuse one of a `Goal`'s flags, unless the task's answers can be decided so."""
    if flag != "--min_accuracy":
        require_two_classes(task, flag)
    elif not task.head.picks_class:
        raise PairtuneError(
            f"{flag} needs one class for each row, but this task is {task.name}. Leave it out."
        )


def require_decidable(wanted: Goal, task: Task, dev: Pairs) -> None:
    """Refuse a goal that this task, or these rows, cannot give a threshold for."""
    flag = wanted.flag()
    if flag is None:
        return
    require_task_for(flag, task)
    if flag in ("--min_precision", "--min_recall") and not is_positive(task, dev).any():
        raise PairtuneError(
            f"{flag} needs rows labelled {task.positive!r} in dev, and {dev.source} has none."
        )


def decide(
    wanted: Goal,
    task: Task,
    outputs: np.ndarray,
    dev: Pairs,
    *,
    cross_validated: bool = False,
    models_tried: int = 1,
) -> Decision:
    """The threshold that the settings ask for, if any, chosen on dev's outputs.

    `models_tried` is the number of models, such as epochs, from which dev chose this one.
    """
    flag = wanted.flag()
    if flag is None:
        return Decision()
    value = getattr(wanted, flag.removeprefix("--"))
    if flag == "--threshold":
        return Decision(threshold=value)
    if flag == "--min_accuracy":
        review = Review.choose(
            task.probabilities(outputs),
            task.targets(dev),
            value,
            cross_validated=cross_validated,
            models_tried=models_tried,
        )
        return Decision(review=review)
    goal = flag.removeprefix("--min_"), value
    scores, truth = task.scores(outputs), is_positive(task, dev)
    return Decision.choose(
        scores, truth, goal, cross_validated=cross_validated, models_tried=models_tried
    )
