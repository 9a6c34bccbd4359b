"""Where a table's data starts: its titles, its header, and the body below them."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

from pairtune.data.labels import is_label_word
from pairtune.data.ledger import Ledger, RowLedger
from pairtune.data.limits import check_columns
from pairtune.data.names import LABELS, is_header, is_known, name_key, names_field
from pairtune.data.profile import (
    CODE,
    SENTENCE_ENDS,
    Profile,
    RowPattern,
    is_short,
    mostly,
    profiles,
    word_count,
)
from pairtune.data.settings import Reading
from pairtune.data.table import SAMPLE_ROWS, Row, Table, cell_text, shown
from pairtune.utils.errors import PairtuneError

TITLE_ROWS = 30
"""How far down the header may be."""


class NoRows(PairtuneError):
    """A table is empty, or has only a header."""


@dataclass
class Body:
    """A table below its header."""

    names: list[str] | None
    width: int
    sample: list[Row]
    """Its first rows, which are also the start of `rows`. Neither has been checked for width."""
    rows: Iterator[Row]
    ledger: RowLedger
    keys: list[str] | None = None
    """What the columns are called, where that is not just their names."""
    consumed: set[int] = field(default_factory=set)
    """In a reshaped table, the columns that went into the reshaping, and so are used."""
    aliases: dict[str, int] = field(default_factory=dict)
    """In a reshaped table, the names that its columns have in the file."""

    def all_rows(self) -> list[Row]:
        """Every row, held in memory. They can still be read from `rows` afterwards."""
        rows = list(self.rows)
        self.rows = iter(rows)
        return rows


def names_columns(cells: Sequence[Any], options: Reading) -> bool:
    """Whether a row has the usual names, or the names that the user gave."""
    flags = (options.text_a_column, options.text_b_column, options.label_column, options.id_column)
    wanted = [name for flag in flags if flag for name in (flag, *flag.split(","))]
    given = {key for key in map(name_key, wanted) if not key.isdigit()} - {"", "none"}
    names = [cell for cell in cells if isinstance(cell, str) and cell.strip()]
    known = sum(map(is_known, names))
    return known >= min(2, len(cells) or 1) or any(name_key(name) in given for name in names)


def extent(cells: Sequence[Any]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((at + 1 for at in reversed(range(len(cells))) if cell_text(cells[at])), 0)


def usual_width(widths: list[int]) -> int:
    """The commonest width. One cell is a title's width, and counts only if nothing is wider."""
    return Counter([width for width in widths if width > 1] or widths).most_common(1)[0][0]


class HeaderFinder:
    """Finds the header among the first rows of a table."""

    def __init__(
        self,
        table: Table,
        options: Reading,
        ledger: Ledger,
        expected: Sequence[str] | None = None,
        *,
        of_records: bool = False,
    ) -> None:
        """`expected` is the training split's header, if this is another split.

        In a table `of_records`, any word may be a record's name and any row may be nearly empty.
        So no header is looked for among the rows, and without one no row is a title.
        """
        self.table, self.options, self.ledger = table, options, ledger
        self.of_records = of_records
        self.expected = None if expected is None else list(expected)
        self.row_ledger = ledger.enter_rows(table.source, table.unit)
        self._rows = self._entered()
        self.head = list(islice(self._rows, SAMPLE_ROWS))
        for line, cells in self.head:
            check_columns(table.where(line), len(cells))

    def _entered(self) -> Iterator[Row]:
        """The table's rows, each entered in the ledger. An empty line of a file is no row."""
        enter = self.row_ledger.seen.append
        may_be_empty = self.table.names is not None
        for row in self.table.rows:
            if may_be_empty or any(map(cell_text, row[1])):
                enter(row[0])
                yield row

    def body(self) -> Body:
        """The table's names, its width, and its rows of data."""
        names, data = self.table.names, self.head
        if names is None and data:
            self.ledger.use_flags("header")
            names, data = self._split_head()
        if not data or names == []:
            below = " below its header" if names else ""
            raise NoRows(
                f"{self.table.source} has no rows{below}. Check that it is the right one, and that "
                "it is complete."
            )
        if self.table.names is None:
            names, width = self._fit(names, data)
        else:
            width = len(self.table.names)
        return Body(names, width, data, chain(data, self._rows), self.row_ledger)

    def _fit(self, names: list[str] | None, data: list[Row]) -> tuple[list[str] | None, int]:
        """The table's width, and a name for each of its columns, be it an empty one."""
        width = max(extent(cells) for _, cells in data)
        if self.table.separator is not None:
            if names and _has_row_names(names, data):
                names = ["", *names]
            stated = len(names) if names else usual_width([len(cells) for _, cells in data])
            width = min(stated, width)
        if names is None:
            return None, width
        width = max(width, extent(names))
        return padded(names, width), width

    def _split_head(self) -> tuple[list[str] | None, list[Row]]:
        """The header's names, and those of the first rows that are data."""
        self.texts = [[cell_text(cell) for cell in cells] for _, cells in self.head]
        self.filled = [sum(map(bool, cells)) for cells in self.texts]
        self.top = range(min(len(self.texts), TITLE_ROWS))
        self.width = usual_width([extent(cells) for cells in self.texts])
        if self.texts[0][0] == "" and self.filled[0] == self.width - 1:
            self.filled[0] += 1  # pandas leaves the index, its first column, without a name.
        self.first_wide = next((at for at in self.top if self.filled[at] > 1), 0)

        header = None if self.options.header == "no" else self.find_header()
        titles = self.find_titles(header)
        data = []
        for at, row in enumerate(self.head):
            if at in titles:
                first = next(filter(None, self.texts[titles[0]]))
                self.row_ledger.explain(row[0], f"a title, which starts {shown(first)}")
            elif at == header:
                self.row_ledger.use(row[0])
            elif header is not None and self.repeats_header(at, header):
                self.row_ledger.explain(row[0], "the header again")
            else:
                data.append(row)
        if header is None and self.options.header == "auto":
            self.ledger.notes.append(
                f"{self.table.source} has no header: {self.table.unit} {data[0][0]} is read as "
                "data. If it names the columns: --header yes"
            )
        return None if header is None else self.texts[header], data

    def find_header(self) -> int | None:
        """The header's place: a row of known names, or else one that stands out from the rest."""
        full = (at for at in self.top if self.filled[at] > 1)
        first = next((at for at in full if extent(self.texts[at]) >= self.width), self.first_wide)
        down_to_first = self.top[: first + 1]
        known = chain(
            filter(self._has_known_names, down_to_first if self.of_records else self.top),
            filter(self._has_field_names, down_to_first),
        )
        if (at := next(known, None)) is not None:
            return at
        next_few = self.top[first + 1 : first + 4]
        at = next((at for at in next_few if self._is_below_titles(at, first)), first)
        if self.options.header == "yes":
            return at
        stands_out = self._stands_out(at)
        if stands_out is None:
            # A table of records nearly always has a header, but a plain list or pairs may not.
            is_list = self.width == 1 and not profiles(self.below(at), 1)[0].long
            stands_out = self.of_records and not is_list
        if not stands_out:
            return None
        where = self.table.where(self.head[at][0])
        self.ledger.notes.append(f"{where} is read as a header. If it is data: --header no")
        return at

    def find_titles(self, header: int | None) -> list[int]:
        """The places of the rows at the top that are neither header nor data."""
        if header is None:
            return [] if self.of_records else list(range(self.first_wide))
        # Sorting or shuffling a file moves its header down among the rows.
        pattern = RowPattern(self.below(header), len(self.texts[header]))

        def is_data(at: int) -> bool:
            is_full = self.filled[at] >= extent(self.texts[header])
            return is_full and bool(pattern.narrow) and pattern.fits(self.texts[at])

        return [at for at in range(header) if not is_data(at)]

    def repeats_header(self, at: int, header: int) -> bool:
        """Whether a row copies the header. In a single column, it may as well be a value."""
        return self.width > 1 and self.texts[at] == self.texts[header]

    def below(self, at: int) -> list[list[str]]:
        """The rows under this one, less those that would be the header again."""
        later = range(at + 1, len(self.texts))
        return [self.texts[row] for row in later if not self.repeats_header(row, at)]

    def _has_known_names(self, at: int) -> bool:
        """Whether a row has the usual names, train's, or those that flags give."""
        cells = self.texts[at]
        if at < self.first_wide:
            return False
        if cells != self.expected and not names_columns(cells, self.options):
            return False
        if self.options.header == "yes" or is_header(cells):
            return True
        if self.width == 1 and name_key(cells[0]) in LABELS and not self.options.text_a_column:
            return False  # A list of firms may well start with Target.
        # Words such as "question" and "answer" can be texts too, but then a label is beside them.
        columns = profiles(self.below(at), len(cells))
        above_sentences = sum(
            is_known(cell) and column.long for cell, column in zip(cells, columns, strict=True)
        )
        return above_sentences > 1 or not any(map(_is_class_of, cells, columns))

    def _has_field_names(self, at: int) -> bool:
        """Whether a row has the usual names of a record's fields, such as name and city."""
        if 2 * self.filled[at] <= self.width:
            return False
        cells = self.texts[at]
        columns = profiles(self.below(at), len(cells))
        both = [(cell, column) for cell, column in zip(cells, columns, strict=True) if cell]
        named = [(cell, column) for cell, column in both if _is_field_name(cell)]
        is_all_short = all(is_short(cell) for cell, column in both if column.prose)
        if is_all_short and any(col.numeric or _is_typed_as_a_name(c, col) for c, col in named):
            return True
        has_a_label = any(_is_class_of(cell, column) for cell, column in both)
        return is_all_short and 2 * len(named) >= len(both) and not has_a_label

    def _stands_out(self, at: int) -> bool | None:
        """Whether a row is unlike those below it; None if nothing shows."""
        cells = self.texts[at]
        is_whole = extent(cells) <= self.width or all(map(is_short, cells))
        return is_whole and _looks_like_names(cells, profiles(self.below(at), len(cells)))

    def _is_below_titles(self, at: int, first: int) -> bool:
        """Whether this is a header, and the rows from `first` on are titles as wide as it is."""
        if self.filled[at] < self.filled[first] or not all(map(is_short, self.texts[at])):
            return False
        pattern = RowPattern(self.below(at), self.width)
        if len(pattern.narrow) == self.width and pattern.fits(self.texts[at]):
            return False  # In a table of numbers, 0 and 1 are no more pandas' names than ids.
        return bool(self._stands_out(at)) and not any(map(pattern.fits, self.texts[first:at]))


def padded(cells: Sequence[Any], width: int) -> list[Any]:
    """The cells, cut or filled up with empty ones to this width."""
    return [*cells[:width], *[""] * (width - len(cells))]


def is_numbering(cells: Sequence[str]) -> bool:
    """Whether these are the numbers that pandas gives to the columns of a frame without names."""
    filled = [cell for cell in cells if cell]
    return filled == [str(at) for at in range(len(filled))]


def _has_row_names(names: list[str], head: list[Row]) -> bool:
    """Whether the rows start with a number that the header has no name for, as R writes them."""
    firsts = {cell_text(cells[0]) for _, cells in head if extent(cells) == len(names) + 1}
    return len(firsts) == len(head) > 1 and all(first.isdigit() for first in firsts)


def _is_class_of(cell: str, column: Profile) -> bool:
    """Whether the cell is a label like those below it, and so no name."""
    if not cell or is_known(cell) or (column.numeric and not column.admits(cell)):
        return False
    if column.numbers:
        could_be_year = cell.isdigit() and len(cell) > 2
        return column.admits(cell) and cell != "-" and not could_be_year
    return column.classes and cell.casefold() in column.keys


def _is_field_name(cell: str) -> bool:
    """Whether it names a field, as "company name" and "Company Name" do, but not "Acme Company"."""
    is_proper_name = " " in cell and cell.istitle() and not all(map(names_field, cell.split()))
    return is_short(cell) and names_field(cell) and not is_proper_name


def _is_typed_as_a_name(cell: str, column: Profile) -> bool:
    """Whether the cell is in lower case, or has an underscore, while no value below is so."""
    if not column.values:
        return False
    if "_" in cell:
        return not any("_" in value for value in column.values)
    return cell.islower() and not any(value.islower() for value in column.values)


def _is_code(cell: str) -> bool:
    """Whether it is a code such as a17, and not a name with a number, such as address_1."""
    return bool(CODE.fullmatch(cell)) and not re.fullmatch(r"[A-Za-z]{4,}[_ ]?\d", cell)


def _is_like_the_values(cell: str, column: Profile) -> bool:
    """Whether the cell is a sentence, a code or a proper name like those below, or one of them."""
    if cell in column.values or not (is_short(cell) or column.classes):
        return True
    if column.codes:
        return _is_code(cell)
    proper_names = [" " in each and each.istitle() for each in (cell, *column.values)]
    return proper_names[0] and mostly(proper_names[1:], 0.8) and not names_field(cell)


def _looks_like_names(cells: list[str], columns: list[Profile]) -> bool | None:
    """Whether a row with none of the usual names stands out from the rows below it.

    The evidence is taken from the strongest down. None if there is none.
    """
    if len(cells) > 1 and is_numbering(cells):
        return True
    both = [(cell, each) for cell, each in zip(cells, columns, strict=True) if cell and each.values]
    if not both:
        return all(map(is_short, cells)) and any(map(is_known, cells))
    if any(_is_class_of(cell, column) for cell, column in both):
        return False

    above_prose = [cell for cell, column in both if column.prose]
    if any(column.numbers and not column.admits(cell) for cell, column in both):
        # A first pair with a mistyped label is still a pair.
        is_pair = all(cell.endswith(SENTENCE_ENDS) or word_count(cell) > 5 for cell in above_prose)
        return not (above_prose and is_pair)
    if not all(map(is_short, above_prose)):
        return False

    sentences_below = bool(above_prose) and all(col.long for _, col in both if col.prose)
    above_classes = [
        column
        for cell, column in both
        if column.classes and cell.casefold() not in column.keys and not is_label_word(cell)
        if sentences_below or not column.admits(cell)
    ]
    if any(column.label_words for column in above_classes):
        return True
    if any(_is_like_the_values(cell, column) for cell, column in both):
        return False
    if any(column.label_words and cell.casefold() in column.keys for cell, column in both):
        return False
    has_known_name = any(is_known(cell) for cell in cells) and len(cells) > 1
    if above_classes or has_known_name or any(column.codes for _, column in both):
        return True

    # Only texts are left to go by.
    if all(_is_typed_as_a_name(cell, column) for cell, column in both):
        return True
    if sentences_below and all(
        cell.isascii() and (" " not in cell or cell[:-1] == above_prose[0][:-1])
        for cell in above_prose
    ):
        return True
    return False if any(column.numbers for _, column in both) else None
