"""From label cells to labels: one spelling for each class, and None for a row without one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairtune.data.label_sets import SEPARATORS, as_label, form_of_lists, names_in_cell
from pairtune.data.labels import (
    GUESSED,
    ONE_CLASS,
    SEVERAL,
    LabelKind,
    are_scores,
    label_key,
    label_number,
    order_labels,
    value_key,
)
from pairtune.data.ledger import Ledger
from pairtune.data.numbers import GROUPED, NO_LABEL, NOT_A_NUMBER, loose_number
from pairtune.data.pairs import Pairs
from pairtune.data.schema import LabelLists, Schema
from pairtune.data.table import Lines, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

Spelling = dict[str, str]
"""The label for each cell that holds one."""


def settle_labels(
    splits: Sequence[Pairs],
    minus_one: str,
    ledger: Ledger,
    kind: LabelKind = GUESSED,
    schema: Schema | None = None,
) -> list[Pairs]:
    """Give the splits, whose labels are still the cells' text, one reading of them.

    `minus_one` is the flag of that name. `schema` says how training read its labels.
    """
    if any(pairs.tags is not None for pairs in splits):
        return list(splits)
    ledger.use_flags("minus_one")
    known, notes = schema or Schema(), ledger.notes
    if known.soft_labels or any(pairs.soft_labels for pairs in splits):
        # A column's name is a class, whatever it looks like.
        kind, minus_one = ONE_CLASS, "class" if _has_column_for("-1", splits) else minus_one
    counts = [Counter(filter(None, pairs.labels)) for pairs in splits]
    total = sum(counts, Counter[str]())
    in_columns = any(pairs.schema and pairs.schema.label_lists == "columns" for pairs in splits)
    if form := "brackets" if in_columns else form_of_lists(total, kind, known):
        return _settle_label_sets(splits, form, notes)

    comma = "decimal" if known.labels_by_value else _meaning_of_commas(splits, total, known)
    spelling = _spellings(total, comma == "thousands", notes)
    codes = not known.labels_by_value and (known.codes or _are_classes(spelling, kind))
    if codes:
        _keep_codes(spelling, counts, notes)

    classes = [_respell(each, spelling) for each in counts]
    # Beside other splits, one that is all -1 has had its labels hidden, even if -1 is a class.
    was_a_class = minus_one == "auto" and known.minus_one == "class" and len(splits) == 1
    may_be_hidden = minus_one != "class" and not was_a_class
    hidden = [may_be_hidden and set(each) == {"-1"} for each in classes]
    visible = [each for each, is_hidden in zip(classes, hidden, strict=True) if not is_hidden]
    meaning = _meaning_of_minus_one(minus_one, sum(visible, Counter[str]()), known, notes)

    settled = []
    for pairs, is_hidden in zip(splits, hidden, strict=True):
        drops_minus_one = is_hidden or meaning == "unlabelled"
        kept: dict[str | None, str] = {
            cell: label for cell, label in spelling.items() if label != "-1" or not drops_minus_one
        }
        labels = list(map(kept.get, pairs.labels))
        if is_hidden and minus_one == "auto":
            notes.append(
                f"{pairs.source}: every label is -1, which is read as no label "
                f"({count(len(pairs), 'row')}). To change that: --minus_one class"
            )
        has_label_column = pairs.labels[0] is not None
        if has_label_column and None in labels:
            _enter_unlabelled(pairs, labels, ledger)
        read = pairs.schema and pairs.schema.but(minus_one=meaning, codes=codes, comma=comma)
        settled.append(replace(pairs, labels=labels, schema=read))
    return settled


def _has_column_for(label: str, splits: Sequence[Pairs]) -> bool:
    return any(label in pairs.soft_classes for pairs in splits)


def _settle_label_sets(splits: Sequence[Pairs], form: LabelLists, notes: list[str]) -> list[Pairs]:
    """The splits, whose labels are still the cells' text, with each label as `as_label` has it."""
    cells = Counter(label for pairs in splits for label in pairs.labels if label is not None)
    listed = {cell: names_in_cell(cell, form) for cell in cells if cell not in NO_LABEL}
    spellings: dict[str, str] = {}
    for cell, _ in cells.most_common():
        for name in listed.get(cell, ()):
            spellings.setdefault(label_key(name), name)
    labels: dict[str | None, str] = {
        cell: as_label(order_labels(spellings[label_key(name)] for name in names))
        for cell, names in listed.items()
    }
    # Without brackets, an empty cell is the only way to say that no label applies.
    empty = cells.keys() - listed.keys() if form in SEPARATORS else set()
    if empty and listed:
        notes.append("An empty label cell is read as a row to which no label applies.")

    settled = []
    for pairs in splits:
        has_labels = any(label in listed for label in pairs.labels)
        meaning = labels | dict.fromkeys(empty if has_labels else (), as_label([]))
        schema = pairs.schema
        if schema and not schema.label_lists:
            schema = schema.but(label_lists=form)
        read = list(map(meaning.get, pairs.labels))
        settled.append(replace(pairs, labels=read, schema=schema, implied=SEVERAL))
    return settled


def _enter_unlabelled(pairs: Pairs, labels: list[str | None], ledger: Ledger) -> None:
    rows = np.flatnonzero([label is None for label in labels])
    lines = Lines(pairs.lines[rows[:5]].tolist(), len(rows))
    why = f"no label in {len(rows):,} of {count(len(pairs), 'row')}: neither trained on nor scored"
    ledger.skip("rows", f"{pairs.source}, {lines.listed(pairs.unit)}", why)


def _meaning_of_minus_one(flag: str, labels: Counter[str], known: Schema, notes: list[str]) -> str:
    """Whether -1 is a "class" or marks a row as "unlabelled"; "auto" if that never comes up."""
    if flag != "auto":
        return flag
    if "-1" not in labels:
        return known.minus_one
    meaning = known.minus_one
    if meaning == "auto":
        meaning = "unlabelled" if _marks_no_label(labels) else "class"
    rows = count(labels["-1"], "row")
    if meaning == "unlabelled":
        notes.append(f"-1 ({rows}) is read as no label. To change that: --minus_one class")
    else:
        notes.append(
            f"-1 ({rows}) is read as a label like any other. To change that: --minus_one unlabelled"
        )
    return meaning


def _marks_no_label(counts: Counter[str]) -> bool:
    """Whether -1 stands apart from the other labels, as it does where it fills in for none."""
    others = [label_number(label) for label in counts if label != "-1"]
    values = [value for value in others if value is not None]
    if len(values) < len(others):
        return not values
    if min(values) < 0 or max(values) <= 1:
        return False
    rest = counts.total() - counts["-1"]
    return counts["-1"] <= max(1, 0.1 * rest, 0.5 * rest / len(values))


def _meaning_of_commas(splits: Sequence[Pairs], cells: Counter[str], known: Schema) -> str | None:
    """Whether the commas in numbers are "decimal" points or mark "thousands"."""
    numbers = {cell: n for cell in cells if (n := loose_number(cell, True)) is not None}
    grouped = [cell for cell in numbers if GROUPED.fullmatch(cell)]
    has_decimals = any("," in cell for cell in numbers.keys() - grouped)
    if not grouped or len(numbers) < len(cells) / 2:
        return "decimal" if has_decimals else None

    has_thousands = any(loose_number(cell) is None for cell in grouped)
    if has_thousands != has_decimals:
        return "thousands" if has_thousands else "decimal"
    if not has_thousands:
        has_hundreds = any(100 <= abs(n) < 1000 for cell, n in numbers.items() if "," not in cell)
        by_separator = splits[0].schema.comma if splits[0].schema else None
        if meaning := known.comma or ("thousands" if has_hundreds else by_separator):
            return meaning
    cell = grouped[0]
    pairs = next(pairs for pairs in splits if cell in pairs.labels)
    raise PairtuneError(
        f"{pairs.where(pairs.labels.index(cell))}: the comma in the label {shown(cell)} could be a "
        "decimal point or mark thousands. Write the labels without commas, as in 1790 or 1.79."
    )


def _spellings(counts: Counter[str], thousands: bool, notes: list[str]) -> Spelling:
    """A number is spelled by its value, and a word as it most often is."""
    cells = [cell for cell, _ in counts.most_common() if cell not in (*NO_LABEL, "[]")]
    numbers = {cell: loose_number(cell, thousands) for cell in cells}
    words = [cell for cell in cells if numbers[cell] is None]
    if len(words) < len(cells) and all(word.casefold() in NOT_A_NUMBER for word in words):
        if words:
            notes.append(f"Among numbers, {' or '.join(map(shown, words))} is read as no label.")
        cells, words = [cell for cell in cells if numbers[cell] is not None], []
    with_comma = next((cell for cell in cells if "," in cell), None)
    if with_comma and not words:
        meaning = "marking thousands" if thousands else "decimal points"
        number = value_key(str(numbers[with_comma]))
        notes.append(f"Commas in labels are read as {meaning}: {with_comma} is {number}.")

    spelling: Spelling = {}
    commonest: dict[str, str] = {}
    has_many_words = len(words) > 0.1 * len(cells)
    for cell in cells:
        if label_number(cell) is not None:
            spelling[cell] = value_key(cell)
        elif numbers[cell] is not None and not ("," in cell and has_many_words):
            spelling[cell] = value_key(str(numbers[cell]))
        else:
            spelling[cell] = commonest.setdefault(label_key(cell), cell)
    if merged := [word for word in words if spelling[word] != word]:
        same = ", ".join(f"{shown(word)} as {shown(spelling[word])}" for word in merged[:3])
        notes.append(f"Labels that differ only in case or spacing are one label: read {same}.")
    return spelling


def _are_classes(spelling: Spelling, kind: LabelKind) -> bool:
    """Whether the labels are classes, so that 007 or 1.10 is a code and not a number."""
    if kind != GUESSED:
        return not (kind.scale or kind.by_query)
    # Sections run 1.1, 1.2 ... 1.10, while padded scores also give 1.50 and 2.00.
    padded = [cell for cell in spelling if re.fullmatch(r"\d+\.\d+0", cell)]
    are_sections = all(re.fullmatch(r"\d+\.[123]0", cell) for cell in padded)
    sections = [cell for cell in padded if are_sections and cell[:-1] in spelling]
    return not are_scores([*spelling.values(), *sections])


def _keep_codes(spelling: Spelling, counts: list[Counter[str]], notes: list[str]) -> None:
    """Undo the respelling of class codes such as 007 and 1.10."""
    written = {cell: label_key(cell) for cell in spelling if label_number(cell) is not None}
    twins: set[str] = set()
    for cells in counts:
        keys = {written[cell] for cell in cells if cell in written}
        ways = Counter(map(value_key, keys))
        twins |= {key for key in keys if ways[value_key(key)] > 1}
    # Two spellings that never meet in one split are one class, saved by two programs.
    names: dict[str, str] = {}
    for cells in counts:
        for cell in filter(written.__contains__, cells):
            key = written[cell]
            spelling[cell] = key if key in twins else names.setdefault(value_key(key), key)
    if twins:
        one, two = sorted(twins, key=lambda key: (value_key(key), key))[:2]
        notes.append(f"{one} and {two} are read as two classes. If they are one, write them alike.")


def _respell(counts: Counter[str], spelling: Spelling) -> Counter[str]:
    """The counts of labels, from the counts of cells."""
    labels = Counter[str]()
    for cell, number in counts.items():
        if cell in spelling:
            labels[spelling[cell]] += number
    return labels
