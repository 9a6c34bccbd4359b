"""One file or table as pairs, whole or a chunk at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from pairtune.data import hub
from pairtune.data.labels import GUESSED, PER_WORD, LabelKind
from pairtune.data.pairs import Pairs, join
from pairtune.data.read import shapes
from pairtune.data.read.cells import Cells
from pairtune.data.read.columns import TEXTS, Aim, Columns
from pairtune.data.read.header import Body, even_rows, find_body
from pairtune.data.read.names import names_aside
from pairtune.data.read.open import open_table
from pairtune.data.read.records import Records, linked_records
from pairtune.data.read.settings import Reading, Remembered, Role
from pairtune.data.read.table import ABSENT, Habits, Row, Table, cell_text, shown
from pairtune.data.read.tagged import read_tagged, tagged_columns
from pairtune.data.repeats import row_keys
from pairtune.data.spellings import settle_labels
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger

Source = Any
"""A path, a DataFrame, a `datasets` Dataset, or Pairs."""

_MARKS = {"newline": "\n", "\\n": "\n", "tab": "\t", "\\t": "\t"}
_ROWS = 8192


@dataclass(frozen=True)
class Chunk:
    """Some rows with all their cells, and the same rows as pairs."""

    columns: list[str]
    rows: list[list[object]]
    pairs: Pairs


def read_pairs(source: Source, options: Reading, *, remembered: Remembered | None = None) -> Pairs:
    if isinstance(source, Pairs):
        return source.first(options.max_rows)
    notes: list[str] = []
    reader = Reader(source, options, notes, remembered=remembered)
    (pairs,) = settle_labels([reader.read()], options.minus_one, notes, remembered=remembered)
    if len(set(pairs.split_names or ())) > 1:
        notes.append(f"All rows of {pairs.source} are used. To go by its split column: --data_dir")
    tell([*describe([reader]), *notes])
    return pairs


def stream_rows(
    source: Source,
    options: Reading,
    chunk_rows: int = _ROWS,
    *,
    remembered: Remembered | None = None,
) -> Iterator[Chunk]:
    """Every data row, in constant memory. Labels are passed along, but never stop the reading."""
    if isinstance(source, Pairs):
        yield from _in_chunks(source.first(options.max_rows), chunk_rows)
        return
    notes: list[str] = []
    reader = Reader(source, options, notes, labels_matter=False, remembered=remembered)
    tell([*describe([reader]), *notes])
    notes.clear()
    for rows, pairs in reader.chunks(chunk_rows):
        with suppress(PairtuneError):
            (pairs,) = settle_labels([pairs], options.minus_one, [], remembered=remembered)
        yield Chunk(reader.names, [reader.cells(cells) for _, cells in rows], pairs)
    tell(notes)


def with_tables(sources: Iterable[object], options: Reading) -> list[object]:
    """The sources and the files that flags name, and the tables of texts that they point to."""
    found = [*sources, *options.files().values()]
    for source in found[:]:
        with suppress(PairtuneError):
            if isinstance(source, str | os.PathLike) and expand(source).is_file():
                reader = Reader(source, options, [], labels_matter=False)
                reader.table.rows.close()
                found += [records.source for records in reader.records.values()]
    return found


def source_rows(pairs: Pairs) -> Iterator[Chunk]:
    """These pairs' rows with all the input's columns, for which it is read again.

    If the input is gone or has changed, the columns are just the texts and the label.
    """
    if not pairs.origin or pairs.places is None:
        return _in_chunks(pairs, _ROWS)
    wanted = dict(zip(pairs.places.tolist(), range(len(pairs)), strict=True))
    found: dict[int, list[object]] = {}
    names: list[str] = []
    start = 0
    with suppress(PairtuneError):
        for reopen in pairs.origin:
            reader = reopen([])
            names = names or reader.names
            order = [reader.names.index(n) if n in reader.names else None for n in names]
            for rows, read in reader.chunks(_ROWS):
                for at in (at for at in range(len(rows)) if start + at in wanted):
                    row, cells = wanted[start + at], reader.cells(rows[at][1])
                    if reader.names != names:
                        cells = [None if k is None else cells[k] for k in order]
                    if read.texts(at) == pairs.texts(row):
                        found[start + at] = cells
                start += len(rows)
    if len(found) < len(wanted):
        logger.warning(
            f"{pairs.source} has changed since it was read, so its other columns are left out."
        )
        return _in_chunks(pairs, _ROWS)
    return _in_chunks(pairs, _ROWS, names, [found[place] for place in pairs.places.tolist()])


def _in_chunks(
    pairs: Pairs, size: int, names: Sequence[str] = (), rows: Any = None
) -> Iterator[Chunk]:
    for start in range(0, len(pairs), size):
        part = pairs.take(range(start, min(start + size, len(pairs))))
        if names:
            yield Chunk(list(names), rows[start : start + size], part)
        else:
            named = {"query_id": part.queries, "text_a": part.text_a, "text_b": part.text_b}
            columns = {name: cells for name, cells in named.items() if cells is not None}
            own = zip(*columns.values(), part.labels, strict=True)
            yield Chunk([*columns, "label"], [list(row) for row in own], part)


def tell(notes: Sequence[str]) -> None:
    for line in dict.fromkeys(notes):
        if line.startswith("Warning: "):
            logger.warning(line.removeprefix("Warning: "))
        else:
            logger.info(line)


def describe(readers: Sequence["Reader"]) -> list[str]:
    """How the sources were read: one line for all that were read alike."""
    alike: dict[str, list[str]] = {}
    for reader in readers:
        table, columns = reader.table, reader.columns
        literal = all(
            columns.titles[at] == role for role, ats in columns.roles.items() for at in ats
        )
        if not (literal and table.form in ("DataFrame", "Dataset")):
            alike.setdefault(f"{table.form}; {columns.describe()}", []).append(table.source)
    return [f"Read {', '.join(sources)}: {how}" for how, sources in alike.items()]


@dataclass(frozen=True)
class Like:
    """What the other splits take from the training split."""

    habits: Habits
    header: list[str] | None
    reading: Remembered


class Reader:
    """An open source whose columns are known."""

    def __init__(
        self,
        source: Source,
        options: Reading,
        notes: list[str],
        *,
        name: str | None = None,
        like: Like | None = None,
        kind: LabelKind = GUESSED,
        labels_matter: bool = True,
        remembered: Remembered | None = None,
        released: bool = False,
    ) -> None:
        if hub.is_hub(source):
            source, name = hub.fetch_file(str(source), notes)
        released = released or bool(remembered and remembered.released)
        how: dict[str, Any] = {"like": like, "kind": kind, "remembered": remembered}
        self._reopen = partial(Reader, source, options, name=name, released=released, **how)
        memory = like.reading if like else remembered
        aim = Aim(options, kind, memory, like is not None, labels_matter, released)
        self.table: Table = open_table(
            source, name, options, like.habits if like else Habits(), notes
        )
        self.records: dict[str, Records] = {}
        self._implied: LabelKind | None = None
        try:
            body = find_body(self.table, options, notes, like.header if like else None)
            self.columns, shape = self._choose(source, body, aim, notes)
        except PairtuneError:
            self.table.rows.close()
            raise
        columns = self.columns
        notes += [*columns.notes, *columns.unused()]
        needed = (
            body.width if shape else max(max(ats, default=0) for ats in columns.roles.values()) + 1
        )
        rows = even_rows(self.table, body, needed, notes)
        self._rows = islice(shape.convert(rows) if shape else rows, options.max_rows)
        self._cells = Cells(self.table, columns)
        chosen = [*columns.roles["text_a"], *columns.roles["text_b"]]
        asides = (at for at in columns.spare_texts() if not names_aside(columns.titles[at]))
        every = list(dict.fromkeys([*chosen, *asides]))
        is_plain = len(every) == 1 + bool(columns.roles["text_b"]) and not self.records
        self._all_texts = [] if is_plain or not labels_matter else every
        names = columns.names or [f"column_{at + 1}" for at in range(columns.width)]
        self.names: list[str] = names[: shape.width] if shape else names
        reading = columns.remember()
        # Where semicolons part the cells, it is because the comma is the decimal point.
        more: dict[str, Any] = {"comma": "decimal" if self.table.separator == ";" else None}
        more["per_word"] = self._implied == PER_WORD
        for role, records in self.records.items():
            key = getattr(reading, role).columns[0]
            more[role] = Role(columns=records.columns, by=columns.by[role], key=key)
        self.like = Like(self.table.habits, body.names, reading.model_copy(update=more))

    def _choose(
        self, source: Source, body: Body, aim: Aim, notes: list[str]
    ) -> tuple[Columns, shapes.Reshaped | None]:
        """The plainest shape in which the table has its texts and its label."""
        name, options = self.table.source, aim.options
        if shape := shapes.triples(body, aim):
            if not shape.body.sample:
                raise PairtuneError(f"{name} has no positives and no negatives. Fill them in.")
            self._implied = LabelKind(scale=False, by_query=True)
            notes.append(
                "Each query is paired with its positives (label 1) and its negatives (label 0). "
                "To read the columns as they are: --text_b_column"
            )
            return Columns(name, shape.body, aim).choose(), shape
        if tagged := tagged_columns(name, body, aim):
            self._implied = PER_WORD
            return tagged, None
        plain, refusal = None, None
        try:
            if not (options.table_a or options.table_b):
                plain = Columns(name, body, aim).choose()
        except PairtuneError as error:
            refusal = error
        flat_enough = plain and plain.roles["label"] and not plain.holds_nested()
        inner = any("." in name for name in (aim.memory or Remembered()).names())
        if (inner or not flat_enough) and (plain or refusal) and (shape := shapes.nested(body)):
            try:
                flat = Columns(name, shape.body, aim).choose()
                if not (plain and flat.guessed and not inner):
                    return flat, shape
            except PairtuneError as error:
                refusal = error
        if plain:
            return plain, None
        columns = Columns(name, body, aim)
        tables = shapes.link_tables(columns, source)
        if refusal and not tables:
            raise refusal
        for role, (path, wanted) in tables.items():
            then, key = getattr(columns.memory, role), columns.titles[columns.roles[role][0]]
            self.records[role] = linked_records(path, options, notes, wanted, then, key)
        return columns.choose(), None

    def cells(self, row: list[Any]) -> list[object]:
        """A row as it is given back to the user, under `names`."""
        return [None if cell is ABSENT else cell for cell in row[: len(self.names)]]

    def read(self) -> Pairs:
        """All rows, with labels as the cells spell them."""
        pairs = join([pairs for _, pairs in self.chunks(_ROWS)])
        return replace(pairs, origin=(self._reopen,), places=np.arange(len(pairs), dtype=np.int32))

    def chunks(self, size: int) -> Iterator[tuple[list[Row], Pairs]]:
        # Wide rows come fewer at a time, so that unused columns are not held in bulk.
        size = min(size, max(64, 1_000_000 // self.columns.width))
        with closing(self.table.rows):
            while rows := list(islice(self._rows, size)):
                yield rows, self._pairs(rows)

    def _pairs(self, rows: list[Row]) -> Pairs:
        columns, table = self.columns, self.table
        read = read_tagged(table, columns, rows) if self._implied == PER_WORD else self._plain(rows)
        text_a, text_b = read["text_a"], read["text_b"]

        def keys(role: str, default: list[str]) -> list[str] | None:
            if (at := columns.at(role)) is None:
                return None
            ids = _shared(self._cells.texts(rows, at, required=False))
            return [each or other for each, other in zip(ids, default, strict=True)]

        # Rows without an id must not all become one query or one group.
        queries, groups = keys("query", text_a), keys("group", text_a)
        if groups is None and (side := columns.options.group_column) in TEXTS:
            groups = text_b if side == "text_b" and text_b else text_a
        elif groups is None and columns.by.get("query") == "flag":
            groups = queries
        texts = [[cell_text(cells[at]) for _, cells in rows] for at in self._all_texts]
        return Pairs(
            table.source,
            lines=np.array([line for line, _ in rows], dtype=np.int64),
            queries=queries,
            unit=table.unit,
            reading=self.like.reading,
            group_ids=groups,
            implied=self._implied,
            split_names=keys("split", [""] * len(rows)),
            row_keys=row_keys(texts) if texts else None,
            **read,
        )

    def _plain(self, rows: list[Row]) -> dict[str, Any]:
        text_a = self._side(rows, "text_a")
        text_b = self._side(rows, "text_b") if self.columns.roles["text_b"] else None
        if self.columns.separator:
            text_a, text_b = self._halves(rows, text_a, self.columns.separator)
        return {"text_a": text_a, "text_b": text_b, "labels": self._labels(rows)}

    def _side(self, rows: list[Row], role: str) -> list[str]:
        texts = self._cells.joined(rows, self.columns.roles[role])
        if not (records := self.records.get(role)):
            return texts
        by_id = records.by_id
        for (line, _), key in zip(rows, texts, strict=True):
            if key not in by_id and key.removesuffix(".0") not in by_id:
                raise PairtuneError(
                    f"{self.table.where(line)}: {records.source} has no row with the id "
                    f"{shown(key)}. Mend the id, or name the right table with --table_{role[-1]}."
                )
        return [by_id[k if k in by_id else k.removesuffix(".0")] for k in texts]

    def _halves(self, rows: list[Row], texts: list[str], flag: str) -> tuple[list[str], list[str]]:
        mark = _MARKS.get(flag, flag)
        halves = [[part.strip() for part in text.split(mark)] for text in texts]
        halves = [parts if len(parts) == 2 else list(filter(None, parts)) for parts in halves]
        for (line, _), parts in zip(rows, halves, strict=True):
            if len(parts) != 2:
                raise PairtuneError(
                    f"{self.table.where(line)}: --pair_separator {shown(flag)} parts the text into "
                    f"{len(parts)}, not 2. Mend the cell, or pass another separator."
                )
        return [a for a, _ in halves], [b for _, b in halves]

    def _labels(self, rows: list[Row]) -> list[str | None]:
        if (at := self.columns.at("label")) is None:
            return [None] * len(rows)
        if self.columns.aim.labels_matter and not self.columns.holds[at].lists:
            labels = self._cells.texts(rows, at, required=False)
        else:
            labels = [cell_text(_label_of(cells[at])) for _, cells in rows]
        if classes := self.table.class_names.get(self.columns.titles[at]):
            named = {"-1": ""} | {str(number): name for number, name in enumerate(classes)}
            labels = [named.get(label, label) for label in labels]
        return list(_shared(labels))


def _label_of(cell: Any) -> Any:
    """A list of one label is that label. A longer one is kept whole, to be reported."""
    items = cell.tolist() if hasattr(cell, "tolist") else cell
    return next(iter(items), None) if isinstance(items, list) and len(items) < 2 else items


def _shared(texts: list[str]) -> Iterator[str]:
    """One string for all the cells that are equal, to save memory."""
    seen: dict[str, str] = {}
    return map(seen.setdefault, texts, texts)
