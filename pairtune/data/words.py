"""Finding the words of a text, in any script."""

import re
import unicodedata

import regex

from pairtune.data.vocabulary import same_words

# Chinese characters, kana, and the scripts of Thai, Lao, Khmer and Burmese put no spaces between
# words. Without a dictionary, the best unit there is one character with its marks.
_UNSPACED = r"[\p{L}&&[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Line_Break=SA}]]"
_SPACED = rf"[[\p{{L}}\p{{N}}]--{_UNSPACED}]"
# Vowel signs and accents, and the two joiners that Persian and Sinhala write inside words.
_MARK = r"[\p{M}\u200c\u200d]"

WORD = regex.compile(f"({_UNSPACED}{_MARK}*|{_SPACED}[{_SPACED}{_MARK}]*)", regex.VERSION1)
"""A run of letters and digits with their marks. `WORD.split` keeps the words among the pieces."""
_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_UNSPACED_CHARACTER = regex.compile(_UNSPACED, regex.VERSION1)
_ACCENTS = re.compile("[\u0300-\u036f]")


def find_words(text: str) -> list[str]:
    """The text's words as they are written. In a script with no spaces, each character is one."""
    # The two patterns agree on ASCII, where the plainer is several times as fast.
    return _ASCII_WORD.findall(text) if text.isascii() else WORD.findall(text)


def split_words(text: str) -> list[str]:
    """The text's words, folded."""
    return find_words(fold(text))


def fold(text: str) -> str:
    """The text in lower case, without accents, and with single spaces."""
    if not text.isascii():
        text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text))
        text = unicodedata.normalize("NFC", text)
    return same_words(text)


def is_unspaced(word: str) -> bool:
    """Whether this is one character of a script with no spaces, and so often part of a word."""
    return not word.isascii() and _UNSPACED_CHARACTER.match(word) is not None
