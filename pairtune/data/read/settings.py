"""The flags that say how files are read, and the record of how one was read."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from pairtune.utils.settings import Count, settings


@settings
class Reading:
    """How files are read. Every command takes these."""

    text_a_column: str | None = None
    """The first text's column: a name, or a position counted from 1. a,b joins two columns."""
    text_b_column: str | None = None
    """The second text's column."""
    label_column: str | None = None
    """The label's column, or a nested field such as labels.label; `none` for no labels."""
    query_column: str | None = None
    """The column that groups rows by query. Default, for ranking: a query id, else text_a."""
    group_column: str | None = None
    """Rows with the same value in this column are held out together."""
    split_column: str | None = None
    """The column that says train, dev or test for each row; `none` to ignore it."""
    train_file: str | None = None
    """The training split's file, in place of the one that the folder would give."""
    dev_file: str | None = None
    """The dev split's file."""
    test_file: str | None = None
    """The test split's file."""
    table_a: str | None = None
    """The table in which the first id of each pair is looked up."""
    table_b: str | None = None
    """The table for the second id."""
    pair_separator: str | None = None
    """What stands between the texts where one cell holds both; `newline` for a line break."""
    single_text: bool = False
    """Each row has one text, not a pair."""
    encoding: str | None = None
    """The files' encoding, such as utf-8, cp1252 or gbk."""
    separator: str | None = None
    """The character between columns; `tab` for a tab."""
    quotes: Literal["auto", "quoting", "text"] = "auto"
    """Whether double quotes wrap cells, or are part of the text."""
    header: Literal["auto", "yes", "no"] = "auto"
    """Whether the first row names the columns."""
    sheet: str | None = None
    """The sheet of an xlsx file."""
    minus_one: Literal["auto", "class", "unlabelled"] = "auto"
    """Whether the label -1 is a class, or marks a row with no label."""
    mine_negatives: Annotated[int, Field(ge=0, le=50)] | None = None
    """Add this many look-alikes as negatives for each match. Default: 3, if all rows match."""
    max_rows: Count | None = None
    """Take only the first N rows of each split."""
    demo: bool = False
    """Read train_demo.csv and its siblings."""

    def files(self) -> dict[str, str]:
        """The files that flags name, by flag."""
        names = ("train_file", "dev_file", "test_file", "table_a", "table_b")
        return {name: file for name in names if (file := getattr(self, name))}


class Column(BaseModel, frozen=True):
    name: str | None = None
    """None in a file without a header. A nested field is "outer.inner"."""
    position: int | None = None
    """Counted from 1."""


class Role(BaseModel, frozen=True):
    columns: tuple[Column, ...] = ()
    """Several are joined into one text."""
    by: str = "flag"
    """What chose them: "flag", "name" or "content"."""
    key: Column | None = None
    """The column of ids, if `columns` are those of another table."""


class Remembered(BaseModel, frozen=True):
    """How a training split was read. It travels with a model, so it holds no paths or texts."""

    text_a: Role | None = None
    text_b: Role | None = None
    label: Role | None = None
    query: Role | None = None
    group: Role | None = None
    width: int | None = None
    passed_over: tuple[str, ...] = ()
    """The names of the other columns."""
    single_text: bool = False
    per_word: bool = False
    """Whether the last text was a list of words."""
    pair_separator: str | None = None
    minus_one: str = "auto"
    """"class" or "unlabelled"; "auto" if the question never came up."""
    codes: bool = False
    """Whether labels such as 007 and 1.10 were kept as written."""
    comma: str | None = None
    """In a label, "decimal" or "thousands"."""
    released: bool = False
    """Whether 0.1.0 trained the model, so that its choice among the columns must be repeated."""

    def names(self) -> list[str]:
        """Those of the columns that were read."""
        roles = (role for _, role in self if isinstance(role, Role))
        return [column.name for role in roles for column in role.columns if column.name]

    @classmethod
    def from_flags(cls, config: Mapping[str, Any]) -> "Remembered":
        """What the "config" of a 0.1.0 run.json tells: only the flags that were given."""
        roles: dict[str, Any] = {}
        for role in ("text_a", "text_b", "label", "query"):
            if flag := config.get(f"{role}_column"):
                column = Column(position=int(flag)) if flag.isdecimal() else Column(name=flag)
                roles[role] = Role(columns=(column,))
        single, minus_one = bool(config.get("single_text")), config.get("minus_one") or "auto"
        return cls(**roles, single_text=single, minus_one=minus_one)
