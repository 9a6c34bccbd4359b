"""Settings files: flat TOML, with the flags' names as keys."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w

from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, write_text


def with_file(base: Any, path: Path) -> Any:
    """`base`, a settings object, overridden by the file's settings."""
    try:
        values = tomllib.loads(expand(path).read_text(encoding="utf-8-sig"))
        return replace(base, **{name.replace("-", "_"): value for name, value in values.items()})
    except OSError as error:
        raise PairtuneError(f"Could not read --config {path}: {error.strerror}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise PairtuneError(
            f"{path} is not TOML in UTF-8: {error}. Write one setting a line, as in "
            '`epochs = 3` or `model = "NAME"`.'
        ) from error
    except PairtuneError as error:
        raise PairtuneError(f"{path}: {error}") from error


def write_settings(path: Path, comment: str, values: Mapping[str, Any]) -> None:
    given = {
        name: str(value) if isinstance(value, Path) else value
        for name, value in values.items()
        if value is not None
    }
    write_text(path, f"# {comment}\n{tomli_w.dumps(given)}")
