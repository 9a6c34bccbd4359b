"""Settings classes: declared once, checked alike from flags, TOML files and Python calls."""

import difflib
import os
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import field, fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, dataclass_transform

import pydantic
import tomli_w

from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import write_text

T = TypeVar("T")
Count = Annotated[int, pydantic.Field(ge=1)]
ColumnNames = Annotated[
    str | None,
    pydantic.BeforeValidator(lambda v: ",".join(v) if isinstance(v, list | tuple) else v),
]
"""Names with commas between them. In Python, a list of them will do."""

_RULES = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def settings(cls: type[T]) -> type[T]:
    """Make a frozen, validated dataclass whose complaints name the flag."""
    made: Any = pydantic.dataclasses.dataclass(cls, frozen=True, kw_only=True, config=_RULES)
    validate = made.__init__

    @wraps(validate)
    def init(self: Any, **values: Any) -> None:
        plain = {name: _plain(value) for name, value in values.items()}
        try:
            validate(self, **plain)
        except pydantic.ValidationError as error:
            names = [each.name for each in fields(made)]
            # A union fails once for each of its members. One complaint a setting is enough.
            faults = {fault["loc"][:1]: fault for fault in reversed(error.errors())}
            message = " ".join(_explain(fault, names) for fault in reversed(faults.values()))
            raise PairtuneError(message) from None

    made.__init__ = init
    return made


def narrow(cls: type[T], values: Mapping[str, Any]) -> T:
    """Build a settings class from those of `values` that it takes."""
    names = {each.name for each in fields(cast(Any, cls))}
    return cls(**{name: value for name, value in values.items() if name in names})


def _plain(value: Any) -> Any:
    """Let a path stand where a name may, and a numpy number where Python's does."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    return value.item() if getattr(value, "shape", None) == () else value


def _explain(error: Mapping[str, Any], names: list[str]) -> str:
    """One of pydantic's complaints, in terms of the flag."""
    if not error["loc"]:
        return error["msg"].removeprefix("Value error, ")
    name = str(error["loc"][0])
    if error["type"] == "unexpected_keyword_argument":
        close = difflib.get_close_matches(name, names, n=1)
        return f"There is no setting {name!r}." + (f" Did you mean {close[0]!r}?" if close else "")
    if error["type"] == "missing":
        return f"--{name} is needed."
    rule = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    is_out_of_range = "_than" in error["type"]  # A number, though it may have come as text.
    value = error["input"] if is_out_of_range else reprlib.repr(error["input"])
    return f"--{name} is {value}, but {rule}."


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
    """`sentence` with those `--name value` flags that are not already set; "" if all are."""

    def is_set(flag: str) -> bool:
        name, _, value = flag.removeprefix("--").partition(" ")
        return str(getattr(_settings.get(), name, None)) == value

    left = [flag for flag in flags if not is_set(flag)]
    return sentence.format(joint.join(left)) if left else ""


def write_settings(path: Path, comment: str, values: Mapping[str, Any]) -> None:
    """Write a TOML file that --config reads."""
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in values.items()
        if value is not None
    }
    write_text(path, f"# {comment}\n{tomli_w.dumps(given)}")
