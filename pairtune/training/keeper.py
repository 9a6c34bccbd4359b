"""Watching one seed's training: scoring each epoch, keeping the best, saving and resuming."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from pairtune.config import Plan
from pairtune.evaluation.deciding import decide
from pairtune.models.saving import write_all_but_weights
from pairtune.runs.checkpointer import Store, whole_states
from pairtune.runs.record import DamagedRecord, Epoch, Record, has_model, read_record
from pairtune.training.engine import Totals
from pairtune.training.graphs import CaptureSpoiled
from pairtune.training.job import Job
from pairtune.training.loop import Diverged, History, Schedule, Watcher
from pairtune.training.monitor import Monitor, epoch_cells, epoch_lines
from pairtune.training.trackers import Trackers
from pairtune.utils.console import say
from pairtune.utils.errors import Interrupted
from pairtune.utils.log import logger
from pairtune.utils.signals import StopRequest

_SAVE_EVERY_SECONDS = 180
# A state is worth saving once the work in it took this many times as long as the saving will.
_WORK_PER_PAUSE = 25
_COPY_BYTES_PER_SECOND = 2e9

OnEpoch = Callable[[dict[str, Any]], object]
"""Is given an epoch's row of run.json, and its seed. A true result stops that seed's training."""


class Keeper(Watcher):
    """`run` is the whole run's record, as it began. `record` is this seed's, kept up to date."""

    def __init__(
        self, job: Job, plan: Plan, folder: Path, run: Record, on_epoch: OnEpoch | None = None
    ) -> None:
        self.job, self.plan, self.run, self.record = job, plan, run, run.but(config=plan)
        self.engine, self.world = job.engine, job.world
        files = {"model": job.pretrained.module, "tokenizer": job.tokenizer, "spec": job.spec}
        self.store = Store(folder, partial(write_all_but_weights, **files))
        self.history = History()
        self.best: dict[str, Any] | None = None
        """The epoch and dev scores of the model in best/."""
        self.best_tensors: dict[str, Tensor] = {}
        self._monitor, self._stop = Monitor(self.engine.hardware), StopRequest()
        self._began = self._saved_at = time.perf_counter()
        self._pause = 3 * self.engine.optimizer.master.nbytes / _COPY_BYTES_PER_SECOND
        self._header_shown = self._told_to_stop = False
        self._on_epoch, self.trackers = on_epoch, Trackers()
        self._listening = ExitStack()
        self._buffer = self.store.new_buffer(len(self.engine.optimizer.master) * self.world.leads)

    def __enter__(self) -> "Keeper":
        if self.world.leads:
            self.trackers.open(self.plan, self.store.folder)
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        with self._listening:
            try:
                # Saving needs every process, and the others are still inside the step.
                if isinstance(error, CaptureSpoiled) and self.world.size == 1:
                    self._save_state()
                    self.store.wait()
                    logger.info(f"Saved at step {self.history.step} of {self.schedule.steps}.")
            finally:
                self.trackers.close(failed=kind is not None)
                self.store.__exit__(kind)

    def begin(self, schedule: Schedule) -> History:
        self.schedule = schedule
        self._resume()
        if self.job.start.head_only and not self.history.epochs:
            self._keep_head()
        self._listening.enter_context(self._stop)
        return self.history

    def wants_more(self, history: History) -> bool:
        return not self._finished()

    def after_step(self, history: History) -> None:
        if history.step % self.schedule.epoch_steps == 1 % self.schedule.epoch_steps:
            self._monitor.sample()
        self._track()
        self._save_if_due(self._stop.signal, epoch_ended=False)

    def after_epoch(self, history: History) -> None:
        totals, rate = self.engine.totals(), self.schedule.rate_at(history.step - 1)
        if not totals.rows and self.engine.hardware.precision != "fp16":
            number = len(history.epochs) + 1
            raise Diverged(f"no step of epoch {number} had a finite loss and gradient")
        rows = totals.rows or math.nan
        self._add_epoch(totals.loss / rows * self.job.scale[1] ** 2, totals.hits / rows, rate)
        self._save_if_due(self._stop.signal, epoch_ended=True)
        self._save_record()
        try:
            self._ask_caller()
        except Exception:
            self._save_state()
            self.world.lead(self.store.wait)
            raise

    def load_best(self) -> None:
        """Put the best epoch's weights, as they were saved, into the engine."""
        self._listening.close()
        if skipped := self.engine.totals().skipped:
            logger.info(
                f"Skipped {skipped} of {self.history.step} steps: their gradient was not finite."
            )
        if len(self.history.epochs) < self.schedule.epochs:
            stale = f"dev had not improved for {self.plan.patience} epoch(s)"
            logger.info(f"Stopped early: {'on_epoch said so' if self._told_to_stop else stale}.")
        if self.world.leads:
            self.job.restore(self.best_tensors)
        self.world.broadcast(self.engine.optimizer.master)
        self.engine.optimizer.refresh()

    def report_test(self, outputs: dict[str, np.ndarray]) -> None:
        """Tell the trackers how the best epoch did."""
        task, labelled = self.job.task, self.job.labelled
        if self.trackers and self.best and "test" in outputs:
            decision = decide(self.plan, task, outputs["dev"], labelled["dev"])
            scores = task.metrics(
                outputs["test"], labelled["test"], decision.threshold if decision else None
            )
            self.trackers.send("epoch", self.best["epoch"], test=scores)

    def _keep_head(self) -> None:
        """Fitting a head on frozen features is recorded as one epoch of no steps."""
        task, pairs = self.job.task, self.job.labelled["train"]
        outputs = self.job.predict("train")
        self.history.seconds = self.job.fitting_seconds(self.plan.seed)
        scores = task.metrics(outputs, pairs)
        self._add_epoch(scores["loss"], scores.get("accuracy", np.nan), 0.0)
        self._save_record()
        self._ask_caller()

    def _ask_caller(self) -> None:
        if (on_epoch := self._on_epoch) is not None:
            row = self.record.to_dict()["epochs"][-1] | {"seed": self.plan.seed}
            self._told_to_stop = self.world.lead(lambda: bool(on_epoch(row)))

    def _track(self) -> None:
        self.trackers.follow(self.history.curve, self.history.epochs, self.job.scale[1] ** 2)

    def _finished(self, epochs: int | None = None) -> bool:
        done = len(self.history.epochs) if epochs is None else epochs
        patience = self.plan.patience or math.inf
        stale = self.best is not None and done - self.best["epoch"] >= patience
        return self._told_to_stop or stale or done == self.schedule.epochs

    def _add_epoch(self, loss: float, accuracy: float, rate: float) -> None:
        history = self.history
        number, dev = len(history.epochs) + 1, self.job.dev_scores()
        if not math.isfinite(dev["loss"]):
            raise Diverged(f"the model's outputs on dev were not finite after epoch {number}")
        epoch = Epoch(
            epoch=number,
            train_loss=loss,
            train_accuracy=accuracy if self.job.task.has_hits else None,
            dev=dev,
            learning_rate=rate,
            seconds=history.seconds,
            elapsed=max(time.perf_counter() - self._began, history.seconds),
            pairs_per_second=self.schedule.rows / history.seconds,
            **self._monitor.memory(),
        )
        history.epochs.append(epoch)
        self._show(epoch)
        self._keep_if_best({"epoch": number, "dev": dev})

    def _show(self, epoch: Epoch) -> None:
        header, row = epoch_lines(epoch_cells(epoch, self.record))
        say(row if self._header_shown else f"{header}\n{row}")
        self._header_shown = True

    def _merit(self, number: int, dev: dict[str, Any]) -> tuple[float, float]:
        """Cross-validation judged the last epoch, and a handful of dev rows may not overrule it."""
        return (number, 0) if self.job.start.cross_validation else self.job.merit(dev)

    def _keep_if_best(self, epoch: dict[str, Any]) -> None:
        best, merit = self.best, self._merit(epoch["epoch"], epoch["dev"])
        if best is not None and merit <= self._merit(best["epoch"], best["dev"]):
            return
        self.best = epoch
        if self.world.leads:
            self.store.wait()
            self.best_tensors = self.job.snapshot(self.plan.seed, self._buffer.result())
            self.store.save_best(self.best_tensors, epoch)

    def _save_record(self) -> None:
        history, factor = self.history, self.job.scale[1] ** 2
        self.record = self.record.but(
            engine=self.engine.describe(),
            epochs=list(history.epochs),
            best_epoch=self.best and self.best["epoch"],
            steps=history.step,
            curve=[
                p.model_copy(update={"loss": p.loss and p.loss * factor}) for p in history.curve
            ],
        )
        if self.world.leads:
            self.store.save_record(self.record.to_dict())
            self._track()

    def _save_if_due(self, signal: int, *, epoch_ended: bool) -> None:
        self.store.raise_failure()
        waited, every = time.perf_counter() - self._saved_at, self.plan.save_steps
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
            logger.info(f"Saved at step {self.history.step} of {self.schedule.steps}.")
            raise Interrupted(signal)

    def _save_state(self) -> None:
        facts = {
            "run": self.run.to_dict(),
            "totals": asdict(self.engine.totals()),
            "history": self.history.model_dump(),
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
            self.history = History(step=earlier.steps, epochs=earlier.epochs)
            progress = ("engine", "epochs", "best_epoch", "steps", "curve")
            self.record = self.record.but(**{key: getattr(earlier, key) for key in progress})
            for epoch in self.history.epochs:
                self._show(epoch)
            self.trackers.follow(earlier.curve, earlier.epochs, 1.0)
            return
        if (facts := self.world.lead(self._load_state)) is None:
            return
        for tensor in self.engine.optimizer.state().values():
            self.world.broadcast(tensor)
        self.engine.optimizer.restored()
        self.engine.set_totals(Totals(**facts["totals"]))
        self.history = History(**facts["history"])
        self._began -= facts["elapsed"]
        logger.info(f"Resuming at step {self.history.step} of {self.schedule.steps}.")
        for epoch in self.history.epochs:
            self._show(epoch)
        if self.best is None and self.history.epochs:
            if not self._leads_to_best(facts):
                logger.warning(
                    "The best model is now chosen among the saved state and the epochs to come."
                )
            self._keep_if_best({"epoch": len(self.history.epochs), "dev": self.job.dev_scores()})
        self._save_record()

    def _load_best(self) -> dict[str, Any] | None:
        """It may be newer than any state."""
        if not (has_model(self.store.folder) and (saved := self.store.load_best())):
            return None
        # The file is about to be replaced, which Windows forbids while it is mapped.
        self.best_tensors = {name: tensor.clone() for name, tensor in saved[0].items()}
        return saved[1]

    def _trained_record(self) -> Record | None:
        """The saved record, if its last epoch is done and its best model is whole."""
        with suppress(DamagedRecord):
            record = read_record(self.store.folder)
            whole = self.best is not None and self.best["epoch"] == record.best_epoch
            if whole and self._finished(len(record.epochs)):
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
        leading = max(
            epochs, key=lambda each: self._merit(each["epoch"], each["dev"]), default=None
        )
        return leading is None or step == leading["epoch"] * self.schedule.epoch_steps
