"""Rows of cells: what every format is read into, before any column has a meaning."""

import ast
import datetime
import json
import math
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

Source = Any
"""What is read: a path, "hf:...", a DataFrame, a `datasets` Dataset, or Pairs."""

Row = tuple[int, list[Any]]
"""Where the row starts in its file, counted from 1, and its cells."""

SAMPLE_ROWS = 1_000
"""How many rows the guesses about separator, header and columns look at."""

_PRINTED_LIST = re.compile(r"""\s*\[(\[*['"{]|\]\s*$)""")
_PRINTED_ITEM = re.compile(
    r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[\d.]++|\})(\s++(?=['"\d{-]))?""", re.DOTALL
)


class _Absent:
    """The cell for a key that one JSON record lacks, which is not the same as a null."""


ABSENT: Any = _Absent()


@dataclass
class Table:
    """An open file or frame. Its rows can be gone through once."""

    source: str
    """Its name in messages."""
    form: str
    """The format in a few words, for the user."""
    rows: Generator[Row, None, None]
    names: list[str] | None = None
    """None where the names, if there are any, are among the rows."""
    unit: str = "row"
    """What a row's number counts: "line" or "row"."""
    separator: str | None = None
    """Set for delimited text, the one format in which a stray character shifts cells."""
    encoding: str | None = None
    quoting: bool | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For columns that store classes as numbers, the names that the numbers stand for."""
    words_column: int | None = None
    """Set for CoNLL, where the format says which column has the words, and names are made up."""
    batches: Callable[[], Iterator[Any]] | None = None
    """For a format that stores types: gives the rows once more, as Arrow's record batches."""

    def where(self, line: int) -> str:
        return f"{self.source}, {self.unit} {line}"


def cell_text(cell: object) -> str:
    """A cell as its owner would see it, without the spaces around it."""
    if isinstance(cell, str):
        return cell.strip()
    if cell is None or cell is ABSENT:
        return ""
    if isinstance(cell, float):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
        return str(cell.date())
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "replace").strip()
    return str(cell)


def is_nested(cell: object) -> bool:
    """Whether a cell is a list, an array or an object, and not one value."""
    return isinstance(cell, list | dict | tuple | set) or getattr(cell, "ndim", 0) > 0


def parsed(cell: Any) -> Any:
    """A list or an object from its text, as JSON, Python or NumPy prints it; else the cell."""
    if hasattr(cell, "tolist"):
        return cell.tolist()
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    # NumPy puts no commas between items, and Python would join two strings into one.
    text = _PRINTED_ITEM.sub(lambda item: f"{item[1]}, " if item[2] else item[0], cell.strip())
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return cell


def as_list(cell: Any) -> list[Any] | None:
    """A cell's items, if it is a list or, as pandas saves one to CSV, a printed list of texts."""
    if isinstance(cell, str) and _PRINTED_LIST.match(cell):
        cell = parsed(cell)
    return list(cell) if is_nested(cell) and not isinstance(cell, dict) else None


def leaves(items: list[Any]) -> Iterator[Any]:
    """The items of a list and of the lists inside it. An object with a "text" is that text."""
    for item in items:
        if isinstance(item, dict):
            yield item.get("text", item)
        elif is_nested(item):
            yield from leaves(list(item))
        else:
            yield item


def shown(text: str, limit: int = 40) -> str:
    """A cell or a name, short and safe to put in a message."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


@dataclass
class Lines:
    """Where something happened in a file: the first few lines, and a count of all."""

    first: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, line: int) -> None:
        self.count += 1
        if len(self.first) < 5:
            self.first.append(line)

    def __bool__(self) -> bool:
        return self.count > 0

    def listed(self, unit: str = "line") -> str:
        """As in "lines 2, 3, 5, 8, 9 and 12 more"."""
        noun = unit if self.count == 1 else f"{unit}s"
        text = f"{noun} {', '.join(map(str, self.first))}"
        if self.count > len(self.first):
            text += f" and {self.count - len(self.first):,} more"
        return text
