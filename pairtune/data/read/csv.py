"""CSV, TSV and their kin."""

import re
from collections.abc import Generator, Iterator
from contextlib import closing

from pairtune.data.limits import MAX_CELL_CHARS, check_columns, too_long
from pairtune.data.read.dialect import NO_SEPARATOR, find_dialect, uses_quoting
from pairtune.data.read.records import Dialect, Kind
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import SAMPLE_ROWS, Habits, Lines, Row, Table
from pairtune.data.read.text import Text
from pairtune.utils.errors import PairtuneError

_SPELLED = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)


def delimited_table(text: Text, options: Reading, sibling: Habits, notes: list[str]) -> Table:
    source = text.file.source
    hint = _EXCEL_HINT.fullmatch(re.split("[\r\n]", text.head(), maxsplit=1)[0])
    separator = _separator(options.separator) or (hint[1] if hint else None)

    def lines() -> Generator[str, None, None]:
        with closing(text.lines()) as each:
            if hint:
                next(each)
                yield "\n"
            # DOS marked the end of a file with Ctrl-Z.
            yield from (line for line in each if line != "\x1a")

    with closing(lines()) as each:
        sample = _sample(each)
    # Trying every separator on a line of a million cells would take long, only to refuse it.
    if sample and not re.search(r'"|[,;|] ', sample[0]):
        check_columns(source, max(map(sample[0].count, separator or "\t,;|")) + 1)
    dialect = find_dialect(sample, separator, options)
    quoting: bool | None = options.quotes == "quoting"
    if options.quotes == "auto":
        with closing(lines()) as each:
            quoting = uses_quoting(dialect, each, sibling.quoting)
        if quoting is False:
            notes.append(f"{source}: quotes are read as text. If they wrap cells: --quotes quoting")

    def rows() -> Generator[Row, None, None]:
        with closing(lines()) as each:
            if quoting:
                yield from _quoted_rows(source, dialect, each, options.quotes == "auto", notes)
            else:
                yield from enumerate(map(dialect.split_plain, each), 1)

    names = {mark: f"{name}-separated" for name, mark in _SPELLED.items() if name.isalpha()}
    names[NO_SEPARATOR] = "one column"
    form = names.get(dialect.separator, f"{dialect.separator!r}-separated")
    form += f", {text.encoding}" + (", quoted cells" if quoting else "")
    habits = Habits(text.encoding, quoting)
    return Table(source, form, rows(), unit="line", separator=dialect.separator, habits=habits)


def _separator(given: str | None) -> str | None:
    if given is None:
        return None
    separator = _SPELLED.get(given.lower(), given)
    if len(separator) != 1 or separator in '"\r\n':
        raise PairtuneError(
            f"--separator is {given!r}, but it must be one character other than a quote, or `tab`."
        )
    return separator


def _sample(lines: Iterator[str]) -> list[str]:
    sample: list[str] = []
    filled = size = 0
    for line in lines:
        if line.strip() or sample:
            sample.append(line)
            filled, size = filled + bool(line.strip()), size + len(line)
        if filled >= SAMPLE_ROWS or size + len(sample) > MAX_CELL_CHARS // 4:
            break
    return sample


def _quoted_rows(
    source: str, dialect: Dialect, lines: Iterator[str], wary: bool, notes: list[str]
) -> Iterator[Row]:
    strays, spanning = Lines(), Lines()
    for line, cells, raw, kind in dialect.records(lines):
        if kind is Kind.ENDLESS:
            raise too_long(f"{source}, line {line}", "the quoted cell")
        if kind is Kind.DOUBTFUL and wary:
            raise PairtuneError(
                f"{source}, line {line}: a quote opens here and closes on line "
                f"{line + len(raw) - 1}, which would merge {len(raw):,} lines that look like rows "
                "into one. If the quotes are stray, remove them, or pass --quotes text if no "
                "quote in the file wraps a cell. If this is one row, pass --quotes quoting."
            )
        if kind is Kind.STRAY:
            unclosed = cells[-1].startswith('"') and cells[-1].count('"') % 2
            if unclosed and not raw[0].endswith(("\n", "\r")):
                raise PairtuneError(
                    f"{source}, line {line}: the file ends inside a quoted cell, so it may be cut "
                    "short. Save or download it again, or mend the row."
                )
            strays.add(line)
        elif len(raw) > 1:
            spanning.add(line)
        yield line, cells
    if strays:
        notes.append(
            f"Warning: {source}: kept a quote that wraps no cell as text, on {strays.listed()}."
        )
    if spanning:
        notes.append(f"{source}: a quoted text runs over several lines from {spanning.listed()}.")
