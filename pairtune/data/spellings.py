"""From label cells to labels: one spelling for each class, and None for a row without one."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from pairtune.data.labels import label_key, label_number
from pairtune.data.pairs import Pairs
from pairtune.data.read.table import counted, shown

NO_LABEL = {"", "-", "–", "—"}
NOT_A_NUMBER = {"na", "n/a", "nan", "null", "none", "#n/a", "<na>", "\\n", "?"}
"""No label, if the other labels are numbers. Among words, "none" may well be a class."""

_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")


def loose_number(text: str) -> float | None:
    """A number as spreadsheets write it too: "4,2", "−1" or "１"."""
    if len(text) > 40:
        return None
    text = unicodedata.normalize("NFKC", text).replace("−", "-").strip()
    return label_number(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)


def settle_labels(splits: Sequence[Pairs], minus_one: str, notes: list[str]) -> list[Pairs]:
    """Give the splits, whose labels are still the cells' text, one reading of them."""
    counts = [Counter(filter(None, pairs.labels)) for pairs in splits]
    total = sum(counts, Counter[str]())
    spelling = _spellings(total, notes)
    classes = [_respell(each, spelling) for each in counts]
    hidden = [minus_one != "class" and set(each) == {"-1"} for each in classes]
    mixed = sum((c for c, hide in zip(classes, hidden, strict=True) if not hide), Counter[str]())
    drop = minus_one == "unlabelled"
    if minus_one == "auto" and "-1" in mixed:
        drop = _marks_no_label(mixed)
        reading, other = ("no label", "class") if drop else ("a label like any other", "unlabelled")
        rows = counted(mixed["-1"], "row")
        notes.append(f"-1 ({rows}) is read as {reading}. To change that: --minus_one {other}")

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
        settled.append(replace(pairs, labels=labels))
    return settled


def _spellings(counts: Counter[str], notes: list[str]) -> dict[str, str]:
    """The label for each cell that holds one. A word keeps its commonest spelling."""
    cells = [cell for cell, _ in counts.most_common() if cell not in NO_LABEL]
    numbers = {cell: loose_number(cell) for cell in cells}
    words = [cell for cell in cells if numbers[cell] is None]
    if len(words) < len(cells) and all(word.casefold() in NOT_A_NUMBER for word in words):
        cells = [cell for cell in cells if numbers[cell] is not None]
        if words:
            notes.append(f"Among numbers, {_some(words)} is read as no label.")
        words = []
    commas = [cell for cell in cells if "," in cell and not words]
    if commas:
        notes.append(
            f"Commas in labels are read as decimal points: {commas[0]} is {numbers[commas[0]]}."
        )

    spelling: dict[str, str] = {}
    commonest: dict[str, str] = {}
    for cell in cells:
        if label_number(cell) is not None:
            spelling[cell] = label_key(cell)
        elif numbers[cell] is not None and not ("," in cell and len(words) > 0.1 * len(cells)):
            spelling[cell] = label_key(str(numbers[cell]))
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
