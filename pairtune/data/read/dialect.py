"""Guessing a text file's separator, and whether its quotes are quoting or text."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from pairtune.data.limits import MAX_COLUMNS
from pairtune.data.read.header import TITLE_ROWS, names_columns
from pairtune.data.read.profile import Shape
from pairtune.data.read.records import Dialect, Kind, Record
from pairtune.data.read.settings import Reading

NO_SEPARATOR = "\x1f"
"""For a file of one column."""
# The less often a character occurs in prose, the more it means when every line has it.
_WEIGHT = {"\t": 0.35, ";": 0.04, "|": 0.03, ",": 0.0}


def find_dialect(sample: list[str], separator: str | None, options: Reading) -> Dialect:
    """`sample` is the file's first lines."""
    dialect = Dialect(separator or _find_separator(sample, options))
    records = _filled(dialect.records(sample))
    if any('\\"' in line for line in sample):
        escaped = replace(dialect, backslashes=True)
        others = _filled(escaped.records(sample))
        if _strays(others) < _strays(records) / 2:
            dialect, records = escaped, others
    if _is_spaced(records):
        dialect = replace(dialect, spaced=True)
        records = _filled(dialect.records(sample))

    # Rows on one line cannot have swallowed others, so they show what a row is.
    rows = [cells for _, cells, lines, _ in records if len(lines) == 1 and len(cells) > 1]
    header = next((cells for cells in rows[:TITLE_ROWS] if names_columns(cells, options)), None)
    if not rows:
        alone = [dialect.split_alone(line)[0] for line in sample if line.strip()]
        even = len(set(map(len, alone))) == 1
        rows = alone if even else [cells for _, cells, _, _ in records]
    width = len(header) if header else _commonest(map(len, rows))
    rows = [cells for cells in rows if len(cells) >= width]
    while width > 1 and not any(cells[width - 1].strip() for cells in rows):
        width -= 1
    shape = Shape(rows[1:], width) if width <= MAX_COLUMNS else None
    return replace(dialect, width=width, shape=shape)


def _filled(records: Iterable[Record]) -> list[Record]:
    return [record for record in records if any(map(str.strip, record[1]))]


def _strays(records: list[Record]) -> int:
    return sum(kind is Kind.STRAY for *_, kind in records)


def _commonest(widths: Iterable[int]) -> int:
    return max(Counter(widths).items(), key=lambda item: item[1], default=(1, 0))[0]


def _is_spaced(records: list[Record]) -> bool:
    cells = [cell for _, cells, _, _ in records for cell in cells[1:20] if cell]
    return bool(cells) and sum(cell.startswith(" ") for cell in cells) >= 0.9 * len(cells)


def _find_separator(sample: list[str], options: Reading) -> str:
    sample = sample[:200]
    present = [mark for mark in _WEIGHT if any(mark in line for line in sample)]
    read = {mark: _filled(Dialect(mark).records(sample)) for mark in [*present, NO_SEPARATOR]}
    headers = [
        (mark == NO_SEPARATOR, line, -len(cells), mark)
        for mark, records in read.items()
        for line, cells, _, _ in records[: 1 if mark == NO_SEPARATOR else TITLE_ROWS]
        if (len(cells) > 1 or mark == NO_SEPARATOR) and names_columns(cells, options)
    ]
    scores = {mark: _score(mark, read[mark], sample) for mark in present}
    best = max(scores, key=scores.__getitem__, default=NO_SEPARATOR)
    if headers:
        mark = min(headers)[-1]
        # One known word above even rows is a title; two in one row of prose are chance.
        if scores.get(mark, 0) >= 0.5 or scores.get(best, 0) < 0.95:
            return mark
    return best if scores.get(best, 0) > (0.85 if options.single_text else 0.3) else NO_SEPARATOR


def _score(mark: str, records: list[Record], sample: list[str]) -> float:
    """About 1 if the mark cuts the lines into even rows."""
    if not records:
        return 0
    widths = [len(cells) for _, cells, _, _ in records]
    titles = next((at for at, width in enumerate(widths[:5]) if width > 1), 0)
    widths = widths[titles:]
    width = _commonest(width for width in widths if width > 1)
    if width == 1 and mark != "\t":
        return 0
    even = widths.count(width) / (len(widths) + titles / 2) if width > 1 else 0
    if mark == "\t":
        lines = [line for line in sample if line.strip()]
        even = max(even, sum(mark in line for line in lines) / len(lines) - 0.2)
    # Cutting through quoted cells leaves their quotes stray, and prose has a space after a comma.
    doubts = 0.5 * _strays(records) / len(records) + 0.2 * _is_spaced(records)
    wrapped = sum(f'"{mark}' in lines[-1] or f'{mark}"' in lines[0] for _, _, lines, _ in records)
    return even + _WEIGHT[mark] + 0.05 * (width > 2) + 0.1 * wrapped / len(records) - doubts


def uses_quoting(dialect: Dialect, lines: Iterable[str], sibling: bool | None) -> bool | None:
    """Whether quotes wrap cells, or None if no cell starts with one.

    The scan ends at the first row that makes sense only with quoting, else at the file's end.
    """
    mark, tabs = dialect.separator, dialect.separator == "\t"
    opens = re.compile(rf'(?:^|{re.escape(mark)}) *"')
    rows = wrapped = doubled = needless = stray = torn = bare = 0
    for _, cells, raw, kind in dialect.records(lines):
        rows += bool(cells)
        if '"' not in raw[0]:
            continue
        plain = dialect.split_plain(raw[0])
        if kind is Kind.ENDLESS:
            return True
        if kind is not Kind.SOUND:
            stray += 1
        elif not opens.search(raw[0]):
            bare += 1
        elif len(raw) > 1:
            return True
        elif len(plain) != len(cells):
            if dialect.fills(cells) or not dialect.is_row(plain):
                return True
            # Either two stray quotes or a quoted separator in a row that lacks a cell.
            stray += tabs
            torn += 1
        else:
            inner = [cell.strip()[1:-1] for cell in plain if cell.lstrip().startswith('"')]
            wrapped += 1
            doubled += any('""' in cell or not cell for cell in inner)
            # Excel wraps a cell with a comma even between tabs.
            needless += any(not re.search('[",;]', cell) for cell in inner)
    if not (wrapped or stray or torn):
        return None
    against = stray + bare
    if wrapped >= 0.9 * rows and wrapped > against or doubled > against:
        return True
    if against:
        return not tabs and wrapped > against
    return sibling if sibling is not None and not torn else not (tabs and needless)
