"""Which pairs to ask the user about, and what the answers show of the result.

Most questions are the pairs in most doubt, which teach the most but are no fair sample. The rest
come from a random draw, and only those are used to estimate precision and recall.
"""

from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.data.names import name_key
from pairtune.data.writers import open_writer
from pairtune.linking.answer_lines import protect_answers
from pairtune.linking.columns import ColumnPair
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.scores import Scores
from pairtune.linking.tables import Tables

_DRAWN_EVERY = 5
"""One question in this many is from the random draw."""
_MOST_DRAWN = 300
_LEAST_CHANCE = 0.01


class RandomDraw:
    """The candidates in a random order, in which likely matches tend to come first.

    This is priority sampling (Duffield, Lund and Thorup, 2007): any start of the order is a sample
    with known chances. The order follows from the records and their scores before any answer, so
    every round of questions continues the same draw, and nothing needs to be stored.
    """

    def __init__(self, tables: Tables, candidates: np.ndarray, chances: np.ndarray) -> None:
        sizes = np.clip(chances, 0, 1) ** 0.75 + _LEAST_CHANCE
        priorities = (tables.hashes(candidates) + 1.0) / 2.0**64 / sizes
        order = np.argsort(priorities, kind="stable")[: 4 * _MOST_DRAWN]
        self.pairs, self._sizes = candidates[order], sizes[order]
        self._priorities = np.append(priorities[order], np.inf)

    def answered(self, labelled: LabelledPairs) -> tuple[np.ndarray, np.ndarray]:
        """The drawn pairs that have answers, and for how many candidates each one stands.

        The draw counts as far as two in three of its pairs are answered, since users skip some.
        """
        has_answer = labelled.answers_for(self.pairs[:_MOST_DRAWN]) >= 0
        mostly = 3 * has_answer.cumsum() >= 2 * np.arange(1, len(has_answer) + 1)
        ends = np.flatnonzero(mostly & has_answer)
        end = ends[-1] + 1 if len(ends) else 0
        places = np.flatnonzero(has_answer[:end])
        chances = np.minimum(1, self._priorities[end] * self._sizes[places])
        return self.pairs[places], 1 / chances


def estimate(
    linked: np.ndarray, truth: np.ndarray, weights: np.ndarray, settled: int, open_links: int
) -> dict[str, Any]:
    """Precision and recall among the candidates, with 95% intervals.

    The answered matches are right for certain. The sample tells how many of the other links are
    wrong, and how many matches were missed.

    linked, truth: for each pair of the sample
    weights:       for how many unanswered candidates each one stands
    settled:       the answered matches
    open_links:    the links that have no answer
    """
    links = settled + open_links
    if not links:
        return {"pairs": len(truth), "precision": np.nan, "recall": np.nan}
    usual = float(np.quantile(weights[weights > 0], 0.8)) if weights.any() else 0.0
    wrong = np.minimum(_total(weights[linked & ~truth], usual), open_links)
    missed = _total(weights[truth & ~linked], usual)
    right = max(links - wrong[0], 1e-9)
    precision, recall = (1 - wrong / links).tolist(), (right / (right + missed)).tolist()
    return {
        "pairs": len(truth),
        "precision": precision[0],
        "precision_interval": sorted(precision[1:]),
        "recall": recall[0],
        "recall_interval": sorted(recall[1:]),
    }


def _total(weights: np.ndarray, unseen: float) -> np.ndarray:
    """A weighted count of rare mistakes, and then the ends of its 95% interval.

    It is the gamma interval of Fay and Feuer (1997), whose upper end allows for one more mistake.
    That one gets the weight `unseen`, since the largest possible would make any interval useless.
    """
    from scipy.special import gammaincinv

    def quantile(weights: np.ndarray, level: float) -> float:
        total, variance = weights.sum(), (weights**2).sum()
        return gammaincinv(total**2 / variance, level) * variance / total if total else 0.0

    ends = quantile(weights, 0.025), quantile(np.append(weights, unseen), 0.975)
    return np.array([weights.sum(), *ends])


def unanswered_share(scores: Scores, labelled: LabelledPairs, pairs: np.ndarray) -> np.ndarray:
    """For each pair, the share of the candidates with a like score that have no answer."""
    edges = np.array([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]) * scores.certain
    bands = np.digitize(scores.values, edges)
    unanswered = np.bincount(bands, labelled.answers_for(scores.pairs) < 0)
    return (unanswered / np.maximum(np.bincount(bands), 1))[np.digitize(scores.of(pairs), edges)]


def choose_questions(
    scores: Scores, labelled: LabelledPairs, draw: RandomDraw, count: int, asked: int = 0
) -> np.ndarray:
    """(questions, 2): unanswered pairs. Any start of the list is a good set of its own.

    Where only the first is asked before choosing again, `asked` counts them, so that each kind of
    question gets its turn.
    """
    drawn = draw.pairs[labelled.answers_for(draw.pairs) < 0][: count // _DRAWN_EVERY]
    number = scores.tables.numbers
    is_open = (labelled.answers_for(scores.pairs) < 0) & ~np.isin(
        number(scores.pairs), number(drawn)
    )
    places = np.flatnonzero(is_open)
    places = places[np.argsort(np.abs(scores.values[places] - scores.threshold), kind="stable")]
    above = scores.values[places] >= scores.threshold
    # Half lie just above the threshold and half just below, so that enough of them are matches.
    sides = [scores.pairs[places[side][: 20 * count]].tolist() for side in (above, ~above)]
    sides = sides[::-1] if asked % 2 else sides
    in_turn = zip_longest(*(_varied(pairs, scores.tables.single) for pairs in sides))
    questions = [pair for pair in chain.from_iterable(in_turn) if pair][: count - len(drawn)]
    for turn, pair in enumerate(drawn.tolist(), 1):
        questions.insert(turn * _DRAWN_EVERY - 1 - asked % _DRAWN_EVERY, pair)
    return np.array(questions, np.int64).reshape(-1, 2)


class QuestionTable:
    """How questions are written: the ids, an empty label, and then like columns side by side."""

    def __init__(self, tables: Tables, columns: list[ColumnPair]) -> None:
        self._tables, self._sides = tables, (tables.left.rows, tables.right.rows)
        shown = [(side, name) for each in columns for side, name in enumerate((each.a, each.b))]
        for side, rows in enumerate(self._sides):
            shown += [(side, name) for name in rows.fields if (side, name) not in shown]
        self._shown = shown
        self.header = ["id_a", "id_b", "label"]
        for side, name in shown:
            title = f"{name}_{'ab'[side]}"
            while name_key(title) in ("ida", "idb") or title in self.header:
                title = f"own_{title}"  # A field that is called id is not the row's id.
            self.header.append(title)

    def row(self, a: int, b: int) -> list[str | None]:
        """The cells for a row of the first table and a row of the second."""
        left, right = self._sides
        cells = [self._sides[side].fields[name][(a, b)[side]] for side, name in self._shown]
        return [left.ids[a], right.ids[b], None, *cells]

    def write(self, path: Path, questions: np.ndarray) -> None:
        """Write these pairs of records."""
        protect_answers(path, "--questions")  # Someone may have answered while the matcher worked.
        lefts, rights = self._tables.left.first_rows, self._tables.right.first_rows
        with open_writer(path, self.header) as writer:
            writer.write(self.row(lefts[a], rights[b]) for a, b in questions.tolist())


def _varied(pairs: list[list[int]], single: bool) -> Iterator[list[int]]:
    """The pairs, with those last that share a record with an earlier one, as they teach less."""
    lefts: set[int] = set()
    rights = lefts if single else set()
    repeats = []
    for a, b in pairs:
        if a in lefts or b in rights:
            repeats.append([a, b])
            continue
        lefts.add(a)
        rights.add(b)
        yield [a, b]
    yield from repeats
