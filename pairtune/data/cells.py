"""Taking texts and labels out of a table's rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

from pairtune.data.columns import Columns
from pairtune.data.label_sets import as_label, names_in, says_yes
from pairtune.data.limits import MAX_CELL_CHARS, too_long
from pairtune.data.names import field_names
from pairtune.data.numbers import MISSING, respelling
from pairtune.data.soft_labels import SoftLabel, class_names, soft_label
from pairtune.data.table import ABSENT, Row, as_list, cell_text, is_nested, leaves, parsed, shown
from pairtune.utils.errors import PairtuneError

_SURROGATE = re.compile("[\ud800-\udfff]")
_UNNAMED = re.compile(r"Unnamed: \d+")
"""What pandas calls a column whose name is empty."""


class Cells:
    """Reads a table's cells as text, a column and a chunk of rows at a time."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.table = columns, columns.table
        self._as_written = columns.known.cells_as_written
        self._respelling = cache(self._find_respelling)

    def _find_respelling(self, at: int) -> Callable[[str], str] | None:
        return None if self._as_written else respelling(self.columns.holds[at].texts)

    def text(self, rows: list[Row], columns: list[int]) -> list[str]:
        """One text for each row, from one column or from the fields of a record."""
        if len(columns) > 1:
            names = [self.columns.titles[at] for at in columns]
            return join_fields(names, [self._field(rows, at) for at in columns])
        at = columns[0]
        holds = self.columns.holds[at]
        if holds.listed_texts and (holds.nested or not self._as_written):
            rows = [(line, [*cells[:at], _as_one_text(cells[at])]) for line, cells in rows]
        texts = self.values(rows, at)
        if respell := self._respelling(at):
            # Alone in its column, NA is a text like any other.
            texts = [respell(text) or text for text in texts]
        return texts

    def _field(self, rows: list[Row], at: int) -> list[str]:
        if self.columns.holds[at].nested:
            return [field_text(cells[at]) for _, cells in rows]
        texts = self.values(rows, at, required=False)
        return texts if self._as_written else as_field(texts, self._respelling(at))

    def values(self, rows: list[Row], at: int, required: bool = True) -> list[str]:
        """A column's cells as they are written. Unless `required`, a record may lack the key."""
        try:
            texts = [str.strip(cells[at]) for _, cells in rows]
        except TypeError:
            texts = [self._value(line, cells[at], at, required) for line, cells in rows]
        if max(map(len, texts)) > MAX_CELL_CHARS:
            longest = max(range(len(rows)), key=lambda row: len(texts[row]))
            raise too_long(self.table.where(rows[longest][0]), "a cell")
        if self.table.separator is None:
            texts = [text if text.isascii() else _whole_characters(text) for text in texts]
        return texts

    def _value(self, line: int, cell: object, at: int, required: bool) -> str:
        if cell is ABSENT and required:
            raise PairtuneError(
                f"{self.table.where(line)}: the record has no {self.columns.listed([at])}. Add it, "
                "or remove the record."
            )
        if is_nested(cell):
            raise PairtuneError(
                f"{self.table.where(line)}: {self.columns.listed([at])} holds a list or an object, "
                "not one value. Name a field of it, as in --label_column labels.label, or choose "
                "other columns with --text_a_column and --text_b_column."
            )
        return cell_text(cell)

    def labels(self, rows: list[Row], at: int) -> list[str]:
        """The label cells. Classes that are stored as numbers get their names."""
        if self.columns.request.needs_labels and not self.columns.holds[at].lists:
            labels = self.values(rows, at, required=False)
        else:
            labels = [cell_text(_label_of(cells[at])) for _, cells in rows]
        if self.columns.request.needs_labels and not self.columns.known.label:
            self._refuse_structures(rows, labels, at)
        if classes := self.table.class_names.get(self.columns.titles[at]):
            named = {"-1": ""} | {str(number): name for number, name in enumerate(classes)}
            for label in set(labels) - named.keys():
                if label.startswith("["):
                    named[label] = as_label(named.get(each, each) for each in names_in(label))
            labels = [named.get(label, label) for label in labels]
        return shared(labels)

    def _refuse_structures(self, rows: list[Row], labels: list[str], at: int) -> None:
        """Stop at a printed object or list of lists, whose pieces would pass for labels."""
        for label in dict.fromkeys(labels):
            value = parsed(label)
            is_deep = isinstance(value, list) and any(map(is_nested, value))
            if is_deep or (value and isinstance(value, dict)):
                raise PairtuneError(
                    f"{self.table.where(rows[labels.index(label)][0])}: "
                    f"{self.columns.listed([at])} holds {shown(label)}, which is neither a label "
                    "nor a list of labels. Put the labels in a column of their own, and name it "
                    "with --label_column."
                )

    def label_sets(self, rows: list[Row], columns: list[int], titles: Sequence[str]) -> list[str]:
        """For each row, the titles of the label columns in which it has a yes."""
        # Where ticks alone are entered, an empty row has none of the labels.
        holds = [self.columns.holds[at] for at in columns]
        marks = {says_yes(value) for each in holds for value in each.keys}
        labels = []
        cells_by_row = zip(*(self.values(rows, at, False) for at in columns), strict=True)
        known: dict[tuple[str, ...], str] = {}
        for (line, _), cells in zip(rows, cells_by_row, strict=True):
            if cells not in known:
                is_blank = not any(cells) and marks != {True}
                known[cells] = "" if is_blank else self._label_set(line, cells, titles)
            labels.append(known[cells])
        return labels

    def _label_set(self, line: int, cells: tuple[str, ...], titles: Sequence[str]) -> str:
        for title, cell in zip(titles, cells, strict=True):
            if cell and says_yes(cell) is None and self.columns.request.needs_labels:
                raise PairtuneError(
                    f"{self.table.where(line)}: the label column {shown(title)} has {shown(cell)}. "
                    "Write 1 or 0 there, or name the columns of labels with --label_column. For "
                    "class probabilities, which sum to 1 in each row: --task classification"
                )
        return as_label(name for name, cell in zip(titles, cells, strict=True) if says_yes(cell))

    def soft_labels(
        self, rows: list[Row], columns: list[int], titles: Sequence[str]
    ) -> list[SoftLabel | None]:
        """For each row, the probability of each class; None if it has none."""
        classes, labels = class_names(titles), list[SoftLabel | None]()
        for line, cells in rows:
            try:
                values = soft_label([cell_text(cells[at]) for at in columns], titles)
            except ValueError as error:
                if self.columns.request.needs_labels:
                    raise PairtuneError(
                        f"{self.table.where(line)}: {error}. The numbers in "
                        f"{self.columns.listed(columns)} should be from 0 to 1, and sum to 1. "
                        "Mend the row, or name other columns with --label_column."
                    ) from None
                values = None
            labels.append(dict(zip(classes, values, strict=True)) if values else None)
        return labels


def join_fields(names: Sequence[str], fields: Sequence[list[str]]) -> list[str]:
    """A text for each record: "name: Lamp; price: 12", without the fields that are empty."""
    if len(fields) == 1:
        return fields[0]
    own_names = ["" if _UNNAMED.fullmatch(name) else name for name in names]
    prefixes = [f"{name}: " if name else "" for name in field_names(own_names)]
    return [
        "; ".join(prefix + cell for prefix, cell in zip(prefixes, record, strict=True) if cell)
        for record in zip(*fields, strict=True)
    ]


def as_field(texts: list[str], respell: Callable[[str], str] | None) -> list[str]:
    """A record's field, spelled alike whether it came from a CSV or through pandas."""
    if respell:
        return list(map(respell, texts))
    return ["" if text in MISSING else text for text in texts]


def field_text(cell: Any) -> str:
    """Any cell as a record's field. A list or an object is written out plainly."""
    if isinstance(cell, dict):
        texts = {key: field_text(value) for key, value in cell.items()}
        return ", ".join(f"{key}: {text}" for key, text in texts.items() if text)
    if is_nested(cell):
        return ", ".join(filter(None, map(field_text, cell)))
    return _whole_characters(cell_text(cell))


def shared(texts: Iterable[str]) -> list[str]:
    """The texts, with one string for all that are equal, to save memory."""
    seen: dict[str, str] = {}
    return [seen.setdefault(text, text) for text in texts]


def _as_one_text(cell: Any) -> Any:
    """A list of sentences, joined by spaces. Any other cell is left as it is."""
    items = as_list(cell)
    return cell if items is None else " ".join(filter(None, map(field_text, leaves(items))))


def _whole_characters(text: str) -> str:
    """JSON can hold half an emoji, which no tokenizer takes."""
    return _SURROGATE.sub("\ufffd", text)


def _label_of(cell: Any) -> Any:
    """A list of one label is that label. Any other is kept whole."""
    items = cell.tolist() if hasattr(cell, "tolist") else cell
    return items[0] if isinstance(items, list) and len(items) == 1 else items
