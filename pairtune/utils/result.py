"""What a command returns: text for a terminal, a table for a notebook, and JSON for a program."""

import html
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

from pairtune.utils.console import show, show_json
from pairtune.utils.files import to_json
from pairtune.utils.wording import visible

if TYPE_CHECKING:
    import pandas as pd

_NOTEBOOK_ROWS = 60
# Without these classes, a notebook typesets what lies between two dollar signs.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Result(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    @abstractmethod
    def __str__(self) -> str: ...

    def to_frame(self) -> "pd.DataFrame | None":
        """The result as a table, where it is one. Import pandas inside the override."""
        return None

    def _shown_frame(self) -> "pd.DataFrame | None":
        return self.to_frame()

    def _footer(self) -> str:
        """What a notebook shows under that table."""
        return ""

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return visible(str(self))

    def _repr_html_(self) -> str:
        frame = self._shown_frame()
        table, text = "", str(self) if frame is None else self._footer()
        if frame is not None:
            table = frame.to_html(max_rows=_NOTEBOOK_ROWS, na_rep="-", border=0, classes=_NO_MATH)
        return visible(table + (f"<pre>{html.escape(text)}</pre>" if text else ""))

    def _print(self, as_json: bool) -> None:
        if as_json:
            show_json(to_json(self.to_dict()))
        else:
            show(str(self))
