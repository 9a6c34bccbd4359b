"""Which of a pair's texts a base model should read first.

A model that was trained on pairs expects them in one order: for NLI, the premise and then the
hypothesis. Given the other order, it knows far less than it could.

Reading both orders is never chosen here. On a few hundred rows it fits entailment about as well as
one order does, and the model then no longer knows which text follows from which.
"""

from dataclasses import replace

from pairtune.data.pairs import Pairs
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.model import Model
from pairtune.runs.record import Order
from pairtune.tasks.sampling import sample_rows
from pairtune.training.engine import Engine
from pairtune.training.linear_probe import (
    FITTED_ROWS,
    FOLDS,
    ONE_STANDARD_ERROR,
    cross_validate_head,
    is_better,
)
from pairtune.utils.log import logger


def choose_order(model: Model, engine: Engine, train: Pairs, seed: int) -> Order:
    """Try each order on the frozen model and some of the training rows."""
    task = model.spec.as_task
    pairs = train.take(sample_rows(task, train, FITTED_ROWS))
    folds = fold_masks(task, pairs, FOLDS, seed)
    if len(folds) < FOLDS:
        return "given"
    engine.start(model.initial_weights(seed), 1.0)
    scorer = NetworkScorer.on(model, engine)
    features = [scorer.features(pairs), scorer.features(swap(pairs))]

    def choose() -> Order:
        given, swapped = (cross_validate_head(task, each, pairs, folds) for each in features)
        # A needless swap costs next to nothing, and a missed one up to ten points.
        leads = is_better(task, pairs, swapped, given, "loss", ONE_STANDARD_ERROR)
        return "swapped" if leads else "given"

    return engine.world.lead(choose)


def apply_order(model: Model, order: Order) -> None:
    """Make the model read its pairs so. Users go on giving them in their own order."""
    if order == "swapped":
        logger.info(
            "Order: the model reads text_b first, since frozen it fits these rows better so."
        )
        model.swap_texts()


def swap(pairs: Pairs) -> Pairs:
    """The same rows, with their two texts changed over."""
    assert pairs.text_b is not None
    return replace(pairs, text_a=pairs.text_b, text_b=pairs.text_a)
