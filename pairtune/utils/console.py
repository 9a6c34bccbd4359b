"""What the user sees: results on stdout, notes and progress on stderr.

`say`, `note` and `warn` never fail, since a lost line must not end a run. The `show` functions
print a command's result, and raise if they cannot. Control characters come out as escapes.
"""

import json
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from tqdm import tqdm

from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import CONTROL, visible

_PLAIN_LINE_SECONDS = 30
_WARNING = "Warning: "
_NOT_PLAIN_ASCII = re.compile(r"[^\n -~]+")
_silenced = False
_collectors: list[list[str]] = []


def _speaks() -> bool:
    """Under torchrun, only the first process prints."""
    return not _silenced and os.environ.get("RANK", "0") == "0"


def _encoding(stream: TextIO) -> str:
    return getattr(stream, "encoding", None) or "utf-8"


def _write(text: str, stream: TextIO | None) -> None:
    if stream is None:
        raise OSError("it is closed")
    encoding = _encoding(stream)
    tqdm.write(visible(text).encode(encoding, "backslashreplace").decode(encoding), file=stream)
    stream.flush()


def say(text: str) -> None:
    """A line on stdout while the work goes on, such as an epoch's row."""
    if _speaks():
        with suppress(OSError, ValueError):
            _write(text, sys.stdout)


def note(text: str) -> None:
    if text.startswith(_WARNING) and not _silenced:
        for warnings in _collectors:
            warnings.append(visible(text.removeprefix(_WARNING)))
    if _speaks():
        complain(text)


def warn(text: str) -> None:
    note(_WARNING + text)


def complain(text: str) -> None:
    """A line on stderr from whichever process has it, such as the error that ends a command."""
    with suppress(OSError, ValueError):
        _write(text, sys.stderr)


@contextmanager
def _delivering() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # The reader, such as `head`, has what it wanted.
    except OSError as error:
        raise PairtuneError(
            f"Could not write the result to stdout: {error.strerror or error}. "
            "Free some space, or send it elsewhere."
        ) from error


def show(text: str) -> None:
    """Print a command's result."""
    if _speaks():
        with _delivering():
            _write(text, sys.stdout)


def show_json(text: str) -> None:
    """Print JSON, or lines of it. Where stdout is not UTF-8, it is spelled in ASCII."""
    unsafe = CONTROL if _encoding(sys.stdout).lower() in ("utf-8", "utf8") else _NOT_PLAIN_ASCII
    show(unsafe.sub(lambda found: json.dumps(found[0])[1:-1], text))


def show_data(text: str) -> None:
    """Print part of a file: exact and in UTF-8 for a pipe, but escaped for a terminal."""
    stream = sys.stdout
    with _delivering():
        if not hasattr(stream, "buffer") or stream.isatty():
            _write(text.removesuffix("\n"), stream)
            return
        stream.flush()
        data = memoryview(text.encode("utf-8", "backslashreplace"))
        while data:  # Under `python -u`, a write to a nearly full disk may take only a part.
            data = data[stream.buffer.write(data) :]
        stream.flush()


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Yield a list that gains each warning given inside, as shown but without "Warning: "."""
    _collectors.append([])
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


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
    from tabulate import tabulate

    cells = [[visible(str(cell)).replace("\n", r"\n") for cell in row] for row in rows]
    align = ["left", *["right"] * (len(cells[0]) - 1)] if cells else None
    return tabulate(cells, tablefmt="plain", colalign=align, disable_numparse=True)


class Progress:
    """A bar with the time left on a terminal or in a notebook; a line now and then in a pipe."""

    def __init__(self, title: str, total: int | None, done: int = 0, unit: str = "step") -> None:
        live = (sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self._bar = None
        if live and _speaks():
            with suppress(OSError):  # A new bar flushes stdout too.
                self._bar = tqdm(
                    desc=visible(title), total=total, initial=done, unit=unit, leave=False
                )
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = time.monotonic()
        self._next_line = self._started + _PLAIN_LINE_SECONDS

    def advance(self, count: int = 1) -> None:
        self._done += count
        if self._bar is not None:
            with suppress(OSError):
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
            with suppress(OSError):
                self._bar.close()
