"""Tokens on disk, so that a data set is tokenized once and takes little memory.

An entry is a .npy file for each array, and a .json file with its counts and a checksum of all.
Two builders write the same bytes, so there is no lock for a killed process to leave behind.
"""

import hashlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode, encoder_of
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import PARTIAL, expand, replacing, write_json
from pairtune.utils.log import logger

_FORMAT = 2
_MOST_BYTES = 5 << 30
_MOST_ENTRIES = 500
_ABANDONED_SECONDS = 3600
_ARRAYS = (".ids.npy", ".segments.npy", ".offsets.npy")
_ANY_KEY = "[0-9a-f]" * 32


def cache_folder() -> Path:
    if own := os.environ.get("PAIRTUNE_CACHE"):
        return expand(own) / "tokens"
    # Path.home() raises for a user with no home, as in some containers.
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(tempfile.gettempdir() if base.startswith("~") else base, "pairtune", "tokens")


def cached_tokens(
    pairs: Pairs, tokenizer: Tokenizer, limits: Limits, rebuild: bool = False
) -> Tokens:
    """`encode`, memory-mapped from the cache, and built there first if need be."""
    if limits.per_word:  # Such sets are small, since every word takes a label.
        return encode(pairs, tokenizer, limits)
    entry = _entry(pairs, tokenizer, limits)
    per_row = limits.per_row(pairs.text_b is not None)
    if not rebuild and (tokens := _open(entry, per_row)) is not None:
        return tokens
    reason = "what was written could not be read back"
    encoder = encoder_of(tokenizer)
    try:
        _prune(entry)
        with Progress(f"Tokenizing {pairs.source}", len(pairs), unit="row") as progress:
            _build(entry, encoder.chunks(pairs, limits), progress)
        _prune(entry)
    except (OSError, PairtuneError) as error:
        reason = getattr(error.__cause__ or error, "strerror", None) or str(error)
    # Even after an error: Windows will not replace a file that a faster builder has mapped.
    if (tokens := _open(entry, per_row)) is not None:
        return tokens
    logger.info(
        f"Could not cache tokens in {entry.parent} ({reason}), so they stay in memory. "
        "Set PAIRTUNE_CACHE to choose another folder."
    )
    return encode(pairs, tokenizer, limits)


def cached_number(
    pairs: Pairs, tokenizer: Tokenizer, question: object, answer: Callable[[], int]
) -> int:
    """A figure that takes tokenizing to find, kept beside the tokens."""
    entry = _entry(pairs, tokenizer, question)
    if counts := _counts(entry):
        return counts["number"]
    number = answer()
    with suppress(OSError, PairtuneError):
        _prune(entry)
        _seal(entry, {"number": number})
    return number


def _entry(pairs: Pairs, tokenizer: Tokenizer, settings: object) -> Path:
    """The path of the entry's files, less their suffixes."""
    key = f"{_FORMAT} {pairs.text_digest} {encoder_of(tokenizer).digest} {settings!r}"
    return cache_folder() / xxhash.xxh3_128_hexdigest(key.encode())


def _build(entry: Path, chunks: Iterable[Tokens], progress: Progress) -> None:
    total = cut = unknown = 0
    paths = [entry.with_suffix(suffix) for suffix in _ARRAYS]
    with (
        _growing(paths[0], np.int32) as ids,
        _growing(paths[1], np.uint8) as segments,
        _growing(paths[2], np.int64) as offsets,
    ):
        offsets(np.zeros(1))
        for chunk in chunks:
            ids(chunk.ids)
            segments(chunk.segments)
            offsets(chunk.offsets[1:] + total)
            total, cut, unknown = total + len(chunk.ids), cut + chunk.cut, unknown + chunk.unknown
            progress.advance(len(chunk))
    _seal(entry, {"cut": cut, "unknown": unknown}, _ARRAYS)


@contextmanager
def _growing(path: Path, kind: type) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends to a .npy file, whose header has room for any length."""
    dtype = np.dtype(kind)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (0,)}
    with replacing(path) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        yield lambda values: file.write(values.astype(dtype).tobytes())
        header["shape"] = ((file.tell() - start) // dtype.itemsize,)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)


def _open(entry: Path, per_row: int) -> Tokens | None:
    """The entry's tokens, or None if it is missing or damaged."""
    with suppress(OSError):
        if counts := _counts(entry, _ARRAYS):
            # Copy-on-write, since torch warns about arrays that are read-only.
            ids, segments, offsets = (
                np.asarray(np.load(entry.with_suffix(suffix), mmap_mode="c")) for suffix in _ARRAYS
            )
            return Tokens(ids, segments, offsets, per_row, counts["cut"], counts["unknown"])
    return None


def _seal(entry: Path, counts: dict[str, int], arrays: Iterable[str] = ()) -> None:
    checksum = _checksum(entry, counts, arrays)
    write_json(entry.with_suffix(".json"), {"counts": counts, "checksum": checksum})


def _counts(entry: Path, arrays: Iterable[str] = ()) -> dict[str, int] | None:
    """The counts of an entry that is whole, which is then marked as just used."""
    path = entry.with_suffix(".json")
    with suppress(OSError, ValueError, KeyError, TypeError):
        seal = json.loads(path.read_bytes())
        if seal["checksum"] == _checksum(entry, seal["counts"], arrays):
            with suppress(OSError):
                os.utime(path)
            return seal["counts"]
    return None


def _checksum(entry: Path, counts: dict[str, int], arrays: Iterable[str]) -> str:
    digest = xxhash.xxh3_64(f"{entry.name} {counts}".encode())
    for suffix in arrays:
        with entry.with_suffix(suffix).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)  # type: ignore[arg-type, return-value]
    return digest.hexdigest()


def _prune(keep: Path) -> None:
    """Remove what killed builders left, and the least recently used entries over the limits."""
    for path in keep.parent.glob(f".{_ANY_KEY}.*{PARTIAL}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()
    entries: dict[str, dict[Path, os.stat_result]] = {}
    for path in keep.parent.glob(f"{_ANY_KEY}.*"):
        with suppress(OSError):
            stat = path.stat()
            entries.setdefault(path.name.partition(".")[0], {})[path] = stat
    # The entry in use is not counted, or a huge one would push out its own dev split.
    entries.pop(keep.name, None)
    newest = sorted(entries.values(), key=lambda files: -max(s.st_mtime for s in files.values()))
    total = 0
    for count, files in enumerate(newest, start=2):
        size = sum(stat.st_size for stat in files.values())
        if total + size <= _MOST_BYTES and count <= _MOST_ENTRIES:
            total += size
            continue
        for path in files:
            with suppress(OSError):
                path.unlink()
