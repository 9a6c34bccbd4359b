"""`Place`: where a file or folder is, on this machine or, through fsspec, in a store such as S3."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.files import expand, is_url

_PASSWORD = re.compile(r"(://[^/:@]*):[^/]*@")


@dataclass(frozen=True)
class Place:
    """A path, with the way to its file system. Nothing need be there yet."""

    name: str
    """As the user wrote it, less any password. It is for messages only."""
    path: str
    """Within its file system, which for a store leaves out the host."""
    address: str | None = field(default=None, repr=False)
    """Any address in the same store, with its host and login. None on this machine."""

    @staticmethod
    def of(given: str | os.PathLike[str]) -> "Place":
        """The place that a path or an address names."""
        import fsspec

        text = os.fspath(given)
        name = _PASSWORD.sub(r"\1@", text).replace(os.sep, "/").rstrip("/") or "/"
        if not is_url(given):
            return Place(name, expand(text).absolute().as_posix())
        with _reaching(name):
            files, path = fsspec.url_to_fs(text)
        if "file" in files.protocol:
            return Place.of(path)
        return Place(name, path.rstrip("/") or path, text)

    def __str__(self) -> str:
        return self.name

    def __truediv__(self, name: str) -> "Place":
        return replace(
            self, name=f"{self.name.rstrip('/')}/{name}", path=f"{self.path.rstrip('/')}/{name}"
        )

    @property
    def parent(self) -> "Place":
        name, path = self.name.rpartition("/")[0], self.path.rpartition("/")[0]
        return replace(self, name=name or ".", path=path or "/")

    @property
    def last_name(self) -> str:
        """The name of the file or folder itself."""
        return self.path.rpartition("/")[2]

    @property
    def is_local(self) -> bool:
        return self.address is None

    @property
    def full_name(self) -> str:
        """A name that is the same however the place was written, by which to compare places."""
        if self.address is None:
            return Path(os.path.realpath(self.path)).as_posix()
        host = self.address.partition("://")[2].partition("/")[0].rpartition("@")[2]
        return f"{host}:{self.path}"

    @contextmanager
    def connected(self) -> Iterator[Any]:
        """Yield fsspec's file system for one piece of work, and explain any failure of that work.

        It is asked for each time, since a server such as FTP's hangs up during a long job.
        """
        import fsspec

        with _reaching(self.name):
            files = fsspec.url_to_fs(self.address)[0] if self.address else fsspec.filesystem("file")
            # fsspec keeps listings for the life of the process, whatever others write meanwhile.
            files.invalidate_cache()
            yield files


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    """Turn a store's refusal into a message. Each store's library has errors of its own."""
    try:
        yield
    except PairtuneError:
        raise
    except Exception as error:
        # Some give a missing file's path as their whole message.
        cause = f"not found ({brief(error)})" if type(error) is FileNotFoundError else brief(error)
        raise PairtuneError(
            f"Could not use {name}: {cause.rstrip('.')}. Check the address and your access to it."
        ) from error
