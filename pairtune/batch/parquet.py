"""Predictions as Parquet: one file, or a folder of parts that a later attempt can complete."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from pairtune.batch.folder import Folder
from pairtune.batch.input_file import InputFile
from pairtune.batch.input_files import MANIFEST, Piece
from pairtune.inference.predictions import Answered
from pairtune.utils.errors import PairtuneError

_SUCCESS, _SCORES = "_SUCCESS", "_scores"
"""Readers of Parquet folders pass over names that start with an underscore."""
_PART = re.compile(r"part-\d+-\d+\.parquet")
_SOURCE = b"pairtune.source"
"""In a part's metadata, the hash of the rows that it was made from."""
_START_AGAIN = "Choose another --output, or pass --overwrite in place of --resume to start again."


def write_file(path: Path, answered: Iterable[Answered]) -> int:
    """Write one file, a row group at a time. Returns the number of rows."""
    rows, writer = 0, None
    with ExitStack() as stack:
        for table in map(_as_table, answered):
            writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
            rows += len(table)
    return rows


def _as_table(answered: Answered) -> pa.Table:
    table = answered.chunk.arrow
    for name, cells in answered.columns.items():
        kind = pa.list_(pa.string()) if isinstance(cells[0], list) else None
        if all(cell is None for cell in cells):  # An LLM has answered none of these rows.
            kind = pa.float64() if name.startswith("probability_") else pa.string()
        table = table.append_column(name, pa.array(cells, kind))
    return table


class Parts:
    """A folder with a Parquet file for each piece of the input, and a manifest of the job."""

    def __init__(self, folder: Folder, *, resume: bool, overwrite: bool) -> None:
        """Refuses a folder that must not be written to. Nothing is changed until `begin`."""
        self.folder, self.scores_folder = folder, folder / _SCORES
        names = [name for name in folder.names() if not name.startswith(".")]
        if names and MANIFEST not in names:
            raise PairtuneError(
                f"{folder} exists, and holds other things than predictions. Choose a new or empty "
                "folder as --output, or name a file, such as out.csv."
            )
        if names and not (resume or overwrite):
            raise PairtuneError(
                f"{folder} holds predictions. Pass --resume to complete them, or --overwrite."
            )
        self._resumes = resume and bool(names)
        self._earlier = set(filter(_PART.fullmatch, names))
        self._seen: set[str] = set()
        self._manifest: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self._seen)

    @property
    def skipped(self) -> int:
        """How many parts were there already."""
        return len(self._earlier)

    def begin(self, model: str, settings: dict[str, Any], files: list[InputFile]) -> None:
        """Make sure that the earlier parts are from this very job, or else remove them."""
        checksums = {file.key: file.checksum() for file in files}
        self._manifest = {"format": 1, "model": model, "settings": settings, "input": checksums}
        if self._resumes:
            if change := self._change():
                raise PairtuneError(f"Cannot resume {self.folder}: {change}. {_START_AGAIN}")
        else:
            for name in (_SUCCESS, *self._earlier):
                self.folder.remove(name)
            self._earlier.clear()
        self._write_manifest()

    def unfinished(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """The pieces that have no part yet."""
        return (piece for piece in pieces if not self._is_done(piece))

    def write(self, answered: Answered) -> None:
        """Write a piece's part, unless it is there."""
        piece = answered.chunk
        assert isinstance(piece, Piece)
        if self._is_done(piece):
            return
        table = _as_table(answered)
        metadata = (table.schema.metadata or {}) | {_SOURCE: _digest(piece)}
        with self.folder.writing(_name(piece)) as path:
            pq.write_table(table.replace_schema_metadata(metadata), path)

    def allow_mending(self, file: InputFile) -> None:
        """Let a later attempt take a changed file, as long as its finished parts' rows are not."""
        self._manifest["input"][file.key] = None
        self._write_manifest()

    def finish(self) -> None:
        """Mark the folder as complete."""
        if self._earlier - self._seen:
            raise PairtuneError(f"Cannot resume {self.folder}: rows are gone. {_START_AGAIN}")
        with self.folder.writing(_SUCCESS) as path:
            path.touch()

    def _is_done(self, piece: Piece) -> bool:
        name = _name(piece)
        self._seen.add(name)
        if name not in self._earlier:
            return False
        with self.folder.reading(name) as file:
            stored = pq.read_schema(file).metadata.get(_SOURCE)
        if stored != _digest(piece):
            raise PairtuneError(
                f"Cannot resume {self.folder}: the input has changed, at {piece.pairs.where(0)} "
                f"or soon after. {_START_AGAIN}"
            )
        return True

    def _change(self) -> str | None:
        """In words, the first thing in which this job differs from the earlier one."""
        with self.folder.reading(MANIFEST) as file:
            then, now = json.load(file), self._manifest
        if then["model"] != now["model"]:
            return "the model has changed"
        for name, value in now["settings"].items():
            if then["settings"].get(name, value) != value:
                return f"--{name} was {then['settings'][name]}, and now is {value}"
        for key in sorted(then["input"].keys() ^ now["input"].keys()):
            state = "new" if key in now["input"] else "gone"
            return f"the input has changed: {key or 'the file'} is {state}"
        for key, checksum in then["input"].items():
            if _differ(checksum, now["input"][key]):
                return f"the input {key or 'file'} has changed"
        return None

    def _write_manifest(self) -> None:
        with self.folder.writing(MANIFEST) as path:
            path.write_text(json.dumps(self._manifest, indent=2), encoding="utf-8")


def _differ(then: str | None, now: str | None) -> bool:
    """Whether two checksums show a change.

    Those of different kinds, as of a file that has moved to a store, show nothing. Each finished
    part is still compared with its rows.
    """
    if then is None or now is None:
        return False
    kinds = {each.partition(" ")[0] if " " in each else "" for each in (then, now)}
    return len(kinds) == 1 and then != now


def _name(piece: Piece) -> str:
    return f"part-{piece.file_number:06}-{piece.number:06}.parquet"


def _digest(piece: Piece) -> bytes:
    """Changes with a cell, a column's type, or a text that is looked up in another table."""
    texts = piece.pairs.text_digest, not piece.remarks
    described = ascii([piece.columns, piece.arrow.schema.types, piece.rows, texts])
    return xxhash.xxh3_128_hexdigest(described.encode()).encode()
