"""--folds: dealing the training rows into folds, each of which one model leaves out."""

from dataclasses import dataclass

import numpy as np

from pairtune.config import Config
from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.runs.outputs import OUT_OF_FOLD, BySplit
from pairtune.tasks.base import Task
from pairtune.training.inheritance import earlier_run, seen_by_base_model
from pairtune.training.trainer import Diverged, Trainer
from pairtune.utils.errors import PairtuneError


@dataclass(frozen=True, eq=False)
class Fold:
    """The training rows that one model does not learn from, and then predicts."""

    train: Pairs
    """All of the split, with a label or not."""
    left_out: np.ndarray
    """(rows,) bool."""

    @property
    def learnt_rows(self) -> np.ndarray:
        """The other rows, by their places among those that have a label."""
        return np.flatnonzero(~self.left_out[_has_label(self.train)])

    def outputs(self, trainer: Trainer) -> BySplit:
        """What the weights in training give on this fold. Every other row has NaN."""
        found = trainer.predict(self.train.take(np.flatnonzero(self.left_out))).outputs
        if not np.isfinite(found).all():
            raise Diverged("the model's outputs on its fold were not finite")
        outputs = np.full((len(self.train), found.shape[1]), np.nan)
        outputs[self.left_out] = found
        return {"train": outputs, OUT_OF_FOLD: outputs[_has_label(self.train)]}


def deal_folds(config: Config, task: Task, splits: Splits) -> list[Fold]:
    """The folds that --folds asks for, if any. No label has a say in them."""
    train = splits.train
    if not (config.folds and train):
        return []
    _refuse_misfits(config, task, splits)
    masks = fold_masks(task, train, config.folds, config.seed)
    labelled = _has_label(train)
    if len(masks) < config.folds or not all(labelled[mask].any() for mask in masks):
        units = "groups" if train.group_ids else task.unit.name
        raise PairtuneError(
            f"{train.source} has too few distinct {units} with labels for --folds {config.folds}. "
            "Ask for fewer folds."
        )
    return [Fold(train, mask) for mask in masks]


def _refuse_misfits(config: Config, task: Task, splits: Splits) -> None:
    """Refuse what cannot go with folds, and what would let a model know its fold's labels."""
    assert splits.train
    if not task.unit.can_cross_validate:
        raise PairtuneError(f"--folds cannot be used for {task.name}. For an ensemble: --seeds 5")
    if config.seeds > 1:
        raise PairtuneError("--folds and --seeds each train several models. Give only one.")
    if config.teacher:
        raise PairtuneError(
            "--folds cannot go with --teacher, whose answers may give away the labels of every "
            "fold. Leave one of them out."
        )
    for flag in ("patience", "search"):
        if getattr(config, flag) and not splits.dev:
            raise PairtuneError(
                f"--{flag} chooses on dev, and --folds holds no dev out. Pass --dev_file, or "
                "leave one of them out."
            )
    if seen := seen_by_base_model(config, splits.train.labelled()).sum():
        raise PairtuneError(
            f"--model {config.model} has already trained on {seen:,} of the rows of "
            f"{splits.train.source}, so their predictions would not be out of fold. Start from "
            "another model, or leave out --folds."
        )
    if config.earlier_rows != 0 and earlier_run(config):
        raise PairtuneError(
            f"--folds cannot mix in the rows that --model {config.model} trained on. To start "
            "from its weights alone, pass --earlier_rows 0."
        )


def _has_label(pairs: Pairs) -> np.ndarray:
    return np.array([label is not None for label in pairs.labels])
