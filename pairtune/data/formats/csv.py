"""CSV, TSV and their kin: finding the separator, and whether quotes wrap cells."""

import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain, islice

from pairtune.data.escaping import unescaped
from pairtune.data.formats.dialect import USUAL_SEPARATORS, Dialect, Record
from pairtune.data.formats.header import TITLE_ROWS, names_columns
from pairtune.data.formats.text import File
from pairtune.data.limits import too_long
from pairtune.data.profile import is_short
from pairtune.data.settings import Reading
from pairtune.data.table import Lines, Row, Table
from pairtune.utils.errors import PairtuneError

_NAMED = {"tab": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_ONE_COLUMN = "\x1f"
"""Stands in as the separator of a file that has none."""
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*[\r\n]', re.IGNORECASE)
_TREC_QRELS = re.compile(r"(\S+ Q?\d \S+ -?\d\r?\n)+")
"""Lines of a query's id, an unused field, a document's id and a grade."""


def delimited_table(file: File) -> Table:
    """Any text file as a table, if need be one of a single column."""
    file.ledger.use_flags("separator", "quotes")
    hint = _EXCEL_HINT.match(file.head)

    def lines() -> Iterator[str]:
        return chain("\n", islice(file.lines(), 1, None)) if hint else file.lines()

    mark = _flagged_separator(file.options) or (hint[1] if hint else _find_separator(lines, file))
    dialect = _settle(Dialect(lines, mark), file.options)
    quoting: bool | None = file.options.quotes == "quoting"
    if file.options.quotes == "auto":
        quoting = _uses_quoting(dialect, file.hints.quoting)
        if quoting is False:
            file.ledger.notes.append(
                f"{file.source}: quotes are read as text. If they wrap cells: --quotes quoting"
            )

    forms = {mark: f"{name}-separated" for name, mark in _NAMED.items()}
    form = "one column" if mark == _ONE_COLUMN else forms.get(mark, f"{mark!r}-separated")
    form += f", {file.encoding}"
    if quoting:
        form, rows = f"{form}, quoted cells", _quoted_rows(file, dialect)
    else:
        rows = ((number, dialect.split_plain(line)) for number, line in enumerate(lines(), 1))
    if not file.hints.keeps_apostrophes:
        rows = _unescaped_rows(rows)
    return Table(
        file.source,
        form,
        rows,
        unit="line",
        separator=mark,
        encoding=file.encoding,
        quoting=quoting,
    )


def _unescaped_rows(rows: Generator[Row, None, None]) -> Generator[Row, None, None]:
    """The rows without the apostrophes that keep a spreadsheet from running a text as a formula."""
    with closing(rows):
        for line, cells in rows:
            may_be_escaped = "\0'" in "\0" + "\0".join(cells)
            yield line, list(map(unescaped, cells)) if may_be_escaped else cells


def _flagged_separator(options: Reading) -> str | None:
    given = options.separator
    if given is None:
        return None
    mark = "\t" if given == "\\t" else _NAMED.get(given.lower(), given)
    if len(mark) != 1 or mark in '"\r\n':
        raise PairtuneError(
            f"--separator is {given!r}, but it must be one character other than a quote, or `tab`."
        )
    return mark


def _header(dialect: Dialect, options: Reading) -> Record | None:
    """The first record that has known names when it is cut this way."""
    is_one_column = dialect.mark == _ONE_COLUMN
    for record in dialect.sample[: 1 if is_one_column else TITLE_ROWS]:
        cells = record[1]
        ends = cells[:50] + cells[50:][-50:]
        if (is_one_column or len(cells) > 1) and names_columns(ends, options):
            return record
    return None


def _find_separator(lines: Callable[[], Iterator[str]], file: File) -> str:
    """The character that gives a known header, or else the most even rows."""
    options = file.options
    if _TREC_QRELS.fullmatch("".join(line.rstrip() + "\n" for line in islice(lines(), 100))):
        return " "
    tried = [Dialect(lines, mark) for mark in USUAL_SEPARATORS]
    if not any(each.is_standard or _header(each, options) for each in tried):
        # Any other character must cut every row alike, and be rare in prose or set off names.
        first = next((line for line in lines() if line.strip()), "")[:200]
        others = (Dialect(lines, mark) for mark in sorted({*re.findall(r'[^\w"\r\n]', first)}))
        named = [each for each in others if names_columns(each.split_alone(first)[0], options)]
        tried += [each for each in [*named, Dialect(lines, "~")] if each.is_standard]
    best = _most_even([each for each in tried if each.is_standard] or tried)

    # Of the known headers: the earliest, then the widest. One column comes last.
    headers = []
    for each in [*tried, Dialect(lines, _ONE_COLUMN)]:
        if header := _header(each, options):
            line, cells, _, _ = header
            headers.append((each.mark == _ONE_COLUMN, line, -len(cells), each.mark, each.evenness))
    if headers:
        *_, mark, evenness = min(headers)
        # One known word above even rows is a title; two in one row of prose are chance.
        if evenness >= 0.5 or best.evenness < 0.95 or best.looks_spaced:
            return mark
    if _may_be_a_list(best, file):
        is_cut = best.evenness > 0.85 and not (best.looks_spaced and best.mark != "\t")
    else:
        is_cut = best.evenness > (0.5 if best.looks_spaced else 0.3)
    return best.mark if is_cut else _ONE_COLUMN


def _most_even(dialects: list[Dialect]) -> Dialect:
    """The separator that cuts the rows alike. Of several, the one that is least like prose."""
    found = [each for each in dialects if each.evenness > (0.5 if each.mark == "\t" else 0.8)]
    if not found:
        return max(dialects, key=lambda each: each.evenness)
    if found[0].mark == "\t" and (found[0].evenness > 0.8 or len(found) == 1):
        return found[0]
    # A cut through a quoted cell leaves stray quotes, and prose has a space after a comma.
    found = [each for each in found if not each.strays] or found
    found = [each for each in found if each.mark != "," or not each.looks_spaced] or found
    found = [each for each in found if each.evenness == max(d.evenness for d in found)]
    found = [each for each in found if not each.looks_spaced] or found
    found = [each for each in found if each.parts_quoted_cells] or found
    return next((each for each in found if each.usual_width > 2), found[0])


def _may_be_a_list(best: Dialect, file: File) -> bool:
    """Whether the file may be one text a line, whose commas are most likely its own."""
    first = next((cells for _, cells, _, _ in best.sample[:3] if len(cells) > 1), [])
    could_be_header = bool(first) and all(is_short(cell) and cell[:1] != " " for cell in first)
    return file.options.single_text or (file.may_be_a_list and not could_be_header)


def _settle(dialect: Dialect, options: Reading) -> Dialect:
    """The dialect with the habits and the width that its sample shows."""
    escaped = replace(dialect, backslashes=True)
    if dialect.strays and escaped.strays < dialect.strays / 2:
        dialect = escaped
    if dialect.looks_spaced:
        dialect = replace(dialect, spaced=True)

    rows = [cells for _, cells, _, _ in dialect.sample]
    header = _header(dialect, options)
    width = len(header[1]) if header else _commonest_width(dialect)
    rows = [cells for cells in rows if len(cells) >= width]
    while rows and width > 1 and not any(cells[width - 1].strip() for cells in rows):
        width -= 1
    return replace(dialect, width=width, rows=rows[1:])


def _commonest_width(dialect: Dialect) -> int:
    # Rows on one line cannot have swallowed others, so they show best how wide a row is.
    widths = [len(cells) for _, cells, raw, _ in dialect.sample if len(raw) == 1 and len(cells) > 1]
    if not widths:
        lines = [line for _, _, raw, _ in dialect.sample[:2] for line in raw[:30]]
        widths = [len(dialect.split_alone(line)[0]) for line in lines]
        if len(set(widths)) != 1:
            widths = [len(cells) for _, cells, _, _ in dialect.sample]
    return Counter(widths or [0]).most_common(1)[0][0]


@dataclass
class _QuoteCounts:
    """Counts of rows, by what their quotes suggest."""

    rows: int = 0
    wrapped: int = 0
    """A whole cell is in quotes."""
    proofs: int = 0
    """They have what only a CSV writer leaves, such as a doubled quote."""
    needless: int = 0
    """A wrapped cell has nothing for which a writer would wrap it."""
    bare: int = 0
    """A quote is inside a cell that is not wrapped."""
    stray: int = 0
    merged: int = 0
    """Quoting would make one row of lines that each look like a row."""
    torn: int = 0
    """Either two stray quotes, or a quoted separator in a row that lacks a cell."""

    def verdict(self, tabs: bool, hint: bool | None) -> bool | None:
        """Whether quotes wrap cells. `hint` is the answer for another file of the same data."""
        against = self.stray + self.bare
        if not (self.wrapped or self.stray or self.merged or self.torn):
            return None
        # Strays do not pair up neatly time after time.
        if self.proofs > against or (self.merged > 2 and not against):
            return True
        if self.wrapped >= max(0.9 * self.rows, against + 1):
            return True
        if against or self.merged:
            return not tabs and self.wrapped > against + self.merged
        if hint is not None and not self.torn:
            return hint
        return not (tabs and self.needless)


def _uses_quoting(dialect: Dialect, hint: bool | None) -> bool | None:
    """Whether quotes wrap cells, or None if no cell starts with one.

    The scan ends at the first row that makes sense only with quoting, else at the file's end.
    """
    if not any('"' in line for line in dialect.lines()):
        return None
    mark, tabs, counts = re.escape(dialect.mark), dialect.mark == "\t", _QuoteCounts()
    for _, cells, raw, kind in dialect.records():
        counts.rows += bool(cells)
        if '"' not in raw[0]:
            continue
        plain = dialect.split_plain(raw[0])
        if kind == "stray":
            counts.stray += 1
        elif kind == "doubtful":
            counts.proofs += bool(re.search(f'""|"{mark}"', "".join(raw)))
            counts.merged += 1
        elif kind == "endless" or len(raw) > 1:
            return True
        elif not re.search(rf'(?:^|{mark}) *"', raw[0]):
            counts.bare += 1
        elif len(plain) != len(cells):
            if dialect.fills(cells) or not dialect.is_row(plain):
                return True
            counts.torn += 1
            if tabs:
                counts.stray += 1
        else:
            inner = [cell.strip()[1:-1] for cell in plain if cell.lstrip().startswith('"')]
            counts.wrapped += 1
            counts.proofs += any('""' in cell or not cell for cell in inner)
            # Excel wraps a cell with a comma even between tabs.
            counts.needless += any(not re.search('[",;\r]', cell) for cell in inner)
    return counts.verdict(tabs, hint)


def _quoted_rows(file: File, dialect: Dialect) -> Generator[Row, None, None]:
    """The rows of a file whose quotes wrap cells, with a word on those that do not."""
    source, ledger, strays, spanning, doubt = file.source, file.ledger, Lines(), Lines(), ""
    for line, cells, raw, kind in dialect.records():
        if kind == "endless":
            raise too_long(f"{source}, line {line}", "the quoted cell")
        if kind == "stray":
            is_last_line = raw[0][-1:] not in "\r\n"
            if is_last_line and cells[-1].startswith('"') and cells[-1].count('"') % 2:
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
            ledger.warnings.append(doubt)
        elif len(raw) > 1:
            spanning.add(line)
        # A file with a stray quote is no writer's, so its doubtful rows cannot be trusted.
        if doubt and strays:
            raise PairtuneError(doubt)
        yield line, cells
    if strays:
        ledger.warnings.append(f"{source}: kept a stray quote as text on {strays.listed()}.")
    if spanning:
        ledger.notes.append(
            f"{source}: a quoted text runs over several lines from {spanning.listed()}."
        )
