"""Tokenizing each distinct word once, which prepares a large data set several times faster.

The usual tokenizers never join anything across a space, so a text's ids are those of its words
laid end to end. Where that is not known to be exact, a whole text is treated as one word.
"""

import json
import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_MOST_REMEMBERED, _LONGEST_REMEMBERED = 300_000, 48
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
    first, normalizer = described["pre_tokenizer"] or {}, described["normalizer"] or {}
    any_space = first.get("type") == "BertPreTokenizer"
    any_space &= normalizer.get("type") in ("BertNormalizer", None)
    steps = first.get("pretokenizers", [first])
    plain_spaces = bool(steps) and len(added) < 500
    plain_spaces &= all(
        step.get("type") == "WhitespaceSplit"
        or (step.get("type") == "Metaspace" and step.get("split"))
        or (step.get("type") == "ByteLevel" and step.get("use_regex"))
        for step in steps
    )
    if not (any_space or plain_spaces) or any(len(token.split()) > 1 for token in added):
        return tokenize
    words = _Words(tokenize, None if any_space else added)
    return words if all(map(np.array_equal, words(_PROBES), tokenize(_PROBES))) else tokenize


class _Words:
    def __init__(self, tokenize: Tokenize, added: list[str] | None) -> None:
        """`added` is None where any space is a cut, and else the tokenizer's added tokens."""
        self._tokenize, self._added = tokenize, added
        self._known: dict[bytes, bytes] = {}

    def __call__(self, texts: list[str]) -> list[np.ndarray]:
        split = self._split(pa.array(texts, pa.large_string()))
        words = split.values.dictionary_encode()
        runs = self._look_up(words.dictionary.to_pylist())
        sizes = np.fromiter(map(len, runs), np.int64, len(runs)) // 4
        which = words.indices.to_numpy()
        places = spans((np.cumsum(sizes) - sizes)[which], sizes[which])
        ids = np.frombuffer(b"".join(runs), np.int32)[places]
        edges = np.concatenate([[0], np.cumsum(sizes[which])])[split.offsets.to_numpy()].tolist()
        return [ids[start:end] for start, end in zip(edges, edges[1:], strict=False)]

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
