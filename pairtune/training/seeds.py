"""Training each of a run's seeds, scoring its best epoch, and publishing the results."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pairtune.data.pairs import Pairs, Splits
from pairtune.evaluation.standing import START, TEACHER
from pairtune.inference.scorer import Answers
from pairtune.runs.layout import PREDICTIONS
from pairtune.runs.outputs import OUT_OF_FOLD, SWAPPED, SWAPPED_ROWS, BySplit, Outputs, scored_rows
from pairtune.runs.record import Record
from pairtune.runs.report.verdict import last_lines
from pairtune.runs.results import Results
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.run import Run
from pairtune.tasks.checks import is_binary
from pairtune.tasks.metrics import figure
from pairtune.tasks.sampling import sample_rows
from pairtune.training.auto.few_shot import OutOfFold
from pairtune.training.auto.text_order import swap
from pairtune.training.callbacks import (
    Callback,
    EpochPrinter,
    OnEpoch,
    TrackerCallback,
    UserCallback,
)
from pairtune.training.checkpointer import Checkpointer
from pairtune.training.distillation import Distillation
from pairtune.training.long_rows import tell_of_rule
from pairtune.training.monitor import gpu_peak
from pairtune.training.schedule import History
from pairtune.training.trackers import Trackers
from pairtune.training.trainer import Trainer
from pairtune.utils.console import say, table
from pairtune.utils.log import logger


@dataclass(frozen=True, eq=False)
class SeedTraining:
    """The part of a run that comes after its folder is open."""

    trainer: Trainer
    splits: Splits
    distillation: Distillation | None
    out_of_fold: OutOfFold | None
    warnings: list[str]
    """It gains each warning that the run logs."""
    on_epoch: OnEpoch | None

    def finish(self, run: Run) -> Run:
        """Train the run's seeds, and publish it."""
        world, plan, whole_run = self.trainer.world, run.record.config, run.record
        finished: list[Run] = []
        outputs: dict[int, Outputs] = {}
        for seed in range(plan.seed, plan.seed + plan.seeds):
            member = run
            if plan.seeds > 1:
                say(f"Seed {seed} ({seed - plan.seed + 1} of {plan.seeds})")
                member = Run(run.output_dir, whole_run).for_seed(seed)
            outputs[seed] = self._train(member, whole_run)
            if plan.seeds > 1:
                finished.append(member)
                world.lead(partial(self._publish_seed, run, finished, outputs[seed]))
        rivals = self._rival_outputs()
        return world.lead(partial(self._publish_run, run, outputs, rivals))

    def _train(self, run: Run, whole_run: Record) -> Outputs:
        """Train one seed, and return its best epoch's outputs."""
        trainer, plan, trackers = self.trainer, run.record.config, Trackers()
        checkpointer = Checkpointer(run, whole_run, trainer.model, trainer.data, trainer.engine)
        callbacks: list[Callback] = [
            EpochPrinter(run),
            TrackerCallback(trackers, trainer.data.scale.loss_factor),
        ]
        if self.on_epoch:
            callbacks.append(UserCallback(self.on_epoch, run, checkpointer, trainer.world))
        if trainer.world.leads:
            trackers.open(plan, run.output_dir)
        failed = True
        try:
            with checkpointer:
                history = trainer.fit(plan, callbacks, checkpointer)
                self._tell_how_it_ended(history, run.record)
                checkpointer.load_best()
                outputs = self._score(run)  # The last save goes on meanwhile.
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
        if len(history.epochs) < record.config.epochs:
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

    # Scoring

    def _score(self, run: Run) -> Outputs:
        """The outputs of the weights that the engine holds, on all that the results need."""
        trainer, task, started = self.trainer, self.trainer.task, time.perf_counter()
        held_out = {name: pairs for name, pairs in self.splits.items() if name != "train"}
        answers = {name: self._score_split(name, pairs) for name, pairs in held_out.items()}
        outputs = Outputs.of(answers)
        self._settle_window_rule(run)
        if teacher := run.record.teacher:
            speed = sum(map(len, held_out.values())) / (time.perf_counter() - started)
            run.update(teacher=teacher.model_copy(update={"student_pairs_per_second": speed}))
        dev = trainer.data.labelled.get("dev")
        has_order = dev and dev.text_b and not trainer.plan.symmetric
        # A sentence and a document are not meant to change places.
        if dev and has_order and is_binary(task) and not trainer.data.windows:
            swapped = swap(dev.take(sample_rows(task, dev, SWAPPED_ROWS)))
            outputs.model[SWAPPED] = trainer.predict(swapped).outputs
        if self.out_of_fold:
            outputs.model[OUT_OF_FOLD] = self.out_of_fold.model
        return outputs

    def _settle_window_rule(self, run: Run) -> None:
        """Keep the rule that dev chose for the first seed, so that all seeds read alike."""
        trainer, rule = self.trainer, self.trainer.scorer.spec.window_rule
        if rule and trainer.rule_is_open:
            tell_of_rule(rule)
        trainer.rule_is_open = False
        run.update(window_rule=rule)

    def _score_split(self, name: str, pairs: Pairs) -> Answers:
        """All of a split's rows. The labelled ones go together, in the batches of `evaluate`."""
        is_unlabelled = np.array([label is None for label in pairs.labels])
        parts = []
        if name in self.trainer.data.labelled:
            parts.append(self.trainer.predict_split(name))
        if is_unlabelled.any():
            parts.append(self.trainer.predict(pairs.take(np.flatnonzero(is_unlabelled))))
        order_scored = np.argsort(is_unlabelled, kind="stable")
        return Answers.join(parts).take(np.argsort(order_scored))

    def _rival_outputs(self) -> dict[str, BySplit]:
        """Of the base model before any fine-tuning, and of the teacher."""
        trainer = self.trainer
        held_out = [name for name in trainer.data.labelled if name != "train"]
        start = {} if trainer.start_on_dev is None else {"dev": trainer.start_on_dev}
        for name in [name for name in held_out if name not in start]:
            start[name] = trainer.probe.outputs(trainer.plan.seed, name)
        if self.out_of_fold and self.out_of_fold.frozen is not None:
            _, frozen = scored_rows(trainer.data.labelled["train"], self.out_of_fold.frozen)
            start[OUT_OF_FOLD if "dev" in held_out else "dev"] = frozen
        rivals = {START: start}
        if self.distillation and self.distillation.held_out_outputs:
            rivals[TEACHER] = self.distillation.held_out_outputs
        return rivals

    # Publishing, which only the leading process does

    def _publish_seed(self, run: Run, finished: list[Run], outputs: Outputs) -> None:
        """Finish the newest seed's folder, and bring the whole run's up to date."""
        seed = finished[-1]
        seed.update(training_warnings=list(dict.fromkeys(self.warnings)))
        seed.save_outputs(outputs)
        if keys := RowKeys.read(run.output_dir):
            keys.write(seed.output_dir)
        seed.publish(self.splits, seed.results(self.splits).decide(seed.record.config))
        run.take_best_of(finished, self.splits)

    def _publish_run(
        self, run: Run, outputs: dict[int, Outputs], rivals: dict[str, BySplit]
    ) -> Run:
        """Finish the whole run's folder, and print its results."""
        plan, splits = run.record.config, self.splits
        best_seed = plan.seed if run.record.best_seed is None else run.record.best_seed
        run.save_outputs(replace(outputs[best_seed], rivals=rivals))
        for seed in run.record.seeds or []:
            if seed.collapsed:
                logger.warning(
                    f"Seed {seed.seed} collapsed: it gives every row of dev the same answer."
                )
        run.update(training_warnings=list(dict.fromkeys(self.warnings)))
        together = None
        if run.record.seeds:
            together = Results.ensemble([seed.results(splits) for seed in run.seed_runs()])
        assessment = run.publish(
            splits, run.results(splits).decide(plan), together.decide(plan) if together else None
        )
        if splits.test and run.record.test is None:
            path = run.output_dir / PREDICTIONS["test"]
            logger.info(f"The test split has no labels. Its predictions are in {path}.")
        if run.record.seeds:
            say("\n" + _seeds_table(run.record))
        say(f"\n{assessment}\n")
        for line in last_lines(run.record, assessment, run.output_dir):
            say(line)
        for line in assessment.warnings:
            logger.warning(line)
        return run


def _seeds_table(record: Record) -> str:
    """Each seed's score, with their mean, their spread and their ensemble's."""
    assert record.seeds and record.mean and record.spread and record.ensemble
    splits, metric = list(record.mean), record.metric
    named = {f"seed {seed.seed}": dict(seed) for seed in record.seeds}
    named["mean"], named["spread (sd)"] = record.mean, record.spread
    named["all together (--ensemble)"] = dict(record.ensemble)
    rows = [
        [name, *(figure(metric, scores[split][metric]) for split in splits)]
        for name, scores in named.items()
    ]
    return table([["", *(f"{split} {metric}" for split in splits)], *rows])
