"""The ledger of one reading: what the input holds, what was used, and so what is left over.

No guess reports what it drops. Each file, column, row and flag is entered when it is first seen,
and ticked off when it is used. Whatever is never ticked off is unused, so nothing can go missing
in silence. A guess may leave a reason, but a thing without one is listed all the same.
"""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pairtune.data.names import name_key
from pairtune.data.settings import Reading
from pairtune.data.table import Lines, Table, cell_text, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

InputPart = Literal["file", "column", "rows", "flag"]

PAST_MAX_ROWS = "past --max_rows"

_HEADINGS = {"column": "columns", "rows": "rows", "file": "files", "flag": "flags"}
_NAMES_SHOWN = 5
_NAMES_NOTHING = {
    "sheet": "no file that was read is a workbook",
    "id_column": "no table that was read has such a column",
    "table_a": "the data has no column of ids to look up",
    "table_b": "the data has no column of ids to look up",
    "corpus": "it is only for judgements to train or score a ranking on",
    "run_file": "it is only for judgements to train or score a ranking on",
}
"""The flags that name something, with what is wrong if nothing uses them."""

_used_elsewhere: ContextVar[str | None] = ContextVar("used_elsewhere", default=None)


@contextmanager
def using_column(column: str | None) -> Iterator[None]:
    """Inside, no reading lists this column as unused, since the command reads it by itself.

    `column` is a name, or a position counted from 1.
    """
    token = _used_elsewhere.set(column)
    try:
        yield
    finally:
        _used_elsewhere.reset(token)


@dataclass(frozen=True)
class Unused:
    """A file, a column, some rows or a flag that the reading did not use."""

    kind: InputPart
    name: str
    why: str
    sources: tuple[str, ...] = ()
    """For a column, the files that have it."""

    def to_dict(self) -> dict[str, str]:
        where = f" (in {', '.join(self.sources)})" if self.sources else ""
        return {"kind": self.kind, "name": self.name, "why": self.why + where}


@dataclass
class RowLedger:
    """Accounts for one table's rows in constant memory, by their line numbers."""

    source: str
    unit: str
    seen: list[int] = field(default_factory=list)
    """The lines that the table has given, and that are not yet settled."""
    left: dict[str, Lines] = field(default_factory=dict)
    """The unused lines, by reason."""
    cut_after: int | None = None
    """The last line that was read, if --max_rows left the rest unread."""
    _last_used: int = 0
    _reasons: dict[int, str | None] = field(default_factory=dict)

    def explain(self, line: int, why: str) -> None:
        """Give the reason for which a line will be left over."""
        self._reasons[line] = why

    def use(self, line: int) -> None:
        """Tick off a line that is no row of its own: a header, or a later word of a sentence."""
        self._reasons[line] = None

    def settle(self, used: list[int]) -> None:
        """Tick off these ascending lines. Every other line up to the last of them is left over."""
        end = bisect_right(self.seen, used[-1])
        if self.seen[:end] != used:
            self._leave(sorted(set(self.seen[:end]).difference(used)))
        del self.seen[:end]
        self._last_used = used[-1]

    def close(self, table: Table, cut: bool) -> None:
        """Leave over all that is not yet settled. `cut` says that --max_rows ended the reading."""
        if not cut:
            self._leave(self.seen)
        elif any(self._reasons.get(line, "") is not None for line in self.seen) or _has_more(table):
            self.cut_after = self._last_used
        self.seen.clear()

    def _leave(self, lines: list[int]) -> None:
        for line in lines:
            why = self._reasons.pop(line, "no pair comes from them")
            if why is not None:
                self.left.setdefault(why, Lines()).add(line)


@dataclass
class ColumnLedger:
    """Accounts for one table's columns, by their positions from 0."""

    source: str
    names: Sequence[str]
    used: set[int]
    why: Callable[[int], str]


class Ledger:
    """All that one reading has to tell: its guesses, its warnings, and what it left unused."""

    def __init__(self, options: Reading | None = None) -> None:
        self.notes: list[str] = []
        """The guesses, a line each, with the flag that changes them."""
        self.warnings: list[str] = []
        self._flags = options.given() if options else {}
        self._used_flags: set[str] = set()
        self._files: dict[str, Unused] = {}
        self._used_files: set[str] = set()
        self._columns: list[ColumnLedger] = []
        self._rows: list[RowLedger] = []
        self._skipped: list[Unused] = []
        self._told: set[object] = set()

    def enter_file(self, path: Path, name: str, why: str) -> None:
        """Enter a file of the data folder, with the reason to give if nothing reads it."""
        self._files[_identity(path)] = Unused("file", name, why)

    def use_file(self, path: Path) -> None:
        self._used_files.add(_identity(path))

    def enter_columns(self, columns: ColumnLedger) -> None:
        self._columns.append(columns)

    def enter_rows(self, source: str, unit: str) -> RowLedger:
        """Start the account of a table's rows."""
        self._rows.append(RowLedger(source, unit))
        return self._rows[-1]

    def use_flags(self, *names: str) -> None:
        self._used_flags.update(names)

    def skip(self, kind: InputPart, name: str, why: str) -> None:
        """Enter what is known to be unused as soon as it is seen, such as another sheet."""
        self._skipped.append(Unused(kind, name, why))

    def absorb(self, other: "Ledger") -> None:
        """Take over the entries of a table that was opened on trial, and is now used."""
        self.notes += other.notes
        self.warnings += other.warnings
        self._used_files |= other._used_files
        self._used_flags |= other._used_flags
        self._columns += other._columns
        self._rows += other._rows
        self._skipped += other._skipped

    def unused(self) -> list[Unused]:
        """All that was entered and never ticked off."""
        found = self._unused_columns()
        for table in self._rows:
            for why, lines in table.left.items():
                found.append(Unused("rows", f"{table.source}, {lines.listed(table.unit)}", why))
            if table.cut_after is not None:
                name = f"{table.source}, after {table.unit} {table.cut_after}"
                found.append(Unused("rows", name, PAST_MAX_ROWS))
        found += self._skipped
        found += [file for key, file in self._files.items() if key not in self._used_files]
        for flag in self._flags:
            if flag not in self._used_flags:
                found.append(Unused("flag", f"--{flag}", "it does not apply to this input"))
        return list(dict.fromkeys(found))

    def _unused_columns(self) -> list[Unused]:
        """A column that several files have is listed once."""
        # Both texts may come from one table, which is then entered twice.
        used = {(table.source, table.names[at]) for table in self._columns for at in table.used}
        sources: dict[tuple[str, str], dict[str, None]] = {}
        elsewhere = _used_elsewhere.get()
        for table in self._columns:
            for at, name in enumerate(table.names):
                if elsewhere and name_key(elsewhere) in (name_key(name), str(at + 1)):
                    continue
                if (table.source, name) not in used:
                    sources.setdefault((name, table.why(at)), {})[table.source] = None
        return [Unused("column", name, why, tuple(files)) for (name, why), files in sources.items()]

    def refuse_idle_flags(self) -> None:
        """Stop at a flag that names a sheet, a column or a table which nothing has read."""
        for flag, problem in _NAMES_NOTHING.items():
            if flag in self._flags and flag not in self._used_flags:
                raise PairtuneError(
                    f"--{flag} is {self._flags[flag]!r}, but {problem}. Mend the flag, or leave "
                    "it out."
                )

    def tell(self) -> None:
        """Log what has not been logged yet."""
        notes = [line for line in self.notes if line not in self._told]
        warnings = [line for line in self.warnings if line not in self._told]
        unused = [each for each in self.unused() if each not in self._told]
        self._told.update(notes, warnings, unused)
        tell(notes, warnings, unused)


def tell(notes: Iterable[str], warnings: Iterable[str], unused: Sequence[Unused] = ()) -> None:
    """Log a reading's guesses, its warnings and, briefly, what it left unused."""
    for line in dict.fromkeys(notes):
        logger.info(line)
    for line in dict.fromkeys(warnings):
        logger.warning(line)
    for line in in_brief(unused):
        logger.info(line)


def in_brief(unused: Sequence[Unused]) -> list[str]:
    """A line for each kind, in which the things that have one reason stand together."""
    lines = []
    for kind, heading in _HEADINGS.items():
        by_reason: dict[str, list[str]] = {}
        for each in unused:
            if each.kind == kind:
                name = shown(each.name) if kind == "column" else each.name
                by_reason.setdefault(each.why, []).append(name)
        if by_reason:
            groups = [f"{_some(names)} ({why})" for why, names in by_reason.items()]
            lines.append(f"Unused {heading}: {'; '.join(groups)}.")
    return lines


def _has_more(table: Table) -> bool:
    """Whether a table has a row left, be it a damaged one."""
    try:
        return any(any(map(cell_text, cells)) for _, cells in table.rows)
    except PairtuneError:
        return True


def _some(names: list[str]) -> str:
    listed = ", ".join(names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN:,} more"
    return listed


def _identity(path: Path) -> str:
    """The same for every spelling of a file's path. Two links to one file stay two files."""
    return str(Path(os.path.realpath(path.parent), path.name))
