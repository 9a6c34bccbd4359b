"""Choosing the base model: by the task, the language, and the time that it would take here."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import humanize
import numpy as np
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from pairtune.config import Config, names_an_llm
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import MOST_WINDOWS, WINDOW_TOKENS
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.devices import Hardware
from pairtune.models.spec import Spec
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto.recipe import epochs_for
from pairtune.training.auto.text_order import swap
from pairtune.training.linear_probe import CLEARLY, FOLDS, cross_validate_head, is_better
from pairtune.utils.log import logger, quiet


class BaseModel(NamedTuple):
    """A model on the Hub that a run may start from."""

    name: str
    cost: float
    """Milliseconds for a token of training, on two 2.6 GHz cores in fp32."""
    knows: str
    """Why it is a good base model, in words that follow "it is"."""


_MINILM = BaseModel("sentence-transformers/all-MiniLM-L6-v2", 0.35, "a small sentence encoder")
_MPNET = BaseModel("sentence-transformers/all-mpnet-base-v2", 4.0, "a sentence encoder")
_BERT = BaseModel("google-bert/bert-base-uncased", 2.1, "the classic BERT")
_CASED = BaseModel("google-bert/bert-base-cased", 2.1, "a BERT that tells capitals apart")
_NLI_SMALL = BaseModel("cross-encoder/nli-deberta-v3-xsmall", 0.7, "already trained on pairs")
_NLI = BaseModel("cross-encoder/nli-deberta-v3-base", 2.3, "already trained on pairs")
_RERANKER = BaseModel("cross-encoder/ms-marco-MiniLM-L6-v2", 0.35, "already trained to rank")
_CHINESE = BaseModel("google-bert/bert-base-chinese", 2.1, "a Chinese BERT")
_ANY_MINILM = BaseModel(
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 0.9, "small and multilingual"
)
_ANY_BERT = BaseModel("google-bert/bert-base-multilingual-cased", 2.3, "multilingual")
_ANY_ROBERTA = BaseModel("FacebookAI/xlm-roberta-base", 2.4, "multilingual")
_ANY_NLI = BaseModel("MoritzLaurer/mDeBERTa-v3-base-mnli-xnli", 2.3, "already trained on pairs")
_ANY_RERANKER = BaseModel(
    "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1", 0.9, "already trained to rank"
)
_RERANKERS = (_RERANKER, _ANY_RERANKER)
_TRAINED_ON_PAIRS = (_NLI_SMALL, _NLI, _ANY_NLI, *_RERANKERS)

_PRESETS = {
    "english": {"fast": _MINILM, "base": _BERT, "best": _NLI},
    "chinese": {"fast": _ANY_MINILM, "base": _CHINESE, "best": _ANY_NLI},
    "other": {"fast": _ANY_MINILM, "base": _ANY_BERT, "best": _ANY_ROBERTA},
}
_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "not English"}

_LONG_WAIT = 2 * 3600
# On a CPU, a step up in size must be nearly free: a small set is for quick rounds.
_SHORT_WAIT, _WAIT_PER_ROW = 600, 0.1
_FEWEST_FOR_TRIAL, _TRIAL_ROWS, _TRIAL_LIMITS = 100, 200, Limits(128)
_MOST_CHARACTERS = 20_000


class _Candidates(NamedTuple):
    """The base models that suit a job."""

    usual: BaseModel
    larger: BaseModel | None = None
    """Taken if there is time for it."""
    rival: BaseModel | None = None
    """Trained on another kind of pair. It is tried frozen, since no rule tells the kinds apart."""


def choose_model(config: Config, task: Task, splits: dict[str, Pairs], hardware: Hardware) -> str:
    """The name of the base model. `splits` has the labelled rows; only train's labels are read."""
    if config.model is not None:
        overrides = "" if config.preset == "auto" else ", which overrides --preset"
        logger.info(f"Model: {config.model}{overrides}.")
        return config.model
    choice = _Choice(config, task, splits, hardware, detect_language(splits["train"]))
    if config.preset in choice.presets:
        model, why = choice.presets[config.preset], f"--preset is {config.preset}"
    elif config.teacher and not names_an_llm(config.teacher):  # Beside an LLM, any is small.
        model, why = choice.presets["fast"], "a student should be small"
    else:
        model, why = choice.automatic()
    logger.info(
        f"Model: {model.name}, because the text is {_LANGUAGES[choice.language]}, and {why}. "
        f"Expect {_about(choice.seconds(model))}. {choice.advice(model)}"
    )
    return model.name


def sentence_encoder(language: str) -> str:
    """The name of a small model that gives a vector for a text in this language."""
    return _PRESETS[language]["fast"].name


@dataclass(frozen=True)
class _Choice:
    """All that the choice of a base model goes by."""

    config: Config
    task: Task
    splits: dict[str, Pairs]
    hardware: Hardware
    language: str

    @property
    def presets(self) -> dict[str, BaseModel]:
        return _PRESETS[self.language]

    def automatic(self) -> tuple[BaseModel, str]:
        """The model for --preset auto, and the reason for it."""
        candidates, train = self._candidates(), self.splits["train"]
        wanted = self._largest_in_time(candidates)
        if not _is_at_hand(wanted):
            spares = [*candidates, *reversed(self.presets.values())]
            for spare in spares:
                if spare and _is_downloaded(spare):
                    why = f"it is {spare.knows} and is downloaded"
                    return spare, f"{why}, while {wanted.name} is out of reach"
        rival = candidates.rival
        may_try = len(train) >= _FEWEST_FOR_TRIAL and rival and self.seconds(rival) <= _LONG_WAIT
        if rival and may_try and _is_at_hand(rival):  # noqa: SIM102
            if is_clearly_better(rival.name, wanted.name, self.task, train, self.hardware):
                return rival, f"frozen, it fits these rows clearly better than {wanted.name}"
        return wanted, f"it is {wanted.knows} and suits this device"

    def advice(self, model: BaseModel) -> str:
        """The flags that would make this run faster, and better."""
        config, presets, parts = self.config, self.presets, []
        if self.seconds(presets["fast"]) < self.seconds(model):
            parts.append(f"Faster: --preset fast ({_about(self.seconds(presets['fast']))}).")
        elif not config.freeze_layers:
            parts.append("Faster: --freeze_layers 3.")
        # --preset best is no step up from a model that knows more of the task.
        knows_more = config.encoder == "bi" or model in (*_RERANKERS, _ANY_NLI)
        if presets["best"].cost > model.cost and not knows_more:
            parts.append(f"Better: --preset best ({_about(self.seconds(presets['best']))}).")
        elif len(self.splits["train"]) <= FEW_ROWS or config.members > 1:
            parts.append("Better: more labels.")
        else:
            parts.append("Better: --seeds 5.")
        return " ".join(parts)

    def seconds(self, model: BaseModel) -> float:
        """A guess from sizes alone, so that the same machine always makes the same choice."""
        config, hardware = self.config, self.hardware
        keeps_head = model in _RERANKERS and self.task.skill == "relevance"
        rows = len(self.splits["train"])
        has_head = model in _TRAINED_ON_PAIRS
        epochs = config.epochs or epochs_for(config, self.task, rows, has_head, keeps_head)
        tokens = {name: self._tokens(pairs) for name, pairs in self.splits.items()}
        # The base model and the best epoch each score dev and test, at a third of training's cost.
        scored = (2 + epochs) * tokens.get("dev", 0) + 2 * tokens.get("test", 0)
        trained = self._tokens(self.splits["train"], one_window=True)
        # Before each later epoch, the model reads windows to pick one for each long row.
        scored += (epochs - 1) * (tokens["train"] - trained)
        work = config.members * (epochs * trained + scored / 3)
        if config.symmetric and config.encoder == "cross":
            work *= 2
        # The factors for other devices are rough.
        speed = (torch.get_num_threads() / 2) ** 0.8
        if hardware.device.type == "cuda":
            speed = 30 if hardware.precision == "fp16" else 100
        elif hardware.device.type == "mps":
            speed = 5
        return 15 + work * model.cost / 1000 / speed

    def _tokens(self, pairs: Pairs, one_window: bool = False) -> float:
        """About how many tokens the model reads of a split, by the bytes of a thousand rows."""
        some = pairs.take(range(0, len(pairs), max(1, len(pairs) // 1000)))
        texts = zip(some.text_a, some.text_b or [""] * len(some), strict=True)
        starts = (a[:_MOST_CHARACTERS] + b[:_MOST_CHARACTERS] for a, b in texts)
        sizes = np.array([3 + len(text.encode(errors="replace")) / 4.4 for text in starts])
        limit = self.config.max_length or 512
        long: Any = limit
        if self.config.long_text == "windows":
            most = (1 if one_window else MOST_WINDOWS) * WINDOW_TOKENS
            long = np.minimum(1.5 * sizes, most)  # Windows overlap by a third.
        return float(np.where(sizes <= limit, sizes, long).mean() * len(pairs))

    def _candidates(self) -> _Candidates:
        presets, language, skill = self.presets, self.language, self.task.skill
        is_bi, is_single = self.config.encoder == "bi", self.splits["train"].text_b is None
        if skill == "words" and language != "english":
            return _Candidates(presets["base"])
        if skill == "words":
            return _Candidates(_CASED) if is_single else _Candidates(_NLI_SMALL, _NLI)
        if language == "chinese" and (is_bi or is_single):
            return _Candidates(presets["base"])
        if is_bi:
            return _Candidates(presets["fast"], _MPNET if language == "english" else None)
        if is_single or (skill == "topics" and language == "english"):
            return _Candidates(presets["fast"], presets["base"])
        if language != "english":
            return _Candidates(_ANY_RERANKER if skill == "relevance" else _ANY_NLI)
        if skill == "relevance":
            is_search = self.splits["train"].first_stage is not None
            return _Candidates(_RERANKER, rival=None if is_search else _NLI_SMALL)
        # Records match by the words and codes that they share, which a reranker looks for.
        if (schema := self.splits["train"].schema) and schema.has_records:
            return _Candidates(_RERANKER, _NLI)
        return _Candidates(_NLI_SMALL, _NLI, rival=_RERANKER)

    def _largest_in_time(self, candidates: _Candidates) -> BaseModel:
        on_cpu, wait = self.hardware.device.type == "cpu", float(_LONG_WAIT)
        if on_cpu:
            wait = min(_SHORT_WAIT, _WAIT_PER_ROW * len(self.splits["train"]))
        if candidates.larger and self.seconds(candidates.larger) <= wait:
            return candidates.larger
        if on_cpu and self.seconds(candidates.usual) > _LONG_WAIT:
            return min(candidates.usual, self.presets["fast"], key=self.seconds)
        return candidates.usual


def is_clearly_better(rival: str, usual: str, task: Task, train: Pairs, hardware: Hardware) -> bool:
    """Whether `rival` has the lower cross-validated loss, frozen, on some of the training rows."""
    pairs = train.take(sample_rows(task, train, _TRIAL_ROWS))
    theirs = _probe(rival, task, pairs, hardware)
    # The usual model may only have been given its texts in the wrong order.
    for rows in [pairs, swap(pairs)] if task.unit.texts_may_swap else [pairs]:
        if not is_better(task, pairs, theirs, _probe(usual, task, rows, hardware), "loss", CLEARLY):
            return False
    return True


def _probe(name: str, task: Task, pairs: Pairs, hardware: Hardware) -> np.ndarray:
    """Out-of-fold outputs of a linear probe on this model."""
    with quiet():
        scorer = NetworkScorer.frozen(name, Spec.of(task, _TRIAL_LIMITS), hardware)
        features = scorer.features(pairs)
    return cross_validate_head(task, features, pairs, fold_masks(task, pairs, FOLDS))


def _about(seconds: float) -> str:
    if seconds < 95:
        return f"about {round(seconds, -1):.0f} seconds"
    return f"about {humanize.naturaldelta(60 * round(seconds / 60))}"


def _is_downloaded(model: BaseModel) -> bool:
    files = ("model.safetensors", "pytorch_model.bin")
    return any(isinstance(try_to_load_from_cache(model.name, file), str) for file in files)


def _is_at_hand(model: BaseModel) -> bool:
    """Whether it is downloaded, or could be."""
    if _is_downloaded(model):
        return True
    try:
        get_hf_file_metadata(hf_hub_url(model.name, "config.json"), timeout=10)
    except Exception:  # Whatever the HTTP library of this huggingface_hub raises.
        return False
    return True


def warn_of_language(name: str, tokenizer: Any, train: Pairs) -> None:
    """Warn if the user has chosen an English model for text that is not English."""

    def share_known(words: str) -> float:
        """The share of these words that are one token each."""
        pieces = [tokenizer.tokenize(f" {word}") for word in words.split()]
        return sum(len(each) == 1 and each != [tokenizer.unk_token] for each in pieces) / len(
            pieces
        )

    knows_english = share_known("although government beautiful yesterday through knowledge") > 0.8
    knows_others = share_known("entonces tuttavia omdat przez потому когда который eftersom") >= 0.4
    # A multilingual vocabulary may split those words too, but no English one is this large.
    if not knows_english or knows_others or len(tokenizer) >= 200_000:
        return
    language = detect_language(train)
    if language != "english":
        logger.warning(
            f"{name} is an English model, but the text is {_LANGUAGES[language]}. Leave out "
            f"--model, or pass one for that language, such as {_PRESETS[language]['base'].name}."
        )
