"""The words with which people say yes and no, and what makes two texts the same."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import xxhash

YES = (
    *("yes", "y", "true", "t", "✓", "✔", "☑", "✅"),
    *("same", "match", "duplicate"),
    *("ja", "oui", "si", "sí", "sì", "sim", "да", "是", "はい", "wahr", "vrai", "verdadero"),
)
NO = (
    *("no", "n", "false", "f", "✗", "✘", "✕", "✖", "×", "❌"),
    *("different", "distinct", "no match", "non match", "not duplicate"),
    *("nein", "nee", "non", "não", "нет", "否", "いいえ", "falsch", "faux", "falso"),
)
"""A plain x is in neither list: it ticks a box for some people, and crosses out for others."""
UNSURE = ("", "?", "-", "u", "unsure", "not sure", "unknown", "maybe", "skip", "na", "n/a", "nan")
"""What people write where they give no answer."""

_BIT = re.compile(r"\+?0*([01])(?:[.,]0*)?(?:e[+-]?0+)?")
"""0 or 1 as a spreadsheet may write it: 1.0, 0,00 or 1E+00."""

_ASCII_SPACES = b" \t\n\r\v\f"
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200C))
)


def _key(cell: str) -> str:
    """The cell without case, spacing, a word's closing mark, or an emoji's choice of style."""
    text = unicodedata.normalize("NFKC", cell).casefold().strip()
    text = re.sub(r"(?<=[^\W\d])(?:[\s_-]+|[.!]$)|[\ufe0e\ufe0f]", "", text)
    return text.replace("–", "-").replace("—", "-")


_MEANINGS = dict.fromkeys(map(_key, YES), True) | dict.fromkeys(map(_key, NO), False)
_UNSURE = set(map(_key, UNSURE))


def yes_or_no(cell: str) -> bool | None:
    """True for a cell that says yes or 1, False for no or 0, and None for any other."""
    key = _key(cell)
    bit = _BIT.fullmatch(key)
    return bit[1] == "1" if bit else _MEANINGS.get(key)


def is_unsure(cell: str) -> bool:
    """Whether the cell is empty, or says that its writer could not tell."""
    return _key(cell) in _UNSURE


def text_key(text: str) -> int:
    """A 64-bit hash that two texts share if they are the same but for case and spacing.

    Runs and models store these, so the key of a given text must never change.
    """
    return xxhash.xxh3_64_intdigest(_without_case_or_spaces(text.replace("\0", "")))


def same_words(text: str) -> str:
    """The text in lower case, with one space between its words. Saved matchers hash it.

    Linking goes by this and not by `text_key`, since it drops copies unasked, and "flat 1 12" is
    not "flat 11 2".
    """
    return " ".join(text.casefold().split())


def exact_key(text: str) -> int:
    """A 64-bit hash of a text as it is written. Runs and saved matchers store these too."""
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogatepass"))


def text_keys(texts: Sequence[str]) -> list[int]:
    """Each text's `text_key`. Folding many as one string is several times faster."""
    keys: list[int] = []
    for start in range(0, len(texts), 256):
        block = texts[start : start + 256]
        joined = "\0".join(block)
        if joined.count("\0") >= len(block):
            keys += map(text_key, block)
        else:
            keys += map(xxhash.xxh3_64_intdigest, _without_case_or_spaces(joined).split(b"\0"))
    return keys


def distinct_texts(texts: Iterable[str]) -> list[str]:
    """The first spelling of each text that is not empty."""
    filled, spellings = list(filter(str.strip, texts)), dict[int, str]()
    for key, text in zip(text_keys(filled), filled, strict=True):
        spellings.setdefault(key, text)
    return list(spellings.values())


def _without_case_or_spaces(text: str) -> bytes:
    if not text.isascii():
        for space in _OTHER_SPACES:
            text = text.replace(space, "")
    return text.casefold().encode("utf-8", "surrogatepass").translate(None, _ASCII_SPACES)
