"""The word cache: each distinct word is tokenized once, which halves the time for a large set.

The usual tokenizers never join anything across a space, so a text's ids are those of its words
laid end to end. Where that is not known to be exact, a whole text is treated as one word.
"""

import json
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 300_000, 48
_MOST_ADDED_TOKENS = 500
"""Each text is searched for them all."""
_BREAK = b"\xff"
"""Marks the cuts between words; it occurs in no UTF-8 text."""
# Printable ASCII, Latin and Cyrillic letters, dashes and quotes: none is normalized to a space.
_WORD = "[!-~À-ɏЀ-џ–—‘’“”]+"
_PROBES = ["It's 12 o'clock , isn't it ?", "a `` b '' $ 3 . 5 (Ünï) -- x", "New York is n't so"]

Tokenize = Callable[[list[str]], list[np.ndarray]]


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges starts[i] : starts[i] + lengths[i], laid end to end."""
    places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places += np.arange(len(places))
    return places


def by_words(tokenize: Tokenize, tokenizer_json: str) -> Tokenize:
    """A quicker `tokenize` with the same results, going by the text of a tokenizer.json."""
    described = json.loads(tokenizer_json)
    added = [token["content"] for token in described["added_tokens"]]
    if any(len(token.split()) > 1 for token in added):
        return tokenize
    if _drops_spaces(described):
        cache = _WordCache(tokenize, None)
    elif _splits_at_spaces(described) and len(added) < _MOST_ADDED_TOKENS:
        cache = _WordCache(tokenize, added)
    else:
        return tokenize
    agrees = all(map(np.array_equal, cache(_PROBES), tokenize(_PROBES)))
    return cache if agrees else tokenize


def _drops_spaces(described: dict[str, Any]) -> bool:
    """Whether it is BERT's kind of tokenizer, for which any space is a cut and nothing more."""
    pre_tokenizer = (described["pre_tokenizer"] or {}).get("type")
    normalizer = (described["normalizer"] or {}).get("type")
    return pre_tokenizer == "BertPreTokenizer" and normalizer in ("BertNormalizer", None)


def _splits_at_spaces(described: dict[str, Any]) -> bool:
    """Whether every step of the pre-tokenizer cuts at a single space between words."""
    pre_tokenizer = described["pre_tokenizer"] or {}
    steps = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    return bool(steps) and all(
        step.get("type") == "WhitespaceSplit"
        or (step.get("type") == "Metaspace" and step.get("split"))
        or (step.get("type") == "ByteLevel" and step.get("use_regex"))
        for step in steps
    )


class _WordCache:
    """A `Tokenize` that remembers each word's ids."""

    def __init__(self, tokenize: Tokenize, added: list[str] | None) -> None:
        """`added` is None where any space is a cut, and else the tokenizer's added tokens."""
        self._tokenize = tokenize
        self._added = added
        self._known: dict[bytes, bytes] = {}

    def __call__(self, texts: list[str]) -> list[np.ndarray]:
        """Each text's ids."""
        word_lists = self._split(pa.array(texts, pa.large_string()))
        words = word_lists.values.dictionary_encode()

        # The ids of the distinct words, end to end.
        found = self._look_up(words.dictionary.to_pylist())
        distinct_ids = np.frombuffer(b"".join(found), np.int32)
        sizes = np.fromiter(map(len, found), np.int64, len(found)) // distinct_ids.itemsize
        starts = np.cumsum(sizes) - sizes

        # The ids of every word of every text, which are then cut apart where the texts end.
        which = words.indices.to_numpy()
        ids = distinct_ids[spans(starts[which], sizes[which])]
        word_offsets = np.concatenate([[0], np.cumsum(sizes[which])])
        text_offsets = word_offsets[word_lists.offsets.to_numpy()].tolist()
        return [ids[start:end] for start, end in pairwise(text_offsets)]

    def _split(self, texts: pa.Array) -> pa.Array:
        """Each text as a list of words, in bytes."""
        raw = texts.cast(pa.large_binary())
        if self._added is None:
            return pc.split_pattern(raw, b" ")
        # Here a space belongs to the next word's first token. Runs of spaces and added tokens
        # have rules of their own, so texts that hold them stay whole.
        plain = pc.match_substring_regex(texts, f"^{_WORD}(?: {_WORD})*$")
        if self._added:
            added = "|".join(map(re.escape, self._added))
            plain = pc.and_not(plain, pc.match_substring_regex(texts, added, ignore_case=True))
        marked = pc.if_else(plain, pc.replace_substring(raw, b" ", _BREAK + b" "), raw)
        return pc.split_pattern(marked, _BREAK)

    def _look_up(self, words: list[bytes]) -> list[bytes]:
        """Each word's ids, as int32."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known = {}
        known = self._known
        new = [word for word in words if word not in known]
        tokenized = self._tokenize([word.decode() for word in new])
        fresh = {word: ids.tobytes() for word, ids in zip(new, tokenized, strict=True)}
        known |= {word: ids for word, ids in fresh.items() if len(word) <= _LONGEST_REMEMBERED}
        return [fresh[word] if word in fresh else known[word] for word in words]
