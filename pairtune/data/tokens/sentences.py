"""`Sentences`: a long text in pieces, from which windows of so many tokens are put together."""

import re
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pairtune.data.tokens.encode import Encoder

_SENTENCE_END = re.compile(r"""[.!?…]["'”’)\]]*(?=\s)|[。！？；]|\S(?=[^\S\n]{0,9}\n)""")
_WORD_END = re.compile(r"\S(?=\s)")
_LONGEST_PIECE = 4000
"""In characters. A longer sentence is halved before its tokens are even counted."""
_OVERLAP = 1 / 3


@dataclass(frozen=True, eq=False)
class Sentences:
    """A text's sentences, which joined give the text again, and the tokens in each."""

    pieces: list[str]
    sizes: np.ndarray

    @staticmethod
    def of(text: str, encoder: Encoder) -> "Sentences":
        """Cut a text after each sentence and each line."""
        edges = [0, *(found.end() for found in _SENTENCE_END.finditer(text)), len(text)]
        pieces = [text[start:end] for start, end in pairwise(edges) if start < end] or [""]
        while any(len(piece) > _LONGEST_PIECE for piece in pieces):
            pieces = _halve_some(pieces, [len(piece) > _LONGEST_PIECE for piece in pieces])
        return Sentences._counted(pieces, encoder)

    @staticmethod
    def _counted(pieces: list[str], encoder: Encoder) -> "Sentences":
        sizes = [len(ids) for ids in encoder.read(pieces, _LONGEST_PIECE)]
        return Sentences(pieces, np.array(sizes))

    @property
    def size(self) -> int:
        """The tokens in the whole text."""
        return int(self.sizes.sum())

    def first(self, size: int | None, encoder: Encoder) -> "Sentences":
        """The start of the text, of at most `size` tokens; all of it for None."""
        if size is None or self.size <= size:
            return self
        whole = int(np.searchsorted(np.cumsum(self.sizes), size, side="right"))
        rest = Sentences(self.pieces[whole : whole + 1], self.sizes[whole : whole + 1])
        rest = rest._in_pieces_of(1, encoder)
        room = size - self.sizes[:whole].sum()
        more = int(np.searchsorted(np.cumsum(rest.sizes), room, side="right"))
        pieces = [*self.pieces[:whole], "".join(rest.pieces[:more])]
        return Sentences._counted(pieces, encoder)

    def windows(self, size: int, encoder: Encoder) -> list[str]:
        """Runs of sentences of at most `size` tokens, which overlap by up to a third.

        A sentence that is longer than a window is cut between words.
        """
        cut = self._in_pieces_of(size, encoder)
        before = np.concatenate([[0], np.cumsum(cut.sizes)])

        def earliest(end: int, tokens: float) -> int:
            """The first piece from which the text up to `end` has no more than so many tokens."""
            return min(int(np.searchsorted(before, before[end] - tokens)), end)

        windows, start, end = [], 0, 0
        while end < len(cut.pieces):
            # Each window takes in at least one new piece, even at the cost of its overlap.
            start = max(start, min(earliest(end + 1, size), end))
            end = max(end + 1, int(np.searchsorted(before, before[start] + size, "right")) - 1)
            if end == len(cut.pieces):  # The last one reaches back, so as to be full.
                start = min(start, earliest(end, size))
            windows.append("".join(cut.pieces[start:end]).strip())
            start = earliest(end, _OVERLAP * size)
        return windows

    def runs(self, size: int, encoder: Encoder) -> list[str]:
        """From each sentence on, as many as fit in `size` tokens, until one run reaches the end."""
        cut = self._in_pieces_of(size, encoder)
        before = np.concatenate([[0], np.cumsum(cut.sizes)])
        runs = []
        for start in range(len(cut.pieces)):
            end = max(start + 1, int(np.searchsorted(before, before[start] + size, "right")) - 1)
            runs.append("".join(cut.pieces[start:end]).strip())
            if end == len(cut.pieces):
                break
        return runs

    def whole_sentences(self, size: int) -> list[str]:
        """The sentences that fit in `size` tokens."""
        fits = (self.sizes > 0) & (self.sizes <= size)
        return [self.pieces[at].strip() for at in np.flatnonzero(fits)]

    def _in_pieces_of(self, size: int, encoder: Encoder) -> "Sentences":
        """The same text, with each sentence of over `size` tokens in pieces that can overlap."""
        cut, halved = self, self.sizes > size
        while True:
            halved &= np.array([len(piece) > 1 for piece in cut.pieces])
            if not halved.any():
                return cut
            cut = Sentences._counted(_halve_some(cut.pieces, halved.tolist()), encoder)
            halved = halved.repeat(1 + halved) & (cut.sizes > max(1, _OVERLAP * size))


def _halve_some(pieces: list[str], chosen: list[bool]) -> list[str]:
    """The pieces, with each chosen one as two: cut at the word's end nearest to its middle."""
    result = []
    for piece, is_chosen in zip(pieces, chosen, strict=True):
        if not is_chosen:
            result.append(piece)
            continue
        middle = len(piece) // 2
        near = _WORD_END.finditer(piece, max(0, middle - 100), middle + 100)
        at = min((found.end() for found in near), key=lambda at: abs(at - middle), default=middle)
        result += [piece[:at], piece[at:]]
    return result
