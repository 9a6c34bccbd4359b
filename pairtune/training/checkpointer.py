"""The `Checkpointer`: when one seed's training is saved, and how it is resumed."""

import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from torch import Tensor

from pairtune.models.model import Model
from pairtune.runs.record import DamagedRecord, Record, read_record
from pairtune.runs.run import Run
from pairtune.runs.writer import whole_states
from pairtune.training.data import TrainingData
from pairtune.training.engine import Engine, Totals
from pairtune.training.graphs import CaptureSpoiled
from pairtune.training.schedule import Best, History, Schedule
from pairtune.utils.errors import Interrupted
from pairtune.utils.log import logger
from pairtune.utils.signals import StopRequest

_SAVE_EVERY_SECONDS = 180
# A state is worth saving once the work in it took this many times as long as the saving will.
_WORK_PER_PAUSE = 25
COPY_BYTES_PER_SECOND = 2e9

RankEpoch = Callable[[Best], tuple[float, float]]
"""A sort key by which the better epoch is higher."""


class Checkpointer:
    """Saves the best model, the record and the states of one seed, through its `Run`.

    Once training has begun, Ctrl-C and SIGTERM save a state before they stop it. Of several
    processes only the leader touches the folder, but all must make the same calls.
    """

    def __init__(
        self, run: Run, whole_run: Record, model: Model, data: TrainingData, engine: Engine
    ) -> None:
        """`whole_run` is the record of all the seeds as it began. Each state keeps a copy."""
        self._run, self._whole_run, self._plan = run, whole_run, run.record.config
        self._model, self._data, self._engine, self._world = model, data, engine, engine.world
        self._writer = run.writer(model)
        self._stop_request, self._listening = StopRequest(), ExitStack()
        self._best_weights: dict[str, Tensor] = {}
        master = engine.optimizer.master
        self._buffer = self._writer.new_buffer(len(master) if self._world.leads else 0)
        self._saved_at = time.perf_counter()
        self._seconds_to_save = 3 * master.nbytes / COPY_BYTES_PER_SECOND
        self._total_steps = 0
        self._history = History()

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, *_: object) -> None:
        with self._listening:
            try:
                # Saving needs every process, and the others are still inside the step.
                if isinstance(error, CaptureSpoiled) and self._world.size == 1:
                    self.save_state(self._history, wait=True)
                    logger.info(f"Saved at step {self._history.step} of {self._total_steps}.")
            finally:
                self._writer.__exit__(kind)

    # Saving

    def after_step(self, history: History) -> None:
        """Save a state if one is due."""
        every, waited = self._plan.save_steps, time.perf_counter() - self._saved_at
        if every:
            due = history.step % every == 0
        else:
            due = waited >= _SAVE_EVERY_SECONDS and self._is_worth_saving()
        self._save_or_stop(history, due)

    def after_epoch(self, history: History) -> None:
        """Save the record, and a state unless training is over."""
        # A GPU can run an epoch in less time than it takes to copy its state out.
        due = (
            self._is_worth_saving() or bool(self._plan.save_steps) or not self._engine.hardware.cuda
        )
        self._save_or_stop(history, due and not history.is_finished(self._plan))
        self.save_record(history)

    def save_best(self, best: Best) -> None:
        """Make the weights in training the model in best/."""
        if not self._world.leads:
            return
        self._writer.wait()  # The last write may still be reading the buffer.
        optimizer = self._engine.optimizer
        trained = optimizer.named(self._buffer.result().copy_(optimizer.master))
        weights = self._model.initial_weights(self._plan.seed) | trained
        self._best_weights = self._data.weights_to_save(self._model, weights)
        self._writer.save_best(self._best_weights, best._asdict())

    def save_record(self, history: History) -> None:
        """Bring run.json up to date."""
        factor = self._data.scale.loss_factor
        curve = [
            point.model_copy(update={"loss": point.loss and point.loss * factor})
            for point in history.curve
        ]
        self._run.update(
            engine=self._engine.describe(),
            epochs=list(history.epochs),
            best_epoch=history.best.epoch if history.best else None,
            steps=history.step,
            curve=curve,
        )
        if self._world.leads:
            self._writer.save_record(self._run.record)

    def save_state(self, history: History, *, wait: bool = False) -> None:
        """Save all that resuming needs."""
        notes = {
            "run": self._whole_run.to_dict(),
            "totals": self._engine.totals().stored(),
            "history": history.model_dump(),
            "elapsed": time.perf_counter() - history.began,
        }
        started = time.perf_counter()
        if self._world.leads:
            self._writer.save_state(self._engine.optimizer.state(), notes)
        self._saved_at = time.perf_counter()
        self._seconds_to_save = self._saved_at - started
        if wait:
            self._world.lead(self._writer.wait)

    def load_best(self) -> None:
        """End training: put the best epoch's weights, as they were saved, into the engine."""
        self._listening.close()
        optimizer = self._engine.optimizer
        if self._world.leads:
            optimizer.load(self._data.weights_to_train(self._model, self._best_weights))
        self._world.broadcast(optimizer.master)
        optimizer.refresh()

    def _is_worth_saving(self) -> bool:
        return time.perf_counter() - self._saved_at >= _WORK_PER_PAUSE * self._seconds_to_save

    def _save_or_stop(self, history: History, due: bool) -> None:
        """Save if any process finds it due. If any has had a signal, save and stop."""
        self._writer.raise_failure()
        signal, save = self._world.most(self._stop_request.signal, int(due))
        if signal or save:
            self.save_state(history)
        if signal:
            self.save_record(history)
            self._world.lead(self._writer.wait)
            logger.info(f"Saved at step {history.step} of {self._total_steps}.")
            raise Interrupted(signal)

    # Resuming

    def resume(self, schedule: Schedule, rank: RankEpoch) -> History:
        """Load the folder's newest whole state into the engine, and return its history."""
        self._total_steps = schedule.steps
        best = self._world.lead(self._read_best)
        history = self._finished_history(best) or self._saved_history(best, schedule, rank)
        self._listening.enter_context(self._stop_request)
        self._history = history  # The trainer keeps it up to date.
        return history

    def _read_best(self) -> Best | None:
        """The epoch and dev scores of the model in best/, which may be newer than any state."""
        saved = self._writer.load_best()
        if saved is None:
            return None
        self._best_weights, notes = saved
        return Best(notes["epoch"], notes["dev"])

    def _finished_history(self, best: Best | None) -> History | None:
        """The history of a seed whose last epoch is done and whose best model is whole."""
        record = self._world.lead(self._read_record)
        if record is None or best is None or best.epoch != record.best_epoch:
            return None
        history = History(step=record.steps, epochs=record.epochs, best=best)
        if not history.is_finished(self._plan):
            return None
        progress = ("engine", "epochs", "best_epoch", "steps", "curve")
        self._run.update(**{name: getattr(record, name) for name in progress})
        return history

    def _read_record(self) -> Record | None:
        with suppress(DamagedRecord):
            return read_record(self._run.output_dir)
        return None

    def _saved_history(self, best: Best | None, schedule: Schedule, rank: RankEpoch) -> History:
        """The history of the state that is loaded; an empty one if there is no state."""

        def leads_to_best(notes: dict[str, Any]) -> bool:
            """Whether this state holds, or comes before, the best epoch that it knows of."""
            epochs = [Best(each["epoch"], each["dev"]) for each in notes["history"]["epochs"]]
            if not epochs:
                return True
            end_of_best = min(schedule.steps, max(epochs, key=rank).epoch * schedule.epoch_steps)
            return notes["history"]["step"] == end_of_best

        def load_state() -> dict[str, Any] | None:
            states = whole_states(self._run.output_dir)
            if best is None:  # Going back a state is a small price for getting a lost best again.
                states = iter(sorted(states, key=lambda state: not leads_to_best(state[1])))
            for tensors, notes in states:
                for name, tensor in self._engine.optimizer.state().items():
                    tensor.copy_(tensors[name])
                return notes
            return None

        notes = self._world.lead(load_state)
        if notes is None:
            return History(best=best)
        for tensor in self._engine.optimizer.state().values():
            self._world.broadcast(tensor)
        self._engine.optimizer.restored()
        self._engine.set_totals(Totals.restored(notes["totals"]))
        history = History(**notes["history"], best=best)
        history.began -= notes["elapsed"]
        logger.info(f"Resuming at step {history.step} of {schedule.steps}.")
        if best is None and not leads_to_best(notes):
            logger.warning(
                "The best model is now chosen among the saved state and the epochs to come."
            )
        self.save_record(history)
        return history
