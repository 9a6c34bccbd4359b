"""`Matches`: the pairs of two tables' records that are taken for the same thing."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.scores import Scores
from pairtune.linking.tables import Tables
from pairtune.tasks.thresholds import choose_threshold
from pairtune.utils.log import logger

_FEWEST_MATCHES = 30
"""Fewer of dev's matches than this say too little to move a threshold by."""


@dataclass(frozen=True, eq=False)
class Matches:
    """Pairs of records, from the best. A record may stand for many rows, which are its copies."""

    tables: Tables
    pairs: np.ndarray
    values: np.ndarray
    threshold: float
    partners: np.ndarray | None
    """With one partner each: (rows, 3), a row of each table and the place of their pair."""

    @staticmethod
    def of(scores: Scores, labelled: LabelledPairs, one_to_one: bool) -> "Matches":
        """The pairs that reach the threshold, and those that the user marked as matches."""
        scores = scores.obeying(labelled)
        answered = labelled.answers_for(scores.pairs) == 1
        order = np.lexsort((-scores.values, ~answered))
        order = order[scores.values[order] >= scores.threshold]
        pairs, values, partners = scores.pairs[order], scores.values[order], None
        if one_to_one:
            partners = _one_partner_each(scores.tables, pairs, int(answered.sum()))
            used, partners[:, 2] = np.unique(partners[:, 2], return_inverse=True)
            pairs, values = pairs[used], values[used]
        return Matches(scores.tables, pairs, values, scores.threshold, partners)

    def __len__(self) -> int:
        """How many pairs of rows match."""
        if self.partners is not None:
            return len(self.partners)
        left, right = self.tables.left.copies, self.tables.right.copies
        return int(left[self.pairs[:, 0]] @ right[self.pairs[:, 1]])

    def are_linked(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each of these pairs of records is a match."""
        return np.isin(self.tables.numbers(pairs), self.tables.numbers(self.pairs))

    def matched_rows(self) -> int:
        """How many rows of the first table have a match."""
        if self.partners is not None:
            return len(np.unique(self.partners[:, 0]))
        return int(self.tables.left.copies[np.unique(self.pairs[:, 0])].sum())

    def rows(self) -> Iterator[tuple[int, int, float]]:
        """Each match as its two rows and its score: by the first row, and then from the best.

        They are made as they are asked for, since copies on both sides multiply.
        """
        values = self.values.tolist()
        if self.partners is not None:
            for a, b, place in self.partners[
                np.argsort(self.partners[:, 0], kind="stable")
            ].tolist():
                yield a, b, values[place]
            return
        places: dict[int, list[int]] = {}
        for place, record in enumerate(self.pairs[:, 0].tolist()):
            places.setdefault(record, []).append(place)
        for a, record in enumerate(self.tables.left.record_of.tolist()):
            for place in places.get(record, ()):
                for b in self.tables.right.rows_of(self.pairs[place, 1]):
                    yield a, b, values[place]


def threshold_for_candidates(
    scores: Scores, dev: LabelledPairs, goal: tuple[str, float] | None, one_to_one: bool
) -> float:
    """A model's threshold, chosen again on dev, since candidates are unlike dev's negatives.

    Where dev names a record's match, its other candidates count as wrong. A match of dev's that
    is no candidate, or that loses to a rival, counts as missed.
    """
    positives = int(dev.is_match.sum())
    if positives < _FEWEST_MATCHES:
        logger.info(
            "Too few of dev's matches are among these records to check the threshold. Candidates "
            "are hard negatives, so read the lowest scores, and raise --threshold if need be."
        )
        return scores.threshold
    everything = Matches.of(
        replace(scores, threshold=-np.inf), LabelledPairs.of(dev.tables), one_to_one
    )
    answers = dev.answers_for(everything.pairs)
    judged = (answers >= 0) | np.isin(everything.pairs[:, 0], dev.pairs[dev.is_match, 0])
    if not (answers == 1).any():
        return scores.threshold
    values, truth = everything.values[judged], answers[judged] == 1
    chosen = choose_threshold(values, truth, goal, positives=positives)
    if goal:
        # The stored threshold moves only in the direction that serves its goal.
        stricter = goal[0] == "precision"
        chosen = max(chosen, scores.threshold) if stricter else min(chosen, scores.threshold)
    if np.array_equal(values >= chosen, values >= scores.threshold):
        return scores.threshold
    logger.info(
        f"On dev's pairs among these candidates, the threshold {chosen:.4g} does better than "
        f"{scores.threshold:.4g}, so it is taken. To change that: --threshold"
    )
    return chosen


def _one_partner_each(tables: Tables, pairs: np.ndarray, answered: int) -> np.ndarray:
    """Going down the pairs, rows that are both still free become partners.

    The first `answered` pairs are the user's own matches, which are kept even if a row is taken.
    """
    free: tuple[dict[int, list[int]], ...] = ({}, {})
    partners = []
    for place, (a, b) in enumerate(pairs.tolist()):
        if a not in free[0]:
            free[0][a] = tables.left.rows_of(a)
        if b not in free[1]:
            free[1][b] = tables.right.rows_of(b)
        lefts, rights = free[0][a], free[1][b]
        count = min(len(lefts), len(rights))
        partners += [(*rows, place) for rows in zip(lefts, rights, strict=False)]
        if not count and place < answered:
            partners.append((tables.left.first_rows[a], tables.right.first_rows[b], place))
            count = 1
        del lefts[:count], rights[:count]
    return np.array(partners, np.int64).reshape(-1, 3)
