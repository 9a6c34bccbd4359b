"""From bytes to text."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TextIO

from pairtune.data.limits import MAX_CELL_CHARS, too_long
from pairtune.data.read.files import File
from pairtune.data.read.table import Lines, shown
from pairtune.utils.errors import PairtuneError

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
# The detector gives the web's names. Python's codecs of those names lack what Windows added.
_WINDOWS = {
    "gbk": "gb18030",
    "shift_jis": "cp932",
    "big5": "cp950",
    "euc-kr": "cp949",
    "windows-874": "cp874",
}
_OTHER_LATIN = {"cp1250", "cp1254", "cp1257", "cp1258", "iso8859-2", "iso8859-4", "iso8859-13"}
_CONTROL = re.compile("[\x00-\x08\x0e-\x19]")
_SAMPLE_BYTES = 2**18


@dataclass(frozen=True)
class Text:
    file: File
    encoding: str

    @contextmanager
    def open(self, newline: str | None = "") -> Iterator[TextIO]:
        with self.file.open() as stream:
            yield io.TextIOWrapper(stream, self.encoding, errors="replace", newline=newline)

    def head(self) -> str:
        with self.open() as stream:
            return stream.read(2**16).lstrip("\ufeff")

    def lines(self) -> Generator[str, None, None]:
        """With their ends. A lone carriage return ends a line only in a file that has no others."""
        ends = re.findall(r"\r{0,2}\n|\r", self.head())
        with self.open(
            "" if 2 * ends.count("\r") >= len(ends) or ends[0] == "\r" else "\n"
        ) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_CELL_CHARS), ""), 1):
                if len(line) == MAX_CELL_CHARS:
                    raise too_long(f"{self.file.source}, line {number}", "the line")
                # Files that were joined end to end each bring their own mark.
                yield line.lstrip("\ufeff") if line[0] == "\ufeff" else line


def decode(file: File, given: str | None, sibling: str | None, notes: list[str]) -> Text:
    """`given` is the user's choice, and `sibling` the encoding of another split."""
    head = file.head()
    given = given and _codec(given)
    encoding = next((name for bom, name in _BOMS.items() if head.startswith(bom)), None)
    if encoding is None and given in (None, "utf-16", "utf-32"):
        encoding = _wide(head) or (given and f"{given}-le")
    text = Text(file, encoding or given or "utf-8")
    start = text.head()
    if len(_CONTROL.findall(start)) > max(3, 0.02 * len(start)):
        raise PairtuneError(
            f"{file.source} is not text, nor an xlsx or Parquet file. Save it as CSV, or pass "
            "--encoding if it is text."
        )
    if _decodes(text):
        return text
    if not (encoding or given) and (sample := _foreign_lines(file)):
        text = Text(file, _code_page(sample, sibling))
        word = re.search(r"\w{0,8}[^\x00-\x7f]+\w*", sample.decode(text.encoding, "replace"))
        notes.append(
            f"{file.source} is not UTF-8, and is read as {text.encoding}, as in "
            f"{shown(word[0] if word else '', 20)}. If that looks wrong: --encoding"
        )
        if _decodes(text):
            return text
    _report_damage(text, given is not None, notes)
    return text


def _codec(name: str) -> str:
    try:
        codec = codecs.lookup(name).name
        b"a\xff".decode(codec, "replace")
    except (LookupError, ValueError):
        raise PairtuneError(
            f"--encoding {name!r} is not a text encoding. Try utf-8, utf-16, cp1252, cp1251, gbk, "
            "big5 or cp932."
        ) from None
    return "utf-8" if codec == "utf-8-sig" else codec


def _wide(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark: the one in which the separators come out as themselves."""
    if b"\0" not in head:
        return None

    def separators(name: str) -> int:
        text = head.decode(name, "replace")[:-1]
        sound = "\ufffd" not in text and len(_CONTROL.findall(text)) <= 0.02 * len(text)
        return len(re.findall('[\n\r\t,;|" ]', text)) if sound else 0

    best = max((name for name in _BOMS.values() if name != "utf-8"), key=separators)
    return best if separators(best) >= max(2, len(re.findall(b"[\n\r\t, ]", head)) / 20) else None


def _decodes(text: Text) -> bool:
    decoder = codecs.getincrementaldecoder(text.encoding)()
    with text.file.open() as stream:
        try:
            for block in iter(partial(stream.read, 2**20), b""):
                decoder.decode(block)
            decoder.decode(b"", final=True)
        except UnicodeError:
            return False
    return True


def _pieces(text: Text) -> Iterator[str]:
    """Lines, in pieces if they are very long, as a JSON array on one line is."""
    with text.open() as stream:
        yield from iter(partial(stream.readline, MAX_CELL_CHARS), "")


def _foreign_lines(file: File) -> bytes:
    """Lines that are not UTF-8, or nothing if the file is UTF-8 with some damage.

    Text in a code page is almost never valid UTF-8 by chance, so a few valid lines outweigh more
    that are not.
    """
    sample = bytearray()
    for_utf8 = against = 0
    for piece in _pieces(Text(file, "latin-1")):
        if piece.isascii():
            continue
        raw = piece.encode("latin-1")
        decoded = raw.decode("utf-8", "replace")
        broken = decoded.count("\ufffd") - raw.count("\ufffd".encode())
        whole = len(decoded) - len(decoded.encode("ascii", "ignore")) - broken
        # Curly quotes and dashes that lost their last byte.
        clipped = len(re.findall(rb"\xe2\x80(?![\x80-\xbf])", raw))
        if whole + clipped >= broken + (broken > clipped):
            for_utf8 += 1
        else:
            against += 1
            start = re.search(rb"[\x80-\xff]", raw)
            sample += raw[max(0, start.start() - 200) :][:_SAMPLE_BYTES] if start else b""
            if len(sample) >= _SAMPLE_BYTES:
                break
    return b"" if 5 * for_utf8 >= against else bytes(sample)


def _code_page(sample: bytes, sibling: str | None) -> str:
    from chardetng_py import EncodingDetector

    if (
        sibling
        and not sibling.startswith("utf")
        and "\ufffd" not in sample.decode(sibling, "replace")
    ):
        return sibling
    detector = EncodingDetector()
    detector.feed(sample, last=False)
    name = detector.guess(tld=None, allow_utf8=False).lower()
    page = codecs.lookup(_WINDOWS.get(name, name)).name
    if page in _OTHER_LATIN:
        # One "£5" or "naïve" in English is enough for the detector to see "Ł5" or "naīve".
        both = zip(sample.decode(page, "replace"), sample.decode("cp1252", "replace"), strict=True)
        if sum(own != western != "£" for own, western in both) < max(3, len(sample) / 250):
            return "cp1252"
    return page


def _report_damage(text: Text, chosen: bool, notes: list[str]) -> None:
    damaged, total = Lines(), 0
    for total, piece in enumerate(_pieces(text), 1):
        if "\ufffd" in piece:
            damaged.add(total)
    source, encoding = text.file.source, text.encoding
    if damaged.count > max(10, total * (0.6 if chosen else 0.1)):
        raise PairtuneError(
            f"{source} is not valid {encoding} on {damaged.listed()}: it may mix two encodings. "
            "Save it as UTF-8, or name its encoding with --encoding."
        )
    notes.append(
        f"Warning: {source}: bytes that are not {encoding} became \ufffd on {damaged.listed()}. "
        "If the file has another encoding: --encoding"
    )
