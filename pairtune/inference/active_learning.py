"""Choosing the rows of a pool to label next: those that a model is least sure of, and varied.

`suggest` and the labelling page both choose by `most_worth_labelling`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pairtune.data.escaping import escaped
from pairtune.data.pairs import Pairs
from pairtune.data.read import Chunk
from pairtune.data.repeats import pair_keys
from pairtune.data.words import find_words
from pairtune.inference.predictor import Predictor
from pairtune.tasks.outputs import uncertainty
from pairtune.utils.log import logger
from pairtune.utils.wording import excerpt

_SIMILAR = 0.9
"""From this cosine of their character trigrams, two texts are much alike."""
_MOST_CHARACTERS = 1000
"""Of a longer text, only both ends are compared."""


@dataclass(frozen=True)
class Candidate:
    """A row of the pool."""

    doubt: float
    tie_break: float
    texts: tuple[str, ...]
    cells: list[Any]


def most_uncertain(
    predictor: Predictor, file: Any, size: int, known: np.ndarray | None
) -> tuple[Chunk, list[Candidate]]:
    """Stream a pool. Returns its first chunk less the rows, and its `size` least certain rows.

    Each pair comes once. Those with an empty text, or whose `pair_keys` are `known`, are left out.
    """
    random = np.random.default_rng(0)
    header: Chunk | None = None
    kept: dict[int, Candidate] = {}
    has_probabilities = False
    for chunk, outputs in predictor.stream(file):
        pairs = chunk.pairs
        header = header or replace(chunk, rows=[])
        doubts = uncertainty(predictor.task, outputs, predictor.calibration)
        has_probabilities |= bool((doubts != 1).any())
        keys = pair_keys(pairs, either_order=True)
        ties = random.random(len(pairs))
        for row in np.flatnonzero(~_is_known(pairs, keys, known)).tolist():
            texts = tuple(side[row] for side in (pairs.text_a, pairs.text_b) if side)
            if all(texts):
                candidate = Candidate(doubts[row], ties[row], texts, chunk.rows[row])
                kept.setdefault(int(keys[row]), candidate)
        by_doubt = sorted(kept.items(), key=lambda item: (-item[1].doubt, -item[1].tie_break))
        kept = dict(by_doubt[:size])
    assert header is not None
    if not has_probabilities:
        logger.info(
            "This model gives no probabilities, so the rows are picked for their variety alone."
        )
    return header, list(kept.values())


def shortlist_size(top: int) -> int:
    """How many of the most doubtful rows it takes to pick `top` that are unlike each other."""
    return max(1000, 10 * top)


def most_worth_labelling(
    doubts: Sequence[float] | np.ndarray, texts: Sequence[tuple[str, ...]], top: int
) -> list[int]:
    """The places of the `top` rows in most doubt that are unlike each other, in that order.

    A row that is another but for case and punctuation is never picked. One whose texts are each
    much like another's is picked only for want of others, since one word may change its label.
    """
    by_words: dict[frozenset[str], int] = {}
    for at in np.argsort(-np.asarray(doubts), kind="stable")[: shortlist_size(top)].tolist():
        by_words.setdefault(frozenset(map(_words, texts[at])), at)
    distinct = list(by_words.values())
    if len(distinct) <= top:
        return distinct

    likeness = _Likeness([texts[at] for at in distinct])
    is_picked = np.zeros(len(distinct), bool)
    is_alike = np.zeros(len(distinct), bool)
    missing = top
    for row in range(len(distinct)):
        if missing and not is_alike[row]:
            is_picked[row] = True
            is_alike |= likeness.to(row) >= _SIMILAR
            missing -= 1
    is_picked[np.flatnonzero(~is_picked)[:missing]] = True
    return [distinct[row] for row in np.flatnonzero(is_picked)]


class _Likeness:
    """How alike rows are: by the less alike of their texts, so a shared passage is not enough."""

    def __init__(self, rows: list[tuple[str, ...]]) -> None:
        from sklearn.feature_extraction.text import HashingVectorizer

        trigrams = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True)
        self._width = len(rows[0])
        self._vectors = trigrams.transform(
            _words(excerpt(text, _MOST_CHARACTERS)) for texts in rows for text in texts
        )
        """(rows * width, trigrams): each row's texts, one after the other."""
        self._by_trigram = self._vectors.T.tocsr()

    def to(self, row: int) -> np.ndarray:
        """(rows,): each row's likeness to this one, with its texts in either order."""
        own = self._vectors[row * self._width : (row + 1) * self._width]
        cosines = (own @ self._by_trigram).toarray()
        if self._width == 1:
            return cosines[0]
        in_order = np.minimum(cosines[0, 0::2], cosines[1, 1::2])
        swapped = np.minimum(cosines[0, 1::2], cosines[1, 0::2])
        return np.maximum(in_order, swapped)


def _words(text: str) -> str:
    """The text without case or punctuation, unless it has nothing else."""
    return " ".join(find_words(text)).casefold() or text


def _is_known(pairs: Pairs, keys: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """(rows,): whether each pair is in the run's data, as it is or as a CSV of ours wrote it."""
    if known is None:
        return np.zeros(len(pairs), bool)
    # A row that was picked before has come back with the apostrophes that guard a spreadsheet.
    text_a = [escaped(text) for text in pairs.text_a]
    text_b = None if pairs.text_b is None else [escaped(text) for text in pairs.text_b]
    as_written = pair_keys(replace(pairs, text_a=text_a, text_b=text_b), either_order=True)
    return np.isin(keys, known) | np.isin(as_written, known)
