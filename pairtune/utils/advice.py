"""Advice that never names a flag which is already set."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_settings: ContextVar[object] = ContextVar("settings", default=None)


@contextmanager
def in_force(settings: object) -> Iterator[None]:
    """Inside, `advise` knows these settings."""
    token = _settings.set(settings)
    try:
        yield
    finally:
        _settings.reset(token)


def advise(sentence: str, *flags: str, joint: str = " and ") -> str:
    """`sentence` with those of the `--name value` flags that would change something; or ""."""

    def is_set(flag: str) -> bool:
        name, _, value = flag.removeprefix("--").partition(" ")
        return str(getattr(_settings.get(), name, None)) == value

    left = [flag for flag in flags if not is_set(flag)]
    return sentence.format(joint.join(left)) if left else ""
