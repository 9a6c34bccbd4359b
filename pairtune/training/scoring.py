"""Scoring a trained model, and its rivals, on all that a run's results are made from."""

import numpy as np

from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.baselines import BASE_MODEL, TEACHER
from pairtune.inference.scorer import Answers
from pairtune.runs.outputs import OUT_OF_FOLD, SWAPPED, SWAPPED_ROWS, BySplit, Outputs, scored_rows
from pairtune.runs.run import Run
from pairtune.tasks.checks import is_binary
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto.few_shot import OutOfFold
from pairtune.training.auto.text_order import swap
from pairtune.training.trainer import Trainer


def held_out_outputs(trainer: Trainer, splits: Splits) -> Outputs:
    """What the weights in the engine give on every row of dev and test."""
    held_out = {name: pairs for name, pairs in splits.items() if name != "train"}
    return Outputs.of({name: _score_split(trainer, name, rows) for name, rows in held_out.items()})


def swapped_outputs(trainer: Trainer) -> BySplit:
    """What they give on some of dev with its texts swapped, where that says anything."""
    task, dev = trainer.task, trainer.data.labelled.get("dev")
    if not (dev and dev.text_b and is_binary(task)) or trainer.plan.symmetric:
        return {}
    if trainer.data.windows:  # A sentence and a document are not meant to change places.
        return {}
    swapped = swap(dev.take(sample_rows(task, dev, SWAPPED_ROWS)))
    return {SWAPPED: trainer.predict(swapped).outputs}


def rival_outputs(
    trainer: Trainer, out_of_fold: OutOfFold | None, teacher: BySplit, known: BySplit
) -> dict[str, BySplit]:
    """The outputs of the base model before any fine-tuning, and of the teacher.

    `known` has those of the base model that need not be computed again.
    """
    held_out = [name for name in trainer.data.labelled if name != "train"]
    base = dict(known)
    if trainer.base_model_on_dev is not None:
        base["dev"] = trainer.base_model_on_dev
    for name in [name for name in held_out if name not in base]:
        base[name] = trainer.probe.outputs(trainer.plan.seed, name)
    if out_of_fold and out_of_fold.frozen is not None:
        _, frozen = scored_rows(trainer.data.labelled["train"], out_of_fold.frozen)
        base[OUT_OF_FOLD if "dev" in held_out else "dev"] = frozen
    rivals = {BASE_MODEL: base}
    if teacher:
        rivals[TEACHER] = teacher
    return rivals


def kept_base_model_outputs(
    run: Run, trainer: Trainer, splits: Splits, outputs: Outputs
) -> BySplit:
    """Where no epoch beat the base model, the run's own outputs on test are the base model's."""
    if run.record.best_epoch != 0 or not splits.test or "test" not in trainer.data.labelled:
        return {}
    has_label = np.array([label is not None for label in splits.test.labels])
    return {"test": outputs.model["test"][has_label][trainer.probe.rows("test")]}


def _score_split(trainer: Trainer, name: str, pairs: Pairs) -> Answers:
    """All of a split's rows. The labelled ones go together, in the batches of `evaluate`."""
    is_unlabelled = np.array([label is None for label in pairs.labels])
    parts = []
    if name in trainer.data.labelled:
        parts.append(trainer.predict_split(name))
    if is_unlabelled.any():
        parts.append(trainer.predict(pairs.take(np.flatnonzero(is_unlabelled))))
    order_scored = np.argsort(is_unlabelled, kind="stable")
    return Answers.join(parts).take(np.argsort(order_scored))
