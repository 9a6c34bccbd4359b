"""Tokens on disk, so that a data set is tokenized once and takes little memory.

An entry is one file: ids, offsets, segments, four counts, and a checksum of all that. Each
builder writes a file of its own and renames it into place. Two builders write the same bytes,
so there is no lock for a killed process to leave behind.
"""

import os
import shutil
import struct
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode, encoder_of
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.console import Progress, note

_FORMAT = 1
_MOST_BYTES = 5 << 30
_MOST_ENTRIES = 500
_ABANDONED_SECONDS = 3600
_COUNTS = struct.Struct("<4q")
"""Tokens, sequences, rows cut, unknown tokens."""
_CHECKSUM_BYTES = 8
_BLOCK = 1 << 20


def cache_folder() -> Path:
    if own := os.environ.get("PAIRTUNE_CACHE"):
        return Path(own, "tokens")
    # Path.home() raises for a user with no home, as in some containers.
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(tempfile.gettempdir() if base.startswith("~") else base, "pairtune", "tokens")


def cached_tokens(
    pairs: Pairs, tokenizer: Tokenizer, limits: Limits, rebuild: bool = False
) -> Tokens:
    """`encode`, memory-mapped from the cache, and built there first if need be."""
    path = _entry(pairs, tokenizer, limits)
    per_row = 2 if limits.apart and pairs.text_b is not None else 1
    if not rebuild and (tokens := _open(path, per_row)) is not None:
        return tokens
    reason = "what was written could not be read back"
    try:
        _prune(path)
        with Progress(f"Tokenizing {pairs.source}", len(pairs), unit="row") as progress:
            _build(path, encoder_of(tokenizer).chunks(pairs, limits), progress)
        _prune(path)
    except OSError as error:
        reason = error.strerror or str(error)
    # Even after an error: Windows will not replace a file that a faster builder has mapped.
    if (tokens := _open(path, per_row)) is not None:
        return tokens
    note(
        f"Could not cache tokens in {path.parent} ({reason}), so they stay in memory. "
        "Set PAIRTUNE_CACHE to choose another folder."
    )
    return encode(pairs, tokenizer, limits)


def cached_number(
    pairs: Pairs, tokenizer: Tokenizer, question: object, answer: Callable[[], int]
) -> int:
    """A figure that takes tokenizing to find, kept beside the tokens."""
    path = _entry(pairs, tokenizer, question)
    with suppress(OSError):
        if _is_whole(path):
            return int(path.read_bytes()[:-_CHECKSUM_BYTES])
    number = answer()
    with suppress(OSError):
        _prune(path)
        with _creating(path) as file:
            file.write(str(number).encode())
    return number


def _entry(pairs: Pairs, tokenizer: Tokenizer, settings: object) -> Path:
    key = f"{_FORMAT} {pairs.text_digest} {encoder_of(tokenizer).digest} {settings!r}"
    return cache_folder() / f"{xxhash.xxh3_128_hexdigest(key.encode())}.entry"


def _build(path: Path, chunks: Iterable[Tokens], progress: Progress) -> None:
    offsets = [np.zeros(1, np.int64)]
    total = cut = unknown = 0
    with _creating(path) as file, tempfile.TemporaryFile(dir=path.parent) as segments:
        for chunk in chunks:
            file.write(chunk.ids.astype("<i4").tobytes())
            segments.write(chunk.segments.tobytes())
            offsets.append(chunk.offsets[1:] + total)
            total, cut, unknown = total + len(chunk.ids), cut + chunk.cut, unknown + chunk.unknown
            progress.advance(len(chunk))
        file.write(bytes(-file.tell() % 8))
        for part in offsets:
            file.write(part.astype("<i8").tobytes())
        segments.seek(0)
        shutil.copyfileobj(segments, file, _BLOCK)
        file.write(_COUNTS.pack(total, sum(map(len, offsets)) - 1, cut, unknown))


def _open(path: Path, per_row: int) -> Tokens | None:
    """The entry, or None if it is missing or damaged."""
    try:
        if not _is_whole(path):
            return None
        # Copy-on-write, since torch warns about arrays that are read-only.
        data = np.asarray(np.memmap(path, np.uint8, mode="c"))[:-_CHECKSUM_BYTES]
    except OSError:
        return None
    total, sequences, cut, unknown = _COUNTS.unpack(data[-_COUNTS.size :].tobytes())
    offsets_at = 4 * (total + total % 2)
    segments_at = offsets_at + 8 * (sequences + 1)
    return Tokens(
        data[: 4 * total].view("<i4"),
        data[segments_at : segments_at + total],
        data[offsets_at:segments_at].view("<i8"),
        per_row,
        cut,
        unknown,
    )


@contextmanager
def _creating(path: Path) -> Iterator[BinaryIO]:
    """A file that gets its checksum and its name once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Not named by process id: several machines may share the folder.
    partial = path.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("w+b") as file:
            yield file
            file.write(_checksum(file, file.tell(), path))
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def _is_whole(path: Path) -> bool:
    """Check an entry, and mark it as just used."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        whole = size > 0 and _checksum(file, size, path) == file.read()
    with suppress(OSError):
        os.utime(path)
    return whole


def _checksum(file: BinaryIO, size: int, path: Path) -> bytes:
    """Of the entry's name and the file's first `size` bytes, where it leaves the file."""
    digest = xxhash.xxh3_64(path.name.encode())
    file.seek(0)
    for start in range(0, size, _BLOCK):
        digest.update(file.read(min(_BLOCK, size - start)))
    file.seek(size)
    return digest.digest()


def _prune(keep: Path) -> None:
    """Remove what killed builders left, and the least recently used entries over the limits."""
    entries = []
    for path in keep.parent.glob("?" * 32 + ".*"):
        with suppress(OSError):
            stat = path.stat()
            if path.suffix == ".entry":
                entries.append((path == keep, stat.st_mtime, stat.st_size, path))
            elif path.suffix == ".partial" and time.time() - stat.st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    total = 0
    for count, (kept, _, size, path) in enumerate(sorted(entries, reverse=True), start=1):
        # The entry in use is not counted, or a huge one would push out its own dev split.
        total += 0 if kept else size
        if not kept and (total > _MOST_BYTES or count > _MOST_ENTRIES):
            with suppress(OSError):
                path.unlink()
            total -= size
