"""What follows from a run's outputs and a threshold: its scores and its predictions."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import Goal
from pairtune.data.familiarity import Familiarity
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.read import Chunk, source_rows
from pairtune.evaluation.assess import Assessment, assess
from pairtune.evaluation.baselines import TEACHER
from pairtune.evaluation.deciding import decide
from pairtune.inference.predictions import Predictions, answer_columns, with_answers
from pairtune.inference.scorer import EVIDENCE, Answers
from pairtune.runs.layout import PREDICTIONS
from pairtune.runs.outputs import OUT_OF_FOLD, SWAPPED, SWAPPED_ROWS, Outputs, scored_rows
from pairtune.runs.record import Ensemble, Member, Record, Swapped
from pairtune.runs.report.summary import whose_labels
from pairtune.runs.selection import models_tried
from pairtune.tasks import Classification, restore_task
from pairtune.tasks.base import UNCALIBRATED, Task
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores
from pairtune.tasks.outputs import average_outputs
from pairtune.tasks.review import REVIEW, Review, with_unfamiliar
from pairtune.tasks.sampling import sample_rows
from pairtune.utils.ragged import like

_SHARE_FOR_REVIEW = 0.2
"""What an LLM's student marks if it has no goal, so that --fallback has rows to hand back."""


@dataclass(frozen=True, eq=False)
class Results:
    """One model's outputs beside the rows that they are for. Nothing here writes a file."""

    record: Record
    splits: Splits
    outputs: Outputs
    familiarity: Familiarity | None = None

    @cached_property
    def task(self) -> Task:
        """The run's task, tuned on dev or else on the out-of-fold outputs."""
        task = restore_task(self.record.task, self.record.labels, self.record.positive_label)
        pairs, outputs = self._dev
        return task.tuned(outputs, pairs)

    @cached_property
    def labelled_outputs(self) -> dict[str, np.ndarray]:
        """The outputs for the rows of dev and test that have a label."""
        found = {}
        for name, pairs in self._held_out.items():
            rows = np.flatnonzero([label is not None for label in pairs.labels])
            if len(rows):
                found[name] = self.outputs.model[name][rows]
        return found

    def decide(self, goal: Goal) -> Decision:
        """The threshold for this goal, chosen on dev, or else on the out-of-fold outputs."""
        pairs, outputs = self._dev
        if self.record.teaching and not goal.flag() and isinstance(self.task, Classification):
            probabilities = self.task.probabilities(outputs)
            return Decision(review=Review.of_least_sure(probabilities, _SHARE_FOR_REVIEW))
        return decide(
            goal,
            self.task,
            outputs,
            pairs,
            cross_validated=not self.splits.dev,
            models_tried=models_tried(self.record),
        )

    def assess(self, decision: Decision) -> Assessment:
        """The scores under this threshold, with their intervals, beside the baselines."""
        record, outputs, held_out = self.record, dict(self.labelled_outputs), self._held_out
        splits = replace(self.splits, dev=held_out.get("dev"), test=held_out.get("test"))
        if OUT_OF_FOLD in self.outputs.model and splits.train:
            name = OUT_OF_FOLD if splits.dev else "dev"
            pairs, outputs[name] = self._cross_validated
            splits = replace(splits, train=pairs)
        # Where a rival's outputs were not kept, its scores may have been.
        rivals: dict[str, Any] = {TEACHER: record.teacher.scores} if record.teacher else {}
        return assess(
            self.task,
            splits,
            outputs,
            record.metric,
            decision=decision,
            # They cost seconds, and one member's folder would only repeat those of its run.
            word_baseline=self.splits.train is not None and not record.is_member,
            rivals=rivals | self.outputs.rivals,
            familiarity=self.familiarity,
        )

    def scored_record(self, assessment: Assessment) -> Record:
        """The record with these scores, in place of any that it had."""
        record, scores = self.record, assessment.scores
        if OUT_OF_FOLD in scores or not self.splits.dev:
            estimate = scores.get(OUT_OF_FOLD, scores["dev"])
            if record.fold:
                rows = {"cross_validated_rows": len(self._cross_validated[0])}
                record = record.but(
                    out_of_fold=estimate, start=record.start.model_copy(update=rows)
                )
            else:
                start = record.start.model_copy(update={"cross_validation": estimate})
                record = record.but(start=start)
        return record.but(
            dev=scores["dev"],
            test=scores.get("test"),
            baselines=assessment.baselines,
            verdict=str(assessment.verdict),
            labels_note=whose_labels(record) or None,
            swapped=self._count_flips(assessment.decision),
            warnings=list(dict.fromkeys([*record.training_warnings, *assessment.warnings])),
        )

    def predictions(self, decision: Decision) -> Iterator[tuple[str, Predictions]]:
        """For dev and test, the user's rows with the model's answers beside them."""
        answered = {
            name: (pairs, self.outputs.model[name]) for name, pairs in self._held_out.items()
        }
        if not self.splits.dev:
            answered["dev"] = self._cross_validated
        for name, (pairs, outputs) in answered.items():
            yield name, self._table(pairs, outputs, decision)

    def out_of_fold_predictions(
        self, members: Sequence["Results"], decision: Decision
    ) -> Predictions | None:
        """Every training row with its fold, and the answers of the member that left it out.

        None unless the members are folds, and the training rows are at hand.
        """
        train = self.splits.train
        if not (self.record.folds and train) or self._is_prediction_file(train):
            return None
        outputs, owners = _merge_folds([member.outputs.model["train"] for member in members])
        return self._table(train, outputs, decision, folds=owners + 1)

    def as_member(self) -> Member:
        """This run's entry in the list of seeds or folds. It must have been published."""
        record, (dev, outputs) = self.record, self._dev
        assert record.dev and record.best_epoch is not None
        answers, labels = set(map(str, self.task.predictions(outputs))), set(dev.labels)
        return Member(
            seed=record.config.seed,
            fold=record.fold,
            out_of_fold=record.out_of_fold,
            dev=record.dev,
            test=record.test,
            best_epoch=record.best_epoch,
            collapsed=len(answers) == 1 and len(labels) > 1,
        )

    @staticmethod
    def ensemble(members: Sequence["Results"]) -> "Results":
        """The results of the members' mean. A training row has those of its own fold."""
        first, averaged = members[0], {}
        for name in first._held_out:
            each = [member.outputs.model[name] for member in members]
            averaged[name] = like(each[0], average_outputs(first.task, np.stack(each)))
        if first.record.fold:
            averaged[OUT_OF_FOLD], _ = _merge_folds([m.outputs.model[OUT_OF_FOLD] for m in members])
        return replace(first, outputs=Outputs(averaged))

    @staticmethod
    def summed_up(record: Record, members: Sequence["Results"], decision: Decision) -> Record:
        """The record with its members' scores. `decision` is the ensemble's threshold."""
        entries, together = [member.as_member() for member in members], Results.ensemble(members)
        assessment = together.assess(decision)
        mean: dict[str, Scores] = {}
        spread: dict[str, Scores] = {}
        splits = ["out_of_fold"] if record.out_of_fold else []
        for split in [*splits, *together.labelled_outputs]:
            mean[split], spread[split] = {}, {}
            for metric in together.task.metric_names:
                values = np.array([getattr(entry, split)[metric] for entry in entries], float)
                mean[split][metric] = float(values.mean())
                spread[split][metric] = float(values.std(ddof=1))
        ensemble = Ensemble(
            out_of_fold=record.out_of_fold,
            dev=assessment.scores["dev"],
            test=assessment.scores.get("test"),
            decision=assessment.decision,
        )
        return record.with_members(entries).but(mean=mean, spread=spread, ensemble=ensemble)

    @property
    def _held_out(self) -> dict[str, Pairs]:
        """Dev and test, with the window that decided each long row."""
        return {
            name: pairs.with_evidence(self.outputs.evidence.get(name, []))
            for name, pairs in self.splits.items()
            if name != "train"
        }

    @property
    def _dev(self) -> tuple[Pairs, np.ndarray]:
        """The rows on which thresholds are chosen, and their outputs."""
        if self.splits.dev:
            return self.splits.dev.labelled(), self.labelled_outputs["dev"]
        return self._cross_validated

    @property
    def _cross_validated(self) -> tuple[Pairs, np.ndarray]:
        """The training rows that have out-of-fold outputs, and those outputs."""
        assert self.splits.train
        outputs = self.outputs.model[OUT_OF_FOLD]
        has_fewer = len(self.splits.train) < len(outputs)
        if has_fewer and self._is_prediction_file(self.splits.train):  # It has only those rows.
            outputs = outputs[~np.isnan(outputs).any(axis=1)]
        return scored_rows(self.splits.train, outputs)

    def _is_prediction_file(self, pairs: Pairs) -> bool:
        """Whether these rows were read back from the run's own files, for want of its data."""
        sources = {Path(split.source).name for split in self.record.data.values()}
        return Path(pairs.source).name in set(PREDICTIONS.values()) - sources

    def _count_flips(self, decision: Decision) -> Swapped | None:
        """How many of dev's answers change when the two texts are swapped."""
        swapped = self.outputs.model.get(SWAPPED)
        if swapped is None or not self.splits.dev:
            counted_under = (self.record.dev or {}).get("threshold")
            return self.record.swapped if decision.threshold == counted_under else None
        rows = sample_rows(self.task, self.splits.dev.labelled(), SWAPPED_ROWS)
        applied = decision.in_force()
        before = self.task.predictions(self.labelled_outputs["dev"][rows], applied)
        after = self.task.predictions(swapped, applied)
        return Swapped(rows=len(rows), flipped=sum(map(operator.ne, before, after)))

    def _table(
        self, pairs: Pairs, outputs: np.ndarray, decision: Decision, folds: np.ndarray | None = None
    ) -> Predictions:
        """These rows with their answers, and with their `folds` if they have any."""
        if pairs.missed.any():  # The model has no say on what the search did not return.
            retrieved = np.flatnonzero(~pairs.missed)
            pairs, outputs = pairs.take(retrieved), outputs[retrieved]
            folds = None if folds is None else folds[retrieved]
        rows = self._beside_rows(pairs, outputs, decision, folds)
        return Predictions.of(with_answers(rows, self.task, decision.in_force()))

    def _beside_rows(
        self, pairs: Pairs, outputs: np.ndarray, decision: Decision, folds: np.ndarray | None
    ) -> Iterator[tuple[Chunk, Answers]]:
        """The rows as the user's file has them, a chunk at a time, each with its answers."""
        ours = len(answer_columns(self.task, outputs[:1], UNCALIBRATED))
        if pairs.evidence:
            ours += 1
        if "automatic_share" in (self.record.dev or {}):  # It had a review when last published.
            ours += 1
        start, has_labels = 0, any(label is not None for label in pairs.labels)
        for chunk in source_rows(pairs):
            if self._is_prediction_file(pairs):  # Its last columns are our earlier answers.
                rows = [row[:-ours] for row in chunk.rows]
                chunk = Chunk(chunk.columns[:-ours], rows, chunk.pairs)
            end = start + len(chunk.rows)
            remarks = {EVIDENCE: pairs.evidence[start:end]} if pairs.evidence else {}
            if folds is not None:
                remarks["fold"] = folds[start:end].tolist()
            if review := decision.review:
                marks = review.marks(self.task, outputs[start:end], decision.in_force())
                remarks[REVIEW] = with_unfamiliar(marks, chunk.pairs, self.familiarity)
            answers = Answers(outputs[start:end], remarks)
            yield chunk if has_labels else _with_fixed_columns(chunk), answers
            start = end


def _merge_folds(outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """From each fold's outputs, which are NaN outside it: all rows' outputs, and whose they are."""
    every = np.stack(outputs)
    owners = np.isfinite(every[:, :, 0]).argmax(axis=0)
    return every[owners, np.arange(len(owners))], owners


def _with_fixed_columns(chunk: Chunk) -> Chunk:
    """An unlabelled test's answers begin with the columns by which programs look them up."""
    pairs = chunk.pairs
    fixed = {
        pairs.unit: pairs.lines.tolist(),
        "query_id": pairs.queries,
        "text_a": pairs.text_a,
        "text_b": pairs.text_b,
    }
    lacking = {name: cells for name, cells in fixed.items() if cells and name not in chunk.columns}
    rows = [[*first, *row] for row, *first in zip(chunk.rows, *lacking.values(), strict=True)]
    return Chunk([*lacking, *chunk.columns], rows, pairs)
