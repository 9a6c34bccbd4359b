"""What the user sees: results on stdout, notes and progress on stderr."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from tqdm import tqdm

_PLAIN_LINE_SECONDS = 30
_silenced = False


def _speaks() -> bool:
    """Under torchrun, only the first process prints."""
    return not _silenced and os.environ.get("RANK", "0") == "0"


def _write(text: str, stream: TextIO) -> None:
    # A closed pipe or a console that cannot show a character must not end a run.
    with suppress(OSError):
        encoding = getattr(stream, "encoding", None) or "utf-8"
        tqdm.write(text.encode(encoding, "backslashreplace").decode(encoding), file=stream)
        stream.flush()


def say(text: str) -> None:
    if _speaks():
        _write(text, sys.stdout)


def note(text: str) -> None:
    if _speaks():
        _write(text, sys.stderr)


def warn(text: str) -> None:
    note(f"Warning: {text}")


@contextmanager
def silence() -> Iterator[None]:
    """Hide the output of inner runs, such as a search's trials."""
    global _silenced
    before, _silenced = _silenced, True
    try:
        yield
    finally:
        _silenced = before


def clock(seconds: float) -> str:
    """hh:mm:ss."""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{rest:02}"


def table(rows: Sequence[Sequence[object]]) -> str:
    """Aligned text: the first column to the left, the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in cells
    )


class Progress:
    """A bar with the time left on a terminal or in a notebook; a line now and then in a pipe."""

    def __init__(self, title: str, total: int | None, done: int = 0, unit: str = "step") -> None:
        live = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = None
        if live and _speaks():
            self._bar = tqdm(desc=title, total=total, initial=done, unit=unit, leave=False)
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = time.monotonic()
        self._next_line = self._started + _PLAIN_LINE_SECONDS

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar is not None:
            self._bar.update(count)
        elif (now := time.monotonic()) >= self._next_line:
            spent = now - self._started
            # The gaps widen, so that a long run's log stays short.
            self._next_line = now + max(_PLAIN_LINE_SECONDS, spent / 2)
            line = f"{self._title}: {self._unit} {self._done:,}"
            if self._total and self._done > self._first:
                left = spent / (self._done - self._first) * (self._total - self._done)
                line += f" of {self._total:,}, {clock(left)} left"
            note(line)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
