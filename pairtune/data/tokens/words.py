"""Texts to token ids, tokenizing each distinct word once.

The usual tokenizers never join anything across a space, so a text's ids are those of its words
laid end to end. Looking a word up is many times faster than tokenizing it. Where that shortcut
is not known to be exact, a whole text is treated as one word.
"""

import copy
import json
import re
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from pairtune.data.tokens.tokenizer import Tokenizer

_MOST_REMEMBERED = 300_000
_LONGEST_REMEMBERED = 48
_BREAK = b"\xff"
"""Marks the cuts between words; it occurs in no UTF-8 text."""
# Printable ASCII, Latin and Cyrillic letters, dashes and quotes: none is normalized to a space.
_WORD = "[!-~À-ɏЀ-џ–—‘’“”]+"
_PROBES = ["It's 12 o'clock , isn't it ?", "a `` b '' $ 3 . 5 (Ünï) -- x", "New York is n't so"]
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Runs:
    """Text i's ids are ids[starts[i] : starts[i] + lengths[i]]."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges starts[i] : starts[i] + lengths[i], laid end to end."""
    places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places += np.arange(len(places))
    return places


class Words:
    """Tokenizes without special tokens, cutting or padding."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        # Every call leaves its truncation and padding on a tokenizer, and the user's gets saved.
        self.tokenizer = copy.deepcopy(tokenizer)
        self._backend = self.tokenizer.backend_tokenizer if tokenizer.is_fast else None
        self._known: dict[bytes, bytes] = {}
        self._added = [token.content for token in tokenizer.added_tokens_decoder.values()]
        self._cuts = "nowhere"
        if self._backend is not None:
            self._backend.no_truncation()
            self._backend.no_padding()
            self._backend.encode_special_tokens = tokenizer.split_special_tokens
            whole = self(_PROBES)
            self._cuts = self._safe_cuts()
            if not np.array_equal(self(_PROBES).ids, whole.ids):
                self._cuts = "nowhere"

    @cached_property
    def digest(self) -> str:
        """Changes whenever the ids of some text might."""
        if self._backend is not None:
            state = self._backend.to_str()
        else:
            state = repr([self.tokenizer.get_vocab(), self.tokenizer.init_kwargs])
        state += f"{type(self.tokenizer).__name__} {self.tokenizer.split_special_tokens}"
        return xxhash.xxh3_128_hexdigest(state.encode("utf-8", "surrogatepass"))

    def __call__(self, texts: list[str]) -> Runs:
        try:
            column = pa.array(texts, pa.large_string())
        except UnicodeEncodeError:
            column = pa.array([_SURROGATE.sub("\ufffd", text) for text in texts], pa.large_string())
        distinct = column.dictionary_encode()
        split = self._split(distinct.dictionary)
        words = split.values.dictionary_encode()
        word_ids, sizes = self._look_up(words.dictionary.to_pylist())

        which = words.indices.to_numpy()
        counts = sizes[which]
        ids = word_ids[spans((np.cumsum(sizes) - sizes)[which], counts)]
        edges = np.concatenate([[0], np.cumsum(counts)])[split.offsets.to_numpy()]
        rows = distinct.indices.to_numpy()
        return Runs(ids, edges[rows], np.diff(edges)[rows])

    def _safe_cuts(self) -> str:
        assert self._backend is not None
        if any(len(token.split()) > 1 for token in self._added):
            return "nowhere"
        try:
            first = json.loads(self._backend.pre_tokenizer.__getstate__())
            normalizer = self._backend.normalizer
            normal = json.loads(normalizer.__getstate__())["type"] if normalizer else None
        except Exception:  # There is no pre-tokenizer, or a part is written in Python.
            return "nowhere"
        if first["type"] == "BertPreTokenizer" and normal in ("BertNormalizer", None):
            return "any space"
        steps = first.get("pretokenizers", [first])
        splits_at_spaces = all(
            step["type"] == "WhitespaceSplit"
            or (step["type"] == "Metaspace" and step.get("split"))
            or (step["type"] == "ByteLevel" and step.get("use_regex"))
            for step in steps
        )
        return "plain text" if steps and splits_at_spaces and len(self._added) < 500 else "nowhere"

    def _split(self, texts: pa.Array) -> pa.Array:
        """Each text as a list of words, in bytes."""
        raw = texts.cast(pa.large_binary())
        if self._cuts == "any space":
            return pc.split_pattern(raw, b" ")
        if self._cuts == "plain text":
            # Here a space belongs to the next word's first token. Runs of spaces and added
            # tokens have rules of their own, so texts that hold them stay whole.
            plain = pc.match_substring_regex(texts, f"^{_WORD}(?: {_WORD})*$")
            if self._added:
                added = "|".join(map(re.escape, self._added))
                plain = pc.and_not(plain, pc.match_substring_regex(texts, added, ignore_case=True))
            raw = pc.if_else(plain, pc.replace_substring(raw, b" ", _BREAK + b" "), raw)
        return pc.split_pattern(raw, _BREAK)

    def _look_up(self, words: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """The words' ids laid end to end, and how many each word has."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known = {}
        known = self._known
        found = [known.get(word) for word in words]
        new = [at for at, ids in enumerate(found) if ids is None]
        for at, ids in zip(new, self._tokenize([words[at].decode() for at in new]), strict=True):
            found[at] = packed = array("i", ids).tobytes()
            if len(words[at]) <= _LONGEST_REMEMBERED:
                known[words[at]] = packed
        runs = [ids or b"" for ids in found]
        sizes = np.fromiter(map(len, runs), np.int64, len(runs)) // 4
        return np.frombuffer(b"".join(runs), np.int32), sizes

    def _tokenize(self, texts: list[str]) -> Iterable[list[int]]:
        if not texts:
            return []
        if self._backend is None:
            return self.tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        encodings = self._backend.encode_batch_fast(texts, add_special_tokens=False)
        # One list at a time: thousands at once would set off the garbage collector.
        return (encoding.ids for encoding in encodings)
