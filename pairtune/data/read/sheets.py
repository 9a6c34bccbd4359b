"""Excel workbooks."""

import warnings
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from typing import Any

from pairtune.data.read.files import File
from pairtune.data.read.header import TITLE_ROWS, names_columns
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import Row, Table, shown
from pairtune.utils.errors import PairtuneError


def sheet_table(file: File, options: Reading, notes: list[str]) -> Table:
    def rows() -> Generator[Row, None, None]:
        with ExitStack() as stack:
            sheet = _choose_sheet(file, stack.enter_context(_book(file, True)), options, notes)
            formulas: Iterator[tuple[int, Any]] | None = None
            for number, cells in enumerate(_cells(sheet), 1):
                # A formula that no spreadsheet has worked out has no value. It is most often a
                # text that starts with "=", saved by pandas.
                if None in cells:
                    if formulas is None:
                        book = stack.enter_context(_book(file, False))
                        formulas = enumerate(_cells(book[sheet.title]), 1)
                    written = next(row for at, row in formulas if at == number)
                    cells = [_value(*both) for both in zip(cells, written, strict=False)]
                yield number, cells

    return Table(file.source, "xlsx", rows())


def _value(cell: Any, formula: Any) -> Any:
    as_text = cell is None and isinstance(formula, str) and '""' not in formula
    return formula if as_text else cell


@contextmanager
def _book(file: File, values: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    with file.open_seekable() as stream:
        with zipfile.ZipFile(stream) as archive:
            file.check_expansion(sum(entry.file_size for entry in archive.infolist()))
            if not any(
                name.startswith("xl/") and "workbook.xml" in name for name in archive.namelist()
            ):
                raise PairtuneError(
                    f"{file.source} is not an xlsx workbook. Save it as xlsx or CSV."
                )
        try:
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(stream, read_only=True, data_only=values, keep_links=False)
            with closing(book):
                yield book
        except PairtuneError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged workbook
            raise file.damaged(error) from error


def _cells(sheet: Any) -> Iterator[list[Any]]:
    from openpyxl.utils.escape import unescape

    # Some programs state a wrong size, which would hide the rows beyond it.
    sheet.reset_dimensions()
    for row in sheet.iter_rows(values_only=True):
        cells = [
            unescape(cell) if isinstance(cell, str) and "_x00" in cell else cell for cell in row
        ]
        # Formatting alone can stretch a row over thousands of columns.
        while len(cells) > 100 and cells[-1] is None:
            cells.pop()
        yield cells


def _choose_sheet(file: File, book: Any, options: Reading, notes: list[str]) -> Any:
    sheets = book.worksheets
    titles = ", ".join(shown(sheet.title) for sheet in sheets)
    if options.sheet is not None:
        found = [sheet for sheet in sheets if sheet.title.casefold() == options.sheet.casefold()]
        if not found:
            raise PairtuneError(
                f"{file.source} has no sheet {options.sheet!r}. Give --sheet one of {titles}."
            )
        return found[0]
    if len(sheets) == 1:
        return sheets[0]

    def promise(sheet: Any) -> tuple[bool, bool, bool]:
        top = list(islice(_cells(sheet), TITLE_ROWS))
        wide = [cells for cells in top if len(cells) - cells.count(None) > 1]
        named = any(names_columns(cells, options) for cells in wide)
        return bool(wide) and sheet.sheet_state == "visible", named, len(wide) > 2

    sheet = max(sheets, key=promise)
    notes.append(
        f"{file.source}: read the sheet {shown(sheet.title)}, of {titles}. To change that: --sheet"
    )
    return sheet
