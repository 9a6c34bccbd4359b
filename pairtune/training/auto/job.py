"""A training job as it is known before any model is opened: what suits it, and how long it takes.

Nothing here imports torch, so that `check` can use it.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import humanize
import numpy as np

from pairtune.config import Config
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import MOST_WINDOWS, WINDOW_TOKENS
from pairtune.tasks.base import Task
from pairtune.training.auto import catalog
from pairtune.training.auto.catalog import BaseModel
from pairtune.training.auto.recipe import FAR, Length, length_for, need_of

LONG_WAIT = 2 * 3600
# On a CPU, a step up in size must be nearly free: a small set is for quick rounds.
_SHORT_WAIT, _WAIT_PER_ROW = 600, 0.1
_MOST_CHARACTERS = 20_000

SCORING_SHARE = 0.27
"""What scoring a token costs, as a share of training on it."""
_ROWS_READ_FROZEN = 2 * 300 + 500
"""To choose the order of the texts, and to fit the head."""
FEW_ROWS_PASSES = 4
"""With few rows, four folds of three quarters each are trained, and then all the rows."""
_GPU_STEP_SECONDS_PER_LAYER = 5e-4
"""A GPU needs this much to run a layer's kernels, however small the batch is."""
START_SECONDS, _END_SECONDS = 7, 5
"""For the imports and the data; and to open the model and write the report."""
_LARGE_MODEL_BYTES = 14 * 2**30


class Machine(NamedTuple):
    """What a job's time depends on."""

    device: str
    speed: float
    """1 is that of two 2.6 GHz cores."""
    gpu_bytes: int = 0

    @staticmethod
    def cpu(threads: int) -> "Machine":
        """A guess from the cores alone."""
        return Machine("cpu", (threads / 2) ** 0.8)


T4 = Machine("cuda", 30, 15 * 2**30)


class Candidates(NamedTuple):
    """The base models that suit a job."""

    usual: BaseModel
    larger: BaseModel | None = None
    """Taken if there is time for it."""
    rival: BaseModel | None = None
    """Trained on another kind of pair. It is tried frozen, since no rule tells the kinds apart."""


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The settings, the task and the labelled rows. Only train's labels are read."""

    config: Config
    task: Task
    splits: dict[str, Pairs]

    @cached_property
    def language(self) -> str:
        return detect_language(self.splits["train"])

    def presets(self, machine: Machine) -> dict[str, BaseModel]:
        """The model of each --preset."""
        presets = catalog.PRESETS[self.language]
        if self.language == "english" and machine.gpu_bytes >= _LARGE_MODEL_BYTES:
            return presets | {"best": catalog.NLI_LARGE}
        return presets

    @cached_property
    def candidates(self) -> Candidates:
        presets, language, skill = catalog.PRESETS[self.language], self.language, self.task.skill
        is_bi, is_single = self.config.encoder == "bi", self.splits["train"].text_b is None
        if skill == "words" and language != "english":
            return Candidates(presets["base"])
        if skill == "words" and is_single:
            return Candidates(catalog.CASED)
        if skill == "words":
            return Candidates(catalog.NLI_SMALL, catalog.NLI)
        if language == "chinese" and (is_bi or is_single):
            return Candidates(presets["base"])
        if is_bi:
            return Candidates(presets["fast"], catalog.MPNET if language == "english" else None)
        if is_single or (skill == "topics" and language == "english"):
            return Candidates(presets["fast"], presets["base"])
        if language != "english":
            return Candidates(catalog.ANY_RERANKER if skill == "relevance" else catalog.ANY_NLI)
        if skill == "relevance":
            is_search = self.splits["train"].first_stage is not None
            return Candidates(catalog.RERANKER, rival=None if is_search else catalog.NLI_SMALL)
        # Records match by the words and codes that they share, which a reranker looks for.
        if (schema := self.splits["train"].schema) and schema.has_records:
            return Candidates(catalog.RERANKER, catalog.NLI)
        return Candidates(catalog.NLI_SMALL, catalog.NLI, rival=catalog.RERANKER)

    def usual_model(self, machine: Machine) -> BaseModel:
        """The largest of the candidates that most people would wait for."""
        usual, larger, _ = self.candidates
        on_cpu, wait = machine.device == "cpu", float(LONG_WAIT)
        if on_cpu:
            wait = min(_SHORT_WAIT, _WAIT_PER_ROW * len(self.splits["train"]))
        if larger and self.seconds(larger, machine) <= wait:
            return larger
        if on_cpu and self.seconds(usual, machine) > LONG_WAIT:
            return min(usual, self.presets(machine)["fast"], key=lambda model: model.cost)
        return usual

    def length(self, model: BaseModel) -> Length:
        """The batch size and the epochs, should the task turn out to be new to the model."""
        rows = len(self.splits["train"])
        measure = partial(length_for, self.config, self.task, rows)
        if model in catalog.RERANKERS and self.task.skill == "relevance":
            return measure("kept", None)
        if self._is_read_frozen(model):
            has_need = model not in (*catalog.RERANKERS, catalog.NLI_LARGE)
            return measure("fitted", need_of(self.config, rows, FAR) if has_need else None)
        return measure("new", None)

    def steps(self, model: BaseModel) -> float:
        """The updates in that length."""
        batch_size, epochs = self.length(model)
        step_rows = batch_size * self.config.gradient_accumulation
        return min(epochs * len(self.splits["train"]) / step_rows, self.config.max_steps or np.inf)

    def seconds(self, model: BaseModel, machine: Machine, steps: float | None = None) -> float:
        """A guess at the whole command's time, with the recipe's steps unless others are given."""
        config, rows, length = self.config, len(self.splits["train"]), self.length(model)
        step_rows = length.batch_size * config.gradient_accumulation
        steps = self.steps(model) if steps is None else steps
        epochs, tokens = steps * step_rows / rows, self._tokens
        trained = self.tokens_in(self.splits["train"], one_window=True)
        # Dev is scored after each epoch. The base model and the best epoch score dev and test.
        scored = (2 + np.ceil(epochs)) * tokens.get("dev", 0) + 2 * tokens.get("test", 0)
        # Before each later epoch, the model reads windows to pick one for each long row.
        scored += (np.ceil(epochs) - 1) * (tokens["train"] - trained)
        if self._is_read_frozen(model):
            scored += trained * min(3, _ROWS_READ_FROZEN / rows)
        passes = FEW_ROWS_PASSES if rows <= FEW_ROWS and config.leaves_few_rows_open else 1
        per_token = model.cost / machine.speed
        if config.symmetric and config.encoder == "cross":
            per_token *= 2
        training = epochs * trained * per_token
        if machine.device == "cuda":
            training = max(training, steps * model.layers * _GPU_STEP_SECONDS_PER_LAYER)
        each = passes * training + scored * SCORING_SHARE * per_token
        return START_SECONDS + _END_SECONDS + config.members * float(each)

    def tokens_in(self, pairs: Pairs, one_window: bool = False) -> float:
        """About how many tokens the model reads of these rows, by the bytes of a thousand."""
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

    @cached_property
    def _tokens(self) -> dict[str, float]:
        return {name: self.tokens_in(pairs) for name, pairs in self.splits.items()}

    def _is_read_frozen(self, model: BaseModel) -> bool:
        return self.config.leaves_recipe_open and model in catalog.TRAINED_ON_PAIRS


def about(seconds: float) -> str:
    """A guessed time in words."""
    if seconds < 95:
        return f"about {max(10, round(seconds, -1)):.0f} seconds"
    return f"about {humanize.naturaldelta(60 * round(seconds / 60))}"
