"""The `pairtune` logger, through which all notes and warnings reach stderr.

Like transformers' logger, it has a handler of its own and does not propagate, so that a program
which sets up logging does not see each line twice.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

from tqdm import tqdm

from pairtune.utils.wording import visible

logger = logging.getLogger("pairtune")

# A context variable, so that hiding one thread's inner work leaves other threads as they were.
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the messages of inner work, such as a search's trials, in this thread alone."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def may_print() -> bool:
    """Whether output is wanted here: not inside `quiet`, and under torchrun only from rank 0."""
    return not _quiet.get() and os.environ.get("RANK", "0") == "0"


def write_line(text: str, stream: TextIO | None) -> None:
    """Write a line above any progress bar, escaping what the stream should not or cannot show."""
    if stream is None:
        raise OSError("it is closed")
    encoding = getattr(stream, "encoding", None) or "utf-8"
    tqdm.write(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


class _StderrHandler(logging.Handler):
    """Writes to whatever `sys.stderr` is now. It never fails: a lost line must not end a run."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.ERROR and not may_print():
            return
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        with suppress(OSError, ValueError):
            write_line(prefix + record.getMessage(), sys.stderr)


class _WarningCollector(logging.Handler):
    """Keeps the text of each warning."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.texts: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:
            self.texts.append(record.getMessage())


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gains the text of each warning that is logged inside."""
    collector = _WarningCollector()
    logger.addHandler(collector)
    try:
        yield collector.texts
    finally:
        logger.removeHandler(collector)


def _is_wanted(record: logging.LogRecord) -> bool:
    return record.levelno >= logging.ERROR or not _quiet.get()


def _escape(record: logging.LogRecord) -> bool:
    """Escape the message for every handler. One that writes a file fails on a lone surrogate."""
    record.msg, record.args = visible(record.getMessage()), None
    return True


logger.addFilter(_is_wanted)
logger.addFilter(_escape)
logger.addHandler(_StderrHandler())
logger.propagate = False
if logger.level == logging.NOTSET:  # The user may have set a level before importing pairtune.
    logger.setLevel(logging.INFO)
