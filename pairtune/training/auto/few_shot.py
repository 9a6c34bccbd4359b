"""With few labels, cross-validation decides on the head, and on whether to fine-tune at all."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pairtune.config import Config
from pairtune.data.holdout import FEW_ROWS
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.runs.outputs import scored_rows
from pairtune.runs.selection import selection_key
from pairtune.training.auto.recipe import make_plan
from pairtune.training.inheritance import seen_by_base_model
from pairtune.training.linear_probe import CLEARLY, FOLDS, ONE_STANDARD_ERROR, is_better
from pairtune.training.trainer import Diverged, Trainer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_SHORT_RUN_STEPS = 200


class OutOfFold(NamedTuple):
    """Outputs for the training rows, each from a model that did not see it; or else NaN."""

    model: np.ndarray
    """Of the way of training that was chosen."""
    frozen: np.ndarray | None
    """Of the frozen base model, if fine-tuning beat it."""


def applies(config: Config, trainer: Trainer) -> bool:
    """Whether this run is to be judged by cross-validation."""
    if "dev" not in trainer.data.labelled:
        return not config.folds
    few = len(trainer.data.labelled["train"]) <= FEW_ROWS and trainer.task.unit.can_cross_validate
    if not (few and config.leaves_few_rows_open and trainer.model.head_bias_name):
        return False
    return len(_folds(trainer)) == FOLDS


def choose_how_to_train(trainer: Trainer, *, may_refit: bool = True) -> tuple[Trainer, OutOfFold]:
    """A trainer for the better way: a head on the frozen model, or fine-tuning from there.

    Without `may_refit`, the base model's own head stays: it knows rows that are not here.
    """
    task, train, metric = trainer.task, trainer.data.labelled["train"], trainer.plan.metric
    folds = _folds(trainer)
    if len(folds) < 2:
        raise _nothing_to_judge_by(trainer)
    logger.info(f"With {len(train):,} rows, cross-validation decides whether to fine-tune.")
    judged = np.logical_or.reduce(folds)
    if not judged.all():
        logger.info(
            f"{trainer.plan.model} has already trained on {(~judged).sum():,} of them, so only the "
            f"other {judged.sum():,} are scored."
        )
    if trainer.model.head_bias_name is None:  # Such a head cannot be fitted.
        return _conclude(trainer, OutOfFold(trainer.cross_validate(folds), None), head_only=False)

    def score(outputs: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
        pairs = train.take(np.flatnonzero(rows))
        scores = task.tuned(outputs[rows], pairs).metrics(outputs[rows], pairs)
        return selection_key(scores, metric)

    if trainer.probe.own_head and not may_refit:
        frozen, refit = _own_outputs(trainer, folds), False
    else:
        frozen, refit = trainer.probe.cross_validate(trainer.plan.seed, folds), True
    if trainer.probe.own_head and refit:
        as_it_is = _own_outputs(trainer, folds)
        wins = score(as_it_is, judged) >= score(frozen, judged)
        if task.favours_base_model and not wins:  # It also wins what could be chance.
            rows = train.take(np.flatnonzero(judged))
            wins = not is_better(task, rows, frozen[judged], as_it_is[judged], metric, CLEARLY)
        if wins:
            frozen, refit = as_it_is, False
    trainer = trainer.but(start=trainer.start.model_copy(update={"fitted_head": refit}))

    def leads(tuned: np.ndarray, scored: np.ndarray) -> bool:
        return score(tuned, scored)[0] > score(frozen, scored)[0]

    try:  # Fine-tuning a fold is slow, so it goes on only while it leads.
        tuned = trainer.cross_validate(folds, keep_going=leads)
    except Diverged:
        tuned = np.full_like(frozen, np.nan)
    wins = bool(np.isfinite(tuned[judged]).all()) and leads(tuned, judged)
    # The simpler model is kept unless the other leads by more than a standard error.
    pairs = train.take(np.flatnonzero(judged))
    if wins and np.isfinite(task.metrics(frozen[judged], pairs)[metric]):
        wins = is_better(task, pairs, tuned[judged], frozen[judged], metric, ONE_STANDARD_ERROR)
    if wins:
        return _conclude(trainer, OutOfFold(tuned, frozen), head_only=False)
    return _conclude(trainer, OutOfFold(frozen, None), head_only=True)


def repeat_cross_validation(trainer: Trainer) -> OutOfFold | None:
    """For a resumed run, the out-of-fold outputs of the way that it chose."""
    start, folds, frozen = trainer.start, _folds(trainer), None
    if len(folds) < 2:
        return None
    if start.fitted_head:
        frozen = trainer.probe.cross_validate(trainer.plan.seed, folds)
    elif trainer.probe.own_head:
        frozen = _own_outputs(trainer, folds)
    if start.head_only and frozen is not None:
        return OutOfFold(frozen, None)
    return OutOfFold(trainer.cross_validate(folds), frozen)


def refit_misleading_head(config: Config, trainer: Trainer) -> Trainer:
    """Treat a kept head as a new one, if it has the user's label names and means something else.

    A short run, at the low learning rate that a kept head gets, could not move it far enough.
    """
    task, plan, probe = trainer.task, trainer.plan, trainer.probe
    if trainer.data.labelled["train"].first_stage is not None:
        return trainer  # In a search, a reranker's head must stay, to compete on dev.
    rows = len(trainer.data.examples.rows)
    steps = plan.epochs * rows / (plan.batch_size * plan.gradient_accumulation)
    can_refit = probe.own_head and trainer.model.head_bias_name and task.unit.can_cross_validate
    if not (can_refit and config.leaves_recipe_open and steps < _SHORT_RUN_STEPS):
        return trainer
    pairs = probe.pairs("train")
    folds = fold_masks(task, pairs, FOLDS, plan.seed)
    if len(folds) < FOLDS:
        return trainer
    refitted, as_it_is = probe.cross_validate(plan.seed, folds), probe.outputs(plan.seed, "train")
    if not is_better(task, pairs, refitted, as_it_is, task.metric_for_heads(plan.metric), CLEARLY):
        return trainer
    logger.info(
        "Refitting the head after all: in cross-validation, a new one fits these rows better."
    )
    start = trainer.start.model_copy(
        update={"fitted_head": True, "distance": probe.distance(plan.seed)}
    )
    model = trainer.model
    plan = make_plan(config, plan.model, model.config, model.spec, start, False, rows)
    return trainer.but(plan=plan, start=start)


def _folds(trainer: Trainer) -> list[np.ndarray]:
    """A mask over the training rows for each fold.

    A row that the base model has already trained on is in no fold: it is learnt from, not scored.
    """
    train = trainer.data.labelled["train"]
    new = np.flatnonzero(~seen_by_base_model(trainer.plan, train))
    if not len(new):
        return []
    masks = fold_masks(trainer.task, train.take(new), FOLDS, trainer.plan.seed)
    return [np.isin(np.arange(len(train)), new[mask]) for mask in masks]


def _own_outputs(trainer: Trainer, folds: list[np.ndarray]) -> np.ndarray:
    """The base model's outputs under its own head, for the rows that are in a fold."""
    outputs = trainer.probe.outputs(trainer.plan.seed, "train")
    outputs[~np.logical_or.reduce(folds)] = np.nan
    return outputs


def _nothing_to_judge_by(trainer: Trainer) -> PairtuneError:
    train = trainer.data.labelled["train"]
    if seen_by_base_model(trainer.plan, train).any():
        return PairtuneError(
            f"--model {trainer.plan.model} has already trained on the rows of {train.source}, so "
            "none is left to judge by. Add new rows, pass --dev_file, or leave out --model."
        )
    return PairtuneError(
        f"{train.source} has too few distinct rows, queries or groups to hold any out. Add rows, "
        "or pass --dev_file."
    )


def _conclude(trainer: Trainer, found: OutOfFold, *, head_only: bool) -> tuple[Trainer, OutOfFold]:
    """The trainer for the way that won, whose start holds that way's estimate."""
    pairs, outputs = scored_rows(trainer.data.labelled["train"], found.model)
    if not len(pairs):
        raise Diverged("the outputs in cross-validation were not finite")
    changes = {
        "head_only": head_only,
        "cross_validation": scores_with_intervals(
            trainer.task.tuned(outputs, pairs), outputs, pairs
        ),
        "cross_validated_rows": len(pairs),
    }
    plan = replace(trainer.plan, epochs=1) if head_only else trainer.plan
    return trainer.but(plan=plan, start=trainer.start.model_copy(update=changes)), found
