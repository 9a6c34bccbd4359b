"""What a command returns: text for a terminal, a table for a notebook, and JSON for a program."""

import html
from abc import ABC, abstractmethod
from typing import Any

from pairtune.utils.console import say
from pairtune.utils.files import to_json


class Result(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    @abstractmethod
    def __str__(self) -> str: ...

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(str(self))}</pre>"

    def _print(self, as_json: bool) -> None:
        say(to_json(self.to_dict()) if as_json else str(self))
