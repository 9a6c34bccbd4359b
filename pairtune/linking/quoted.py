"""Finding the records that a file of answers quotes, in a table that may have changed since."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from pairtune.data.names import name_key
from pairtune.data.records import Records
from pairtune.linking.references import (
    WHOLE_TEXT,
    RecordFinder,
    Reference,
    as_resaved,
    contents_of,
    loose_id,
)

_SHORT_WITH_A_DIGIT = re.compile(r"(?=.*\d).{1,30}")
_MOST_PRODUCTS = 100_000


class Quotes(NamedTuple):
    """What a file says of some records of one table."""

    ids: list[str]
    cells: dict[str, list[str]]
    """For each column, by the name that it had then. A file of bare ids has none."""

    def has_cells(self, at: int) -> bool:
        """Whether this record is quoted by more than its id."""
        return any(cells[at] for cells in self.cells.values())


class QuoteFinder:
    """Finds quoted records among the rows of one table."""

    def __init__(self, table: Records) -> None:
        self.table = table
        self._exact, self._loose = RecordFinder(table), RecordFinder(table, as_resaved)

    def find(self, quotes: Quotes) -> list[int | None]:
        """The row of each record, or None if the table no longer has it."""
        by_id = list(map(self.row_with_id, quotes.ids))
        quoted = [at for at in range(len(by_id)) if quotes.has_cells(at)]
        columns = self._columns(quotes, quoted) if quoted else {}
        if not columns:
            # Ids that only count the rows would name some row of any table.
            unsure = set(quoted) if self._ids_count_the_rows else set()
            return [None if at in unsure else row for at, row in enumerate(by_id)]

        found = self._by_content(quotes, quoted, columns)
        if all(by_id[at] == row for at, row in found.items()):
            # Nothing has moved, so a row that is still much as quoted has been edited in place.
            # Where ids count the rows, only a later row shows that this one was not deleted.
            last = max(found.values(), default=-1) if self._ids_count_the_rows else len(self.table)
            for at in set(quoted) - found.keys():
                row = by_id[at]
                if row is not None and row < last and self._is_much_like(quotes, at, row, columns):
                    found[at] = row
        return [found.get(at) if quotes.has_cells(at) else row for at, row in enumerate(by_id)]

    def row_with_id(self, row_id: str) -> int | None:
        """The row that has this id, even after a spreadsheet has turned 007 into 7."""
        rows = self._rows_by_id.get(loose_id(row_id), []) if row_id else []
        exact = [row for row in rows if self.table.ids[row] == row_id] or rows
        return exact[0] if len(exact) == 1 else None

    @cached_property
    def _rows_by_id(self) -> dict[str, list[int]]:
        rows = defaultdict(list)
        for row, row_id in enumerate(self.table.ids):
            rows[loose_id(row_id)].append(row)
        return rows

    @cached_property
    def _ids_count_the_rows(self) -> bool:
        """Whether the ids go up by one, and so may have been dealt anew when the table changed."""
        numbers = [re.search(r"\d{1,18}$", row_id) for row_id in self.table.ids]
        offsets = {int(each[0]) - row for row, each in enumerate(numbers) if each}
        return all(numbers) and len(offsets) == 1

    def _by_content(
        self, quotes: Quotes, quoted: list[int], columns: dict[str, str]
    ) -> dict[int, int]:
        """The rows of those quotes whose cells the table has, as written or as resaved."""
        whole = {
            name: own for name, own in columns.items() if self._can_tell(quotes.cells[name], own)
        }
        found: dict[int, int] = {}
        for finder, compared in ((self._exact, columns), (self._loose, whole)):
            missing = [at for at in quoted if at not in found]
            if not (missing and compared):
                break
            own = list(compared.values())
            cells = [[quotes.cells[name][at] for at in missing] for name in compared]
            contents = contents_of(cells, finder.spelling).tolist()
            references = list(map(Reference.of, contents, (quotes.ids[at] for at in missing)))
            rows = finder.find(references, own)
            for at, reference in zip(missing, references, strict=True):
                if reference not in rows:
                    continue
                alike = finder.rows_with(reference.content, own) if finder is self._loose else []
                # Records that are alike only when compared loosely may be different things.
                if len({tuple(finder.record(row)) for row in alike}) <= 1:
                    found[at] = rows[reference]
        return found

    def _can_tell(self, cells: list[str], column: str) -> bool:
        """Whether a column still tells which record is meant.

        It does not if it counts the rows, or if its numbers are quoted in a form that cannot be
        undone, as a barcode is in 4.00638E+12.
        """
        own, filled = self._exact.columns[column], set(cells) - {""}
        if all(cell == str(row) for row, cell in enumerate(own, 1)):
            return False
        if not filled or not all(map(_SHORT_WITH_A_DIGIT.fullmatch, filled)):
            return True
        return self._holds(column, cells) or bool(_forms(filled) & _forms(set(own)))

    def _is_much_like(self, quotes: Quotes, at: int, row: int, columns: dict[str, str]) -> bool:
        """Whether the row has at least half of the quoted cells."""
        agreements = [
            as_resaved(quotes.cells[name][at]) == as_resaved(self._exact.columns[own][row])
            for name, own in columns.items()
            if quotes.cells[name][at]
        ]
        return bool(agreements) and 2 * sum(agreements) >= len(agreements)

    def _columns(self, quotes: Quotes, quoted: list[int]) -> dict[str, str]:
        """The table's name for each quoted column that it still has; none if it has too few."""
        options = self._options(quotes.cells)
        fields = self.table.fields
        if 2 * len(options) < len(quotes.cells) and len(options) < len(fields):
            return {}
        every = islice(product(*options.values()), _MOST_PRODUCTS)
        choices = [choice for choice in every if len(set(choice)) == len(choice)]
        if not (options and choices):
            return {}
        best = None
        if len(choices) > 1:
            cells = [[quotes.cells[name][at] for at in quoted] for name in options]
            best = self._exact.likeliest_columns(choices, contents_of(cells).tolist())
        return dict(zip(options, best or choices[0], strict=True))

    def _options(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """For each quoted column, the table's columns that it may be: by name, else by values."""
        own = list(self._exact.columns)
        namesakes = {name: _namesake(name, own) for name in cells}
        options = {
            name: [namesake]
            for name, namesake in namesakes.items()
            if namesake and self._holds(namesake, cells[name])
        }
        free = [column for column in own if [column] not in options.values()]
        for name in cells:
            if name not in options and any(cells[name]):
                options[name] = [column for column in free if self._holds(column, cells[name])]
        claimed = {column for columns in options.values() for column in columns}
        for name, namesake in namesakes.items():
            if not options.get(name) and namesake and namesake not in claimed:
                options[name] = [namesake]
        return {name: options[name] for name in cells if options.get(name)}

    def _holds(self, column: str, cells: list[str]) -> bool:
        """Whether the column has at least half of these values."""
        return any(_share_found(each, cells, column) >= 0.5 for each in (self._exact, self._loose))


def _forms(cells: set[str]) -> set[str]:
    """How the cells are written, whatever their values: 9-9-9 for 2024-01-05."""
    return {re.sub(r"\d+", "9", re.sub(r"[^\W\d]+", "a", cell)) for cell in cells}


def _namesake(name: str, columns: Sequence[str]) -> str | None:
    alike = [each for each in columns if each != WHOLE_TEXT and name_key(each) == name_key(name)]
    return name if name in alike else next(iter(alike), None)


def _share_found(finder: RecordFinder, cells: list[str], column: str) -> float:
    """The share of the distinct values that the table has in this column."""
    values = list(set(cells) - {""})
    if not values:
        return 0.0
    return float(np.isin(contents_of([values], finder.spelling), finder.contents([column])).mean())
