"""How one delimited file is cut into cells: standard CSV, and stray quotes where that fails."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pairtune.data.limits import MAX_CELL_CHARS

USUAL_SEPARATORS = "\t;|,"
"""From the rarest in prose to the commonest, and so from the surest down."""

_SAMPLE_RECORDS, _SAMPLE_CHARS = 300, 2**21
_NUMBER, _WORD = r"(?i) *+([-+\d.,e]*|n/?an?|null|none) *", r" *+[!-~]* *"
_UNESCAPED = {'\\"': '""', "\\\\": "\\"}

Soundness = Literal["sound", "stray", "doubtful", "endless"]
"""stray: a line with a quote that opens a cell and does not close it. doubtful: lines that are
one well-quoted row, but would also be a row each. endless: a quoted cell past the limit."""
Record = tuple[int, list[str], list[str], Soundness]
"""The first line's number, the cells, the lines as they are in the file, and their kind."""


@dataclass(frozen=True)
class Dialect:
    """A file's lines, with one way to cut them into cells."""

    lines: Callable[[], Iterator[str]]
    mark: str
    """The separator."""
    spaced: bool = False
    """Whether a space follows each separator."""
    backslashes: bool = False
    """Whether a quote inside quotes is written \\" and not doubled."""
    width: int = 0
    """The cells in a row; 0 while that is not known."""
    rows: Sequence[list[str]] = ()
    """Some rows that are known to be sound."""

    def split_plain(self, line: str) -> list[str]:
        """One line's cells, if quotes are text."""
        return line.rstrip("\r\n").split(self.mark)

    def split_alone(self, line: str) -> tuple[list[str], bool]:
        """One line's cells, unwrapping only those that are well quoted; and whether all were."""
        mark = re.escape(self.mark)
        cell = rf'(?: *+("(?:[^"]++|"")*+") *|([^{mark}]*+)){mark}'
        found = re.findall(cell, line.rstrip("\r\n") + self.mark)
        sound = not any(plain.lstrip().startswith('"') for _, plain in found)
        return [plain or wrapped[1:-1].replace('""', '"') for wrapped, plain in found], sound

    def fills(self, cells: list[str]) -> bool:
        """Whether there is a cell for each column, and nothing beyond."""
        return len(cells) >= self.width and not "".join(cells[self.width :]).strip()

    @cached_property
    def _narrow(self) -> dict[int, str]:
        """The columns of numbers or single words, such as ids and labels, and their patterns."""

        def all_fit(at: int, pattern: str) -> bool:
            return all(re.fullmatch(pattern, row[at]) for row in self.rows)

        patterns = {}
        for at in range(min(self.width, 50)):
            if self.rows and all_fit(at, _NUMBER):
                patterns[at] = _NUMBER
            elif len(self.rows) > 2 and all_fit(at, _WORD):
                patterns[at] = _WORD
        return patterns

    def is_row(self, cells: list[str]) -> bool:
        """Whether these cells are a row, and not prose that happens to hold separators."""
        tabs = self.mark == "\t"
        is_wide_enough = len(cells) >= self.width if tabs else self.fills(cells)
        if self.width < 2 or not is_wide_enough:
            return False
        if self._narrow:
            return all(re.fullmatch(pattern, cells[at]) for at, pattern in self._narrow.items())
        return tabs or self.spaced or not any(cell.startswith(" ") for cell in cells[1:])

    def _share_of_rows(self, lines: list[str]) -> float:
        """How many of these lines would each be a row."""
        lines = [line for line in lines[:30] if line.strip()]
        wide = (line for line in lines if line.count(self.mark) >= self.width - 1 > 0)
        return sum(self.is_row(self.split_alone(line)[0]) for line in wide) / len(lines)

    def records(self) -> Iterator[Record]:
        """Standard CSV, but for lines whose quotes fail to parse or merge rows unevenly."""
        # The limit is global, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
        source, number = self.lines(), 1
        if self.backslashes:
            source = (re.sub(r'\\["\\]', lambda m: _UNESCAPED[m[0]], line) for line in source)
        taken: list[str] = []  # The lines of the record that is being parsed.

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
            rows = csv.reader(
                feed(), delimiter=self.mark, skipinitialspace=self.spaced, strict=True
            )
            try:
                for cells in rows:
                    kind: Soundness = "sound"
                    if len(taken) > 1:
                        share = self._share_of_rows(taken)
                        if share > 0.5 and not self.fills(cells):
                            break
                        kind = "doubtful" if share > 0.6 else kind
                    elif len(cells) > self.width > 0 and ' "' in taken[0]:
                        # A space before an opening quote hides it from the csv module.
                        alone, sound = self.split_alone(taken[0])
                        cells = alone if sound and self.fills(alone) else cells
                    yield number, cells, taken[:], kind
                    number += len(taken)
                    taken.clear()
                else:
                    return
            except csv.Error:
                if sum(map(len, taken)) > MAX_CELL_CHARS and self._share_of_rows(taken) <= 0.5:
                    yield number, [], taken, "endless"
                    return
            # A stray quote swallowed these lines. The last, which showed it to be stray, may
            # itself start a sound row. Parsing only that one again keeps the time linear.
            swallowed = max(1, len(taken) - 1)
            for line in taken[:swallowed]:
                cells, sound = self.split_alone(line)
                yield number, cells, [line], "sound" if sound else "stray"
                number += 1
            del taken[:swallowed]

    @cached_property
    def sample(self) -> list[Record]:
        """The first records that hold anything."""
        found, size = [], 0
        for record in self.records():
            _, cells, raw, _ = record
            if any(map(str.strip, cells)):
                found.append(record)
            size += sum(map(len, raw))
            if len(found) == _SAMPLE_RECORDS or size > _SAMPLE_CHARS:
                break
        return found

    @cached_property
    def strays(self) -> int:
        """How many of the sample's lines have a stray quote."""
        return sum(kind == "stray" for *_, kind in self.sample)

    @property
    def looks_spaced(self) -> bool:
        """Whether a space follows nearly every separator."""
        cells = [cell for _, cells, _, _ in self.sample for cell in cells[1:20] if cell]
        return bool(cells) and sum(cell.startswith(" ") for cell in cells) >= 0.9 * len(cells)

    @cached_property
    def is_standard(self) -> bool:
        """Whether the sample is as a CSV writer leaves it: even, with no quote in the open."""
        mark = re.escape(self.mark)
        row = re.compile(rf'(?:(?:"(?:[^"]++|"")*+"|[^"{mark}]*+)(?:{mark}|[\r\n]*\Z))++')
        widths = {len(cells) for _, cells, _, _ in self.sample}
        texts = ("".join(raw) for _, _, raw, _ in self.sample)
        is_even = len(widths) == 1 and widths != {1}
        return is_even and all(row.fullmatch(text) for text in texts if '"' in text)

    @cached_property
    def usual_width(self) -> int:
        """The commonest number of cells in the sample's records that have several; else 1."""
        widths = [len(cells) for _, cells, _, _ in self.sample if len(cells) > 1]
        return Counter(widths or [1]).most_common(1)[0][0]

    @cached_property
    def evenness(self) -> float:
        """The share of the sample's records, below any titles, that are cut alike.

        Prose has no tabs, so a row with any number of them counts.
        """
        widths = [len(cells) for _, cells, _, _ in self.sample]
        titles = next((at for at, width in enumerate(widths[:5]) if width > 1), 0)
        if self.mark == "\t":
            alike = sum(width > 1 for width in widths)
        else:
            alike = widths.count(self.usual_width) if self.usual_width > 1 else 0
        return alike / max(len(widths) - titles / 2, 1)

    @property
    def parts_quoted_cells(self) -> bool:
        """Whether the separator stands right beside a quote, as it does between quoted cells."""
        texts = ("".join(raw) for _, _, raw, _ in self.sample)
        return any(f'"{self.mark}' in text or f'{self.mark}"' in text for text in texts)
