"""The `Cutter`: it cuts texts that are past the model's limit into overlapping windows."""

import math
from collections import Counter
from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode, encoder_of
from pairtune.data.tokens.sentences import Sentences
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.data.words import split_words

WINDOW_TOKENS = 192
"""Beside another text. Models that learnt from sentences overlook one in a much longer window."""
MOST_WINDOWS = 32
"""Of one row. Past this, those that share most words with the other text are read."""
_STEM_LETTERS = 6


class Window(NamedTuple):
    """What the model reads of a row at one time."""

    texts: tuple[str, ...]
    evidence: str
    """The part of the longer text that this is; empty for a row that fits."""
    overlap: float = 0.0
    """From 0 to 1: how much of the other text's words it holds, with rare ones counting most."""


def long_rows(pairs: Pairs, tokens: Tokens, tokenizer: Tokenizer, limits: Limits) -> np.ndarray:
    """The rows whose `tokens` were cut at max_length."""
    if not tokens.cut:
        return np.empty(0, np.int64)
    full = np.flatnonzero(tokens.lengths.max(axis=1) == limits.max_length)
    # A row that fills the limit exactly would be no longer under a higher one.
    roomier = encode(pairs.take(full), tokenizer, replace(limits, max_length=limits.max_length + 1))
    return full[roomier.lengths.max(axis=1) > limits.max_length]


class Cutter:
    """Cuts rows into the windows that one model can read."""

    def __init__(self, tokenizer: Tokenizer, limits: Limits) -> None:
        self._encoder, self._limits = encoder_of(tokenizer), limits
        # Neighbouring rows often have the same document.
        self._sentences = lru_cache(64)(partial(Sentences.of, encoder=self._encoder))

    def windows(self, texts: tuple[str, ...]) -> list[Window]:
        """A row's windows in reading order. The first is always among them."""
        limits, encoder = self._limits, self._encoder
        if limits.symmetric:
            texts = tuple(sorted(texts))
        sides = [
            self._sentences(text).first(most, encoder)
            for text, most in zip(texts, (limits.max_length_a, limits.max_length_b), strict=False)
        ]
        sizes = self._window_sizes([side.size for side in sides])
        parts = [
            [text] if size is None else side.windows(size, encoder)
            for text, side, size in zip(texts, sides, sizes, strict=True)
        ]
        if all(len(each) == 1 for each in parts):
            return [Window(texts, "")]
        if len(parts) == 1:
            spread = np.linspace(0, len(parts[0]) - 1, min(len(parts[0]), MOST_WINDOWS))
            return [Window((parts[0][at],), parts[0][at]) for at in spread.round().astype(int)]
        longer = max((0, 1), key=lambda at: (len(parts[at]) > 1, sides[at].size, texts[at]))
        return _pair_up(parts, longer)

    def _window_sizes(self, lengths: list[int]) -> list[int | None]:
        """For texts of so many tokens, the size of each one's windows; None if it stays whole."""
        together = len(lengths) == 2 and not self._limits.apart
        room = self._limits.max_length - self._encoder.specials(2 if together else 1)
        if not together:
            return [None if length <= room else max(1, room - 1) for length in lengths]
        shorter = min(lengths)
        if sum(lengths) <= room:
            return [None, None]
        if shorter > 0.75 * room or lengths[0] == lengths[1]:
            return [_window_size(room // 2)] * 2
        return [None if each == shorter else _window_size(room - shorter) for each in lengths]


def _window_size(room: int) -> int:
    # With some tokenizers, a word at the start of a text takes a token more than within it.
    return max(1, min(WINDOW_TOKENS, room - 1))


def _pair_up(parts: list[list[str]], longer: int) -> list[Window]:
    """Each part of one text beside each of the other, or the MOST_WINDOWS that overlap most."""
    words = [[_stems(part) for part in side] for side in parts]
    holders = Counter(word for each in words[longer] for word in each)
    count = len(words[longer])

    def weight(shared: set[str]) -> float:
        return math.fsum(math.log((count + 1) / max(holders[word], 1)) for word in shared)

    # Where both texts are long, each side is first narrowed against the whole of the other.
    everything = [set().union(*side) for side in words]
    kept = [
        _first_and_best([weight(each & other) for each in side])
        for side, other in zip(words, everything[::-1], strict=True)
    ]
    couples = list(product(*kept))
    shared = [weight(words[0][a] & words[1][b]) for a, b in couples]
    most = max(map(weight, words[1 - longer])) or 1.0
    windows = []
    for at in _first_and_best(shared):
        texts = parts[0][couples[at][0]], parts[1][couples[at][1]]
        windows.append(Window(texts, texts[longer], shared[at] / most))
    return windows


def _stems(text: str) -> set[str]:
    return {word[:_STEM_LETTERS] for word in split_words(text)}


def _first_and_best(scores: list[float]) -> list[int]:
    """The places of the first score and of the highest others, MOST_WINDOWS in all, in order."""
    best = sorted(range(1, len(scores)), key=lambda at: -scores[at])
    return [0, *sorted(best[: MOST_WINDOWS - 1])]
