"""Training one seed from its start, or from where it stopped, to its best epoch."""

import math
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from torch import Tensor

from pairtune.config import Config
from pairtune.models.record import DamagedRecord, read_record
from pairtune.training.checkpoints import Store, whole_states
from pairtune.training.engine import Totals
from pairtune.training.job import Job
from pairtune.training.loop import Diverged, History, Schedule, train_epoch
from pairtune.training.monitor import Monitor, epoch_cells, epoch_lines
from pairtune.training.run_folder import TENSORBOARD
from pairtune.training.signals import StopRequest
from pairtune.training.tensorboard import write_events
from pairtune.utils.console import note, say, warn
from pairtune.utils.errors import Interrupted

_SAVE_EVERY_SECONDS = 180
# A state is worth saving once the work in it took this many times as long as the saving will.
_WORK_PER_PAUSE = 25
_COPY_BYTES_PER_SECOND = 2e9
_PROGRESS = ("engine", "epochs", "best_epoch", "steps", "curve")


class Fit:
    """`record` is this seed's run.json, kept up to date. `run` is the whole run's, as it began."""

    def __init__(
        self, job: Job, config: Config, store: Store, record: dict[str, Any], run: dict[str, Any]
    ) -> None:
        self.job, self.config, self.store, self.record, self.run = job, config, store, record, run
        self.engine, self.world = job.engine, job.world
        self.schedule = Schedule.of(config, len(job.examples.rows))
        self.history = History()
        self.best: dict[str, Any] | None = None
        """The epoch and dev scores of the model in best/."""
        self.best_tensors: dict[str, Tensor] = {}
        self._monitor = Monitor(self.engine.hardware)
        self._began = self._saved_at = time.perf_counter()
        state_bytes = 3 * self.engine.optimizer.master.nbytes
        self._pause = state_bytes / _COPY_BYTES_PER_SECOND
        self._header_shown = False
        self._buffer = store.new_buffer(len(self.engine.optimizer.master) * self.world.leads)

    def train(self) -> None:
        """Afterwards the engine holds the best epoch's weights, as they were saved."""
        self.job.start(self.config)
        self._resume()
        with StopRequest() as stop:
            while not self._finished():
                for count, _ in enumerate(
                    train_epoch(self.engine, self.job.examples, self.schedule, self.history)
                ):
                    if not count:
                        self._monitor.sample()
                    self._save_if_due(stop.signal, epoch_ended=False)
                self._end_epoch()
                self._save_if_due(stop.signal, epoch_ended=True)
                self._save_record()
        if skipped := self.engine.totals().skipped:
            note(f"Skipped {skipped} of {self.history.step} steps: their gradient was not finite.")
        if len(self.history.epochs) < self.schedule.epochs:
            note(f"Stopped early: dev had not improved for {self.config.patience} epoch(s).")
        if self.world.leads:
            self.engine.optimizer.load(self.best_tensors)
        self.world.broadcast(self.engine.optimizer.master)
        self.engine.optimizer.refresh()

    def _finished(self, epochs: int | None = None) -> bool:
        done = len(self.history.epochs) if epochs is None else epochs
        patience = self.config.patience or math.inf
        stale = self.best is not None and done - self.best["epoch"] >= patience
        return stale or done == self.schedule.epochs

    def _end_epoch(self) -> None:
        history, totals = self.history, self.engine.totals()
        number, dev = len(history.epochs) + 1, self.job.dev_scores()
        if not math.isfinite(dev["loss"]):
            raise Diverged(f"the model's outputs on dev were not finite after epoch {number}")
        if not totals.rows and self.engine.hardware.precision != "fp16":
            raise Diverged(f"no step of epoch {number} had a finite loss and gradient")
        rows, regression = totals.rows or math.nan, self.job.task.name == "regression"
        epoch = {
            "epoch": number,
            "train_loss": totals.loss / rows * self.job.scale[1] ** 2,
            "train_accuracy": None if regression else totals.hits / rows,
            "dev": dev,
            "learning_rate": self.schedule.rate_at(history.step - 1),
            "seconds": history.seconds,
            "elapsed": time.perf_counter() - self._began,
            "pairs_per_second": self.schedule.rows / history.seconds,
            **self._monitor.memory(),
        }
        history.epochs.append(epoch)
        self._show(epoch)
        self._keep_if_best(epoch)

    def _show(self, epoch: dict[str, Any]) -> None:
        header, row = epoch_lines(epoch_cells(epoch, self.job.task.name, str(self.config.metric)))
        say(row if self._header_shown else f"{header}\n{row}")
        self._header_shown = True

    def _keep_if_best(self, epoch: dict[str, Any]) -> None:
        if self.best is not None and self.job.merit(epoch["dev"]) <= self.job.merit(
            self.best["dev"]
        ):
            return
        self.best = epoch
        if self.world.leads:
            self.store.wait()
            self.best_tensors = self.job.snapshot(self.config.seed, self._buffer.result())
            self.store.save_best(self.best_tensors, epoch)

    def _save_record(self) -> None:
        history, spread = self.history, self.job.scale[1]
        self.record.update(
            engine=self.engine.describe(),
            epochs=history.epochs,
            best_epoch=self.best and self.best["epoch"],
            steps=history.step,
            curve=[point | {"loss": point["loss"] * spread**2} for point in history.curve],
        )
        if self.world.leads:
            self.store.save_record(self.record)
            if self.config.tensorboard:
                write_events(self.store.folder / TENSORBOARD, self.record)

    def _save_if_due(self, signal: int, *, epoch_ended: bool) -> None:
        self.store.raise_failure()
        waited, every = time.perf_counter() - self._saved_at, self.config.save_steps
        worth_it = waited >= _WORK_PER_PAUSE * self._pause
        if epoch_ended:
            # A GPU can run an epoch in less time than it takes to copy its state out.
            due = worth_it or bool(every) or not self.engine.hardware.cuda
            due = due and not self._finished()
        elif every:
            due = self.history.step % every == 0
        else:
            due = worth_it and waited >= _SAVE_EVERY_SECONDS
        signal, save = self.world.most(signal, int(due))
        if signal or save:
            self._save_state()
        if signal:
            self._save_record()
            self.world.lead(self.store.wait)
            note(f"Saved at step {self.history.step} of {self.schedule.steps}.")
            raise Interrupted(signal)

    def _save_state(self) -> None:
        facts = {
            "run": self.run,
            "totals": asdict(self.engine.totals()),
            "history": asdict(self.history),
            "elapsed": time.perf_counter() - self._began,
        }
        started = time.perf_counter()
        if self.world.leads:
            self.store.save_state(self.engine.optimizer.state(), facts)
        self._saved_at = time.perf_counter()
        self._pause = self._saved_at - started

    def _resume(self) -> None:
        self.best = self.world.lead(self._load_best)
        if earlier := self.world.lead(self._trained_record):
            self.history = History(earlier["steps"], earlier["epochs"])
            self.record.update({key: earlier[key] for key in _PROGRESS})
            for epoch in self.history.epochs:
                self._show(epoch)
            return
        if (facts := self.world.lead(self._load_state)) is None:
            return
        for tensor in self.engine.optimizer.state().values():
            self.world.broadcast(tensor)
        self.engine.optimizer.restored()
        self.engine.set_totals(Totals(**facts["totals"]))
        self.history = History(**facts["history"])
        self._began -= facts["elapsed"]
        note(f"Resuming at step {self.history.step} of {self.schedule.steps}.")
        for epoch in self.history.epochs:
            self._show(epoch)
        if self.best is None and self.history.epochs:
            if not self._leads_to_best(facts):
                warn("The best model is now chosen among the saved state and the epochs to come.")
            self._keep_if_best({"epoch": len(self.history.epochs), "dev": self.job.dev_scores()})
        self._save_record()

    def _load_best(self) -> dict[str, Any] | None:
        """It may be newer than any state."""
        if not (saved := self.store.load_best()):
            return None
        # The file is about to be replaced, which Windows forbids while it is mapped.
        self.best_tensors = {name: tensor.clone() for name, tensor in saved[0].items()}
        return saved[1]

    def _trained_record(self) -> dict[str, Any] | None:
        """The saved record, if its last epoch is done and its best model is whole."""
        with suppress(DamagedRecord):
            record = read_record(self.store.folder)
            whole = self.best is not None and self.best["epoch"] == record["best_epoch"]
            if whole and self._finished(len(record["epochs"])):
                return record
        return None

    def _load_state(self) -> dict[str, Any] | None:
        states = whole_states(self.store.folder)
        if self.best is None:
            # Going back a state is a small price for getting a lost best model again.
            states = iter(sorted(states, key=lambda state: not self._leads_to_best(state[1])))
        for tensors, facts in states:
            for name, tensor in self.engine.optimizer.state().items():
                tensor.copy_(tensors[name])
            return facts
        return None

    def _leads_to_best(self, facts: dict[str, Any]) -> bool:
        """Whether this state holds, or comes before, the best epoch that it knows of."""
        epochs, step = facts["history"]["epochs"], facts["history"]["step"]
        leading = max(epochs, key=lambda epoch: self.job.merit(epoch["dev"]), default=None)
        return leading is None or step == leading["epoch"] * self.schedule.epoch_steps
