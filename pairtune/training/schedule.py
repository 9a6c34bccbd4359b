"""The plan of a training's steps, and the history of how far it has come."""

import math
import time
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from pairtune.config import Plan
from pairtune.data.batches import plan_epoch
from pairtune.models.spec import WindowRule
from pairtune.runs.record import Epoch, Point
from pairtune.training.lists import Lists


@dataclass(frozen=True)
class Schedule:
    """All that decides a step's rows, learning rate and dropout, given its number.

    It has no state, so resuming needs only that number.
    """

    rows: int
    step_rows: int
    epochs: int
    rate: float
    warmup: float
    seed: int
    lists: Lists | None = None
    last_epoch: Fraction = Fraction(1)
    """The share of the last epoch's steps that are taken."""

    @staticmethod
    def of(plan: Plan, rows: int, lists: Lists | None = None) -> "Schedule":
        """The schedule for training on this many rows, or on lists that are drawn from them."""
        step_rows = plan.batch_size * plan.gradient_accumulation
        if lists:
            rows, step_rows = len(lists) * lists.size, max(1, step_rows // lists.size) * lists.size
        recipe = plan.epochs, plan.learning_rate, plan.warmup, plan.seed
        whole = Schedule(rows, step_rows, *recipe, lists)
        left_out = max(0, whole.steps - (plan.max_steps or whole.steps))
        taken = max(1, whole.epoch_steps - left_out)
        return replace(whole, last_epoch=Fraction(taken, whole.epoch_steps))

    @property
    def epoch_steps(self) -> int:
        """The steps in one epoch."""
        return math.ceil(self.rows / self.step_rows)

    @property
    def steps(self) -> int:
        """The steps in all epochs."""
        return math.ceil((self.epochs - 1 + self.last_epoch) * self.epoch_steps)

    def plan(self, epoch: int) -> list[np.ndarray]:
        """The row numbers of each step of an epoch, counted from 0."""
        if self.lists:
            rows = self.lists.draw(self.seed, epoch).ravel()
            steps = np.split(rows, range(self.step_rows, self.rows, self.step_rows))
        else:
            steps = plan_epoch(self.rows, self.step_rows, self.seed, epoch)
        return steps[: self.steps - epoch * self.epoch_steps]

    def rate_at(self, step: int) -> float:
        """The learning rate, for steps counted from 0. No step is wasted on a rate of zero."""
        warmup_steps = int(self.warmup * self.steps)
        rising = (step + 1) / (warmup_steps + 1)
        falling = (self.steps - step) / (self.steps - warmup_steps)
        return self.rate * min(rising, falling)

    def dropout_seed(self, step: int) -> int:
        """The seed of a step's dropout."""
        return self.seed * 1_000_003 + step


class Best(NamedTuple):
    """The best epoch so far."""

    epoch: int
    dev: dict[str, Any]


class History(BaseModel):
    """How far training has come. With the optimizer's tensors, it is all that resuming needs."""

    step: int = 0
    epochs: list[Epoch] = []
    curve: list[Point] = []
    """Its losses are on the standardized targets."""
    seconds: float = 0.0
    """Spent on the steps of the current epoch."""
    last_point: tuple[float, float] = (0.0, 0.0)
    """The epoch's summed loss and rows at the curve's last point."""
    window_rule: WindowRule = "best"
    """With long rows, the rule by which dev was last scored."""
    windows: list[int] = []
    """With long rows, the window of each that the current epoch learns from."""

    # These are not part of a saved state. The best epoch is noted in best/ itself.
    best: Best | None = Field(default=None, exclude=True)
    began: float = Field(default_factory=time.perf_counter, exclude=True)
    stopped_by_callback: bool = Field(default=False, exclude=True)
    out_of_time: bool = Field(default=False, exclude=True)

    def is_finished(self, plan: Plan) -> bool:
        """Whether the epochs are done, the patience has run out, or a callback said to stop."""
        done = len(self.epochs)
        if self.best and plan.patience and done - self.best.epoch >= plan.patience:
            return True
        return self.stopped_by_callback or self.out_of_time or done == plan.epochs
