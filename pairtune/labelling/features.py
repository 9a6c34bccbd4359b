"""What a frozen model makes of a pool's rows, for a linear head to learn from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pairtune.config import Config, Running, Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation.words import count_features, overlap_features
from pairtune.inference.predictor import Predictor
from pairtune.inference.torch_backend import TorchBackend
from pairtune.inference.windows import closest_windows
from pairtune.models.devices import choose_hardware
from pairtune.models.model import Model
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


def features_of_checkpoint(predictor: Predictor) -> Features:
    """What the checkpoint's last layer reads. An export shows only what that layer gives."""
    backend, spec = predictor.backends[0], predictor.spec
    if not isinstance(backend, TorchBackend) or spec.symmetric:
        return predictor.outputs
    return lambda rows: _read(backend, rows, predictor.tokenizer, spec.limits)


def features_of_start(task: Task, pool: Pairs, options: Scoring) -> Features:
    """Those of the base model that `train` would take; with no way to get it, the words."""
    hardware = choose_hardware(narrow(Running, vars(options)))
    try:
        with quiet():
            few = replace(pool.first(50), first_stage=None)
            model = Model(choose_model(Config(), task, {"train": few}, hardware))
            model.set_head(Spec.of(task, _LIMITS))
            backend = TorchBackend(model.network(hardware), hardware.device, task.outputs)
    except PairtuneError as error:
        logger.warning(f"Questions are chosen by their words alone. {error}")
        return _words
    logger.info(f"Questions are chosen with {model.name}.")
    return lambda rows: _read(backend, rows, model.tokenizer, _LIMITS)


def _read(backend: TorchBackend, rows: Pairs, tokenizer: object, limits: Limits) -> np.ndarray:
    return backend.features(encode(closest_windows(rows, tokenizer, limits), tokenizer, limits))


def _words(rows: Pairs) -> np.ndarray:
    if rows.text_b:
        return overlap_features(rows)
    counts = count_features("text_a", rows).toarray()
    return counts.reshape(len(rows), -1, _HASHED_WORDS).sum(axis=1)
