"""One file or table as pairs, whole or a chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from pairtune.data import hub
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.limits import MAX_CELL_CHARS, too_long
from pairtune.data.pairs import PER_ROW, Pairs
from pairtune.data.read.choice import Columns
from pairtune.data.read.columns import choose_columns
from pairtune.data.read.header import find_body
from pairtune.data.read.open import open_table
from pairtune.data.read.rows import even_rows
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.read.table import ABSENT, Habits, Row, Table, cell_text, is_nested
from pairtune.data.spellings import settle_labels
from pairtune.utils.console import note
from pairtune.utils.errors import PairtuneError

Source = Any
"""A path, a DataFrame, a `datasets` Dataset, or Pairs."""

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Chunk:
    """Some rows with all their cells, and the same rows as pairs."""

    columns: list[str]
    rows: list[list[object]]
    pairs: Pairs


def read_pairs(source: Source, options: Reading, *, remembered: Remembered | None = None) -> Pairs:
    if isinstance(source, Pairs):
        return first_rows(source, options.max_rows)
    notes: list[str] = []
    reader = Reader(source, options, notes, remembered=remembered)
    (pairs,) = settle_labels([reader.read()], options.minus_one, notes, remembered=remembered)
    tell([*describe([reader]), *notes])
    return pairs


def stream_rows(
    source: Source,
    options: Reading,
    chunk_rows: int = 8192,
    *,
    remembered: Remembered | None = None,
) -> Iterator[Chunk]:
    """Every data row, in constant memory. Labels are passed along, but never stop the reading."""
    if isinstance(source, Pairs):
        yield from _stream_pairs(first_rows(source, options.max_rows), chunk_rows)
        return
    notes: list[str] = []
    reader = Reader(source, options, notes, labels_matter=False, remembered=remembered)
    tell([*describe([reader]), *notes])
    notes.clear()
    given = reader.columns.names
    names = given or [f"column_{at + 1}" for at in range(reader.columns.width)]
    for rows, pairs in reader.chunks(chunk_rows):
        cells = [[None if cell is ABSENT else cell for cell in row] for _, row in rows]
        with suppress(PairtuneError):
            (pairs,) = settle_labels([pairs], options.minus_one, [], remembered=remembered)
        yield Chunk(names, cells, pairs)
    tell(notes)


def _stream_pairs(pairs: Pairs, chunk_rows: int) -> Iterator[Chunk]:
    for start in range(0, len(pairs), chunk_rows):
        part = pairs.take(range(start, min(start + chunk_rows, len(pairs))))
        named = {"query_id": part.queries, "text_a": part.text_a, "text_b": part.text_b}
        columns = {name: cells for name, cells in named.items() if cells is not None}
        rows = zip(*columns.values(), part.labels, strict=True)
        yield Chunk([*columns, "label"], [list(row) for row in rows], part)


def first_rows(pairs: Pairs, count: int | None) -> Pairs:
    return pairs if count is None or len(pairs) <= count else pairs.take(range(count))


def join(parts: Sequence[Pairs]) -> Pairs:
    def column(name: str) -> Any:
        cells = [getattr(part, name) for part in parts]
        return None if None in cells else list(chain.from_iterable(cells))

    lines = np.concatenate([part.lines for part in parts])
    columns = {name: column(name) for name in PER_ROW}
    return replace(parts[0], lines=lines, **columns)


def tell(notes: Sequence[str]) -> None:
    for line in notes:
        note(line)


def describe(readers: Sequence["Reader"]) -> list[str]:
    """How the sources were read: one line for all that were read alike."""
    alike: dict[str, list[str]] = {}
    for reader in readers:
        table, columns = reader.table, reader.columns
        roles = [(role, at) for role, at in columns.roles().items() if at is not None]
        literal = all(columns.names and columns.names[at] == role for role, at in roles)
        if not (literal and table.form in ("DataFrame", "Dataset")):
            alike.setdefault(f"{table.form}; {columns.describe()}", []).append(table.source)
    return [f"Read {', '.join(sources)}: {how}" for how, sources in alike.items()]


class Reader:
    """An open source whose columns are known. `like` is the reader of the training split."""

    def __init__(
        self,
        source: Source,
        options: Reading,
        notes: list[str],
        *,
        name: str | None = None,
        like: "Reader | None" = None,
        kind: LabelKind = GUESSED,
        labels_matter: bool = True,
        remembered: Remembered | None = None,
    ) -> None:
        if hub.is_hub(source):
            source, name = hub.fetch_file(str(source), notes)
        habits, columns = (like.table.habits, like.columns) if like else (Habits(), None)
        self.table: Table = open_table(source, name, options, habits, notes)
        try:
            body = find_body(self.table, options, notes, columns.names if columns else None)
            self.columns: Columns = choose_columns(
                self.table.source, body, options, notes, columns, kind, labels_matter, remembered
            )
        except PairtuneError:
            self.table.rows.close()
            raise
        needed = max(at for at in self.columns.roles().values() if at is not None) + 1
        self._rows = islice(even_rows(self.table, body, needed, notes), options.max_rows)
        self._labels_matter = labels_matter
        # Where semicolons part the cells, it is because the comma is the decimal point.
        comma = "decimal" if self.table.separator == ";" else None
        self._reading = self.columns.remember().model_copy(update={"comma": comma})

    def read(self) -> Pairs:
        """All rows, with labels as the cells spell them."""
        return join([pairs for _, pairs in self.chunks(8192)])

    def chunks(self, size: int) -> Iterator[tuple[list[Row], Pairs]]:
        with closing(self.table.rows):
            while rows := list(islice(self._rows, size)):
                yield rows, self._pairs(rows)

    def _pairs(self, rows: list[Row]) -> Pairs:
        columns, table = self.columns, self.table
        text_a = self._texts(rows, columns.text_a)
        text_b = None if columns.text_b is None else self._texts(rows, columns.text_b)
        queries = None
        if columns.query is not None:
            # Rows without an id must not all become one query.
            ids = _shared(self._texts(rows, columns.query, required=False))
            queries = [query or text for query, text in zip(ids, text_a, strict=True)]
        lines = np.array([line for line, _ in rows], dtype=np.int64)
        return Pairs(
            table.source,
            text_a,
            text_b,
            self._labels(rows),
            lines,
            queries,
            table.unit,
            self._reading,
        )

    def _labels(self, rows: list[Row]) -> list[str | None]:
        at, names = self.columns.label, self.columns.names
        if at is None:
            return [None] * len(rows)
        labels = self._texts(rows, at, required=False) if self._labels_matter else None
        labels = labels or [cell_text(cells[at]) for _, cells in rows]
        if names and (classes := self.table.class_names.get(names[at])):
            named = {"-1": ""} | {str(number): name for number, name in enumerate(classes)}
            labels = [named.get(label, label) for label in labels]
        return list(_shared(labels))

    def _texts(self, rows: list[Row], at: int, required: bool = True) -> list[str]:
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
                f"{self.table.where(line)}: the record has no {self.columns.title(at)}. Add it, "
                "or remove the record."
            )
        if is_nested(cell):
            raise PairtuneError(
                f"{self.table.where(line)}: {self.columns.title(at)} holds a list or an object, "
                "not one value. Flatten it, or choose other columns with --text_a_column, "
                "--text_b_column and --label_column."
            )
        return cell_text(cell)


def _shared(texts: list[str]) -> Iterator[str]:
    """One string for all the cells that are equal, to save memory."""
    seen: dict[str, str] = {}
    return map(seen.setdefault, texts, texts)
