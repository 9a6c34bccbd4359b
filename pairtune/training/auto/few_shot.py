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
from pairtune.training.auto.recipe import make_plan, recipe_for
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
    """Of the frozen base model, if fine-tuning was chosen."""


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
    train, folds = trainer.data.labelled["train"], _folds(trainer)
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

    frozen, refit = _best_frozen(trainer, folds, may_refit=may_refit)
    trainer = trainer.but(start=trainer.start.model_copy(update={"fitted_head": refit}))
    try:
        tuned = _fine_tuned_if_it_wins(trainer, folds, frozen)
    except Diverged:
        tuned = None
    if tuned is None:
        return _conclude(trainer, OutOfFold(frozen, None), head_only=True)
    return _conclude(trainer, OutOfFold(tuned, frozen), head_only=False)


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


def _best_frozen(
    trainer: Trainer, folds: list[np.ndarray], *, may_refit: bool
) -> tuple[np.ndarray, bool]:
    """The frozen model's out-of-fold outputs under its best head, and whether that is a new one."""
    if trainer.probe.own_head and not may_refit:
        return _own_outputs(trainer, folds), False
    refitted = trainer.probe.cross_validate(trainer.plan.seed, folds)
    if not trainer.probe.own_head:
        return refitted, True
    as_it_is, judged = _own_outputs(trainer, folds), np.logical_or.reduce(folds)
    stays = _rank(trainer, as_it_is, judged) >= _rank(trainer, refitted, judged)
    if trainer.task.favours_base_model and not stays:  # It also wins what could be chance.
        stays = not _beats(trainer, refitted, as_it_is, judged, CLEARLY)
    return (as_it_is, False) if stays else (refitted, True)


def _fine_tuned_if_it_wins(
    trainer: Trainer, folds: list[np.ndarray], frozen: np.ndarray
) -> np.ndarray | None:
    """Fine-tuning's out-of-fold outputs; None if the `frozen` ones are to be preferred.

    So few rows seldom tell the two apart. The way that usually wins is kept, unless the other
    leads by a standard error. That is fine-tuning only where there is a recipe for small sets.
    """
    judged = np.logical_or.reduce(folds)
    has_recipe = recipe_for(trainer.model.config, keeps_head=False).if_small is not None
    if has_recipe and trainer.start.distance is not None:
        tuned = trainer.cross_validate(folds)
        is_usable = np.isfinite(tuned[judged]).all()
        loses = not is_usable or _beats(trainer, frozen, tuned, judged, ONE_STANDARD_ERROR)
        return None if loses else tuned

    def leads(tuned: np.ndarray, scored: np.ndarray) -> bool:
        return _rank(trainer, tuned, scored)[0] > _rank(trainer, frozen, scored)[0]

    tuned = trainer.cross_validate(folds, keep_going=leads)  # A fold is slow to fine-tune.
    wins = bool(np.isfinite(tuned[judged]).all()) and leads(tuned, judged)
    pairs = trainer.data.labelled["train"].take(np.flatnonzero(judged))
    if wins and np.isfinite(trainer.task.metrics(frozen[judged], pairs)[trainer.plan.metric]):
        wins = _beats(trainer, tuned, frozen, judged, ONE_STANDARD_ERROR)
    return tuned if wins else None


def _rank(trainer: Trainer, outputs: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
    """A sort key by which the better outputs for this mask of training rows are higher."""
    pairs, outputs = trainer.data.labelled["train"].take(np.flatnonzero(rows)), outputs[rows]
    scores = trainer.task.tuned(outputs, pairs).metrics(outputs, pairs)
    return selection_key(scores, trainer.plan.metric)


def _beats(
    trainer: Trainer, new: np.ndarray, old: np.ndarray, rows: np.ndarray, p_value: float
) -> bool:
    """`is_better`, on this mask of training rows."""
    pairs = trainer.data.labelled["train"].take(np.flatnonzero(rows))
    return is_better(trainer.task, pairs, new[rows], old[rows], trainer.plan.metric, p_value)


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
