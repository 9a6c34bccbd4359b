"""Splitting lines into cells, so that a stray quote never swallows the rows after it."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from pairtune.data.limits import MAX_CELL_CHARS
from pairtune.data.read.profile import Shape


class Kind(Enum):
    SOUND = auto()
    STRAY = auto()
    """One line, with a quote that opens a cell and does not close it."""
    DOUBTFUL = auto()
    """Lines that are one well-quoted row, but would also be a row each."""
    ENDLESS = auto()
    """A quoted cell that goes on past the limit, and does not look like swallowed rows."""


Record = tuple[int, list[str], list[str], Kind]
"""The first line's number, the cells, the lines as they are in the file, and the verdict."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    spaced: bool = False
    """Whether a space follows each separator."""
    backslashes: bool = False
    """Whether a quote inside quotes is written \\" and not doubled."""
    width: int = 0
    """The cells in a row; 0 while that is not known."""
    shape: Shape | None = None

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        mark = re.escape(self.separator)
        return re.compile(rf' *+"((?:[^"]++|"")*+)" *+(?={mark}|\Z)|([^{mark}]*+)')

    def split_plain(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.separator)

    def split_alone(self, line: str) -> tuple[list[str], bool]:
        """One line's cells, unwrapping only those that are well quoted; and whether all were."""
        line, cells, at, sound = line.rstrip("\r\n"), [], 0, True
        while at <= len(line) and (match := self._cell.match(line, at)):
            wrapped, plain = match.groups()
            cells.append(plain if wrapped is None else wrapped.replace('""', '"'))
            sound = sound and not (plain or "").lstrip().startswith('"')
            at = match.end() + 1
        return cells, sound

    def fills(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not "".join(cells[self.width :]).strip()

    def is_row(self, cells: list[str]) -> bool:
        """Whether these cells are a row, and not prose that happens to hold separators."""
        if self.width < 2:
            return False
        if self.separator == "\t":
            return len(cells) >= self.width
        if not self.fills(cells):
            return False
        if self.shape and self.shape.narrow:
            return self.shape.fits(cells)
        return self.spaced or not any(cell.startswith(" ") for cell in cells[1:])

    def are_rows(self, lines: list[str]) -> bool:
        cells = [self.split_alone(line)[0] for line in lines[:200] if line.strip()]
        rows = sum(map(self.is_row, cells))
        # Prose seldom has just the right number of separators on line after line.
        even = len(cells) > 3 and self.width > 2 and all(map(self.fills, cells))
        return even or rows > 2 or rows == 2 >= len(cells) - 1

    def records(self, lines: Iterable[str]) -> Iterator[Record]:
        """Read with quotes as quoting."""
        # The limit is global, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
        source = iter(lines)
        if self.backslashes:
            source = (re.sub(r'\\(["\\])', _unescape, line) for line in source)
        taken: list[str] = []
        number = 1

        def feed() -> Iterator[str]:
            size = 0
            yield from taken[:]
            for line in source:
                size = size + len(line) if taken else 0
                taken.append(line)
                if size > MAX_CELL_CHARS:
                    raise csv.Error
                yield line

        while True:
            reader = csv.reader(
                feed(), delimiter=self.separator, skipinitialspace=self.spaced, strict=True
            )
            try:
                for cells in reader:
                    kind = Kind.SOUND
                    if len(taken) > 1 and self.are_rows(taken):
                        if not self.fills(cells):
                            break
                        kind = Kind.DOUBTFUL
                    elif len(cells) > self.width > 0 and len(taken) == 1 and ' "' in taken[0]:
                        alone, sound = self.split_alone(taken[0])
                        cells = alone if sound and self.fills(alone) else cells
                    yield number, cells, taken[:], kind
                    number += len(taken)
                    taken.clear()
                else:
                    return
            except csv.Error:
                if sum(map(len, taken)) > MAX_CELL_CHARS and not self.are_rows(taken):
                    yield number, [], taken, Kind.ENDLESS
                    return
            # The line that showed the quote to be stray may itself start a sound row. Reading
            # only that one again keeps the time linear.
            again = taken[1:][-1:]
            for line in taken[: len(taken) - len(again)]:
                cells, sound = self.split_alone(line)
                yield number, cells, [line], Kind.SOUND if sound else Kind.STRAY
                number += 1
            taken[:] = again


def _unescape(match: re.Match[str]) -> str:
    return '""' if match[1] == '"' else "\\"
