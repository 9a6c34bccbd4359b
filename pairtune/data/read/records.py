"""A table with one record to a row: the texts that pairs point to, or that are to be matched."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any

from pairtune.data import hub
from pairtune.data.read.cells import Cells
from pairtune.data.read.columns import Aim, Columns
from pairtune.data.read.header import even_rows, find_body
from pairtune.data.read.names import field_names, name_key, names_aside, names_id
from pairtune.data.read.open import open_table
from pairtune.data.read.settings import Column, Reading, Role
from pairtune.data.read.table import ABSENT, Habits, shown
from pairtune.utils.errors import PairtuneError

_ROWS = 8192


@dataclass(frozen=True)
class Records:
    source: str
    unit: str
    names: list[str]
    columns: tuple[Column, ...]
    """Those that were joined into the texts."""
    texts: list[str] = field(default_factory=list)
    ids: list[str] = field(default_factory=list)
    """The table's own, or else the rows' numbers from 1."""
    lines: list[int] = field(default_factory=list)
    rows: list[list[Any]] = field(default_factory=list)
    """All the cells, if they were asked for."""

    @cached_property
    def by_id(self) -> dict[str, str]:
        texts: dict[str, str] = {}
        for line, key, text in zip(self.lines, self.ids, self.texts, strict=True):
            if texts.setdefault(key, text) != text:
                raise PairtuneError(
                    f"{self.source}, {self.unit} {line}: the id {shown(key)} is also that of an "
                    "earlier row. Give each row its own."
                )
        return texts


def linked_records(
    source: Any, options: Reading, notes: list[str], wanted: str | None, then: Role | None, key: str
) -> Records:
    """The table that a column of ids, named `key`, points into."""
    options = Reading(encoding=options.encoding, header="yes")
    return read_records(source, options, notes, wanted, then, key=key)


def read_records(
    source: Any,
    options: Reading,
    notes: list[str],
    wanted: str | None,
    then: Role | None,
    *,
    key: str = "",
    flag: str = "--text_a_column",
    keep_rows: bool = False,
) -> Records:
    """The texts join the `wanted` columns, else those that training read, else all but the id."""
    name = None
    if hub.is_hub(source):
        source, name = hub.fetch_file(str(source), notes)
    # Nothing but its names tells a header from a record, and a table nearly always has one.
    options = replace(options, header="no" if options.header == "no" else "yes")
    table = open_table(source, name, options, Habits(), notes)
    with closing(table.rows):
        body = find_body(table, options, notes)
        columns = Columns(table.source, body, Aim(options))
        ids = [at for at, title in enumerate(columns.titles) if names_id(title)]
        ranks = [name_key(key), "id"]
        ids.sort(key=lambda at: [*ranks, columns.keys[at]].index(columns.keys[at]))
        chosen = _chosen(columns, ids, wanted, then, flag, linked=bool(key))
        names = body.names or [f"column_{at + 1}" for at in range(body.width)]
        read = tuple(Column(name=columns.titles[at]) for at in chosen)
        found, cells = Records(table.source, table.unit, names, read), Cells(table, columns)
        stream = islice(even_rows(table, body, body.width, notes), options.max_rows)
        while rows := list(islice(stream, _ROWS)):
            numbers = map(str, range(len(found.ids) + 1, len(found.ids) + len(rows) + 1))
            found.ids.extend(cells.texts(rows, ids[0], not keep_rows) if ids else numbers)
            found.texts.extend(cells.joined(rows, chosen))
            found.lines.extend(line for line, _ in rows)
            if keep_rows:
                found.rows.extend([None if c is ABSENT else c for c in row] for _, row in rows)
    by = "" if keep_rows else f", by {columns.listed(ids[:1]) or 'row number'}"
    notes.append(f"Read {table.source} as a table: {columns.listed(chosen, ' + ')}{by}")
    if not key and (spare := [at for at in columns.spare_texts() if at not in chosen]):
        notes.append(f"Text that is not used: {columns.listed(spare)}. To use it: {flag}")
    return found


def _chosen(
    columns: Columns, ids: list[int], wanted: str | None, then: Role | None, flag: str, linked: bool
) -> list[int]:
    every = range(columns.width)
    if wanted:
        if chosen := columns.find(wanted, flag):
            return chosen
        raise PairtuneError(
            f"{columns.source} has no column {wanted!r}, only {columns.listed(every)}"
        )
    if then:
        names = [column.name or "" for column in then.columns]
        for fields in (field_names(names), names):
            same = [at for name in fields for at in columns.find(name, flag)]
            if same and len(same) == len(fields):
                return same
    named = [at for at in every if at not in ids and (columns.titles[at] or not columns.names)]
    chosen = [at for at in named if not columns.holds[at].nested]
    if not (linked or (then and len(then.columns) > 1)):
        # A model of plain texts is not to be given dates and counts.
        words = [at for at in chosen if not (columns.holds[at].numeric or columns.holds[at].codes)]
        prose = [at for at in columns.spare_texts() if not names_aside(columns.titles[at])]
        chosen = prose or words or chosen
    if not chosen:
        raise PairtuneError(f"{columns.source} has only ids. Give the table with the texts.")
    return chosen
