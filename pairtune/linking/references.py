"""How an answer names a record: by what the record holds, so that it can be found again.

Rows get sorted and deleted, and columns added, moved and renamed. So a row's number, or even its
id, only tells apart rows that hold the same cells.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from pairtune.data.numbers import MISSING, loose_number
from pairtune.data.records import Records
from pairtune.data.vocabulary import exact_key, same_words

Spelling = Callable[[str], str]
"""What counts of a cell, when cells are compared."""

WHOLE_TEXT = ""
"""Stands among a table's column names for each record as one text, which `match` writes."""
_MOST_CHOICES, _MOST_ROWS = 6000, 50_000_000
"""The search for renamed columns ends after so many choices, or so many rows over all of them."""
_PLAIN_MARKS = str.maketrans("‘’“”–—", "''\"\"--")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = re.compile(rf"\b({'|'.join(_MONTHS)})[a-z]{{0,6}}\b")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.:, ]+\d{1,4}){2}([ t][\d:]+)?|\d\d?[-/:]\d\d?")


class Reference(NamedTuple):
    """A record as an answer names it. It holds none of the record's text."""

    content: int
    """A hash of its cells in some columns."""
    copy: int
    """A hash of those and its id, which tells it from its copies."""

    @staticmethod
    def of(content: int, row_id: str) -> "Reference":
        """For the row that has this content and this id."""
        return Reference(content, exact_key(f"{content} {loose_id(row_id)}"))


def as_typed(cell: str) -> str:
    """The cell without case, spacing, or the apostrophe that guards a spreadsheet."""
    return same_words(cell.lstrip("'"))


def as_resaved(cell: str) -> str:
    """What is left of a cell in any spreadsheet, where 007 is 7 and 2024-01-05 is 1/5/24."""
    text = as_typed(unicodedata.normalize("NFKC", cell).translate(_PLAIN_MARKS))
    if cell in MISSING:
        return ""
    number = loose_number(text.strip("$€£¥% "), thousands=True)
    if number is not None:
        return f"{number:.15g}"
    date = _MONTH.sub(lambda month: str(1 + _MONTHS.index(month[1])), text)
    if _DATE_OR_TIME.fullmatch(date):
        parts = sorted(int(part[-2:]) for part in re.findall(r"\d+", date))
        return str([part for part in parts if part])
    return text


def loose_id(row_id: str) -> str:
    """An id as a spreadsheet may leave it: 7 for 007."""
    return row_id.removeprefix("'").removesuffix(".0").lstrip("0")


def contents_of(columns: Iterable[Sequence[str]], spelling: Spelling = as_typed) -> np.ndarray:
    """(records,) uint64: the `Reference.content` of the records that have these columns."""
    return _combined([_hashes(cells, spelling) for cells in columns])


class RecordFinder:
    """Makes references to a table's rows, and finds the rows that references name."""

    def __init__(self, table: Records, spelling: Spelling = as_typed) -> None:
        self.table, self.spelling = table, spelling
        ids = {table.id_column: table.ids} if table.id_column else {}
        self.columns = {**table.fields, **ids, WHOLE_TEXT: table.texts}
        """The cells of each column that a reference may have been made from."""
        self._hashes: dict[str, np.ndarray] = {}
        self._sorted: dict[tuple[str, ...], tuple[np.ndarray, np.ndarray]] = {}

    def contents(self, columns: Sequence[str]) -> np.ndarray:
        """(rows,) uint64: each row's content in these columns."""
        for name in set(columns) - self._hashes.keys():
            self._hashes[name] = _hashes(self.columns[name], self.spelling)
        return _combined([self._hashes[name] for name in columns])

    def references(self, rows: Sequence[int], columns: Sequence[str]) -> list[Reference]:
        """A reference to each of these rows, by its cells in these columns."""
        cells = [[self.columns[name][row] for row in rows] for name in columns]
        contents = contents_of(cells, self.spelling).tolist()
        return [
            Reference.of(content, self.table.ids[row])
            for row, content in zip(rows, contents, strict=True)
        ]

    def rows_with(self, content: int, columns: Sequence[str]) -> list[int]:
        """The rows that have this content in these columns."""
        if tuple(columns) not in self._sorted:
            contents = self.contents(columns)
            order = np.argsort(contents, kind="stable")
            self._sorted[tuple(columns)] = contents[order], order
        contents, order = self._sorted[tuple(columns)]
        wanted = np.uint64(content)
        start, end = contents.searchsorted(wanted), contents.searchsorted(wanted, "right")
        return order[start:end].tolist()

    def find(self, references: Iterable[Reference], columns: Sequence[str]) -> dict[Reference, int]:
        """The row of each reference whose record is still there.

        Among rows with the same content, the id decides. If the ids have changed, references that
        named different copies get different ones, while there are enough.
        """
        by_content: dict[int, list[Reference]] = defaultdict(list)
        for reference in dict.fromkeys(references):
            by_content[reference.content].append(reference)
        found = {}
        for content, wanted in by_content.items():
            # Where a new column sets former copies apart, the rows' order must not choose one.
            rows = sorted(self.rows_with(content, columns), key=self.record)
            if not rows:
                continue
            named = {Reference.of(content, self.table.ids[row]): row for row in rows}
            taken = {named[each] for each in wanted if each in named}
            free = (row for row in rows if row not in taken)
            for each in wanted:
                found[each] = named[each] if each in named else next(free, rows[0])
        return found

    def likeliest_columns(
        self, choices: Iterable[tuple[str, ...]], contents: Iterable[int]
    ) -> tuple[str, ...] | None:
        """The first choice of columns in which most of these contents are found, if any is."""
        wanted = np.unique(np.array(list(contents), np.uint64))
        best, most = None, 0
        for columns in islice(choices, max(20, min(_MOST_CHOICES, _MOST_ROWS // len(self.table)))):
            present = self.contents(columns)
            nearest = wanted[np.minimum(wanted.searchsorted(present), len(wanted) - 1)]
            found = len(np.unique(present[present == nearest]))
            if found > most:
                best, most = columns, found
            if most == len(wanted):
                break
        return best

    def record(self, row: int) -> list[str]:
        """A row's cells, in an order that the order of the columns cannot change."""
        return sorted(as_typed(cells[row]) for cells in self.table.fields.values())


def _hashes(cells: Sequence[str], spelling: Spelling) -> np.ndarray:
    of_cell = {cell: exact_key(spelling(cell)) for cell in set(cells)}
    return np.fromiter(map(of_cell.__getitem__, cells), np.uint64, len(cells))


def _combined(columns: list[np.ndarray]) -> np.ndarray:
    """One hash for each row of these columns of hashes. Saved matchers hold it: never change it."""
    combined = np.zeros(len(columns[0]), np.uint64)
    for hashes in columns:
        combined = (combined ^ hashes) * np.uint64(0x9E3779B97F4A7C15)
        combined ^= combined >> np.uint64(29)
    return combined
