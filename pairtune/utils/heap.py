"""Keeping freed memory at hand between the steps of work on a CPU.

glibc gives the top of its heap back to the system after each step, and the next step then takes a
page fault for every 4 KiB of its activations.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # mallopt's numbers for these settings.
# Any change stops glibc from raising the two by itself, so they are left where it would end.
_USUAL_MMAP, _USUAL_TRIM = 2**25, 2**26
_NEVER = -1


@contextmanager
def keep_freed_memory(wanted: bool) -> Iterator[None]:
    """Does nothing on other C libraries, or where the user has tuned this one."""
    tuned = any(name in os.environ for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"))
    tuned = tuned or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if not wanted or tuned or platform.libc_ver()[0] != "glibc":
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)
    mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
