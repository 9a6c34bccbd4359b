"""A data set's train, dev and test splits, all read the same way."""

import os
from collections.abc import Collection, Mapping
from dataclasses import asdict, replace
from pathlib import Path

from pairtune.data import hub
from pairtune.data.folder import SPLITS, assign_files, choose_names, list_folder
from pairtune.data.holdout import cut
from pairtune.data.labels import GUESSED, LabelKind
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.read.reader import Reader, Source, describe, first_rows, join, tell
from pairtune.data.read.settings import Reading, Remembered
from pairtune.data.read.table import counted
from pairtune.data.spellings import settle_labels
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

_Parts = list[tuple[Source, str | None]]
"""The files or tables of one split, with their names for messages."""


def read_splits(
    source: Source,
    options: Reading,
    *,
    kind: LabelKind = GUESSED,
    hold_out: bool = True,
    only: Collection[str] | None = None,
    remembered: Remembered | None = None,
    released: bool = False,
) -> Splits:
    """Read a folder, one file or table, "hf:...", a mapping of splits, or (None) the sample.

    With `hold_out`, the splits that training needs are cut from train if they are missing.
    `only` names the splits to give back; their rows are the same as without it. `released` reads
    and cuts as 0.1.0 did, so that its runs find their rows again.
    """
    notes: list[str] = []
    found = _locate(source, options.demo, notes)
    lone = "" in found
    found = {"train": found[""]} if lone else found
    if hold_out and "train" not in found and (only is None or "train" in only):
        place = source if isinstance(source, str | os.PathLike) else "The data"
        raise PairtuneError(
            f"{place} has no train split, only {' and '.join(found)}. Add "
            f"{'train_demo.csv' if options.demo else 'train.csv'}, or give one file to be split."
        )
    cutting = hold_out and "train" in found
    # Held-out rows are drawn from the whole file, so that no --max_rows moves one into train.
    splits, said = _read_all(
        found, options, kind, remembered, released, whole_train=cutting and "dev" not in found
    )
    if cutting and "dev" in splits and not any(splits["dev"].labels):
        if options.max_rows is not None:
            splits, said = _read_all(found, options, kind, remembered, released, whole_train=True)
        said.append(f"{splits.pop('dev').source} has no labels, so it cannot serve as dev.")
    notes += said
    if cutting and "dev" not in splits:
        splits |= _hold_out(splits["train"], ["dev", "test"] if lone else ["dev"], kind, notes)
    elif cutting and (only is None or "train" in only):
        _require_labels(splits["train"])
    tell(notes)
    kept = {name: pairs for name, pairs in splits.items() if only is None or name in only}
    kept = {name: first_rows(pairs, options.max_rows) for name, pairs in kept.items()}
    return Splits(kept.get("train"), kept.get("dev"), kept.get("test"), notes)


def _locate(source: Source, demo: bool, notes: list[str]) -> Mapping[str, _Parts]:
    """The parts of each split. A single file or table has the key ""."""
    if source is None:
        from pairtune.data.bundled import sample_folder

        source = sample_folder()
    if hub.is_hub(source):
        return {split: [*parts] for split, parts in hub.fetch(str(source), demo, notes).items()}
    if isinstance(source, Mapping):
        given = {str(key): part for key, part in source.items() if part is not None}
        chosen = choose_names("The data", given, notes)
        if not chosen:
            raise PairtuneError(
                f"The data has the keys {', '.join(given) or '(none)'}, but a dict must map train, "
                "dev and test to files or DataFrames. For columns, make a DataFrame of them."
            )
        if unused := [key for key in given if key not in chosen.values()]:
            notes.append(f"Not read, since it is not train, dev or test: {', '.join(unused)}.")
        return {split: [(given[key], _name(given[key], key))] for split, key in chosen.items()}
    if isinstance(source, str | os.PathLike):
        folder = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's raises on "~$book.xlsx")
        if os.path.isdir(folder):  # noqa: PTH112 (Path's raises on a name that is too long)
            files = assign_files(str(source), list_folder(folder), demo, notes)
            return {split: [(folder / file, None) for file in files[split]] for split in files}
    if demo:
        raise PairtuneError("--demo reads train_demo.csv and its siblings, so it needs a folder.")
    return {"": [(source, None)]}


def _name(part: Source, key: str) -> str | None:
    return None if isinstance(part, str | os.PathLike) else f"the {key} {type(part).__name__}"


def _read_all(
    found: Mapping[str, _Parts],
    options: Reading,
    kind: LabelKind,
    remembered: Remembered | None,
    released: bool,
    whole_train: bool,
) -> tuple[dict[str, Pairs], list[str]]:
    notes: list[str] = []
    readers: list[Reader] = []
    ready: dict[str, Pairs] = {}
    raw: dict[str, Pairs] = {}
    for split in filter(found.__contains__, SPLITS):
        if isinstance(given := found[split][0][0], Pairs):
            ready[split] = given
            continue
        limit = None if whole_train and split == "train" else options.max_rows
        reading = narrow(Reading, asdict(options) | {"max_rows": limit})
        shards: list[Pairs] = []
        for source, name in found[split]:
            if limit is None or sum(map(len, shards)) < limit:
                like = readers[0] if readers else None
                readers.append(
                    Reader(
                        source,
                        reading,
                        notes,
                        name=name,
                        like=like,
                        kind=kind,
                        remembered=None if like else remembered,
                    )
                )
                shards.append(readers[-1].read())
        raw[split] = _join_shards(shards)
    settled = settle_labels(
        list(raw.values()), options.minus_one, notes, kind, remembered, released
    )
    return ready | dict(zip(raw, settled, strict=True)), [*describe(readers), *notes]


def _join_shards(shards: list[Pairs]) -> Pairs:
    """Rows are counted on from one shard to the next."""
    if len(shards) == 1:
        return shards[0]
    for at in range(1, len(shards)):
        shards[at] = replace(shards[at], lines=shards[at].lines + shards[at - 1].lines[-1])
    more = counted(len(shards) - 1, "more part")
    return replace(join(shards), source=f"{shards[0].source} and {more}")


def _require_labels(train: Pairs) -> None:
    if not any(train.labels):
        raise PairtuneError(
            f"{train.source} has no labels to train on. Add a column named label, or name the "
            "one that holds them with --label_column."
        )


def _hold_out(
    train: Pairs, names: list[str], kind: LabelKind, notes: list[str]
) -> dict[str, Pairs]:
    _require_labels(train)
    parts, how = cut(train, len(names), kind)
    sizes = [
        f"{counted(len(part), 'row')} as {name}"
        for name, part in zip(names, parts[1:], strict=True)
    ]
    notes.append(f"Held out {' and '.join(sizes)} from {train.source}, {how}.")
    return dict(zip(["train", *names], parts, strict=True))
