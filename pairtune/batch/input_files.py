"""`InputFiles`: what --file names, be it a table, a file, a folder, a pattern or an address."""

import glob
import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import PurePosixPath
from typing import Any

from pairtune.batch.input_file import InputFile
from pairtune.batch.place import Place
from pairtune.data import hub
from pairtune.data.folder import is_data, table_side
from pairtune.data.formats.header import NoRows
from pairtune.data.ledger import Unused, tell
from pairtune.data.read import Chunk, with_tables
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger

MANIFEST = "_pairtune.json"
"""The file by which a folder of our own predictions is known."""
_WILDCARD = re.compile(r"[*?\[]")
_HIDDEN = re.compile(r"(^|/)[._]")
_NEVER_EMPTY = re.compile(r"\.(parquet|parq|pq|arrow|feather|xlsx|zip|gz|bz2|xz|zst)$", re.I)
"""Formats that take some bytes even for no rows. Spark does write CSV files of none."""


@dataclass(frozen=True)
class Piece(Chunk):
    """A chunk, with its place in the input."""

    file_number: int = 0
    number: int = 0
    """Within its file."""
    remarks: tuple[str, ...] = ()
    """Those that the output has a column for."""


class InputFiles:
    """The files in the order of their names. They can be read again and again."""

    def __init__(self, given: Any, options: Reading, piece_rows: int) -> None:
        self._options, self.piece_rows = options, piece_rows
        is_path = isinstance(given, str | PathLike) and not hub.is_hub(given)
        place = Place.of(given) if is_path else None
        self._search = _Search.of(place) if place else None
        self.files = [InputFile(place.name if place else given, place)]
        if self._search:
            self.files = self._search.files(options)
        self.failed: InputFile | None = None
        """The file at which reading has stopped with an error."""

    def require_apart(self, output: Place, *, is_folder: bool) -> None:
        """Refuse an output that is being read, or that the same command would read next time."""
        name = output.full_name
        if any(file.place and file.place.full_name == name for file in self.files):
            raise PairtuneError(f"--output {output} is the file being read. Choose another name.")
        written = output / "part-000000-000000.parquet" if is_folder else output
        if self._search and self._search.would_find(written):
            raise PairtuneError(
                f"--output {output} lies within --file {self._search.given}, so the next run "
                "would score it too. Choose a place beside it."
            )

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
                    chunks = file.chunks(options, self.piece_rows, schema, with_arrow)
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


@dataclass(frozen=True)
class _Search:
    """A --file that is a folder or a pattern."""

    given: Place
    root: Place
    """The folder itself, or the last one before the pattern's first wildcard."""

    @staticmethod
    def of(given: Place) -> "_Search | None":
        """None if it names one file."""
        with given.connected() as files:
            if files.isdir(given.path):
                return _Search(given, given)
            if not _WILDCARD.search(given.name) or "://" in given.name and given.is_local:
                return None
            if files.exists(given.path):
                return None
        root = given
        while _WILDCARD.search(root.name):
            root = root.parent
        return _Search(given, root)

    def files(self, options: Reading) -> list[InputFile]:
        """The files of data that it finds. Those that are passed over are listed."""
        sizes = self._sizes()
        keys = sorted(sizes)
        ours = tuple(key.removesuffix(MANIFEST) for key in keys if key.endswith(f"/{MANIFEST}"))
        unused = [Unused("file", name, "earlier predictions") for name in ours]
        data = []
        for key in keys:
            if _HIDDEN.search(key) or key.startswith(ours):
                continue
            if is_data(key) or self._pattern and "." not in key:
                place = self.root / key
                place = replace(place, name=place.name.removeprefix("./"))
                if sizes[key] == 0 and _NEVER_EMPTY.search(key):
                    raise PairtuneError(
                        f"{place} is damaged: it has 0 bytes, so its writing or copying failed. "
                        "Make it again, or remove it."
                    )
                data.append(InputFile(place.name, place, key))
            else:
                unused.append(Unused("file", key, "not named like data"))
        tables = _tables_of_texts(data, options)
        kept = [file for file in data if file not in tables]
        if not kept:
            raise PairtuneError(
                f"--file {self.given} has no files of data, such as .csv or .parquet ones."
            )
        tell([], [], unused)
        return kept

    def would_find(self, file: Place) -> bool:
        """Whether a file of data at this place would be among `files`."""
        from fsspec.utils import glob_translate

        root = self.root.full_name.rstrip("/") + "/"
        if not file.full_name.startswith(root):
            return False
        key = PurePosixPath(file.full_name.removeprefix(root))
        if _HIDDEN.search(str(key)):
            return False
        if not self._pattern:
            return True
        # A folder that fits the pattern is read whole.
        fits = re.compile(glob_translate(self._pattern)).match
        return any(fits(str(each)) for each in (key, *key.parents[:-1]))

    def _sizes(self) -> dict[str, int | None]:
        """The bytes of every file that it finds, by its path below the root."""
        found: dict[str, Any] = {}
        with self.given.connected() as files:
            tops = {self.root.path: {"type": "directory"}}
            if self._pattern:
                tops = files.glob(self._glob(), detail=True)
            for top, facts in tops.items():
                found |= {top: facts} if facts["type"] == "file" else files.find(top, detail=True)
        return {
            path.removeprefix(self.root.path).lstrip("/"): facts["size"]
            for path, facts in found.items()
            if not path.endswith("/")  # The empty object by which S3's console makes a folder.
        }

    @property
    def _pattern(self) -> str:
        """What follows the root; empty for a folder."""
        return self.given.path.removeprefix(self.root.path).lstrip("/")

    def _glob(self) -> str:
        """The whole pattern. Brackets in the name of the working directory are no part of it."""
        return f"{glob.escape(self.root.path.rstrip('/'))}/{self._pattern}"


def _tables_of_texts(files: list[InputFile], options: Reading) -> list[InputFile]:
    """Those, such as tableA.csv, in which the other files look up their ids."""
    likely = [file for file in files if table_side(file.key, in_a_split=True) is not None]
    others = [file.source for file in files if file not in likely]
    used = with_tables(others[:1], options)[1:] if likely else options.paths()
    paths = {expand(str(each)).resolve() for each in used}
    return [file for file in files if paths and expand(file.source).resolve() in paths]
