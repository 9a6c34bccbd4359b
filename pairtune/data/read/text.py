"""A file as bytes, unpacked if it is compressed, and as text."""

import codecs
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any, TextIO

from xopen import xopen

from pairtune.data.limits import MAX_CELL_CHARS, check_expansion, too_long
from pairtune.data.read.settings import Reading
from pairtune.data.read.table import Habits, Lines, shown
from pairtune.utils.errors import PairtuneError

ZIP = b"PK\x03\x04"
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNICODE = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_CLIPPED_QUOTE = re.compile(rb"\xe2\x80(?![\x80-\xbf])")


@dataclass
class File:
    """What a format's reader is given. It can be opened again and again."""

    path: Path
    source: str
    options: Reading
    sibling: Habits
    notes: list[str]

    @contextmanager
    def open(self, seekable: bool = False) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            enter = stack.enter_context
            try:
                # Given a name, xopen would trust its ending over the content.
                raw = enter(open(enter(self.path.open("rb")).fileno(), "rb", closefd=False))  # noqa: SIM115
                stream = enter(self._zipped(raw) or xopen(raw, "rb", threads=0))
                if stream is not raw:
                    stream = io.BufferedReader(_Bounded(stream, self), 2**16)
                if seekable and stream is not raw:
                    shutil.copyfileobj(stream, stream := enter(tempfile.TemporaryFile()))  # noqa: SIM115
                    stream.seek(0)
                yield stream
            except PermissionError as error:
                raise PairtuneError(
                    f"{self.source} cannot be opened: permission denied. Check its permissions, "
                    "and close it if it is open in a spreadsheet."
                ) from error
            except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
                raise self.damaged(error) from error

    def _zipped(self, raw: io.BufferedReader) -> IO[bytes] | None:
        """The one file in a zip archive. A workbook is a zip archive too, and is left whole."""
        if not raw.peek().startswith(ZIP):
            return None
        with zipfile.ZipFile(self.path) as archive:
            names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", n)]
            if "[Content_Types].xml" in names or "mimetype" in names:
                return None
            if len(names) == 1 and not archive.getinfo(names[0]).flag_bits & 1:
                return archive.open(names[0])
        raise PairtuneError(
            f"{self.source} is a zip archive that holds several files or has a password. Unpack "
            "it, and give the folder or one file."
        )

    @cached_property
    def size(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def magic(self) -> bytes:
        with self.open() as stream:
            return stream.read(4096)

    def damaged(self, error: Exception) -> PairtuneError:
        return PairtuneError(
            f"{self.source} is damaged or cut short ({str(error).strip()[:200]}). Save or download "
            "it again."
        )

    @contextmanager
    def text(self, newline: str | None = "") -> Iterator[TextIO]:
        with self.open() as stream:
            yield io.TextIOWrapper(stream, self.encoding, "replace", newline)

    @cached_property
    def head(self) -> str:
        with self.text() as stream:
            return stream.read(2**16).lstrip("\ufeff")

    def lines(self) -> Generator[str, None, None]:
        """With their ends. A lone carriage return ends a line only in a file that has no others."""
        ends = re.findall(r"\r{0,2}\n|\r", self.head)
        with self.text(
            "" if 2 * ends.count("\r") >= len(ends) or ends[0] == "\r" else "\n"
        ) as text:
            for number, line in enumerate(_pieces(text, MAX_CELL_CHARS), 1):
                if len(line) == MAX_CELL_CHARS:
                    raise too_long(f"{self.source}, line {number}", "the line")
                # Joined files each bring their own mark, and DOS ended a file with Ctrl-Z.
                yield line.lstrip("\ufeff\x1a") if line[0] in "\ufeff\x1a" else line

    @cached_property
    def encoding(self) -> str:
        name = self.options.encoding
        try:
            b"a\xff".decode(name := name and codecs.lookup(name).name or "utf-16", "replace")
        except (LookupError, ValueError):
            raise PairtuneError(
                f"--encoding {self.options.encoding!r} is not a text encoding. Try utf-8, utf-16, "
                "cp1252, cp1251, gbk, big5 or cp932."
            ) from None
        # These two names leave the byte order open.
        if name in ("utf-16", "utf-32") or self.magic.startswith(_MARKS):
            name = _detect(self)
        _check_damage(self, name)
        return name


class _Bounded(io.RawIOBase):
    """Stops a small file from expanding without end."""

    def __init__(self, stream: Any, file: File) -> None:
        self.stream, self.file, self.unpacked = stream, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            self.unpacked += (size := self.stream.readinto(buffer))
        except Exception as error:  # each codec has errors of its own
            raise self.file.damaged(error) from error
        check_expansion(self.file.source, self.file.size, self.unpacked)
        return size


def _pieces(stream: IO[Any], size: int = 2**20) -> Iterator[Any]:
    """Lines, in pieces if they are very long, as a JSON array on one line is."""
    return iter(partial(stream.readline, size), stream.read(0))


def _detect(file: File) -> str:
    data = file.magic
    if data.startswith(codecs.BOM_UTF8):
        return "utf-8"
    # UTF-16 and UTF-32 have a NUL beside each line feed, and cannot be cut into lines as bytes.
    if 2 * data.count(0) <= data.count(b"\n") and not data.startswith(_MARKS):
        # Only lines outside ASCII tell encodings apart, and the first may be far down.
        lines, size = [], 0
        with file.open() as stream:
            for line in filterfalse(bytes.isascii, _pieces(stream)):
                lines.append(line)
                if (size := size + len(line)) > 2**18:
                    break
        # chardet rules UTF-8 out for one broken byte, which would garble every other line.
        mended = (_CLIPPED_QUOTE.sub(b"", line) for line in lines)
        texts = (codecs.utf_8_decode(line, "surrogateescape")[0] for line in mended)
        if 6 * sum(not re.search("[\udc80-\udcff]", text) for text in texts) >= len(lines):
            return "utf-8"
        data = b"".join([b"\n", *lines])

    import chardet

    sibling = None if file.options.encoding else file.sibling.encoding
    among = [sibling, *_UNICODE] if sibling and not sibling.startswith("utf") else None
    found = chardet.detect(data, max_bytes=len(data), prefer_superset=True, include_encodings=among)
    if found["encoding"] is None:
        raise PairtuneError(
            f"{file.source} is not text, nor an xlsx or Parquet file. Save it as CSV, or pass "
            "--encoding if it is text."
        )
    name = codecs.lookup(found["encoding"]).name
    if not name.startswith("utf"):
        word = re.search(r"\w{0,8}[^\x00-\x7f]+\w*", data.decode(name, "replace"))
        if word is None:
            return "utf-8"
        file.notes.append(
            f"{file.source} is not UTF-8, and is read as {name}, as in {shown(word[0], 20)}. If "
            "that looks wrong: --encoding"
        )
    return name


def _check_damage(file: File, encoding: str) -> None:
    with file.open() as stream, suppress(UnicodeError):
        for _ in codecs.iterdecode(iter(partial(stream.read, 2**20), b""), encoding):
            pass
        return
    damaged, total = Lines(), 0
    with file.open() as stream:
        for total, piece in enumerate(_pieces(io.TextIOWrapper(stream, encoding, "replace")), 1):
            if "\ufffd" in piece:
                damaged.add(total)
    if damaged.count > max(10, total * (0.6 if file.options.encoding else 0.1)):
        raise PairtuneError(
            f"{file.source} is not valid {encoding} on {damaged.listed()}: it may mix two "
            "encodings. Save it as UTF-8, or name its encoding with --encoding."
        )
    file.notes.append(
        f"Warning: {file.source}: bytes that are not {encoding} became \ufffd on "
        f"{damaged.listed()}. If the file has another encoding: --encoding"
    )
