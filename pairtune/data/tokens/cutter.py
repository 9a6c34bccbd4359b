"""The `Cutter`: it cuts texts that are past the model's limit into overlapping windows."""

from dataclasses import replace
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode, encoder_of
from pairtune.data.tokens.overlap import Passages, Rarity, Topic, stems
from pairtune.data.tokens.sentences import Sentences
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer

WINDOW_TOKENS = 192
"""Beside another text. Models that learnt from sentences overlook one in a much longer window."""
MOST_WINDOWS = 32
"""Of one row. Past this, those that share most words with the other text are read."""
LONE_SENTENCES = 3
"""Of one row: so many sentences are also read by themselves, where nothing around hides them."""


class Window(NamedTuple):
    """What the model reads of a row at one time."""

    texts: tuple[str, ...]
    evidence: str
    """The part of the longer text that this is; empty for a row that fits."""
    overlap: float = 0.0
    """From 0 to 1: how much of the other text's words it holds, with rare ones counting most."""
    is_on_topic: bool = True
    """Whether it holds enough of the other text's words to be about the same thing."""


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

    def windows(self, texts: tuple[str, ...], lone_sentences: bool = False) -> list[Window]:
        """A row's windows in reading order, in any of which its answer may lie.

        With `lone_sentences`, the longer text's closest sentences are also windows of their own.
        """
        texts, sides = self._sides(texts)
        sizes = self._window_sizes([side.size for side in sides])
        parts = [
            [text] if size is None else side.windows(size, self._encoder)
            for text, side, size in zip(texts, sides, sizes, strict=True)
        ]
        if all(len(each) == 1 for each in parts):
            return [Window(texts, "")]
        if len(parts) == 1:
            return [Window((parts[0][at],), parts[0][at]) for at in _spread(parts[0], MOST_WINDOWS)]
        longer = max((0, 1), key=lambda at: (len(parts[at]) > 1, sides[at].size, texts[at]))
        sentences = []
        if lone_sentences and len(parts[1 - longer]) == 1:
            sentences = sides[longer].whole_sentences(sizes[longer] or 0)
        return _pair_up(parts, longer, sentences)

    def are_both_long(self, texts: tuple[str, ...], one_way: bool) -> bool:
        """For a row that does not fit, whether it compares two passages part by part.

        Otherwise it looks for a short text in a long one. A `one_way` relation, such as
        entailment, does that for as long as the shorter text can be read whole.
        """
        if len(texts) == 1:
            return False
        lengths = [side.size for side in self._sides(texts)[1]]
        if one_way:
            return None not in self._window_sizes(lengths)
        return 2 * min(lengths) > min(max(lengths), self._room(2))

    def aligned_windows(self, texts: tuple[str, ...], one_way: bool) -> list[Window]:
        """Windows from all over two long texts, each beside the other text's closest part.

        For a `one_way` relation they are from the shorter text alone, which the longer must hold.
        """
        texts, sides = self._sides(texts)
        size = _window_size(self._room(2) if self._limits.apart else self._room(2) // 2)
        runs = [side.runs(size, self._encoder) for side in sides]
        words = [[stems(run) for run in side] for side in runs]
        rarity = Rarity(words[0] + words[1])
        longer = max((0, 1), key=lambda at: (sides[at].size, texts[at]))
        covered = [1 - longer] if one_way else [0, 1]
        windows = []
        for own in covered:
            parts = sides[own].windows(size, self._encoder)
            others = Passages(words[1 - own], rarity)
            for at in _spread(parts, MOST_WINDOWS // len(covered)):
                closest, overlap = others.closest(stems(parts[at]), at / max(len(parts) - 1, 1))
                pair = {own: parts[at], 1 - own: runs[1 - own][closest]}
                is_on_topic = Topic(parts[at]).is_in(words[1 - own][closest])
                windows.append(Window((pair[0], pair[1]), pair[longer], overlap, is_on_topic))
        return windows

    def _sides(self, texts: tuple[str, ...]) -> tuple[tuple[str, ...], list[Sentences]]:
        """The texts in the order that they are cut in, and what their own limits leave of each."""
        limits = self._limits
        if limits.symmetric:
            texts = tuple(sorted(texts))
        return texts, [
            self._sentences(text).first(most, self._encoder)
            for text, most in zip(texts, (limits.max_length_a, limits.max_length_b), strict=False)
        ]

    def _room(self, texts: int) -> int:
        """The tokens that one sequence has for text, in a row of so many texts."""
        return self._limits.max_length - self._encoder.specials(1 if self._limits.apart else texts)

    def _window_sizes(self, lengths: list[int]) -> list[int | None]:
        """For texts of so many tokens, the size of each one's windows; None if it stays whole."""
        together = len(lengths) == 2 and not self._limits.apart
        room = self._room(len(lengths))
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


def _spread(parts: list[str], most: int) -> list[int]:
    """The places of all parts, or of `most` that are evenly spread from the first to the last."""
    return np.linspace(0, len(parts) - 1, min(len(parts), most)).round().astype(int).tolist()


def _pair_up(parts: list[list[str]], longer: int, sentences: list[str]) -> list[Window]:
    """Each part of one text beside each of the other, or the MOST_WINDOWS that overlap most.

    Before them, so as to win a tie, come the longer text's `sentences` that overlap most.
    """
    words = [[stems(part) for part in side] for side in parts]
    weight = Rarity(words[longer]).weight
    most = max(map(weight, words[1 - longer])) or 1.0
    topics = [Topic(part) for part in parts[1 - longer]]

    def window(shorter_at: int, part: str, held: set[str]) -> Window:
        texts = {longer: part, 1 - longer: parts[1 - longer][shorter_at]}
        overlap = weight(held & words[1 - longer][shorter_at]) / most
        return Window((texts[0], texts[1]), part, overlap, topics[shorter_at].is_in(held))

    # Where both texts are long, each side is first narrowed against the whole of the other.
    everything = [set().union(*side) for side in words]
    kept = [
        _first_and_best([weight(each & other) for each in side])
        for side, other in zip(words, everything[::-1], strict=True)
    ]
    couples = [
        window(places[1 - longer], parts[longer][places[longer]], words[longer][places[longer]])
        for places in product(*kept)
    ]
    windows = [couples[at] for at in _first_and_best([each.overlap for each in couples])]
    alone = [window(0, sentence, stems(sentence)) for sentence in dict.fromkeys(sentences)]
    # A model finds anything at all in a sentence that has nothing to do with the other text.
    alone = sorted((each for each in alone if each.is_on_topic), key=lambda each: -each.overlap)
    return alone[:LONE_SENTENCES] + windows


def _first_and_best(scores: list[float]) -> list[int]:
    """The places of the first score and of the highest others, MOST_WINDOWS in all, in order."""
    best = sorted(range(1, len(scores)), key=lambda at: -scores[at])
    return [0, *sorted(best[: MOST_WINDOWS - 1])]
