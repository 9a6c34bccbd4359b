"""The schema: which file is which split, which column has which role, and how cells are read.

Reading a training split gives a schema. The other splits are read with it, a run stores it to
find its rows again, and a model carries it to read new files as it was trained to.
"""

from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel

from pairtune.data.names import GENERIC, name_key, names_hypothesis, names_premise

TEXTS = ("text_a", "text_b")
KEYS = ("query", "group", "split")
"""The roles that sort rows. A key may share its column with another role."""
ROLES = (*TEXTS, "label", "context", "weight", *KEYS)

LabelLists = Literal["columns", "brackets", "indicators", "|", ";", ",", "#"]
"""How a row's several labels are written: in a column each, as [a, b], as [1, 0], or as a|b."""


class Column(BaseModel, frozen=True):
    """A column of a table, by name and by position."""

    name: str | None = None
    """None in a file without a header. A nested field is "outer.inner"."""
    position: int | None = None
    """Counted from 1."""


class Role(BaseModel, frozen=True):
    """The columns that give one thing, such as the first text or the label."""

    columns: tuple[Column, ...] = ()
    """Several are joined into one text."""
    by: str = "flag"
    """What chose them: "flag", "name" or "content"."""
    key: Column | None = None
    """The column of ids, if `columns` are those of another table."""
    table: str | None = None
    """That table's file name."""
    table_id: str | None = None
    """That table's id column."""

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns if column.name]

    @property
    def is_generic(self) -> bool:
        """Whether it is one column whose name, like text_a or sentence1, says only "the text"."""
        return len(self.columns) == 1 and all(name_key(name) in GENERIC for name in self.names)

    @property
    def is_record(self) -> bool:
        """Whether it is made of particular fields: several, or one that was picked from a table."""
        was_picked = self.key is not None or self.by == "flag"
        return len(self.columns) > 1 or (was_picked and not self.is_generic)

    @property
    def titles(self) -> tuple[str, ...]:
        """Each column's name, or else its position."""
        return tuple(column.name or f"column {column.position}" for column in self.columns)


class Schema(BaseModel, frozen=True):
    """How a data set is read. It travels with a model, so it holds no folder's path and no row.

    A new field needs a default that describes the stored schemas which lack it.
    """

    files: dict[str, tuple[str, ...]] = {}
    """Each split's files within the data folder. () says that the split had none."""
    encoding: str | None = None
    quoting: bool | None = None
    """Whether double quotes wrap cells; None if the file did not show."""
    header: tuple[str, ...] | None = None

    layout: str | None = None
    """The tool or library whose convention the table followed, if any."""
    text_a: Role | None = None
    text_b: Role | None = None
    label: Role | None = None
    context: Role | None = None
    """A third text, such as a topic. It is read as part of the first: see `with_context`."""
    context_on_both: bool = False
    """Whether it is part of the second text too, so that the two can change places."""
    weight: Role | None = None
    """Only training reads it. In any other file it is known, so as to be taken for nothing else."""
    query: Role | None = None
    group: Role | None = None
    split: Role | None = None
    width: int | None = None
    passed_over: tuple[str, ...] = ()
    """The names of the other columns."""
    spare: tuple[str, ...] = ()
    """Those of them that hold words about a pair, and are no ids, dates, annotators or answers."""
    hashed: tuple[int, ...] | None = None
    """The positions of the columns whose hash holds a row out; () for just the two texts."""

    single_text: bool = False
    per_word: bool = False
    """Whether the last text is a list of words."""
    ranking: bool = False
    """Whether the first text is a query, for which the second texts compete."""
    pair_separator: str | None = None
    cells_as_written: bool = False
    """Whether texts keep the file's spelling of numbers and lists, such as 399.0 for 399."""
    keeps_apostrophes: bool = False
    """Whether a CSV's cell such as '=1 keeps the apostrophe that escapes it."""
    by_names_alone: bool = False
    """Whether open roles go by the usual names as they are listed, and by no layout."""

    label_lists: LabelLists | None = None
    """None where a row has one label."""
    soft_labels: bool = False
    """Whether the label's columns hold a probability for each class."""
    grades: str | None = None
    """As --grades gave them."""
    minus_one: str = "auto"
    """"class" or "unlabelled"; "auto" if the question never came up."""
    codes: bool = False
    """Whether labels such as 007 and 1.10 are kept as written."""
    comma: Literal["decimal", "thousands"] | None = None
    """What a comma in a numeric label means."""
    labels_by_value: bool = False
    """Whether every numeric label is read as its value, a comma being the decimal point."""

    @property
    def has_records(self) -> bool:
        """Whether both texts are made of several fields, as two products or two firms are."""
        return all(role and len(role.columns) > 1 for role in (self.text_a, self.text_b))

    def but(self, **changes: Any) -> "Schema":
        """A copy with these fields changed."""
        return self.model_copy(update=changes)

    def with_context(
        self, contexts: Sequence[str], text_a: list[str], text_b: list[str] | None
    ) -> tuple[list[str], list[str] | None]:
        """The texts as a model reads them: "context: text". An empty context adds nothing."""

        def joined(texts: list[str]) -> list[str]:
            both = zip(contexts, texts, strict=True)
            return [f"{context}: {text}" if context else text for context, text in both]

        return joined(text_a), joined(text_b) if text_b and self.context_on_both else text_b

    def roles(self) -> dict[str, Role]:
        """The roles that have columns."""
        return {name: getattr(self, name) for name in ROLES if getattr(self, name) is not None}

    def names(self) -> list[str]:
        """The names of the columns that are read."""
        return [name for role in self.roles().values() for name in role.names]

    @property
    def order_is_known(self) -> bool:
        """Whether the task or the columns' names say which text goes first.

        They do for ranking and tagging, and for names such as premise and hypothesis. Names such
        as text_a or sentence1 leave it open, whether a flag or a guess chose them.
        """
        if self.ranking or self.per_word or self.single_text:
            return True
        first = self.text_a.names if self.text_a else []
        second = self.text_b.names if self.text_b else []
        for has_meaning in (names_premise, names_hypothesis):
            if any(map(has_meaning, first)) != any(map(has_meaning, second)):
                return True
        return False
