"""The `Review`: which of a classifier's answers are too doubtful to use without a person."""

import numpy as np
from pydantic import BaseModel

from pairtune.data.familiarity import Familiarity
from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.metrics import Scores, wilson
from pairtune.tasks.promises import choose_for_goal, outcome_in_words

REVIEW, UNSURE, UNFAMILIAR = "review", "unsure", "unfamiliar"
"""The column of answers that marks rows for a person, and its marks."""


def with_unfamiliar(marks: list[str], pairs: Pairs, familiarity: Familiarity | None) -> list[str]:
    """These rows' marks, with `UNFAMILIAR` over any other: there, confidence says little."""
    if familiarity is None:
        return marks
    return np.where(familiarity.is_unfamiliar(pairs), UNFAMILIAR, marks).tolist()


class Review(BaseModel, frozen=True):
    """The least confidence at which answers are as accurate as --min_accuracy asks."""

    min_accuracy: float | None
    """None for a rule that has no goal, and marks the least sure share of the rows."""
    confidence: float | None
    """The likeliest label's least probability, before any temperature. None if none would do."""
    dev_share: float = 0.0
    """Of the rows that it was chosen on, the share that reach it."""
    cross_validated: bool = False
    promised: bool = False
    more_rows_needed: int | None = None
    """These three are as in a `Decision`."""

    @staticmethod
    def choose(
        probabilities: np.ndarray,
        truth: np.ndarray,
        least: float,
        *,
        cross_validated: bool = False,
        models_tried: int = 1,
    ) -> "Review":
        """The confidence that leaves the fewest rows to a person, from (rows, classes) and (rows,).

        If none reaches the goal even on these rows, every answer is left to a person.
        """
        confidence, correct = probabilities.max(axis=1), probabilities.argmax(axis=1) == truth
        # The accuracy of the answers that are let through is a precision.
        choice = choose_for_goal(confidence, correct, "precision", least, models_tried)
        automatic = confidence >= choice.threshold
        if correct[automatic].mean() < least:
            return Review(min_accuracy=least, confidence=None, cross_validated=cross_validated)
        return Review(
            min_accuracy=least,
            confidence=choice.threshold,
            dev_share=float(automatic.mean()),
            cross_validated=cross_validated,
            promised=choice.is_promised and not cross_validated,
            more_rows_needed=choice.more_rows_needed,
        )

    @staticmethod
    def of_least_sure(probabilities: np.ndarray, share: float) -> "Review":
        """The rule that marks this share of rows like these (rows, classes)."""
        confidence = probabilities.max(axis=1)
        least = float(np.quantile(confidence, share))
        automatic = float((confidence >= least).mean())
        return Review(min_accuracy=None, confidence=least, dev_share=automatic)

    def automatic(self, task: Task, outputs: np.ndarray, applied: Calibration) -> np.ndarray:
        """(rows,) bool: the answers that need no person. One that a threshold overrules does."""
        if self.confidence is None:
            return np.zeros(len(outputs), bool)
        likeliest = np.array(task.predictions(outputs))
        is_likeliest = np.array(task.predictions(outputs, applied)) == likeliest
        return is_likeliest & (task.probabilities(outputs).max(axis=1) >= self.confidence)

    def marks(self, task: Task, outputs: np.ndarray, applied: Calibration) -> list[str]:
        """Each row's cell in the column `REVIEW`."""
        return np.where(self.automatic(task, outputs, applied), "", UNSURE).tolist()

    @staticmethod
    def scores(marks: list[str], outputs: np.ndarray, truth: np.ndarray) -> Scores:
        """The share of these rows that has no mark, and how accurate those answers are."""
        correct = (outputs.argmax(axis=1) == truth)[np.array(marks) == ""]
        scores: Scores = {"automatic_share": len(correct) / len(truth)}
        if len(correct):
            scores["automatic_accuracy"] = float(correct.mean())
            scores["automatic_accuracy_interval"] = wilson(float(correct.mean()), len(correct))
        return scores

    def __str__(self) -> str:
        if self.min_accuracy is None:
            return (
                f"Review: answers with a confidence under {self.confidence:.6g} are marked "
                f"{UNSURE}, which is {1 - self.dev_share:.0%} of dev."
            )
        goal = f"The goal, an accuracy of {self.min_accuracy:g}"
        if self.confidence is None:
            return f"Review: every answer is marked {UNSURE}. {goal}, was missed."
        where = "in cross-validation" if self.cross_validated else "on dev"
        return (
            f"Review: answers with a confidence under {self.confidence:.6g} are marked {UNSURE}. "
            f"{goal} on the others, {outcome_in_words(self.promised, is_met=True)}: {where}, "
            f"{self.dev_share:.1%} are automatic."
        )
