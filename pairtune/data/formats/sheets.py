"""Excel workbooks."""

import re
import warnings
import zipfile
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

from pairtune.data.formats.header import TITLE_ROWS, names_columns
from pairtune.data.formats.text import ZIP, File
from pairtune.data.limits import check_expansion
from pairtune.data.table import Row, Table, shown
from pairtune.utils.errors import PairtuneError


def sheet_table(file: File) -> Table | None:
    """One sheet of a workbook, or None if the file is not a workbook."""
    if not file.magic.startswith(ZIP):
        return None
    file.ledger.use_flags("sheet")
    return Table(file.source, "xlsx", _rows(file))


def _rows(file: File) -> Generator[Row, None, None]:
    """The rows of the chosen sheet. The others are entered as unused."""
    from openpyxl import load_workbook

    with file.open(seekable=True) as stream, zipfile.ZipFile(stream) as archive:
        check_expansion(file.source, file.size, sum(each.file_size for each in archive.filelist))
        parts = [name for name in archive.namelist() if re.match("xl/.*workbook.xml$", name)]
        if not parts:
            raise PairtuneError(f"{file.source} is not an xlsx workbook. Save it as xlsx or CSV.")
        try:
            # A formula that no spreadsheet has worked out is most often a text that starts with
            # "=", saved by pandas. Its stored value is nothing, or 0.
            values = b'fullCalcOnLoad="1"' not in archive.read(parts[0]) or _has_results(archive)
            with warnings.catch_warnings(action="ignore"):
                book = load_workbook(stream, read_only=True, data_only=values, keep_links=False)
            with closing(book):
                chosen = _choose_sheet(file, book)
                for other in book.worksheets:
                    if other is not chosen:
                        name = f"{file.source}, sheet {shown(other.title)}"
                        file.ledger.skip("file", name, "another sheet; to read it: --sheet")
                yield from enumerate(_cells(chosen), 1)
        except PairtuneError:
            raise
        except Exception as error:  # openpyxl has no one error for a damaged workbook
            raise file.damaged(error) from error


def _has_results(archive: zipfile.ZipFile) -> bool:
    """Whether any formula has a stored result."""
    sheets = (archive.open(name) for name in archive.namelist() if "worksheets/" in name)
    blocks = (block for sheet in sheets for block in iter(partial(sheet.read, 2**20), b""))
    return any(re.search(rb"</f><v>(?!0?<)", block) for block in blocks)


def _cells(sheet: Any) -> Iterator[list[Any]]:
    """The cells of each row of a sheet."""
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


def _choose_sheet(file: File, book: Any) -> Any:
    """The sheet that --sheet names, or else the first that looks most like the data."""
    sheets, options = book.worksheets, file.options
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
    file.ledger.notes.append(
        f"{file.source}: read the sheet {shown(sheet.title)}, of {titles}. To change that: --sheet"
    )
    return sheet
