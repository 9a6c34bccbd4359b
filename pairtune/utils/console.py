"""Results on stdout, tables and progress bars. Notes and warnings go through `log.logger`.

`say` never fails, since a lost line must not end a run. The `show` functions print a command's
result, and raise if they cannot. Control characters come out as escapes.
"""

import json
import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from tqdm import tqdm

from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, may_print, write_line
from pairtune.utils.wording import CONTROL, visible

_PLAIN_LINE_SECONDS = 180
_NOT_PLAIN_ASCII = re.compile(r"[^\n -~]+")


def _shows_progress() -> bool:
    """Whether to tell how the work goes. The logger's level decides, as it does for notes."""
    return may_print() and logger.isEnabledFor(logging.INFO)


def say(text: str) -> None:
    """A line on stdout while the work goes on, such as an epoch's row."""
    if _shows_progress():
        with suppress(OSError, ValueError):
            write_line(text, sys.stdout)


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
    if may_print():
        with _delivering():
            write_line(text, sys.stdout)


def show_json(text: str) -> None:
    """Print JSON, or lines of it. Where stdout is not UTF-8, it is spelled in ASCII."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    unsafe = CONTROL if encoding.lower() in ("utf-8", "utf8") else _NOT_PLAIN_ASCII
    show(unsafe.sub(lambda found: json.dumps(found[0])[1:-1], text))


def show_data(text: str) -> None:
    """Print part of a file: exact and in UTF-8 for a pipe, but escaped for a terminal."""
    stream = sys.stdout
    with _delivering():
        if not hasattr(stream, "buffer") or stream.isatty():
            write_line(text.removesuffix("\n"), stream)
            return
        stream.flush()
        data = memoryview(text.encode("utf-8", "backslashreplace"))
        while data:  # Under `python -u`, a write to a nearly full disk may take only a part.
            data = data[stream.buffer.write(data) :]
        stream.flush()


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
        if live and _shows_progress():
            with suppress(OSError):  # A new bar flushes stdout too.
                self._bar = tqdm(
                    desc=visible(title), total=total, initial=done, unit=unit, leave=False
                )
        self._title, self._total, self._unit = title, total, unit
        self._first = self._done = done
        self._started = time.monotonic()
        self._next_line = self._started + _PLAIN_LINE_SECONDS

    def advance(self, count: int = 1) -> None:
        """Count more work as done."""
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
            logger.info(line)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()
