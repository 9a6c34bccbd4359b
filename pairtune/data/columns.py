"""A table's columns, and the roles that have been given to them so far."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from pairtune.data.formats.header import Body
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.names import (
    FIRST,
    LABELS,
    PAIRS,
    SECOND,
    SINGLE,
    name_key,
    names_bookkeeping,
    names_candidates,
    names_id,
    names_label,
)
from pairtune.data.profile import profiles
from pairtune.data.schema import ROLES, TEXTS, Column, Role, Schema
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
        self.body = body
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
        """The columns that a layout has set aside, and why. Only a flag gives them a role."""
        self.questions: list[str] = []
        """What is unclear, each with the flags that settle it."""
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
        exclusive = (*TEXTS, "label", "context", "weight", "split", "id")
        taken = {at for role in exclusive for at in self.roles.get(role, ())}
        return [at for at in range(self.width) if at not in taken]

    def candidates(self) -> list[int]:
        """The free columns that have not been set aside."""
        return [at for at in self.free() if at not in self.reasons]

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
        # A CSV has a list as text, and alternatives are no more one text there than in JSON.
        are_alternatives = names_candidates(self.titles[at]) and holds.sentence_lists
        return not (unfit or are_alternatives) and bool(holds.values)

    def is_aside(self, at: int) -> bool:
        """Whether a column such as "source" holds just a few short values about its rows."""
        is_origin = names_bookkeeping(self.titles[at]) or self.keys[at] in ("genre", "domain")
        return is_origin and not self.holds[at].prose

    def is_text_in_parts(self, at: int) -> bool:
        """Whether a column holds lists of sentences that make one text, such as evidence."""
        holds = self.holds[at]
        if not (holds.nested and holds.sentence_lists) or names_candidates(self.titles[at]):
            return False
        always_two = all(isinstance(cell, list) and len(cell) == 2 for cell in holds.cells)
        return self.keys[at] in {*FIRST, *SECOND} - {*SINGLE} or not always_two

    def usual_pair(self) -> tuple[str, str] | None:
        """The best pair of names, such as sentence1 and sentence2, that the table has."""
        keys = set(self.keys)
        return next((pair for pair in PAIRS if keys.issuperset(pair)), None)

    @property
    def has_told_texts(self) -> bool:
        """Whether a flag or a schema has a say in which columns are the texts."""
        options = self.options
        flags = (options.text_a_column, options.text_b_column, options.pair_separator)
        return any(flags) or options.single_text or self.known.text_a is not None

    def spare_texts(self) -> list[int]:
        """The candidates that hold prose."""
        return [at for at in self.candidates() if self.could_be_text(at) and self.holds[at].prose]

    def spare(self) -> list[int]:
        """The unused columns that hold words about a pair, such as its topic or its question."""

        def is_about_the_pair(at: int) -> bool:
            title, holds = self.titles[at], self.holds[at]
            is_bookkeeping = names_bookkeeping(title) or holds.splits or holds.languages
            is_answer = names_label(title) and self.keys[at] != "target" or holds.judgements
            return self.could_be_text(at) and not (is_bookkeeping or is_answer or holds.codes)

        used = self.used()
        return [at for at in self.candidates() if at not in used and is_about_the_pair(at)]

    def named(self, name: str) -> list[int]:
        """The columns that have this name: exactly, or else whatever its case and punctuation."""
        if name in self.titles:
            return [at for at, title in enumerate(self.titles) if title == name]
        if name in self.body.aliases:
            return [self.body.aliases[name]]
        for keys in (self.full_keys, self.keys):
            if same := [at for at, key in enumerate(keys) if key and key == name_key(name)]:
                return same
        return []

    def find(self, wanted: str, flag: str) -> list[int]:
        """The columns that a flag names; none if one of them is missing.

        The flag of a text, the context or the label may name several, with commas between them.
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
        same = self.named(name) if name else []
        return self.one_of([at for at in same if at in self.free()] or same, flag) if same else None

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

    def ask_for_label(self, rivals: Sequence[int], may_be_several: bool = False) -> None:
        """Leave it to the user which of these columns is the label."""
        choices = " or ".join(f"--label_column {self.as_flag(at)}" for at in rivals[:4])
        if may_be_several:
            choices += ", or --task multilabel if each is a label of its own"
        self.questions.append(
            f"{self.source}: the label could be any of {self.listed(rivals)}. Choose with "
            f"{choices}, or pass --label_column none."
        )

    def lacks(self, fields: Sequence[str], flags: Sequence[str]) -> PairtuneError:
        """The error for a table without these fields, which were trained on."""
        is_split = self.request.is_other_split
        whose = "the training split has" if is_split else "the model was trained on"
        return PairtuneError(
            f"{self.source} has no column {' and no '.join(map(shown, fields))}, which {whose}. It "
            f"has {self.listed(range(self.width))}. Rename or add what is missing, or name other "
            f"columns to read: {' '.join(flags)}"
        )

    def _has_own_name(self, at: int) -> bool:
        return bool(self.titles[at]) and self.titles.count(self.titles[at]) == 1

    def title(self, at: int) -> str:
        """The column's name or, if that would not tell it from the others, as in "column 3"."""
        return self.titles[at] if self._has_own_name(at) else f"column {at + 1}"

    def as_flag(self, at: int) -> str:
        """What to type after a flag to name this column."""
        name = self.titles[at]
        is_plain = self._has_own_name(at) and name.replace(".", "_").isidentifier()
        return name if is_plain else str(at + 1)

    def as_flags(self, columns: Iterable[int]) -> str:
        """What to type after a text's flag to join these columns."""
        return ",".join(map(self.as_flag, columns))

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
        found = [role for role in ROLES if role != "split" and self.roles.get(role)]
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
            is_weight = self.keys[at].endswith(("weight", "weights"))
            return "numbers; to weigh the rows by them: --weight_column" if is_weight else "numbers"
        if holds.sentence_lists:
            return "lists of texts; to join and read them: --text_a_column or --text_b_column"
        if holds.nested:
            return "lists or objects"
        if not holds.values:
            return "empty"
        if self.keys[at] == "split" or holds.splits:
            return "not used to split the rows; see --split_column"
        if self.roles.get("text_b") and (holds.repeats or not holds.long) and at in self.spare():
            return "a third text; see --context_column"
        if holds.prose:
            return "text; to read it: --text_a_column or --text_b_column, with commas to join"
        if names_bookkeeping(title) or holds.codes:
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
            if columns and role in ROLES
        }
        others = [name for at in self.free() if (name := names[at])]
        is_pair = "text_b" in roles or self.pair_separator
        has_use = is_pair and self.request.needs_labels and self.width <= _MOST_STORED
        spare = [names[at] for at in self.spare() if self._has_own_name(at)] if has_use else []
        return Schema(
            cells_as_written=self.known.cells_as_written,
            keeps_apostrophes=self.known.keeps_apostrophes,
            by_names_alone=self.known.by_names_alone,
            labels_by_value=self.known.labels_by_value,
            context_on_both=self.known.context_on_both and "context" in roles,
            width=self.width,
            passed_over=tuple(others[:_MOST_STORED]),
            spare=tuple(name for name in spare if name),
            single_text="text_b" not in roles and not self.pair_separator,
            pair_separator=self.pair_separator,
        ).but(**roles)
