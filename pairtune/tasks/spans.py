"""Spans from tags such as B-PER and I-PER, read as conlleval and seqeval read them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pairtune.data.tags import SPAN_TAG

# BILOU and BMES are IOBES in other letters.
_IOBES_LETTER = {"L": "E", "U": "S", "M": "I"}


class Spans(NamedTuple):
    """Runs of words, in order. Each field is (spans,)."""

    first: np.ndarray
    last: np.ndarray
    kind: np.ndarray
    """The number of the first tag of the span's kind: for I-PER, that of B-PER."""


def are_span_tags(tags: Sequence[str]) -> bool:
    """Whether the tags follow a scheme such as IOB2, which marks spans."""
    return all(map(SPAN_TAG.fullmatch, tags)) and any(tag[0] in "BIbi" for tag in tags)


def find_spans(tags: Sequence[str], numbers: np.ndarray, rows: np.ndarray) -> Spans:
    """The spans that tagged words form.

    numbers: (words,) each word's place in `tags`
    rows:    (words,) each word's sentence
    """
    letters = [tag[0].upper() if SPAN_TAG.fullmatch(tag) else "I" for tag in tags]
    letter = np.array([_IOBES_LETTER.get(each, each) for each in letters])[numbers]
    kinds = [tag[2:].casefold() for tag in tags]
    kind = np.array([kinds.index(each) for each in kinds])[numbers]

    inside = letter != "O"
    continues = np.isin(letter[:-1], ["B", "I"]) & np.isin(letter[1:], ["I", "E"])
    continues &= (kind[:-1] == kind[1:]) & (rows[:-1] == rows[1:])
    first = np.flatnonzero(inside & ~np.insert(continues, 0, False))
    last = np.flatnonzero(inside & ~np.append(continues, False))
    return Spans(first, last, kind[first])


def compare_spans(
    tags: Sequence[str], truth: np.ndarray, guess: np.ndarray, rows: np.ndarray
) -> tuple[Spans, Spans, Spans]:
    """The spans that are predicted rightly, those that are labelled, and all those predicted."""
    labelled, predicted = find_spans(tags, truth, rows), find_spans(tags, guess, rows)
    _, ours, theirs = np.intersect1d(
        labelled.first, predicted.first, assume_unique=True, return_indices=True
    )
    same_end = labelled.last[ours] == predicted.last[theirs]
    same_kind = labelled.kind[ours] == predicted.kind[theirs]
    right = Spans(*(field[ours[same_end & same_kind]] for field in labelled))
    return right, labelled, predicted
