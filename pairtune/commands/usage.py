"""A command's face on the command line: its flags, parsed from its settings, and its --help."""

import argparse
import ast
import inspect
import shutil
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, dataclass, fields
from difflib import get_close_matches
from itertools import pairwise
from typing import Any, Literal, NoReturn, get_args, get_origin

from pairtune.utils.errors import PairtuneError

_FLAG_WIDTH = 28
_WIDEST = 110
_VALUE_NAMES = {
    "_column": "COLUMN",
    "_dir": "DIR",
    "_label": "LABEL",
    "file": "FILE",
    "output": "PATH",
    "table_a": "FILE",
    "table_b": "FILE",
    "text_a": "TEXT",
    "text_b": "TEXT",
}
"""What --help calls the value of a flag whose name has this ending."""


@dataclass(frozen=True)
class Usage:
    """What a command's --help shows. Its other flags are left to --help_all."""

    example: str
    groups: Mapping[str, Sequence[str]]
    """The settings that most people need, under their headings, with the necessary ones first."""
    positional: str | None = None
    """The setting that is given with no flag."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise PairtuneError(f"{message}. See `{self.prog} --help`.")


class Flags:
    """The flags of one command."""

    def __init__(self, command: str, kind: type, usage: Usage, extra: Mapping[str, str]) -> None:
        """`kind` is its class of settings. `extra` explains the flags that are no settings."""
        self._command, self._kind, self._usage, self._extra = command, kind, usage, extra
        self._fields = {each.name: each for each in fields(kind)}

    def parse(self, args: Sequence[str]) -> dict[str, Any]:
        """The settings that `args` give. Values stay text, which the settings class converts."""
        parser = _Parser(f"pairtune {self._command}", add_help=False, allow_abbrev=False)
        for name, field in self._fields.items():
            options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS}
            if name == self._usage.positional:
                count = "*" if get_origin(field.type) is tuple else "?"
                parser.add_argument(nargs=count, **options)
            elif field.type is bool:
                parser.add_argument(*_spellings(name), action="store_true", **options)
                parser.add_argument(*_spellings(f"no_{name}"), action="store_false", **options)
            else:
                parser.add_argument(*_spellings(name), **options)
        given, unknown = parser.parse_known_intermixed_args(self._with_values_attached(args))
        if unknown:
            raise self._unknown(unknown[0])
        return {
            name: None if value == "None" and self._fields[name].default is None else value
            for name, value in vars(given).items()
        }

    def _with_values_attached(self, args: Sequence[str]) -> list[str]:
        """The arguments with a value such as "-LRB-" tied to its flag, lest it pass for one."""
        valued = [name for name, field in self._fields.items() if field.type is not bool]
        flags = {flag for name in valued for flag in _spellings(name)}
        attached: list[str] = []
        for arg in args:
            if attached and attached[-1] in flags and not arg.startswith("--"):
                attached[-1] += f"={arg}"
            else:
                attached.append(arg)
        return attached

    def _unknown(self, arg: str) -> PairtuneError:
        command, advice = self._command, f"`pairtune {self._command} --help_all` lists its flags."
        if not arg.startswith("-"):
            return PairtuneError(f"{arg!r} follows no flag. For example: {self._usage.example}")
        flag = arg.partition("=")[0]
        name = flag.lstrip("-").replace("-", "_")
        if close := get_close_matches(name, self._fields, n=1):
            advice = f"Did you mean --{close[0]}?"
        return PairtuneError(f"{command} has no flag {flag}. {advice}")

    def help(self, start: Mapping[str, Any], *, everything: bool) -> str:
        """The text of --help, or of --help_all. `start` has defaults other than the class's own."""
        groups = {heading: list(names) for heading, names in self._usage.groups.items()}
        if everything:
            shown = {name for names in groups.values() for name in names}
            for kind in self._kind.__mro__:
                names = [name for name in _docstrings(kind) if name in self._fields.keys() - shown]
                if names:
                    heading = "More" if kind is self._kind else str(kind.__doc__).partition(".")[0]
                    groups[heading] = names
                    shown.update(names)
        docs: dict[str, str] = {}
        for kind in reversed(self._kind.__mro__):
            docs |= _docstrings(kind)

        lines = [f"Example: {self._usage.example}", "", str(self._kind.__doc__)]
        for heading, names in groups.items():
            lines += ["", f"{heading}:"]
            for name in names:
                field = self._fields[name]
                text = _with_default(docs[name], start.get(name, field.default))
                is_bare = name == self._usage.positional
                lines.append(_entry(name.upper() if is_bare else _as_typed(field), text))
        lines += ["", "Also:", *(_entry(flag, text) for flag, text in self._extra.items())]
        return "\n".join(lines)


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([f"--{name}", f"--{name.replace('_', '-')}"]))


def _docstrings(kind: type) -> dict[str, str]:
    """The string under each field that this very class declares. Python does not keep them."""
    if kind is object:
        return {}
    definition: Any = ast.parse(inspect.getsource(kind)).body[0]
    return {
        ast.unparse(field.target): " ".join(ast.literal_eval(under.value).split())
        for field, under in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(under, ast.Expr)
    }


def _as_typed(field: Field) -> str:
    """Such as "--epochs N", "--encoder cross|bi" or "--resume"."""
    flag = f"--{field.name}"
    if field.type is bool:
        return f"{flag}, --no_{field.name}" if field.default else flag
    kinds = _leaves(field.type)
    if choices := [each for each in kinds if isinstance(each, str)]:
        return f"{flag} {'|'.join(choices)}"
    if int in kinds or float in kinds:
        return f"{flag} {'N' if int in kinds else 'X'}"
    named = [value for ending, value in _VALUE_NAMES.items() if field.name.endswith(ending)]
    return f"{flag} {named[0] if named else field.name.upper()}"


def _leaves(annotation: Any) -> list[Any]:
    """The plain types and the literal values that an annotation is made of."""
    parts = get_args(annotation)
    if get_origin(annotation) is Literal:
        return list(parts)
    return [leaf for part in parts for leaf in _leaves(part)] if parts else [annotation]


def _with_default(text: str, default: Any) -> str:
    if default is MISSING or default is None or default is False or default == ():
        return text
    return f"{text.partition(' Default:')[0]} Default: {'on' if default is True else default}."


def _entry(flag: str, text: str) -> str:
    """A flag with its explanation beside it, or under it if the flag is long."""
    width = max(min(shutil.get_terminal_size().columns, _WIDEST), 2 * _FLAG_WIDTH)
    margin, flag = " " * _FLAG_WIDTH, f"  {flag}  "
    text = textwrap.fill(
        text, width, initial_indent=margin, subsequent_indent=margin, break_on_hyphens=False
    )
    return f"{flag.rstrip()}\n{text}" if len(flag) > _FLAG_WIDTH else flag + text[len(flag) :]
