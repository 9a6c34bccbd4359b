"""Labels that would train, but hardly as their owner meant."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from pairtune.data.labels import GUESSED, LabelKind, label_number
from pairtune.data.pairs import Splits
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import excerpt

_LIST = re.compile(r"""[\[({]\s*(-?[\d.]+|'[^']*'|"[^"]*")[\s,]+[^\s,].*[\])}]|\[[^,]+,.+\]""")
_MESSAGES = {
    "multi_label": (
        'a row has several labels, "{}". Keep one label a row, or pass --task multilabel if any '
        "number of them may apply"
    ),
    "stray_score": (
        'the label "{}" is a fraction among whole numbers, which would turn classes into scores. '
        "Mend it, or pass --task regression if they are scores"
    ),
}


@dataclass(frozen=True)
class Doubt:
    """Some rows of one split whose labels are doubtful."""

    kind: str
    split: str
    rows: np.ndarray
    message: str


def refuse_doubtful_labels(splits: Splits, kind: LabelKind) -> None:
    """Stop at the first doubtful label. `kind` is what --task asked for."""
    if doubt := find_doubt(splits, kind):
        pairs = dict(splits.items())[doubt.split]
        raise PairtuneError(f"{pairs.where(doubt.rows[0])}: {doubt.message}.")


def find_doubt(splits: Splits, kind: LabelKind) -> Doubt | None:
    """The first split with lists for labels, or with a stray fraction among classes."""
    has_tags = any(pairs.tags is not None for _, pairs in splits.items())
    if splits.is_replay or has_tags or splits.schema.label_lists:
        return None
    counts = Counter[str]()
    for _, pairs in splits.items():
        counts.update(filter(None, pairs.labels))
    name, odd = "multi_label", _lists_of_labels(counts, kind)
    if not odd and kind == GUESSED:
        name, odd = "stray_score", _stray_fractions(counts)
    if not odd:
        return None
    for split, pairs in splits.items():
        rows = np.flatnonzero([label in odd for label in pairs.labels])
        if len(rows):
            label = excerpt(str(pairs.labels[rows[0]]), 40)
            return Doubt(name, split, rows, _MESSAGES[name].format(label))
    return None


def _lists_of_labels(counts: Counter[str], kind: LabelKind) -> set[str]:
    words = [label for label in counts if label_number(label) is None]
    found = {label for label in words if len(label) < 1000 and _LIST.fullmatch(label)}
    if kind == GUESSED:
        # "a|b" is two labels if a and b are each one.
        for label in words:
            parts = re.split(r" ?[,;|] ?", label)
            if len(parts) > 1 and all(part in counts for part in parts):
                found.add(label)
    return found


def _stray_fractions(counts: Counter[str]) -> set[str]:
    """The fractions, if they are rare among a few whole numbers."""
    values = {label: label_number(label) for label in counts}
    if None in values.values():
        return set()
    fractions = {label for label, value in values.items() if value and not value.is_integer()}
    are_rare = sum(counts[label] for label in fractions) <= max(1, counts.total() / 100)
    are_few = len(counts) - len(fractions) <= min(10, counts.total() / 4)
    return fractions if are_rare and are_few else set()
