"""What the training loop tells as it goes: the terminal, the trackers, and the user's function."""

from collections.abc import Callable
from typing import Any

from pairtune.runs.epoch_table import epoch_cells, epoch_lines
from pairtune.runs.run import Run
from pairtune.training.checkpointer import Checkpointer
from pairtune.training.distributed import World
from pairtune.training.schedule import History
from pairtune.training.trackers import Trackers
from pairtune.utils.console import say

OnEpoch = Callable[[dict[str, Any]], object]
"""Is given an epoch's row of run.json, its seed and any fold. A true result stops that model."""


class Callback:
    """Watches `Trainer.fit`. To abandon it, raise."""

    def on_begin(self, history: History) -> None:
        """Called before the first step. A resumed run already has a history."""

    def on_step(self, history: History) -> None:
        """Called after each step."""

    def is_out_of_time(self, history: History) -> bool:
        """Asked after each step. If so, the epoch ends there, and is the last."""
        return False

    def on_epoch(self, history: History) -> None:
        """Called when an epoch has been scored."""

    def should_stop(self, history: History) -> bool:
        """Asked when an epoch has been saved."""
        return False


class EpochPrinter(Callback):
    """Prints a row for each epoch."""

    def __init__(self, run: Run) -> None:
        self._run, self._printed = run, 0

    def on_begin(self, history: History) -> None:
        self.on_epoch(history)

    def on_epoch(self, history: History) -> None:
        for epoch in history.epochs[self._printed :]:
            header, row = epoch_lines(epoch_cells(epoch, self._run.record))
            say(row if self._printed else f"{header}\n{row}")
            self._printed += 1


class TrackerCallback(Callback):
    """Sends the curve and the epochs to the trackers."""

    def __init__(self, trackers: Trackers, loss_factor: float) -> None:
        self._trackers, self._loss_factor = trackers, loss_factor

    def on_step(self, history: History) -> None:
        self._trackers.follow(history.curve, history.epochs, self._loss_factor)

    on_begin = on_epoch = on_step


class UserCallback(Callback):
    """Calls the `on_epoch` that was given to `pairtune.train`."""

    def __init__(
        self, on_epoch: OnEpoch, run: Run, checkpointer: Checkpointer, world: World
    ) -> None:
        self._on_epoch, self._run = on_epoch, run
        self._checkpointer, self._world = checkpointer, world

    def should_stop(self, history: History) -> bool:
        row = self._run.epochs[-1] | {"seed": self._run.record.config.seed}
        if self._run.record.fold:
            row["fold"] = self._run.record.fold
        try:
            return self._world.lead(lambda: bool(self._on_epoch(row)))
        except Exception:
            # A fault in the user's function must not cost them the epoch.
            self._checkpointer.save_state(history, wait=True)
            raise
