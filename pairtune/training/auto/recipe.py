"""Choosing the learning rate, layer decay, batch size and epochs, where the user has not."""

import math
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pairtune.config import USUAL_BATCH_SIZE, Config, Plan
from pairtune.models.format import LSTM_FAMILY
from pairtune.models.spec import Spec
from pairtune.tasks.base import Task
from pairtune.tasks.checks import choose_metric
from pairtune.utils.log import logger
from pairtune.utils.settings import narrow

if TYPE_CHECKING:
    from pairtune.models.devices import Hardware
    from pairtune.runs.record import Start

_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 3, 20, 100
# A head that is already in place needs fewer steps, and a trained one needs only one long epoch.
_MOST_EPOCHS_WITH_HEAD, _FEWEST_STEPS_WITH_HEAD, _ENOUGH_STEPS_WITH_OWN_HEAD = 5, 30, 500
_SMALLER_BATCH_SIZES = (16, 8)

FAR = 0.7
"""From this `Start.distance` on, a task counts as new to the base model."""

Head = Literal["new", "fitted", "kept"]
"""How the head starts: at random, from a fit on the frozen model, or as the base model has it."""


class Need(NamedTuple):
    """The training that a small set needs, beyond the usual recipe."""

    usual_rows: int
    """From so many rows on, the usual recipe is enough."""
    steps: int
    epochs: int
    """The batches shrink until the steps fit into these."""


NEAR_NEED, FAR_NEED = Need(1600, 500, 4), Need(3200, 500, 4)
"""For a task that is near to what the base model knows, and for one that is new to it."""
TAUGHT_NEED = Need(1600, 150, 3)
"""A teacher's mistakes make a task look new, and a long training would learn them by heart."""


def need_of(config: Config, rows: int, distance: float) -> Need | None:
    """What a set needs under a fitted head. None where the usual recipe is to be used."""
    need = FAR_NEED if distance >= FAR else NEAR_NEED
    if config.teacher or config.unlabelled:
        need = TAUGHT_NEED
    return need if rows < need.usual_rows else None


class Length(NamedTuple):
    """How much training a set gets."""

    batch_size: int
    epochs: int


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
    if_small: dict[Need, tuple[float, float]] | None = None
    """The rate and layer decay for each need. Only where it was measured is a need heeded."""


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
    for_deberta = dict.fromkeys((NEAR_NEED, TAUGHT_NEED), (2e-4, 0.8))
    for_deberta[FAR_NEED] = 2e-4, 0.9 if width <= 384 else 0.8
    if family == "deberta-v2" and model.vocab_size < 200_000:  # DeBERTa-v3 goes by this type too.
        return Recipe(1e-4, 0.8, "DeBERTa-v3", if_small=for_deberta)
    if family == "deberta-v2":
        return Recipe(2e-5, 1.0, "multilingual DeBERTa", if_small=for_deberta)
    if family == "electra":
        return Recipe(3e-4 if width <= 256 else 1e-4, 0.8, "ELECTRA")
    if family in ("bert", "distilbert", "modernbert"):
        return Recipe(5e-5, 1.0, "multilingual BERT" if family == "bert" else family)
    return Recipe(2e-5, 1.0, family)


def hardware_for(architecture: Any, hardware: "Hardware") -> "Hardware":
    """The hardware, less the fast paths that a model with this config cannot train on."""
    if recipe_for(architecture, False).is_plain:
        return replace(hardware, precision="fp32", graphs=False)
    return hardware


def length_for(config: Config, task: Task, rows: int, head: Head, need: Need | None) -> Length:
    """The batch size and the epochs that suit this many rows, unless the user has given them."""

    def steps_at(batch_size: int) -> int:
        return math.ceil(rows / (batch_size * config.gradient_accumulation))

    def epochs_to_take(steps: int, most: int) -> int:
        return min(most, max(_EPOCHS, math.ceil(steps / steps_at(batch_size))))

    batch_size = config.batch_size or USUAL_BATCH_SIZE
    if need:
        for smaller in _SMALLER_BATCH_SIZES:
            if config.batch_size is None and need.epochs * steps_at(batch_size) < need.steps:
                batch_size = smaller
        epochs = need.epochs
    elif head != "new" and config.tries_frozen:
        epochs = epochs_to_take(_FEWEST_STEPS_WITH_HEAD, _MOST_EPOCHS_WITH_HEAD)
        if head == "kept":
            epochs = min(epochs, max(1, round(_ENOUGH_STEPS_WITH_OWN_HEAD / steps_at(batch_size))))
    else:
        epochs = epochs_to_take(_FEWEST_STEPS, _MOST_EPOCHS)
        if config.preset != "base":
            epochs = max(epochs, epochs_to_take(task.steps_to_learn, 2 * _EPOCHS))
    return Length(batch_size, config.epochs or epochs)


def make_plan(
    config: Config,
    model: str,
    architecture: Any,
    spec: Spec,
    start: "Start",
    keeps_head: bool,
    rows: int,
    is_search: bool = False,
) -> Plan:
    """The config with every open setting filled in. `architecture` is the model's own config.

    `is_search` says that the rows are a first stage's results.
    """
    rate, decay = config.learning_rate, config.layer_decay
    recipe = recipe_for(architecture, keeps_head, is_search)
    need = None
    if recipe.if_small and start.distance is not None:
        need = need_of(config, rows, start.distance)
    if recipe.if_small and need:
        new = ", whose task is new to it" if need == FAR_NEED else ""
        recipe = Recipe(*recipe.if_small[need], f"{recipe.reason} on a small set{new}")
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
    head: Head = "kept" if keeps_head else "fitted" if start.fitted_head else "new"
    batch_size, epochs = length_for(config, spec.as_task, rows, head, need)
    if config.epochs is None:
        epochs = max(epochs, min(_MOST_EPOCHS, recipe.rows_to_see // rows))
    is_usual = (batch_size, epochs) == (
        config.batch_size or USUAL_BATCH_SIZE,
        config.epochs or _EPOCHS,
    )
    if not (is_usual or config.minutes or config.max_steps):
        logger.info(
            f"Epochs: {epochs}, in batches of {batch_size}, to suit {rows:,} rows. --epochs and "
            "--batch_size set them."
        )
    patience = config.patience
    if is_search and keeps_head and config.epochs is None and not config.search:
        patience = patience or 1  # Often no epoch beats the reranker, and the first one shows that.
    chosen = {
        "model": model,
        "task": spec.task,
        "metric": choose_metric(spec.as_task, config.metric),
        "max_length": spec.max_length,
        "learning_rate": rate,
        "layer_decay": decay or 1.0,
        "epochs": epochs,
        "batch_size": batch_size,
        "patience": patience,
    }
    return narrow(Plan, asdict(config) | chosen)
