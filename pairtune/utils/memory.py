"""Measuring memory, and keeping it at hand. A figure that cannot be had is None, not an error."""

import ctypes
import math
import os
import platform
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import humanize
import psutil

_MIB = 2**20


def size(count: float | None) -> str:
    """A number of bytes in words, such as "1.5 GiB"."""
    return "-" if count is None else humanize.naturalsize(count, binary=True)


def ram() -> tuple[int | None, int | None]:
    """Bytes that this process holds, and bytes that the machine has free."""
    with suppress(Exception):
        return psutil.Process().memory_info().rss, psutil.virtual_memory().available
    return None, None


class CardProbe:
    """Asks nvidia-smi for a whole card's memory in the background, since it may be slow or hang."""

    def __init__(self, uuid: str) -> None:
        self.reading: tuple[int, int] | None = None
        """The latest bytes used and in total."""
        self._uuid = uuid
        self._asking = threading.Thread()

    def ask(self) -> None:
        """Start a new reading, unless the last is still under way."""
        if not self._asking.is_alive():
            self._asking = threading.Thread(target=self._ask, daemon=True)
            self._asking.start()

    def _ask(self) -> None:
        with suppress(Exception):
            import GPUtil

            # GPUtil ignores CUDA_VISIBLE_DEVICES, so its numbering may not be torch's.
            card = next(card for card in GPUtil.getGPUs() if card.uuid.endswith(self._uuid))
            if math.isfinite(card.memoryUsed + card.memoryTotal):
                self.reading = int(card.memoryUsed * _MIB), int(card.memoryTotal * _MIB)


_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for these settings.
# Any change stops glibc from raising the two by itself, so they are left where it would end.
_USUAL_MMAP, _USUAL_TRIM = 2**25, 2**26
_NEVER = -1


@contextmanager
def keep_freed_memory(wanted: bool) -> Iterator[None]:
    """Stop glibc from giving its heap back after each step, only to fault it in again in the next.

    Does nothing on other C libraries, or where the user has tuned this one.
    """
    tuned = any(name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"))
    tuned = tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not wanted or tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = _mallopt()
    mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
    mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)


@cache
def _mallopt() -> Callable[[int, int], int]:
    return ctypes.CDLL(None).mallopt
