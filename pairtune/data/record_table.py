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
from pairtune.data.formats.header import HeaderFinder, extent, is_numbering
from pairtune.data.formats.open import open_table
from pairtune.data.formats.rows import EvenRows
from pairtune.data.ledger import ColumnLedger, Ledger
from pairtune.data.names import field_names, name_key, name_words, names_id
from pairtune.data.numbers import loose_number, respelling
from pairtune.data.profile import CODE, Profile, is_short, mostly, profiles
from pairtune.data.schema import Role, Schema
from pairtune.data.settings import Reading
from pairtune.data.table import ABSENT, Source, shown
from pairtune.utils.errors import PairtuneError

_CHUNK_ROWS = 8192
_FIELD = re.compile(
    r"(.* )?(id|names?|title|text|questions?|query|queries|sentences?|description|company|address"
    r"|street|city|town|country|email|phone|products?|items?|brand|price|author|content|body|passage"
    r"|document|records?|customers?|clients?|suppliers?|vendors?|organi[sz]ations?|surname|shops?"
    r"|stores?|retailer|merchant|business|firm|employer|companies|person|contact|account|entity"
    r"|institution|manufacturer|publisher|artist|headline|keywords?|term|phrase|message|comment"
    r"|review|subject|place|location|venue|value|payee|url)( ?\d)?"
)
"""Usual names of a record's fields."""
_OWN_ID = re.compile(
    r"((unique|record|rec|row|item|product|article|listing|doc|document|paper|book) ?)?"
    r"(id|uid|uuid|guid|key)"
)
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


class RecordHeaderFinder(HeaderFinder):
    """Finds the header of a table of records, where any word may be a record's name.

    So only the first full row can be the header. It is one unless it looks like the rows below.
    """

    def find_header(self) -> int | None:
        at = self._first_full_row()
        if self.options.header == "yes":
            return at
        verdict = self._is_header(at)
        if verdict is None and self.width > 1:
            self.note_guessed_header(at)
            return at
        return at if verdict else None

    def find_titles(self, header: int | None) -> list[int]:
        return [] if header is None else list(range(header))

    def repeats_header(self, at: int, header: int) -> bool:
        return self.width > 1 and super().repeats_header(at, header)

    def _first_full_row(self) -> int:
        """The first row that fills most of the table's width, as a title does not."""

        def names(at: int) -> int:
            # pandas leaves the index, its first column, without a name.
            return self.filled[at] + (self.texts[at][0] == "" and self.filled[at] == self.width - 1)

        at = next((at for at in self.top if 2 * names(at) > self.width), self.first_wide)
        is_narrow = names(at) < self.width and at + 1 < len(self.texts)
        if is_narrow and self.filled[at + 1] >= self.width and self._tops_numbers(at + 1):
            return at + 1
        return at

    def _with_columns(self, at: int) -> list[tuple[str, Profile]]:
        """A row's filled cells, each with the column below it."""
        cells = self.texts[at][: extent(self.texts[at])]
        columns = profiles(self.texts[at + 1 :], len(cells))
        return [(cell, column) for cell, column in zip(cells, columns, strict=True) if cell]

    def _tops_numbers(self, at: int) -> bool:
        """Whether the row has a word above every column of numbers or codes, and there are some."""
        cells = [(cell, col) for cell, col in self._with_columns(at) if col.numeric or col.codes]
        return bool(cells) and not any(
            column.admits(cell) if column.numeric else _is_code(cell) for cell, column in cells
        )

    def _is_header(self, at: int) -> bool | None:
        """What the evidence says of a row, from the strongest down. None if there is none."""
        both = self._with_columns(at)
        cells = [cell for cell, _ in both]
        if self._is_named_by_flag(cells) or (len(cells) > 1 and is_numbering(cells)):
            return True
        if self._tops_numbers(at):
            return True
        known = [cell for cell in cells if is_short(cell) and _FIELD.fullmatch(name_words(cell))]
        # "Acme Company" is a record, and "company name" a header.
        if 2 * sum(not (" " in cell and cell.istitle()) for cell in known) >= len(cells):
            return True
        if any(cell in known and _is_typed_as_a_name(cell, column) for cell, column in both):
            return True
        if any(_is_like_the_values(cell, column) for cell, column in both):
            return False
        if all(column.long or _is_typed_as_a_name(cell, column) for cell, column in both):
            return True
        if all(_FIELD.fullmatch(name_words(word)) for word in " ".join(cells).split()):
            return True
        return None

    def _is_named_by_flag(self, cells: list[str]) -> bool:
        flags = (self.options.text_a_column, self.options.text_b_column, self.options.id_column)
        wanted = {name_key(name) for flag in flags if flag for name in flag.split(",")}
        return any(name_key(cell) in wanted and not cell.isdigit() for cell in cells)


def _is_code(cell: str) -> bool:
    """Whether it is a code such as a17, and not a name with a number, such as address_1."""
    return bool(CODE.fullmatch(cell)) and not re.fullmatch(r"[A-Za-z]{4,}[_ ]?\d", cell)


def _is_like_the_values(cell: str, column: Profile) -> bool:
    """Whether the cell is a number, a code, a sentence, a proper name, or is also found below."""
    if loose_number(cell) is not None or cell in column.values or not is_short(cell):
        return True
    if column.codes:
        return _is_code(cell)
    is_proper_name = " " in cell and cell.istitle() and not _FIELD.fullmatch(name_words(cell))
    return is_proper_name and mostly(
        [" " in each and each.istitle() for each in column.values], 0.8
    )


def _is_typed_as_a_name(cell: str, column: Profile) -> bool:
    """Whether the cell is in lower case, or has an underscore, while no value below is so."""
    if "_" in cell:
        return not any("_" in value for value in column.values)
    return cell.islower() and not any(value.islower() for value in column.values)


class RecordTable:
    """All the rows of a table of records, a column at a time."""

    def __init__(
        self,
        source: Source,
        options: Reading,
        *,
        name: str | None = None,
        header_finder: type[HeaderFinder] = RecordHeaderFinder,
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
            body = header_finder(table, options, self.ledger).body()
            self.columns = Columns(table, body, Request(options))
            self.cells: list[list[str]] = [[] for _ in range(body.width)]
            """Each column's cells, as written."""
            even = iter(EvenRows(table, body, self.ledger, needed=body.width, skip_totals=False))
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
        """The columns that look like the records' ids, likeliest first. They may yet repeat."""
        stem = name_key(PurePath(self.file_name).stem).removesuffix("s")

        def rank(at: int) -> int | None:
            words, holds = name_words(self.titles[at]), self.columns.holds[at]
            if holds.nested or holds.prose:
                return None
            if words == "id":
                return 0
            if _OWN_ID.fullmatch(words) or (stem and self.columns.keys[at] == f"{stem}id"):
                return 1
            if self.is_index(at):
                return 4
            if names_id(self.titles[at]):
                return 3 if _OTHERS_ID.fullmatch(words) else 2
            if len(self.titles) > 1 and _CODE_ID.fullmatch(words):
                return 2
            is_first_of_several = at == 0 and len(self.titles) > 1
            if is_first_of_several and (_NUMBER_ID.fullmatch(words) or self._is_a_counter(at)):
                return 5
            return None

        ranks = {at: rank(at) for at in range(len(self.titles))}
        return sorted((at for at in ranks if ranks[at] is not None), key=lambda at: ranks[at] or 0)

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

    def recalled_fields(self, role: Role | None) -> list[int]:
        """The columns from which a model's text was made, if this table has them all."""
        if role is None or not role.columns:
            return []
        if not role.names and not self.columns.names:
            places = [column.position or 0 for column in role.columns]
            return [at - 1 for at in places] if max(places) <= len(self.titles) else []
        if role.key and all(self.titles.count(name) == 1 for name in role.names):
            return [self.titles.index(name) for name in role.names]
        for names in (field_names(role.names), role.names):
            found = [at for name in names for at in self.columns.find(name, "--text_a_column")]
            if found and len(found) == len(role.columns):
                return found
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
