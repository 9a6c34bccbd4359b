"""Reading one model's outputs as another task's: classes in another order, or two as one score."""

from dataclasses import replace

import numpy as np

from pairtune.tasks.base import Task
from pairtune.tasks.checks import is_binary, require_row_labels
from pairtune.tasks.targets import class_key, listed
from pairtune.utils.errors import PairtuneError


def output_order(task: Task, other: Task) -> list[int] | None:
    """Where each of the task's outputs is in a head for `other`; None if that head is of no use."""
    ours, theirs = task.head, other.head
    # A head that gives a number is on the scale of the labels that it was trained with.
    if ours.link == "identity" or (ours.link, ours.per_token) != (theirs.link, theirs.per_token):
        return None
    key = str if ours.per_token else class_key
    wanted, offered = list(map(key, ours.names)), list(map(key, theirs.names))
    if sorted(wanted) != sorted(offered) or len(set(wanted)) < len(wanted):
        return None
    return [offered.index(name) for name in wanted]


def as_answered_by(task: Task, other: Task, model: str) -> Task:
    """The task as `model`, which was trained for `other`, answers it: with that model's thresholds.

    It refuses a model whose outputs cannot be converted.
    """
    if not task.head.per_token:
        require_row_labels(other, f"Scoring {model} as {task.name}")
    conversion_matrix(task, other, model)
    order = output_order(task, other) if other.thresholds else None
    return replace(task, thresholds=tuple(other.thresholds[at] for at in order or ()))


def conversion_matrix(task: Task, other: Task, model: str) -> np.ndarray:
    """(other.outputs, task.outputs): turns outputs for `other`, from `model`, into the task's."""
    if task.head == other.head:
        return np.eye(task.outputs)
    if task.outputs == 1:
        return score_weights(other, model)
    if order := output_order(task, other):
        return np.eye(task.outputs)[:, order]
    if task.head.per_token:
        raise PairtuneError(f"{model} does not label words with {listed(task.labels)}.")
    if other.classes:
        raise PairtuneError(
            f"{model} has the classes {listed(other.labels)}, which do not pair off with "
            f"{listed(task.labels)}. Name them alike in id2label, in each config.json."
        )
    if not is_binary(task) or other.kind.scale:
        raise PairtuneError(
            f"{model} gives one score, which cannot choose among {listed(task.labels)}. "
            "Pass --task regression or --task ranking."
        )
    # The one logit becomes the positive class's, against a logit of 0.
    return np.array([[float(label == task.positive) for label in task.labels]])


def score_weights(task: Task, model: str) -> np.ndarray:
    """(task.outputs, 1): turns the outputs of `model` into one score, if they can give one."""
    if task.head.per_token:
        raise PairtuneError(f"{model} labels words, and gives no one score for a row.")
    if task.outputs == 1:
        return np.ones((1, 1))
    if not is_binary(task):
        raise PairtuneError(
            f"{model} has {task.outputs} classes, and gives no one score for a pair. Choose a "
            "model with one output or two classes, or leave out any --task."
        )
    return np.array([[1.0 if label == task.positive else -1.0] for label in task.labels])
