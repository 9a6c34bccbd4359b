"""What a frozen model makes of a pool's rows, for a linear head to learn from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pairtune.config import Config, Running, Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation.words import count_features, overlap_features
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.devices import choose_hardware
from pairtune.models.spec import Spec
from pairtune.tasks.base import Task
from pairtune.training.auto.base_model import choose_model
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import narrow

Features = Callable[[Pairs], np.ndarray]
"""Rows in, (rows, width) out."""

_LIMITS = Limits(128)
_HASHED_WORDS = 512


def features_of_start(task: Task, pool: Pairs, options: Scoring) -> Features:
    """Those of the base model that `train` would take; with no way to get it, the words."""
    hardware = choose_hardware(narrow(Running, vars(options)))
    try:
        with quiet():
            few = replace(pool.first(50), first_stage=None)
            name = choose_model(Config(), task, {"train": few}, hardware)
            scorer = NetworkScorer.frozen(name, Spec.of(task, _LIMITS), hardware)
    except PairtuneError as error:
        logger.warning(f"Questions are chosen by their words alone. {error}")
        return _words
    logger.info(f"Questions are chosen with {name}.")
    return scorer.features


def _words(rows: Pairs) -> np.ndarray:
    if rows.text_b:
        return overlap_features(rows)
    counts = count_features("text_a", rows).toarray()
    return counts.reshape(len(rows), -1, _HASHED_WORDS).sum(axis=1)
