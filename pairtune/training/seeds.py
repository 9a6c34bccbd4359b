"""Training each of a run's seeds or folds in turn, up to the outputs of its best epoch."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pairtune.data.pairs import Splits
from pairtune.runs.outputs import OUT_OF_FOLD, Outputs
from pairtune.runs.record import Record
from pairtune.runs.results import Results
from pairtune.runs.run import Run
from pairtune.training.auto.few_shot import OutOfFold
from pairtune.training.callbacks import (
    Callback,
    EpochPrinter,
    OnEpoch,
    TrackerCallback,
    UserCallback,
)
from pairtune.training.checkpointer import Checkpointer
from pairtune.training.folds import Fold
from pairtune.training.monitor import gpu_peak
from pairtune.training.publishing import publish_member
from pairtune.training.schedule import History
from pairtune.training.scoring import held_out_outputs, swapped_outputs
from pairtune.training.trackers import Trackers
from pairtune.training.trainer import Trainer
from pairtune.utils.console import say
from pairtune.utils.log import logger


@dataclass(frozen=True, eq=False)
class SeedTraining:
    """Trains the one model, the seeds or the folds of a run whose folder is open."""

    trainer: Trainer
    splits: Splits
    out_of_fold: OutOfFold | None
    on_epoch: OnEpoch | None
    folds: Sequence[Fold] = ()
    deadline: Callback | None = None

    def train(self, run: Run, warnings: list[str]) -> Outputs:
        """The outputs of the run's model. Of several, each is published as soon as it is trained.

        `warnings` gains each warning that the run logs.
        """
        whole_run, members = run.record, run.members_to_train()
        if not members:
            return self._train_one(run, whole_run)
        training = self  # Each fold takes over from the last, and so keeps its rule for long rows.
        for number, member in enumerate(members, 1):
            if self.folds:
                say(f"Fold {number} of {len(members)}")
                rows = self.folds[number - 1].learnt_rows
                training = replace(self, trainer=training.trainer.for_fold(rows))
            else:
                say(f"Seed {member.record.config.seed} ({number} of {len(members)})")
            outputs = training._train_one(member, whole_run)
            publish = partial(publish_member, run, members[:number], self.splits, outputs, warnings)
            self.trainer.world.lead(publish)
        return self.trainer.world.lead(partial(run.outputs_of_members, self.splits))

    def _train_one(self, run: Run, whole_run: Record) -> Outputs:
        """Train one model, and return its best epoch's outputs."""
        trainer, plan, trackers = self.trainer, run.record.config, Trackers()
        checkpointer = Checkpointer(run, whole_run, trainer.model, trainer.data, trainer.engine)
        callbacks: list[Callback] = [
            EpochPrinter(run),
            TrackerCallback(trackers, trainer.data.scale.loss_factor),
        ]
        if self.on_epoch:
            callbacks.append(UserCallback(self.on_epoch, run, checkpointer, trainer.world))
        if self.deadline:
            callbacks.append(self.deadline)
        if trainer.world.leads:
            trackers.open(plan, run.output_dir)
        fold = self.folds[run.record.fold - 1] if run.record.fold else None
        failed = True
        try:
            with checkpointer:
                history = trainer.fit(
                    plan, callbacks, checkpointer, fold.learnt_rows if fold else None
                )
                self._tell_how_it_ended(history, run.record)
                checkpointer.load_best()
                outputs = self._score(run)  # The last save goes on meanwhile.
                outputs.model.update(fold.outputs(trainer) if fold else {})
            self._tell_trackers(trackers, run.record, outputs)
            failed = False
        finally:
            trackers.close(failed=failed)
        run.update(gpu_peak_bytes=gpu_peak(trainer.engine.hardware))
        return outputs

    def _tell_how_it_ended(self, history: History, record: Record) -> None:
        if skipped := self.trainer.engine.totals().skipped:
            logger.info(
                f"Skipped {skipped} of {history.step} steps: their gradient was not finite."
            )
        if history.out_of_time:
            logger.warning(
                f"The machine has slowed down, so training stopped after {history.step} steps, to "
                "keep to --minutes. The run's config.toml repeats it with all its steps."
            )
        elif len(history.epochs) < record.config.epochs:
            why = f"dev had not improved for {record.config.patience} epoch(s)"
            logger.info(
                f"Stopped early: {'on_epoch said so' if history.stopped_by_callback else why}."
            )

    def _tell_trackers(self, trackers: Trackers, record: Record, outputs: Outputs) -> None:
        """Send the test scores, and any history that a seed had before it was resumed."""
        trackers.follow(record.curve, record.epochs, 1.0)
        if trackers and record.best_epoch is not None and "test" in self.trainer.data.labelled:
            results = Results(record, self.splits, outputs)
            decision = results.decide(record.config)
            scores = results.task.metrics(
                results.labelled_outputs["test"],
                self.trainer.data.labelled["test"],
                decision.threshold if decision else None,
            )
            trackers.send("epoch", record.best_epoch, test=scores)

    def _score(self, run: Run) -> Outputs:
        """The outputs of the best epoch. The record gains what is learnt in scoring it."""
        started = time.perf_counter()
        outputs = held_out_outputs(self.trainer, self.splits)
        run.update(window_rule=self.trainer.settle_window_rule())
        if teacher := run.record.teacher:
            speed = sum(map(len, outputs.model.values())) / (time.perf_counter() - started)
            run.update(teacher=teacher.model_copy(update={"student_pairs_per_second": speed}))
        outputs.model.update(swapped_outputs(self.trainer))
        if self.out_of_fold:
            outputs.model[OUT_OF_FOLD] = self.out_of_fold.model
        return outputs
