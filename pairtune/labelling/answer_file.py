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
from pairtune.data.writers import open_writer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

LABEL = "label"


class Line(NamedTuple):
    """One row of the file."""

    cells: dict[str, str]
    """By the `name_key` of each column."""
    where: str


class AnswerFile:
    """Each change replaces the file whole, with any rows and columns that the user has added."""

    def __init__(self, path: Path, columns: Sequence[str], required: Sequence[str]) -> None:
        """A file that exists already must have the `required` ones of the columns."""
        self.path, self._own_columns, self._required = path, list(columns), required
        self._stamp: tuple[int, int] | None = None
        self._columns: dict[str, str] = {}
        self._lines: list[Line] = []

    def lines(self) -> list[Line]:
        """The rows as they are on disk now."""
        if self._stamp is None or self._stamp != self._stamp_now():
            self._read()
        return self._lines

    def write(self, rows: Sequence[dict[str, str]]) -> None:
        """Replace the rows. When this returns, they are on disk."""
        with quiet(), open_writer(self.path, list(self._columns.values())) as writer:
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
        stamp, names, lines = self._stamp_now(), [], []
        table = None
        with suppress(NoRows):
            table = RecordTable(self.path, Reading(header="yes")) if stamp[1] else None
        if table:
            names = table.names
            self._require_all_of(table)
            for line, *cells in zip(table.lines, *table.cells, strict=True):
                by_key = dict(zip(map(column_key, names), cells, strict=True))
                lines.append(Line(by_key, f"{self.path}, {table.unit} {line}"))
        self._columns = {column_key(name): name for name in names}
        for name in self._own_columns:
            self._columns.setdefault(column_key(name), name)
        self._stamp, self._lines = stamp, lines

    def _require_all_of(self, table: RecordTable) -> None:
        """Refuse a file of another kind, and one that would lose anything by being rewritten."""
        keys = list(map(column_key, table.names))
        if not set(map(column_key, self._required)) <= set(keys) or len(set(keys)) < len(keys):
            raise PairtuneError(
                f"{self.path} has the columns {', '.join(table.names[:8])}, but these answers need "
                f"{', '.join(self._required)}, each once. Rename them, or name a new --labels file."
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
