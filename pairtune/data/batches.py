"""Which rows make each step, and how they are laid out for the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pairtune.data.tokens.sequences import Tokens


class Shape(NamedTuple):
    """The sizes of a packed batch, which are all that a CUDA graph depends on."""

    sequences: int
    tokens: int
    """Real tokens, then filler."""
    longest: int
    """No sequence is longer, and no run of filler."""

    @property
    def spans(self) -> int:
        """Sequences, and the runs into which the filler is cut."""
        return self.sequences + -(-_granule(self.tokens) // self.longest)


@dataclass(frozen=True)
class Batch:
    """Sequences laid end to end, ready to be copied to a device."""

    shape: Shape
    values: np.ndarray
    """int32, so that one copy moves it all: ids, segments and positions, then span offsets."""


def plan_epoch(rows: int, step_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """The rows of each step. The plan has no state, so resuming is a look-up."""
    order = np.random.default_rng([seed, epoch]).permutation(rows)
    return [order[start : start + step_size] for start in range(0, rows, step_size)]


def plan_scoring(lengths: np.ndarray, most_tokens: int, most_rows: int) -> Iterator[np.ndarray]:
    """Batches of similar length, longest first, so that a lack of memory shows at once."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        count = max(1, min(most_rows, most_tokens // max(1, int(lengths[order[start]]))))
        yield order[start : start + count]
        start += count


def sequences_of(tokens: Tokens, rows: np.ndarray) -> np.ndarray:
    """The numbers of these rows' sequences. A bi-encoder's row has two."""
    return (rows[:, None] * tokens.per_row + np.arange(tokens.per_row)).ravel()


def tokens_of(tokens: Tokens, sequences: np.ndarray) -> np.ndarray:
    """The places in `tokens.ids` of these sequences, laid end to end."""
    starts = tokens.offsets[sequences]
    lengths = tokens.offsets[sequences + 1] - starts
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)


def exact_shape(lengths: np.ndarray) -> Shape:
    """The shape of sequences of these lengths, with no filler."""
    return Shape(len(lengths), int(lengths.sum()), int(lengths.max()))


def round_tokens(count: int) -> int:
    """Round up to one of about eight sizes for each doubling."""
    return -(-count // _granule(count)) * _granule(count)


def round_length(length: int, limit: int) -> int:
    """Round up to one of about four lengths for each doubling, but not past the limit."""
    step = max(8, 1 << max(0, (length - 1).bit_length() - 3))
    return min(limit, -(-length // step) * step)


def pack(tokens: Tokens, sequences: np.ndarray, shape: Shape) -> Batch:
    """Lay sequences end to end. Filler is token 0, in spans that attend only to themselves."""
    starts = tokens.offsets[sequences]
    lengths = tokens.offsets[sequences + 1] - starts
    ends = np.cumsum(lengths)
    real = int(ends[-1])
    positions = np.arange(real) - np.repeat(ends - lengths, lengths)
    source = positions + np.repeat(starts, lengths)

    values = np.zeros(3 * shape.tokens + shape.spans + 1, np.int32)
    table = values[: 3 * shape.tokens].reshape(3, shape.tokens)
    table[:, :real] = tokens.ids[source], tokens.segments[source], positions
    filler = real + shape.longest * np.arange(1, shape.spans - shape.sequences + 1)
    values[-shape.spans :] = np.concatenate([ends, np.minimum(filler, shape.tokens)])
    return Batch(shape, values)


def _granule(count: int) -> int:
    """The step to which a count of tokens is rounded: about an eighth of it, and at least 64."""
    return max(64, 1 << max(0, (count - 1).bit_length() - 4))
