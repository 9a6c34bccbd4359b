"""A data set's train, dev and test splits, all read with one schema."""

import os
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data import legacy, mining
from pairtune.data.columns import Request
from pairtune.data.folder import SPLITS, split_value
from pairtune.data.labels import BY_QUERY, GUESSED, LabelKind
from pairtune.data.ledger import PAST_MAX_ROWS, Ledger, Unused, tell
from pairtune.data.locate import Part, locate
from pairtune.data.lookup import Lookup, OpenTables
from pairtune.data.pairs import Pairs, Splits, join_files
from pairtune.data.read import Reader, describe
from pairtune.data.retrieval.candidates import with_candidates
from pairtune.data.retrieval.first_stage import FirstStage
from pairtune.data.retrieval.judgements import (
    needs_first_stage,
    open_first_stage,
    usable_judgements,
)
from pairtune.data.schema import VERSION, Schema
from pairtune.data.settings import Reading
from pairtune.data.spellings import settle_labels
from pairtune.data.table import Source, shown
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

_TRIAL_ROWS = 500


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
) -> Splits:
    """Read a folder, one file or table, "hf:...", a mapping of splits, or (None) the sample.

    hold_out: make the splits ready for training, as `for_training` does with `few_rows`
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
        splits = for_training(splits, options, kind, few_rows, place, needs_train)
    else:
        splits = with_negatives(first_rows(splits, options.max_rows), options.mine_negatives, kind)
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
    options = narrow(Reading, vars(options))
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
                raw[split] = self._read(parts[split], None if is_whole else self.options.max_rows)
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

        named, first_stage = self._with_first_stage(named)

        ledger.use_flags("mine_negatives", "max_rows")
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
        kind, version = self.request.kind, self.request.schema.version
        ranks = kind.by_query or (kind == GUESSED and splits[0].implied == BY_QUERY)
        if ranks and version == VERSION and needs_first_stage(splits, options, bool(self._lookup)):
            named = usable_judgements(named, self.ledger)
            return named, open_first_stage(list(named.values()), options, self._lookup, self.ledger)
        if options.corpus == "none":
            self.ledger.use_flags("corpus")
        for reader in self.readers:
            if reader.missing_id:
                raise reader.missing_id
        return named, None

    def _read(self, parts: list[Part], max_rows: int | None) -> Pairs:
        """One split, from its files in turn until there are enough rows."""
        read: list[Pairs] = []
        for part in parts:
            rows_left = max_rows and max_rows - sum(map(len, read))
            if rows_left == 0:
                self.ledger.skip("file", part.name or str(part.source), PAST_MAX_ROWS)
                continue
            options = replace(self.options, max_rows=rows_left)
            request = replace(self.request, options=options, notes_missing_ids=True)
            if self.readers:
                request = replace(request, schema=self.readers[0].schema, schema_of="train")
            reader = Reader(part.source, request, self.ledger, name=part.name, tables=self.tables)
            self.readers.append(reader)
            read.append(reader.read())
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


def for_training(
    splits: Splits,
    options: Reading,
    kind: LabelKind,
    few_rows: int = 0,
    place: str = "The data",
    needs_labels: bool = True,
    is_trial: bool = False,
) -> Splits:
    """The splits as training takes them: with a dev split, and with negatives if all rows match.

    What is missing is held out from train, unless that has at most `few_rows` labelled rows. Then
    it stays whole, and there is no dev. `place` is the data's name in messages. A trial, which
    only asks whether training would accept the data, mines negatives for just the first rows.
    """
    negatives = options.mine_negatives
    if negatives:
        splits = _as_matches(splits)
    may_mine = negatives is None and not (kind.scale or options.max_rows)
    if may_mine and mining.only_matches([pairs for _, pairs in splits.items()]):
        negatives = mining.USUAL_NEGATIVES
    _require_train(splits, place, needs_labels)
    splits = _hold_out(splits, kind, few_rows)
    if is_trial and (stage := splits.first_stage):
        corpus = stage.corpus if stage.run else stage.corpus.first(_TRIAL_ROWS)
        splits = replace(first_rows(splits, _TRIAL_ROWS), first_stage=replace(stage, corpus=corpus))
    elif is_trial and negatives:
        splits = replace(first_rows(splits, _TRIAL_ROWS), pool=(splits.pool or [])[:_TRIAL_ROWS])
    return with_negatives(first_rows(splits, options.max_rows), negatives, kind)


def _require_train(splits: Splits, place: str, needs_labels: bool) -> None:
    if splits.train is None:
        raise PairtuneError(
            f"{place} has no train split, only {' and '.join(dict(splits.items()))}. Add "
            "train.csv (train_demo.csv for --demo), pass --train_file, or give a single file."
        )
    has_dev = splits.dev is not None and any(splits.dev.labels)
    if not any(splits.train.labels) and (needs_labels or not has_dev):
        raise PairtuneError(
            f"{splits.train.source} has no labels to train on. Add a column named label, or name "
            "the one that holds them with --label_column. If all its pairs match: "
            "--mine_negatives 3"
        )


def _hold_out(splits: Splits, kind: LabelKind, few_rows: int) -> Splits:
    """Cut a dev split from train if there is none, and a test split too from a lone file."""
    train, notes = splits.train, list(splits.notes)
    if train is None or (splits.dev is not None and any(splits.dev.labels)):
        return splits
    if splits.dev is not None:
        notes.append(f"{splits.dev.source} has no labels, so it cannot serve as dev.")
    kind = _implied_kind(splits, kind)
    if not kind.per_word and len(train) - train.labels.count(None) <= few_rows:
        return replace(splits, dev=None, notes=notes)
    holdout = legacy.rules_of(splits.schema).holdout(train, 2 if splits.whole else 1, kind)
    train, dev, *test = holdout.cut(notes)
    return replace(splits, train=train, dev=dev, test=test[0] if test else splits.test, notes=notes)


def _implied_kind(splits: Splits, kind: LabelKind) -> LabelKind:
    """What --task asks for, or else what the shape of the data says."""
    implied = splits.items()[0][1].implied
    return implied if kind == GUESSED and implied else kind


def first_rows(splits: Splits, max_rows: int | None) -> Splits:
    """The first rows of each split, as --max_rows asks."""
    kept: dict[str, Any] = {}
    unused = list(splits.unused)
    for name, pairs in splits.items():
        kept[name] = pairs.first(max_rows)
        if len(kept[name]) < len(pairs):
            last = len(kept[name]) - 1
            unused.append(Unused("rows", f"{name}, after {pairs.where(last)}", PAST_MAX_ROWS))
    return replace(splits, unused=unused, **kept)


def with_negatives(splits: Splits, count: int | None, kind: LabelKind) -> Splits:
    """The splits with their first stage's results, or `count` mined negatives for each match."""
    if splits.first_stage:
        return with_candidates(splits, splits.first_stage)
    if not count:
        return splits
    splits = _as_matches(splits)
    return legacy.rules_of(splits.schema).mine(splits, count, _implied_kind(splits, kind).by_query)


def _as_matches(splits: Splits) -> Splits:
    """If no row has a label, every pair is a match."""
    if any(any(pairs.labels) for _, pairs in splits.items()):
        return splits
    matches: dict[str, Any] = {name: mining.as_matches(pairs) for name, pairs in splits.items()}
    return replace(splits, **matches)
