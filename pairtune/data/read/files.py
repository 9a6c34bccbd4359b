"""A file's bytes, unpacked if they are compressed."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pairtune.data.limits import check_expansion
from pairtune.utils.errors import PairtuneError

_PACKED: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9]1AY&SY": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, NotImplementedError)
ZIP = b"PK\x03\x04"


@dataclass(frozen=True)
class File:
    """Can be opened again and again: the guesses about a text file each take a pass over it."""

    path: Path
    source: str

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with ExitStack() as stack:
                raw = stack.enter_context(self.path.open("rb"))
                unpacked = self._unpack(raw, stack)
                yield raw if unpacked is None else io.BufferedReader(_Bounded(unpacked, self))
        except PermissionError as error:
            raise PairtuneError(
                f"{self.source} cannot be opened: permission denied. Check its permissions, and "
                "close it if it is open in a spreadsheet."
            ) from error
        except _DAMAGE as error:
            raise self.damaged(error) from error

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """For formats that keep their index at the end."""
        with self.open() as stream:
            if stream.seekable():
                yield stream
            else:
                with tempfile.TemporaryFile() as copy:
                    shutil.copyfileobj(stream, copy)
                    copy.seek(0)
                    yield copy

    def head(self, size: int = 2**16) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def check_expansion(self, unpacked_bytes: int) -> None:
        check_expansion(self.source, self.path.stat().st_size, unpacked_bytes)

    def damaged(self, error: Exception) -> PairtuneError:
        return PairtuneError(
            f"{self.source} is damaged or cut short ({str(error).strip()[:200]}). Save or download "
            "it again."
        )

    def _unpack(self, raw: IO[bytes], stack: ExitStack) -> IO[bytes] | None:
        magic = raw.read(10)
        raw.seek(0)
        for pattern, opener in _PACKED.items():
            if re.match(pattern, magic):
                return stack.enter_context(opener(raw))
        if not magic.startswith(ZIP):
            return None
        archive = stack.enter_context(zipfile.ZipFile(raw))
        names = archive.namelist()
        if "[Content_Types].xml" in names or "mimetype" in names:
            raw.seek(0)
            return None
        names = [name for name in names if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
        if len(names) != 1 or archive.getinfo(names[0]).flag_bits & 1:
            raise PairtuneError(
                f"{self.source} is a zip archive that holds several files or has a password. "
                "Unpack it, and give the folder or one file."
            )
        return stack.enter_context(archive.open(names[0]))


class _Bounded(io.RawIOBase):
    """Stops a small file from expanding without end."""

    def __init__(self, stream: IO[bytes], file: File) -> None:
        self._stream, self._source = stream, file.source
        self._packed, self._unpacked = file.path.stat().st_size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        self._unpacked += len(data)
        check_expansion(self._source, self._packed, self._unpacked)
        buffer[: len(data)] = data
        return len(data)
