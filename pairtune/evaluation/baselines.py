"""Baselines: what can be scored without a transformer, by guessing or by counting words."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import cross_validation
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.evaluation.scores import flagged
from pairtune.evaluation.words import count_features, overlap_features, word_features
from pairtune.tasks.base import Task
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import Decision, is_positive, precision_and_recall
from pairtune.tasks.metrics import Scores
from pairtune.tasks.sampling import sample_rows
from pairtune.utils.ragged import Ragged

MOST_SCORED = 20_000
"""A baseline that reads the texts is scored on a sample of about this many rows."""
CONSTANT = ("commonest_label", "always_positive", "mean_score", "random_order")
"""The baselines that never read the texts."""
ONE_SIDE = {"text_a_only": "text_a", "text_b_only": "text_b"}
"""The baselines that read one text of the pair, and which."""

_MOST_FITTED = 5_000
_MOST_CLASSES = 100
_FOLDS = 5
_FREEDOM = 10.0

Answers = tuple[Pairs, np.ndarray]
"""Some rows, and a model's outputs for them."""


def constant_baselines(task: Task, pairs: Pairs, decision: Decision) -> dict[str, Scores]:
    """The scores of answers that ignore the texts. Each entry is of one answer, in every metric.

    They go by these rows' own labels, since train's commonest could do worse here than chance.
    """
    targets, rows = task.targets(pairs), len(pairs)
    if task.kind.by_query:
        return {"random_order": _random_order(task, pairs)}
    if task.head.link == "identity":
        means = np.broadcast_to(targets.mean(axis=0), (rows, task.outputs))
        return {"mean_score": task.metrics(means, pairs)}

    if task.head.link == "sigmoid":
        logits = _logit_of_share(targets)
    else:
        logits = np.log(np.bincount(targets, minlength=task.outputs)[: task.outputs] + 0.5)
    outputs: Any = np.broadcast_to(logits, (len(targets), task.outputs))
    if task.kind.per_word:
        outputs = Ragged(outputs, list(map(len, pairs.tags or [])))
    if task.kind.several:  # Most labels are rare, so f1 is higher for always than for never.
        yes_to_all = replace(task, thresholds=(0.0,) * task.outputs)
        return {"always_positive": yes_to_all.metrics(outputs, pairs)}
    if not is_binary(task):
        return {"commonest_label": task.metrics(outputs, pairs)}

    # Where the positive label is the rarer, always giving it is what f1 and recall must beat.
    thresholds: dict[str, float | None] = {"commonest_label": None}
    if task.labels[logits.argmax()] != task.positive:
        thresholds["always_positive"] = 0.0
    baselines = {}
    for name, threshold in thresholds.items():
        scores: Scores = task.metrics(outputs, pairs, threshold)
        if decision.threshold is not None:
            scores |= _precision_and_recall(task, (pairs, outputs), threshold)
        if decision.goal:
            scores["goal_met"] = bool(scores[decision.goal[0]] >= decision.goal[1])
        baselines[name] = scores
    return baselines


def _logit_of_share(targets: np.ndarray) -> np.ndarray:
    share = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
    return np.log(share / (1 - share))


def _random_order(task: Task, pairs: Pairs) -> Scores:
    """The mean scores of several random orders."""
    orders = min(20, 1 + 30_000 // len(pairs))
    logit = _logit_of_share(task.targets(pairs))
    draws = np.random.default_rng(0).normal(logit, 1e-6, (orders, len(pairs), 1))
    tries = [task.metrics(outputs, pairs) for outputs in draws]
    return {name: float(np.mean([each[name] for each in tries])) for name in task.metric_names}


def word_baselines(
    task: Task, train: Pairs | None, scored: Mapping[str, Pairs]
) -> dict[str, dict[str, Answers]]:
    """baseline -> split -> the answers of a linear model on word features.

    A split is cross-validated if it is `train` itself, or if there is no `train`.
    """
    if task.outputs > _MOST_CLASSES or (task.kind.per_word and not train):
        return {}
    readers: dict[str, Callable[[Pairs], Any]]
    if task.kind.per_word:
        readers = {"word_counts": word_features}
    elif any(pairs.text_b is None for pairs in scored.values()):
        readers = {"word_counts": partial(count_features, "text_a")}
    else:
        readers = {"word_overlap": overlap_features}
        readers |= {name: partial(count_features, side) for name, side in ONE_SIDE.items()}
        if task.kind.by_query:  # A query alone orders nothing.
            del readers["text_a_only"]
    return {name: _linear_answers(task, train, scored, read) for name, read in readers.items()}


def _linear_answers(
    task: Task, train: Pairs | None, scored: Mapping[str, Pairs], read: Callable[[Pairs], Any]
) -> dict[str, Answers]:
    """For each split, the answers of a linear model on the features that `read` gives."""
    if train:
        fitted_on = train.take(sample_rows(task, train, _MOST_FITTED))
        model = task.fit_linear(read(fitted_on), task.targets(fitted_on), _FREEDOM)
    answers = {}
    for name, split in scored.items():
        most = _MOST_FITTED if split is train else MOST_SCORED
        pairs = split.take(sample_rows(task, split, most))
        outputs: Any
        if train and split is not train:
            outputs = model(read(pairs))
        else:
            outputs = _cross_validated(task, pairs, read(pairs))
        if task.kind.per_word:
            outputs = Ragged(outputs, list(map(len, pairs.word_lists())))
        if np.isfinite(outputs).all():
            answers[name] = pairs, outputs
    return answers


def _cross_validated(task: Task, pairs: Pairs, features: Any) -> np.ndarray:
    targets = task.targets(pairs)

    def fit_and_score(held: np.ndarray) -> np.ndarray:
        return task.fit_linear(features[~held], targets[~held], _FREEDOM)(features[held])

    return cross_validation.out_of_fold(task, pairs, fold_masks(task, pairs, _FOLDS), fit_and_score)


def baseline_scores(
    task: Task, answers: Mapping[str, Answers], decision: Decision
) -> dict[str, Scores]:
    """One baseline's scores on each split, under the same terms as the model.

    For a goal, it gets a threshold of its own, chosen on its own answers for "dev". Without those
    it cannot be set against the model, and has no scores.
    """
    if answers:
        pairs, outputs = answers.get("dev") or next(iter(answers.values()))
        task = task.tuned(outputs, pairs)
    if decision.threshold is None:
        return {name: task.metrics(outputs, pairs) for name, (pairs, outputs) in answers.items()}
    terms: Scores = {"threshold": decision.threshold}
    if decision.goal:
        if "dev" not in answers:
            return {}
        dev, outputs = answers["dev"]
        own = Decision.choose(task.scores(outputs), is_positive(task, dev), decision.goal)
        terms = {"threshold": own.threshold, "goal_met": bool(own.goal_met)}
    scores = {}
    for name, (pairs, outputs) in answers.items():
        metrics = task.metrics(outputs, pairs, terms["threshold"])
        reached = _precision_and_recall(task, (pairs, outputs), terms["threshold"])
        scores[name] = metrics | reached | terms
    return scores


def _precision_and_recall(task: Task, answers: Answers, threshold: float | None) -> Scores:
    pairs, outputs = answers
    both = precision_and_recall(flagged(task, outputs, threshold), is_positive(task, pairs))
    return {"precision": both["precision"], "recall": both["recall"]}
