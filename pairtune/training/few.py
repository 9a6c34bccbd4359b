"""With few rows, cross-validation decides on the head, and on whether to fine-tune at all."""

from dataclasses import replace

import numpy as np

from pairtune.config import Config
from pairtune.evaluation import paired
from pairtune.evaluation.baselines import fold_masks
from pairtune.evaluation.intervals import scores_with_intervals
from pairtune.training.frozen import FEW_ROWS, FOLDS, has_clearly_lower_loss, tally_of
from pairtune.training.job import Job
from pairtune.training.loop import Diverged, fit
from pairtune.training.recipe import make_plan
from pairtune.utils.log import logger

_ONE_STANDARD_ERROR = 0.32
"""As a two-sided p-value. The simpler model is kept unless the other leads by more."""
_SHORT_RUN_STEPS = 200


def is_few(config: Config, job: Job) -> bool:
    """A user who says how to fine-tune gets fine-tuning."""
    asked = ("epochs", "learning_rate", "layer_decay", "patience", "search", "teacher")
    free = all(getattr(config, name) is None for name in asked) and config.seeds == 1
    train = job.labelled["train"]
    return (
        free
        and config.preset != "base"
        and not job.task.kind.per_word
        and len(train) <= FEW_ROWS
        and job.pretrained.head_bias_name is not None
        and len(fold_masks(job.task, train, FOLDS)) == FOLDS
    )


def cross_validate(job: Job) -> Job:
    """The job as the better way would have it: the head alone, or fine-tuning from that head."""
    task, plan, pairs = job.task, job.plan, job.labelled["train"]
    logger.info(f"With {len(pairs):,} rows, cross-validation decides whether to fine-tune.")
    folds, features = fold_masks(task, pairs, FOLDS, plan.seed), job.features(plan.seed, "train")

    def merit(outputs: np.ndarray, rows: np.ndarray) -> tuple[float, float]:
        return job.merit(task.metrics(outputs[rows], pairs.take(rows)))

    frozen, fitted = _out_of_fold(job, folds), True
    if own := job.own_head:
        as_it_is, every = job.rescale(own(features)), np.arange(len(pairs))
        if merit(as_it_is, every) >= merit(frozen, every):
            frozen, fitted = as_it_is, False
    job = replace(job, start=job.start.model_copy(update={"fitted_head": fitted}))

    # Fine-tuning a fold is slow, so it goes on only while it leads.
    tuned, done, wins = np.empty_like(frozen), np.zeros(len(pairs), bool), True
    for held in folds:
        try:
            fit(job, plan, rows=np.flatnonzero(~held))
        except Diverged:
            wins = False
            break
        tuned[held], done = job.predict("train", np.flatnonzero(held)), done | held
        rows = np.flatnonzero(done)
        if not (wins := merit(tuned, rows)[0] > merit(frozen, rows)[0]):
            break
    if wins and np.isfinite(task.metrics(frozen, pairs)[plan.metric]):
        one, other = (tally_of(task, each, pairs, plan.metric) for each in (frozen, tuned))
        wins = paired.permutation(one, other, plan.metric).p_value < _ONE_STANDARD_ERROR

    estimate = scores_with_intervals(task, tuned if wins else frozen, pairs)
    start = job.start.model_copy(update={"head_only": not wins, "cross_validation": estimate})
    return replace(job, start=start, plan=plan if wins else replace(plan, epochs=1))


def mend_head(config: Config, job: Job) -> Job:
    """A kept head may have the user's label names and mean something else by them.

    A short run at its low learning rate cannot move it far, so it is then treated as a new head.
    """
    task, plan, own, rows = job.task, job.plan, job.own_head, len(job.tokens["train"])
    short = plan.epochs * rows / (plan.batch_size * plan.gradient_accumulation) < _SHORT_RUN_STEPS
    free = config.preset == "auto" and config.learning_rate is None
    if task.kind.per_word or not (own and short and free and job.pretrained.head_bias_name):
        return job
    pairs = job.labelled["train"].take(job.sample("train"))
    if len(folds := fold_masks(task, pairs, FOLDS, plan.seed)) < FOLDS:
        return job
    as_it_is = job.rescale(own(job.features(plan.seed, "train")))
    if not has_clearly_lower_loss(_out_of_fold(job, folds), as_it_is, task, pairs):
        return job
    logger.info(
        "Refitting the head after all: in cross-validation, a new one fits these rows better."
    )
    start = job.start.model_copy(update={"fitted_head": True})
    plan = make_plan(config, plan.model, job.pretrained.module.config, job.spec, start, False, rows)
    return replace(job, start=start, plan=plan)


def _out_of_fold(job: Job, folds: list[np.ndarray]) -> np.ndarray:
    """The outputs of heads on the frozen model, for the rows of `job.sample("train")`."""
    sample, features = job.sample("train"), job.features(job.plan.seed, "train")
    outputs = np.empty((len(sample), job.task.outputs))
    for held in folds:
        head = job.fitted_head(job.plan.seed, sample[~held], final=True)
        outputs[held] = job.rescale(head(features[held]))
    return outputs
