"""How two cells differ: by the noise of typing, or by a real value.

Noise is a typo, an abbreviation, another order or something left out. A real value is another
number, sign or date, or another word. Only the cells decide, so it works alike in any language.
"""

import re
import unicodedata
from collections import Counter
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from rapidfuzz.distance import OSA, LCSseq

from pairtune.data.words import find_words, fold, is_unspaced
from pairtune.linking.column_vocabulary import Vocabulary

_DIGITS = re.compile(r"\d+")
# One point makes a fraction. Two make a date or a version, which is several numbers.
_NUMBER = re.compile(r"(?<![\d.,])\d+[.,]\d+(?![.,]?\d)|\d+")
_SUFFIX = re.compile(r"(?<=\d)[^\W\d_]\b")
_AMOUNT = re.compile(r"(?P<before>[^\w]*)(?P<digits>\d[\d.,' ]*)(?P<after>[^\w]*)")
_MINUS = re.compile(r"(?<![\w)])[-−–][$€£¥]?\d")
_THOUSANDS = re.compile(r"[,' ](?=\d{3}(?!\d))")
_IDLE_ZEROS = re.compile(r"(?<=\d)[.,]0{1,2}(?![\d.,])|(?<=\d[.,]\d)0(?![\d.,])")
_IDLE_MARKS = re.compile(r"[\s.,;:'’\"`_()\[\]/\\]|(?<=\w)-(?=\w)")
_ROMAN = re.compile(r"x{0,3}(ix|iv|v?i{0,3})")
_GRADE = re.compile(r"(?<=[^\W\d])[-−+#*]+$")
_ARROW = re.compile(r" ?(?:->|[-–→>]) ?")
_MOST_TYPOS = 10
_PHONE_DIGITS = 7
"""With this many digits, a number is the same in any grouping, and without its prefix."""


class Difference(IntEnum):
    """How two cells relate, from the nearest to the furthest."""

    NONE = 0
    """They are equal but for case, accents, spacing and punctuation."""
    TYPO = 1
    """A word is misspelt or moved."""
    OMISSION = 2
    """One says less than the other: it abbreviates a word, or lacks a part of one."""
    ADDITION = 3
    """One is the other with a word more."""
    MISSING = 4
    """One or both are empty."""
    SLIP = 5
    """Another value, but one that a slip makes, as by dropping a digit or a number."""
    REAL = 6
    """Another value, though with several words in common."""
    UNRELATED = 7
    """Another value, that has little in common, or another number."""


class _Cell(NamedTuple):
    """A cell's numbers and words."""

    bare: str
    numbers: tuple[str, ...]
    words: tuple[str, ...]
    suffixes: frozenset[str]
    """The letters that end a number, as in 12a."""
    template: str
    """The text around the numbers."""
    is_negative: bool
    numerals: tuple[str, ...]
    """The words that are numbers, as VIII and 十二 are."""
    currencies: frozenset[str]
    grade: str
    """The signs that end the last word, as in A+ or C#."""


def difference(first: str, second: str, terms: Vocabulary) -> Difference:
    """How two cells differ, in a column with these `terms`."""
    a, b = _parse(first), _parse(second)
    if not (a.bare and b.bare):
        return Difference.MISSING
    of_numbers = max(_of_numbers(a, b), _of_signs(a, b))
    if a.bare == b.bare or of_numbers == Difference.UNRELATED:
        return of_numbers
    if not ((a.numbers and b.numbers) or (a.words and b.words)):
        return Difference.UNRELATED  # A number against a word, or a symbol such as a tick.
    if (a.suffixes | b.suffixes) & (set(a.words) ^ set(b.words)):
        return Difference.UNRELATED  # 12a is the house next to 12.
    # "Large" and "Extra Large" are two sizes, and "A+" and "A-" two blood groups.
    has_all_words = set(a.words) <= set(b.words) or set(b.words) <= set(a.words)
    if a.words and has_all_words and terms.has_both(a.bare, b.bare):
        return Difference.UNRELATED
    of_words = _of_words(a.words, b.words, terms)
    if (of_numbers, of_words) == (Difference.OMISSION, Difference.ADDITION):
        return Difference.OMISSION  # The word stands for a number, as the name of a month does.
    if of_words < Difference.REAL:
        return max(of_numbers, of_words)
    # Both may be misspelt, or one misspelt and the other cut short.
    first_words, second_words = (tuple(map(terms.corrected, cell.words)) for cell in (a, b))
    is_corrected = (first_words, second_words) != (a.words, b.words)
    if is_corrected and _of_words(first_words, second_words, terms) < Difference.REAL:
        return Difference.SLIP
    return Difference.REAL if len(set(a.words) & set(b.words)) >= 2 else Difference.UNRELATED


def bare(cell: str) -> str:
    """All of a cell that counts: no case, accents or spaces, and no marks that are mere style."""
    return _parse(cell).bare


def words_of(cell: str) -> tuple[str, ...]:
    """A cell's words, less its digits."""
    return _parse(cell).words


def terms_of(cell: str) -> set[str]:
    """What a cell adds to its column's `Vocabulary`: itself as a whole, and each of its words."""
    parsed = _parse(cell)
    return {parsed.bare, *parsed.words}


@lru_cache(maxsize=50_000)
def _parse(cell: str) -> _Cell:
    text = fold(cell)
    if not text.isascii():
        text = _DIGITS.sub(lambda run: "".join(str(int(digit)) for digit in run[0]), text)
    is_negative = bool(_MINUS.match(text))
    if amount := _AMOUNT.fullmatch(text):
        # Accountants write a debit as (12.50) or as 12.50-.
        signs = amount["before"] + amount["after"]
        is_negative = any(sign in signs for sign in "-−–(")
        text = _THOUSANDS.sub("", text)
    elif len(_NUMBER.findall(_THOUSANDS.sub("", text))) == 1:
        is_negative = bool(_MINUS.search(text))
    text = _IDLE_ZEROS.sub("", text)
    template = _NUMBER.sub("#", text)
    compact = _IDLE_MARKS.sub("", text)
    words = tuple(find_words(template.replace("'", "").replace("’", "")))
    return _Cell(
        bare=compact if compact.strip("-") else "",
        numbers=tuple(number.replace(",", ".") for number in _NUMBER.findall(text)),
        words=words,
        suffixes=frozenset(letter for letter in _SUFFIX.findall(text) if letter.isascii()),
        template=template,
        is_negative=is_negative,
        numerals=tuple(word for word in words if word.isnumeric() or _ROMAN.fullmatch(word)),
        currencies=frozenset(sign for sign in compact if unicodedata.category(sign) == "Sc"),
        grade="".join(_GRADE.findall(text)).replace("−", "-"),
    )


def _of_signs(a: _Cell, b: _Cell) -> Difference:
    """How the cells differ in what looks like noise, but says as much as a number does."""
    if a.bare == b.bare:
        return Difference.NONE
    signs = (a.numerals, b.numerals), (a.currencies, b.currencies), (a.grade, b.grade)
    if any(first and second and first != second for first, second in signs):
        return Difference.UNRELATED
    # A single letter is as likely to be an initial, and a numeral may replace a word or digits.
    plain, numbered = sorted((a, b), key=lambda cell: len(cell.numerals))
    is_sequel = set(numbered.words) - set(numbered.numerals) == set(plain.words)
    is_sequel &= len("".join(numbered.numerals)) > 1 and a.numbers == b.numbers
    # London - Paris is not Paris - London.
    ends = _ARROW.split(a.template)
    is_reversed = ends != ends[::-1] == _ARROW.split(b.template)
    return Difference.SLIP if is_sequel or is_reversed or a.grade != b.grade else Difference.NONE


def _of_numbers(a: _Cell, b: _Cell) -> Difference:
    """How the cells' numbers differ."""
    if not (a.numbers and b.numbers):
        return _of_added_numbers(a, b) if a.numbers + b.numbers else Difference.NONE
    if a.is_negative != b.is_negative:
        return Difference.UNRELATED
    first, second = ([number.lstrip("0") for number in cell.numbers] for cell in (a, b))
    if first == second:
        return Difference.NONE
    shorter, longer = sorted(("".join(c.numbers).replace(".", "") for c in (a, b)), key=len)
    if a.template != b.template:
        # Two ways to write a date, a phone number or an address.
        if len(shorter) >= _PHONE_DIGITS and longer.endswith(shorter.lstrip("0")):
            return Difference.NONE if shorter == longer else Difference.OMISSION
        fewer, more = sorted((Counter(first), Counter(second)), key=Counter.total)
        if fewer <= more and (a.words or b.words or fewer.total() > 1):
            return Difference.TYPO if fewer == more else _of_added_numbers(a, b)
    if any("." in number for number in a.numbers + b.numbers):
        return Difference.UNRELATED
    is_swapped = len(shorter) > 3 and sorted(shorter) == sorted(longer)
    if (is_swapped or len(shorter) != len(longer)) and OSA.distance(shorter, longer) == 1:
        return Difference.SLIP
    # The same digits in fewer groups, as in a date that has lost a dash.
    is_regrouped = shorter == longer and len(a.numbers) != len(b.numbers)
    return Difference.SLIP if is_regrouped else Difference.UNRELATED


def _of_added_numbers(a: _Cell, b: _Cell) -> Difference:
    """One cell has a number more. It may name a sequel or a flat, unless it replaces a word."""
    fewer, more = sorted((a, b), key=lambda cell: len(cell.numbers))
    is_zero = not "".join(Counter(more.numbers) - Counter(fewer.numbers)).strip("0")
    is_added = set(fewer.words) <= set(more.words) and not is_zero
    return Difference.SLIP if is_added else Difference.OMISSION


def _of_words(a: tuple[str, ...], b: tuple[str, ...], terms: Vocabulary) -> Difference:
    """How the cells' words differ. It is real if each has a word that the other has in no form."""
    if "".join(a) == "".join(b):
        return Difference.NONE
    only_a = list((Counter(a) - Counter(b)).elements())
    only_b = list((Counter(b) - Counter(a)).elements())
    if not only_a + only_b:
        return Difference.TYPO
    if not (only_a and only_b):
        return Difference.OMISSION if is_unspaced((only_a + only_b)[0]) else Difference.ADDITION
    if "".join(only_a) in only_b or "".join(only_b) in only_a:
        return Difference.OMISSION  # One has lost a space, and has a word more.
    if all(map(is_unspaced, only_a + only_b)):
        return Difference.UNRELATED  # Each character is a word, or half of one.
    if min(len(only_a), len(only_b)) > _MOST_TYPOS:
        return Difference.UNRELATED

    def of_forms(first: str, second: str) -> Difference:
        found = _of_spellings(first, second)
        is_edit = found in (Difference.TYPO, Difference.SLIP)
        return Difference.UNRELATED if is_edit and terms.has_both(first, second) else found

    found = [[of_forms(first, second) for second in only_b] for first in only_a]
    for_a, for_b = max(map(min, found)), max(map(min, zip(*found, strict=True)))
    if min(for_a, for_b) <= Difference.OMISSION:
        return min(max(for_a, for_b), Difference.OMISSION)
    if len(only_a) == len(only_b):
        return max(for_a, for_b)
    # A space may have moved as well, or one is the other's initials.
    return min(max(for_a, for_b), of_forms("".join(only_a), "".join(only_b)))


@lru_cache(maxsize=100_000)
def _of_spellings(first: str, second: str) -> Difference:
    """Whether one word is the other misspelt, or cut short as "ltd" is "limited"."""
    # A Korean syllable is several letters.
    shorter, longer = sorted((unicodedata.normalize("NFD", w) for w in (first, second)), key=len)
    edits = OSA.distance(shorter, longer)
    if edits == 1 and len(longer) <= 3:
        # So short a word is often one edit from another: Jan and Jun, or L and XL.
        is_letter_changed = len(shorter) == len(longer) < 3
        return Difference.UNRELATED if is_letter_changed else Difference.SLIP
    shared = LCSseq.similarity(shorter, longer)
    # Two typos must leave most of the word. Two letters in front make "inactive" of "active".
    if edits == 1 or (edits == 2 and 3 < shared > 0.6 * len(longer) and longer[2:] != shorter):
        return Difference.TYPO
    is_inside = shorter[0] == longer[0] and shared == len(shorter)
    # XL is no short form of XXXL, nor I of III.
    if is_inside and len(longer) - len(shorter) >= 2 and set(shorter) != set(longer):
        return Difference.OMISSION
    return Difference.UNRELATED
