"""Where model labels come from: an LLM that is asked now, or the pool's own columns."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pairtune.config import Config, Running, Scoring, names_an_llm
from pairtune.data.pairs import Pairs
from pairtune.data.read import read_pairs
from pairtune.data.repeats import matching_rows, pair_keys
from pairtune.data.schema import Schema
from pairtune.inference.llm.scorer import LlmScorer
from pairtune.inference.llm.store import RequestBudget
from pairtune.tasks.base import Task
from pairtune.tasks.conversion import output_order
from pairtune.tasks.outputs import as_soft_targets
from pairtune.tasks.targets import listed
from pairtune.training.distillation import pool_reading, read_unlabelled
from pairtune.training.variants import is_pretrained
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import quiet
from pairtune.utils.settings import narrow

_MOST_ASKED_OF_A_SPLIT = 500
"""More trusted rows would say little more of the teacher."""


class Opinions(NamedTuple):
    """A teacher's (rows, classes) probabilities, which are NaN for a row that it gave none."""

    on_pool: np.ndarray
    on_trusted: dict[str, np.ndarray]
    unanswered: int = 0
    """The rows of the pool that it was asked about, and named no class for."""


class Source(ABC):
    """A teacher whose labels are a model's."""

    model: str | None
    """Its name, if that is known."""

    @abstractmethod
    def read_pool(self, train: Pairs) -> Pairs:
        """The rows of --unlabelled, read as the trusted ones were."""

    @abstractmethod
    def opinions(self, task: Task, pool: Pairs, trusted: dict[str, Pairs]) -> Opinions:
        """What it says of these rows, in the order of the task's classes."""


def has_model_teacher(config: Config) -> bool:
    """Whether a new run's pool gets its labels from an LLM, or has a model's already."""
    if config.teacher:
        return names_an_llm(config.teacher)
    return config.unlabelled is not None and is_pretrained(config)


def open_teacher(config: Config) -> Source:
    """The teacher of such a run."""
    if config.folds:
        raise PairtuneError("--folds cannot go with a model-labelled pool. Leave one of them out.")
    return Llm(config) if config.teacher else PoolColumns(config)


class Llm(Source):
    """The LLM that --teacher describes."""

    def __init__(self, config: Config) -> None:
        assert config.teacher
        self._config, options = config, narrow(Scoring, asdict(narrow(Running, asdict(config))))
        budget = RequestBudget(config.max_requests, may_fall_short=True)
        self._scorer = LlmScorer.open(config.teacher, expand(config.teacher), options, budget)
        self.task = self._scorer.spec.as_task
        model = self._scorer.llm.model
        self.model = Path(model).name if Path(model).is_absolute() else model  # A card has no path.

    def read_pool(self, train: Pairs) -> Pairs:
        return read_unlabelled(self._config, train)

    def opinions(self, task: Task, pool: Pairs, trusted: dict[str, Pairs]) -> Opinions:
        scorer, order = self._scorer, output_order(task, self.task)
        if order is None:
            raise PairtuneError(
                f"--teacher {scorer.name} has the classes {listed(self.task.labels)}, and the "
                f"trusted rows {listed(task.labels)}. Name them alike, and have rows of each."
            )
        # The job's name leaves the cap out, so that raising the cap does not begin a new count.
        every = [*trusted.values(), pool]
        scorer.budget.belongs_to([scorer.digest, *(pairs.text_digest for pairs in every)])
        half = scorer.budget.max_requests // 2
        asked = [*_samples(list(trusted.values()), half), _shuffled(pool)]
        scorer.prepare(asked)

        def probabilities(pairs: Pairs) -> np.ndarray:
            return task.probabilities(scorer.stored_outputs(pairs)[:, order])

        on_trusted = {name: probabilities(pairs) for name, pairs in trusted.items()}
        return Opinions(probabilities(pool), on_trusted, scorer.count_without_class(pool))


class PoolColumns(Source):
    """The labels or probabilities that --unlabelled already has."""

    model = None

    def __init__(self, config: Config) -> None:
        self._config = config
        self._whole: Pairs | None = None

    def read_pool(self, train: Pairs) -> Pairs:
        file, reading = self._config.unlabelled, pool_reading(self._config)
        schema = (train.schema or Schema()).but(label=None, soft_labels=False)
        # --label_column may be about either file, or both.
        with suppress(PairtuneError), quiet():
            flagged = replace(reading, label_column=self._config.label_column)
            read_pairs(file, replace(flagged, max_rows=1), schema=schema)
            reading = flagged
        pool = read_pairs(file, reading, schema=schema)
        self._whole = require_labels(pool).labelled()
        return pool

    def opinions(self, task: Task, pool: Pairs, trusted: dict[str, Pairs]) -> Opinions:
        assert self._whole
        known = as_soft_targets(task, task.training_targets(self._whole))
        known = np.vstack([known, np.full(task.outputs, np.nan)])  # For a row that it lacks, -1.
        found = {name: known[matching_rows(self._whole, pairs)] for name, pairs in trusted.items()}
        return Opinions(known[matching_rows(self._whole, pool)], found)


def require_labels(pool: Pairs) -> Pairs:
    """The pool, if it can serve as its own teacher."""
    if not any(pool.labels):
        raise PairtuneError(
            "--unlabelled needs --teacher, which is an LLM's .toml file or a trained run, or else "
            f"--model lstm. Or give {pool.source} a model's labels, in a column named label."
        )
    return pool


def _shuffled(pairs: Pairs) -> Pairs:
    """The rows in the order of their hashes: a random one, which is the same in any command."""
    return pairs.take(np.argsort(pair_keys(pairs), kind="stable"))


def _samples(splits: list[Pairs], most: int) -> list[Pairs]:
    """Some rows of each split, and at most so many in all."""
    sizes = [min(len(pairs), _MOST_ASKED_OF_A_SPLIT) for pairs in splits]
    total = max(sum(sizes), most, 1)
    return [
        _shuffled(pairs).first(size * most // total if total > most else size)
        for pairs, size in zip(splits, sizes, strict=True)
    ]
