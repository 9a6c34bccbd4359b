"""Refusing the flags that a task cannot honour."""

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.utils.errors import PairtuneError


def is_binary(task: Task) -> bool:
    """Whether the task chooses between two classes, so that a threshold can part them."""
    return task.head.picks_class and task.outputs == 2


def require_two_classes(task: Task, flag: str) -> None:
    """Refuse `flag` unless the task chooses between two classes."""
    if is_binary(task):
        return
    has = f"{task.outputs} classes" if task.head.picks_class else f"the task {task.name}"
    raise PairtuneError(
        f"{flag} draws a line between two classes, but this model has {has}. Leave it out."
    )


def require_row_labels(task: Task, purpose: str) -> None:
    """Refuse a task that labels words. `purpose` begins the message."""
    if task.head.per_token:
        raise PairtuneError(f"{purpose} needs one label for each row, but this task labels words.")


def choose_metric(task: Task, given: str | None, pairs: Pairs | None = None) -> str:
    """The metric that --metric names, or else the usual one for the task and these rows."""
    if given is None:
        return task.usual_metric(pairs)
    if given not in task.metric_names:
        raise PairtuneError(
            f"--metric is {given!r}, but {task.name} has {', '.join(task.metric_names)}."
        )
    return given
