"""The tables beside a file of ids, and the texts that are looked up in them."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pairtune.data import folder
from pairtune.data.names import name_words
from pairtune.data.record_table import RecordTable, id_flag
from pairtune.data.schema import Column, Role
from pairtune.data.settings import Reading, find_file
from pairtune.data.table import SAMPLE_ROWS, Source, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand

_MOST_NEIGHBOURS = 30
GIVES_THE_ANSWER = re.compile(r"(true )?(cluster|entity|match|truth|duplicate)( ?id)?|true id")
"""Names of columns that say which records are the same."""

OpenTables = dict[tuple[str, int | None], RecordTable]
"""The tables that have been opened, by path and row limit, so that all splits share them."""


@dataclass(frozen=True)
class Neighbour:
    """A file that may hold the texts."""

    source: str
    side: int | None
    """Which text it holds, if a flag or its name says."""
    is_flagged: bool = False

    @property
    def name(self) -> str:
        return Path(self.source).name


@dataclass(frozen=True)
class Lookup:
    """The texts of a table, by id."""

    table: RecordTable
    id_at: int | None
    fields: list[int]
    as_written: bool

    @cached_property
    def by_id(self) -> dict[str, str]:
        """Each record's text. An id may repeat only with the same text."""
        table, texts = self.table, dict[str, str]()
        records = zip(table.ids(self.id_at), table.texts(self.fields, self.as_written), strict=True)
        for row, (key, text) in enumerate(records):
            if texts.setdefault(key, text) != text and self.id_at is not None:
                raise table.repeated_id(self.id_at, row)
        return texts

    def id_of(self, key: str) -> str:
        """An id as the table has it. pandas may have written 7 as 7.0."""
        return key if key in self.by_id else key.removesuffix(".0")

    def text_of(self, key: str) -> str | None:
        """The text for an id; None if there is none."""
        return self.by_id.get(self.id_of(key))

    def as_role(self, ids: Role) -> Role:
        """What a schema stores, given the role of the column of ids."""
        titles = self.table.titles
        return Role(
            columns=tuple(Column(name=titles[at] or None, position=at + 1) for at in self.fields),
            by=ids.by,
            key=ids.columns[0],
            table=self.table.file_name,
            table_id=None if self.id_at is None else titles[self.id_at],
        )


class Neighbours:
    """The tables that a file's ids could point into. Each is opened when first needed."""

    def __init__(
        self, source: Source, titles: list[str] | None, options: Reading, tables: OpenTables
    ) -> None:
        """`titles` is the file's header, which another file of pairs would have too."""
        self._titles, self._options, self._tables = titles, options, tables
        self.path = expand(source) if isinstance(source, str | os.PathLike) else None
        self.flagged = [self._flagged(options.table_a), self._flagged(options.table_b)]

    def _flagged(self, table: str | None) -> str | None:
        """The table that a flag names: from the working directory, or else beside the pairs."""
        if table is None or self.path is None or find_file(table):
            return table
        return str(find_file(table, self.path.parent) or table)

    def of_side(self, side: int) -> list[Neighbour]:
        """The tables that could hold the first texts (side 0) or the second."""
        own, other, corpus = self.flagged[side], self.flagged[1 - side], self._options.corpus
        if own:
            return [Neighbour(own, side, is_flagged=True)]
        if side == 1 and corpus not in (None, "none"):
            return [Neighbour(str(self._flagged(corpus)), side)]
        found = [each for each in self._beside if each.side in (side, None)]
        if other and not any(each.side == side for each in found):
            found = [each for each in found if each.name != Path(other).name]
            found.append(Neighbour(other, None))
        return found

    def table(self, neighbour: Neighbour) -> RecordTable:
        """The whole table."""
        start = self._open(neighbour, SAMPLE_ROWS)
        return start if len(start) < SAMPLE_ROWS else self._open(neighbour, None)

    def id_columns(self, neighbour: Neighbour, side: int) -> list[int | None]:
        """The columns of a table in which ids could be looked up. None is its row numbers."""
        table, wanted = self.table(neighbour), id_flag(self._options, side)
        if wanted and wanted.casefold() == "none":
            return [None]
        if wanted and neighbour.is_flagged:
            return [*table.flagged(wanted, "--id_column")]
        if wanted:
            return [*table.columns.find(wanted, "--id_column")]
        found: list[int | None] = [*_own_ids(table)]
        return [*found, None] if neighbour.side is not None and not table.id_candidates else found

    def _open(self, neighbour: Neighbour, max_rows: int | None) -> RecordTable:
        """Open a table, once. Of the flags for the format, it shares only the encoding."""
        key = (neighbour.source, max_rows)
        if key not in self._tables:
            options = Reading(encoding=self._options.encoding, max_rows=max_rows)
            self._tables[key] = RecordTable(neighbour.source, options)
        return self._tables[key]

    @cached_property
    def _beside(self) -> list[Neighbour]:
        """The files beside this one that could be tables of records. Other splits are not."""
        if self.path is None or not self.path.is_file():
            return []
        own_split = folder.split_named(self.path.name) or folder.split_of_folder(self.path)
        found = []
        for file in folder.files_near(self.path):
            split = folder.split_named(file.name)
            is_other_split = split and (split != own_split or folder.is_only_a_split(file.name))
            if not is_other_split:
                found.append(Neighbour(str(file), folder.table_side(file.name, in_a_split=True)))
        found.sort(key=lambda neighbour: neighbour.side is None)
        return list(filter(self._could_hold_records, found[:_MOST_NEIGHBOURS]))

    def _could_hold_records(self, neighbour: Neighbour) -> bool:
        """Whether a file's first rows show ids and words. This spares reading the rest."""
        if folder.table_side(neighbour.name) is not None:
            return True
        try:
            table = self._open(neighbour, SAMPLE_ROWS)
        except PairtuneError:
            return False
        holds = table.columns.holds
        has_words = any(each.values and not (each.numeric or each.codes) for each in holds)
        has_ids = self._options.id_column or neighbour.side is not None or _own_ids(table)
        return has_words and table.titles != self._titles and bool(has_ids)


def _own_ids(table: RecordTable) -> list[int]:
    """The columns that are named like ids, and the first if each row has its own value there."""
    could_be = len(table.titles) > 1 and not table.columns.holds[0].prose and table.is_unique(0)
    return list(dict.fromkeys([*table.id_candidates, *([0] if could_be else [])]))


def text_fields(table: RecordTable, id_at: int | None) -> list[int]:
    """All of a record's fields, but none that could tell a model the label."""
    fields = []
    for at in table.own_fields(id_at):
        if GIVES_THE_ANSWER.fullmatch(name_words(table.titles[at])):
            table.columns.reasons[at] = "it could give the label away"
        elif table.columns.keys[at] in ("metadata", "meta"):
            table.columns.reasons[at] = "about the text, and no part of it"
        else:
            fields.append(at)
    return fields


def missing_id(where: str, role: str, lookup: Lookup, key: str) -> PairtuneError:
    """The error for an id that its table lacks."""
    return PairtuneError(
        f"{where}: {lookup.table.source} has no row with the id {shown(key)}. Mend the id, or name "
        f"the right table with --table_{role[-1]}, or its id column with --id_column."
    )
