"""Features from counting words, for the baselines and for the report's charts."""

from itertools import pairwise
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.words import find_words

_MOST_CHARACTERS = 5_000


def words(text: str) -> list[str]:
    """The words at the start of a text, in lower case."""
    return find_words(text[:_MOST_CHARACTERS].casefold())


def jaccard(a: set, b: set) -> float:
    """The share of all their members that two sets have in common."""
    shared = len(a & b)
    return shared / max(len(a) + len(b) - shared, 1)


def count_features(side: str, pairs: Pairs) -> Any:
    """(rows, features), sparse: the words of "text_a" or of "text_b"."""
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(analyzer=words, n_features=2**14).transform(getattr(pairs, side))


def word_features(pairs: Pairs) -> Any:
    """(words, features), sparse: which word each is, whatever stands around it."""
    from sklearn.feature_extraction import FeatureHasher

    each_word = ([word.encode(errors="replace")] for row in pairs.word_lists() for word in row)
    return FeatureHasher(2**16, input_type="string").transform(each_word)


def overlap_features(pairs: Pairs) -> np.ndarray:
    """(rows, 7): how much the two texts share, as four fractions and three scaled counts."""
    fractions, counts = [], []
    for first, second in zip(map(words, pairs.text_a), map(words, pairs.text_b or []), strict=True):
        a, b = set(first), set(second)
        shared = len(a & b)
        bigrams = jaccard(set(pairwise(first)), set(pairwise(second)))
        fractions.append([jaccard(a, b), bigrams, shared / (len(a) or 1), shared / (len(b) or 1)])
        counts.append([len(a) - shared, len(b) - shared, shared])
    return np.hstack([fractions, np.log1p(counts) / 3])
