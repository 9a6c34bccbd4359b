"""`Folder`: a folder on this machine or, through fsspec, in a store such as S3."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike, fspath
from pathlib import Path
from typing import IO, Any

from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.files import PARTIAL, expand, replacing


def is_url(place: object) -> bool:
    """Whether it is an address for fsspec. Web pages and the Hub's data sets are not."""
    return isinstance(place, str) and bool(re.match(r"(?!https?:|hf:)\w\w+://", place))


def file_system(place: str | PathLike[str]) -> tuple[Any, str]:
    """fsspec's file system for a path or an address, and the path within it."""
    import fsspec

    if not is_url(place):
        return fsspec.filesystem("file"), expand(place).absolute().as_posix()
    with reaching(place):
        return fsspec.url_to_fs(place)


def is_local(files: Any) -> bool:
    """Whether a file system is this machine's own."""
    return "file" in files.protocol


@contextmanager
def reaching(place: object) -> Iterator[None]:
    """Turn a store's refusal into a message. Each store's library has errors of its own."""
    try:
        yield
    except PairtuneError:
        raise
    except Exception as error:
        raise PairtuneError(
            f"Could not use {place}: {brief(error)}. Check the address and your access to it."
        ) from error


class Folder:
    """A folder that need not exist yet. A file appears in it only when it is whole."""

    def __init__(self, place: str | PathLike[str]) -> None:
        self.name = fspath(place).rstrip("/") or "/"
        self._files, path = file_system(place)
        self._path = path.rstrip("/")

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, name: str) -> "Folder":
        return Folder(f"{self.name}/{name}")

    def names(self) -> list[str]:
        """Those of the files and folders in it."""
        with reaching(self), suppress(FileNotFoundError):
            paths = self._files.ls(self._path, detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    @contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Yield one of its files, open."""
        with reaching(f"{self}/{name}"), self._files.open(f"{self._path}/{name}") as file:
            yield file

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a path on this machine to fill. Afterwards it is the folder's file of that name."""
        target = f"{self._path}/{name}"
        if is_local(self._files):
            with replacing(Path(target)) as partial:
                yield partial
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield Path(scratch, name)
            with reaching(self):
                hidden = f"{self._path}/.{name}.0{PARTIAL}"
                with suppress(PermissionError):  # Some stores would make a bucket.
                    self._files.makedirs(self._path, exist_ok=True)
                self._files.put_file(str(Path(scratch, name)), hidden)
                self._files.mv(hidden, target)

    def remove(self, name: str = "") -> None:
        """Delete one of its files if that is there; with no name, the whole folder."""
        path = f"{self._path}/{name}".rstrip("/")
        with reaching(self), suppress(FileNotFoundError):
            # Not `rm`, which would take a name with brackets for a pattern.
            for file in [path] if name else self._files.find(path):
                self._files.rm_file(file)
            if not name and is_local(self._files):
                for folder, _, _ in list(self._files.walk(path, topdown=False)):
                    self._files.rmdir(folder)
