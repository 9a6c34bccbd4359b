"""Rows of cells: what every format is read into, before any column has a meaning."""

import datetime
import math
from collections.abc import Generator
from dataclasses import dataclass, field
from typing import Any

Row = tuple[int, list[Any]]
"""Where the row starts in its file, counted from 1, and its cells."""

ABSENT: Any = type("Absent", (), {})()
"""The cell for a key that one JSON record lacks, which is not the same as a null."""

SAMPLE_ROWS = 1_000
"""How many rows the guesses about separator, header and columns look at."""


@dataclass(frozen=True)
class Habits:
    """How a text file was written. It settles what a short sibling file leaves open."""

    encoding: str | None = None
    quoting: bool | None = None


@dataclass
class Table:
    source: str
    form: str
    """The format in a few words, for the user."""
    rows: Generator[Row, None, None]
    names: list[str] | None = None
    """None where the names, if there are any, are among the rows."""
    unit: str = "row"
    separator: str | None = None
    """Set for delimited text, the one format in which a stray character shifts cells."""
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """For columns that store classes as numbers, the names that the numbers stand for."""
    habits: Habits = Habits()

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
    return isinstance(cell, list | dict | tuple | set) or getattr(cell, "ndim", 0) > 0


def shown(text: str, limit: int = 40) -> str:
    """A cell or a name, short and safe to put in a message."""
    return repr(text if len(text) <= limit else text[: limit - 3] + "...")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass
class Lines:
    """Where something happened in a file, kept in constant memory."""

    first: list[int] = field(default_factory=list)
    count: int = 0

    def add(self, line: int) -> None:
        self.count += 1
        if len(self.first) < 5:
            self.first.append(line)

    def __bool__(self) -> bool:
        return self.count > 0

    def listed(self, unit: str = "line") -> str:
        more = f" and {self.count - len(self.first):,} more" if self.count > len(self.first) else ""
        return f"{unit}{'' if self.count == 1 else 's'} {', '.join(map(str, self.first))}{more}"
