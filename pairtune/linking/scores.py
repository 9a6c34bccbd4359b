"""`Scores`: the scored candidates, from which matches or clusters are made."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.tables import Tables, find_in


@dataclass(frozen=True, eq=False)
class Scores:
    """Sorted pairs, each with its score. One that reaches the threshold is a match."""

    tables: Tables
    pairs: np.ndarray
    values: np.ndarray
    threshold: float
    score_others: Callable[[np.ndarray], np.ndarray]
    """Scores pairs that were no candidates."""
    apart: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """Pairs that differ by a real value, and that no chain of links may join."""
    vague: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Records that say so little that even their exact copies may be other things."""

    @cached_property
    def certain(self) -> float:
        """The score of an exact copy or an answered match: 1, unless the model's scale is wider."""
        return max(1.0, self.threshold, float(self.values.max(initial=0)))

    def of(self, pairs: np.ndarray) -> np.ndarray:
        """The score of each of these pairs, candidate or not."""
        places = find_in(self._numbers, self.tables.numbers(pairs))
        values = np.empty(len(pairs))
        values[places >= 0] = self.values[places[places >= 0]]
        if (places < 0).any():
            values[places < 0] = self.score_others(pairs[places < 0])
        return values

    def obeying(self, labelled: LabelledPairs) -> "Scores":
        """With every answered match at the top score, and no pair that was marked as different."""
        if not len(labelled):
            return self
        unanswered = labelled.answers_for(self.pairs) < 0
        matches = labelled.pairs[labelled.is_match]
        pairs = np.concatenate([self.pairs[unanswered], matches])
        values = np.concatenate([self.values[unanswered], np.full(len(matches), self.certain)])
        order = np.argsort(self.tables.numbers(pairs))
        return replace(self, pairs=pairs[order], values=values[order])

    @cached_property
    def _numbers(self) -> np.ndarray:
        return self.tables.numbers(self.pairs)
