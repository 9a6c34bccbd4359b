import json
import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")

# In a process of its own, where nothing else lies at the top of the heap.
PROBE = """
import contextlib, ctypes, sys
import psutil
from pairtune.utils.memory import keep_freed_memory

libc, memory, blocks = ctypes.CDLL(None), psutil.Process().memory_info, (ctypes.c_void_p * 128)()
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
start = memory().rss

def held_after_a_step():
    for number in range(128):
        blocks[number] = ctypes.memset(libc.malloc(2**20), 1, 2**20)
    for number in range(128):
        libc.free(blocks[number])
    return (memory().rss - start) // 2**20

with contextlib.suppress(KeyboardInterrupt), keep_freed_memory(sys.argv[1] == "True"):
    inside = held_after_a_step()
    raise KeyboardInterrupt
print([inside, held_after_a_step()])
"""


def held(wanted=True, **tuning):
    """MiB that stay with the process after it frees 128: inside the block, and after an error."""
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("MALLOC_", "GLIBC_"))}
    command = [sys.executable, "-c", PROBE, str(wanted)]
    return json.loads(subprocess.check_output(command, env=plain | tuning))


def test_freed_memory_is_kept_until_the_block_ends():
    inside, after = held()
    assert inside > 120 and after < 16


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        {"wanted": False},
        {"MALLOC_TRIM_THRESHOLD_": "0"},
        {"GLIBC_TUNABLES": "glibc.malloc.arena_max=1"},
    ],
    ids=str,
)
def test_unwanted_or_with_the_users_own_tuning_it_is_given_back(changes):
    assert max(held(**changes)) < 16
