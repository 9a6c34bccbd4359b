"""Out-of-fold predictions on the training rows, and how strongly they dispute each label."""

from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from pairtune.config import Config, Training
from pairtune.data.pairs import Pairs
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.models.devices import Hardware
from pairtune.splits.loading import read_splits
from pairtune.tasks import choose_task, kind_of
from pairtune.tasks.checks import require_row_labels
from pairtune.tasks.outputs import label_doubts
from pairtune.training.distributed import World
from pairtune.training.prepare import prepare_trainer
from pairtune.training.trainer import Diverged
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.settings import narrow


class Doubts(NamedTuple):
    """What models that never saw them say of the labelled training rows."""

    pairs: Pairs
    predictions: list
    doubts: np.ndarray
    leads: bool
    """Whether this process is the one that should write the result."""


def doubt_labels(options: Any, data: Any, hardware: Hardware, world: World) -> Doubts:
    """Cross-validate on the training rows. `options` are those of the `suspects` command."""
    source = options.data_dir if data is None else data
    splits = read_splits(source, options, kind=kind_of(options.task), hold_out=False)
    if splits.train is None:
        raise PairtuneError(f"{options.data_dir} has no train file. Name the file to look at.")
    pairs, splits = splits.train.labelled(), replace(splits, dev=None, test=None)
    task = choose_task(options.task, splits, options.positive_label)
    require_row_labels(task, "The search for doubtful labels")
    folds = fold_masks(task, pairs, options.folds, options.seed)
    if len(folds) < options.folds:
        raise PairtuneError(
            f"{pairs.source} has too few distinct rows for --folds {options.folds}."
        )

    def report(outputs: np.ndarray, scored: np.ndarray) -> bool:
        done = sum(scored[fold].all() for fold in folds)
        logger.info(f"Fold {done} of {len(folds)} is done.")
        return True

    config = Config(**asdict(narrow(Training, asdict(options))))
    outputs = prepare_trainer(config, splits, task, hardware, world).cross_validate(folds, report)
    if not np.isfinite(outputs).all():
        raise Diverged("a model's outputs were not finite")
    doubts = label_doubts(task, outputs, task.targets(pairs))
    return Doubts(pairs, task.predictions(outputs), doubts, world.leads)
