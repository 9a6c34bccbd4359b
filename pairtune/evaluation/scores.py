"""`Scored`: one split with a model's outputs on it, and the scores that they earn."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation.baselines import Baseline
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import Scores

CROSS_VALIDATION = "cross-validation"
"""The title of training rows that are scored out of fold."""

_TRUSTED_ROWS = 100
"""On fewer held-out rows than this, an accuracy can be off by ten points."""


@dataclass(frozen=True, eq=False)
class Scored:
    """One split, with a model's outputs on it, their scores, and the baselines' scores."""

    name: str
    task: Task
    pairs: Pairs
    outputs: np.ndarray
    """float64, already divided by the temperature if that was asked for."""
    threshold: float | None
    cross_validated: bool = False
    """Whether these are the training rows, each scored by a model that did not see it."""
    scores: Scores = field(default_factory=dict)
    baselines: dict[str, Scores] = field(default_factory=dict)
    """Each baseline's scores."""
    rivals: dict[str, Baseline] = field(default_factory=dict)
    """The baselines whose outputs are at hand, so that a test can pair them with the model's."""
    unseen: "Scored | None" = None
    """If some of its rows are also in train, the others."""

    @property
    def heading(self) -> str:
        """Its name above a table."""
        return CROSS_VALIDATION if self.cross_validated else self.name

    @property
    def title(self) -> str:
        """Its name in a sentence, as in "every row of test"."""
        if self.cross_validated:
            return "the cross-validation"
        return "this file" if self.name == "file" else self.name

    @property
    def where(self) -> str:
        """Where a score was measured, as in "accuracy on test"."""
        return f"in {CROSS_VALIDATION}" if self.cross_validated else f"on {self.title}"

    def worded(self, text: str) -> str:
        """A sentence about its scores, in the words that suit whoever gave the labels."""
        return as_agreement(text) if self.pairs.is_model_labelled else text

    @cached_property
    def finite(self) -> bool:
        """Whether every output is a finite number."""
        return bool(np.isfinite(self.outputs).all())

    @cached_property
    def truth(self) -> np.ndarray:
        """The rows' targets."""
        return self.task.targets(self.pairs)


def as_agreement(text: str) -> str:
    """A sentence about accuracy, for labels that are a teacher's and may be wrong."""
    text = re.sub(r"\b([Aa])ccuracy\b", r"\1greement", text)
    text = text.replace("the right label", "the teacher's label")
    return text.replace("is right on", "agrees with the teacher on")


def is_too_small(held_out_rows: int, cross_validated_rows: int) -> bool:
    """Whether a held-out split should give way to cross-validation as the estimate to lead with."""
    return held_out_rows < min(_TRUSTED_ROWS, cross_validated_rows)
