"""Spans from tags such as B-PER and I-PER, read as conlleval and seqeval read them."""

from collections.abc import Sequence

import numpy as np

from pairtune.data.read.tagged import SPAN_TAG

# BILOU and BMES are IOBES in other letters.
_SAME = {"L": "E", "U": "S", "M": "I"}


def are_span_tags(tags: Sequence[str]) -> bool:
    return all(map(SPAN_TAG.fullmatch, tags)) and any(tag[0] in "BIbi" for tag in tags)


def kind_of(tag: str) -> str:
    return tag[2:].casefold()


def spans(tags: Sequence[str], numbers: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(spans, 3): the first word, the last, and the first tag of that kind.

    numbers, rows: (words,), each word's place in `tags`, and its sentence
    """
    letters = [tag[0].upper() if SPAN_TAG.fullmatch(tag) else "I" for tag in tags]
    letter = np.array([_SAME.get(each, each) for each in letters])[numbers]
    kinds = list(map(kind_of, tags))
    kind = np.array(list(map(kinds.index, kinds)))[numbers]
    inside = letter != "O"
    goes_on = np.isin(letter[:-1], ["B", "I"]) & np.isin(letter[1:], ["I", "E"])
    goes_on &= (kind[:-1] == kind[1:]) & (rows[:-1] == rows[1:])
    first = np.flatnonzero(inside & ~np.insert(goes_on, 0, False))
    last = np.flatnonzero(inside & ~np.append(goes_on, False))
    return np.stack([first, last, kind[first]], axis=1)


def shared(truth: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """The spans that are in both."""
    _, ours, theirs = np.intersect1d(truth[:, 0], guess[:, 0], True, return_indices=True)
    return truth[ours][(truth[ours] == guess[theirs]).all(axis=1)]
