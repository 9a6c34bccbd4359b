"""The `Fallback`: a second model, which answers the rows that the first marks for review."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.inference.llm.store import RequestBudget
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers, is_answered
from pairtune.tasks.head import log_softmax
from pairtune.tasks.review import REVIEW
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count, share

ANSWERED_BY = "answered_by"
"""The remark that names the model whose answer a row has."""


@dataclass(eq=False)
class Fallback:
    """A cascade of two models, and its counts so far."""

    first: Predictor
    second: Predictor
    names: tuple[str, str]
    """As the user gave them."""
    budget: RequestBudget
    rows: int = 0
    marked_rows: int = 0
    answered: int = 0
    """Of the marked rows. The others keep the first model's answer."""
    _labelled: int = 0
    _right_alone: int = 0
    _right_together: int = 0

    @staticmethod
    def of(
        first: Predictor, second: Predictor, names: tuple[str, str], budget: RequestBudget
    ) -> "Fallback":
        """The cascade, if the first model marks rows and the second has its classes."""
        if not first.decision.review:
            raise PairtuneError(
                f"--fallback gets the rows that are marked for review, and {names[0]} marks none. "
                f"Choose which: pairtune evaluate --checkpoint {names[0]} --min_accuracy 0.95"
            )
        return Fallback(first, second.for_task(first.task), names, budget)

    def prepare(self, blocks: Iterable[Pairs]) -> None:
        """Name the job after all its rows, since a resumed one sends only some of them."""
        models = [self.first.scorer.digest, self.second.scorer.digest]
        self.budget.belongs_to([*models, *(pairs.text_digest for pairs in blocks)])

    def answers(self, pairs: Pairs, own: Answers) -> Answers:
        """The first model's answers, with the second's in place of those that are marked."""
        marked = pairs.take(self.marked(own))
        return self.merged(pairs, own, self.second.answers(marked) if marked else None)

    @staticmethod
    def marked(own: Answers) -> np.ndarray:
        """The rows to send, going by the first model's answers."""
        return np.flatnonzero([mark != "" for mark in own.column(REVIEW)])

    def facts(self) -> dict[str, Any]:
        """The share sent, and on rows that have a label the accuracy with and without it."""
        facts = {
            "fallback_rows": self.answered,
            "fallback_share": self.answered / max(self.rows, 1),
            "fallback_unanswered": self.marked_rows - self.answered,
        }
        if self._labelled:
            facts["accuracy"] = self._right_together / self._labelled
            facts["accuracy_without_fallback"] = self._right_alone / self._labelled
        return facts

    def __str__(self) -> str:
        text = (
            f"Sent to {self.names[1]}, and answered: {self.answered:,} of "
            f"{count(self.rows, 'row')} ({share(self.answered, self.rows)})."
        )
        if left := self.marked_rows - self.answered:
            text += f" Marked, but left with the answer of {self.names[0]}: {left:,}."
        if self._labelled:
            facts = self.facts()
            text += (
                f" Accuracy of the whole, on {count(self._labelled, 'labelled row')}: "
                f"{facts['accuracy']:.4f}; without the fallback, "
                f"{facts['accuracy_without_fallback']:.4f}."
            )
        return text

    def merged(self, pairs: Pairs, own: Answers, theirs: Answers | None) -> Answers:
        """As `answers`, given what the second model said of the `marked` rows, if anything."""
        sent, theirs = self.marked(own), theirs or own.take(np.zeros(0, np.int64))
        given = np.flatnonzero(is_answered(theirs.outputs))
        replaced, theirs = sent[given], theirs.take(given)
        outputs = own.outputs.astype(np.float64)
        outputs[replaced] = self._on_first_terms(theirs.outputs)
        remarks = {ANSWERED_BY: [self.names[0]] * len(pairs)}
        remarks |= {name: list(cells) for name, cells in own.remarks.items()}
        for name, cells in remarks.items():
            if name != REVIEW:  # The mark stays, to say why the row was sent.
                new = [self.names[1]] * len(given) if name == ANSWERED_BY else theirs.column(name)
                for row, cell in zip(replaced, new, strict=True):
                    cells[row] = cell
        self.rows += len(pairs)
        self.marked_rows += len(sent)
        self.answered += len(given)
        self._count_right(pairs, own.outputs, outputs)
        return Answers(outputs, remarks)

    def _on_first_terms(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs that, under the first model's calibration, decide as the second's own do."""
        ours, theirs = self.first.calibration, self.second.calibration
        logs = log_softmax(outputs.astype(np.float64) / (theirs.temperature or 1))
        task = self.first.task
        if task.positive and ours.threshold != theirs.threshold:
            cuts = [0.5 if each.threshold is None else each.threshold for each in (ours, theirs)]
            our_cut, their_cut = -np.log(1 / np.clip(cuts, 1e-9, 1 - 1e-9) - 1)  # As logits.
            logs[:, task.labels.index(task.positive)] += our_cut - their_cut
        return logs * (ours.temperature or 1)

    def _count_right(self, pairs: Pairs, alone: np.ndarray, together: np.ndarray) -> None:
        task, calibration = self.first.task, self.first.calibration
        rows = np.flatnonzero([label is not None for label in pairs.labels])
        try:
            truth = np.array(task.labels)[task.targets(pairs.take(rows))]
        except PairtuneError:  # The file's labels are about something else.
            return
        self._labelled += len(rows)
        self._right_alone += int((truth == task.predictions(alone[rows], calibration)).sum())
        self._right_together += int((truth == task.predictions(together[rows], calibration)).sum())
