"""What labels mean: which spellings are the same, their order, and which class is the positive."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal

from pairtune.data.vocabulary import NO, YES

# Stricter than float(), which also takes "nan", "infinity" and "1_000".
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]{1,3})?")
POSITIVE = re.compile(
    "|".join(YES) + r"|pos(itive)?|(is )?dup(licate)?s?|entail(s|ed|ment)?|paraphrases?|equivalent"
    r"|match(es|ed|ing)|similar|relevant|related|correct|相似|匹配"
)
NEGATIVE = re.compile("|".join(NO) + r"|neg(ative)?|diff|contradict(ion|ory)|neutral|wrong")
"""Yes and no, and the names of classes that lean one way."""
NEGATION = re.compile(r"(not|non|no|un|dis|ir|in|mis|не|不|非) ?")
_GOOD = re.compile(
    rf"{POSITIVE.pattern}|1|accept(ed|able)?|approved?|click(ed)?|helpful|useful|good|right|valid"
    r"|chosen|selected|preferred|liked?|pass(ed)?|hit|keep|kept|win(ner)?|won|purchased|bought"
    r"|support(s|ed)?|agrees?|exact|identical|upvoted?|rel|success|相关|正确"
)
_BAD = re.compile(
    rf"{NEGATIVE.pattern}|0|reject(ed)?|declined|denied|skip(ped)?|ignored|useless|bad|fail(ed|ure)?"
    r"|miss(ed)?|drop(ped)?|discard(ed)?|los(s|t|e|er)|refute[sd]|unique|random|other|none|non"
    r"|downvoted?|off topic|无关|错误"
)
_CODE = re.compile(r"0[0-9]++(\.[0-9]++)?|[0-9]++\.[0-9]*[1-9]0++")


@dataclass(frozen=True)
class LabelKind:
    """All that reading, splitting and checking need to know of a task."""

    scale: bool | None = None
    """Whether labels are numbers on a scale, and not classes. None leaves it to the labels."""
    by_query: bool = False
    """Whether rows compete within a query, and are scored a query at a time."""
    per_word: bool = False
    """Whether each word of the last text has a label of its own."""
    several: bool = False
    """Whether a row has any number of labels."""


GUESSED = LabelKind()
ONE_CLASS = LabelKind(scale=False)
BY_QUERY = LabelKind(scale=False, by_query=True)
PER_WORD = LabelKind(scale=False, per_word=True)
SEVERAL = LabelKind(scale=False, several=True)


def label_number(label: str) -> float | None:
    """The label's value, if it is a finite number."""
    if not _NUMBER.fullmatch(label.strip()):
        return None
    value = float(label)
    return value if math.isfinite(value) else None


def label_values(labels: Sequence[str]) -> dict[str, int | float]:
    """The number or bool that each label spells; empty unless each spells one of its own."""
    try:
        values = {label: json.loads(label.lower()) for label in labels}
    except ValueError:
        return {}
    are_numbers = all(isinstance(value, int | float) for value in values.values())
    return values if are_numbers and len(set(values.values())) == len(values) else {}


def label_key(label: str) -> str:
    """Equal for the spellings of one label: 1 and 1.0, "Yes " and "yes", but not 1.1 and 1.10."""
    return label.strip() if _CODE.fullmatch(label.strip()) else value_key(label)


def class_of(label: str, classes: Sequence[str]) -> int | None:
    """The label's place among a model's classes. 007 is the class 7 if there is no class 007."""
    for key in (label_key, value_key):
        wanted = key(label)
        found = [at for at, name in enumerate(classes) if key(name) == wanted]
        if len(found) == 1:
            return found[0]
    return None


def value_key(label: str) -> str:
    """Like `label_key`, but equal for all the ways to write one number."""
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
    """Whether the labels are numbers, and neither all whole ones nor codes such as 1.1 and 1.10."""
    distinct = {label for label in labels if label is not None}
    if any(_CODE.fullmatch(label) and value_key(label) in distinct for label in distinct):
        return False
    values = list(map(label_number, distinct))
    numbers = [value for value in values if value is not None]
    # A stray word among many scores is a fault in a regression, not one class of hundreds.
    numeric = len(numbers) >= 0.9 * len(values)
    fractions = any(not value.is_integer() for value in numbers)
    return numeric and fractions


def label_words(label: str) -> str:
    """The label as lower-case words: "not entailment" for "Not_Entailment"."""
    return re.sub(r"[\s_-]+", " ", label_key(label))


def is_label_word(label: str) -> bool:
    """Whether it is one of the usual answers about a pair, such as yes or not_entailment."""
    words = label_words(label)
    negation = NEGATION.match(words)
    stem = words[negation.end() :] if negation else words
    return bool(NEGATIVE.fullmatch(words) or POSITIVE.fullmatch(stem))


def lean(label: str) -> int:
    """1 for a label that says yes, -1 for one that says no, else 0."""

    def of(words: str) -> int:
        return int(bool(_GOOD.fullmatch(words))) - int(bool(_BAD.fullmatch(words)))

    words = label_words(label)
    negation = NEGATION.match(words)
    if of(words) or not negation:
        return of(words)
    return -of(words[negation.end() :])


def known_positive(labels: Sequence[str]) -> str | None:
    """Of two labels, the one that means yes, if their words or numbers say so."""
    if len(labels) != 2:
        return None
    for yes, no in (labels, labels[::-1]):
        high, low = label_number(yes), label_number(no)
        if high is not None and low is not None:
            if high > low:
                return yes
            continue
        is_negated = re.fullmatch(NEGATION.pattern + re.escape(label_words(yes)), label_words(no))
        if (lean(yes), lean(no)) == (1, -1) or (lean(yes) == 0 and is_negated):
            return yes
    return None


def positive_label(labels: Sequence[str]) -> str:
    """Of two classes, a guess at the one that F1 and a threshold are about."""

    def likelihood(label: str) -> tuple[int, bool, float]:
        value = label_number(label)
        is_negated = re.match("(not?|non|не) |[不非]", label_words(label))
        return lean(label), not is_negated, -math.inf if value is None else value

    return known_positive(labels) or max(reversed(labels), key=likelihood)
