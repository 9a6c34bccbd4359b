"""Choosing the learning rate, the layer decay and the epochs where the user has not."""

import math
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from pairtune.config import Config, Plan
from pairtune.models.devices import Hardware
from pairtune.models.format import LSTM_FAMILY
from pairtune.models.spec import Spec
from pairtune.runs.record import Start
from pairtune.tasks.base import Task
from pairtune.tasks.checks import choose_metric
from pairtune.utils.log import logger
from pairtune.utils.settings import narrow

_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 3, 20, 100
# A head that is already in place needs fewer steps, and a trained one needs only one long epoch.
_MOST_EPOCHS_WITH_HEAD, _FEWEST_STEPS_WITH_HEAD, _ENOUGH_STEPS_WITH_OWN_HEAD = 5, 30, 500


class Recipe(NamedTuple):
    """The settings that suit a family of models."""

    rate: float
    layer_decay: float
    reason: str
    """The family, in words that follow "Recipe for"."""
    needs_decay: bool = True
    """Whether a high rate is safe only with the layer decay."""
    rows_to_see: int = 0
    """Over all epochs. A small set gets more epochs, to come near this."""
    is_plain: bool = False
    """Whether it trains only in fp32 and without CUDA graphs."""


_LSTM = Recipe(2e-3, 0.5, "the LSTM", needs_decay=False, rows_to_see=60_000, is_plain=True)


def recipe_for(model: Any, keeps_head: bool, is_search: bool = False) -> Recipe:
    """The recipe for a transformers config. docs/accuracy.md says which ones were measured."""
    family, layers = model.model_type, getattr(model, "num_hidden_layers", 12)
    width = getattr(model, "hidden_size", 768)
    if family == LSTM_FAMILY:
        return _LSTM
    if layers > 22 or width > 768:
        return Recipe(1e-5, 1.0, "large models")
    is_small_bert = family == "bert" and width <= 512 and layers <= 6
    if keeps_head and is_small_bert and is_search:
        return Recipe(1e-4, 0.9, "a small reranker on a new corpus")
    if keeps_head:
        return Recipe(2e-5, 1.0, "a model that already knows the task")
    if is_small_bert:
        return Recipe(4e-4, 0.8, "small BERTs")
    if family == "bert" and model.vocab_size < 100_000:
        return Recipe(2e-4, 0.8, "BERT")
    if family == "deberta-v2" and model.vocab_size < 200_000:  # DeBERTa-v3 goes by this type too.
        return Recipe(1e-4, 0.8, "DeBERTa-v3")
    if family == "deberta-v2":
        return Recipe(2e-5, 1.0, "multilingual DeBERTa")
    if family == "electra":
        return Recipe(3e-4 if width <= 256 else 1e-4, 0.8, "ELECTRA")
    if family in ("bert", "distilbert", "modernbert"):
        return Recipe(5e-5, 1.0, "multilingual BERT" if family == "bert" else family)
    return Recipe(2e-5, 1.0, family)


def hardware_for(architecture: Any, hardware: Hardware) -> Hardware:
    """The hardware, less the fast paths that a model with this config cannot train on."""
    if recipe_for(architecture, False).is_plain:
        return replace(hardware, precision="fp32", graphs=False)
    return hardware


def epochs_for(config: Config, task: Task, rows: int, has_head: bool, own_head: bool) -> int:
    """How many epochs suit this many rows.

    `has_head` is for a fitted or a trained head, and `own_head` for a trained one.
    """
    steps = math.ceil(rows / (config.batch_size * config.gradient_accumulation))
    if config.preset != "auto" or not has_head:
        epochs = min(_MOST_EPOCHS, max(_EPOCHS, math.ceil(_FEWEST_STEPS / steps)))
        if config.preset == "base":
            return epochs
        return max(epochs, min(2 * _EPOCHS, math.ceil(task.steps_to_learn / steps)))
    epochs = min(_MOST_EPOCHS_WITH_HEAD, max(_EPOCHS, math.ceil(_FEWEST_STEPS_WITH_HEAD / steps)))
    return min(epochs, max(1, round(_ENOUGH_STEPS_WITH_OWN_HEAD / steps))) if own_head else epochs


def make_plan(
    config: Config,
    model: str,
    architecture: Any,
    spec: Spec,
    start: Start,
    keeps_head: bool,
    rows: int,
    is_search: bool = False,
) -> Plan:
    """The config with every open setting filled in. `architecture` is the model's own config.

    `is_search` says that the rows are a first stage's results.
    """
    rate, decay, epochs = config.learning_rate, config.layer_decay, config.epochs
    recipe = recipe_for(architecture, keeps_head, is_search)
    if rate is None:
        undecayed = decay is not None and decay > max(0.9, recipe.layer_decay)
        rate = min(recipe.rate, 5e-5) if undecayed and recipe.needs_decay else recipe.rate
        decay = decay or recipe.layer_decay
        line = f"Recipe for {recipe.reason}: learning rate {rate:g}, layer decay {decay:g}."
        if rate != recipe.rate:
            line += f" --layer_decay lowers the rate from {recipe.rate:g}, which needs more decay."
        logger.info(line)
    elif decay is None and recipe.layer_decay != 1:
        logger.info(
            "With --learning_rate, every layer learns at that rate. To keep the layer decay of "
            f"the recipe for {recipe.reason}: --layer_decay {recipe.layer_decay:g}"
        )
    if epochs is None:
        epochs = epochs_for(config, spec.as_task, rows, keeps_head or start.fitted_head, keeps_head)
        epochs = max(epochs, min(_MOST_EPOCHS, recipe.rows_to_see // rows))
        if epochs != _EPOCHS:
            logger.info(f"Epochs: {epochs}, to suit {rows:,} rows. --epochs sets them.")
    chosen = {
        "model": model,
        "task": spec.task,
        "metric": choose_metric(spec.as_task, config.metric),
        "max_length": spec.max_length,
        "learning_rate": rate,
        "layer_decay": decay or 1.0,
        "epochs": epochs,
    }
    return narrow(Plan, asdict(config) | chosen)
