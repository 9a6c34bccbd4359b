"""The result of a command that makes a table, such as `predict`, `match` or `suggest`."""

from collections.abc import Iterable, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairtune.data.writers import distinct, open_writer, plain
from pairtune.utils.console import table
from pairtune.utils.log import logger
from pairtune.utils.result import Result

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS, _SHOWN_CHARACTERS = 10, 40


class Rows(Result):
    """A table. It is written to `path` at once; with none, the command line prints it as CSV.

    With no path, the chunks after the first are taken only when they are asked for, so stdout
    gets a stream.
    """

    def __init__(
        self,
        columns: list[str],
        chunks: Iterable[list[list[Any]]],
        *,
        key: str,
        path: Path | None = None,
        facts: Mapping[str, Any] | None = None,
        summary: str = "",
    ) -> None:
        """`to_dict` has the `facts`, and with no path the rows too, under `key`."""
        self._columns, self._waiting, self._key, self._path = columns, iter(chunks), key, path
        self._facts, self._summary = dict(facts or {}), summary
        self._taken = list(islice(self._waiting, 1))
        self._failure: BaseException | None = None
        self._dict: dict[str, Any] | None = None
        if path:
            self._write(path, [self._rows()])

    def to_dict(self) -> dict[str, Any]:
        if self._dict is None:
            rows = self._rows()
            self._dict = {"rows": len(rows), **self._facts}
            if self._path:
                self._dict["output"] = str(self._path)
            else:
                self._dict[self._key] = as_records(self._columns, rows)
        return self._dict

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=self._columns)

    def __str__(self) -> str:
        if self._path:
            return self._summary or f"Wrote {self._path}."
        rows = self._rows()
        shown = [list(map(_shortened, row)) for row in (self._columns, *rows[:_SHOWN_ROWS])]
        lines = [table(shown)]
        if len(rows) > _SHOWN_ROWS:
            lines.append(f"{len(rows):,} rows in all.")
        if self._summary:
            lines.append(self._summary)
        return "\n".join(lines)

    def _footer(self) -> str:
        return self._summary

    def _print(self, as_json: bool) -> None:
        if as_json or self._path:
            super()._print(as_json)
            return
        if self._summary:
            logger.info(self._summary)
        self._write(None, chain(self._taken, self._waiting))

    def _write(self, path: Path | None, chunks: Iterable[list[list[Any]]]) -> None:
        with open_writer(path, self._columns) as writer:
            for rows in chunks:
                writer.write(rows)

    def _rows(self) -> list[list[Any]]:
        """All the rows. A stream that broke looks finished, so its error is raised every time."""
        if self._failure is None:
            try:
                self._taken.extend(self._waiting)
            except BaseException as failure:
                self._failure = failure
        if self._failure is not None:
            raise self._failure
        return list(chain.from_iterable(self._taken))


def as_records(columns: list[str], rows: Iterable[list[Any]]) -> list[dict[str, Any]]:
    """A dict of plain values for each row. Columns of the same name get different keys."""
    keys = distinct(columns)
    return [dict(zip(keys, map(plain, row), strict=True)) for row in rows]


def _shortened(cell: Any) -> str:
    return " ".join(str(cell).split())[:_SHOWN_CHARACTERS]
