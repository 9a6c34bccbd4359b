"""Out-of-fold predictions on the training rows, and how strongly they dispute each label."""

from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.splits import read_splits
from pairtune.evaluation.baselines import fold_masks
from pairtune.models.devices import Hardware
from pairtune.tasks import choose_task, kind_of
from pairtune.training.distributed import World
from pairtune.training.job import prepare
from pairtune.training.loop import Diverged, fit
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


def doubt_labels(
    options: Any, data: Any, hardware: Hardware, world: World
) -> tuple[Pairs, list, np.ndarray, bool]:
    """The labelled rows, their predictions and doubts, and whether this process leads."""
    source = options.data_dir if data is None else data
    splits = read_splits(source, options, kind=kind_of(options.task), hold_out=False)
    if splits.train is None:
        raise PairtuneError(f"{options.data_dir} has no train file. Name the file to look at.")
    splits = replace(splits, dev=None, test=None)
    task, pairs = choose_task(options.task, splits, options.positive_label), splits.items()[0][1]
    task.require_rows("The search for doubtful labels")
    pairs = pairs.labelled()
    if len(folds := fold_masks(task, pairs, options.folds, options.seed)) < options.folds:
        raise PairtuneError(
            f"{pairs.source} has too few distinct rows for --folds {options.folds}."
        )
    job = prepare(options, splits, task, hardware, world)
    outputs = np.empty((len(pairs), task.outputs))
    for number, held in enumerate(folds, 1):
        logger.info(f"Fold {number} of {len(folds)}")
        fit(job, job.plan, rows=np.flatnonzero(~held))
        outputs[held] = job.predict("train", np.flatnonzero(held))
    if not np.isfinite(outputs).all():
        raise Diverged("a model's outputs were not finite")
    return pairs, task.predictions(outputs), task.doubts(outputs, task.targets(pairs)), world.leads
