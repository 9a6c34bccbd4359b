"""A run's results: scores, predictions, the card, the report, the record."""

import operator
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk, source_rows
from pairtune.data.tokens.encode import encode
from pairtune.evaluation.assess import Assessment, Rivals, assess
from pairtune.evaluation.deciding import decide
from pairtune.evaluation.summary import START, TEACHER
from pairtune.inference.predictions import predictions
from pairtune.models.format import WEIGHTS
from pairtune.models.saving import write_config
from pairtune.runs.checkpointer import updating_best
from pairtune.runs.folder import PREDICTIONS, REPORT, model_files, remove_scaffolding
from pairtune.runs.record import BEST, Ensemble, Record, Seed, Swapped
from pairtune.runs.report.card import write_card
from pairtune.runs.report.page import write_report
from pairtune.runs.report.summary import how_it_decides, how_trained, teacher_rows
from pairtune.runs.row_keys import RowKeys
from pairtune.tasks.base import UNCALIBRATED
from pairtune.tasks.decisions import overruled
from pairtune.tasks.metrics import Scores, figure
from pairtune.training.job import Job
from pairtune.training.monitor import gpu_peak
from pairtune.utils.console import say, table
from pairtune.utils.files import replacing
from pairtune.utils.log import logger
from pairtune.utils.ragged import join_rows, like

_SWAPPED_ROWS = 1000


@dataclass(frozen=True)
class Outcome:
    """One seed's best epoch."""

    record: Record
    outputs: dict[str, np.ndarray]
    """For the labelled rows of dev and test."""
    answers: dict[str, np.ndarray]
    """For all their rows."""


class Results:
    def __init__(
        self,
        job: Job,
        folder: Path,
        findings: list[str],
        warnings: list[str],
        keys: tuple[np.ndarray, np.ndarray],
    ) -> None:
        """`warnings` gains each one that the console shows."""
        self.job, self.folder, self.findings = job, folder, findings
        self.warnings, self.keys = warnings, keys
        self._outcomes: list[Outcome] = []
        self._seeds: list[Seed] = []

    def score(self, record: Record) -> Outcome:
        """Score dev and test with the weights that the engine holds."""
        job, started = self.job, time.perf_counter()
        outputs = {name: job.predict(name) for name in job.labelled if name != "train"}
        if record.teacher:
            speed = sum(map(len, outputs.values())) / (time.perf_counter() - started)
            teacher = record.teacher.model_copy(update={"student_pairs_per_second": speed})
            record = record.but(teacher=teacher)
        answers = {}
        for name, pairs in job.splits.items()[1:]:
            bare = np.array([label is None for label in pairs.labels])
            parts = [outputs[name]] if name in outputs else []
            if bare.any():
                tokens = encode(pairs.take(np.flatnonzero(bare)), job.tokenizer, job.spec.limits)
                parts.append(job.rescale(job.engine.predict(tokens)))
            answers[name] = join_rows(parts)[np.argsort(np.argsort(bare, kind="stable"))]
        return Outcome(record.but(swapped=self._swapped(outputs["dev"])), outputs, answers)

    def _swapped(self, outputs: np.ndarray) -> Swapped | None:
        job, task, dev = self.job, self.job.task, self.job.labelled["dev"]
        if len(task.classes) != 2 or dev.text_b is None or job.plan.symmetric:
            return None
        decision = decide(job.plan, task, outputs, dev)
        applied, rows = overruled(UNCALIBRATED, decision, None), task.sample(dev, _SWAPPED_ROWS)
        turned = replace(dev, text_a=dev.text_b, text_b=dev.text_a).take(rows)
        found = job.engine.predict(encode(turned, job.tokenizer, job.spec.limits))
        before, after = (task.predictions(each, applied) for each in (outputs[rows], found))
        return Swapped(rows=len(rows), flipped=sum(map(operator.ne, before, after)))

    def add(self, outcome: Outcome, place: Path) -> None:
        """With several seeds, finish this one's folder and bring the top one up to date."""
        job = self.job
        self._outcomes.append(outcome)
        if job.plan.seeds == 1:
            return
        assessment = self._assess(outcome.outputs, word_baseline=False)
        record = job.world.lead(partial(self._publish, place, outcome, assessment))
        job.world.lead(partial(RowKeys(*self.keys).write, place))
        guesses = set(map(str, job.task.predictions(outcome.outputs["dev"])))
        collapsed = len(guesses) == 1 < len(set(job.labelled["dev"].labels))
        facts = record.model_dump(include={"dev", "test", "best_epoch"})
        self._seeds.append(Seed(seed=record.config.seed, collapsed=collapsed, **facts))
        leader = self._leader().record
        if leader.best_seed == record.config.seed:
            job.world.lead(partial(_promote, place, self.folder))
        job.world.lead(partial(leader.write, self.folder))

    def conclude(self) -> Record:
        job, best = self.job, self._outcomes[0]
        if job.plan.seeds > 1:
            best = replace(self._leader(), record=self._over_seeds(self._leader().record))
        rivals = {START: job.start_scores()}
        if best.record.teacher:
            rivals[TEACHER] = best.record.teacher.scores
        assessment = self._assess(best.outputs, word_baseline=job.world.leads, rivals=rivals)
        record = job.world.lead(partial(self._publish, self.folder, best, assessment))
        say(f"\n{assessment}\n")
        for line in how_trained(record) + how_it_decides(record):
            say(line)
        if rows := teacher_rows(record):
            say(table(rows))
        for line in self._verdict(assessment):
            logger.warning(line)
        return record

    def _assess(
        self, outputs: dict[str, np.ndarray], word_baseline: bool, rivals: Rivals | None = None
    ) -> Assessment:
        task, splits, metric = self.job.task, self.job.splits, self.job.plan.metric
        decision = decide(self.job.plan, task, outputs["dev"], self.job.labelled["dev"])
        against: dict[str, Any] = {"word_baseline": word_baseline, "rivals": rivals}
        return assess(task, splits, outputs, metric, decision=decision, **against)

    def _verdict(self, assessment: Assessment) -> Iterator[str]:
        yield from assessment.warnings
        split, metric = assessment.last, assessment.metric
        value, before = split.scores[metric], split.baselines.get(START, {}).get(metric)
        # A threshold gives up some of one metric for another, on purpose.
        plain = not (self.job.start.head_only or assessment.decision)
        if before is not None and value <= before and plain:
            yield (
                f"Training did not beat the starting model: {metric} on {split.title} is "
                f"{figure(metric, value)}, against {figure(metric, before)} before fine-tuning."
            )

    def _publish(self, folder: Path, outcome: Outcome, assessment: Assessment) -> Record:
        """Write the results, and only then mark the run as complete."""
        job, applied = self.job, overruled(UNCALIBRATED, assessment.decision, None)
        for name, pairs in job.splits.items()[1:]:
            answered = _beside_rows(pairs, outcome.answers[name])
            if name not in outcome.outputs:
                answered = ((_under_fixed_names(chunk), outputs) for chunk, outputs in answered)
            predictions(answered, job.task, applied).write(folder / PREDICTIONS[name])
        if job.splits.test and "test" not in outcome.outputs:
            path = folder / PREDICTIONS["test"]
            logger.info(f"The test split has no labels. Its predictions are in {path}.")
        record = outcome.record.but(
            status="complete",
            dev=assessment.scores["dev"],
            test=assessment.scores.get("test"),
            baselines=assessment.baselines,
            calibration=assessment.calibration,
            decision=assessment.decision,
            gpu_peak_bytes=gpu_peak(job.engine.hardware),
            warnings=list(dict.fromkeys([*self.warnings, *self._verdict(assessment)])),
        )
        spec = job.spec.but(**asdict(assessment.calibration), decision=assessment.decision)
        write_config(folder / BEST, job.pretrained.module, spec)
        write_card(folder / BEST, record, spec)
        write_report(folder / REPORT, record, assessment, self.findings)
        record.write(folder)
        remove_scaffolding(folder)
        return record

    def _leader(self) -> Outcome:
        """The seed that is best on dev, with the whole run's record."""
        seeds = self._seeds
        at = max(range(len(seeds)), key=lambda at: self.job.merit(seeds[at].dev))
        changes = {"config": self.job.plan, "seeds": list(seeds), "best_seed": seeds[at].seed}
        return replace(self._outcomes[at], record=self._outcomes[at].record.but(**changes))

    def _over_seeds(self, record: Record) -> Record:
        """Add the seeds' mean and spread and their ensemble, and print them."""
        task, metric, splits = self.job.task, record.metric, list(self._outcomes[0].outputs)
        each = {s: [outcome.outputs[s] for outcome in self._outcomes] for s in splits}
        averaged = {s: like(each[s][0], task.average(np.stack(each[s]))) for s in splits}
        together = self._assess(averaged, word_baseline=False)
        scores = together.scores
        ensemble = Ensemble(
            dev=scores["dev"],
            test=scores.get("test"),
            calibration=together.calibration,
            decision=together.decision,
        )

        def summed_up(statistic: Any) -> dict[str, Scores]:
            return {
                split: {
                    name: float(statistic([getattr(seed, split)[name] for seed in self._seeds]))
                    for name in task.metric_names
                }
                for split in splits
            }

        mean, spread = summed_up(np.mean), summed_up(partial(np.std, ddof=1))
        named = {f"seed {seed.seed}": dict(seed) for seed in self._seeds}
        named |= {"mean": mean, "spread (sd)": spread, "all together (--ensemble)": scores}
        rows = [[name, *(f"{each[s][metric]:.4f}" for s in splits)] for name, each in named.items()]
        say("\n" + table([["", *(f"{split} {metric}" for split in splits)], *rows]))
        for seed in self._seeds:
            if seed.collapsed:
                logger.warning(
                    f"Seed {seed.seed} collapsed: it gives every row of dev the same answer."
                )
        return record.but(mean=mean, spread=spread, ensemble=ensemble)


def _beside_rows(pairs: Pairs, outputs: np.ndarray) -> Iterator[tuple[Chunk, np.ndarray]]:
    done = 0
    for chunk in source_rows(pairs):
        yield chunk, outputs[done : (done := done + len(chunk.rows))]


def _under_fixed_names(chunk: Chunk) -> Chunk:
    """An unlabelled test's answers begin with the columns by which programs look them up."""
    pairs = chunk.pairs
    fixed = {pairs.unit: pairs.lines.tolist(), "query_id": pairs.queries}
    fixed |= {"text_a": pairs.text_a, "text_b": pairs.text_b}
    lacking = {name: cells for name, cells in fixed.items() if cells and name not in chunk.columns}
    rows = [[*first, *row] for row, *first in zip(chunk.rows, *lacking.values(), strict=True)]
    return Chunk([*lacking, *chunk.columns], rows, pairs)


def _promote(seed: Path, folder: Path) -> None:
    """Make a seed's model the run's best/."""
    with updating_best(folder) as place:
        for file in filter(Path.is_file, model_files(seed)):
            with replacing(place / file.relative_to(seed / BEST)) as copy:
                if file.name == WEIGHTS:
                    # It is replaced and never edited, so two folders can share it.
                    with suppress(OSError):
                        copy.hardlink_to(file)
                if not copy.exists():
                    shutil.copyfile(file, copy)
