"""A data set's train, dev and test splits, all read the same way."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.data import folder, hub, mining
from pairtune.data.folder import SPLITS, split_named, split_value
from pairtune.data.holdout import hold_out as cut
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.read.reader import Reader, Source, describe, tell
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.read.table import counted, shown
from pairtune.data.spellings import settle_labels
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

_Found = dict[str, list[tuple[Source, str | None]]]
"""The files or tables of each split, with their names for messages. A lone one has the key ""."""


def read_splits(
    source: Source,
    options: Reading,
    *,
    kind: LabelKind = GUESSED,
    hold_out: bool = True,
    only: Collection[str] | None = None,
    remembered: Remembered | None = None,
    released: bool = False,
    few_rows: int = 0,
) -> Splits:
    """Read a folder, one file or table, "hf:...", a mapping of splits, or (None) the sample.

    With `hold_out`, the splits that training needs are cut from train if they are missing,
    unless train has at most `few_rows` labelled rows: then it stays whole, and there is no dev.
    `only` names the splits to give back; their rows are the same as without it. `released` reads
    and cuts as 0.1.0 did, so that its runs find their rows again.
    """
    notes: list[str] = []
    options = narrow(Reading, asdict(options))
    opener = partial(Reader, kind=kind, remembered=remembered, released=released)
    found, spare = _locate(source, options, opener, released, notes)
    whole = list(found) == [""]
    found = {"train" if split == "" else split: parts for split, parts in found.items()}

    def read(whole_train: bool) -> tuple[dict[str, Pairs], list[Reader], list[str]]:
        said: list[str] = []
        readers: list[Reader] = []
        ready = {
            split: parts[0][0] for split, parts in found.items() if isinstance(parts[0][0], Pairs)
        }
        raw: dict[str, Pairs] = {}
        for split in (split for split in SPLITS if split in found and split not in ready):
            limit = None if whole_train and split == "train" else options.max_rows
            shards: list[Pairs] = []
            for part, name in found[split]:
                if limit is None or sum(map(len, shards)) < limit:
                    like = readers[0].like if readers else None
                    readers.append(
                        opener(part, replace(options, max_rows=limit), said, name=name, like=like)
                    )
                    shards.append(readers[-1].read())
            raw[split] = _join_shards(shards)
        if "train" in raw and raw["train"].split_names:
            if options.max_rows and not whole_train:
                return read(whole_train=True)
            raw = _by_column(raw, options.split_column is not None, said)
        settled = settle_labels(
            [*raw.values()], options.minus_one, said, kind, remembered, released
        )
        return ready | dict(zip(raw, settled, strict=True)), readers, said

    # Held-out rows are drawn from the whole file, so that no --max_rows moves one into train.
    named, readers, said = read(whole_train=hold_out and "dev" not in found)
    if hold_out and options.max_rows and "dev" in found and not any(named["dev"].labels):
        named, readers, said = read(whole_train=True)
    tables = {records.source for reader in readers for records in reader.records.values()}
    if unread := [file.name for file in spare if str(file) not in tables]:
        more = f" and {len(unread) - 8:,} more" * (len(unread) > 8)
        notes.append(
            f"Not read: {', '.join(unread[:8])}{more}. To use a file: --train_file, --dev_file or "
            "--test_file"
        )
    notes = list(dict.fromkeys([*notes, *describe(readers), *said]))
    negatives = options.mine_negatives
    if negatives and not any(label for pairs in named.values() for label in pairs.labels):
        named = {split: mining.as_matches(pairs) for split, pairs in named.items()}
    elif negatives is None and hold_out and not (kind.scale or options.max_rows):
        negatives = mining.USUAL_NEGATIVES * mining.only_matches([*named.values()])
    train, dev, test = map(named.get, SPLITS)
    splits = Splits(train, dev, test, notes, whole and len(named) == 1, released)
    if hold_out and (train or only is None or "train" in only):
        place = str(source) if isinstance(source, str | os.PathLike) else "The data"
        need_labels = only is None or "train" in only
        splits = complete(splits, kind, place, need_labels, few_rows)
    first: dict[str, Any] = {name: pairs.first(options.max_rows) for name, pairs in splits.items()}
    splits = replace(splits, **first)
    splits = mining.with_negatives(splits, negatives) if negatives else splits
    tell(splits.notes)
    kept = {name: pairs for name, pairs in splits.items() if only is None or name in only}
    return replace(splits, train=kept.get("train"), dev=kept.get("dev"), test=kept.get("test"))


def complete(
    splits: Splits,
    kind: LabelKind,
    place: str = "The data",
    need_labels: bool = True,
    few_rows: int = 0,
) -> Splits:
    """The splits that training needs: what is missing is held out from train."""
    train, dev, notes = splits.train, splits.dev, list(splits.notes)
    if train is None:
        raise PairtuneError(
            f"{place} has no train split, only {' and '.join(dict(splits.items()))}. Add "
            "train.csv (train_demo.csv for --demo), pass --train_file, or give a single file."
        )
    has_dev = dev is not None and any(dev.labels)
    if not any(train.labels) and (need_labels or not has_dev):
        raise PairtuneError(
            f"{train.source} has no labels to train on. Add a column named label, or name the "
            "one that holds them with --label_column. If all its pairs match: --mine_negatives 3"
        )
    if has_dev:
        return splits
    if dev is not None:
        notes.append(f"{dev.source} has no labels, so it cannot serve as dev.")
    kind = train.implied if kind == GUESSED and train.implied else kind
    if not kind.per_word and len(train.labelled()) <= few_rows:
        return replace(splits, dev=None, notes=notes)
    train, dev, *test = cut(train, 2 if splits.whole else 1, kind, splits.released, notes)
    return replace(splits, train=train, dev=dev, test=next(iter(test), splits.test), notes=notes)


def _locate(
    source: Source,
    options: Reading,
    opener: Callable[..., Reader],
    released: bool,
    notes: list[str],
) -> tuple[_Found, list[Path]]:
    """Also gives the folder's other data files."""
    given = {split: file for split in SPLITS if (file := getattr(options, f"{split}_file"))}
    flagged: _Found = {split: [(file, None)] for split, file in given.items()}
    if source is None and given:
        return flagged, []
    source = folder.sample_folder() if source is None else source
    if hub.is_hub(source):
        fetched = hub.fetch(str(source), options.demo, notes)
        return _with(flagged, {split: [*parts] for split, parts in fetched.items()}), []
    if isinstance(source, Mapping):
        parts = {str(key): part for key, part in source.items() if part is not None}
        if not (chosen := folder.choose_names("The data", parts, notes)):
            raise PairtuneError(
                f"The data has the keys {', '.join(parts) or '(none)'}, but a dict must map train, "
                "dev and test to files or DataFrames. For columns, make a DataFrame of them."
            )
        if unused := [key for key in parts if key not in chosen.values()]:
            notes.append(f"Not read, since it is not train, dev or test: {', '.join(unused)}.")
        return {
            split: [(parts[k], _name(parts[k], k))] for split, k in chosen.items()
        } | flagged, []
    # Path's own methods raise on "~$book.xlsx", and on a name that is too long.
    home = Path(os.path.expanduser(source)) if isinstance(source, str | os.PathLike) else None  # noqa: PTH111
    if home is None or not os.path.isdir(home):  # noqa: PTH112
        if options.demo:
            raise PairtuneError(
                "--demo reads train_demo.csv and its siblings, so it needs a folder."
            )
        return _with(flagged, {"": [(source, None)]}), []

    def worth(file: str) -> int:
        try:
            return 1 + any(opener(home / file, replace(options, max_rows=100), []).read().labels)
        except PairtuneError:
            return 0

    flagged = {s: [(home / f if os.path.isfile(home / f) else f, None)] for s, f in given.items()}  # noqa: PTH113
    taken = [parts[0][0] for parts in flagged.values()] + [options.table_a, options.table_b]
    real = {os.path.realpath(os.path.expanduser(file)) for file in taken if file}  # noqa: PTH111
    data = [
        f
        for f in folder.list_folder(home)
        if folder.is_data(f) and os.path.realpath(home / f) not in real
    ]
    left = [file for file in data if split_named(file) not in given]
    if released:
        left = [file for file in left if not folder.is_eval(file)] or left
    if "train" in given:
        left = [file for file in left if split_named(file)]
    files: dict[str, list[str]] = {}
    if left or not given:
        files = folder.assign_files(
            str(source), left, options.demo, notes, None if released else worth
        )
    used = {file for names in files.values() for file in names}
    others = [f for f in sorted(data) if f not in used and ("demo" in f.lower()) == options.demo]
    spare = [home / file for file in others if not any(file in line for line in notes)]
    return _with(flagged, {s: [(home / file, None) for file in files[s]] for s in files}), spare


def _with(flagged: _Found, found: _Found) -> _Found:
    """Beside files that flags name, a lone file is the training split."""
    if "" in found and "train" in flagged:
        raise PairtuneError("Give the training file once: as the data, or with --train_file.")
    return {(split or "train") if flagged else split: found[split] for split in found} | flagged


def _name(part: Source, key: str) -> str | None:
    return None if isinstance(part, str | os.PathLike) else f"the {key} {type(part).__name__}"


def _join_shards(shards: list[Pairs]) -> Pairs:
    """Rows are counted on from one shard to the next."""
    if len(shards) == 1:
        return shards[0]
    for at in range(1, len(shards)):
        shards[at] = replace(shards[at], lines=shards[at].lines + shards[at - 1].lines[-1])
    pairs, origin = join(shards), tuple(shard.origin[0] for shard in shards)
    source = f"{shards[0].source} and {counted(len(shards) - 1, 'more part')}"
    return replace(pairs, source=source, origin=origin, places=np.arange(len(pairs)))


def _by_column(read: dict[str, Pairs], asked: bool, notes: list[str]) -> dict[str, Pairs]:
    """Deal the training file's rows to the splits that its split column names."""
    pairs = read["train"]
    cells = pairs.split_names or []
    meaning = {cell: split_value(cell) for cell in dict.fromkeys(cells)}
    named = [split for split in SPLITS if split in meaning.values()]
    if len(named) < 2 and not asked:
        return read
    if clash := [split for split in named if split != "train" and split in read]:
        if asked:
            raise PairtuneError(
                f"Both the split column of {pairs.source} and {read[clash[0]].source} give "
                f"{clash[0]} rows. Give {pairs.source} alone, or leave out --split_column."
            )
        notes.append(
            f"Warning: the split column of {pairs.source} is not used, since there is a "
            f"{clash[0]} file, so all its rows are trained on. For --split_column, give it alone."
        )
        return read
    for cell in (cell for cell, split in meaning.items() if split is None):
        raise PairtuneError(
            f"{pairs.where(cells.index(cell))}: the split {shown(cell)} is not train, dev or test. "
            "Mend it, or pass --split_column none."
        )
    splits = np.array([meaning[cell] for cell in cells])
    notes.append(f"{pairs.source} is split by its column. To ignore that: --split_column none")
    others = {split: part for split, part in read.items() if split != "train"}
    return {split: pairs.take(np.flatnonzero(splits == split)) for split in named} | others
