"""File writes that a kill or a full disk cannot leave half done."""

import errno
import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError

PARTIAL = ".partial"
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


def expand(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Path.expanduser raises on a name such as "~$book.xlsx"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def flush_to_disk(path: Path) -> None:
    """fsync a file or folder where the system allows it; Windows and Google Drive may not."""
    with suppress(PermissionError, NotImplementedError):
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno in _DISK_FAULTS:
                raise
        finally:
            os.close(descriptor)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's refusal to write `path` into a message."""
    try:
        yield
    except OSError as error:
        raise PairtuneError(
            f"Could not write {path}: {error.strerror or error}. "
            "Free some space, or choose a folder that you can write to."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to fill; it takes the place of `path` only once it is complete.

    It may be filled as a file or, where `path` does not exist yet, as a folder.
    """
    # Not named by process id: threads, or several machines, may write the same file.
    partial = path.with_name(f".{path.name}.{secrets.randbelow(10**8)}{PARTIAL}")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            flush_to_disk(partial)
            partial.replace(path)
            flush_to_disk(path.parent)
    finally:
        with suppress(OSError):
            shutil.rmtree(partial) if partial.is_dir() else partial.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: NaN and infinity become null, and numpy values and paths become plain ones."""
    return json.dumps(_plain(value), indent=indent, ensure_ascii=False, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    write_text(path, to_json(value) + "\n")


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
