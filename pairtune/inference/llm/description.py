"""The `Description`: the .toml file that says which LLM to ask, and what."""

import json
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from pairtune.data.labels import label_key
from pairtune.utils.errors import PairtuneError

_Text = Annotated[str, Field(pattern=r"\S")]


class Description(BaseModel, frozen=True, extra="forbid", strict=True):
    """An LLM and its task."""

    api: Literal["chat", "systemone"] = "chat"
    url: str | None = None
    """With none, the model runs in this process."""
    model: _Text
    key_variable: str | None = None
    """The environment variable that holds the key."""
    concurrency: Annotated[int, Field(ge=1, le=256)] = 8
    """How many requests a server has in hand at once."""
    question: _Text
    classes: dict[str, str]
    """Each answer's name, and what it means."""

    @staticmethod
    def read(path: Path) -> "Description":
        """The description in this file. No error quotes a value, which might be a key."""
        try:
            return Description.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise PairtuneError(f"Could not read {path}: {error.strerror}.") from None
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise PairtuneError(
                f'{path} is not TOML in UTF-8: {error}. Write one setting a line: model = "NAME"'
            ) from None
        except ValidationError as error:
            faults = " ".join(_explain(dict(fault)) for fault in error.errors())
            raise PairtuneError(f"{path}: {faults}") from None

    @property
    def identity(self) -> str:
        """All that an answer depends on, besides the texts. A server may move, and a key change."""
        way = self.api if self.url else "local"
        return json.dumps([way, self.model, self.question, self.classes], sort_keys=True)

    @field_validator("url")
    @classmethod
    def _is_a_plain_address(cls, url: str) -> str:
        parts = urlsplit(url.strip())
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("should be an address such as http://127.0.0.1:8000/v1")
        if parts.username or parts.password or parts.query:
            raise ValueError("should have no login and no ?query. For a key, use key_variable")
        # People also paste a server's bare address, or that of the route.
        path = re.sub(r"/(chat/completions|systemone)$", "", parts.path.rstrip("/")) or "/v1"
        return f"{parts.scheme}://{parts.netloc}{path}"

    @field_validator("key_variable")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise ValueError("should be the name of an environment variable, and not the key")
        return name

    @field_validator("classes")
    @classmethod
    def _can_be_told_apart(cls, classes: dict[str, str]) -> dict[str, str]:
        if misplaced := classes.keys() & {"api", "url", "key_variable"}:
            raise ValueError(f"has a class {min(misplaced)}. Move that line above [classes]")
        keys = {answer_key(name) for name in classes}
        if len(classes) < 2 or len(keys - {""}) < len(classes):
            raise ValueError("should have two or more, whose names differ by more than case")
        return classes

    @model_validator(mode="after")
    def _has_a_server_if_needed(self) -> "Description":
        if self.url is None and (self.api != "chat" or self.key_variable):
            raise ValueError("`api` and `key_variable` are about a server. Give its `url`")
        return self


def answer_key(text: str) -> str:
    """Equal for a class's name and the ways that a reply writes it, such as **Not sure.**"""
    return label_key(text.replace("_", " ").strip(" \t\r\n*`\"'“”‘’«»[](){}.。!#"))


def _explain(fault: dict) -> str:
    """One of pydantic's complaints, in terms of the file."""
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        known = ", ".join(Description.model_fields)
        return f"There is no setting `{name}`. The settings are {known}."
    if fault["type"] in ("missing", "string_pattern_mismatch"):
        return f"`{name}` is needed{'' if name == 'classes' else ', above [classes]'}."
    rule = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
    return f"`{name}` {rule}." if name else f"{rule}."
