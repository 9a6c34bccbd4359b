"""Which of a pair's texts a base model should read first.

A model that was trained on pairs expects them in one order: for NLI, the premise and then the
hypothesis. Given the other order, it knows far less than it could.
"""

from dataclasses import replace

import numpy as np

from pairtune.data.holdout import FEW_ROWS
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.windows import closest_windows
from pairtune.models.model import Model
from pairtune.runs.record import Order
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto.linear_probe import (
    CLEARLY,
    FOLDS,
    ONE_STANDARD_ERROR,
    cross_validate_head,
    is_better,
)
from pairtune.training.engine import Engine
from pairtune.utils.log import logger

_TRIAL_ROWS = 300


def choose_order(model: Model, engine: Engine, train: Pairs, seed: int) -> Order:
    """Try each order, and the mean of both, on the frozen model and some of the training rows."""
    task = model.spec.as_task
    pairs = train.take(sample_rows(task, train, _TRIAL_ROWS))
    folds = fold_masks(task, pairs, FOLDS, seed)
    if len(folds) < FOLDS:
        return "given"
    if model.spec.rule != "first":
        pairs = closest_windows(pairs, model.tokenizer, model.spec.limits)
    engine.start(model.initial_weights(seed), 1.0)
    features: dict[Order, np.ndarray] = {
        "given": engine.features(encode(pairs, model.tokenizer, model.spec.limits)),
        "swapped": engine.features(encode(swap(pairs), model.tokenizer, model.spec.limits)),
    }
    # Reading both orders doubles the time of a fine-tuning, which can learn either by itself.
    if len(train) <= FEW_ROWS:
        features["both"] = (features["given"] + features["swapped"]) / 2

    def choose() -> Order:
        outputs = {
            order: cross_validate_head(task, each, pairs, folds) for order, each in features.items()
        }
        return _best_order(task, pairs, outputs, few=len(train) <= FEW_ROWS)

    return engine.world.lead(choose)


def apply_order(model: Model, order: Order) -> None:
    """Make the model read its pairs so. Users go on giving them in their own order."""
    if order == "swapped":
        logger.info(
            "Order: the model reads text_b first, since frozen it fits these rows better so."
        )
        model.swap_texts()
    elif order == "both":
        logger.info(
            "Order: the model reads each pair both ways, as with --symmetric, since frozen it fits "
            "these rows better so."
        )
        model.read_both_orders()


def swap(pairs: Pairs) -> Pairs:
    """The same rows, with their two texts changed over."""
    assert pairs.text_b is not None
    return replace(pairs, text_a=pairs.text_b, text_b=pairs.text_a)


def _best_order(task: Task, pairs: Pairs, outputs: dict[Order, np.ndarray], few: bool) -> Order:
    """The order with the lowest loss. To overrule the user's, a swap needs more than chance."""
    losses = {order: task.metrics(each, pairs)["loss"] for order, each in outputs.items()}
    p_value = ONE_STANDARD_ERROR if few else CLEARLY
    best: Order = "given"
    if is_better(task, pairs, outputs["swapped"], outputs["given"], "loss", p_value):
        best = "swapped"
    if "both" in losses and losses["both"] < losses[best]:
        best = "both"
    return best
