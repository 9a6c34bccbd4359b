"""The roles of a table's columns: once chosen, and while they are being chosen."""

from dataclasses import dataclass
from typing import Any

from pairtune.data.read.header import Body
from pairtune.data.read.names import name_key
from pairtune.data.read.profile import profiles
from pairtune.data.read.settings import Column, Reading, Remembered, Role
from pairtune.data.read.table import shown
from pairtune.utils.errors import PairtuneError


@dataclass(frozen=True)
class Columns:
    """Positions in a row, counted from 0."""

    names: list[str] | None
    width: int
    text_a: int
    text_b: int | None
    label: int | None
    query: int | None
    guessed: bool
    """Whether anything rests on the cells' content, not on a name or a flag."""
    by: dict[str, str]
    """What chose each role's column."""

    def remember(self) -> Remembered:
        names = self.names or [""] * self.width
        roles: dict[str, Any] = {
            role: Role(columns=(Column(name=names[at] or None, position=at + 1),), by=self.by[role])
            for role, at in self.roles().items()
            if at is not None
        }
        others = [name for at, name in enumerate(names) if name and at not in self.roles().values()]
        single = self.text_b is None
        return Remembered(
            **roles, width=self.width, passed_over=tuple(others[:100]), single_text=single
        )

    def roles(self) -> dict[str, int | None]:
        return {role: getattr(self, role) for role in ("text_a", "text_b", "label", "query")}

    def title(self, at: int) -> str:
        return _title(self.names, at)

    def describe(self) -> str:
        found = [(role, at) for role, at in self.roles().items() if at is not None]
        text = ", ".join(f"{role} = {self.title(at)}" for role, at in found)
        text += " (single texts)" if self.text_b is None else ""
        text += ", no label column" if self.label is None else ""
        if self.guessed:
            text += ". Chosen by content; to change: --text_a_column, --text_b_column, "
            text += "--label_column"
        return text


def _title(names: list[str] | None, at: int) -> str:
    if names and names[at] and names.count(names[at]) == 1:
        return shown(names[at])
    return f"column {at + 1}"


class Choice:
    """What is known of each column, and the roles given so far. None is a role left empty."""

    def __init__(self, source: str, body: Body, options: Reading, like: Columns | None) -> None:
        self.source, self.options, self.like = source, options, like
        self.names, self.width = body.names, body.width
        self.titles = body.names or [""] * body.width
        self.keys = [name_key(title) for title in self.titles]
        rows = [cells for _, cells in body.sample]
        self.holds = profiles([row for row in rows if len(row) == body.width] or rows, body.width)
        self.chosen: dict[str, int | None] = {}
        self.guessed = False
        self.by: dict[str, str] = {}
        self.needs_pair = like is not None

    def credit(self, by: str) -> None:
        """Note what chose the roles that were given since the last call."""
        self.by = dict.fromkeys(self.chosen, by) | self.by

    def free(self) -> list[int]:
        return [at for at in range(self.width) if at not in self.chosen.values()]

    def listed(self, columns: list[int] | range) -> str:
        more = f" and {len(columns) - 12:,} more" if len(columns) > 12 else ""
        return ", ".join(_title(self.names, at) for at in columns[:12]) + more

    def named(self, key: str, flag: str) -> int | None:
        """The free column of that name. Two of them must agree."""
        found = [at for at in self.free() if self.keys[at] == key]
        if any(self.holds[at].values != self.holds[found[0]].values for at in found[1:]):
            raise PairtuneError(
                f"{self.source} has {len(found)} columns named {shown(self.titles[found[0]])}, "
                f"which differ. Choose by position, such as {flag} {found[0] + 1} or "
                f"{found[1] + 1}."
            )
        return found[0] if found else None
