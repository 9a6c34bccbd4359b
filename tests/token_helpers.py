"""Shared by the tests of tokens and findings."""

from functools import cache

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.tokenizer import load_tokenizer

BERT = "google/bert_uncased_L-2_H-128_A-2"

tokenizer_of = cache(load_tokenizer)


def make_pairs(text_a, text_b=None, labels=None, source="pairs.csv"):
    """Pairs as if read from a file with a header: the first row is on line 2."""
    return Pairs(
        source,
        list(text_a),
        None if text_b is None else list(text_b),
        list(labels or [None] * len(text_a)),
        np.arange(len(text_a)) + 2,
    )


def sequences(tokens, part="ids"):
    values = getattr(tokens, part).tolist()
    return [values[a:b] for a, b in zip(tokens.offsets, tokens.offsets[1:], strict=False)]
