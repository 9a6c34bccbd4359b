"""Fitting a checkpoint's outputs to the task that it is scored on."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairtune.data.labels import are_scores, order_labels
from pairtune.data.pairs import Pairs
from pairtune.evaluation.calibration import Calibration
from pairtune.models.scoring import Scorer, open_scorer
from pairtune.models.settings import Scoring
from pairtune.tasks.base import Classification, Ranking, Regression, Task, task_of
from pairtune.tasks.targets import class_key, grades, listed
from pairtune.utils.console import note
from pairtune.utils.errors import PairtuneError


def open_checkpoint(checkpoint: str | Path, options: Scoring, ensemble: bool) -> Scorer:
    scorer = open_scorer(checkpoint, options, batch_size=options.batch_size, ensemble=ensemble)
    # Someone else's classifier does not record whether it reads one text or two.
    if options.single_text and scorer.located.record is None and scorer.spec.encoder == "cross":
        return replace(scorer, spec=replace(scorer.spec, single_text=True))
    return scorer


def task_for(scorer: Scorer, requested: str, scored: Iterable[Pairs]) -> Task:
    """The checkpoint's own task, unless another is asked for; every label is checked against it."""
    splits = list(scored)
    spec, pairs = scorer.spec, max(splits, key=len)
    # Someone else's model with one output may rank, rate or tell two classes apart.
    unknown = scorer.located.record is None and spec.task == "ranking"
    name = spec.task if requested == "auto" else requested
    if unknown and requested == "auto":
        if len(pairs) < 2 * (pairs.groups.max() + 1) and pairs.queries is None:
            two = len(order_labels(pairs.labels)) == 2 and not are_scores(pairs.labels)
            name = "classification" if two else "regression"
        note(f"Task: {name}, going by the model's one output and the data (--task changes this).")
    task = task_of(spec)
    if name != spec.task or (unknown and len(set(pairs.labels)) > 1):
        task = _task_of_labels(name, pairs)
    _columns(scorer, task)
    for each in splits:
        task.targets(each)
    if isinstance(task, Ranking) and pairs.groups.max() + 1 == len(pairs):
        raise PairtuneError(
            f"Every query in {pairs.source} has just one row, so there is nothing to rank. Pass "
            "--query_column to name the column that groups the rows, or choose another --task."
        )
    return task


def outputs_for(scorer: Scorer, task: Task, pairs: Pairs) -> np.ndarray:
    """(rows, task.outputs) float64."""
    return scorer.outputs(pairs).astype(np.float64) @ _columns(scorer, task)


def stored_calibration(scorer: Scorer, task: Task) -> Calibration | None:
    spec, own = scorer.spec, task_of(scorer.spec)
    if spec.temperature is None or not isinstance(task, Classification):
        return None
    threshold = spec.threshold
    if threshold is not None and isinstance(own, Classification) and task.outputs == 2:
        same_class = _columns(scorer, task)[own.positive, task.positive]
        threshold = threshold if same_class else 1 - threshold
    return Calibration(spec.temperature, threshold)


def no_calibration(scorer: Scorer, task: Task) -> PairtuneError:
    why = f"{scorer.located.model} has no temperature fitted on dev"
    if task.name != "classification":
        why = f"this task is {task.name}"
    return PairtuneError(
        f"--calibrated mends a classifier's probabilities, but {why}. Leave the flag out."
    )


def _task_of_labels(name: str, pairs: Pairs) -> Task:
    if name == "regression":
        return Regression()
    labels = order_labels(pairs.labels)
    if len(labels) < 2:
        raise PairtuneError(f"{pairs.source} has only one label, and --task {name} needs two.")
    return Ranking(grades(pairs)) if name == "ranking" else Classification(labels)


def _columns(scorer: Scorer, task: Task) -> np.ndarray:
    """(the model's outputs, the task's outputs): the matrix that turns one into the other."""
    own, model = task_of(scorer.spec), scorer.located.model
    if isinstance(own, Classification) and isinstance(task, Classification):
        theirs, ours = ([*map(class_key, each.labels)] for each in (own, task))
        if sorted(theirs) != sorted(ours) or len(set(ours)) < len(ours):
            raise PairtuneError(
                f"{model} has the classes {listed(own.labels)}, which do not pair off with "
                f"{listed(task.labels)}. Name them alike in id2label, in each config.json."
            )
        return np.equal.outer(theirs, ours).astype(float)
    if isinstance(own, Classification):
        if own.positive is None:
            raise PairtuneError(
                f"{model} has {own.outputs} classes, and gives no one score for {task.name}. "
                "Leave out --task, or choose a model with one output or two classes."
            )
        return np.where(np.arange(2) == own.positive, 1.0, -1.0)[:, None]
    if isinstance(task, Classification):
        if task.positive is None or own.name == "regression":
            raise PairtuneError(
                f"{model} gives one score, which cannot choose among {listed(task.labels)}. "
                "Pass --task regression or --task ranking."
            )
        return np.eye(2)[[task.positive]]
    return np.ones((1, 1))
