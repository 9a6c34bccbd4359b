"""The rows below a header, made even: totals and repeated headers go, shifted cells are refused."""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from pairtune.data.formats.header import Body, extent, padded, usual_width
from pairtune.data.ledger import Ledger
from pairtune.data.names import name_key, names_label
from pairtune.data.numbers import loose_number
from pairtune.data.profile import RowPattern, profiles
from pairtune.data.table import Lines, Row, Table, cell_text, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

_TOTALS = {"total", "total:", "totals", "grand total", "subtotal", "合计", "总计", "合計", "итого"}


class EvenRows:
    """A table's rows of data, each `body.width` cells wide."""

    def __init__(
        self,
        table: Table,
        body: Body,
        ledger: Ledger,
        *,
        used: Collection[int],
        skip_totals: bool = True,
    ) -> None:
        """A row may stop short, but the cells of the `used` columns must be there."""
        self.table, self.body, self.ledger, self.used = table, body, ledger, used
        self._totals = _TOTALS if skip_totals else set()
        self._named = extent(body.names) if body.names else body.width
        self._header = [name_key(name) for name in body.names or []][: self._named]
        self._usual = usual_width([len(cells) for _, cells in body.sample])
        self._regular = [cells for _, cells in body.sample if len(cells) == self._usual]
        within = [cells for cells in self._regular if extent(cells) <= self._named]
        self._pattern = RowPattern(within or self._regular, self._named)
        self._overlong = Lines()

    def __iter__(self) -> Iterator[Row]:
        return self.body.rows if self.table.names is not None else self._checked()

    def _checked(self) -> Iterator[Row]:
        """The rows of a file, in which any row may be of another width, or no data at all."""
        width, named = self.body.width, self._named
        # A look at the first cell clears nearly every row, which keeps a large file quick.
        suspects = {*self._totals, *self._header, *map(str.casefold, self.body.names or [])}
        longest = max(map(len, suspects), default=0)
        for row in self.body.rows:
            line, cells = row
            start = cell_text(cells[0])
            if len(start) <= longest and start.casefold() in suspects and self._is_skipped(row):
                continue
            if len(cells) != named:
                if cells == ["```"]:
                    self.body.ledger.explain(line, "the fence of a code block")
                    continue
                if not self._is_sound(line, cells):
                    raise self._ragged(line, cells)
            yield row if len(cells) == width else (line, padded(cells, width))
        if self._overlong:
            lines = self._overlong.listed(self.table.unit)
            why = f"{self.table.source} has cells past its last column on {lines}"
            self.ledger.skip("column", f"column {width + 1}", why)

    def _is_skipped(self, row: Row) -> bool:
        """Whether the row is a total, or the header of a second file that was appended."""
        line, cells = row
        if cell_text(cells[0]).casefold() in self._totals and _is_total(cells[1 : self._named]):
            self.body.ledger.explain(line, "a total")
            return True
        keys = [name_key(cell_text(cell)) for cell in cells[: extent(cells)]]
        # In a table of records with one column, the name may be a value as well.
        if keys == self._header and (self._totals or len(keys) > 1):
            self.body.ledger.explain(line, "the header again")
            return True
        if keys != self._header and sorted(keys) == sorted(self._header):
            raise PairtuneError(
                f"{self.table.where(line)}: the header appears again, with the columns in another "
                "order. Put the columns of both parts in the same order."
            )
        return False

    def _is_sound(self, line: int, cells: list[Any]) -> bool:
        """Whether a row of another length than the header still has its cells in their columns."""
        width = self.body.width
        if self.table.separator is None:
            return extent(cells) <= width
        # The STS Benchmark names the sources of some pairs in two more cells.
        may_be_uneven = not self.body.names and self.table.separator == "\t" and width > 4
        checked = self.used if may_be_uneven else range(width)
        if len(cells) < self._named:
            return len(cells) > max(self.used) and self._pattern.fits(cells, checked)
        ends_as_all_do = len(cells) == self._usual and len(self._regular) > 2
        if extent(cells) <= self._named and ends_as_all_do:
            return True
        if extent(cells) <= width:
            return self._pattern.fits(cells) and not _is_torn(cells)
        has_nameless_numbers = ends_as_all_do and self._ends_in_nameless_numbers
        if len(cells) == self._width_with_sources:
            may_be_uneven, checked = True, self.used
        if (may_be_uneven or has_nameless_numbers) and self._pattern.fits(cells, checked):
            self._overlong.add(line)
            return True
        return False

    @cached_property
    def _width_with_sources(self) -> int | None:
        """The width of the long rows, if they are many and alike, as stray tabs never make them."""
        widths = [len(cells) for _, cells in self.body.sample if len(cells) > self._named]
        are_alike = len(widths) >= 5 and len(set(widths)) == 1 and widths[0] > self._named + 1
        are_some = len(widths) < len(self.body.sample)
        return widths[0] if self.table.separator == "\t" and are_alike and are_some else None

    @cached_property
    def _ends_in_nameless_numbers(self) -> bool:
        """Whether all rows have numbers after a last column of classes, which shows no shift."""
        if len(self._regular) < len(self.body.sample):
            return False
        last, *beyond = profiles(self._regular, self._usual)[self._named - 1 :]
        is_label = bool(self.body.names) and names_label((self.body.names or [])[self._named - 1])
        return is_label and last.classes and not last.numeric and all(c.numeric for c in beyond)

    def _ragged(self, line: int, cells: list[Any]) -> PairtuneError:
        """The error for a row whose cells have shifted."""
        separator = self.table.separator
        if separator is None:
            fix = "Give every column a name, or clear the cells beside the table."
        elif len(cells) > self._named:
            mark = "a tab" if separator == "\t" else repr(separator)
            fix = f'A text that holds {mark} needs double quotes around it: "like this".'
        elif any(cell.count('"') % 2 for cell in cells):
            fix = "A quote is not closed: the file may be cut short. Mend the row, or delete it."
        else:
            fix = "Add the missing cells, even empty ones. A text with a line break needs quotes."
        if separator is not None:
            fix += " If the whole file is misread, pass --separator or --quotes."
        others = "the other rows have" if self.body.names is None else "the header has"
        return PairtuneError(
            f"{self.table.where(line)}: the row has {count(len(cells), 'cell')}, but {others} "
            f"{self._named}. It starts {shown(cell_text(cells[0]))}. {fix}"
        )


def _is_torn(cells: list[str]) -> bool:
    """Whether a text was cut at a comma, which leaves a space before just some cells."""
    return len({cell.startswith(" ") for cell in cells[1:] if cell}) > 1


def _is_total(rest: list[Any]) -> bool:
    """Whether the cells after the word "Total" are sums and gaps, and no second text."""
    texts = [cell_text(cell) for cell in rest]
    return "" in texts and all(
        loose_number(text) is not None or text.startswith("=") for text in texts if text
    )
