"""The token cache: tokens on disk, so that a data set is tokenized once and takes little memory.

An entry is a .npy file for each array, and a .json file with its counts and a checksum of all.
Two builders write the same bytes, so neither has to wait for the other.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode, encoder_of
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.utils.cache import cache_root, make_private, private_cache
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import replacing, write_json
from pairtune.utils.log import logger

_FORMAT = 2
_MOST_BYTES = 5 << 30
_MOST_ENTRIES = 500
_ARRAYS = (".ids.npy", ".segments.npy", ".offsets.npy")
_ANY_KEY = "[0-9a-f]" * 32


def cache_folder() -> Path:
    """Where the entries are kept."""
    return cache_root() / "tokens"


def cached_tokens(
    pairs: Pairs, tokenizer: Tokenizer, limits: Limits, rebuild: bool = False
) -> Tokens:
    """The tokens that `encode` gives, memory-mapped from the cache and built there if need be."""
    if limits.per_word:  # Such sets are small, since every word takes a label.
        return encode(pairs, tokenizer, limits)
    try:
        return _open_or_build(pairs, tokenizer, limits, rebuild)
    except (OSError, PairtuneError) as error:
        reason = getattr(error.__cause__ or error, "strerror", None) or str(error)
    # A fault of the tokenizer, and not of the cache, is raised again here.
    tokens = encode(pairs, tokenizer, limits)
    logger.info(
        f"Could not cache tokens in {cache_folder()} ({reason}), so they stay in memory. "
        "Set PAIRTUNE_CACHE to choose another folder."
    )
    return tokens


def cached_number(
    pairs: Pairs, tokenizer: Tokenizer, question: object, answer: Callable[[], int]
) -> int:
    """A figure that takes tokenizing to find: from the cache, or else from calling `answer`."""
    try:
        entry = _entry(pairs, tokenizer, question)
    except OSError:
        return answer()
    if counts := _read_counts(entry):
        return counts["number"]
    number = answer()
    with suppress(OSError, PairtuneError):
        _prune(entry)
        _write_counts(entry, {"number": number})
    return number


def _open_or_build(pairs: Pairs, tokenizer: Tokenizer, limits: Limits, rebuild: bool) -> Tokens:
    """The tokens from the cache. Raises if they can be neither found nor written there."""
    entry = _entry(pairs, tokenizer, limits)
    per_row = limits.per_row(pairs.text_b is not None)
    tokens = None if rebuild else _open(entry, per_row)
    if tokens is not None:
        return tokens
    failure: Exception = OSError("what was written could not be read back")
    try:
        _prune(entry)
        with Progress(f"Tokenizing {pairs.source}", len(pairs), unit="row") as progress:
            _build(entry, encoder_of(tokenizer).chunks(pairs, limits), progress)
        _prune(entry)
    except (OSError, PairtuneError) as error:
        failure = error
    # Even after an error: Windows will not replace a file that a faster builder has mapped.
    tokens = _open(entry, per_row)
    if tokens is None:
        raise failure
    return tokens


def _entry(pairs: Pairs, tokenizer: Tokenizer, settings: object) -> Path:
    """The path of the entry's files, less their suffixes."""
    key = f"{_FORMAT} {pairs.text_digest} {encoder_of(tokenizer).digest} {settings!r}"
    return private_cache("tokens") / xxhash.xxh3_128_hexdigest(key.encode())


def _build(entry: Path, chunks: Iterable[Tokens], progress: Progress) -> None:
    """Write an entry, a chunk of tokens at a time."""
    total = cut = unknown = 0
    ids_path, segments_path, offsets_path = (entry.with_suffix(suffix) for suffix in _ARRAYS)
    with (
        _appending(ids_path, np.int32) as append_ids,
        _appending(segments_path, np.uint8) as append_segments,
        _appending(offsets_path, np.int64) as append_offsets,
    ):
        append_offsets(np.zeros(1))
        for chunk in chunks:
            append_ids(chunk.ids)
            append_segments(chunk.segments)
            append_offsets(chunk.offsets[1:] + total)
            total += len(chunk.ids)
            cut += chunk.cut
            unknown += chunk.unknown
            progress.advance(len(chunk))
    _write_counts(entry, {"cut": cut, "unknown": unknown}, _ARRAYS)


@contextmanager
def _appending(path: Path, kind: type) -> Iterator[Callable[[np.ndarray], object]]:
    """Yield a function that appends to a .npy file, whose header has room for any length."""
    dtype = np.dtype(kind)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (0,)}
    with replacing(path) as partial, partial.open("wb") as file:
        make_private(partial)
        np.lib.format.write_array_header_1_0(file, header)
        start = file.tell()
        yield lambda values: file.write(values.astype(dtype).tobytes())
        header["shape"] = ((file.tell() - start) // dtype.itemsize,)
        file.seek(0)
        np.lib.format.write_array_header_1_0(file, header)


def _open(entry: Path, per_row: int) -> Tokens | None:
    """The entry's tokens, or None if it is missing or damaged."""
    with suppress(OSError):
        if counts := _read_counts(entry, _ARRAYS):
            # Copy-on-write, since torch warns about arrays that are read-only.
            ids, segments, offsets = (
                np.asarray(np.load(entry.with_suffix(suffix), mmap_mode="c")) for suffix in _ARRAYS
            )
            return Tokens(ids, segments, offsets, per_row, counts["cut"], counts["unknown"])
    return None


def _write_counts(entry: Path, counts: dict[str, int], arrays: Iterable[str] = ()) -> None:
    """Write the .json file, whose checksum makes the entry complete."""
    path = entry.with_suffix(".json")
    write_json(path, {"counts": counts, "checksum": _checksum(entry, counts, arrays)})
    make_private(path)


def _read_counts(entry: Path, arrays: Iterable[str] = ()) -> dict[str, int] | None:
    """The counts of an entry that is whole, which is then marked as just used."""
    path = entry.with_suffix(".json")
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["checksum"] == _checksum(entry, stored["counts"], arrays):
            with suppress(OSError):
                os.utime(path)
            return stored["counts"]
    return None


def _checksum(entry: Path, counts: dict[str, int], arrays: Iterable[str]) -> str:
    digest = xxhash.xxh3_64(f"{entry.name} {counts}".encode())
    for suffix in arrays:
        with entry.with_suffix(suffix).open("rb") as file:
            hashlib.file_digest(file, lambda: digest)  # type: ignore[arg-type, return-value]
    return digest.hexdigest()


def _prune(keep: Path) -> None:
    """Remove the least recently used entries that are over the limits, but never `keep`."""
    entries: dict[str, dict[Path, os.stat_result]] = defaultdict(dict)
    for path in keep.parent.glob(f"{_ANY_KEY}.*"):
        with suppress(OSError):
            status = path.stat()
            entries[path.name.partition(".")[0]][path] = status
    # The size of the entry in use is not counted, or a huge one would push out its own dev split.
    entries.pop(keep.name, None)

    def last_used(files: dict[Path, os.stat_result]) -> float:
        return max(status.st_mtime for status in files.values())

    kept_entries, kept_bytes = 1, 0
    for files in sorted(entries.values(), key=last_used, reverse=True):
        size = sum(status.st_size for status in files.values())
        if kept_bytes + size <= _MOST_BYTES and kept_entries < _MOST_ENTRIES:
            kept_entries += 1
            kept_bytes += size
            continue
        for path in files:
            with suppress(OSError):
                path.unlink()
