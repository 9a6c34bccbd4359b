"""The one error that a user is meant to see."""

from importlib import import_module
from types import ModuleType


class PairtuneError(ValueError):
    """A problem that the user can fix. The message says where it is, and what to do."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise PairtuneError(
            f"{purpose} needs the package {package}, which could not be imported ({error}). "
            f'Run `pip install ".[{extra}]"` in the pairtune folder, or `pip install {package}`.'
        ) from error


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving its state."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal


def brief(error: BaseException) -> str:
    """The first line of an error's message, to quote in one of our own."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
