"""`InputFiles`: what --file names, be it a table, a file, a folder, a pattern or an address."""

import logging
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import xxhash

from pairtune.batch.folder import file_system, is_local, is_url, reaching
from pairtune.data import hub
from pairtune.data.folder import is_data, table_side
from pairtune.data.formats.header import NoRows
from pairtune.data.ledger import Unused, tell
from pairtune.data.read import Chunk, stream_rows, with_tables
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.data.table import Source
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_PATTERN = re.compile(r"[*?\[]")
_PARTITION = re.compile(r"([^/=]+)=([^/]*)/")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class InputFile:
    """One file, or one table in memory."""

    source: Source
    key: str = ""
    """Its path below the folder that was named, which stays the same if that folder moves."""

    @contextmanager
    def on_this_machine(self) -> Iterator[Source]:
        """Yield what a reader can open: the source itself, or a temporary copy of a remote one."""
        if not is_url(self.source):
            yield self.source
            return
        files, path = file_system(self.source)
        with tempfile.TemporaryDirectory() as scratch:
            copy = Path(scratch, PurePosixPath(path).name)
            with reaching(self.source):
                files.get_file(path, str(copy))
            yield copy

    def checksum(self) -> str | None:
        """Changes whenever the file does. None for a table in memory or on the Hub."""
        if not isinstance(self.source, str) or hub.is_hub(self.source):
            return None
        files, path = file_system(self.source)
        with reaching(self.source):
            if not is_local(files):
                return files.ukey(path)
            digest = xxhash.xxh3_128()
            with Path(path).open("rb") as file:
                while block := file.read(2**20):
                    digest.update(block)
            return digest.hexdigest()

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that Spark and Dask keep in the names of folders, as in year=2024/."""
        found = _PARTITION.findall(self.key)
        return {name: None if text == _NULL_PARTITION else unquote(text) for name, text in found}


@dataclass(frozen=True)
class Piece(Chunk):
    """A chunk, with its place in the input."""

    file_number: int = 0
    number: int = 0
    """Within its file."""


class InputFiles:
    """The files in the order of their names. They can be read again and again."""

    def __init__(self, given: Any, options: Reading, piece_rows: int) -> None:
        self._options, self.piece_rows = options, piece_rows
        self.files = _find(given, options)
        self.failed: InputFile | None = None
        """The file at which reading has stopped with an error."""

    def pieces(
        self, schema: Schema | None, *, with_arrow: bool, past_errors: bool = False
    ) -> Iterator[Piece]:
        """Every row, read by a model's schema. `past_errors` goes on after a file that is bad."""
        rows_left, is_empty, told = self._options.max_rows, True, _EachNoteOnce()
        logger.addFilter(told)
        try:
            for file_number, file in enumerate(self.files):
                if rows_left == 0:
                    break
                told.file = str(file.source) if file.key else ""
                options = replace(self._options, max_rows=rows_left)
                try:
                    chunks = self._chunks(file, options, schema, with_arrow)
                    for number, chunk in enumerate(chunks):
                        rows_left, is_empty = rows_left and rows_left - len(chunk.rows), False
                        yield Piece(**vars(chunk), file_number=file_number, number=number)
                except PairtuneError as error:
                    if isinstance(error, NoRows) and len(self.files) > 1:
                        logger.info(f"{file.key} has no rows.")
                    elif not past_errors:
                        self.failed = file
                        raise
        finally:
            logger.removeFilter(told)
        if is_empty and not past_errors:
            raise PairtuneError("The input has no rows of data. Check that it is whole.")

    def _chunks(
        self, file: InputFile, options: Reading, schema: Schema | None, with_arrow: bool
    ) -> Iterator[Chunk]:
        name = file.source if is_url(file.source) else None
        with file.on_this_machine() as source:
            for chunk in stream_rows(
                source, options, self.piece_rows, schema=schema, name=name, with_arrow=with_arrow
            ):
                added = {key: v for key, v in file.partition.items() if key not in chunk.columns}
                if added:
                    rows = [[*row, *added.values()] for row in chunk.rows]
                    chunk = replace(chunk, columns=[*chunk.columns, *added], rows=rows)
                yield chunk


class _EachNoteOnce(logging.Filter):
    """Drops a note that was given for an earlier file, so that a thousand alike get one."""

    def __init__(self) -> None:
        super().__init__()
        self.file = ""
        self._given: set[str] = set()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno != logging.INFO or not self.file:
            return True
        note = record.getMessage().replace(self.file, "")
        is_new = note not in self._given
        self._given.add(note)
        return is_new


def _find(given: Any, options: Reading) -> list[InputFile]:
    """The files that --file stands for. Those that are passed over are listed."""
    if not isinstance(given, str | PathLike) or hub.is_hub(given):
        return [InputFile(given)]
    given = fspath(given)
    files, path = file_system(given)
    with reaching(given):
        if files.isdir(path):
            root, paths = path.rstrip("/"), files.find(path)
        elif (wildcard := _PATTERN.search(path)) and not files.exists(path) and "://" not in path:
            root = path[: wildcard.start()].rpartition("/")[0]
            found = files.glob(path)
            paths = [each for one in found for each in files.find(one)]
        else:
            return [InputFile(path if is_url(given) and is_local(files) else given)]

    def address(each: str) -> str:
        return files.unstrip_protocol(each) if not is_local(files) else _shortest(each)

    named = [InputFile(address(each), each.removeprefix(f"{root}/")) for each in sorted({*paths})]
    named = [file for file in named if not re.search(r"(^|/)[._]", file.key)]
    is_pattern = root != path.rstrip("/")
    data = [file for file in named if is_data(file.key) or is_pattern and "." not in file.key]
    tables = _tables_of_texts(data, options)
    kept = [file for file in data if file not in tables]
    if not kept:
        raise PairtuneError(f"--file {given} has no files of data, such as .csv or .parquet ones.")
    taken = {file.key for file in data}
    others = [file.key for file in named if file.key not in taken]
    tell([], [], [Unused("file", name, "not named like data") for name in others])
    return kept


def _shortest(path: str) -> str:
    """The path as the user would write it."""
    is_below = Path(path).is_relative_to(Path.cwd())
    return str(Path(path).relative_to(Path.cwd())) if is_below else path


def _tables_of_texts(files: list[InputFile], options: Reading) -> list[InputFile]:
    """Those, such as tableA.csv, in which the other files look up their ids."""
    likely = [file for file in files if table_side(file.key, in_a_split=True) is not None]
    others = [file.source for file in files if file not in likely]
    used = with_tables(others[:1], options)[1:] if likely else options.paths()
    paths = {Path(str(each)).resolve() for each in used}
    return [file for file in files if paths and Path(file.source).resolve() in paths]
