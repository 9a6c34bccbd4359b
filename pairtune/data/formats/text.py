"""A file as bytes, unpacked if it is compressed, and as text."""

import codecs
import io
import re
import shutil
import tempfile
import zipfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, Any, TextIO

from xopen import xopen

from pairtune.data.formats.encodings import detect_encoding
from pairtune.data.ledger import Ledger
from pairtune.data.limits import MAX_CELL_CHARS, check_expansion, too_long
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.data.table import Lines, shown
from pairtune.utils.errors import PairtuneError

ZIP = b"PK\x03\x04"
HEAD_CHARS = 2**16
_SAMPLE_LINES = 200


@dataclass
class File:
    """What a format's reader is given. It can be opened again and again."""

    path: Path
    source: str
    options: Reading
    hints: Schema
    """How another file of the same data was written, which settles what this one leaves open."""
    ledger: Ledger
    may_be_a_list: bool
    """Whether one column would do, so that a comma is more likely part of a text."""

    @contextmanager
    def open(self, seekable: bool = False) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked."""
        with ExitStack() as stack:
            try:
                # Given a stream with a name, xopen would trust its ending over the content.
                named = stack.enter_context(self.path.open("rb"))
                raw = stack.enter_context(open(named.fileno(), "rb", closefd=False))
                stream = stack.enter_context(self._zipped(raw) or xopen(raw, "rb", threads=0))
                if stream is not raw:
                    stream = io.BufferedReader(_Bounded(stream, self), 2**16)
                if seekable and stream is not raw:
                    unpacked = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(stream, unpacked)
                    unpacked.seek(0)
                    stream = unpacked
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
            has_password = any(archive.getinfo(name).flag_bits & 1 for name in names)
            if len(names) == 1 and not has_password:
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
        """The first bytes, which tell the binary formats apart."""
        with self.open() as stream:
            return stream.read(4096)

    def damaged(self, error: Exception) -> PairtuneError:
        """The error for a file that its format's library cannot read."""
        return PairtuneError(
            f"{self.source} is damaged or cut short ({str(error).strip()[:200]}). Save or download "
            "it again."
        )

    @contextmanager
    def text(self, newline: str | None = "") -> Iterator[TextIO]:
        """The file's text. A byte that its encoding lacks becomes U+FFFD."""
        with self.open() as stream:
            yield io.TextIOWrapper(stream, self.encoding, "replace", newline)

    @cached_property
    def head(self) -> str:
        """The start of the text, which tells the text formats apart."""
        with self.text() as stream:
            return stream.read(HEAD_CHARS).lstrip("\ufeff")

    def lines(self) -> Generator[str, None, None]:
        """The lines, with their ends. A lone carriage return ends one only if most end so."""
        ends = re.findall(r"\r{0,2}\n|\r", self.head)
        returns_end_lines = 2 * ends.count("\r") >= len(ends) or ends[0] == "\r"
        with self.text("" if returns_end_lines else "\n") as text:
            for number, line in enumerate(_pieces(text, MAX_CELL_CHARS), 1):
                if len(line) == MAX_CELL_CHARS:
                    raise too_long(f"{self.source}, line {number}", "the line")
                # Joined files each bring their own mark, and DOS ended a file with Ctrl-Z.
                yield line.lstrip("\ufeff\x1a") if line[0] in "\ufeff\x1a" else line

    @cached_property
    def encoding(self) -> str:
        """The codec that --encoding names, or else the one that chardet finds."""
        self.ledger.use_flags("encoding")
        name = _codec(self.options.encoding) if self.options.encoding else None
        if name is None or name in ("utf-16", "utf-32"):  # These leave the byte order open.
            name = self._detected()
        self._report_broken_bytes(name)
        return name

    def _detected(self) -> str:
        """chardet's answer for the first lines outside ASCII, which alone tell encodings apart."""
        sample = self.magic
        if 2 * sample.count(0) <= sample.count(b"\n"):  # Not UTF-16, with its NUL in each line.
            with self.open() as stream:
                lines = list(islice(filterfalse(bytes.isascii, _pieces(stream)), _SAMPLE_LINES))
            # chardet rules UTF-8 out for one broken byte, which would garble every other line.
            texts = [codecs.utf_8_decode(line, "surrogateescape")[0] for line in lines]
            if 6 * sum(not re.search("[\udc80-\udcff]", text) for text in texts) >= len(texts):
                return "utf-8"
            sample = b"".join(lines)
        # A short split has too little text to go by, so it is offered only train's code page.
        hint = self.hints.encoding
        found = detect_encoding(sample, hint if hint and not hint.startswith("utf") else None)
        if found is None:
            raise PairtuneError(
                f"{self.source} is not text, nor an xlsx or Parquet file. Save it as CSV, or pass "
                "--encoding if it is text."
            )
        name = codecs.lookup(found).name
        word = re.search(r"\w{0,8}[^\x00-\x7f]+\w*", sample.decode(name, "replace"))
        if word and not name.startswith("utf"):
            self.ledger.notes.append(
                f"{self.source} is not UTF-8, and is read as {name}, as in {shown(word[0], 20)}. "
                "If that looks wrong: --encoding"
            )
        return name

    def _report_broken_bytes(self, encoding: str) -> None:
        """Warn of a few lines that the encoding does not fit, and refuse a file with many."""
        try:
            with self.open() as stream:
                for _ in codecs.iterdecode(iter(partial(stream.read, 2**20), b""), encoding):
                    pass
            return
        except UnicodeError:
            broken, total = Lines(), 0
        with self.open() as stream:
            for total, line in enumerate(_pieces(io.TextIOWrapper(stream, encoding, "replace")), 1):
                if "\ufffd" in line:
                    broken.add(total)
        if broken.count > max(10, total * (0.6 if self.options.encoding else 0.1)):
            raise PairtuneError(
                f"{self.source} is not valid {encoding} on {broken.listed()}: it may mix two "
                "encodings. Save it as UTF-8, or name its encoding with --encoding."
            )
        self.ledger.warnings.append(
            f"{self.source}: bytes that are not {encoding} became \ufffd on {broken.listed()}. If "
            "the file has another encoding: --encoding"
        )


class _Bounded(io.RawIOBase):
    """A stream of unpacked bytes that stops a small file from expanding without end."""

    def __init__(self, stream: Any, file: File) -> None:
        self.stream, self.file, self.unpacked = stream, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            size = self.stream.readinto(buffer)
        except Exception as error:  # each codec has errors of its own
            raise self.file.damaged(error) from error
        self.unpacked += size
        check_expansion(self.file.source, self.file.size, self.unpacked)
        return size


def _pieces(stream: IO[Any], size: int = 2**20) -> Iterator[Any]:
    """Lines, in pieces if they are very long, as a JSON array on one line is."""
    return iter(partial(stream.readline, size), stream.read(0))


def _codec(name: str) -> str:
    """Python's name for the encoding that --encoding names."""
    try:
        b"a\xff".decode(name, "replace")
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise PairtuneError(
            f"--encoding {name!r} is not a text encoding. Try utf-8, utf-16, cp1252, cp1251, gbk, "
            "big5 or cp932."
        ) from None
