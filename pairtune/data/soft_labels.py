"""Soft labels: a row's probability for each class, given in a column for each."""

import re
from collections.abc import Sequence

from pairtune.data.numbers import MISSING, NO_LABEL, loose_number
from pairtune.data.table import shown

SoftLabel = dict[str, float]
"""Each class's probability, in the order of the columns. They add up to 1."""

_WORD = r"(?P<mark>probabilit(?:y|ies)|probas?|probs?|p)"
_MARKED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_WORD}[ _.:-](?P<name>.+)",
        rf"{_WORD} ?\((?P<name>.+)\)",
        rf"(?P<name>.+)[ _.:-]{_WORD}",
    )
]


def mark_and_class(title: str) -> tuple[str, str]:
    """("prob", "yes") for a column named prob_yes, yes_prob or Prob(yes); else ("", the title)."""
    for pattern in _MARKED:
        if found := pattern.fullmatch(title.strip()):
            return found["mark"].casefold(), found["name"].strip()
    return "", title


def class_names(titles: Sequence[str]) -> list[str]:
    """The classes that these columns stand for: their names, less a mark that all of them have."""
    marks, names = zip(*map(mark_and_class, titles), strict=True)
    return list(names if all(marks) and len({*names}) == len(names) else titles)


def probability_in(cell: str) -> float | None:
    """The number in a cell such as 0.25, 0,25 or 25%; 0 if it is empty, and None for a word."""
    if cell in NO_LABEL or cell in MISSING:
        return 0.0
    number = loose_number(cell.removesuffix("%"))
    return number / 100 if number is not None and cell.endswith("%") else number


def soft_label(cells: Sequence[str], titles: Sequence[str]) -> list[float] | None:
    """One row's probabilities, scaled to undo their rounding; None if all its cells are empty.

    Raises ValueError, saying what is wrong, unless they are a distribution.
    """
    if all(cell in NO_LABEL or cell in MISSING for cell in cells):
        return None
    values = []
    for title, cell in zip(titles, cells, strict=True):
        value = probability_in(cell)
        if value is None or value < 0:
            raise ValueError(f"{shown(title)} has {shown(cell)}, which is no probability")
        values.append(value)
    total = sum(values)
    # Each may have been rounded to two decimals.
    if abs(total - 1) > min(max(0.005 * len(values), 0.02), 0.05) + 1e-9:
        raise ValueError(f"the class probabilities sum to {total:.6g}, not 1")
    return [value / total for value in values]


def likeliest(label: SoftLabel) -> str:
    """The class with the highest probability; of several, the first."""
    return max(label, key=label.__getitem__)
