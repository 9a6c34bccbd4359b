"""`Lookalikes`: pairs that score as a match but differ by a real value, and are held apart.

No score can tell whether two sizes of a shirt are one thing. Until a flag or the user's answers
say so, they are not: a missed duplicate can be found later, while a dropped row is gone.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pairtune.linking.column_differences import ColumnDifferences
from pairtune.linking.column_rules import ColumnRules
from pairtune.linking.columns import ColumnPair
from pairtune.linking.differences import Difference
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.scores import Scores
from pairtune.linking.tables import Tables
from pairtune.linking.tolerance import Tolerance, tolerances

_FEWEST_ANSWERS = 2
"""One answer may be a slip, and must not decide a whole column."""
_JUST_UNDER = 0.01
"""How far under the threshold a pair scores while nobody has said whether its difference counts."""
_MANY = 0.02
"""Of all the links, the share that is worth a question."""


@dataclass(frozen=True)
class OpenQuestion:
    """Columns that hold links back, where nobody has said whether they should."""

    columns: tuple[ColumnPair, ...]
    links: int
    """How many differ in just these columns."""
    example: tuple[int, int]


@dataclass(frozen=True)
class HeldBack:
    """Scores in which no look-alike reaches the threshold."""

    scores: Scores
    links: int = 0
    """How many pairs would have reached it."""
    question: OpenQuestion | None = None
    learnt: ColumnRules = ColumnRules()
    """What the answers say of the columns."""


class Lookalikes:
    """Holds back the links that differ by more than their columns tolerate."""

    def __init__(
        self, tables: Tables, columns: Sequence[ColumnPair], links: np.ndarray, rules: ColumnRules
    ) -> None:
        """`links` are the pairs that match by their scores, before any answer."""
        self._tables, self._columns, self._links, self.rules = tables, list(columns), links, rules
        self._differences = ColumnDifferences(tables, columns, links)

    def learn(self, labelled: LabelledPairs) -> ColumnRules:
        """What the answers say of the columns. A "no" closes a question, and loosens nothing."""
        if not len(labelled):
            return ColumnRules()
        is_real = self._differences.of(labelled.pairs) >= Difference.REAL
        is_real &= ~self._mask(self.rules.may_differ)
        same = is_real[labelled.is_match].sum(axis=0)
        is_vouched_for = same >= _FEWEST_ANSWERS
        # A "no" speaks of a column only if the pair looked like a match, and has no likelier cause.
        numbers = self._tables.numbers
        is_link = np.isin(numbers(labelled.pairs), numbers(self._links))
        refused = is_real[is_link & ~labelled.is_match]
        has_other_cause = (refused & ~is_vouched_for).any(axis=1, keepdims=True)
        different = (refused & ~(has_other_cause & is_vouched_for)).sum(axis=0)
        return ColumnRules(
            may_differ=_places(is_vouched_for & (same > different)),
            must_agree=_places((different >= _FEWEST_ANSWERS) & (different >= same)),
        )

    def hold_back(self, scores: Scores, learnt: ColumnRules) -> HeldBack:
        """The scores with every look-alike under the threshold, and what is left to ask.

        One whose columns are undecided stays just under it, where questions are chosen from.
        """
        tolerance = self._tolerance(learnt)
        is_decided = self._mask((*learnt.must_agree, *self.rules.must_agree))
        places = np.flatnonzero(scores.values >= scores.threshold)
        links = scores.pairs[places]
        causes = self._causes(links, tolerance)
        is_vague = self._is_vague(links)
        is_held = causes.any(axis=1) | is_vague
        is_open = is_held & ~is_vague & ~(causes & is_decided).any(axis=1)
        # Where wrong values are common, two rows that differ may yet be joined by a third.
        lenient = np.where(tolerance == Tolerance.ERRORS, Tolerance.ANYTHING, tolerance)
        apart = links[self._causes(links, lenient).any(axis=1)]
        if self._tables.single:
            is_torn, between = self._torn(links[~is_held], lenient)
            is_held[~is_held] = is_torn
            apart = np.vstack([apart, between])

        lowest = min(0.0, scores.threshold - _JUST_UNDER)
        values = scores.values.copy()
        values[places[is_held]] = lowest
        values[places[is_open]] = scores.threshold - _JUST_UNDER

        def score_others(pairs: np.ndarray) -> np.ndarray:
            differs = self._causes(pairs, tolerance).any(axis=1) | self._is_vague(pairs)
            return np.where(differs, lowest, scores.score_others(pairs))

        held = replace(
            scores,
            values=values,
            score_others=score_others,
            apart=apart,
            vague=np.flatnonzero(self._vague),
        )
        question = self._question(links[is_open], causes[is_open], scores.values[places[is_open]])
        is_worth_asking = question and question.links >= _MANY * len(links)
        return HeldBack(held, int(is_held.sum()), question if is_worth_asking else None, learnt)

    def _tolerance(self, learnt: ColumnRules) -> np.ndarray:
        """Each column's `Tolerance`. A flag overrules the answers, and they overrule the links."""
        tolerance = tolerances(
            self._differences, self._links, self._mask((learnt | self.rules).may_differ)
        )
        tolerance[self._mask((*learnt.may_differ, *self.rules.may_differ))] = Tolerance.ANYTHING
        tolerance[self._mask(self.rules.must_agree)] = Tolerance.NOTHING
        return tolerance

    def _causes(self, pairs: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
        """(pairs, columns): where each pair differs by more than the column tolerates."""
        if (tolerance == Tolerance.ANYTHING).all():
            return np.zeros((len(pairs), len(tolerance)), bool)
        found = self._differences.of(pairs)
        is_real = (found >= Difference.REAL) & (tolerance < Tolerance.ANYTHING)
        is_alike = (found <= Difference.REAL) & (found != Difference.MISSING)
        votes_for = (is_alike & self._differences.is_distinctive).sum(axis=1, keepdims=True)
        votes_against = (is_real & ~is_alike).sum(axis=1, keepdims=True)
        is_outvoted = (votes_for > np.maximum(votes_against, 1)) & (tolerance == Tolerance.ERRORS)
        is_unequal = ~np.isin(found, (Difference.NONE, Difference.MISSING))
        return (
            (is_real & ~is_outvoted)
            | ((found == Difference.SLIP) & (tolerance < Tolerance.SLIPS))
            | ((found == Difference.ADDITION) & (tolerance < Tolerance.NOISE))
            | (is_unequal & (tolerance == Tolerance.NOTHING))
        )

    def _torn(self, links: np.ndarray, tolerance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the records that fit two different things, as a shirt with no size does.

        returns: a mask of their links, but for a link that fits better than its rival; and the
                 pairs of different things
        """
        from scipy import sparse

        size = len(self._tables.left)
        linked = sparse.csr_array((np.ones(len(links)), tuple(links.T)), shape=(size, size))
        linked += linked.T
        two_apart = np.column_stack(sparse.triu(linked @ linked, 1).nonzero()).astype(np.int64)
        causes = self._causes(two_apart, tolerance)
        different, causes = two_apart[causes.any(axis=1)], causes[causes.any(axis=1)]

        # In a column that mostly agrees, such a record is a copy of one of them, not a third thing.
        causes &= tolerance < Tolerance.SLIPS
        pair_of, between = linked[different[:, 0]].multiply(linked[different[:, 1]]).nonzero()
        rivals = [np.sort(np.column_stack([between, end]), axis=1) for end in different[pair_of].T]
        first, second = ((self._differences.of(r) * causes[pair_of]).max(axis=1) for r in rivals)
        worse = np.maximum(np.maximum(first, second), Difference.TYPO)
        torn = np.vstack([rivals[0][first == worse], rivals[1][second == worse]])
        return np.isin(self._tables.numbers(links), self._tables.numbers(torn)), different

    @cached_property
    def _vague(self) -> np.ndarray:
        return self._differences.vague_records()

    def _is_vague(self, pairs: np.ndarray) -> np.ndarray:
        left, right = self._differences.places(pairs)
        return self._vague[left] | self._vague[right] | self._differences.leave_a_doubt(pairs)

    def _question(
        self, links: np.ndarray, causes: np.ndarray, values: np.ndarray
    ) -> OpenQuestion | None:
        """The question about the smallest difference that would settle the most links."""
        if not len(links):
            return None
        patterns, pattern_of, counts = np.unique(
            causes, axis=0, return_inverse=True, return_counts=True
        )
        lengths = [column.usual_length for column in self._differences.columns]
        best = np.argmax(counts / (patterns @ lengths))
        # The example has a middling score, since the highest are often two typos of one value.
        places = np.flatnonzero(pattern_of.ravel() == best)
        a, b = links[places[np.argsort(values[places], kind="stable")[len(places) // 2]]].tolist()
        columns = tuple(self._columns[at] for at in _places(patterns[best]))
        return OpenQuestion(columns, int(counts[best]), (a, b))

    def _mask(self, places: Sequence[int]) -> np.ndarray:
        return np.isin(np.arange(len(self._columns)), places)


def _places(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(mask).tolist())
