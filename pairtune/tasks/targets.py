"""Labels as numbers, with errors that name the first row that does not fit."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from pairtune.data.labels import class_of, label_key, label_number
from pairtune.data.pairs import Pairs
from pairtune.utils.errors import PairtuneError

# Beyond this, a squared error overflows float32.
_LARGEST = 1e18
_FIX = "Fix the row, or pass --label_column if this is the wrong column."


def numbers(pairs: Pairs, purpose: str) -> np.ndarray:
    """(rows,): each label as the number that it spells. `purpose` is named in an error."""
    values = _translate(pairs, label_number, f"is not a number, which {purpose} needs. {_FIX}")
    huge = np.flatnonzero(np.abs(values) > _LARGEST)
    if len(huge):
        raise PairtuneError(
            f"{pairs.where(huge[0])}: label {values[huge[0]]:g} is too large for a score; "
            f"the limit is {_LARGEST:g}. {_FIX}"
        )
    return values


def class_key(label: str) -> str:
    """A key that is equal for the names of one class, such as 0 and transformers' LABEL_0."""
    return re.sub(r"^label_(?=[0-9]+$)", "", label_key(label))


def class_numbers(pairs: Pairs, labels: tuple[str, ...]) -> np.ndarray:
    """(rows,): each label's place among a model's `labels`, however it is spelled."""
    places = {label_key(label): at for at, label in enumerate(labels)}
    advice = _FIX
    if all(label == f"LABEL_{at}" for at, label in enumerate(labels)):
        places |= {class_key(label): at for at, label in enumerate(labels)}
        advice = "Write the labels as class numbers from 0, or name them in the model's id2label."
    elif not any(label and label_key(label) in places for label in set(pairs.labels)):
        advice = (
            "Say which is which with `evaluate --label_map yours=theirs,...`, or pass "
            "--label_column if this is the wrong column."
        )
    return _translate(
        pairs,
        lambda label: places.get(label_key(label), class_of(label, labels)),
        f"is not in the model's training set, which has {listed(labels)}. {advice}",
    )


def named_positive(labels: tuple[str, ...], given: str | None) -> str | None:
    """The label that --positive_label names, as the data spells it."""
    if given is None:
        return None
    if len(labels) != 2:
        there_are = f"{len(labels):,}: {listed(labels)}" if labels else "0"
        raise PairtuneError(
            f"--positive_label picks one of two labels, but there are {there_are}. "
            "Leave the flag out."
        )
    for key in (str, label_key, class_key):
        if found := [label for label in labels if key(label) == key(given)]:
            return found[0]
    raise PairtuneError(f"--positive_label is {given!r}, but the labels are {listed(labels)}.")


def balanced(classes: np.ndarray) -> np.ndarray:
    """Weights with a mean of 1 that make every class count alike."""
    _, which, counts = np.unique(classes, return_inverse=True, return_counts=True)
    return (len(classes) / (len(counts) * counts))[which].astype(np.float32)


def listed(labels: Iterable[str], most: int = 10) -> str:
    """Labels in quotes, for a message; of many, only the first `most`."""
    names = [repr(label if len(label) <= 40 else label[:37] + "...") for label in labels]
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _translate(pairs: Pairs, meaning: Callable[[str], float | None], complaint: str) -> np.ndarray:
    """(rows,): the `meaning` of each label. A label with none is refused with the complaint."""
    known: dict[str | None, float] = {}
    for label in dict.fromkeys(pairs.labels):
        value = None if label is None else meaning(label)
        if value is None:
            problem = f"label {listed([label])} {complaint}" if label else "there is no label."
            raise PairtuneError(f"{pairs.where(pairs.labels.index(label))}: {problem}")
        known[label] = value
    return np.fromiter(map(known.__getitem__, pairs.labels), np.float64, len(pairs))
