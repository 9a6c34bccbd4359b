"""`Folder`: a folder to write files in, on this machine or in a store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from pairtune.batch.place import Place
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, replacing


class Folder:
    """A folder that need not exist yet. A file appears in it only when it is whole."""

    def __init__(self, place: Place) -> None:
        self.place = place

    def __str__(self) -> str:
        return self.place.name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(self.place / name)

    def exists(self) -> bool:
        """Whether a folder is there."""
        with self.place.connected() as files:
            return files.isdir(self.place.path)

    def names(self) -> list[str]:
        """Those of the files and folders in it."""
        with self.place.connected() as files, suppress(FileNotFoundError):
            paths = files.ls(self.place.path, detail=False)
            # S3's console makes a folder as an empty object, whose name ends with a slash.
            inner = (path for path in paths if path != f"{self.place.path}/")
            return sorted(path.rstrip("/").rpartition("/")[2] for path in inner)
        return []

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Yield one of its files, open."""
        place = self.place / name
        with place.connected() as files, files.open(place.path) as file:
            yield file

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path on this machine to fill. Afterwards it is the folder's file of that name."""
        if self.place.is_local:
            with replacing(Path(self.place.path, name)) as partial:
                yield partial
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, name)
            with self.place.connected() as files:
                self._upload(files, Path(scratch, name))

    def try_writing(self) -> None:
        """Fail now, and not after hours of scoring, if no file can be written here."""
        name = f".pairtune.0{PARTIAL}"
        with self.writing(name) as path:
            path.touch()
        with suppress(PairtuneError):  # Leave to write need not include leave to delete.
            self.remove(name)

    def remove(self, name: str = "") -> None:
        """Delete one of its files if that is there; with no name, the whole folder."""
        path = (self.place / name).path if name else self.place.path
        with self.place.connected() as files:
            if not files.exists(path):
                return
            # Not `rm`, which would take a name with brackets for a pattern.
            for file in [path] if name else files.find(path):
                files.rm_file(file)
            if not name and not self._is_in_a_bucket:
                for folder, _, _ in list(files.walk(path, topdown=False)):
                    files.rmdir(folder)

    @property
    def _is_in_a_bucket(self) -> bool:
        """Whether the store holds objects, as S3 does. Its paths begin with a bucket's name."""
        return not self.place.is_local and not self.place.path.startswith("/")

    def _upload(self, files: Any, file: Path) -> None:
        from fsspec import AbstractFileSystem

        target = (self.place / file.name).path
        if not self._is_in_a_bucket:  # There, this would create a bucket whose name is mistyped.
            files.makedirs(self.place.path, exist_ok=True)
        # An object appears only when it is whole. fsspec's own `mv` is no rename, but a copy.
        if self._is_in_a_bucket or type(files).mv is AbstractFileSystem.mv:
            files.put_file(str(file), target)
        else:
            hidden = (self.place / f".{file.name}.0{PARTIAL}").path
            files.put_file(str(file), hidden)
            files.mv(hidden, target)
