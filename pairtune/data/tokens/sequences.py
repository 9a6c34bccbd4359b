"""Token ids for a split, laid end to end without padding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.utils.ragged import Ragged


@dataclass(frozen=True)
class Limits:
    """How texts become sequences."""

    max_length: int
    """The most tokens in a sequence, special ones included. The longer text is cut first."""
    max_length_a: int | None = None
    """The most tokens of the first text, special ones not counted."""
    max_length_b: int | None = None
    apart: bool = False
    """Encode the two texts as two sequences, for a bi-encoder."""
    symmetric: bool = False
    """Ignore the order of the texts. Unless they are `apart`, a row is a sequence in each order."""
    per_word: bool = False
    """Also find where each word of the last text starts."""

    def per_row(self, paired: bool) -> int:
        """How many sequences a row becomes."""
        return 2 if paired and (self.apart or self.symmetric) else 1


@dataclass(frozen=True, eq=False)
class Tokens:
    """The sequences of a split's rows."""

    ids: np.ndarray
    """(tokens,) int32."""
    segments: np.ndarray
    """(tokens,) uint8; all zero if the tokenizer gives its model no segment ids."""
    offsets: np.ndarray
    """(sequences + 1,) int64; sequence i is offsets[i]:offsets[i + 1]."""
    per_row: int = 1
    """Sequences in a row. With 2, row i's texts or orders are sequences 2i and 2i + 1."""
    cut: int = 0
    """Rows that lost tokens to a limit."""
    unknown: int = 0
    """Tokens that are the tokenizer's unknown token."""
    words: Ragged | None = None
    """Where in its sequence each word's first piece is; -1 if it is cut off or has no tokens."""

    def __len__(self) -> int:
        return (len(self.offsets) - 1) // self.per_row

    @cached_property
    def lengths(self) -> np.ndarray:
        """(rows, per_row)."""
        return np.diff(self.offsets).reshape(-1, self.per_row)

    @cached_property
    def longest(self) -> int:
        """The tokens in the longest sequence."""
        return int(self.lengths.max())

    def take(self, rows: np.ndarray) -> "Tokens":
        """The sequences of these rows. `cut` and `unknown` are not counted again."""
        sizes = self.lengths.sum(axis=1)
        ids, segments = (Ragged(each, sizes)[rows].values for each in (self.ids, self.segments))
        offsets = np.concatenate([[0], np.cumsum(self.lengths[rows])])
        words = None if self.words is None else self.words[rows]
        return replace(self, ids=ids, segments=segments, offsets=offsets, words=words)

    def on_tokens(self, values: np.ndarray, fill: float) -> np.ndarray:
        """A value for each word -> one for each token: `fill`, but on first pieces."""
        assert self.words is not None
        spread, seen = np.full(len(self.ids), fill, values.dtype), self.words.values >= 0
        spread[(self.offsets[self.words.owners] + self.words.values)[seen]] = values[seen]
        return spread

    def by_word(self, outputs: np.ndarray, rows: np.ndarray | None = None) -> Any:
        """Outputs for each token of these rows -> for each word, with zeros for those not seen.

        Where words are not labelled, the outputs are already as wanted.
        """
        if self.words is None:
            return outputs
        picked = slice(None) if rows is None else rows
        words, lengths = self.words[picked], self.lengths[picked, 0]
        found = outputs[(np.cumsum(lengths) - lengths)[words.owners] + words.values]
        found[words.values < 0] = 0
        return Ragged(found, words.sizes)
