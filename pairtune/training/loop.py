"""The one training loop. Runs, a search's trials and the folds of a cross-validation all use it."""

import time
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from pairtune.config import Plan
from pairtune.data.batches import plan_epoch
from pairtune.runs.record import Epoch, Point
from pairtune.training.engine import Engine, Examples
from pairtune.training.job import Job
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.memory import keep_freed_memory
from pairtune.utils.settings import advise

_CURVE_POINTS = 200
# fp16 may skip 14 steps in a row while its loss scale falls to 1.
_MOST_SKIPS_IN_A_ROW = {"fp16": 20, "bf16": 10, "fp32": 10}
_ROWS_TO_LOOK_AHEAD = 2_000_000


class Diverged(PairtuneError):
    """Training cannot go on with these settings."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"Stopped, because {what}. These weights were not saved. Train again with a lower "
            f"--learning_rate{advise(', or with {}', '--precision fp32')}."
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
    def of(config: Plan, rows: int) -> "Schedule":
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


class History(BaseModel):
    """How far a run has come. With the engine's tensors, this is all that resuming needs."""

    step: int = 0
    epochs: list[Epoch] = []
    curve: list[Point] = []
    seconds: float = 0.0
    """Spent on the steps of the current epoch."""
    last_point: tuple[float, float] = (0.0, 0.0)
    """The epoch's summed loss and rows at the curve's last point."""


class Watcher:
    """What `fit` calls as it goes. This one only lets it run; to stop it at once, raise."""

    def begin(self, schedule: Schedule) -> History:
        """Called with the starting weights loaded. It may load others, to resume."""
        return History()

    def wants_more(self, history: History) -> bool:
        return True

    def after_step(self, history: History) -> None:
        pass

    def after_epoch(self, history: History) -> None:
        pass


def fit(
    job: Job, plan: Plan, watcher: Watcher | None = None, rows: np.ndarray | None = None
) -> None:
    """Train from the starting weights, on these rows of the job's examples or on all."""
    engine, watcher = job.engine, watcher or Watcher()
    examples = job.examples if rows is None else replace(job.examples, rows=rows)
    schedule = Schedule.of(plan, len(examples.rows))
    # Reading the loss makes a GPU wait, so it is done seldom.
    look_every = 32 if engine.hardware.cuda else 1
    point_every = look_every * -(-schedule.steps // (_CURVE_POINTS * look_every))
    job.begin(plan, rows)
    history = watcher.begin(schedule)

    # A state saved on an epoch's last step has that epoch's scoring still to do.
    for epoch in range(len(history.epochs), schedule.epochs):
        if not watcher.wants_more(history):
            return
        steps = schedule.plan(epoch)[history.step - epoch * schedule.epoch_steps :]
        if len(steps) == schedule.epoch_steps:
            engine.clear_totals()
            history.seconds, history.last_point = 0.0, (0.0, 0.0)
        started = time.perf_counter()
        if engine.graphs.enabled and not engine.graphs:
            engine.warm_up(examples, _heaviest_step(examples, schedule))
        with (
            Progress(f"Epoch {epoch + 1}/{schedule.epochs}", schedule.steps, history.step) as bar,
            keep_freed_memory(engine.hardware.device.type == "cpu"),
        ):
            for step in steps:
                rate = schedule.rate_at(history.step)
                seed = schedule.seed * 1_000_003 + history.step
                engine.step(examples, examples.rows[step], rate, seed)
                history.step += 1
                if (last := step is steps[-1]) or history.step % look_every == 0:
                    _look(engine, history, rate, last or history.step % point_every == 0)
                bar.advance()
                history.seconds += time.perf_counter() - started
                watcher.after_step(history)
                started = time.perf_counter()
        watcher.after_epoch(history)


def _look(engine: Engine, history: History, rate: float, add_point: bool) -> None:
    totals = engine.totals()
    if totals.skipped_in_a_row >= _MOST_SKIPS_IN_A_ROW[engine.hardware.precision]:
        raise Diverged(
            f"the loss or its gradient was not finite in the {totals.skipped_in_a_row} steps up "
            f"to step {history.step}"
        )
    loss, rows = totals.loss - history.last_point[0], totals.rows - history.last_point[1]
    if add_point and rows:
        history.curve.append(Point(step=history.step, loss=loss / rows, learning_rate=rate))
        history.last_point = totals.loss, totals.rows


def _heaviest_step(examples: Examples, schedule: Schedule) -> np.ndarray:
    lengths = examples.tokens.lengths.sum(1)[examples.rows]
    epochs = min(schedule.epochs, max(1, _ROWS_TO_LOOK_AHEAD // schedule.rows))
    steps = (step for epoch in range(epochs) for step in schedule.plan(epoch))
    heaviest = max(steps, key=lambda step: lengths[step].sum()).copy()
    heaviest[lengths[heaviest].argmax()] = lengths.argmax()
    return examples.rows[heaviest]
