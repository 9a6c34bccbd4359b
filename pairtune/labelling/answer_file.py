"""The `AnswerFile`: the CSV that holds every answer, and all that outlives a sitting."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from pairtune.data.formats.header import NoRows
from pairtune.data.names import name_key
from pairtune.data.record_table import RecordTable
from pairtune.data.settings import Reading
from pairtune.data.writers import distinct, open_writer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

LABEL = "label"
_SEPARATORS = (",", ";", "\t", "|")


class Line(NamedTuple):
    """One row of the file."""

    cells: dict[str, str]
    """By each column's name: for one of the page's own columns, as the page spells it."""
    where: str


class AnswerFile:
    """Each change replaces the file whole, with any rows and columns that the user has added."""

    def __init__(self, path: Path, columns: Sequence[str], required: Sequence[str]) -> None:
        """A file that exists already must have the `required` ones of the columns."""
        self.path, self._own_columns, self._required = path, list(columns), required
        self._stamp: tuple[int, int] | None = None
        self._columns: dict[str, str] = {}
        """Each key of `Line.cells`, with the name that the file has for it."""
        self._lines: list[Line] = []
        self._separator = ","

    def lines(self) -> list[Line]:
        """The rows as they are on disk now."""
        if self._stamp is None or self._stamp != self._stamp_now():
            self._read()
        return self._lines

    def write(self, rows: Sequence[dict[str, str]]) -> None:
        """Replace the rows. When this returns, they are on disk."""
        names = list(self._columns.values())
        with quiet(), open_writer(self.path, names, self._separator) as writer:
            writer.write([row.get(key, "") for key in self._columns] for row in rows)
        self._stamp = None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Inside, no other `pairtune label` can take the file."""
        lock = FileLock(self.path.with_name(f".{self.path.name}.lock"), blocking=False)
        try:
            with suppress(NotImplementedError):  # Some network drives have no locks.
                lock.acquire()
        except Timeout:
            raise PairtuneError(
                f"Another `pairtune label` is writing {self.path}. Use its page, or stop it."
            ) from None
        try:
            yield
        finally:
            lock.release()
            with suppress(OSError):
                Path(lock.lock_file).unlink()

    def _stamp_now(self) -> tuple[int, int]:
        if not self.path.exists():
            return 0, 0
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size

    def _read(self) -> None:
        stamp, columns, lines = self._stamp_now(), {}, []
        table = None
        with suppress(NoRows):
            table = RecordTable(self.path, Reading(header="yes")) if stamp[1] else None
        if table:
            columns = dict(zip(self._keys(table.names), table.names, strict=True))
            self._require_all_of(table, list(columns))
            for line, *cells in zip(table.lines, *table.cells, strict=True):
                by_key = dict(zip(columns, cells, strict=True))
                lines.append(Line(by_key, f"{self.path}, {table.unit} {line}"))
            separator = table.columns.table.separator
            self._separator = separator if separator in _SEPARATORS else ","
        self._columns = columns | {name: name for name in self._own_columns if name not in columns}
        self._stamp, self._lines = stamp, lines

    def _keys(self, names: list[str]) -> list[str]:
        """A key for each of the file's columns. Label is our label, but Phone # is not Phone."""
        own = [*self._own_columns, *self._required]
        lacking = {column_key(name): name for name in own if name not in names}
        return distinct(
            [name if name in own else lacking.pop(column_key(name), name) for name in names]
        )

    def _require_all_of(self, table: RecordTable, keys: list[str]) -> None:
        """Refuse a file of another kind, and one that would lose anything by being rewritten."""
        if not set(self._required) <= set(keys):
            raise PairtuneError(
                f"{self.path} has the columns {', '.join(table.names[:8])}, but these answers need "
                f"{', '.join(self._required)}. Rename them, or name a new --labels file."
            )
        lost = [each for each in table.ledger.unused() if "empty" not in each.why]
        if lost:
            raise PairtuneError(
                f"{lost[0].name} is no answer ({lost[0].why}), and saving would lose it. Remove "
                "it, or move it into a column of notes."
            )


def column_key(name: str) -> str:
    """The same for every way of typing a column's name."""
    return name_key(name) or name
