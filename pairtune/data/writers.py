"""Tables written a chunk at a time, in which a text never becomes a spreadsheet formula."""

import codecs
import csv
import datetime
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, Protocol

from pairtune.data.escaping import escaped, starts_a_formula
from pairtune.data.folder import is_data, list_folder, split_named
from pairtune.utils.console import show_data
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, expand, is_url, replacing, writing
from pairtune.utils.log import logger
from pairtune.utils.wording import count

CellRows = Iterable[Sequence[Any]]

_SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")

_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_CELL_CHARACTERS = 32_767
_EXACT_INTEGERS = 10**15
_XLSX_OPTIONS = {
    "constant_memory": True,
    "use_zip64": True,
    "strings_to_formulas": False,
    "strings_to_urls": False,
}
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
}


class Writer(Protocol):
    """An open table that takes rows."""

    def write(self, rows: CellRows) -> None: ...


def output_path(
    path: str | os.PathLike[str],
    *,
    overwrite: bool,
    inputs: Iterable[object] = (),
    also: Sequence[str] = (),
) -> Path:
    """`path` with `~` expanded, unless it cannot be written or writing it would harm a file.

    `inputs` are the files and data folders being read. What is no path, such as a DataFrame or
    None, is passed over. `also` has the endings that are allowed beside those of tables.
    """
    if is_url(path):
        raise PairtuneError(
            "--output is an address, and only `predict --file` writes to those. Name a file on "
            "this machine."
        )
    path = expand(path)
    with writing(path):
        # A link is replaced, not followed, so only the folder is resolved.
        place = Path(os.path.realpath(path.parent), path.name)
        if place.is_dir():
            raise PairtuneError(f"--output {path} is a folder. Name a file, such as out.csv.")
        require_format(path, also)
        for source in inputs:
            harm = _harm(place, expand(source)) if isinstance(source, str | os.PathLike) else None
            if harm:
                raise PairtuneError(f"--output {path} {harm}. Choose another name or folder.")
        if place.exists() and not overwrite:
            raise PairtuneError(f"{path} exists. Choose another --output, or pass --overwrite.")
        if place.exists() and not os.access(place, os.W_OK):
            raise PairtuneError(f"--output {path} is read-only. Choose another name.")
        folder = next(parent for parent in place.parents if parent.exists())
        if not folder.is_dir():
            raise PairtuneError(f"--output {path} cannot be made, since {folder} is a file.")
        tempfile.NamedTemporaryFile(prefix=f".{path.name}.", suffix=PARTIAL, dir=folder).close()
    return path


def require_format(path: str | Path, also: Sequence[str] = ()) -> None:
    """Refuse a name that ends neither like a table nor with one of `also`."""
    if Path(path).suffix.lower() not in (*_SUFFIXES, *also):
        raise PairtuneError(
            f"--output {path} does not say which format to write. "
            f"End its name with one of {', '.join([*_SUFFIXES, *also])}."
        )


def _harm(output: Path, source: Path) -> str | None:
    """What writing `output` would do to a file or a data folder that is being read."""
    if not os.path.isdir(source):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        return "is the file being read" if _same(output, source) else None
    data = list(filter(is_data, list_folder(source)))
    for file in data:
        if _same(output, source / file):
            return f"is {file} of the data in {source}"
    if not is_data(output.name):
        return None
    # A file in a subfolder such as train/ is a part of that split.
    for entry in (output, output.parent):
        split = split_named(entry.name)
        if split and _same(entry.parent, source):
            return f"would later be taken for the {split} split of {source}"
    if _same(output.parent, source) and len(data) == 1 and not split_named(data[0]):
        return f"would leave it unclear which file in {source} is the data"
    return None


def _same(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False


@contextmanager
def open_writer(
    path: Path | None, columns: Sequence[str], separator: str = ",", *, for_excel: bool = True
) -> Iterator[Writer]:
    """A table in the format that `path` ends with, or CSV on stdout for None.

    The file appears, or replaces an earlier one, only when the block ends without an error.
    `separator` is that of a .csv file. Unless it is `for_excel`, it never gets a BOM.
    """
    if path is None:
        text = _Delimited(None, columns, ",")
        yield text
        text.finish()
        return
    path = output_path(path, overwrite=True)
    suffix = path.suffix.lower()
    with replacing(path) as partial, partial.open("w+b") as file:
        if suffix == ".jsonl":
            yield _JsonLines(file, columns)
        elif suffix == ".xlsx":
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
                book = _Workbook(file, columns, scratch)
                yield book
                book.finish()
        else:
            text = _Delimited(file, columns, "\t" if suffix == ".tsv" else separator, for_excel)
            yield text
            text.finish()


def distinct(names: Sequence[str]) -> list[str]:
    """The names, with _2, _3... added to repeats, so that they can be an object's keys."""
    taken, result = set(names), dict[str, None]()
    for name in names:
        free, number = name, 1
        while free in result or (number > 1 and free in taken):
            number += 1
            free = f"{name}_{number}"
        result[free] = None
    return list(result)


def plain(cell: Any) -> Any:
    """A cell as JSON can hold it."""
    if cell is None or isinstance(cell, str | int):
        return cell
    if isinstance(cell, float):
        if math.isnan(cell):
            return None
        return cell if math.isfinite(cell) else str(cell)
    if isinstance(cell, dict):
        return {str(key): plain(item) for key, item in cell.items()}
    if isinstance(cell, list | tuple):
        return [plain(item) for item in cell]
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    if type(cell).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return plain(cell.tolist()) if hasattr(cell, "tolist") else str(cell)


def flat(cell: Any) -> Any:
    """A cell as a grid can hold it: lists and objects become their JSON."""
    value = plain(cell)
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


class _Delimited:
    """Writes CSV or TSV. These have no types, so only an apostrophe can mark a cell as text."""

    def __init__(
        self, file: BinaryIO | None, columns: Sequence[str], separator: str, for_excel: bool = False
    ) -> None:
        self._file, self._separator = file, separator
        self._escaped = 0
        self._may_need_bom = for_excel
        self.write([columns])

    def write(self, rows: CellRows) -> None:
        lines: list[str] = []
        # csv quotes the characters of its own line end, which must therefore have both.
        sink = SimpleNamespace(write=lambda line: lines.append(line.removesuffix("\r\n") + "\n"))
        csv.writer(sink, delimiter=self._separator, lineterminator="\r\n").writerows(
            map(self._cell, row) for row in rows
        )
        text = "".join(lines)
        if self._file is None:
            if text:
                show_data(text)
            return
        if self._may_need_bom and not text.isascii():
            # Excel reads UTF-8 only after a BOM. Other readers trip on one, so ASCII goes without.
            self._may_need_bom = False
            _prepend(self._file, codecs.BOM_UTF8)
        self._file.write(_utf8(text))

    def _cell(self, cell: Any) -> Any:
        value = flat(cell)
        if not isinstance(value, str):
            return value
        text = escaped(value)
        if text != value:
            self._escaped += 1
        return text

    def finish(self) -> None:
        if self._escaped:
            logger.info(
                f"Put an apostrophe before {count(self._escaped, 'cell')} that a spreadsheet "
                "could take for a formula. A .jsonl or .xlsx --output keeps every text exact."
            )


def _prepend(file: BinaryIO, start: bytes, block: int = 1 << 20) -> None:
    """Put bytes at the start of an open file, by moving the rest up a block at a time."""
    size = file.tell()
    for offset in reversed(range(0, size, block)):
        file.seek(offset)
        moved = file.read(min(block, size - offset))
        file.seek(offset + len(start))
        file.write(moved)
    file.seek(0)
    file.write(start)
    file.seek(size + len(start))


class _JsonLines:
    """Writes an object on each line."""

    def __init__(self, file: BinaryIO, columns: Sequence[str]) -> None:
        self._file, self._keys = file, distinct(columns)

    def write(self, rows: CellRows) -> None:
        encode = json.JSONEncoder(ensure_ascii=False).encode
        text = "".join(
            encode(dict(zip(self._keys, map(plain, row), strict=True))) + "\n" for row in rows
        )
        # JSON allows these inside a string, but many readers end a line at them.
        for character in "\x85\u2028\u2029":
            text = text.replace(character, f"\\u{ord(character):04x}")
        self._file.write(_utf8(text))


class _Workbook:
    """Writes xlsx in constant memory, and starts a new sheet when one is full."""

    def __init__(self, file: BinaryIO, columns: Sequence[str], scratch: str) -> None:
        import xlsxwriter

        if len(columns) > _SHEET_COLUMNS:
            raise PairtuneError(
                f"A sheet holds {_SHEET_COLUMNS:,} columns, and this table has {len(columns):,}. "
                "Choose a .csv or .jsonl --output."
            )
        self._book = xlsxwriter.Workbook(file, {**_XLSX_OPTIONS, "tmpdir": scratch})
        style = self._book.add_format
        self._dates = {kind: style({"num_format": text}) for kind, text in _DATE_FORMATS.items()}
        self._stays_text = style({"quote_prefix": True})  # Even when someone edits the cell.
        self._columns, self._cut = columns, 0
        self._start_sheet()

    def _start_sheet(self) -> None:
        self._sheet, self._rows = self._book.add_worksheet(), 0
        self._sheet.freeze_panes(1, 0)
        self.write([self._columns])

    def write(self, rows: CellRows) -> None:
        for row in rows:
            if self._rows == _SHEET_ROWS:
                self._start_sheet()
            for column, cell in enumerate(row):
                self._sheet.write(self._rows, column, *self._styled(cell))
            self._rows += 1

    def _styled(self, cell: Any) -> tuple[Any, Any]:
        """The value and its style. What Excel would change becomes text: a long id, an old date."""
        dated = type(cell) in self._dates and getattr(cell, "tzinfo", None) is None
        if dated and getattr(cell, "year", 1901) > 1900:
            return cell, self._dates[type(cell)]
        if isinstance(cell, Decimal) and cell.is_finite() and Decimal(str(float(cell))) == cell:
            return cell, None
        value = flat(cell)
        if isinstance(value, int) and abs(value) >= _EXACT_INTEGERS:
            value = str(value)
        if not isinstance(value, str):
            return value, None
        units = value.encode("utf-16-le", "backslashreplace")  # Excel counts an emoji as two.
        if len(units) > 2 * _CELL_CHARACTERS:
            self._cut += 1
        text = units[: 2 * _CELL_CHARACTERS].decode("utf-16-le", "ignore")
        return text, self._stays_text if starts_a_formula(text) else None

    def finish(self) -> None:
        from xlsxwriter.exceptions import FileCreateError

        try:
            self._book.close()
        except FileCreateError as error:
            raise error.args[0] from None  # The OSError, which `replacing` explains.
        if self._cut:
            logger.warning(
                f"Cut {count(self._cut, 'cell')} to the {_CELL_CHARACTERS:,} characters that xlsx "
                "allows. A .jsonl or .csv --output keeps them whole."
            )
        sheets = len(self._book.worksheets())
        if sheets > 1:
            logger.warning(
                f"A sheet holds {_SHEET_ROWS:,} rows, so the table runs over {sheets} sheets."
            )
