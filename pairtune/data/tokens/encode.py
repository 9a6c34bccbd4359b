"""Pairs to sequences: each text is tokenized alone, cut to fit, and set among special tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.data.tokens.words import Words, spans
from pairtune.utils.errors import PairtuneError

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class _Slot:
    """One place in a sequence: a special token, or a text."""

    segment: int
    special: int | None


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.words = Words(tokenizer)
        self._single, self._pair = self._layout(1), self._layout(2)
        self._unknown = tokenizer.unk_token_id
        self._keeps_end = tokenizer.truncation_side == "left"

    @property
    def digest(self) -> str:
        return f"{self.words.digest} {self._single} {self._pair} {self._keeps_end}"

    def specials(self, texts: int) -> int:
        """The special tokens in a sequence of one or two texts."""
        return len(self._pair if texts == 2 else self._single) - texts

    def chunks(self, pairs: Pairs, limits: Limits) -> Iterator[Tokens]:
        for columns in text_chunks(pairs):
            yield self._encode(columns, limits)

    def _layout(self, texts: int) -> list[_Slot]:
        """Where the tokenizer puts its special tokens and segment ids, learned by asking it."""
        tokenizer = self.words.tokenizer
        probe = tokenizer(*[["a"]] * texts, return_special_tokens_mask=True, verbose=False)
        ids, special = probe["input_ids"][0], probe["special_tokens_mask"][0]
        segments = probe["token_type_ids"][0] if "token_type_ids" in probe else [0] * len(ids)
        width = int(self.words(["a"]).lengths[0])
        slots, at = [], 0
        for is_special, run in groupby(special):
            end = at + len(list(run))
            for place in range(at, end, 1 if is_special else width):
                slots.append(_Slot(segments[place], ids[place] if is_special else None))
            at = end
        if sum(slot.special is None for slot in slots) != texts:
            raise PairtuneError(
                f"The tokenizer of {tokenizer.name_or_path} cannot encode sentence pairs. "
                "Choose another model."
            )
        return slots

    def _encode(self, columns: list[list[str]], limits: Limits) -> Tokens:
        runs = self.words([text for column in columns for text in column])
        starts, full = (part.reshape(len(columns), -1) for part in (runs.starts, runs.lengths))
        together = len(columns) == 2 and not limits.apart
        kept = self._kept(full, limits, together)
        if self._keeps_end:
            starts = starts + full - kept

        # Every slot of every row is a span of `source`: the texts' ids, then the special ones.
        slots = self._pair if together else self._single * len(columns)
        source = np.concatenate([runs.ids, np.array([s.special or 0 for s in slots], np.int32)])
        rows, is_text = len(columns[0]), np.array([slot.special is None for slot in slots])
        froms = np.tile(len(runs.ids) + np.arange(len(slots)), (rows, 1))
        sizes = np.ones_like(froms)
        froms[:, is_text], sizes[:, is_text] = starts.T, kept.T
        ids = source[spans(froms.ravel(), sizes.ravel())]
        segments = np.tile(np.array([slot.segment for slot in slots], np.uint8), rows)

        per_row = 1 if together else len(columns)
        return Tokens(
            ids,
            np.repeat(segments, sizes.ravel()),
            _offsets(sizes.reshape(rows * per_row, -1).sum(axis=1)),
            per_row,
            cut=int((kept < full).any(axis=0).sum()),
            unknown=0 if self._unknown is None else int((ids == self._unknown).sum()),
        )

    def _kept(self, lengths: np.ndarray, limits: Limits, together: bool) -> np.ndarray:
        """How many of each text's tokens fit. lengths and the result are (texts, rows)."""
        kept = lengths.copy()
        for side, limit in zip(kept, (limits.max_length_a, limits.max_length_b), strict=False):
            if limit is not None:
                np.minimum(side, limit, out=side)
        room = max(0, limits.max_length - self.specials(2 if together else 1))
        if not together:
            return np.minimum(kept, room)
        # The tokenizers' "longest_first". Where both texts lose tokens and the room is odd, the
        # Rust ones give the last place to the longer text, and the Python ones to the first.
        a, b = kept
        odd_to_a = a > b if self.words.tokenizer.is_fast else True
        share = room // 2 + odd_to_a * (room % 2)
        a = np.minimum(a, np.maximum(share, room - b))
        return np.stack([a, np.minimum(b, room - a)])


_encoders: WeakKeyDictionary[Tokenizer, tuple[object, Encoder]] = WeakKeyDictionary()


def encoder_of(tokenizer: Tokenizer) -> Encoder:
    """One encoder for as long as the tokenizer lives unchanged, so that its words add up."""
    state = (
        len(tokenizer.added_tokens_decoder),
        tokenizer.truncation_side,
        tokenizer.split_special_tokens,
        tuple(tokenizer.model_input_names),
    )
    if tokenizer not in _encoders or _encoders[tokenizer][0] != state:
        _encoders[tokenizer] = state, Encoder(tokenizer)
    return _encoders[tokenizer][1]


def encode(pairs: Pairs, tokenizer: Tokenizer, limits: Limits) -> Tokens:
    """What the tokenizer gives for a batch with truncation="longest_first", without padding."""
    parts = list(encoder_of(tokenizer).chunks(pairs, limits))
    if len(parts) == 1:
        return parts[0]
    return Tokens(
        np.concatenate([np.empty(0, np.int32), *(part.ids for part in parts)]),
        np.concatenate([np.empty(0, np.uint8), *(part.segments for part in parts)]),
        _offsets(*(np.diff(part.offsets) for part in parts)),
        per_row=2 if limits.apart and pairs.text_b is not None else 1,
        cut=sum(part.cut for part in parts),
        unknown=sum(part.unknown for part in parts),
    )


def text_chunks(pairs: Pairs) -> Iterator[list[list[str]]]:
    """The text columns, a few rows at a time: fewer where the texts are long."""
    texts = [pairs.text_a] if pairs.text_b is None else [pairs.text_a, pairs.text_b]
    start = 0
    while start < len(pairs):
        window = [column[start : start + _CHUNK_ROWS] for column in texts]
        sizes = np.sum([np.fromiter(map(len, column), np.int64) for column in window], axis=0)
        rows = max(1, int(np.searchsorted(np.cumsum(sizes), _CHUNK_CHARACTERS)))
        yield [column[:rows] for column in window]
        start += rows


def _offsets(*lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
