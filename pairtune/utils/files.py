"""File writes that a kill or a full disk cannot leave half done."""

import errno
import json
import math
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from pairtune.utils.errors import PairtuneError

PARTIAL = ".partial"
_PARTIAL_NAME = re.compile(rf"\.(?P<target>.+)\.\d+{re.escape(PARTIAL)}")
_LOCK, _CONTENT = "lock", "new"
"""What a .partial folder holds."""
_ABANDONED_SECONDS = 24 * 3600
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO)


def expand(path: str | os.PathLike[str]) -> Path:
    """The path with `~` expanded. Path.expanduser raises on a name such as "~$book.xlsx"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def is_url(place: object) -> bool:
    """Whether it is an address in a store such as S3. Web pages and the Hub's data sets are not."""
    return isinstance(place, str) and bool(re.match(r"(?!https?:|hf:)\w\w+://", place))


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
    with writing(path), scratch_path(path) as partial:
        yield partial
        flush_to_disk(partial)
        partial.replace(path)
        flush_to_disk(path.parent)


@contextmanager
def scratch_path(target: Path) -> Iterator[Path]:
    """Yield an unused path on the same disk as `target`, and afterwards remove what is there.

    It lies in a hidden .partial folder, which is locked while in use. The system releases the
    locks of a process that is killed, so the next write can tell that such a folder is abandoned.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned(target)
    # Not named by process id: threads, or several machines, may write the same file.
    folder = target.with_name(f".{target.name}.{secrets.randbelow(10**8)}{PARTIAL}")
    folder.mkdir()
    lock = FileLock(folder / _LOCK, blocking=False)
    try:
        with suppress(OSError, NotImplementedError):  # Some network drives have no locks.
            lock.acquire()
        yield folder / _CONTENT
    finally:
        lock.release()
        shutil.rmtree(folder, ignore_errors=True)


def is_partial(path: Path) -> bool:
    """Whether this is the name of an unfinished write."""
    return _PARTIAL_NAME.fullmatch(path.name) is not None


def _remove_abandoned(target: Path) -> None:
    """Remove what killed writes left beside `target`.

    Those of other files wait for a day, since some network drives hide another machine's locks.
    """
    for partial in target.parent.glob(f".*{PARTIAL}"):
        name = _PARTIAL_NAME.fullmatch(partial.name)
        if name is None:
            continue
        with suppress(OSError):  # It may be another user's, or just have been finished.
            if not _is_abandoned(partial, at_once=name["target"] == target.name):
                continue
            if partial.is_dir():
                shutil.rmtree(partial)
            else:
                partial.unlink()


def _is_abandoned(partial: Path, at_once: bool) -> bool:
    """Whether no process is writing there. Unless `at_once`, it must also have long been idle."""
    content = partial / _CONTENT
    is_started = content.exists()
    changed = (content if is_started else partial).stat().st_mtime
    is_old = time.time() - changed > _ABANDONED_SECONDS
    if not (is_old or at_once):
        return False
    if not is_started:  # Its writer may be about to take the lock.
        return is_old
    try:
        with FileLock(partial / _LOCK, blocking=False):
            return True
    except Timeout:
        return False
    except (OSError, NotImplementedError):
        return is_old


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file atomically."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def to_json(value: Any, indent: int | None = 2) -> str:
    """Strict JSON: NaN and infinity become null, and numpy values and paths become plain ones."""
    return json.dumps(_plain(value), indent=indent, ensure_ascii=False, allow_nan=False)


def write_json(path: Path, value: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, to_json(value) + "\n")


def _plain(value: Any) -> Any:
    """The value, in types that JSON has."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value
