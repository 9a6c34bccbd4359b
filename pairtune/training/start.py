"""Choosing the model to start from."""

from functools import partial
from typing import Any, NamedTuple

import humanize
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from pairtune.config import Config
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.models.devices import Hardware
from pairtune.tasks.base import Task
from pairtune.training.frozen import FEW_ROWS, is_clearly_better
from pairtune.training.recipe import epochs_for
from pairtune.utils.log import logger


class Model(NamedTuple):
    name: str
    cost: float
    """Milliseconds for a token of training, on two 2.6 GHz cores in fp32."""
    knows: str


_MINILM = Model("sentence-transformers/all-MiniLM-L6-v2", 0.35, "a small sentence encoder")
_MPNET = Model("sentence-transformers/all-mpnet-base-v2", 4.0, "a sentence encoder")
_BERT = Model("google-bert/bert-base-uncased", 2.1, "the classic BERT")
_CASED = Model("google-bert/bert-base-cased", 2.1, "a BERT that tells capitals apart")
_NLI_SMALL = Model("cross-encoder/nli-deberta-v3-xsmall", 0.7, "already trained on pairs")
_NLI = Model("cross-encoder/nli-deberta-v3-base", 2.3, "already trained on pairs")
_RERANKER = Model("cross-encoder/ms-marco-MiniLM-L6-v2", 0.35, "already trained to rank")
_CHINESE = Model("google-bert/bert-base-chinese", 2.1, "a Chinese BERT")
_ANY_MINILM = Model(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 0.9, "small and multilingual"
)
_ANY_BERT = Model("google-bert/bert-base-multilingual-cased", 2.3, "multilingual")
_ANY_ROBERTA = Model("FacebookAI/xlm-roberta-base", 2.4, "multilingual")
_ANY_NLI = Model("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", 2.3, "already trained on pairs")
_ANY_RERANKER = Model("cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", 0.9, "already trained to rank")

_PRESETS = {
    "english": {"fast": _MINILM, "base": _BERT, "best": _NLI},
    "chinese": {"fast": _ANY_MINILM, "base": _CHINESE, "best": _CHINESE},
    "other": {"fast": _ANY_MINILM, "base": _ANY_BERT, "best": _ANY_ROBERTA},
}
_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "not English"}

_LONG_WAIT = 2 * 3600
# On a CPU, a step up in size must be nearly free: a small set is for quick rounds.
_SHORT_WAIT, _WAIT_PER_ROW = 600, 0.1
_FEWEST_FOR_TRIAL = 100


class _Ladder(NamedTuple):
    usual: Model
    larger: Model | None = None
    rival: Model | None = None
    """Trained on another kind of pair. It is tried frozen, since no rule tells the kinds apart."""


def choose_model(config: Config, task: Task, splits: dict[str, Pairs], hardware: Hardware) -> str:
    """`splits` has the labelled rows. Only those of train are read."""
    if config.model is not None:
        overrides = ", which overrides --preset" * (config.preset != "auto")
        logger.info(f"Model: {config.model}{overrides}.")
        return config.model
    train = splits["train"]
    language = detect_language(train)
    presets, seconds = _PRESETS[language], partial(_seconds, config, task, splits, hardware)
    if config.preset in presets:
        model, why = presets[config.preset], f"--preset is {config.preset}"
    elif config.teacher:
        model, why = presets["fast"], "a student should be small"
    else:
        ladder = _ladder(config, task, train, language, hardware)
        cpu = hardware.device.type == "cpu"
        if ladder.larger and seconds(ladder.larger) <= (
            min(_SHORT_WAIT, _WAIT_PER_ROW * len(train)) if cpu else _LONG_WAIT
        ):
            wanted = ladder.larger
        else:
            too_slow = cpu and seconds(ladder.usual) > _LONG_WAIT
            wanted = min(ladder.usual, presets["fast"], key=seconds) if too_slow else ladder.usual
        spares = [ladder.usual, ladder.larger, ladder.rival, *reversed(presets.values())]
        model = _within_reach(wanted, [each for each in spares if each])
        why = f"it is {model.knows}" + " and suits this device" * (model == wanted)
        if model != wanted:
            why += f" and is downloaded, while {wanted.name} is out of reach"
        elif (
            (rival := ladder.rival)
            and len(train) >= _FEWEST_FOR_TRIAL
            and seconds(rival) <= _LONG_WAIT
            and _is_at_hand(rival)
            and is_clearly_better(rival.name, model.name, task, train, hardware)
        ):
            model, why = rival, f"frozen, it fits these rows clearly better than {model.name}"

    def preset(name: str) -> str:
        return f"--preset {name} ({_about(seconds(presets[name]))})"

    faster = "" if config.freeze_layers else "--freeze_layers 3"
    better = "more labels" if len(train) <= FEW_ROWS or config.seeds > 1 else "--seeds 5"
    faster = preset("fast") if seconds(presets["fast"]) < seconds(model) else faster
    better = preset("best") if _could_gain(model, presets, config) else better
    logger.info(
        f"Model: {model.name}, because the text is {_LANGUAGES[language]}, and {why}. "
        f"Expect {_about(seconds(model))}.{faster and f' Faster: {faster}.'} Better: {better}."
    )
    return model.name


def sentence_encoder(language: str) -> str:
    return _PRESETS[language]["fast"].name


def _ladder(config: Config, task: Task, train: Pairs, language: str, hardware: Hardware) -> _Ladder:
    presets = _PRESETS[language]
    if task.kind.per_word and language != "english":
        return _Ladder(presets["base"])
    if task.kind.per_word:
        return _Ladder(_CASED) if train.text_b is None else _Ladder(_NLI_SMALL, _NLI)
    if config.encoder == "bi" and language != "chinese":
        return _Ladder(presets["fast"], _MPNET if language == "english" else None)
    if config.encoder == "bi" or train.text_b is None:
        return _Ladder(presets["base" if language == "chinese" else "fast"], presets["base"])
    if language == "english":
        if task.kind.by_query:
            return _Ladder(_RERANKER, rival=_NLI_SMALL)
        return _Ladder(_NLI_SMALL, _NLI, rival=_RERANKER)
    if task.kind.by_query:
        return _Ladder(_ANY_RERANKER)
    # Its makers say that the multilingual DeBERTa does not work in fp16.
    if hardware.precision == "fp16" or (language == "chinese" and len(train) > FEW_ROWS):
        return _Ladder(presets["base"])
    return _Ladder(_ANY_NLI)


def _could_gain(model: Model, presets: dict[str, Model], config: Config) -> bool:
    """Whether --preset best is a step up, and not a step to a model that knows less of the task."""
    fits = config.encoder == "cross" and model not in (_RERANKER, _ANY_RERANKER, _ANY_NLI)
    return fits and presets["best"].cost > model.cost


def _seconds(
    config: Config, task: Task, splits: dict[str, Pairs], hardware: Hardware, model: Model
) -> float:
    """A guess from sizes alone, so that the same machine always makes the same choice."""

    def tokens(pairs: Pairs) -> float:
        some = pairs.take(range(0, len(pairs), max(1, len(pairs) // 1000)))
        texts = zip(some.text_a, some.text_b or [""] * len(some), strict=True)
        sizes = (len((a[:4000] + b[:4000]).encode(errors="replace")) for a, b in texts)
        most = config.max_length or 512
        return sum(min(most, 3 + size / 4.4) for size in sizes) * len(pairs) / len(some)

    paired = model in (_NLI_SMALL, _NLI, _ANY_NLI, _RERANKER, _ANY_RERANKER)
    ranker = model in (_RERANKER, _ANY_RERANKER) and task.kind.by_query
    epochs = config.epochs or epochs_for(config, len(splits["train"]), paired, ranker)
    scored = sum(tokens(pairs) * (2 + epochs * (name == "dev")) for name, pairs in splits.items())
    scored -= 2 * tokens(splits["train"])
    work = config.seeds * (epochs * tokens(splits["train"]) + scored / 3)
    work *= 2 if config.symmetric and config.encoder == "cross" else 1
    # The factors for other devices are rough.
    speed = {"cuda": 30 if hardware.precision == "fp16" else 100, "mps": 5}.get(
        hardware.device.type, (torch.get_num_threads() / 2) ** 0.8
    )
    return 15 + work * model.cost / 1000 / speed


def _about(seconds: float) -> str:
    if seconds < 95:
        return f"about {round(seconds, -1):.0f} seconds"
    return f"about {humanize.naturaldelta(60 * round(seconds / 60))}"


def _is_downloaded(model: Model) -> bool:
    files = ("model.safetensors", "pytorch_model.bin")
    return any(isinstance(try_to_load_from_cache(model.name, file), str) for file in files)


def _is_at_hand(model: Model) -> bool:
    if _is_downloaded(model):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(model.name, "config.json"), timeout=10)
    except Exception:  # Whatever the HTTP library of this huggingface_hub raises.
        return False
    return True


def _within_reach(wanted: Model, spares: list[Model]) -> Model:
    """Offline, the first of `spares` that is downloaded."""
    return wanted if _is_at_hand(wanted) else next(filter(_is_downloaded, spares), wanted)


def warn_of_language(name: str, tokenizer: Any, train: Pairs) -> None:
    """A vocabulary is English if it has whole English words, and hardly any of other languages."""

    def whole(words: str) -> float:
        pieces = [tokenizer.tokenize(f" {word}") for word in words.split()]
        return sum(len(p) == 1 and p != [tokenizer.unk_token] for p in pieces) / len(pieces)

    english = whole("although government beautiful yesterday through knowledge") > 0.8
    foreign = whole("entonces tuttavia omdat przez потому когда который eftersom")
    if english and foreign < 0.4 and (language := detect_language(train)) != "english":
        logger.warning(
            f"{name} is an English model, but the text is {_LANGUAGES[language]}. Leave out "
            f"--model, or pass one for that language, such as {_PRESETS[language]['base'].name}."
        )
