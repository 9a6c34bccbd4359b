"""A table with one record in each row, held whole: its header, its id column and its fields."""

import os
import re
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from itertools import islice
from pathlib import PurePath
from typing import Any

from pairtune.data.cells import Cells, as_field, field_text, join_fields
from pairtune.data.columns import Columns, Request
from pairtune.data.formats.header import HeaderFinder
from pairtune.data.formats.open import open_table
from pairtune.data.formats.rows import EvenRows
from pairtune.data.ledger import ColumnLedger, Ledger
from pairtune.data.names import field_names, name_key, name_words, names_id
from pairtune.data.numbers import respelling
from pairtune.data.schema import Role, Schema
from pairtune.data.settings import Reading
from pairtune.data.table import ABSENT, Source, shown
from pairtune.utils.errors import PairtuneError

_CHUNK_ROWS = 8192
_OWN_ID = re.compile(
    r"((unique|record|rec|row|item|product|article|listing|doc|document|paper|book) ?)?"
    r"(id|uid|uuid|guid|key)"
)
_ID_BY_NAME = re.compile(r"(.* )?id|(doc|q|p)id")
_CODE_ID = re.compile(
    r"(.* )?(sku|ref|reference|pk|docno|asin)|code|(item|product|record) (no|code)"
)
_NUMBER_ID = re.compile(
    r"(?!.*(phone|mobile|tel|street|house|zip|post|model)).* (number|no|nr|code)"
)
_OTHERS_ID = re.compile(
    r"(supplier|vendor|seller|maker|manufacturer|brand|category|store|shop|owner|parent|group|user"
    r"|author|publisher|source|region|country|batch|cluster|entity|warehouse|department) ?id"
)
"""Ids that usually point to something else than the record, even where they happen to differ."""
_INDEX = re.compile(r"|unnamed 0.*|index|idx|row|no|nr|level 0|index level \d+")


class RecordTable:
    """All the rows of a table of records, a column at a time."""

    def __init__(
        self,
        source: Source,
        options: Reading,
        *,
        name: str | None = None,
        keep_rows: bool = False,
    ) -> None:
        self.ledger = Ledger()
        """Its own, since the table may be opened on trial."""
        self.file_name = PurePath(source).name if isinstance(source, str | os.PathLike) else ""
        self.lines: list[int] = []
        self.rows: list[list[Any]] = []
        """The cells as the format gave them, if they were asked for."""
        table = open_table(source, name, options, Schema(), self.ledger, may_be_a_list=True)
        self.source, self.unit = table.source, table.unit
        with closing(table.rows):
            body = HeaderFinder(table, options, self.ledger, of_records=True).body()
            self.columns = Columns(table, body, Request(options))
            self.cells: list[list[str]] = [[] for _ in range(body.width)]
            """Each column's cells, as written."""
            even = iter(
                EvenRows(table, body, self.ledger, used=range(body.width), skip_totals=False)
            )
            wanted = islice(even, options.max_rows)
            while rows := list(islice(wanted, _CHUNK_ROWS)):
                self._add(rows, keep_rows)
                body.ledger.settle([line for line, _ in rows])
            body.ledger.close(table, cut=len(self) == options.max_rows)
        self.titles = self.columns.titles
        self.names = body.names or [f"column_{at + 1}" for at in range(body.width)]

    def _add(self, rows: list[Any], keep_rows: bool) -> None:
        reader = Cells(self.columns)
        for at, column in enumerate(self.cells):
            if self.columns.table.separator is None:
                column += (field_text(cells[at]) for _, cells in rows)
            else:
                column += reader.values(rows, at)
        self.lines += (line for line, _ in rows)
        if keep_rows:
            self.rows += ([None if cell is ABSENT else cell for cell in row] for _, row in rows)

    def __len__(self) -> int:
        return len(self.lines)

    # Ids

    def ids(self, at: int | None) -> list[str]:
        """A column's cells as ids, or for None the rows' numbers from 1."""
        if at is None:
            return [str(number) for number in range(1, len(self) + 1)]
        ids = self.cells[at]
        # pandas writes whole numbers as 7.0 once their column has had a gap.
        if all(re.fullmatch(r"\d+\.0|", each) for each in ids):
            return [each.removesuffix(".0") for each in ids]
        return ids

    def is_unique(self, at: int) -> bool:
        """Whether every row has a value of its own in this column."""
        return len(set(self.cells[at]) - {""}) == len(self)

    @cached_property
    def id_candidates(self) -> list[int]:
        """The columns that look like the records' ids, in the order of the conventions for them.

        They may yet repeat.
        """
        stem = name_key(PurePath(self.file_name).stem).removesuffix("s")
        holds, keys, width = self.columns.holds, self.columns.keys, len(self.titles)
        short = [at for at in range(width) if not (holds[at].nested or self._holds_texts(at))]
        words = {at: name_words(self.titles[at]) for at in short}

        plain = [at for at in short if words[at] == "id"]
        own = [at for at in short if _OWN_ID.fullmatch(words[at]) or keys[at] == f"{stem}id"]
        indexes = list(filter(self.is_index, short))
        others = list(filter(self.names_others_id, short))
        any_kind = [
            at
            for at in short
            if names_id(self.titles[at]) or (width > 1 and _CODE_ID.fullmatch(words[at]))
            if at not in indexes + others
        ]
        is_first_an_id = width > 1 and 0 in short
        is_first_an_id = is_first_an_id and bool(
            _NUMBER_ID.fullmatch(words[0]) or self._is_a_counter(0)
        )
        first = [0] if is_first_an_id else []
        return list(dict.fromkeys(plain + own + any_kind + others + indexes + first))

    def _holds_texts(self, at: int) -> bool:
        """Ids may have spaces too, as FAQ 7 has, if the header calls them ids and none repeats."""
        is_named = len(self.titles) > 1 and bool(_ID_BY_NAME.fullmatch(name_words(self.titles[at])))
        return self.columns.holds[at].prose and not (is_named and self.is_unique(at))

    def _is_a_counter(self, at: int) -> bool:
        """Whether the values go up by one, as 1, 2, 3 or r001, r002, r003 do."""
        found = [re.fullmatch(r"(\D{0,8})(\d{1,18})", cell) for cell in self.cells[at][:1000]]
        parts = [(each[1], int(each[2])) for each in found if each]
        if len(parts) < max(3, len(found)):
            return False
        prefix, start = parts[0]
        return parts == [(prefix, start + step) for step in range(len(parts))]

    def is_index(self, at: int) -> bool:
        """Whether the column only numbers the rows, as the index that pandas saves does."""
        if not self.columns.names or not _INDEX.fullmatch(name_words(self.titles[at])):
            return False
        return self.columns.holds[at].numeric and self.is_unique(at)

    def only_looks_like_an_id(self, at: int) -> bool:
        """Whether a column such as sku describes the rows, as well as naming them."""
        is_named = names_id(self.titles[at]) or self.columns.keys[at].endswith(("id", "key"))
        # A number that runs from further up, such as an invoice's or a year, means something.
        counts_rows = self._is_a_counter(at) and re.fullmatch(r"\D*0*[01]", self.cells[at][0])
        return not (is_named or self.is_index(at) or counts_rows)

    def names_others_id(self, at: int) -> bool:
        """Whether a column is named like the id of something else, such as a supplier."""
        return bool(_OTHERS_ID.fullmatch(name_words(self.titles[at])))

    def flagged(self, wanted: str, flag: str) -> list[int]:
        """The columns that a flag names, or an error."""
        found = self.columns.find(wanted, flag)
        if not found:
            raise self.columns.no_such_column(wanted, flag)
        return found

    def repeated_id(self, at: int, row: int) -> PairtuneError:
        """The error for a row whose id is empty or repeats."""
        where, cell = f"{self.source}, {self.unit} {self.lines[row]}", self.cells[at][row]
        problem = f"{shown(cell)} is also that of an earlier row" if cell else "is empty"
        return PairtuneError(
            f"{where}: the id {problem}. Give each row its own, or name another column with "
            "--id_column."
        )

    # Fields

    def own_fields(self, id_at: int | None) -> list[int]:
        """A record is all of its fields: every column that holds anything, less the id."""
        return [
            at
            for at in range(len(self.titles))
            if at != id_at and any(self.field(at)) and not self.is_index(at)
        ]

    def recalled_fields(self, role: Role | None, flag: str = "--text_a_column") -> list[int]:
        """The columns from which a model's text was made; [] if it was a plain text.

        A record's fields are required, unless the table has whole texts in their place.
        """
        if role is None or not role.columns:
            return []
        if not role.names and not self.columns.names:
            places = [column.position or 0 for column in role.columns]
            return [at - 1 for at in places] if max(places) <= len(self.titles) else []
        found = {
            name: self.columns.named(name) or self.columns.named(field)
            for name, field in zip(role.names, field_names(role.names), strict=True)
        }
        missing = [name for name, places in found.items() if not places]
        if not missing:
            return [places[0] for places in found.values()]

        fields = self.own_fields(next(iter(self.id_candidates), None))
        has_whole_texts = len(fields) == 1 and len(missing) == len(found)
        may_lack_names = not self.columns.names and len(fields) == len(found)
        if role.is_record and not (has_whole_texts or may_lack_names):
            raise self.columns.lacks(missing, [f"{flag} {self.columns.as_flags(fields)}"])
        return []

    def field(self, at: int) -> list[str]:
        """A column's cells, spelled alike for a CSV and for the DataFrame read from it."""
        return as_field(self.cells[at], respelling(self.columns.holds[at].texts))

    def texts(self, fields: Sequence[int], as_written: bool = False) -> list[str]:
        """A text for each record, made of these fields."""
        if not fields:
            raise PairtuneError(f"{self.source} has only ids. Give the table with the texts.")
        is_plain_text = len(fields) == 1 and not respelling(self.columns.holds[fields[0]].texts)
        if as_written or is_plain_text:
            cells = [self.cells[at] for at in fields]
        else:
            cells = [self.field(at) for at in fields]
        return join_fields([self.titles[at] for at in fields], cells)

    def enter(self, ledger: Ledger, used: set[int], why: str) -> None:
        """Enter the table, now that it is used. `why` is the reason for leaving a field out."""

        def why_unused(at: int) -> str:
            if not any(self.field(at)):
                return "empty"
            return "row numbers" if self.is_index(at) else self.columns.reasons.get(at, why)

        ledger.absorb(self.ledger)
        titles = [self.columns.title(at) for at in range(len(self.titles))]
        ledger.enter_columns(ColumnLedger(self.source, titles, used, why_unused))


def id_flag(options: Reading, side: int) -> str | None:
    """What --id_column says of the first table or the second."""
    if options.id_column is None:
        return None
    names = [name.strip() for name in options.id_column.split(",")]
    if len(names) > 2:
        raise PairtuneError(f"--id_column is {options.id_column!r}. Give NAME, or A,B for two.")
    return names[side] if len(names) == 2 else names[0]
