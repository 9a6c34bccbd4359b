import platform
from unittest.mock import Mock, call

import pytest

from pairtune.utils import heap


@pytest.fixture
def mallopt(monkeypatch):
    library = Mock()
    monkeypatch.setattr(heap, "ctypes", Mock(CDLL=lambda _: library))
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.36"))
    for name in ("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_", "GLIBC_TUNABLES"):
        monkeypatch.delenv(name, raising=False)
    return library.mallopt


def test_trimming_comes_back_even_after_an_error(mallopt):
    with pytest.raises(KeyboardInterrupt), heap.keep_freed_memory(True):
        assert mallopt.call_args == call(-1, -1)
        raise KeyboardInterrupt
    assert mallopt.call_args == call(-1, 2**26)


@pytest.mark.parametrize(
    "setting", [("MALLOC_TRIM_THRESHOLD_", "0"), ("GLIBC_TUNABLES", "glibc.malloc.arena_max=1")]
)
def test_the_users_own_tuning_stays(setting, mallopt, monkeypatch):
    monkeypatch.setenv(*setting)
    with heap.keep_freed_memory(True):
        mallopt.assert_not_called()


def test_another_c_library_is_left_alone(mallopt, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("", ""))
    with heap.keep_freed_memory(True):
        mallopt.assert_not_called()
