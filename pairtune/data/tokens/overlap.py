"""How much two pieces of text have in common, judged by their words alone."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pairtune.data.words import split_words

_STEM_LETTERS = 6
_ON_TOPIC = 1 / 3


def stems(text: str) -> set[str]:
    """The text's words, cut short so that most forms of one word are equal."""
    return {word[:_STEM_LETTERS] for word in split_words(text)}


class Rarity:
    """Weighs words by how few pieces of a text hold them: their inverse document frequency."""

    def __init__(self, pieces: Sequence[set[str]]) -> None:
        self._holders = Counter(word for piece in pieces for word in piece)
        self._pieces = len(pieces)

    def weight(self, words: set[str]) -> float:
        """The sum over these words. One that no piece holds counts as much as the rarest."""
        return math.fsum(
            math.log((self._pieces + 1) / max(self._holders[word], 1)) for word in words
        )


class Passages:
    """The passages of one text, each as its `stems`, to be searched for another text's."""

    def __init__(self, passages: Sequence[set[str]], rarity: Rarity) -> None:
        self._passages, self._weight = passages, rarity.weight
        self._totals = np.array([rarity.weight(passage) for passage in passages])

    def closest(self, words: set[str], place: float) -> tuple[int, float]:
        """Which passage is most like these words, and their Jaccard similarity by rarity.

        Of equals, it is the one nearest to `place`, which runs from 0 to 1 over the text.
        """
        shared = np.array([self._weight(words & passage) for passage in self._passages])
        either = self._weight(words) + self._totals - shared
        similarities = shared / np.where(either > 0, either, 1)
        distances = np.abs(np.linspace(0, 1, len(shared)) - place)
        best = int(np.lexsort((distances, -similarities))[0])
        return best, float(similarities[best])


class Topic:
    """What a claim or a question is about: its words, with long ones counting most.

    `Rarity` would not do here. On a page about the claim's subject, the subject is no rare word.
    """

    def __init__(self, text: str) -> None:
        # The first two bytes count nothing. That leaves out "a" and "of", but no Chinese character.
        self._weights = {
            word[:_STEM_LETTERS]: max(len(word.encode(errors="replace")) - 2, 0)
            for word in split_words(text)
        }

    def is_in(self, words: set[str]) -> bool:
        """Whether a piece of text with these `stems` is on the topic."""
        held = sum(weight for word, weight in self._weights.items() if word in words)
        return held >= _ON_TOPIC * sum(self._weights.values())
