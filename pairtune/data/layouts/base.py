"""What every layout gives: a table with one pair in each row."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from pairtune.data.columns import Columns
from pairtune.data.formats.header import Body, padded
from pairtune.data.lookup import Lookup
from pairtune.data.table import SAMPLE_ROWS, Row

Convert = Callable[[Iterable[Row]], Iterator[Row]]
"""Turns a file's rows into the rows of a reshaped table."""


@dataclass
class Layout:
    """How a table's rows become pairs."""

    columns: Columns
    """Those of the reshaped table, if there is one."""
    name: str | None = None
    """What the user is told that it is, such as "a Label Studio export"."""
    convert: Convert | None = None
    shown_width: int | None = None
    """How many of the columns are given back to the user; None for all."""
    lookups: dict[str, Lookup] = field(default_factory=dict)
    """For each text that is given as an id, the table that has it."""
    per_word: bool = False
    soft_labels: bool = False
    """Whether the label's columns hold a probability for each class."""
    ranking: bool = False
    """Whether the table's shape says that its rows compete within a query."""
    keeps_rows: bool = True
    """Whether each row of the table gives one pair."""


def sample_rows(columns: Columns) -> list[Row]:
    """A table's first rows, each with a cell for every column."""
    return [(line, padded(cells, columns.width)) for line, cells in columns.body.sample]


def reshaped_body(columns: Columns, names: list[str], rows: Iterable[Row]) -> Body:
    """A table with these names and first rows. All its rows come from the layout's `convert`."""
    return Body(names, len(names), list(islice(rows, SAMPLE_ROWS)), iter(()), columns.body.ledger)


def columns_of(body: Body, columns: Columns) -> Columns:
    """The columns of the `body` into which a table with these `columns` was reshaped."""
    return Columns(columns.table, body, columns.request)
