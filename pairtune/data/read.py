"""One file or table as pairs, whole or a chunk at a time."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from pairtune.data import ranked
from pairtune.data.cells import Cells, shared
from pairtune.data.columns import Columns, Request
from pairtune.data.formats.frames import ArrowRows
from pairtune.data.formats.header import Body, HeaderFinder
from pairtune.data.formats.open import open_table
from pairtune.data.formats.rows import EvenRows
from pairtune.data.infer import infer
from pairtune.data.labels import BY_QUERY, GUESSED, ONE_CLASS, PER_WORD, LabelKind
from pairtune.data.ledger import ColumnLedger, Ledger
from pairtune.data.lookup import Neighbours, OpenTables, missing_id
from pairtune.data.names import names_bookkeeping
from pairtune.data.pairs import Pairs, join
from pairtune.data.repeats import row_keys, split_keys
from pairtune.data.schema import ROLES, TEXTS, Schema
from pairtune.data.settings import Reading
from pairtune.data.soft_labels import likeliest
from pairtune.data.spellings import settle_labels
from pairtune.data.table import ABSENT, Row, Source, cell_text, shown
from pairtune.data.tagged import read_tagged
from pairtune.data.weights import read_weights
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger

_SPELLED_SEPARATORS = {"newline": "\n", "\\n": "\n", "tab": "\t", "\\t": "\t"}
CHUNK_ROWS = 8192
_LONGEST_STORED_HEADER = 100


@dataclass(frozen=True)
class Chunk:
    """Some rows with all their cells, and the same rows as pairs."""

    columns: list[str]
    rows: list[list[object]]
    pairs: Pairs
    arrow: Any = None
    """If asked for, and the file has types: the rows as an Arrow table, exactly as stored."""


def read_pairs(
    source: Source,
    options: Reading,
    *,
    schema: Schema | None = None,
) -> Pairs:
    """All the pairs of one file or table. `schema` is that of the model which is to read them."""
    if isinstance(source, Pairs):
        return source.first(options.max_rows)
    ledger, schema = Ledger(options), schema or Schema()
    reader = Reader(source, Request(options, schema=schema), ledger)
    ledger.refuse_idle_flags()
    (pairs,) = settle_labels([reader.read()], options.minus_one, ledger, schema=schema)
    if len(set(pairs.split_names or ())) > 1:
        ledger.notes.append(
            f"All rows of {pairs.source} are used. To go by its split column: --data_dir"
        )
    ledger.notes[:0] = describe([reader])
    ledger.tell()
    return pairs


def stream_rows(
    source: Source,
    options: Reading,
    chunk_rows: int = CHUNK_ROWS,
    *,
    schema: Schema | None = None,
    name: str | None = None,
    with_arrow: bool = False,
) -> Iterator[Chunk]:
    """Every data row, in constant memory. Labels are passed along, but never stop the reading.

    `name` is what messages call the source.
    """
    if isinstance(source, Pairs):
        yield from _in_chunks(source.first(options.max_rows), chunk_rows)
        return
    ledger, schema = Ledger(options), schema or Schema()
    reader = Reader(source, Request(options, schema=schema, needs_labels=False), ledger, name=name)
    table = reader.table
    is_as_stored = with_arrow and reader.names == table.names and not reader.layout.convert
    stored = ArrowRows(table.batches()) if is_as_stored and table.batches else None
    ledger.refuse_idle_flags()
    ledger.use_flags("minus_one")
    ledger.notes[:0] = describe([reader])
    ledger.tell()
    for rows, pairs in reader.chunks(chunk_rows):
        with suppress(PairtuneError):
            (pairs,) = settle_labels([pairs], options.minus_one, Ledger(), schema=schema)
        arrow = stored and stored.take(pairs.lines)
        yield Chunk(reader.names, [reader.cells(cells) for _, cells in rows], pairs, arrow)
    ledger.tell()


def with_tables(sources: Iterable[object], options: Reading) -> list[object]:
    """The sources and the files that flags name, and the tables of texts that they point to."""
    given, tables = [*sources, *options.paths()], OpenTables()
    found = list(given)
    for source in given:
        with suppress(PairtuneError):
            if isinstance(source, str | os.PathLike) and expand(source).is_file():
                request = Request(options, needs_labels=False)
                reader = Reader(source, request, Ledger(), tables=tables)
                reader.table.rows.close()
                found += [lookup.table.source for lookup in reader.layout.lookups.values()]
    return found


def source_rows(pairs: Pairs) -> Iterator[Chunk]:
    """These pairs' rows with all the input's columns, for which it is read again.

    If the input is gone or has changed, the columns are just the texts and the label.
    """
    if not pairs.origin or pairs.places is None:
        return _in_chunks(pairs, CHUNK_ROWS)
    places = pairs.places.tolist()
    wanted = {place: row for row, place in enumerate(places)}
    found: dict[int, list[object]] = {}
    names: list[str] = []
    start = 0
    with suppress(PairtuneError):
        for reopen in pairs.origin:
            reader = reopen(Ledger())
            names = names or reader.names
            for rows, read in reader.chunks(CHUNK_ROWS):
                for at, (_, cells) in enumerate(rows):
                    row = wanted.get(start + at)
                    if row is not None and read.texts(at) == pairs.texts(row):
                        found[start + at] = reader.cells(cells, names)
                start += len(rows)
    if len(found) < len(wanted):
        logger.warning(
            f"{pairs.source} has changed since it was read, so its other columns are left out."
        )
        return _in_chunks(pairs, CHUNK_ROWS)
    return _in_chunks(pairs, CHUNK_ROWS, names, [found[place] for place in places])


def _in_chunks(
    pairs: Pairs, size: int, names: Sequence[str] = (), rows: Sequence[list[object]] = ()
) -> Iterator[Chunk]:
    """The pairs in chunks: with these rows, or else with rows of their own texts and labels."""
    for start in range(0, len(pairs), size):
        part = pairs.take(range(start, min(start + size, len(pairs))))
        if names:
            yield Chunk(list(names), list(rows[start : start + size]), part)
        else:
            named = {"query_id": part.queries, "doc_id": part.id_b}
            named |= {"text_a": part.text_a, "text_b": part.text_b}
            columns = {name: cells for name, cells in named.items() if cells is not None}
            own = zip(*columns.values(), part.labels, strict=True)
            yield Chunk([*columns, "label"], [list(row) for row in own], part)


def describe(readers: Sequence["Reader"]) -> list[str]:
    """How the sources were read: one line for all that were read alike."""
    alike: dict[str, list[str]] = {}
    for reader in readers:
        table, columns = reader.table, reader.columns
        named_as_roles = all(
            columns.titles[at] == role for role, places in columns.roles.items() for at in places
        )
        if not (named_as_roles and table.form in ("DataFrame", "Dataset")):
            how = f"{table.form}; {columns.describe()}"
            alike.setdefault(how, []).append(table.source)
    layouts = dict.fromkeys(reader.layout.name for reader in readers if reader.layout.name)
    return [
        *(f"Read as {name}." for name in layouts),
        *(f"Read {', '.join(sources)}: {how}" for how, sources in alike.items()),
    ]


class Reader:
    """An open file or table whose roles are settled. Its rows can be read once."""

    def __init__(
        self,
        source: Source,
        request: Request,
        ledger: Ledger,
        *,
        name: str | None = None,
        tables: OpenTables | None = None,
    ) -> None:
        """`name` is what messages call the source. `tables` is shared by the splits of one set."""
        self._reopen = partial(Reader, source, request, name=name)
        self.request, self.ledger = request, ledger
        # How another file was written is a hint only if that file is of the same data.
        hints = Schema() if request.schema_of == "model" else request.schema
        self.table = open_table(source, name, request.options, hints, ledger)
        try:
            self._body = HeaderFinder(self.table, request.options, ledger, hints.header).body()
            tables = OpenTables() if tables is None else tables
            neighbours = Neighbours(source, self._body.names, request.options, tables)
            self.layout = infer(Columns(self.table, self._body, request), neighbours)
        except PairtuneError:
            self.table.rows.close()
            raise
        self.columns = columns = self.layout.columns
        self._cells = Cells(columns)
        self._hashed = self._hashed_columns()
        self._score_at = columns.at("score")
        self.missing_id: PairtuneError | None = None
        """If the request lets ids be missing, the error for the first that was."""
        names = columns.names or [f"column_{at + 1}" for at in range(columns.width)]
        self.names: list[str] = names[: self.layout.shown_width]
        """The names of the columns that are given back to the user."""
        self.schema = self._schema(self._body)
        self.used_columns = columns.used()
        self._enter_in_ledger()

    @property
    def implied(self) -> LabelKind | None:
        """What the table's shape says of the task."""
        if self.layout.per_word:
            return PER_WORD
        if self.layout.soft_labels:
            return ONE_CLASS
        was_ranking = self.request.schema.ranking and self.request.schema_of != "model"
        has_signs = self.request.options.implies_ranking or self._score_at is not None
        return BY_QUERY if self.layout.ranking or was_ranking or has_signs else None

    @property
    def _is_ranking(self) -> bool:
        kind = self.request.kind
        return kind.by_query or (kind == GUESSED and self.implied == BY_QUERY)

    def _hashed_columns(self) -> list[int]:
        """All the table's texts, whose hash holds a row out; [] where these are just the pair.

        So a row stays in its split whichever of its texts are chosen.
        """
        columns, known = self.columns, self.request.schema
        if not self.request.needs_labels:
            return []
        is_replay = self.request.schema_of == "run" and known.width == columns.width
        if is_replay and known.hashed is not None:
            return [position - 1 for position in known.hashed]
        context = [at for at in columns.roles.get("context", ()) if columns.holds[at].prose]
        others = [*columns.spare_texts(), *context]
        spare = [at for at in others if not names_bookkeeping(columns.titles[at])]
        every = list(dict.fromkeys([*columns.text_columns(), *spare]))
        is_just_the_pair = len(every) == (2 if columns.roles["text_b"] else 1)
        return [] if is_just_the_pair and not self.layout.lookups else every

    def _schema(self, body: Body) -> Schema:
        """How this table is read, for its other splits and for a model to follow."""
        schema = self.columns.to_schema()
        lookups = self.layout.lookups.items()
        is_header_short = body.names and len(body.names) <= _LONGEST_STORED_HEADER
        are_several = len(self.columns.roles["label"]) > 1 and not self.layout.soft_labels
        return schema.but(
            layout=self.layout.name,
            encoding=self.table.encoding,
            quoting=self.table.quoting,
            header=tuple(body.names or ()) if is_header_short else None,
            hashed=tuple(at + 1 for at in self._hashed),
            per_word=self.layout.per_word,
            label_lists="columns" if are_several else None,
            soft_labels=self.layout.soft_labels,
            ranking=self._is_ranking,
            grades=self.request.options.grades or self.request.schema.grades,
            # Where semicolons part the cells, it is because the comma is the decimal point.
            comma="decimal" if self.table.separator == ";" else None,
            **{role: lookup.as_role(getattr(schema, role)) for role, lookup in lookups},
        )

    def _enter_in_ledger(self) -> None:
        """Enter the columns and the looked-up tables, and tick off the flags that were used."""
        columns, ledger = self.columns, self.ledger
        ledger.notes += columns.notes
        ledger.warnings += columns.warnings
        titles = [columns.title(at) for at in range(columns.width)]
        ledger.enter_columns(
            ColumnLedger(self.table.source, titles, self.used_columns, columns.why_unused)
        )
        # The flags for the roles have been obeyed, or else refused.
        ledger.use_flags(*(f"{role}_column" for role in ROLES))
        ledger.use_flags("single_text", "pair_separator", "max_rows", "score_column", "grades")
        if columns.roles.get("weight") and columns.options.weight_column:
            ledger.notes.append("The weights count in training. Scores count every row alike.")
        if columns.roles.get("id"):
            ledger.use_flags("id_column")
        for role, lookup in self.layout.lookups.items():
            table, ids = lookup.table, [] if lookup.id_at is None else [lookup.id_at]
            ledger.use_flags(f"table_{role[-1]}", "id_column")
            ledger.notes.append(
                f"Read {table.source} as a table: {table.columns.listed(lookup.fields, ' + ')}, "
                f"by {table.columns.listed(ids) or 'row number'}"
            )
            why = f"not among the chosen fields; to read it: --{role}_column"
            table.enter(ledger, {*ids, *lookup.fields}, why)

    def cells(self, row: list[Any], names: list[str] | None = None) -> list[object]:
        """A row as it is given back to the user: under `self.names`, or else under `names`."""
        cells = [None if cell is ABSENT else cell for cell in row[: len(self.names)]]
        if names is None or names == self.names:
            return cells
        by_name = dict(zip(self.names, cells, strict=True))
        return [by_name.get(name) for name in names]

    def read(self) -> Pairs:
        """All rows, with labels as the cells spell them."""
        parts = [pairs for _, pairs in self.chunks(CHUNK_ROWS)]
        if not parts:
            raise PairtuneError(f"{self.table.source} has no rows of data. Check that it is whole.")
        pairs = join(parts)
        return replace(pairs, origin=(self._reopen,), places=np.arange(len(pairs), dtype=np.int32))

    def chunks(self, size: int) -> Iterator[tuple[list[Row], Pairs]]:
        """The rows, at most `size` at a time, each time with their pairs."""
        body, convert, limit = self._body, self.layout.convert, self.request.options.max_rows
        used = range(body.width) if convert else self.columns.used()
        even = iter(EvenRows(self.table, body, self.ledger, used=used))
        wanted = islice(convert(even) if convert else even, limit)
        # Wide rows come fewer at a time, so that unused columns are not held in bulk.
        size = min(size, max(64, 1_000_000 // self.columns.width))
        total = 0
        with closing(self.table.rows):
            while rows := list(islice(wanted, size)):
                lines = [line for line, _ in rows]
                body.ledger.settle(lines)
                total += len(rows)
                yield rows, self._pairs(rows, lines)
            body.ledger.close(self.table, cut=total == limit)

    def _pairs(self, rows: list[Row], lines: list[int]) -> Pairs:
        """A chunk of rows as pairs."""
        columns = self.columns
        read = read_tagged(columns, rows) if self.layout.per_word else self._texts_and_labels(rows)
        # Rows without an id must not all become one query or one group.
        queries = self._keys(rows, "query", read["text_a"])
        groups = self._keys(rows, "group", read["text_a"])
        if groups is None and columns.options.group_column in TEXTS:
            groups = read[columns.options.group_column] or read["text_a"]
        elif groups is None and columns.chosen_by.get("query") == "flag":
            groups = queries
        hashed = [[cell_text(cells[at]) for _, cells in rows] for at in self._hashed]
        pairs = Pairs(
            self.table.source,
            lines=np.array(lines, dtype=np.int32 if lines[-1] < 2**30 else np.int64),
            queries=queries,
            unit=self.table.unit,
            schema=self.schema,
            group_ids=groups,
            implied=self.implied,
            split_names=self._keys(rows, "split", [""] * len(rows)),
            row_keys=row_keys(hashed) if hashed else None,
            weights=read_weights(columns, rows),
            **read,
        )
        return self._with_context(pairs, rows) if self.schema.context else pairs

    def _with_context(self, pairs: Pairs, rows: list[Row]) -> Pairs:
        """The pairs with their context joined on. That moves no row to another split or query."""
        if self.layout.per_word:
            raise PairtuneError(
                f"{pairs.source} has a label for each word, so it cannot have a --context_column. "
                "Give that column as the first text, with --text_a_column."
            )
        contexts = self._cells.text(rows, self.columns.roles["context"])
        text_a, text_b = self.schema.with_context(contexts, pairs.text_a, pairs.text_b)
        if self.schema.ranking:
            pairs = replace(pairs, queries=pairs.queries or pairs.id_a or pairs.text_a)
        keys = split_keys(pairs).tolist() if self.request.needs_labels else None
        return replace(pairs, text_a=text_a, text_b=text_b, row_keys=keys)

    def _keys(self, rows: list[Row], role: str, defaults: list[str]) -> list[str] | None:
        """The cells of a query, group or split column, with a default for each empty one."""
        at = self.columns.at(role)
        if at is None:
            return None
        if self.layout.per_word and self.layout.convert:
            # A sentence of one word a row has the key once for each word.
            rows = [(line, [*cells[:at], _first(cells[at])]) for line, cells in rows]
        keys = shared(self._cells.values(rows, at, required=False))
        return [key or default for key, default in zip(keys, defaults, strict=True)]

    def _texts_and_labels(self, rows: list[Row]) -> dict[str, Any]:
        text_a = self._text(rows, "text_a")
        text_b = self._text(rows, "text_b") if self.columns.roles["text_b"] else None
        if self.columns.pair_separator:
            text_a, text_b = self._halves(rows, text_a, self.columns.pair_separator)
        places, role = self.columns.roles["label"], self.schema.label
        labels: Sequence[str | None] = [None] * len(rows)
        soft = None
        if role and self.schema.soft_labels:
            soft = self._cells.soft_labels(rows, places, role.titles)
            labels = [likeliest(each) if each else "" for each in soft]
        elif role and len(places) > 1:
            labels = self._cells.label_sets(rows, places, role.titles)
        elif places:
            labels = self._cells.labels(rows, places[0])
        if self.schema.grades:
            labels = ranked.as_numbers(self.columns, rows, labels, self.schema.grades)
        read = {"text_a": text_a, "text_b": text_b, "labels": labels, "soft_labels": soft}
        return read | self._of_search(rows)

    def _of_search(self, rows: list[Row]) -> dict[str, Any]:
        """For ranking: the ids that the texts were looked up by, and the search's scores."""
        found: dict[str, Any] = {}
        for role, lookup in self.layout.lookups.items() if self.schema.ranking else ():
            keys = self._cells.values(rows, self.columns.roles[role][0])
            found[f"id_{role[-1]}"] = shared(list(map(lookup.id_of, keys)))
        if self._score_at is not None:
            found["first_stage"] = ranked.read_scores(self.columns, rows, self._score_at)
        return found

    def _text(self, rows: list[Row], role: str) -> list[str]:
        places, lookup = self.columns.roles[role], self.layout.lookups.get(role)
        if lookup is None:
            return self._cells.text(rows, places)
        texts = []
        for (line, _), key in zip(rows, self._cells.values(rows, places[0]), strict=True):
            text = lookup.text_of(key)
            if text is None:
                error = missing_id(self.table.where(line), role, lookup, key)
                if not (self.request.notes_missing_ids and self.schema.ranking):
                    raise error
                self.missing_id = self.missing_id or error
            texts.append(text or "")
        return texts

    def _halves(self, rows: list[Row], texts: list[str], flag: str) -> tuple[list[str], list[str]]:
        """The two texts of cells that hold both."""
        mark = _SPELLED_SEPARATORS.get(flag, flag)
        firsts, seconds = [], []
        for (line, _), text in zip(rows, texts, strict=True):
            parts = [part.strip() for part in text.split(mark)]
            if len(parts) != 2:
                parts = list(filter(None, parts))
            if len(parts) != 2:
                raise PairtuneError(
                    f"{self.table.where(line)}: --pair_separator {shown(flag)} parts the text into "
                    f"{len(parts)}, not 2. Mend the cell, or pass another separator."
                )
            firsts.append(parts[0])
            seconds.append(parts[1])
        return firsts, seconds


def _first(cell: Any) -> Any:
    return cell[0] if isinstance(cell, list) else cell
