"""Choosing the base model: by the task, the language, and the time that it would take here."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

from pairtune.config import Config, names_an_llm
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.models.devices import Hardware
from pairtune.models.spec import Spec
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto import catalog
from pairtune.training.auto.catalog import BaseModel
from pairtune.training.auto.job import LONG_WAIT, T4, Machine, TrainingJob, about
from pairtune.training.auto.text_order import swap
from pairtune.training.linear_probe import (
    CLEARLY,
    FOLDS,
    cross_validate_head,
    distance_of,
    is_better,
)
from pairtune.utils.log import logger, quiet

_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "not English"}
_FEWEST_FOR_TRIAL, _TRIAL_ROWS, _TRIAL_LIMITS = 100, 200, Limits(128)
_KNOWS_THE_TASK = 0.8
"""A rival must be at less than this distance from the task."""


def choose_model(config: Config, task: Task, splits: dict[str, Pairs], hardware: Hardware) -> str:
    """The name of the base model. `splits` has the labelled rows; only train's labels are read."""
    if config.model is not None:
        return config.model
    choice = ModelChoice(TrainingJob(config, task, splits), hardware, guess_machine(hardware))
    model, why = choice.asked_for() or choice.automatic()
    outlook = f"Expect {about(choice.seconds(model))}. {choice.advice(model)}"
    choice.tell(model, why, "" if config.minutes else outlook)
    return model.name


def tell_of_given_model(job: TrainingJob, model: BaseModel, hardware: Hardware) -> None:
    """Name the user's own --model, with the time that it will take."""
    overrides = "" if job.config.preset == "auto" else ", which overrides --preset"
    line = f"Model: {model.name}{overrides}."
    if not job.config.minutes:
        line += f" Expect {about(job.seconds(model, guess_machine(hardware)))}."
    logger.info(line)


def guess_machine(hardware: Hardware) -> Machine:
    """A guess with no timing in it, so that the same machine always makes the same choice."""
    if hardware.cuda:
        return Machine(
            "cuda", T4.speed if hardware.precision == "fp16" else 100, hardware.gpu_bytes
        )
    if hardware.device.type == "mps":
        return Machine("mps", 5)
    return Machine.cpu(torch.get_num_threads())


@dataclass(frozen=True)
class ModelChoice:
    """All that the choice of a base model goes by."""

    job: TrainingJob
    hardware: Hardware
    machine: Machine

    @property
    def presets(self) -> dict[str, BaseModel]:
        return self.job.presets(self.machine)

    def seconds(self, model: BaseModel) -> float:
        """A guess at the whole command's time."""
        return self.job.seconds(model, self.machine)

    def asked_for(self) -> tuple[BaseModel, str] | None:
        """The model that the settings stand for, if any, and the reason for it."""
        config = self.job.config
        if config.preset in self.presets:
            return self.presets[config.preset], f"--preset is {config.preset}"
        if config.teacher and not names_an_llm(config.teacher):  # Beside an LLM, any is small.
            return self.presets["fast"], "a student should be small"
        return None

    def automatic(self) -> tuple[BaseModel, str]:
        """The model for --preset auto, and the reason for it."""
        wanted = self.job.usual_model(self.machine)
        found = self.spare_for(wanted) or self.better_rival(wanted, LONG_WAIT)
        return found or (wanted, f"it is {wanted.knows} and suits this device")

    def spare_for(self, wanted: BaseModel) -> tuple[BaseModel, str] | None:
        """A model that is downloaded, if the one that is wanted is out of reach."""
        if is_at_hand(wanted):
            return None
        for spare in [*self.job.candidates, *reversed(self.presets.values())]:
            if spare and _is_downloaded(spare):
                why = f"it is {spare.knows} and is downloaded"
                return spare, f"{why}, while {wanted.name} is out of reach"
        return None

    def better_rival(self, wanted: BaseModel, seconds: float) -> tuple[BaseModel, str] | None:
        """The candidates' rival, if it trains within these seconds and fits the rows better."""
        rival, train = self.job.candidates.rival, self.job.splits["train"]
        if not rival or len(train) < _FEWEST_FOR_TRIAL or self.seconds(rival) > seconds:
            return None
        wins = partial(is_clearly_better, rival.name, wanted.name, self.job.task, train)
        if is_at_hand(rival) and wins(self.hardware):
            return rival, f"frozen, it fits these rows clearly better than {wanted.name}"
        return None

    def tell(self, model: BaseModel, why: str, more: str = "") -> None:
        """Print the choice."""
        language = _LANGUAGES[self.job.language]
        line = f"Model: {model.name}, because the text is {language}, and {why}. {more}"
        logger.info(line.strip())

    def advice(self, model: BaseModel) -> str:
        """The flags that would make this run faster, and better."""
        config, presets, parts = self.job.config, self.presets, []
        if self.seconds(presets["fast"]) < self.seconds(model):
            parts.append(f"Faster: --preset fast ({about(self.seconds(presets['fast']))}).")
        elif not config.freeze_layers:
            parts.append("Faster: --freeze_layers 3.")
        # --preset best is no step up from a model that knows more of the task.
        knows_more = config.encoder == "bi" or model in (*catalog.RERANKERS, catalog.ANY_NLI)
        if presets["best"].cost > model.cost and not knows_more:
            parts.append(f"Better: --preset best ({about(self.seconds(presets['best']))}).")
        elif len(self.job.splits["train"]) <= FEW_ROWS or config.members > 1:
            parts.append("Better: more labels.")
        else:
            parts.append("Better: --seeds 5.")
        return " ".join(parts)


def is_clearly_better(rival: str, usual: str, task: Task, train: Pairs, hardware: Hardware) -> bool:
    """Whether `rival` has the lower cross-validated loss, frozen, on some of the training rows."""
    pairs = train.take(sample_rows(task, train, _TRIAL_ROWS))
    theirs = _probe(rival, task, pairs, hardware)
    # Where the task is new to both, the frozen models do not show which will learn it better.
    if not distance_of(task, pairs, theirs, fold_masks(task, pairs, FOLDS)) < _KNOWS_THE_TASK:
        return False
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


def _is_downloaded(model: BaseModel) -> bool:
    files = ("model.safetensors", "pytorch_model.bin")
    return any(isinstance(try_to_load_from_cache(model.name, file), str) for file in files)


def is_at_hand(model: BaseModel) -> bool:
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
        suitable = catalog.PRESETS[language]["base"]
        logger.warning(
            f"{name} is an English model, but the text is {_LANGUAGES[language]}. Leave out "
            f"--model, or pass one for that language, such as {suitable.name}."
        )
