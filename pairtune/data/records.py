"""The records of a table that is to be matched or de-duplicated.

A record is all of its fields, short and numeric ones too, less its id. Every row of the table is
a record.
"""

import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pairtune.data.ledger import Ledger
from pairtune.data.record_table import RecordTable, id_flag
from pairtune.data.schema import TEXTS, Role, Schema
from pairtune.data.settings import TABLE_FLAGS, Reading
from pairtune.data.table import Source
from pairtune.utils.errors import PairtuneError


@dataclass(frozen=True, eq=False)
class Records:
    """All the rows of a table, in order."""

    source: str
    unit: str
    """What `lines` counts: "line" or "row"."""
    lines: list[int]
    names: list[str]
    """Of all the table's columns."""
    rows: list[list[Any]]
    """All the cells, if they were asked for."""
    ids: list[str]
    """Unique and never empty: the id column's values, or else the rows' numbers from 1."""
    id_column: str | None
    repeated_id: str | None
    """A column that would be the id, but repeats or has gaps. It is among the `fields`."""
    fields: dict[str, list[str]]
    """Each field's cells, by its column's name; "" where a record lacks it."""
    texts: list[str]
    """What a model reads: "name: Lamp; price: 12"."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def copy_of(self) -> np.ndarray:
        """(rows,) int64: the first row that is equal in every field. An empty row copies none."""
        first: dict[tuple[str, ...], int] = {}
        records = enumerate(zip(*self.fields.values(), strict=True))
        rows = (first.setdefault(record, row) if any(record) else row for row, record in records)
        return np.fromiter(rows, np.int64, len(self))


def read_records(
    source: Source,
    options: Reading,
    schema: Schema | None = None,
    *,
    keep_rows: bool = False,
    leave_out: str | None = None,
) -> Records:
    """Read one table. `schema` is that of the model which is to read the records.

    `leave_out` names a column that is no part of a record, such as its true cluster.
    """
    if options.id_column and "," in options.id_column:
        raise PairtuneError("--id_column names two columns, but there is one table. Give one name.")
    return _read_tables([source], options, schema, keep_rows, leave_out)[0]


def read_two_tables(
    first: Source,
    second: Source,
    options: Reading,
    schema: Schema | None = None,
    *,
    keep_rows: bool = False,
    leave_out: str | None = None,
) -> tuple[Records, Records]:
    """Read the two tables of a match, as `read_records` reads one."""
    a, b = _read_tables([first, second], options, schema, keep_rows, leave_out)
    return a, b


def _read_tables(
    sources: list[Source],
    options: Reading,
    schema: Schema | None,
    keep_rows: bool,
    leave_out: str | None,
) -> list[Records]:
    """Read the tables with one ledger, so that a flag counts as used if either uses it."""
    ledger, found = Ledger(options), []
    ledger.use_flags(*TABLE_FLAGS, "id_column", "max_rows", "candidates")
    for side, source in enumerate(sources):
        is_one_of_two_frames = len(sources) > 1 and not isinstance(source, str | os.PathLike)
        name = f"table {'AB'[side]}" if is_one_of_two_frames else None
        table = RecordTable(source, options, name=name, keep_rows=keep_rows)
        found.append(
            _RecordReader(table, side, options, schema or Schema()).read(ledger, leave_out)
        )
    ledger.refuse_idle_flags()
    ledger.tell()
    return found


class _RecordReader:
    """Gives the columns of one table their roles: the id, the fields, and the model's text."""

    def __init__(self, table: RecordTable, side: int, options: Reading, schema: Schema) -> None:
        self.table, self.side, self.options, self.schema = table, side, options, schema
        self.flag = f"{TEXTS[side]}_column"

    def read(self, ledger: Ledger, leave_out: str | None) -> Records:
        """The records. The table is entered in the ledger, with a note on how it was read."""
        table, listed = self.table, self.table.columns.listed
        aside = table.flagged(leave_out, "--labels") if leave_out else []
        wanted = getattr(self.options, self.flag)
        flagged = table.flagged(wanted, f"--{self.flag}") if wanted else []
        id_at, repeated = self._find_id([*aside, *flagged])
        ids = [] if id_at is None else [id_at]

        fields = flagged or [at for at in table.own_fields(id_at) if at not in aside]
        recalled = [] if flagged else table.recalled_fields(self._recorded_role(), f"--{self.flag}")
        read = recalled or [at for at in fields if at != repeated]
        texts = table.texts(read, as_written=bool(recalled) and self.schema.cells_as_written)
        if repeated is not None and repeated not in fields:
            fields = [*fields, repeated]
        is_inferred = id_at is not None and not (flagged or self.options.id_column)
        if is_inferred and table.only_looks_like_an_id(ids[0]):
            fields = sorted([*fields, *ids])

        ledger.use_flags(self.flag)
        why = "the model was not trained on it, so it only tells exact copies apart"
        why = "not among the chosen fields" if flagged else why
        used = {*ids, *aside, *read, *([] if repeated is None else [repeated])}
        table.enter(ledger, used, f"{why}; to read it: --{self.flag}")
        ledger.notes.append(
            f"Read {table.source} as a table: {listed(read, ' + ')}, by "
            f"{listed(ids) or 'row number'}"
        )
        if repeated is not None:
            ledger.notes.append(
                f"{table.source}: {listed([repeated])} repeats or has gaps, so the rows' numbers "
                "serve as ids. To change that: --id_column"
            )
        name = {at: self._name(at) for at in range(len(table.names))}
        return Records(
            table.source,
            table.unit,
            table.lines,
            table.names,
            table.rows,
            table.ids(id_at),
            id_column=None if id_at is None else name[id_at],
            repeated_id=None if repeated is None else name[repeated],
            fields={name[at]: table.field(at) for at in fields},
            texts=texts,
        )

    def _name(self, at: int) -> str:
        """A name that only this column has."""
        names = self.table.names
        return names[at] if names[at] and names.count(names[at]) == 1 else f"column_{at + 1}"

    def _find_id(self, taken: list[int]) -> tuple[int | None, int | None]:
        """The id column, if there is one; and otherwise a column that would be it, but repeats."""
        table, wanted = self.table, id_flag(self.options, self.side)
        if wanted and wanted.casefold() == "none":
            return None, None
        if wanted:
            (at,) = table.flagged(wanted, "--id_column")
            seen = {""}
            for row, cell in enumerate(table.cells[at]):
                if cell in seen:
                    raise table.repeated_id(at, row)
                seen.add(cell)
            return at, None

        candidates = [at for at in table.id_candidates if at not in taken]
        recorded = getattr(self.schema, TEXTS[self.side])
        candidates.sort(key=lambda at: not recorded or recorded.table_id != table.titles[at])
        unique = next(filter(table.is_unique, candidates), None)
        if unique is not None or not candidates:
            return unique, None
        # An id that many rows share, such as a supplier's, is a field like any other.
        best = candidates[0]
        is_mostly_unique = 2 * len(set(table.cells[best])) > len(table)
        is_a_field = table.names_others_id(best) or table.only_looks_like_an_id(best)
        return None, best if is_mostly_unique and not is_a_field else None

    def _recorded_role(self) -> Role | None:
        """The model's own columns, if it was trained on records or on a column of one's choice.

        A model of plain pairs has no say, or a column named "text" would hide all the others.
        """
        role = getattr(self.schema, TEXTS[self.side])
        if role and (role.key or len(role.columns) > 1 or (role.by == "flag" and role.names)):
            return role
        return None
