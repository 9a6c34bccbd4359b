"""Rows that have several labels each. In `Pairs`, such a row's label is a JSON list of names."""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable

from pairtune.data.labels import GUESSED, SEVERAL, LabelKind, label_key, label_number
from pairtune.data.numbers import loose_number
from pairtune.data.schema import LabelLists, Schema
from pairtune.data.vocabulary import yes_or_no

_BRACKETED = re.compile(r"\[(.*)\]|\{(.*)\}|\((.*)\)", re.DOTALL)
_ITEM = re.compile(r"""\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,]+)),?""")
SEPARATORS: tuple[LabelLists, ...] = ("|", ";", ",", "#")
_FEWEST_LISTS = 0.01
"""Where a smaller share of the rows has a separator, those rows are more likely slips."""


def as_label(names: Iterable[str]) -> str:
    """The label of a row that has these names."""
    return json.dumps(list(names), ensure_ascii=False)


def names_in(label: str) -> list[str]:
    """Undo `as_label`. A label that is no list is one name."""
    items = _bracketed(label)
    return [label] if items is None else items


def says_yes(cell: str) -> bool | None:
    """What a cell in a label's own column says; None if it is neither a yes nor a no.

    Such a column is a box to tick, so an x says yes.
    """
    return label_key(cell) == "x" or yes_or_no(cell)


def form_of_lists(cells: Counter[str], kind: LabelKind, known: Schema) -> LabelLists | None:
    """How these label cells hold several labels; None if they are to be read as one each."""
    if known.label_lists == "columns":  # This file may have its labels in one column.
        kind = SEVERAL
    elif known.label_lists:
        return known.label_lists
    if known.label and not kind.several:  # A model or a run has read such labels as one each.
        return None
    if kind.several:
        separator = next((mark for mark in SEPARATORS if _is_between(mark, cells)), None)
        return _form_of_brackets(cells, guessing=False) or separator or "brackets"
    if kind != GUESSED:
        return None
    return _form_of_brackets(cells) or _separator(cells)


def _is_between(mark: LabelLists, cells: Iterable[str]) -> bool:
    """Whether the mark stands between two names in some cell, as it does not in C#."""
    return any(len(names_in_cell(cell, mark)) > 1 for cell in cells if mark in cell)


def names_in_cell(cell: str, form: LabelLists) -> list[str]:
    """The labels in one cell."""
    items = _bracketed(cell)
    if items is None:
        parts = cell.split(form) if form in SEPARATORS else [cell]
        return [part.strip() for part in parts if part.strip()]
    if form == "indicators":
        return [str(at) for at, item in enumerate(items) if says_yes(item)]
    return items


def _bracketed(cell: str) -> list[str] | None:
    """The items of a list as JSON, Python or NumPy prints it; None for any other cell."""
    found = _BRACKETED.fullmatch(cell)
    if found is None:
        return None
    inside = found[found.lastindex or 0].strip()
    if re.fullmatch(r"[\d\s.]+", inside):  # NumPy puts no commas between numbers.
        return inside.split()
    items = []
    for item in _ITEM.finditer(inside):
        double, single, bare = item.groups()
        items.append(_unescaped(double or single or "") if bare is None else bare)
    return [item.strip() for item in items if item.strip()]


def _unescaped(text: str) -> str:
    try:
        return json.loads(f'"{text}"')
    except ValueError:
        return re.sub(r"\\(.)", r"\1", text)


def _form_of_brackets(cells: Collection[str], guessing: bool = True) -> LabelLists | None:
    """ "indicators" for lists of 0 and 1 with a place for each label, or "brackets" for names."""
    lists = [items for items in map(_bracketed, cells) if items is not None]
    if not lists or (guessing and all(len(items) < 2 for items in lists)):
        return None
    items = {item for each in lists for item in each}
    if len(set(map(len, lists))) == 1 and None not in map(says_yes, items):
        return "indicators"
    # Annotators' votes repeat within a list, and shares are fractions. Neither is a set of labels.
    repeats = any(len(set(each)) < len(each) for each in lists)
    fractions = any((label_number(item) or 0) % 1 for item in items)
    return None if guessing and (repeats or fractions) else "brackets"


def _separator(cells: Counter[str]) -> LabelLists | None:
    """The mark between labels, as in "food|travel", if their parts also come in other cells."""
    # A class may well be called FOOD#PRICES, so # parts labels only where that is asked for.
    for mark in SEPARATORS[:-1]:
        split = {cell: names_in_cell(cell, mark) for cell in cells if mark in cell}
        if all(loose_number(cell, True) is not None for cell in split):  # Such as 1,5.
            continue
        holders = Counter(name for cell in cells for name in set(names_in_cell(cell, mark)))
        # A class may well have a comma in its name, so there the parts must also stand alone.
        recurring = set(cells) if mark == "," else {name for name in holders if holders[name] > 1}
        rows = sum(
            cells[cell]
            for cell, names in split.items()
            if len(names) > 1 and recurring.issuperset(names)
        )
        if rows > max(1, _FEWEST_LISTS * cells.total()):
            return mark
    return None
