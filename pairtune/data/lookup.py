"""Pairs that are given as ids, whose texts are in other tables.

A column holds ids if its values are in another table's id column. Small whole numbers are in
almost any id column, so names count too. Each way to link the table gets points for its
evidence, and the best one wins.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

from pairtune.data import folder, names
from pairtune.data.columns import Columns
from pairtune.data.names import name_key, name_words, names_id, side_of
from pairtune.data.record_table import RecordTable, id_flag
from pairtune.data.schema import TEXTS, Column, Role
from pairtune.data.settings import Reading, find_file
from pairtune.data.table import SAMPLE_ROWS, Source, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand

_MOST_NEIGHBOURS, _MOST_COLUMNS = 30, 30
_POINTS_FOR_PROSE = 4.5
"""For a side whose text is in the file itself: more than numbers that merely could be ids get."""
_GIVES_THE_ANSWER = re.compile(r"(true )?(cluster|entity|match|truth|duplicate)( ?id)?|true id")
_NO_IDS = re.compile(
    rf"{_GIVES_THE_ANSWER.pattern}|(.* )?(year|count|len|length|rank|position|price|age|fold)"
)
"""Names of numbers that point to no record, though a table's ids may well include them."""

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
class Link:
    """One column of ids, and the table's column in which they are looked up."""

    column: int
    neighbour: Neighbour
    id_at: int | None
    """None for the table's row numbers."""
    points: float
    is_named: bool
    """Whether anything speaks for it beside small numbers that happen to be there."""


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


class Linker:
    """Finds the columns of ids in a table of pairs, and the tables that they point into."""

    def __init__(self, columns: Columns, source: Source, tables: OpenTables) -> None:
        self.columns, self.options, self._tables = columns, columns.options, tables
        self.path = expand(source) if isinstance(source, str | os.PathLike) else None
        self.flagged = [self._flagged(self.options.table_a), self._flagged(self.options.table_b)]

    def _flagged(self, table: str | None) -> str | None:
        """The table that a flag names: from the working directory, or else beside the pairs."""
        if table is None or self.path is None or find_file(table):
            return table
        return str(find_file(table, self.path.parent) or table)

    def find(self) -> dict[str, Link]:
        """The best links, by role; {} if the table has no ids to look up."""
        sides = [self._choices(side) for side in (0, 1)]
        readings = {both: self._points(*both) for both in product(*sides) if self._is_whole(*both)}
        if not readings:
            self._refuse_idle_table()
            return {}
        best = max(readings, key=readings.__getitem__)
        rivals = [both for both, points in readings.items() if points == readings[best]]
        if len(rivals) > 1:
            raise self._rival_tables(rivals)
        return {role: link for role, link in zip(TEXTS, best, strict=True) if link}

    def lookup(self, role: str, link: Link) -> Lookup:
        """A link's texts: from the columns that a flag names, or training read, or else all."""
        table, flag = self._whole_table(link.neighbour), f"--{role}_column"
        wanted = getattr(self.options, f"{role}_column")
        if wanted and not self.columns.find(wanted, flag):
            fields = table.flagged(wanted, flag)
        else:
            recorded = getattr(self.columns.known, role)
            is_record = recorded and (recorded.key or len(recorded.columns) > 1)
            fields = table.recalled_fields(recorded) if is_record else []
        fields = fields or self.default_fields(table, link)
        return Lookup(table, link.id_at, fields, self.columns.known.cells_as_written)

    def default_fields(self, table: RecordTable, link: Link) -> list[int]:
        """The fields of a text where neither a flag nor a schema names them."""
        return text_fields(table, link.id_at)

    def open(self, source: str, max_rows: int | None) -> RecordTable:
        """Open a table. The flags for the format are the pair file's, except for the encoding."""
        return RecordTable(source, Reading(encoding=self.options.encoding, max_rows=max_rows))

    # The tables

    def _open_once(self, neighbour: Neighbour, max_rows: int | None) -> RecordTable:
        key = (neighbour.source, max_rows)
        if key not in self._tables:
            self._tables[key] = self.open(neighbour.source, max_rows)
        return self._tables[key]

    def _whole_table(self, neighbour: Neighbour) -> RecordTable:
        start = self._open_once(neighbour, SAMPLE_ROWS)
        return start if len(start) < SAMPLE_ROWS else self._open_once(neighbour, None)

    @cached_property
    def _beside(self) -> list[Neighbour]:
        """The files beside this one that could be tables of records. Other splits are not."""
        if self.path is None or not self.path.is_file():
            return []
        own_split = folder.split_named(self.path.name)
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
        if neighbour.side is not None:
            return True
        try:
            table = self._open_once(neighbour, SAMPLE_ROWS)
        except PairtuneError:
            return False
        is_alike = self.columns.names and table.titles == self.columns.titles
        holds = table.columns.holds
        has_words = any(each.values and not (each.numeric or each.codes) for each in holds)
        return has_words and not is_alike and bool(self._id_columns(table, neighbour, None))

    def _neighbours(self, side: int) -> list[Neighbour]:
        """The tables that could hold this side's texts."""
        own, other = self.flagged[side], self.flagged[1 - side]
        if own:
            return [Neighbour(own, side, is_flagged=True)]
        if side == 1 and self.options.corpus not in (None, "none"):
            return [Neighbour(str(self._flagged(self.options.corpus)), side)]
        found = [each for each in self._beside if each.side in (side, None)]
        if other and not any(each.side == side for each in found):
            found = [each for each in found if each.name != Path(other).name]
            found.append(Neighbour(other, None))
        return found

    def _id_columns(
        self, table: RecordTable, neighbour: Neighbour, side: int | None
    ) -> list[int | None]:
        """The columns of a table in which ids could be looked up. None is its row numbers."""
        wanted = None if side is None else id_flag(self.options, side)
        if wanted and wanted.casefold() == "none":
            return [None]
        if wanted and neighbour.is_flagged:
            return [*table.flagged(wanted, "--id_column")]
        if wanted:
            return [*table.columns.find(wanted, "--id_column")]
        found: list[int | None] = [*table.id_candidates]
        first_could_be = len(table.titles) > 1 and not table.columns.holds[0].prose
        if 0 not in found and first_could_be and table.is_unique(0):
            found.append(0)
        if self.options.id_column and side is None:
            return found or [None]
        if not table.id_candidates and neighbour.side is not None:
            found.append(None)
        return found

    # The evidence

    def _choices(self, side: int) -> list[Link | None]:
        """Every link that this side could have, and None if its text could be in the file."""
        if side == 1 and self.options.single_text:
            return [None]
        flag = getattr(self.options, f"{TEXTS[side]}_column")
        named = self.columns.find(flag, f"--{TEXTS[side]}_column") if flag else []
        candidates = named[:1] or [at for at in self.columns.free() if self._could_hold_ids(at)]
        if named and self.columns.holds[named[0]].prose and not self.flagged[side]:
            candidates = []
        links: list[Link | None] = []
        for neighbour in self._neighbours(side) if candidates else ():
            links += self._links(side, candidates[:_MOST_COLUMNS], neighbour)
        return links if self.flagged[side] else [*links, None]

    def _could_hold_ids(self, at: int) -> bool:
        holds, flag = self.columns.holds[at], self.options.label_column
        keys = self.columns.keys
        # Beside a label, "target" is the counterpart of "source".
        is_a_side = keys[at] == "target" and len(names.LABELS.intersection(keys)) > 1
        is_label = keys[at] in names.LABELS and not is_a_side
        is_label = is_label or bool(flag and at in self.columns.find(flag, "--label_column"))
        is_prose = holds.prose and not names_id(self.columns.titles[at])
        return bool(holds.values) and not (is_label or is_prose)

    def _links(self, side: int, candidates: list[int], neighbour: Neighbour) -> Iterator[Link]:
        """For each candidate column that could point into this table, its best link."""
        table = self._whole_table(neighbour)
        known_ids = {at: set(table.ids(at)) for at in self._id_columns(table, neighbour, side)}
        for column in candidates if known_ids else ():
            holds, title = self.columns.holds[column], self.columns.titles[column]
            values = set(holds.texts) - {""}
            shares = {at: _share_found(values, ids) for at, ids in known_ids.items()}
            id_at = self._best_id_column(shares, table, side, title)
            share = shares[id_at]

            is_its_table = neighbour.side == side or _stem(title) in name_key(neighbour.name)
            is_id = names_id(title) and self.columns.keys[column] not in names.ROW_IDS
            if holds.numeric and _NO_IDS.fullmatch(name_words(title)) and not is_its_table:
                continue
            # Where the names leave no doubt, an id that is missing is an error to report.
            if share >= 0.9 or neighbour.is_flagged or (is_its_table and (is_id or share >= 0.5)):
                points = share * (3 if holds.numeric else 5)
                points += self._points_for_names(side, column, neighbour)
                points += self._points_for_values(column)
                is_named = is_id or neighbour.is_flagged or not holds.numeric
                yield Link(column, neighbour, id_at, points, is_named)

    def _best_id_column(
        self, shares: dict[int | None, float], table: RecordTable, side: int, title: str
    ) -> int | None:
        """The column that has most of the ids. Of equals: training's, a namesake, the likeliest."""
        recorded = getattr(self.columns.known, TEXTS[side])
        marked = side_of(title)
        namesakes = {name_key(title), name_key(marked.field if marked else title)} - {""}

        def merit(at: int | None) -> tuple[float, bool, bool]:
            name = "" if at is None else table.titles[at]
            is_recorded = bool(recorded and name and recorded.table_id == name)
            return shares[at], is_recorded, name_key(name) in namesakes

        return max(shares, key=merit)

    def _points_for_names(self, side: int, column: int, neighbour: Neighbour) -> float:
        """How much the column's and the file's names, and the schema, speak for a link."""
        title, key = self.columns.titles[column], self.columns.keys[column]
        points = 0.0
        if key in names.ROW_IDS:
            points -= 2
        elif names_id(title):
            points += 1
        if marked := side_of(title):
            points += 1 if marked.side == side else -1
        elif key in names.QUERY_IDS:
            points += 1 if side == 0 else -1
        if neighbour.side == side:
            points += 2
        if _stem(title) in name_key(neighbour.name):
            points += 2
        if self.path:
            # test_stances.csv goes with test_bodies.csv, and not with old_test_bodies.csv.
            points -= 0.02 * len(folder.name_difference(self.path.name, neighbour.name))

        recorded = getattr(self.columns.known, TEXTS[side])
        if recorded and recorded.key:
            same_place = not title and recorded.key.position == column + 1
            points += 3 if same_place or (title and recorded.key.name == title) else 0
            points += 1 if recorded.table == neighbour.name else 0
        return points

    def _points_for_values(self, column: int) -> float:
        """Labels and row numbers are small numbers too, but ids are more varied than labels."""
        holds = self.columns.holds[column]
        if names_id(self.columns.titles[column]) or not holds.numeric:
            return 0
        if holds.keys <= {"0", "1"}:
            return -2
        if column == 0 and holds.counts_rows and self.columns.width > 3:
            return -0.5
        return 0.02 * min(len(holds.keys), 20)

    def _is_whole(self, first: Link | None, second: Link | None) -> bool:
        """Whether these links, with the file's own texts, make a pair."""
        if first and second:
            return first.column != second.column
        link = first or second
        if link is None or not link.is_named:
            return False
        if self.options.single_text:
            return True
        is_row_id = self.columns.keys[link.column] in names.ROW_IDS
        has_text = any(self._is_own_text(at) for at in self.columns.free() if at != link.column)
        return has_text and (link.neighbour.is_flagged or not is_row_id)

    def _is_own_text(self, at: int) -> bool:
        return self.columns.could_be_text(at) and not self.columns.holds[at].codes

    def _points(self, first: Link | None, second: Link | None) -> float:
        links = [link for link in (first, second) if link]
        # Where nothing else tells, earlier columns are the ids, and the first is the first text's.
        points = sum(link.points - 0.0001 * link.column for link in links)
        if first and second:
            return points + (0.01 if first.column < second.column else 0)
        if self.columns.spare_texts():
            points += _POINTS_FOR_PROSE
        return points + (0.01 if second else 0)

    def _refuse_idle_table(self) -> None:
        columns = self.columns
        for role, table in zip(TEXTS, self.flagged, strict=True):
            if table:
                raise PairtuneError(
                    f"{columns.source}: nothing says which column holds the ids of {table}. It "
                    f"has {columns.listed(range(columns.width))}. Name it with --{role}_column."
                )

    def _rival_tables(self, rivals: list[tuple[Link | None, ...]]) -> PairtuneError:
        choices = [
            " ".join(
                f"--table_{letter} {link.neighbour.source}"
                for letter, link in zip("ab", both, strict=True)
                if link
            )
            for both in rivals[:4]
        ]
        return PairtuneError(
            f"{self.columns.source} holds ids that more than one table has. Choose with "
            f"{', or '.join(choices)}."
        )


def text_fields(table: RecordTable, id_at: int | None) -> list[int]:
    """All of a record's fields, but none that could tell a model the label."""
    fields = []
    for at in table.own_fields(id_at):
        if _GIVES_THE_ANSWER.fullmatch(name_words(table.titles[at])):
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


def _share_found(values: set[str], ids: set[str]) -> float:
    found = sum(value in ids or value.removesuffix(".0") in ids for value in values)
    return found / max(len(values), 1)


def _stem(title: str) -> str:
    """What a column of ids says it points to, as a file's name would have it: "bod" for body_id.

    A name that says nothing gives what no file's name holds.
    """
    stem = re.sub(r"\bid\b|[\d ]", "", name_words(title))
    return stem.rstrip("y") if len(stem) > 2 else "/"
