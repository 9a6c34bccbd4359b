"""The table that `match` or `dedupe` made."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from pairtune.data.writers import distinct, open_writer, plain
from pairtune.linking.known import measured_lines
from pairtune.utils.log import logger
from pairtune.utils.result import Result

if TYPE_CHECKING:
    import pandas as pd


class Linked(Result):
    """It writes the rows to `path`. With none, they are in the result, under "records"."""

    def __init__(
        self, columns: list[str], rows: list[list[Any]], path: Path | None, line: str, **facts: Any
    ) -> None:
        self._columns, self._rows, self._path, self._line = columns, rows, path, line
        self._facts = facts
        if path:
            self._write()

    def _write(self) -> None:
        with open_writer(self._path, self._columns) as writer:
            writer.write(self._rows)

    def to_dict(self) -> dict[str, Any]:
        facts = {"rows": len(self._rows), **self._facts}
        if self._path:
            return facts | {"output": str(self._path)}
        keys = distinct(self._columns)
        return facts | {
            "records": [dict(zip(keys, map(plain, r), strict=True)) for r in self._rows]
        }

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows, columns=self._columns)

    def __str__(self) -> str:
        wrote = [f"Wrote {self._path}."] * bool(self._path)
        return "\n".join([self._line, *measured_lines(self._facts["labelled"]), *wrote])

    def _footer(self) -> str:
        return str(self)

    def _print(self, as_json: bool) -> None:
        if as_json or self._path:
            super()._print(as_json)
        else:
            logger.info(str(self))
            self._write()
