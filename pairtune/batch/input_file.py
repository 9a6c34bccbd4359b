"""`InputFile`: one of the files that --file stands for, with the columns that lie outside it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import xxhash

from pairtune.batch.pandas_notes import named_range
from pairtune.batch.place import Place
from pairtune.data.read import Chunk, stream_rows
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.data.table import Source

_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_VERSION_FIELDS = ("ETag", "etag", "mtime", "modify", "LastModified", "last_modified", "created")
"""What stores call the fact that changes when a file is written, with the surest first."""


@dataclass(frozen=True)
class InputFile:
    """One file, or one table in memory or on the Hub."""

    source: Source
    """What a reader opens; for a file in a store, just its name."""
    place: Place | None = None
    """None for a table in memory or on the Hub."""
    key: str = ""
    """Its path below the folder that was named, which stays the same if that folder moves."""

    def chunks(
        self, options: Reading, rows: int, schema: Schema | None, with_arrow: bool
    ) -> Iterator[Chunk]:
        """Its rows, so many at a time."""
        name = self.place.name if self.place else None
        with self._on_this_machine() as source:
            index = named_range(source) if isinstance(source, Path) else None
            for chunk in stream_rows(
                source, options, rows, schema=schema, name=name, with_arrow=with_arrow
            ):
                added = {key: [text] * len(chunk.rows) for key, text in self._partition().items()}
                if index:
                    added[index.name] = [index.values[row - 1] for row in chunk.pairs.lines]
                yield _with_columns(chunk, added)

    def checksum(self) -> str | None:
        """Changes whenever the file does. None for a table in memory or on the Hub.

        For a file in a store it is the store's own mark, after that mark's name and a space.
        """
        if self.place is None:
            return None
        with self.place.connected() as files:
            if not self.place.is_local:
                # Not `ukey`, which differs for the same file if a listing told of it.
                facts = files.info(self.place.path)
                mark = next((name for name in _VERSION_FIELDS if facts.get(name)), "size")
                return f"{mark} {facts[mark]} {facts['size']}"
            digest = xxhash.xxh3_128()
            with Path(self.place.path).open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
            return digest.hexdigest()

    @contextmanager
    def _on_this_machine(self) -> Iterator[Source]:
        """Yield what a reader can open: the source itself, or a temporary copy of a remote one."""
        if self.place is None:
            yield self.source
        elif self.place.is_local:
            yield Path(self.place.path)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                copy = Path(scratch, self.place.last_name)
                with self.place.connected() as files:
                    files.get_file(self.place.path, str(copy))
                yield copy

    def _partition(self) -> dict[str, str | None]:
        """The columns that Spark and Dask keep in the names of folders, as in year=2024/."""
        found = _PARTITION.findall(self.key)
        return {name: None if text == _NULL_PARTITION else unquote(text) for name, text in found}


def _with_columns(chunk: Chunk, columns: dict[str, list[Any]]) -> Chunk:
    """The chunk with those of these columns that it lacks."""
    added = {name: cells for name, cells in columns.items() if name not in chunk.columns}
    if not added:
        return chunk
    rows = [[*row, *more] for row, *more in zip(chunk.rows, *added.values(), strict=True)]
    return replace(chunk, columns=[*chunk.columns, *added], rows=rows)
