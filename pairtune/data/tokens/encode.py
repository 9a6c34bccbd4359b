"""Pairs to sequences: each text is tokenized alone, cut to fit, and set among special tokens."""

import copy
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from weakref import WeakKeyDictionary

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.data.tokens.words import Tokenize, by_words, spans
from pairtune.utils.errors import PairtuneError
from pairtune.utils.ragged import Ragged, join_rows

_CHUNK_ROWS = 4096
_CHUNK_CHARACTERS = 1 << 18
# A tokenizer takes hundreds of bytes a character, so a longer text is read in growing pieces.
_FIRST_PIECE, _LARGEST_PIECE = 1 << 13, 1 << 16
_TEXTS_FOR_WORDS = 5_000
"""Below this many, setting up the word cache takes longer than it saves."""
_CONTEXT = 256
"""Characters seen on each side of a piece, so that its tokens are those of the whole text."""
_LONGEST_WORD = 1 << 14
"""The context goes on to the next space, but no further than this."""
_WORD_END = re.compile(r"(?<=\S)\s")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Slot:
    """One place in a sequence: a special token, or a text."""

    segment: int
    special: int | None = None
    """The special token's id."""
    text: int | None = None
    """0 for text_a, and 1 for text_b."""


class Encoder:
    """Gives the ids that a tokenizer would, but reads each distinct text once."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        # Every call leaves its truncation and padding on a tokenizer, and the user's gets saved.
        self._tokenizer = copy.deepcopy(tokenizer)
        self._backend = self._tokenizer.backend_tokenizer if tokenizer.is_fast else None
        if self._backend is not None:
            self._backend.no_truncation()
            self._backend.no_padding()
            self._backend.encode_special_tokens = tokenizer.split_special_tokens
        self._unknown = tokenizer.unk_token_id
        self._keeps_end = tokenizer.truncation_side == "left"
        self._texts_read = 0
        self.single, self.pair = self._layout(1), self._layout(2)

    @cached_property
    def digest(self) -> str:
        """Changes whenever the ids of some text might."""
        tokenizer = self._tokenizer
        if self._backend is not None:
            state = self._backend.to_str()
        else:
            state = repr([tokenizer.get_vocab(), tokenizer.init_kwargs])
        state += f"{type(tokenizer).__name__} {tokenizer.split_special_tokens}"
        state += f"{self.single} {self.pair} {self._keeps_end}"
        return xxhash.xxh3_128_hexdigest(state.encode("utf-8", "surrogatepass"))

    @cached_property
    def _by_words(self) -> Tokenize:
        if self._backend is None:
            return self._tokenize
        return by_words(self._tokenize, self._backend.to_str())

    def specials(self, texts: int) -> int:
        """The special tokens in a sequence of one or two texts."""
        return len(self.pair if texts == 2 else self.single) - texts

    def chunks(self, pairs: Pairs, limits: Limits) -> Iterator[Tokens]:
        """The rows' tokens, a few thousand rows at a time."""
        words = iter(pairs.word_lists() if limits.per_word else ())
        for columns in text_chunks(pairs):
            if limits.per_word:
                mine = list(islice(words, len(columns[0])))
                yield self._encode([*columns[:-1], list(map(" ".join, mine))], limits, mine)
            elif limits.symmetric:
                yield self._unordered(columns, limits)
            else:
                yield self._encode(columns, limits)

    def read(self, texts: list[str], enough: int) -> list[np.ndarray]:
        """Each text's ids. Of a long text, only `enough` or more, from the end that is kept."""
        short = list(dict.fromkeys(text for text in texts if len(text) <= _FIRST_PIECE))
        self._texts_read += len(short)
        tokenize = self._by_words if self._texts_read > _TEXTS_FOR_WORDS else self._tokenize
        found = dict(zip(short, tokenize(list(map(_well_formed, short))), strict=True))
        for text in texts:
            if text not in found:
                pieces = list(self._pieces(text, enough))
                found[text] = np.concatenate(pieces[::-1] if self._keeps_end else pieces)
        return [found[text] for text in texts]

    def _tokenize(self, texts: list[str]) -> list[np.ndarray]:
        texts = list(map(_well_formed, texts))
        if self._backend is None:
            encode = self._tokenizer.encode
            rows = (encode(text, add_special_tokens=False, verbose=False) for text in texts)
        elif len(texts) <= 2:  # A batch would wake threads, which then compete with the model's.
            rows = (self._backend.encode(text, add_special_tokens=False).ids for text in texts)
        else:
            batch = self._backend.encode_batch_fast(texts, add_special_tokens=False)
            rows = (encoding.ids for encoding in batch)
        return [np.array(ids, np.int32) for ids in rows]

    def _pieces(self, text: str, enough: int) -> Iterator[np.ndarray]:
        """The text's ids, piece by piece from the end that is kept, until there are enough."""
        done, size = 0, _FIRST_PIECE
        while done < len(text) and enough > 0:
            start, stop = done, min(done + size, len(text))
            if self._keeps_end:
                start, stop = len(text) - stop, len(text) - start
            ids = self._piece(text, start, stop)
            yield ids
            done, size, enough = done + size, min(2 * size, _LARGEST_PIECE), enough - len(ids)

    def _piece(self, text: str, start: int, stop: int) -> np.ndarray:
        """The ids of the tokens that end in text[start:stop]."""
        if self._backend is None:  # It gives no offsets, so the text is cut between words.
            return self._tokenize([text[_word_end(text, start) : _word_end(text, stop)]])[0]
        left = _word_end(text, start - _CONTEXT, backwards=True)
        window = _well_formed(text[left : _word_end(text, stop + _CONTEXT)])
        encoding = self._backend.encode(window, add_special_tokens=False)
        ends = np.array([left + max(end, 1) for _, end in encoding.offsets], np.int64)
        return np.array(encoding.ids, np.int32)[(start < ends) & (ends <= stop)]

    def _layout(self, texts: int) -> list[Slot]:
        """Where the tokenizer puts its special tokens and segment ids, learned by asking it."""
        tokenizer = self._tokenizer
        probe = tokenizer(*[["a"]] * texts, return_special_tokens_mask=True, verbose=False)
        ids, special = probe["input_ids"][0], probe["special_tokens_mask"][0]
        segments = probe["token_type_ids"][0] if "token_type_ids" in probe else [0] * len(ids)
        width = len(self._tokenize(["a"])[0])
        slots, at, order = [], 0, iter(self._order_of_texts(texts))
        for is_special, run in groupby(special):
            end = at + len(list(run))
            for place in range(at, end, 1 if is_special else width):
                if is_special:
                    slots.append(Slot(segments[place], special=ids[place]))
                else:
                    slots.append(Slot(segments[place], text=next(order, None)))
            at = end
        if sum(slot.special is None for slot in slots) != texts:
            raise PairtuneError(
                f"The tokenizer of {tokenizer.name_or_path} cannot encode sentence pairs. "
                "Choose another model."
            )
        return slots

    def _order_of_texts(self, texts: int) -> list[int]:
        """Which text comes first. A template may put the second one there."""
        if self._backend is not None and texts == 2:
            owners = self._backend.encode("a", "a").sequence_ids
            if next((owner for owner in owners if owner is not None), 0) == 1:
                return [1, 0]
        return list(range(texts))

    def _unordered(self, columns: list[list[str]], limits: Limits) -> Tokens:
        """Each row in both orders. Sorting its texts first makes even the rounding ignore order."""
        rows = [sorted(row) for row in zip(*columns, strict=True)]
        if not limits.apart:
            rows = [order for row in rows for order in (row, row[::-1])]
        tokens = self._encode([list(side) for side in zip(*rows, strict=True)], limits)
        return tokens if limits.apart else replace(tokens, per_row=2, cut=-(-tokens.cut // 2))

    def _encode(
        self, columns: list[list[str]], limits: Limits, words: list[list[str]] | None = None
    ) -> Tokens:
        """One chunk of rows: tokenize each text, cut it to fit, and set it among special tokens."""
        # One token more than can be used shows that a text is cut.
        runs = self.read([text for column in columns for text in column], limits.max_length + 1)
        full = np.array(list(map(len, runs)), np.int64).reshape(len(columns), -1)
        starts = _offsets(full.ravel())[:-1].reshape(full.shape)
        together = len(columns) == 2 and not limits.apart
        kept = self._kept(columns, full, limits, together)
        if self._keeps_end:
            starts = starts + full - kept

        # Every slot of every row is a span of `source`: the texts' ids, then the special ones.
        slots = self.pair if together else self.single * len(columns)
        source = np.concatenate([*runs, np.array([s.special or 0 for s in slots], np.int32)])
        rows, is_text = len(columns[0]), np.array([slot.special is None for slot in slots])
        froms = np.tile(full.sum() + np.arange(len(slots)), (rows, 1))
        sizes = np.ones_like(froms)
        order = [slot.text for slot in slots if slot.text is not None] if together else slice(None)
        froms[:, is_text], sizes[:, is_text] = starts[order].T, kept[order].T
        ids = source[spans(froms.ravel(), sizes.ravel())]
        segments = np.tile(np.array([slot.segment for slot in slots], np.uint8), rows)

        per_row, firsts = 1 if together else len(columns), None
        if words is not None:
            tagged = next(at for at, slot in enumerate(slots) if slot.text == len(columns) - 1)
            before = sizes[:, :tagged].sum(axis=1)
            firsts = self._first_pieces(words, columns[-1], before, kept[-1])
        return Tokens(
            ids,
            np.repeat(segments, sizes.ravel()),
            _offsets(sizes.reshape(rows * per_row, -1).sum(axis=1)),
            per_row,
            cut=int((kept < full).any(axis=0).sum()),
            unknown=0 if self._unknown is None else int((ids == self._unknown).sum()),
            words=firsts,
        )

    def _first_pieces(
        self, words: list[list[str]], texts: list[str], before: np.ndarray, kept: np.ndarray
    ) -> Ragged:
        """`before` counts the tokens ahead of each text, and `kept` those of it that fit."""
        if self._backend is None:
            raise PairtuneError(
                f"The tokenizer of {self._tokenizer.name_or_path} does not say where its tokens "
                "lie in the text, so it cannot label words. Choose another model."
            )
        firsts = Ragged(np.full(sum(map(len, words)), -1, np.int32), list(map(len, words)))
        read = self._backend.encode_batch(list(map(_well_formed, texts)), add_special_tokens=False)
        for row, (first, encoding) in enumerate(zip(firsts, read, strict=True)):
            # A token is of the first word that ends no earlier, so a lone space is of the next.
            ends = np.cumsum([len(word) + 1 for word in words[row]]) - 1
            owners = np.searchsorted(ends, [end for _, end in encoding.offsets])
            which, places = np.unique(owners, return_index=True)
            places -= (len(owners) - kept[row]) * self._keeps_end
            seen = (places >= 0) & (places < kept[row]) & (which < len(first))
            first[which[seen]] = before[row] + places[seen]
        return firsts

    def _kept(
        self, columns: list[list[str]], lengths: np.ndarray, limits: Limits, together: bool
    ) -> np.ndarray:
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
        odd_to_a = a > b if self._backend is not None else np.ones(len(a), bool)
        if self._backend is not None and room % 2:
            for row in np.flatnonzero(np.minimum(a, b) > room // 2):
                texts = [column[row] for column in columns]
                if max(map(len, texts)) > _FIRST_PIECE:
                    odd_to_a[row] = self._first_is_longer(texts, limits)
        share = room // 2 + odd_to_a * (room % 2)
        a = np.minimum(a, np.maximum(share, room - b))
        return np.stack([a, np.minimum(b, room - a)])

    def _first_is_longer(self, texts: list[str], limits: Limits) -> bool:
        """In tokens. The text with more characters is counted only until it is ahead."""
        counts = [limits.max_length_a or sys.maxsize, limits.max_length_b or sys.maxsize]
        for side in sorted((0, 1), key=lambda side: len(texts[side])):
            most = min(counts[side], counts[1 - side] + 1)
            counts[side] = min(most, sum(map(len, self._pieces(texts[side], most))))
        return counts[0] > counts[1]


_encoders: WeakKeyDictionary[Tokenizer, tuple[object, Encoder]] = WeakKeyDictionary()


def encoder_of(tokenizer: Tokenizer) -> Encoder:
    """One encoder for as long as the tokenizer lives unchanged: copying it is slow."""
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
        per_row=limits.per_row(pairs.text_b is not None),
        cut=sum(part.cut for part in parts),
        unknown=sum(part.unknown for part in parts),
        words=join_rows([part.words for part in parts]) if parts and limits.per_word else None,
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


def _word_end(text: str, at: int, backwards: bool = False) -> int:
    """The nearest place from `at` on where a word ends, or the farthest that is looked at."""
    if not 0 < at < len(text):
        return 0 if at <= 0 else len(text)
    if not backwards:
        found = _WORD_END.search(text, at, at + _LONGEST_WORD)
        return found.start() if found else min(at + _LONGEST_WORD, len(text))
    # A round place, since BPE merges a run of one character in twos, fours and so on.
    farthest = max(0, at - _LONGEST_WORD) // _CONTEXT * _CONTEXT
    return max(
        (found.start() for found in _WORD_END.finditer(text, farthest, at)), default=farthest
    )


def _well_formed(text: str) -> str:
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def _offsets(*lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(np.concatenate([[0], *lengths]), dtype=np.int64)
