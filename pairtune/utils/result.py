"""What a command returns: text for a terminal, a table for a notebook, and JSON for a program."""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable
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
    """A command's result. Most are a `Summary`, or `data.rows_result.Rows`."""

    exit_status = 0
    """What the command line exits with."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""

    @abstractmethod
    def __str__(self) -> str:
        """What the terminal shows."""

    def to_frame(self) -> "pd.DataFrame | None":
        """The result as a table, where it is one."""
        return None

    def _shown_frame(self) -> "pd.DataFrame | None":
        """The table that a notebook shows."""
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
        if frame is None:
            return visible(f"<pre>{html.escape(str(self))}</pre>")
        page = frame.to_html(max_rows=_NOTEBOOK_ROWS, na_rep="-", border=0, classes=_NO_MATH)
        if footer := self._footer():
            page += f"<pre>{html.escape(footer)}</pre>"
        return visible(page)

    def _print(self, as_json: bool) -> None:
        """Write the result to stdout, as the command line does."""
        if as_json:
            show_json(to_json(self.to_dict()))
        else:
            show(str(self))


class Summary(Result):
    """Figures by name, and the text that tells them."""

    def __init__(
        self,
        facts: dict[str, Any],
        text: str,
        *,
        frame: "Callable[[], pd.DataFrame] | None" = None,
        footer: str = "",
        exit_status: int = 0,
    ) -> None:
        """`frame` makes the table on demand, since pandas is slow to import."""
        self._facts, self._text, self._frame, self._footer_text = facts, text, frame, footer
        self.exit_status = exit_status

    def to_dict(self) -> dict[str, Any]:
        return self._facts

    def __str__(self) -> str:
        return self._text

    def to_frame(self) -> "pd.DataFrame | None":
        return self._frame() if self._frame else None

    def _footer(self) -> str:
        return self._footer_text
