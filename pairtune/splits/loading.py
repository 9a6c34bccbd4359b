"""A data set's train, dev and test splits, all read with one schema."""

import os
import shlex
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.columns import Request
from pairtune.data.folder import SPLITS, split_value
from pairtune.data.labels import BY_QUERY, GUESSED, LabelKind
from pairtune.data.ledger import PAST_MAX_ROWS, Ledger, tell
from pairtune.data.locate import locate
from pairtune.data.lookup import Lookup, OpenTables
from pairtune.data.pairs import Pairs, Splits, join_files
from pairtune.data.read import Reader, describe
from pairtune.data.repeats import pair_keys
from pairtune.data.schema import Schema
from pairtune.data.search import FirstStage
from pairtune.data.settings import Reading
from pairtune.data.spellings import settle_labels
from pairtune.data.table import Source, shown
from pairtune.data.weights import settle_weights
from pairtune.retrieval.judgements import (
    needs_first_stage,
    open_first_stage,
    usable_judgements,
)
from pairtune.splits.corrections import with_corrections
from pairtune.splits.splitter import Splitter, first_rows, for_training, with_negatives
from pairtune.utils.errors import PairtuneError


def read_splits(
    source: Source,
    options: Reading,
    *,
    kind: LabelKind = GUESSED,
    hold_out: bool = True,
    only: Collection[str] | None = None,
    schema: Schema | None = None,
    replay: Schema | None = None,
    few_rows: int = 0,
    splitter: Splitter | None = None,
) -> Splits:
    """Read a folder, one file or table, "hf:...", a mapping of splits, or (None) the sample.

    hold_out: make the splits ready for training, as `for_training` does with the last two
    only:     the splits to give back; their rows are the same as without it
    schema:   that of a model, which is to read this data as it read its own
    replay:   that of a stored run on this very data, which is to find its rows again
    """
    splits = load_splits(
        source, options, kind=kind, hold_out=hold_out, schema=schema, replay=replay
    )
    needs_train = only is None or "train" in only
    if hold_out and (splits.train or needs_train):
        place = str(source) if isinstance(source, str | os.PathLike) else "The data"
        splits = for_training(
            splits, options, kind, few_rows, place, needs_train, splitter=splitter
        )
    else:
        splits = with_corrections(first_rows(splits, options.max_rows), options.corrections, kind)
        splits = with_negatives(splits, options.mine_negatives)
    tell(splits.notes, splits.warnings, splits.unused)
    dropped: dict[str, Any] = {name: None for name in SPLITS if only and name not in only}
    return replace(splits, **dropped)


def load_splits(
    source: Source,
    options: Reading,
    *,
    kind: LabelKind = GUESSED,
    hold_out: bool = False,
    schema: Schema | None = None,
    replay: Schema | None = None,
) -> Splits:
    """The splits as the data has them, before any row is held out or added. Nothing is logged.

    With `hold_out`, a file from which rows will be held out is read whole, whatever --max_rows.
    """
    options = Reading.of(options)
    request = Request(options, kind, replay or schema or Schema(), "run" if replay else "model")
    tables = OpenTables()
    loader = _Loader(source, request, tables)
    # Held-out rows are drawn from the whole file, so that no --max_rows moves one into train.
    whole_train = hold_out and "dev" not in loader.located.parts
    splits = loader.load(whole_train)
    if options.max_rows and not whole_train:
        has_idle_dev = hold_out and splits.dev is not None and not any(splits.dev.labels)
        if has_idle_dev or loader.has_split_column:
            splits = _Loader(source, request, tables).load(whole_train=True)
    return splits


class _Loader:
    """Reads each split once. The first file's schema steers the reading of the others."""

    def __init__(self, source: Source, request: Request, tables: OpenTables) -> None:
        self.request, self.options, self.tables = request, request.options, tables
        self.ledger = Ledger(self.options)
        self.located = locate(source, request, self.ledger, tables)
        self.readers: list[Reader] = []
        self.has_split_column = False

    def load(self, whole_train: bool) -> Splits:
        """Read every split. With `whole_train`, --max_rows does not cut the training file."""
        ledger, parts, first_notes = self.ledger, self.located.parts, len(self.ledger.notes)
        ready: dict[str, Pairs] = {}
        raw: dict[str, Pairs] = {}
        for split in filter(parts.__contains__, SPLITS):
            if isinstance(parts[split][0].source, Pairs):
                ready[split] = parts[split][0].source
            else:
                is_whole = whole_train and split == "train"
                raw[split] = self._read(split, None if is_whole else self.options.max_rows)
        if "train" in raw and raw["train"].split_names:
            self.has_split_column = True
            raw = self._split_by_column(raw)
        settled = settle_labels(
            list(raw.values()),
            self.options.minus_one,
            ledger,
            self.request.kind,
            self.request.schema,
        )
        named = ready | dict(zip(raw, settled, strict=True))
        for split in raw:  # With a split column, dev and test have come with weights too.
            pairs = named[split]
            is_train = split == "train"
            named[split] = (
                settle_weights(pairs, ledger) if is_train else replace(pairs, weights=None)
            )

        named, first_stage = self._with_first_stage(named)

        ledger.use_flags("mine_negatives", "max_rows", "corrections")
        is_replay = self.request.schema_of == "run"
        if self.readers and not is_replay:
            ledger.refuse_idle_flags()
        ledger.notes[first_notes:first_notes] = describe(self.readers)
        schema = next((pairs.schema for pairs in [*settled, *ready.values()] if pairs.schema), None)
        return Splits(
            named.get("train"),
            named.get("dev"),
            named.get("test"),
            notes=list(dict.fromkeys(ledger.notes)),
            warnings=list(dict.fromkeys(ledger.warnings)),
            unused=ledger.unused(),
            schema=(schema or self.request.schema).but(files=self.located.files),
            whole=self.located.is_lone and len(named) == 1,
            is_replay=is_replay,
            pool=list(self._lookup.by_id.values()) if self._lookup else None,
            first_stage=first_stage,
        )

    @property
    def _lookup(self) -> Lookup | None:
        """The table in which the second texts were looked up."""
        return self.readers[0].layout.lookups.get("text_b") if self.readers else None

    def _with_first_stage(
        self, named: dict[str, Pairs]
    ) -> tuple[dict[str, Pairs], FirstStage | None]:
        """If the splits only say what is relevant: their usable rows, and the search."""
        options, splits = self.options, list(named.values())
        kind = self.request.kind
        ranks = kind.by_query or (kind == GUESSED and splits[0].implied == BY_QUERY)
        if ranks and needs_first_stage(splits, options, bool(self._lookup)):
            named = usable_judgements(named, self.ledger)
            return named, open_first_stage(list(named.values()), options, self._lookup, self.ledger)
        if options.corpus == "none":
            self.ledger.use_flags("corpus")
        for reader in self.readers:
            if reader.missing_id:
                raise reader.missing_id
        return named, None

    def _read(self, split: str, max_rows: int | None) -> Pairs:
        """One split, from its files in turn until there are enough rows."""
        read: list[Pairs] = []
        for part in self.located.parts[split]:
            rows_left = max_rows and max_rows - sum(map(len, read))
            if rows_left == 0:
                self.ledger.skip("file", part.name or str(part.source), PAST_MAX_ROWS)
                continue
            weights = self.options.weight_column if split == "train" else None
            options = replace(self.options, max_rows=rows_left, weight_column=weights)
            request = replace(self.request, options=options, notes_missing_ids=True)
            if self.readers:
                request = replace(request, schema=self.readers[0].schema, schema_of="train")
            reader = Reader(part.source, request, self.ledger, name=part.name, tables=self.tables)
            self.readers.append(reader)
            read.append(reader.read())
        if self.request.schema_of != "run" and not getattr(self.options, f"{split}_file"):
            _refuse_a_sum(read, split)
        return join_files(read)

    def _split_by_column(self, read: dict[str, Pairs]) -> dict[str, Pairs]:
        """Deal the training file's rows to the splits that its split column names."""
        pairs, is_flagged = read["train"], self.options.split_column is not None
        cells = pairs.split_names or []
        meaning = {cell: split_value(cell) for cell in dict.fromkeys(cells)}
        named = [split for split in SPLITS if split in meaning.values()]
        if len(named) < 2 and not is_flagged:
            return read
        clash = next((split for split in named if split != "train" and split in read), None)
        if clash and is_flagged:
            raise PairtuneError(
                f"Both the split column of {pairs.source} and {read[clash].source} give {clash} "
                f"rows. Give {pairs.source} alone, or leave out --split_column."
            )
        if clash:
            self.ledger.warnings.append(
                f"the split column of {pairs.source} is not used, since there is a {clash} file, "
                "so all its rows are trained on. For --split_column, give it alone."
            )
            return read
        for cell, split in meaning.items():
            if split is None:
                raise PairtuneError(
                    f"{pairs.where(cells.index(cell))}: the split {shown(cell)} is not train, dev "
                    "or test. Mend it, or pass --split_column none."
                )
        for reader in self.readers[: len(self.located.parts["train"])]:
            reader.used_columns.update(reader.columns.roles["split"])
        self.ledger.notes.append(
            f"{pairs.source} is split by its column. To ignore that: --split_column none"
        )
        splits = np.array([meaning[cell] for cell in cells])
        others = {split: part for split, part in read.items() if split != "train"}
        return {split: pairs.take(np.flatnonzero(splits == split)) for split in named} | others


def _refuse_a_sum(files: list[Pairs], split: str) -> None:
    """Refuse numbered files of which one holds just the rows of all the others."""
    *others, largest = sorted(files, key=len)
    if len(others) < 2 or len(largest) != sum(map(len, others)):
        return
    theirs = np.concatenate([pair_keys(pairs) for pairs in others])
    if np.array_equal(np.sort(pair_keys(largest)), np.sort(theirs)):
        raise PairtuneError(
            f"{largest.source} is the sum of the other {split} files, so joining them would give "
            f"each row twice. Read it alone, with --{split}_file {shlex.quote(largest.source)}"
        )
