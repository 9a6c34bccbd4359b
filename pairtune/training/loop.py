"""The steps of one epoch. Full runs, a search's trials and the folds of `suspects` all use it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pairtune.config import Config
from pairtune.data.batches import plan_epoch
from pairtune.training.engine import Engine, Examples
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.heap import keep_freed_memory

_CURVE_POINTS = 200
# fp16 may skip 14 steps in a row while its loss scale falls to 1.
_MOST_SKIPS_IN_A_ROW = {"fp16": 20, "bf16": 10, "fp32": 10}
_ROWS_TO_LOOK_AHEAD = 2_000_000


class Diverged(PairtuneError):
    """Training cannot go on with these settings."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Stopped, because {what}. These weights were not saved. Train again with a lower "
            "--learning_rate, or with --precision fp32."
        )


@dataclass(frozen=True)
class Schedule:
    """All that decides a step's rows, rate and dropout, given its number."""

    rows: int
    step_rows: int
    epochs: int
    rate: float
    warmup: float
    seed: int

    @staticmethod
    def of(config: Config, rows: int) -> "Schedule":
        assert config.epochs and config.learning_rate
        step_rows = config.batch_size * config.gradient_accumulation
        return Schedule(
            rows, step_rows, config.epochs, config.learning_rate, config.warmup, config.seed
        )

    @property
    def epoch_steps(self) -> int:
        return -(-self.rows // self.step_rows)

    @property
    def steps(self) -> int:
        return self.epochs * self.epoch_steps

    def plan(self, epoch: int) -> list[np.ndarray]:
        return plan_epoch(self.rows, self.step_rows, self.seed, epoch)

    def rate_at(self, step: int) -> float:
        """For steps counted from 0. Neither the first step nor the last is wasted on a zero."""
        rising = int(self.warmup * self.steps)
        return self.rate * min(
            (step + 1) / (rising + 1), (self.steps - step) / (self.steps - rising)
        )


@dataclass
class History:
    """How far a run has come. With the engine's tensors, this is all that resuming needs."""

    step: int = 0
    epochs: list[dict[str, Any]] = field(default_factory=list)
    curve: list[dict[str, float]] = field(default_factory=list)
    seconds: float = 0.0
    """Spent on the steps of the current epoch."""
    last_point: tuple[float, float] = (0.0, 0.0)
    """The epoch's summed loss and rows at the curve's last point."""


def train_epoch(
    engine: Engine, examples: Examples, schedule: Schedule, history: History
) -> Iterator[None]:
    """Finish the epoch that `history` is in, pausing after each step for the caller to save."""
    epoch = len(history.epochs)
    done = history.step - epoch * schedule.epoch_steps
    plan = schedule.plan(epoch)
    # Reading the loss makes a GPU wait, so it is done seldom.
    look_every = 32 if engine.hardware.cuda else 1
    point_every = look_every * -(-schedule.steps // (_CURVE_POINTS * look_every))
    if not done:
        engine.clear_totals()
        history.seconds, history.last_point = 0.0, (0.0, 0.0)

    started = time.perf_counter()
    if engine.graphs.enabled and not engine.graphs:
        engine.warm_up(examples, _heaviest_step(examples, schedule))
    with (
        Progress(f"Epoch {epoch + 1}/{schedule.epochs}", schedule.steps, history.step) as progress,
        keep_freed_memory(engine.hardware.device.type == "cpu"),
    ):
        for number in range(done, len(plan)):
            rate = schedule.rate_at(history.step)
            seed = schedule.seed * 1_000_003 + history.step
            engine.step(examples, examples.rows[plan[number]], rate, seed)
            history.step += 1
            last = number + 1 == len(plan)
            if last or history.step % look_every == 0:
                _look(engine, history, rate, last or history.step % point_every == 0)
            progress.advance()
            history.seconds += time.perf_counter() - started
            yield
            started = time.perf_counter()


def _look(engine: Engine, history: History, rate: float, add_point: bool) -> None:
    totals = engine.totals()
    if totals.skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW[engine.hardware.precision]:
        raise Diverged(
            f"the loss or its gradient was not finite in the {totals.skipped_in_a_row} steps up "
            f"to step {history.step}"
        )
    loss, rows = totals.loss - history.last_point[0], totals.rows - history.last_point[1]
    if add_point and rows:
        history.curve.append({"step": history.step, "loss": loss / rows, "learning_rate": rate})
        history.last_point = totals.loss, totals.rows


def _heaviest_step(examples: Examples, schedule: Schedule) -> np.ndarray:
    lengths = examples.tokens.lengths.sum(1)[examples.rows]
    epochs = min(schedule.epochs, max(1, _ROWS_TO_LOOK_AHEAD // schedule.rows))
    steps = (step for epoch in range(epochs) for step in schedule.plan(epoch))
    heaviest = max(steps, key=lambda step: lengths[step].sum()).copy()
    heaviest[lengths[heaviest].argmax()] = lengths.argmax()
    return examples.rows[heaviest]
