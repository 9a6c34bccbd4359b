"""A table's columns, and the roles that have been given to them so far."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pairtune.data.formats.header import Body
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.names import LABELS, name_key, names_aside, names_id
from pairtune.data.profile import profiles
from pairtune.data.schema import TEXTS, Column, Role, Schema
from pairtune.data.settings import Reading
from pairtune.data.table import Table, shown
from pairtune.utils.errors import PairtuneError

TEXT_FLAGS = "--text_a_column and --text_b_column"
_MOST_LISTED, _MOST_STORED = 12, 100


@dataclass(frozen=True)
class Request:
    """All that steers the reading of a table, beside the table itself."""

    options: Reading
    kind: LabelKind = GUESSED
    schema: Schema = field(default_factory=Schema)
    """What is known already. An empty schema leaves everything to flags and guesses."""
    schema_of: Literal["model", "train", "run"] = "model"
    """Whose schema that is: a model's, which may have seen quite other data; that of this data's
    training split; or that of a stored run on this very table."""
    needs_labels: bool = True
    """False for a file to predict, whose labels must never stop the reading."""
    notes_missing_ids: bool = False
    """Whether, in ranking, an id that its table lacks gives an empty text in place of an error."""

    @property
    def is_other_split(self) -> bool:
        return self.schema_of == "train"


class Columns:
    """The roles of a table's columns, as positions counted from 0.

    A role is open until it is given. Given as [], it is settled to have no column.
    """

    def __init__(self, table: Table, body: Body, request: Request) -> None:
        self.table, self.source, self.request = table, table.source, request
        self.names, self.width, self.consumed = body.names, body.width, body.consumed
        self.known = request.schema
        single = request.options.single_text or self.known.single_text
        self.options = replace(request.options, single_text=single)
        self.pair_separator = self.options.pair_separator
        self.titles = body.names or [""] * body.width
        """The names, with "" for a column that has none."""
        self.full_keys = [name_key(title) for title in self.titles]
        self.keys = body.keys or self.full_keys
        """As `full_keys`, but a nested field goes by its own name where that is clear."""
        rows = [cells for _, cells in body.sample]
        self.holds = profiles([row for row in rows if len(row) == body.width] or rows, body.width)
        self.roles: dict[str, list[int]] = {}
        self.chosen_by: dict[str, str] = {}
        self.reasons: dict[int, str] = {}
        """Why a guess passed over a column, where it knows better than `why_unused`."""
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def give(self, role: str, columns: Iterable[int], by: str) -> None:
        """Settle a role, unless it is settled already."""
        if role not in self.roles:
            self.roles[role], self.chosen_by[role] = list(columns), by

    def at(self, role: str) -> int | None:
        """The role's first column, if it has any."""
        return next(iter(self.roles.get(role, ())), None)

    def open_texts(self) -> list[str]:
        """The text roles that are not yet settled."""
        return [role for role in TEXTS if role not in self.roles]

    def text_columns(self) -> list[int]:
        """The columns of both texts."""
        return [at for role in TEXTS for at in self.roles.get(role, ())]

    def free(self) -> list[int]:
        """The columns that can still be given a role."""
        taken = {at for role in (*TEXTS, "label", "split", "id") for at in self.roles.get(role, ())}
        return [at for at in range(self.width) if at not in taken]

    def used(self) -> set[int]:
        """The columns that the pairs are made of. A split column counts once it splits the rows."""
        read = {at for role, columns in self.roles.items() if role != "split" for at in columns}
        return read | self.consumed

    @property
    def is_guessed(self) -> bool:
        """Whether any column was chosen by its content alone."""
        return any(self.chosen_by[role] == "content" for role in self.roles if self.roles[role])

    def could_be_text(self, at: int) -> bool:
        """Whether a column has words that are neither answers such as yes and no, nor ids."""
        holds = self.holds[at]
        unfit = holds.numeric or holds.label_words or holds.nested or names_id(self.titles[at])
        return not unfit and bool(holds.values)

    def spare_texts(self) -> list[int]:
        """The free columns of prose."""
        return [at for at in self.free() if self.could_be_text(at) and self.holds[at].prose]

    def find(self, wanted: str, flag: str) -> list[int]:
        """The columns that a flag names; none if one of them is missing.

        The flag of a text or of the label may name several, with commas between them.
        """
        if ("text" in flag or "label" in flag) and wanted not in self.titles:
            parts = [self._find_one(part.strip(), flag) for part in wanted.split(",")]
            if None not in parts:
                return [at for at in parts if at is not None]
        whole = self._find_one(wanted, flag)
        return [] if whole is None else [whole]

    def _find_one(self, name: str, flag: str) -> int | None:
        if name and self.titles.count(name) == 1:
            return self.titles.index(name)
        if name.isdecimal():
            return int(name) - 1 if 1 <= int(name) <= self.width else None
        if name_key(name) == "form" and "upos" in self.titles and self.table.words_column:
            return self.table.words_column  # CoNLL-U's own name for it
        for keys in (self.full_keys, self.keys):
            same = [at for at, key in enumerate(keys) if key and key == name_key(name)]
            if same:
                return self.one_of([at for at in same if at in self.free()] or same, flag)
        return None

    def one_of(self, namesakes: list[int], flag: str) -> int:
        """The first of the columns that have one name, provided that they agree."""
        first = namesakes[0]
        if any(self.holds[at].values != self.holds[first].values for at in namesakes[1:]):
            raise PairtuneError(
                f"{self.source} has {len(namesakes)} columns named {shown(self.titles[first])}, "
                f"which differ. Choose by position, such as {flag} {first + 1} or "
                f"{namesakes[1] + 1}."
            )
        return first

    def no_such_column(self, wanted: str, flag: str) -> PairtuneError:
        """The error for a flag that names no column."""
        return PairtuneError(
            f"{self.source} has no column {wanted!r}, which {flag} asks for. It has "
            f"{self.listed(range(self.width))}. Give a name, or a position counted from 1."
        )

    def _has_own_name(self, at: int) -> bool:
        return bool(self.titles[at]) and self.titles.count(self.titles[at]) == 1

    def title(self, at: int) -> str:
        """The column's name or, if that would not tell it from the others, as in "column 3"."""
        return self.titles[at] if self._has_own_name(at) else f"column {at + 1}"

    def as_flag(self, at: int) -> str:
        """What to type after a flag to name this column."""
        name = self.titles[at]
        return name if self._has_own_name(at) and name.isidentifier() else str(at + 1)

    def listed(self, columns: Sequence[int], joint: str = ", ") -> str:
        """These columns, for a message."""
        text = joint.join(
            shown(self.titles[at]) if self._has_own_name(at) else self.title(at)
            for at in columns[:_MOST_LISTED]
        )
        if len(columns) > _MOST_LISTED:
            text += f" and {len(columns) - _MOST_LISTED:,} more"
        return text

    def describe(self) -> str:
        """The roles in one line."""
        found = [role for role in (*TEXTS, "label", "query", "group") if self.roles.get(role)]
        text = ", ".join(f"{role} = {self.listed(self.roles[role], ' + ')}" for role in found)
        if "text_b" not in found:
            text += " (both texts in one cell)" if self.pair_separator else " (single texts)"
        if "label" not in found:
            text += ", no label column"
        if self.is_guessed:
            text += ". Chosen by content; to change: --text_a_column, --text_b_column, "
            text += "--label_column"
        return text

    def why_unused(self, at: int) -> str:
        """What a column without a role holds, and the flag that would give it one."""
        holds, title = self.holds[at], self.titles[at]
        if at in self.reasons:
            return self.reasons[at]
        if names_id(title):
            return "ids"
        if self.keys[at] in LABELS:
            return "not the label; to change that: --label_column"
        if holds.numeric:
            return "numbers"
        if holds.sentence_lists:
            return "lists of texts; to join and read them: --text_a_column or --text_b_column"
        if holds.nested:
            return "lists or objects"
        if not holds.values:
            return "empty"
        if self.keys[at] == "split" or holds.splits:
            return "not used to split the rows; see --split_column"
        if holds.prose:
            return "text; to read it: --text_a_column or --text_b_column, with commas to join"
        if names_aside(title) or holds.codes:
            return "neither text nor label"
        return "short values; to read them: --label_column or a text flag"

    def to_schema(self) -> Schema:
        """The roles, as a schema stores them."""
        # The numbers that pandas gives to nameless columns say nothing of what they hold.
        is_numbered = self.titles == [str(at) for at in range(self.width)]
        names = [title if title and not is_numbered else None for title in self.titles]
        roles = {
            role: Role(
                columns=tuple(Column(name=names[at], position=at + 1) for at in columns),
                by=self.chosen_by[role],
            )
            for role, columns in self.roles.items()
            if columns and role != "id"
        }
        others = [name for at in self.free() if (name := names[at])]
        return Schema(
            cells_as_written=self.known.cells_as_written,
            keeps_apostrophes=self.known.keeps_apostrophes,
            by_names_alone=self.known.by_names_alone,
            labels_by_value=self.known.labels_by_value,
            width=self.width,
            passed_over=tuple(others[:_MOST_STORED]),
            single_text="text_b" not in roles and not self.pair_separator,
            pair_separator=self.pair_separator,
        ).but(**roles)
