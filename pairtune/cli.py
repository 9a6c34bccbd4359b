"""The command line: `pairtune COMMAND`, `python -m pairtune COMMAND`, train.py and evaluate.py."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import tyro

import pairtune
from pairtune.config import Config, with_file
from pairtune.utils.console import say
from pairtune.utils.errors import Interrupted, PairtuneError
from pairtune.utils.log import logger

__all__ = ["main"]

COMMANDS = (
    *("train", "evaluate", "check", "predict", "match", "dedupe"),
    *("serve", "compare", "export", "suspects", "suggest", "encode", "rerank", "label"),
)
"""Each is a module in commands/, with a function of that name and its `Settings`."""
_JSON_HELP = "--json prints the result as JSON."
_CONFIG_HELP = "--config FILE.toml reads settings from a file; flags override it."


def main(argv: Sequence[str] | None = None, config: Config | None = None) -> int:
    """Run a command and return its exit status. `config` is where `train` starts from."""
    args = list(sys.argv[1:] if argv is None else argv)
    if args == ["--version"]:
        say(f"pairtune {pairtune.__version__}")
        return 0
    if not args or args[0] in ("-h", "--help"):
        say(_overview())
        return 0
    if "torch" not in sys.modules:
        _spare_the_collector()
    try:
        _run(args[0], args[1:], config)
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


def _settings(command: str) -> type:
    """A command's class of settings."""
    return import_module(f"pairtune.commands.{command}").Settings


def _overview() -> str:
    """The list of commands that --help prints."""
    lines = [f"  {name:10}{_settings(name).__doc__}" for name in COMMANDS]
    return "\n".join(
        ["usage: pairtune COMMAND [FLAGS]", "", *lines, "", "`pairtune COMMAND --help` says more."]
    )


def _run(command: str, args: list[str], config: Config | None) -> None:
    """Parse a command's flags, call its function, and print the result."""
    if command not in COMMANDS:
        raise PairtuneError(f"There is no command {command!r}.\n\n{_overview()}")
    kind = _settings(command)
    as_json = "--json" in args
    args = [arg for arg in args if arg != "--json"]
    description = f"{kind.__doc__} {_JSON_HELP}"
    start: dict[str, Any] = {}
    if issubclass(kind, Config):
        description += f" {_CONFIG_HELP}"
        base = kind(**asdict(config or Config()))
        file = _take_value(args, "--config")
        start["default"] = with_file(base, Path(file)) if file else base
    options: Any = tyro.cli(
        kind,
        args=args,
        prog=f"pairtune {command}",
        description=description,
        use_underscores=True,
        **start,
    )
    values = asdict(options)
    positional = values.pop("checkpoints", ())
    # Training prints a row after each epoch, which must not get into the JSON.
    with redirect_stdout(sys.stderr if as_json and issubclass(kind, Config) else sys.stdout):
        result = getattr(pairtune, command)(*positional, **values)
    result._print(as_json)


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
