"""What labels mean: which spellings are the same, their order, and which class is the positive."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

# Stricter than float(), which also takes "nan", "infinity" and "1_000".
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]{1,3})?")
_POSITIVE = re.compile(
    r"yes|y|true|t|pos(itive)?|(is )?dup(licate)?s?|entail(s|ed|ment)?|paraphrases?|equivalent"
    r"|match(es|ed|ing)?|same|similar|relevant|related|correct|是|相似|匹配|はい|да|oui|ja|s[ií]"
)
_NEGATIVE = re.compile(
    r"no|n|false|f|neg(ative)?|diff(erent)?|distinct|contradiction|neutral|wrong|nein|нет|いいえ|否"
    r"|contradictory"
)
_NEGATION = re.compile(r"(not|non|no|un|dis|ir|in|mis|не|不|非) ?")


@dataclass(frozen=True)
class LabelKind:
    """All that reading, splitting and checking need to know of a task."""

    scale: bool | None = None
    """Whether labels are numbers on a scale, and not classes. None leaves it to the labels."""
    by_query: bool = False
    """Whether rows compete within a query, and are scored a query at a time."""


GUESSED = LabelKind()


def label_number(label: str) -> float | None:
    """The label's value, if it is a finite number."""
    if not _NUMBER.fullmatch(label := label.strip()):
        return None
    return value if math.isfinite(value := float(label)) else None


def label_key(label: str) -> str:
    """Equal for the spellings of one label: 1 and 1.0, "Yes " and "yes"."""
    value = label_number(label)
    if value is None:
        return " ".join(label.split()).casefold()
    if not value.is_integer():
        return repr(value)
    # Decimal keeps apart long class codes that one float would merge.
    return str(round(Decimal(label.strip()))) if abs(value) > 2**53 else str(int(value))


def order_labels(labels: Iterable[str | None]) -> tuple[str, ...]:
    """The distinct labels: numbers by value, then words in alphabetical order."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if label is not None:
            spellings.setdefault(label_key(label), label)

    def rank(key: str) -> tuple[float, str]:
        value = label_number(key)
        return (math.inf if value is None else value, key)

    return tuple(spellings[key] for key in sorted(spellings, key=rank))


def are_scores(labels: Iterable[str | None]) -> bool:
    """Whether the labels are numbers, and not all whole ones."""
    values = [label_number(label) for label in set(labels) if label is not None]
    numbers = [value for value in values if value is not None]
    # A stray word among many scores is a fault in a regression, not one class of hundreds.
    numeric = len(numbers) >= 0.9 * len(values)
    fractions = any(not value.is_integer() for value in numbers)
    return numeric and fractions


def _words(label: str) -> str:
    return re.sub(r"[\s_-]+", " ", label_key(label))


def is_label_word(label: str) -> bool:
    """Whether it is one of the usual answers about a pair, such as yes or not_entailment."""
    words = _words(label)
    negation = _NEGATION.match(words)
    stem = words[negation.end() :] if negation else words
    return bool(_NEGATIVE.fullmatch(words) or _POSITIVE.fullmatch(stem))


def positive_label(labels: Sequence[str]) -> str:
    """Of two classes, the one that F1 and a threshold are about."""

    def lean(label: str) -> tuple[bool, bool, float]:
        words, value = _words(label), label_number(label)
        says_no = _NEGATIVE.fullmatch(words) or _NEGATION.match(words)
        return bool(_POSITIVE.fullmatch(words)), not says_no, -math.inf if value is None else value

    return max(reversed(labels), key=lean)
