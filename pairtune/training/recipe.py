"""Choosing the model and its training settings where the user has not."""

from dataclasses import replace
from typing import Any, NamedTuple

from pairtune.config import Config
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.models.hardware import Hardware
from pairtune.utils.console import note

_SMALL_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_CHINESE = "google-bert/bert-base-chinese"
_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MODELS = {
    "english": {
        "fast": "sentence-transformers/all-MiniLM-L6-v2",
        "base": "google-bert/bert-base-uncased",
        "best": "cross-encoder/nli-deberta-v3-base",
    },
    "chinese": {"fast": _SMALL_MULTILINGUAL, "base": _CHINESE, "best": _CHINESE},
    "other": {
        "fast": _SMALL_MULTILINGUAL,
        "base": "google-bert/bert-base-multilingual-cased",
        "best": "FacebookAI/xlm-roberta-base",
    },
}
_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "not English"}
_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 3, 20, 100


class Recipe(NamedTuple):
    rate: float
    layer_decay: float
    reason: str


def choose_model(config: Config, train: Pairs, hardware: Hardware) -> str:
    if config.model is not None:
        note(f"Model: {config.model}" + (", which overrides --preset." if config.preset else "."))
        return config.model
    language = detect_language(train)
    reason = f"the text is {_LANGUAGES[language]}"
    preset = config.preset or "base"
    if config.preset:
        reason += f" and --preset is {preset}"
    elif hardware.device.type != "cpu":
        reason += " and there is a GPU"
    elif language != "chinese":
        preset = "fast"
        reason += " and there is only a CPU, where a small model is several times faster"
    model = _MODELS[language][preset]
    note(f"Model: {model}, because {reason}. --model or --preset chooses another.")
    if (language, config.task, config.encoder) == ("english", "ranking", "cross"):
        note(f"To rank answers to questions, also try --model {_RERANKER}, which knows the task.")
    return model


def recipe_for(model: Any, keeps_head: bool) -> Recipe:
    """`model` is a transformers config. docs/accuracy.md says which recipes were measured."""
    family, layers = model.model_type, getattr(model, "num_hidden_layers", 12)
    width = getattr(model, "hidden_size", 768)
    if layers > 22 or width > 768:
        return Recipe(1e-5, 1.0, "large models")
    if keeps_head:
        return Recipe(2e-5, 1.0, "a model that already knows the task")
    if family == "bert" and width <= 512 and layers <= 6:
        return Recipe(4e-4, 0.8, "small BERTs")
    if family == "bert" and model.vocab_size < 100_000:
        return Recipe(2e-4, 0.8, "BERT")
    if family == "deberta-v2" and model.vocab_size < 200_000:  # DeBERTa-v3 goes by this type too.
        return Recipe(1e-4, 0.8, "DeBERTa-v3")
    if family == "electra":
        return Recipe(3e-4 if width <= 256 else 1e-4, 0.8, "ELECTRA")
    if family in ("bert", "distilbert", "modernbert"):
        return Recipe(5e-5, 1.0, "multilingual BERT" if family == "bert" else family)
    return Recipe(2e-5, 1.0, family)


def fill_recipe(config: Config, recipe: Recipe, rows: int) -> Config:
    """The config with its rate, layer decay and epochs all set."""
    rate, decay, epochs = config.learning_rate, config.layer_decay, config.epochs
    if rate is None:
        # The recipe's high rates are safe only with its layer decay.
        undecayed = decay is not None and decay > max(0.9, recipe.layer_decay)
        rate = min(recipe.rate, 5e-5) if undecayed else recipe.rate
        decay = decay or recipe.layer_decay
        note(f"Recipe for {recipe.reason}: learning rate {rate:g}, layer decay {decay:g}.")
    if epochs is None:
        steps = -(-rows // (config.batch_size * config.gradient_accumulation))
        epochs = min(_MOST_EPOCHS, max(_EPOCHS, -(-_FEWEST_STEPS // steps)))
        if epochs > _EPOCHS:
            note(
                f"Epochs: {epochs}, because {_EPOCHS} would be only {_EPOCHS * steps} steps on "
                f"{rows:,} rows. --epochs sets them."
            )
    return replace(config, learning_rate=rate, layer_decay=decay or 1.0, epochs=epochs)
