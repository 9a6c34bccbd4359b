"""pairtune's cache on disk. It holds what is derived from users' texts, so it is private."""

import errno
import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args

from pairtune.utils.files import expand

Section = Literal["tokens", "lstm", "hub", "llm"]
_GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO
# Windows has no such modes. There a user's profile is private already.
_HAS_MODES = os.name == "posix"


def cache_root() -> Path:
    """$PAIRTUNE_CACHE, or else ~/.cache/pairtune. It may not exist yet."""
    if chosen := os.environ.get("PAIRTUNE_CACHE"):
        return expand(chosen)
    base = expand(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    if str(base).startswith("~"):  # In some containers the user has no home.
        base = Path(tempfile.gettempdir())
    return base / "pairtune"


def private_cache(section: Section) -> Path:
    """A folder in the cache that only this user can read. Raises OSError if that cannot be had.

    Any section that others can read is closed to them too. The root is left as it is, since it
    may be a folder that the user shares for other purposes.
    """
    root = cache_root()
    for other in get_args(Section):
        with suppress(OSError):
            _close_folder(root / other)
    folder = root / section
    folder.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    _close_folder(folder)
    return folder


def make_private(path: Path) -> None:
    """Take away all access to a file or folder but its owner's."""
    path.chmod(stat.S_IMODE(path.stat().st_mode) & ~_GROUP_AND_OTHERS)


def _close_folder(folder: Path) -> None:
    """Make a folder and its files private, or raise OSError."""
    if not _HAS_MODES:
        return
    if folder.stat().st_uid != os.geteuid():
        raise PermissionError(errno.EACCES, "it belongs to another user")
    if not _is_open(folder):
        return
    make_private(folder)
    if _is_open(folder):
        raise PermissionError(errno.EACCES, "this drive cannot keep it from other users")
    for file in folder.iterdir():
        if not file.is_symlink():
            with suppress(OSError):
                make_private(file)


def _is_open(path: Path) -> bool:
    return bool(path.stat().st_mode & _GROUP_AND_OTHERS)
