"""--minutes: how many steps and seeds fill the time that is left, and a guard on the deadline."""

import math
import time
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from pairtune.config import Config
from pairtune.data.pairs import Splits
from pairtune.evaluation.baselines import MOST_SCORED
from pairtune.runs.outputs import SWAPPED_ROWS
from pairtune.training.auto.budget import FEWEST_STEPS, TimeBudget
from pairtune.training.auto.job import FEW_ROWS_PASSES, TrainingJob, about
from pairtune.training.callbacks import Callback
from pairtune.training.checkpointer import COPY_BYTES_PER_SECOND
from pairtune.training.distributed import World
from pairtune.training.linear_probe import FITTED_ROWS
from pairtune.training.schedule import History
from pairtune.training.trainer import Trainer
from pairtune.utils.log import logger, quiet
from pairtune.utils.memory import keep_freed_memory
from pairtune.utils.wording import count

_MOST_SEEDS = 5
_LENGTH_BEFORE_SEEDS, _MOST_LENGTH = 1.5, 4
"""As multiples of the recipe's steps. Spare time first makes a model train longer."""
_LATEST = 1.05
"""The share of the time that a run may take, where the machine has slowed down."""
_FEWEST_TIMED_STEPS, _MOST_TIMED_STEPS = 3, 200
_PUBLISHING_SECONDS, _PUBLISHING_SECONDS_PER_ROW = 2.0, 2e-4


@dataclass(frozen=True)
class Pace:
    """The seconds that each part of a run takes on this machine."""

    step: float
    epoch_steps: int
    epoch_end: float
    """Scoring dev, and saving."""
    model_end: float
    """Scoring the best epoch, for each seed or fold."""
    run_end: float
    """Scoring the base model, and writing the report."""

    def seconds(self, steps: int, models: int) -> float:
        """The time for so many models of so many steps."""
        epochs = math.ceil(steps / self.epoch_steps)
        return (
            models * (steps * self.step + epochs * self.epoch_end + self.model_end) + self.run_end
        )

    def steps_within(self, seconds: float, models: int) -> int:
        """The most steps that each of so many models can take."""
        each = (seconds - self.run_end) / models - self.model_end
        epochs, rest = divmod(max(0, each), self.epoch_steps * self.step + self.epoch_end)
        return int(epochs) * self.epoch_steps + max(0, int((rest - self.epoch_end) / self.step))


class Deadline(Callback):
    """Cuts a model's training short, if the machine slows so much that the run would be late."""

    def __init__(self, budget: TimeBudget, pace: Pace, models: int, world: World) -> None:
        self._budget, self._pace, self._models_left, self._world = budget, pace, models, world
        self._stop_at = math.inf

    def on_begin(self, history: History) -> None:
        pace = self._pace
        share = (self._budget.left(_LATEST) - pace.run_end) / self._models_left
        self._stop_at = time.monotonic() + share - pace.epoch_end - pace.model_end
        self._models_left -= 1

    def is_out_of_time(self, history: History) -> bool:
        return bool(self._world.most(time.monotonic() > self._stop_at)[0])


def fill_the_time(
    budget: TimeBudget, config: Config, trainer: Trainer, splits: Splits, *, cross_validates: bool
) -> tuple[dict[str, Any], Deadline]:
    """The settings with which this trainer ends in time, and the callback that sees to it."""
    with quiet():
        pace = _measure(budget, config, trainer, splits)
    if cross_validates:
        pace = replace(pace, step=FEW_ROWS_PASSES * pace.step)
    choose = partial(_choose, budget, config, trainer, pace, may_grow=not cross_validates)
    chosen = trainer.world.lead(choose)
    return chosen, Deadline(budget, pace, replace(config, **chosen).members, trainer.world)


def _choose(
    budget: TimeBudget, config: Config, trainer: Trainer, pace: Pace, *, may_grow: bool
) -> dict[str, Any]:
    """The steps, and any further epochs and seeds. What the user has given stays."""
    recipe, left, models = trainer.schedule(trainer.plan).steps, budget.left(), config.members
    fewest = min(FEWEST_STEPS, recipe)
    if pace.seconds(fewest, models) > budget.left(1.1):
        raise budget.refusal(pace.seconds(fewest, models))
    may_lengthen = may_grow and config.epochs is None and config.max_steps is None
    chosen: dict[str, Any] = {}
    if may_grow and models == 1:
        enough = _LENGTH_BEFORE_SEEDS * recipe if may_lengthen else recipe
        while models < _MOST_SEEDS and pace.steps_within(left, models + 1) >= enough:
            chosen["seeds"] = models = models + 1
    most = _MOST_LENGTH * recipe if may_lengthen else recipe
    steps = chosen["max_steps"] = max(fewest, min(most, pace.steps_within(left, models)))
    if steps > recipe:
        chosen["epochs"] = math.ceil(steps / pace.epoch_steps)

    work = f"{count(steps, 'step')} of {trainer.plan.batch_size} rows"
    work += f" ({steps / pace.epoch_steps:.1f} epochs)"
    if "seeds" in chosen:
        work += f", for each of {models} seeds"
    seconds = pace.seconds(steps, models)
    spare = " More training would not help." if seconds < 0.85 * left else ""
    logger.info(f"--minutes {budget.minutes:g}: {work}, in {about(seconds)} from now.{spare}")
    return chosen


def _measure(budget: TimeBudget, config: Config, trainer: Trainer, splits: Splits) -> Pace:
    """Time some real steps and some scoring. Training starts afresh afterwards."""
    labelled, world = trainer.data.labelled, trainer.world
    job, step = TrainingJob(config, trainer.task, labelled), _time_steps(budget, trainer)
    per_token = budget.seconds_per_token(trainer.scorer.score, job, world)

    def scoring(split: str, most_rows: float = math.inf) -> float:
        pairs = dict(splits.items()).get(split)
        return per_token * job.tokens_in(pairs) * min(1, most_rows / len(pairs)) if pairs else 0

    fold = scoring("train") / config.folds if config.folds else 0
    epoch_end = scoring("dev") or fold
    epoch_end += 4 * trainer.engine.optimizer.master.nbytes / COPY_BYTES_PER_SECOND
    if trainer.data.windows:  # They are picked anew for each epoch.
        epoch_end += scoring("train")
    rows = sum(min(len(pairs), MOST_SCORED) for pairs in labelled.values())
    publishing = _PUBLISHING_SECONDS + _PUBLISHING_SECONDS_PER_ROW * rows
    model_end = scoring("dev") + scoring("test") + fold + scoring("dev", SWAPPED_ROWS)
    run_end = scoring("dev", MOST_SCORED) + scoring("test", MOST_SCORED) + publishing
    if not (trainer.start.fitted_head or trainer.probe.own_head):  # The base model needs a head.
        run_end += scoring("train", FITTED_ROWS)
    if config.folds:
        step *= 1 - 1 / config.folds
    epoch_steps = trainer.schedule(trainer.plan).epoch_steps
    return Pace(step, epoch_steps, epoch_end, model_end + publishing / 4, run_end)


def _time_steps(budget: TimeBudget, trainer: Trainer) -> float:
    """The seconds of a typical step. The median leaves out those that compile or capture."""
    engine, plan, examples = trainer.engine, trainer.plan, trainer.data.examples
    schedule, lengths = trainer.schedule(plan), examples.tokens.lengths.sum(1)[examples.rows]
    steps = chain.from_iterable(schedule.plan(0) for _ in range(_MOST_TIMED_STEPS))
    engine.start(trainer.model.initial_weights(plan.seed), plan.layer_decay)
    engine.limit_batches(plan.batch_size)
    trainer.warm_up(examples, schedule)
    per_token: list[float] = []
    began = time.monotonic()
    with keep_freed_memory(engine.hardware.device.type == "cpu"):
        for step in islice(steps, _MOST_TIMED_STEPS):
            started = time.monotonic()
            engine.step(examples, examples.rows[step], 0.0, len(per_token))
            engine.totals()  # It waits for the device.
            per_token.append((time.monotonic() - started) / lengths[step].sum())
            is_enough = time.monotonic() - began > 2 * budget.timing_seconds
            if trainer.world.most(is_enough and len(per_token) >= _FEWEST_TIMED_STEPS)[0]:
                break
    return float(np.median(per_token) * lengths.mean() * schedule.rows / schedule.epoch_steps)
