"""What labels mean. A task is one module here, and one entry in `TASKS`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from pairtune.data.doubts import refuse_doubtful_labels
from pairtune.data.labels import (
    GUESSED,
    LabelKind,
    are_scores,
    order_labels,
)
from pairtune.data.pairs import Pairs, Splits
from pairtune.tasks.base import Task
from pairtune.tasks.checks import require_row_labels
from pairtune.tasks.classification import Classification
from pairtune.tasks.multilabel import MultiLabel
from pairtune.tasks.ranking import Ranking
from pairtune.tasks.regression import Regression
from pairtune.tasks.tagging import Tagging
from pairtune.tasks.targets import named_positive
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

TASKS: dict[str, type[Task]] = {
    kind.name: kind for kind in (Classification, Regression, Ranking, Tagging, MultiLabel)
}

# The type of --task, which offers the names in TASKS.
if TYPE_CHECKING:
    TaskFlag = str
else:
    TaskFlag = Literal[("auto", *TASKS)]


def kind_of(requested: str) -> LabelKind:
    """What the data layer is told of --task."""
    return GUESSED if requested == "auto" else TASKS[requested].kind


def task_name(requested: str, splits: Sequence[Pairs]) -> str:
    """The task that --task names, or for "auto" the one that the data suggests."""
    if requested != "auto":
        return requested
    for task in TASKS.values():
        if splits[0].implied == task.kind:
            return task.name
    labels = {label for pairs in splits for label in pairs.labels}
    return Regression.name if are_scores(labels) else Classification.name


def choose_task(requested: str, splits: Splits, positive: str | None = None) -> Task:
    """The task that the training labels allow, once every split is known to fit it."""
    refuse_doubtful_labels(splits, kind_of(requested))
    train = (splits.train or splits.items()[0][1]).labelled()
    if not len(train):
        raise PairtuneError(
            f"{train.source} has no labels to learn from. Pass --label_column to name the column."
        )
    if len(set(train.labels)) < 2 and train.tags is None:
        raise PairtuneError(
            f"{train.source} has only one class: every label is {train.labels[0]!r}. Training "
            "needs at least two. Check --label_column; and if the file is sorted by label, raise "
            "--max_rows. If all its pairs match: --mine_negatives 3"
        )
    task = TASKS[task_name(requested, [train])].of(train, positive)
    for _, pairs in splits.items():
        task.targets(pairs.labelled())
    dev = splits.dev.labelled() if splits.dev else None
    if dev:
        task.check_scoring(dev)
    if requested == "auto":
        for line in task.announce(train):
            logger.info(line)
    task.tell_positive(" (--positive_label changes this)" if positive is None else "")
    return task


def restore_task(
    name: str, labels: tuple[str, ...], positive: str | None, thresholds: tuple[float, ...] = ()
) -> Task:
    """The task that a checkpoint stored."""
    if name not in TASKS:
        raise PairtuneError(f"This pairtune has no task {name!r}. Upgrade it to open this model.")
    return TASKS[name](labels, positive, thresholds)


def task_of_head(names: Sequence[str], problem_type: str | None, per_token: bool = False) -> Task:
    """The task of someone else's classifier, going by its config."""
    if per_token:
        return Tagging(tuple(names))
    if len(names) == 1:
        return Regression() if problem_type == Regression.head.problem_type else Ranking(("0", "1"))
    for kind in TASKS.values():
        task = kind(tuple(names))
        if problem_type and (task.head.problem_type, task.outputs) == (problem_type, len(names)):
            return task
    return Classification(tuple(names))


def task_to_score(
    own: Task, requested: str, pairs: Pairs, positive: str | None, *, foreign: bool
) -> Task:
    """The task on which a model is scored: its own, unless another is asked for.

    A `foreign` model is someone else's. With one output it may rank, rate or tell two classes
    apart, and it does not know the labels.
    """
    is_open = foreign and isinstance(own, Ranking)
    name = own.name if requested == "auto" else requested
    if name != own.name:
        require_row_labels(own, f"--task {name}")
    if is_open and requested == "auto":
        name = _task_of_one_output(pairs)
        logger.info(
            f"Task: {name}, going by the model's one output and the data (--task changes this)."
        )
    labels, wanted = set(pairs.labels), TASKS[name]
    if name == own.name and not (is_open and len(labels) > 1):
        return _with_positive(own, positive)
    if len(labels) < 2 and not wanted.kind.scale:
        raise PairtuneError(f"{pairs.source} has only one label, and --task {name} needs two.")
    if positive is None and len(labels) == 2 and own.positive in labels and not wanted.kind.scale:
        positive = own.positive
    return wanted.of(pairs, positive)


def _task_of_one_output(pairs: Pairs) -> str:
    """The name of the task that these rows suggest, for a model that gives one number."""
    queries = pairs.groups.max() + 1
    if pairs.queries is not None or len(pairs) >= 2 * queries:
        return Ranking.name
    if len(order_labels(pairs.labels)) == 2 and not are_scores(pairs.labels):
        return Classification.name
    return Regression.name


def _with_positive(task: Task, given: str | None) -> Task:
    """The task with the label that --positive_label names, if it is given."""
    positive = named_positive(task.labels, given)
    return task if positive is None else task.with_positive(positive)
