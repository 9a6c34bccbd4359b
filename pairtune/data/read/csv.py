"""CSV, TSV and their kin: standard CSV first, and stray quotes where that does not hold."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from typing import Literal

from pairtune.data.limits import MAX_CELL_CHARS, too_long
from pairtune.data.read.header import TITLE_ROWS, names_columns
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import Habits, Lines, Row, Table
from pairtune.data.read.text import File
from pairtune.utils.errors import PairtuneError

_SPELLED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_ONE_COLUMN = "\x1f"
# The less often a character occurs in prose, the more it means when every row has it.
_WEIGHT = {"\t": 0.35, ";": 0.04, "|": 0.03, ",": 0.0}
_SAMPLE_RECORDS = 300
_NUMBER, _WORD = r"(?i) *+([-+\d.,e]*|n/?an?|null|none) *", r" *+[!-~]* *"

Kind = Literal["sound", "stray", "doubtful", "endless"]
"""stray: a line with a quote that opens a cell and does not close it. doubtful: lines that are
one well-quoted row, but would also be a row each. endless: a quoted cell past the limit."""
Record = tuple[int, list[str], list[str], Kind]
"""The first line's number, the cells, the lines as they are in the file, and their kind."""


def delimited_table(file: File) -> Table:
    given, quotes = file.options.separator, file.options.quotes
    mark = given and _SPELLED.get(given.lower(), given)
    if mark is not None and (len(mark) != 1 or mark in '"\r\n'):
        raise PairtuneError(
            f"--separator is {given!r}, but it must be one character other than a quote, or `tab`."
        )
    hint = re.match(r'"?sep=(.)"?[,;\t ]*[\r\n]', file.head, re.IGNORECASE)

    def lines() -> Iterator[str]:
        return chain("\n", islice(file.lines(), 1, None)) if hint else file.lines()

    mark = mark or (hint[1] if hint else _find_separator(lines, file.options))
    dialect = _settle(_Dialect(lines, mark), file.options)
    quoting: bool | None = quotes == "quoting"
    if quotes == "auto":
        quoting = _uses_quoting(dialect, file.sibling.quoting)
        if quoting is False:
            file.notes.append(
                f"{file.source}: quotes are read as text. If they wrap cells: --quotes quoting"
            )
    names = {mark: f"{name}-separated" for name, mark in _SPELLED.items() if name.isalpha()}
    form = (names | {_ONE_COLUMN: "one column"}).get(dialect.mark, f"{dialect.mark!r}-separated")
    form += f", {file.encoding}" + (", quoted cells" if quoting else "")
    plain = ((number, dialect.split_plain(line)) for number, line in enumerate(lines(), 1))
    rows, habits = _quoted_rows(file, dialect) if quoting else plain, Habits(file.encoding, quoting)
    return Table(file.source, form, rows, unit="line", separator=dialect.mark, habits=habits)


@dataclass(frozen=True)
class _Dialect:
    lines: Callable[[], Iterator[str]]
    mark: str
    spaced: bool = False
    """Whether a space follows each separator."""
    backslashes: bool = False
    """Whether a quote inside quotes is written \\" and not doubled."""
    width: int = 0
    """The cells in a row; 0 while that is not known."""
    rows: Sequence[list[str]] = ()

    @cached_property
    def narrow(self) -> dict[int, str]:
        """The columns of numbers or single words, such as ids and labels, and their patterns."""
        kinds = [_WORD] * (len(self.rows) > 2) + [_NUMBER] * bool(self.rows)
        fit = ((at, kind) for at in range(min(self.width, 50)) for kind in kinds)
        return {at: k for at, k in fit if all(re.fullmatch(k, row[at]) for row in self.rows)}

    @cached_property
    def sample(self) -> list[Record]:
        """The first records that hold anything."""
        found, size = [], 0
        for record in self.records():
            found += [record] if any(map(str.strip, record[1])) else []
            if len(found) == _SAMPLE_RECORDS or (size := size + sum(map(len, record[2]))) > 2**21:
                break
        return found

    @cached_property
    def strays(self) -> int:
        return sum(kind == "stray" for *_, kind in self.sample)

    @property
    def looks_spaced(self) -> bool:
        cells = [cell for _, cells, _, _ in self.sample for cell in cells[1:20] if cell]
        return bool(cells) and sum(cell.startswith(" ") for cell in cells) >= 0.9 * len(cells)

    def split_plain(self, line: str) -> list[str]:
        return line.rstrip("\r\n").split(self.mark)

    def split_alone(self, line: str) -> tuple[list[str], bool]:
        """One line's cells, unwrapping only those that are well quoted; and whether all were."""
        mark = re.escape(self.mark)
        cell = rf'(?: *+("(?:[^"]++|"")*+") *|([^{mark}]*+)){mark}'
        found = re.findall(cell, line.rstrip("\r\n") + self.mark)
        sound = not any(plain.lstrip().startswith('"') for _, plain in found)
        return [plain or wrapped[1:-1].replace('""', '"') for wrapped, plain in found], sound

    def fills(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not "".join(cells[self.width :]).strip()

    def is_row(self, cells: list[str]) -> bool:
        """Whether these cells are a row, and not prose that happens to hold separators."""
        tabs = self.mark == "\t"
        if self.width < 2 or not (len(cells) >= self.width if tabs else self.fills(cells)):
            return False
        if self.narrow:
            return all(re.fullmatch(kind, cells[at]) for at, kind in self.narrow.items())
        return tabs or self.spaced or not any(cell.startswith(" ") for cell in cells[1:])

    def share_of_rows(self, lines: list[str]) -> float:
        lines = [line for line in lines[:30] if line.strip()]
        wide = (line for line in lines if line.count(self.mark) >= self.width - 1 > 0)
        return sum(self.is_row(self.split_alone(line)[0]) for line in wide) / len(lines)

    def records(self) -> Iterator[Record]:
        """Standard CSV, but for lines whose quotes fail to parse or merge rows unevenly."""
        # The limit is global, so it is only ever raised.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARS))
        source, number = self.lines(), 1
        if self.backslashes:
            unescaped = {'\\"': '""', "\\\\": "\\"}
            source = (re.sub(r'\\["\\]', lambda m: unescaped[m[0]], line) for line in source)
        taken: list[str] = []

        def feed() -> Iterator[str]:
            size = 0
            yield from taken[:]
            for line in source:
                size = size + len(line) if taken else 0
                taken.append(line)
                if size > MAX_CELL_CHARS:
                    raise csv.Error
                yield line

        reader = partial(csv.reader, delimiter=self.mark, skipinitialspace=self.spaced, strict=True)
        while True:
            try:
                for cells in reader(feed()):
                    kind: Kind = "sound"
                    if len(taken) > 1:
                        share = self.share_of_rows(taken)
                        if share > 0.5 and not self.fills(cells):
                            break
                        kind = "doubtful" if share > 0.6 else kind
                    elif len(cells) > self.width > 0 and ' "' in taken[0]:
                        alone, sound = self.split_alone(taken[0])
                        cells = alone if sound and self.fills(alone) else cells
                    yield number, cells, taken[:], kind
                    number += len(taken)
                    taken.clear()
                else:
                    return
            except csv.Error:
                if sum(map(len, taken)) > MAX_CELL_CHARS and self.share_of_rows(taken) <= 0.5:
                    yield number, [], taken, "endless"
                    return
            # The line that showed the quote to be stray may itself start a sound row. Reading
            # only that one again keeps the time linear.
            again = taken[1:][-1:]
            for line in taken[: len(taken) - len(again)]:
                cells, sound = self.split_alone(line)
                yield number, cells, [line], "sound" if sound else "stray"
                number += 1
            taken[:] = again

    @cached_property
    def standard(self) -> bool:
        """Whether the sample is as a CSV writer leaves it: even, with no quote in the open."""
        mark = re.escape(self.mark)
        row = re.compile(rf'(?:(?:"(?:[^"]++|"")*+"|[^"{mark}]*+)(?:{mark}|[\r\n]*\Z))++')
        widths = {len(cells) for _, cells, _, _ in self.sample}
        quoted = (text for *_, raw, _ in self.sample if '"' in (text := "".join(raw)))
        return len(widths) == 1 < max(widths) and all(map(row.fullmatch, quoted))

    @cached_property
    def score(self) -> float:
        """About 1 if the mark cuts the records into even rows."""
        widths = [len(cells) for _, cells, _, _ in self.sample]
        wide, count = Counter(width for width in widths if width > 1), len(widths)
        if not wide:
            return 0
        titles = next((at for at, width in enumerate(widths[:5]) if width > 1), 0)
        width, rows = wide.most_common(1)[0]
        even = max(rows / (count - titles / 2), (self.mark == "\t") * wide.total() / count - 0.2)
        # Cutting through quoted cells leaves stray quotes, and prose has a space after a comma.
        doubts = 0.5 * self.strays / count + 0.2 * self.looks_spaced
        wraps = sum(f'"{self.mark}' in r[-1] or f'{self.mark}"' in r[0] for *_, r, _ in self.sample)
        return even + _WEIGHT.get(self.mark, 0) + 0.05 * (width > 2) + 0.1 * wraps / count - doubts


def _header(dialect: _Dialect, options: Reading) -> Record | None:
    alone = dialect.mark == _ONE_COLUMN
    for record in dialect.sample[: 1 if alone else TITLE_ROWS]:
        cells = record[1]
        if (alone or len(cells) > 1) and names_columns(cells[:50] + cells[50:][-50:], options):
            return record
    return None


def _find_separator(lines: Callable[[], Iterator[str]], options: Reading) -> str:
    tried = [_Dialect(lines, mark) for mark in _WEIGHT]
    if not any(each.standard or _header(each, options) for each in tried):
        # Any other character must cut every row alike, and be rare in prose or set off names.
        first = next((line for line in lines() if line.strip()), "")[:200]
        others = (_Dialect(lines, mark) for mark in sorted({*re.findall(r'[^\w"\r\n]', first)}))
        named = [each for each in others if names_columns(each.split_alone(first)[0], options)]
        tried += [each for each in [*named, _Dialect(lines, "~")] if each.standard]
    best = max([each for each in tried if each.standard] or tried, key=lambda each: each.score)
    headers = [
        (each.mark == _ONE_COLUMN, top[0], -len(top[1]), each.mark, each.score)
        for each in [*tried, _Dialect(lines, _ONE_COLUMN)]
        if (top := _header(each, options))
    ]
    # One known word above even rows is a title; two in one row of prose are chance.
    if headers and (min(headers)[-1] >= 0.5 or best.score < 0.95):
        return min(headers)[-2]
    return best.mark if best.score > (0.85 if options.single_text else 0.3) else _ONE_COLUMN


def _settle(dialect: _Dialect, options: Reading) -> _Dialect:
    """The dialect with the habits and the width that its sample shows."""
    escaped = replace(dialect, backslashes=True)
    if dialect.strays and escaped.strays < dialect.strays / 2:
        dialect = escaped
    if dialect.looks_spaced:
        dialect = replace(dialect, spaced=True)

    # Rows on one line cannot have swallowed others, so they show best how wide a row is.
    rows = [cells for _, cells, _, _ in dialect.sample]
    sure = [cells for _, cells, raw, _ in dialect.sample if len(raw) == 1 < len(cells)]
    alone = [dialect.split_alone(line)[0] for *_, raw, _ in dialect.sample[:2] for line in raw[:30]]
    sure = sure or (alone if len(set(map(len, alone))) == 1 else rows)
    top = _header(dialect, options)
    width = len(top[1]) if top else Counter(map(len, sure or [[]])).most_common(1)[0][0]
    rows = [cells for cells in rows if len(cells) >= width]
    while rows and width > 1 and not any(cells[width - 1].strip() for cells in rows):
        width -= 1
    return replace(dialect, width=width, rows=rows[1:])


def _uses_quoting(dialect: _Dialect, sibling: bool | None) -> bool | None:
    """Whether quotes wrap cells, or None if no cell starts with one.

    The scan ends at the first row that makes sense only with quoting, else at the file's end.
    """
    if not any('"' in line for line in dialect.lines()):
        return None
    mark, tabs = re.escape(dialect.mark), dialect.mark == "\t"
    rows = wrapped = proofs = needless = stray = merged = torn = bare = 0
    for _, cells, raw, kind in dialect.records():
        rows += bool(cells)
        if '"' not in raw[0]:
            continue
        plain = dialect.split_plain(raw[0])
        if kind == "stray":
            stray += 1
        elif kind == "doubtful":
            proofs += bool(re.search(f'""|"{mark}"', "".join(raw)))
            merged += 1
        elif kind == "endless" or len(raw) > 1:
            return True
        elif not re.search(rf'(?:^|{mark}) *"', raw[0]):
            bare += 1
        elif len(plain) != len(cells):
            if dialect.fills(cells) or not dialect.is_row(plain):
                return True
            # Either two stray quotes or a quoted separator in a row that lacks a cell.
            stray, torn = stray + tabs, torn + 1
        else:
            inner = [cell.strip()[1:-1] for cell in plain if cell.lstrip().startswith('"')]
            wrapped += 1
            proofs += any('""' in cell or not cell for cell in inner)
            # Excel wraps a cell with a comma even between tabs.
            needless += any(not re.search('[",;\r]', cell) for cell in inner)
    against = stray + bare
    if not (wrapped or stray or merged or torn):
        return None
    # Strays do not pair up neatly time after time.
    if proofs > against or (merged > 2 and not against) or wrapped >= max(0.9 * rows, against + 1):
        return True
    if against or merged:
        return not tabs and wrapped > against + merged
    return sibling if sibling is not None and not torn else not (tabs and needless)


def _quoted_rows(file: File, dialect: _Dialect) -> Generator[Row, None, None]:
    source, notes, strays, spanning, doubt = file.source, file.notes, Lines(), Lines(), ""
    for line, cells, raw, kind in dialect.records():
        if kind == "endless":
            raise too_long(f"{source}, line {line}", "the quoted cell")
        if kind == "stray":
            if raw[0][-1:] not in "\r\n" and cells[-1][:1] == '"' and cells[-1].count('"') % 2:
                raise PairtuneError(
                    f"{source}, line {line}: the file ends inside a quoted cell, so it may be cut "
                    "short. Save or download it again, or mend the row."
                )
            strays.add(line)
        elif kind == "doubtful" and file.options.quotes == "auto" and not doubt:
            doubt = (
                f"{source}, line {line}: a quote opens here and closes on line "
                f"{line + len(raw) - 1}, which makes one row of {len(raw):,} lines that look like "
                "rows. If the quotes are stray, remove them, or pass --quotes text if no quote in "
                "the file wraps a cell. If this is one row, pass --quotes quoting."
            )
            notes.append(f"Warning: {doubt}")
        elif len(raw) > 1:
            spanning.add(line)
        # A file with a stray quote is no writer's, so its doubtful rows cannot be trusted.
        if doubt and strays:
            raise PairtuneError(doubt)
        yield line, cells
    if strays:
        notes.append(f"Warning: {source}: kept a stray quote as text on {strays.listed()}.")
    if spanning:
        notes.append(f"{source}: a quoted text runs over several lines from {spanning.listed()}.")
