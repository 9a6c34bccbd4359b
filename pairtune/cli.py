"""The command line: `pairtune COMMAND`, `python -m pairtune COMMAND`, train.py and evaluate.py."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pairtune
from pairtune.commands.usage import Flags
from pairtune.config import Config, Training, starting_from, with_file
from pairtune.utils.console import say, show
from pairtune.utils.errors import Interrupted, PairtuneError
from pairtune.utils.log import logger

__all__ = ["main"]

_JOBS = {
    "Train a model and use it": ("train", "predict", "check"),
    "Judge a model": ("evaluate", "compare"),
    "Get more and better labels": ("label", "suggest", "suspects"),
    "Match records, and search": ("match", "dedupe", "rerank"),
    "Hand a model or its data to other programs": ("serve", "export", "encode"),
}
COMMANDS = tuple(command for commands in _JOBS.values() for command in commands)
"""Each is a module in commands/, with a function of that name, its `Settings` and its `USAGE`."""
_CONFIG_FLAG = {"--config FILE": "Read settings from a TOML file. Flags override it."}
_COMMON_FLAGS = {"--json": "Print the result as JSON.", "--help_all": "Show every flag."}


def main(argv: Sequence[str] | None = None, config: Config | None = None) -> int:
    """Run a command and return its exit status. `config` is where `train` starts from."""
    args = list(sys.argv[1:] if argv is None else argv)
    if args == ["--version"]:
        say(f"pairtune {pairtune.__version__}")
        return 0
    if not args or args[0] in ("-h", "--help", "--help_all"):
        say(_overview())
        return 0
    if "torch" not in sys.modules:
        _spare_the_collector()
    try:
        return _run(args[0], args[1:], config)
    except PairtuneError as error:
        logger.error(f"Error: {error}")
        return 2
    except Interrupted as stop:
        return 128 + stop.signal
    except KeyboardInterrupt:
        logger.error("Stopped.")
        return 128 + signal.SIGINT
    except BrokenPipeError:
        pass  # The reader, such as `head`, has what it wanted.
    finally:
        _drop_unwritten()
    return 0


def _drop_unwritten() -> None:
    """Keep Python's last flush from failing again, which would change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _spare_the_collector() -> None:
    """Collect garbage seldom. Scanning the million objects of torch and transformers is slow."""
    gc.set_threshold(200_000)

    @atexit.register
    def skip_the_last_collection() -> None:
        if "triton" not in sys.modules:  # It would list its objects as leaks.
            gc.freeze()


def _module(command: str) -> ModuleType:
    return import_module(f"pairtune.commands.{command}")


def _overview() -> str:
    """The list of commands that --help prints."""
    lines = [f"Example: {_module('train').USAGE.example}"]
    for job, commands in _JOBS.items():
        lines += ["", f"{job}:"]
        lines += [f"  {name:10}{_module(name).Settings.__doc__}" for name in commands]
    return "\n".join([*lines, "", "`pairtune COMMAND --help` says more."])


def _run(command: str, args: list[str], config: Config | None) -> int:
    """Parse a command's flags, call its function, print the result, and return the status."""
    if command not in COMMANDS:
        raise PairtuneError(f"There is no command {command!r}.\n\n{_overview()}")
    module = _module(command)
    kind, usage = module.Settings, module.USAGE
    trains = issubclass(kind, Training)
    start: dict[str, Any] = {}
    if trains:
        base = starting_from(kind, config)
        file = _take_value(args, "--config")
        start = asdict(with_file(base, Path(file)) if file else base)
    flags = Flags(command, kind, usage, (_CONFIG_FLAG if trains else {}) | _COMMON_FLAGS)
    everything = "--help_all" in args or "--help-all" in args
    if everything or "--help" in args or "-h" in args:
        show(flags.help(start, everything=everything))
        return 0

    as_json = "--json" in args
    values = asdict(kind(**start | flags.parse([arg for arg in args if arg != "--json"])))
    positional = values.pop("checkpoints", ())
    # Training prints a row after each epoch, which must not get into the JSON.
    with redirect_stdout(sys.stderr if as_json and trains else sys.stdout):
        result = getattr(pairtune, command)(*positional, **values)
    with suppress(BrokenPipeError):  # A reader that has left must not open a gate.
        result._print(as_json)
    return result.exit_status


def _take_value(args: list[str], flag: str) -> str | None:
    """Remove `--flag VALUE` or `--flag=VALUE` from args, and return the value."""
    for at, arg in enumerate(args):
        if arg.startswith(f"{flag}="):
            return args.pop(at).partition("=")[2]
        if arg == flag:
            if at + 1 == len(args):
                raise PairtuneError(f"{flag} needs a value.")
            del args[at]
            return args.pop(at)
    return None
