"""Which of a pair's texts a base model should read first.

A model that was trained on pairs expects them in one order: for NLI, the premise and then the
hypothesis. Given the other order, it knows far less than it could. Where many texts are judged
against the same few, as answers are against a reference or posts against a stance's target, those
few are the hypotheses. That shows in fine-tuning even where the frozen model cannot tell.

Reading both orders is never chosen here. On a few hundred rows it fits entailment about as well as
one order does, and the model then no longer knows which text follows from which.
"""

from dataclasses import replace

from pairtune.data.holdout import FEW_ROWS
from pairtune.data.pairs import Pairs
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.model import Model
from pairtune.runs.record import Order
from pairtune.tasks.sampling import sample_rows
from pairtune.training.engine import Engine
from pairtune.training.linear_probe import (
    FOLDS,
    ONE_STANDARD_ERROR,
    PROBABLY,
    cross_validate_head,
    is_better,
)
from pairtune.utils.log import logger

_TRIAL_ROWS = 300


def choose_order(model: Model, engine: Engine, train: Pairs, seed: int) -> Order:
    """Try each order on the frozen model and some of the training rows."""
    task = model.spec.as_task
    pairs = train.take(sample_rows(task, train, _TRIAL_ROWS))
    folds = fold_masks(task, pairs, FOLDS, seed)
    if len(folds) < FOLDS:
        return "given"
    engine.start(model.initial_weights(seed), 1.0)
    scorer = NetworkScorer.on(model, engine)
    features = [scorer.features(pairs), scorer.features(swap(pairs))]

    def choose() -> Order:
        given, swapped = (cross_validate_head(task, each, pairs, folds) for each in features)
        # To overrule the order that is expected, the other must lead by more than chance.
        p_value = ONE_STANDARD_ERROR if len(train) <= FEW_ROWS else PROBABLY
        if _knows_entailment(model) and _first_texts_repeat(train):
            return "given" if is_better(task, pairs, given, swapped, "loss", p_value) else "swapped"
        return "swapped" if is_better(task, pairs, swapped, given, "loss", p_value) else "given"

    return engine.world.lead(choose)


def _knows_entailment(model: Model) -> bool:
    return any("entail" in str(label).lower() for label in model.config.id2label.values())


def _first_texts_repeat(train: Pairs) -> bool:
    """Whether there are at most half as many distinct first texts as second ones."""
    return 2 * len(set(train.text_a)) <= len(set(train.text_b or ()))


def apply_order(model: Model, order: Order) -> None:
    """Make the model read its pairs so. Users go on giving them in their own order."""
    if order == "swapped":
        logger.info(
            "Order: the model reads text_b first, since that suits it better on these rows."
        )
        model.swap_texts()


def swap(pairs: Pairs) -> Pairs:
    """The same rows, with their two texts changed over."""
    assert pairs.text_b is not None
    return replace(pairs, text_a=pairs.text_b, text_b=pairs.text_a)
