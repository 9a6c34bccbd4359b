"""From label cells to labels: one spelling for each class, and None for a row without one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pairtune.data.labels import GUESSED, LabelKind, are_scores, label_key, label_number, value_key
from pairtune.data.pairs import Pairs
from pairtune.data.read.settings import Remembered
from pairtune.data.read.table import counted, shown
from pairtune.utils.errors import PairtuneError

NO_LABEL = {"", "-", "–", "—"}
NOT_A_NUMBER = {"na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n", "?"}
"""No label, if the other labels are numbers. Among words, "none" may well be a class."""

_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def loose_number(text: str, thousands: bool = False) -> float | None:
    """A number as spreadsheets write it too: "4,2", "−1", "１" or, with `thousands`, "1,790"."""
    if len(text) > 40:
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    if thousands and _GROUPED.fullmatch(text):
        text = text.replace(",", "")
    return label_number(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)


def settle_labels(
    splits: Sequence[Pairs],
    minus_one: str,
    notes: list[str],
    kind: LabelKind = GUESSED,
    remembered: Remembered | None = None,
    released: bool = False,
) -> list[Pairs]:
    """Give the splits, whose labels are still the cells' text, one reading of them."""
    if any(pairs.tags is not None for pairs in splits):
        return list(splits)
    known = remembered or Remembered()
    counts = [Counter(filter(None, pairs.labels)) for pairs in splits]
    total = sum(counts, Counter[str]())
    comma = "decimal" if released else _comma(splits, total, known)
    spelling = _spellings(total, comma == "thousands", notes)
    codes = not released and (known.codes or _are_classes(spelling, kind))
    if codes:
        _keep_codes(spelling, counts, notes)
    classes = [_respell(each, spelling) for each in counts]
    # Beside other splits, one that is all -1 has had its labels hidden, even if -1 is a class.
    shown_as_class = minus_one == "class" or (
        minus_one == "auto" and known.minus_one == "class" and len(splits) == 1
    )
    hidden = [not shown_as_class and set(each) == {"-1"} for each in classes]
    mixed = sum((c for c, hide in zip(classes, hidden, strict=True) if not hide), Counter[str]())
    drop = minus_one == "unlabelled"
    if minus_one == "auto" and "-1" in mixed:
        undecided = known.minus_one == "auto"
        drop = _marks_no_label(mixed) if undecided else known.minus_one == "unlabelled"
        reading, other = ("no label", "class") if drop else ("a label like any other", "unlabelled")
        rows = counted(mixed["-1"], "row")
        notes.append(f"-1 ({rows}) is read as {reading}. To change that: --minus_one {other}")

    if minus_one == "auto" and "-1" not in mixed:
        read_as = known.minus_one
    else:
        read_as = "unlabelled" if drop else "class"
    how = {"minus_one": read_as, "codes": codes, "comma": comma}
    settled = []
    for pairs, hide in zip(splits, hidden, strict=True):
        meaning: dict[str | None, str | None] = {
            cell: label for cell, label in spelling.items() if label != "-1" or not (drop or hide)
        }
        labels = list(map(meaning.get, pairs.labels))
        if hide and minus_one == "auto":
            notes.append(
                f"{pairs.source}: every label is -1, which is read as no label "
                f"({counted(len(pairs), 'row')}). To change that: --minus_one class"
            )
        elif None in labels and pairs.labels[0] is not None:
            notes.append(
                f"{pairs.source}: no label in {labels.count(None):,} of "
                f"{counted(len(pairs), 'row')}, first on {pairs.unit} "
                f"{pairs.lines[labels.index(None)]}."
            )
        read = pairs.reading and pairs.reading.model_copy(update=how)
        settled.append(replace(pairs, labels=labels, reading=read))
    return settled


def _comma(splits: Sequence[Pairs], cells: Counter[str], known: Remembered) -> str | None:
    """Whether the commas in numbers are "decimal" points or mark "thousands"."""
    numbers = {cell: n for cell in cells if (n := loose_number(cell, True)) is not None}
    grouped = [cell for cell in numbers if _GROUPED.fullmatch(cell)]
    decimal = any("," in cell for cell in numbers.keys() - grouped)
    if not grouped or len(numbers) < len(cells) / 2:
        return "decimal" if decimal else None
    if any(loose_number(cell) is None for cell in grouped):
        if not decimal:
            return "thousands"
    elif decimal or known.comma:
        return "decimal" if decimal else known.comma
    elif any(100 <= abs(n) < 1000 for cell, n in numbers.items() if "," not in cell):
        return "thousands"
    elif splits[0].reading and splits[0].reading.comma:
        return splits[0].reading.comma
    cell = grouped[0]
    pairs = next(pairs for pairs in splits if cell in pairs.labels)
    raise PairtuneError(
        f"{pairs.where(pairs.labels.index(cell))}: the comma in the label {shown(cell)} could be a "
        "decimal point or mark thousands. Write the labels without commas, as in 1790 or 1.79."
    )


def _are_classes(spelling: dict[str, str], kind: LabelKind) -> bool:
    if kind != GUESSED:
        return not (kind.scale or kind.by_query)
    # Sections run 1.1, 1.2 ... 1.10, while padded scores also give 1.50 and 2.00.
    padded = [cell for cell in spelling if re.fullmatch(r"\d+\.\d+0", cell)]
    sections = all(re.fullmatch(r"\d+\.[123]0", cell) for cell in padded)
    return not are_scores(
        [*spelling.values(), *(c for c in padded if sections and c[:-1] in spelling)]
    )


def _keep_codes(spelling: dict[str, str], counts: list[Counter[str]], notes: list[str]) -> None:
    """Undo the respelling of class codes such as 007 and 1.10."""
    written = {cell: label_key(cell) for cell in spelling if label_number(cell) is not None}
    twins: set[str] = set()
    for cells in counts:
        keys = {written[cell] for cell in cells if cell in written}
        ways = Counter(map(value_key, keys))
        twins |= {key for key in keys if ways[value_key(key)] > 1}
    # Two spellings that never meet in one split are one class, saved by two programs.
    names: dict[str, str] = {}
    for cell in (cell for cells in counts for cell in cells if cell in written):
        key = written[cell]
        spelling[cell] = key if key in twins else names.setdefault(value_key(key), key)
    if twins:
        one, two = sorted(twins, key=lambda key: (value_key(key), key))[:2]
        notes.append(f"{one} and {two} are read as two classes. If they are one, write them alike.")


def _spellings(counts: Counter[str], thousands: bool, notes: list[str]) -> dict[str, str]:
    """The label for each cell that holds one. A word keeps its commonest spelling."""
    cells = [cell for cell, _ in counts.most_common() if cell not in NO_LABEL]
    numbers = {cell: loose_number(cell, thousands) for cell in cells}
    words = [cell for cell in cells if numbers[cell] is None]
    if len(words) < len(cells) and all(word.casefold() in NOT_A_NUMBER for word in words):
        cells = [cell for cell in cells if numbers[cell] is not None]
        if words:
            notes.append(f"Among numbers, {_some(words)} is read as no label.")
        words = []
    commas = [cell for cell in cells if "," in cell and not words]
    if commas:
        meaning = "marking thousands" if thousands else "decimal points"
        number = value_key(str(numbers[commas[0]]))
        notes.append(f"Commas in labels are read as {meaning}: {commas[0]} is {number}.")

    spelling: dict[str, str] = {}
    commonest: dict[str, str] = {}
    for cell in cells:
        if label_number(cell) is not None:
            spelling[cell] = value_key(cell)
        elif numbers[cell] is not None and not ("," in cell and len(words) > 0.1 * len(cells)):
            spelling[cell] = value_key(str(numbers[cell]))
        else:
            spelling[cell] = commonest.setdefault(label_key(cell), cell)
    if merged := [word for word in words if spelling[word] != word]:
        same = ", ".join(f"{shown(word)} as {shown(spelling[word])}" for word in merged[:3])
        notes.append(f"Labels that differ only in case or spacing are one label: read {same}.")
    return spelling


def _some(cells: Iterable[str]) -> str:
    return " or ".join(map(shown, cells))


def _respell(counts: Counter[str], spelling: dict[str, str]) -> Counter[str]:
    labels = Counter[str]()
    for cell, count in counts.items():
        if cell in spelling:
            labels[spelling[cell]] += count
    return labels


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
