"""Taking texts out of a table's rows."""

import re
from dataclasses import dataclass

from pairtune.data.limits import MAX_CELL_CHARS, too_long
from pairtune.data.read.columns import Columns
from pairtune.data.read.names import field_names
from pairtune.data.read.table import ABSENT, Row, Table, cell_text, is_nested
from pairtune.utils.errors import PairtuneError

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Cells:
    table: Table
    columns: Columns

    def joined(self, rows: list[Row], columns: list[int]) -> list[str]:
        """Several columns give "name: Lamp; price: 12", without the fields that are empty."""
        if len(columns) == 1:
            return self.texts(rows, columns[0])
        names = [
            name and f"{name}: "
            for name in field_names([self.columns.titles[at] for at in columns])
        ]
        fields = zip(*(self.texts(rows, at, required=False) for at in columns), strict=True)
        return [
            "; ".join(n + cell for n, cell in zip(names, row, strict=True) if cell)
            for row in fields
        ]

    def texts(self, rows: list[Row], at: int, required: bool = True) -> list[str]:
        try:
            texts = [str.strip(cells[at]) for _, cells in rows]
        except TypeError:
            texts = [self._text(line, cells[at], at, required) for line, cells in rows]
        if max(map(len, texts)) > MAX_CELL_CHARS:
            line = rows[max(range(len(rows)), key=lambda row: len(texts[row]))][0]
            raise too_long(self.table.where(line), "a cell")
        # JSON can hold half an emoji, which no tokenizer takes.
        if self.table.separator is None:
            texts = [text if text.isascii() else _SURROGATE.sub("\ufffd", text) for text in texts]
        return texts

    def _text(self, line: int, cell: object, at: int, required: bool) -> str:
        if cell is ABSENT and required:
            raise PairtuneError(
                f"{self.table.where(line)}: the record has no {self.columns.listed([at])}. Add it, "
                "or remove the record."
            )
        if is_nested(cell):
            raise PairtuneError(
                f"{self.table.where(line)}: {self.columns.listed([at])} holds a list or an object, "
                "not one value. Name a field of it, as in --label_column labels.label, or choose "
                "other columns with --text_a_column and --text_b_column."
            )
        return cell_text(cell)
