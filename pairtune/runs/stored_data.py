"""The rows that a checkpoint is scored on, and the rows that it learnt from."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pairtune import compat
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.read import read_pairs
from pairtune.data.repeats import pair_keys
from pairtune.data.settings import ONE_FILE_FLAGS, SPLIT_FLAGS, Reading
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.record import Record
from pairtune.runs.row_keys import RowKeys
from pairtune.splits.loading import read_splits
from pairtune.splits.splitter import Splitter
from pairtune.tasks import kind_of
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import narrow

_NAME_THE_PAIRS = "Name the pairs to score with --data_dir DIR or --file FILE."


@dataclass(frozen=True)
class Inputs:
    """The rows for an evaluation."""

    scored: dict[str, Pairs]
    """Labelled rows: dev and test, or "file"."""
    train: Pairs | None
    """The run's own training rows if they can be found, or else the data set's."""


def read_inputs(data: Any, file: Any, options: Reading, spec: Spec, located: Checkpoint) -> Inputs:
    """The rows to score a model on: a `file`, a data set's dev and test, or else its run's own."""
    if data is not None and file is not None:
        raise PairtuneError("Give --data_dir or --file, not both.")
    if file is not None:
        if isinstance(file, str | Path) and expand(file).is_dir():
            raise PairtuneError(f"{file} is a folder. Pass it as --data_dir, or name a file in it.")
        if spec.as_task.kind.by_query and not isinstance(file, Pairs):  # It may need a search.
            pairs = _read_uncut({"test": file}, options, spec).items()[0][1]
        else:
            pairs = read_pairs(file, options, schema=spec.reading)
        return Inputs(_labelled({"file": pairs}), training_rows(located))
    splits = _splits_of_run(data, options, located)
    if splits:
        train = training_rows(located) if options.given() else splits.train
        held = {"dev": splits.dev, "test": splits.test}
        return Inputs(_labelled(held), train and train.labelled())
    if data is None and not (options.dev_file or options.test_file or options.train_file):
        raise PairtuneError(f"The checkpoint does not say where its data is. {_NAME_THE_PAIRS}")
    splits = _read_uncut(data, options, spec)
    held = {"dev": splits.dev, "test": splits.test}
    if splits.train and not any(pairs and pairs.labelled() for pairs in held.values()):
        logger.info(
            f"There is no labelled dev or test split, so all of {splits.train.source} is scored."
        )
        return Inputs(_labelled({"file": splits.train}), training_rows(located))
    train = training_rows(located) or (splits.train and splits.train.labelled())
    return Inputs(_labelled(held), train)


def same_rows(
    pairs: Pairs, data: Any, file: Any, options: Reading, spec: Spec, located: Checkpoint
) -> Pairs:
    """`pairs`, which `read_inputs` gave for `located`, as the model of `spec` reads them."""
    if file is not None:
        found = [read_pairs(file, options, schema=spec.reading)]
    else:
        given, record = options.given(), located.record
        if record and (data is None or _is_data_of_run(data, options, located)):
            # How the files are found and parsed is the run's, but not the choice of columns.
            theirs = record.config.given()
            given = {k: v for k, v in theirs.items() if not _chooses_cells(k)} | given
            data = record.source if data is None else data
        splits = _read_uncut(data, narrow(Reading, given | {"max_rows": None}), spec)
        found = [each for _, each in splits.items() if each.source == pairs.source]
    parts = [part for each in found if (part := _on_lines(each, pairs.lines))]
    if not parts or not np.array_equal(join(parts).lines, pairs.lines):
        raise PairtuneError(
            f"The checkpoints read different rows from {pairs.source}. Name the same columns for "
            "all with --text_a_column and --text_b_column, or give a --file of plain pairs."
        )
    return join(parts)


def own_splits(located: Checkpoint, data: Any = None, *, or_home: bool = True) -> Splits | None:
    """The run's splits, read and cut as the run did; None unless they are all unchanged.

    They are looked for in `data`. If that is None, or with `or_home` if it is other data, they are
    looked for where the run found them.
    """
    record, places = located.record, [] if data is None else [data]
    assert record
    if record.data_dir and (data is None or or_home):
        places.append(record.source)
    for place in places:
        splits = _try_reading(place, located)
        if splits and not _changed(splits, record):
            return splits
    return None


def training_rows(located: Checkpoint) -> Pairs | None:
    """The labelled rows that a run trained on, if they are still there and unchanged."""
    record, splits = located.record, splits_as_they_are(located)
    if record and splits and splits.train and "train" not in _changed(splits, record):
        return splits.train.labelled()
    return None


def splits_as_they_are(located: Checkpoint) -> Splits | None:
    """What is now in the place of a run's data, read and cut as the run did. It may differ."""
    record = located.record
    return _try_reading(record.source, located) if record and record.data_dir else None


def trained_keys(located: Checkpoint) -> np.ndarray | None:
    """The `pair_keys` of all that a run has trained on; None if that cannot be known."""
    if keys := located.row_keys():
        return keys.trained
    train = training_rows(located)
    return None if train is None else pair_keys(train, either_order=True)


def known_keys(located: Checkpoint) -> np.ndarray | None:
    """The `pair_keys` of every split of a run's data, as it was then and as it is now."""
    stored = located.row_keys()
    keys = [stored.trained, stored.held_out] if stored else []
    if splits := splits_as_they_are(located):
        keys += [pair_keys(pairs.labelled(), either_order=True) for _, pairs in splits.items()]
    return np.concatenate(keys) if keys else None


def count_seen(keys: np.ndarray, pairs: Pairs) -> int:
    """How many of the pairs have one of these `pair_keys`."""
    return int(np.isin(pair_keys(pairs, either_order=True), keys).sum())


def _on_lines(pairs: Pairs, lines: np.ndarray) -> Pairs:
    return pairs.take(np.flatnonzero(np.isin(pairs.lines, lines)))


def _chooses_cells(flag: str) -> bool:
    """Whether a flag says what is taken from each row, and not which rows there are."""
    column = flag.endswith("_column") and flag != "split_column"
    return column or flag in ("single_text", "pair_separator", "minus_one")


def _read_uncut(data: Any, options: Reading, spec: Spec) -> Splits:
    kind = spec.as_task.kind
    return read_splits(data, options, kind=kind, hold_out=False, schema=spec.reading)


def _splits_of_run(data: Any, options: Reading, located: Checkpoint) -> Splits | None:
    """The run's splits, read and cut as the run did; None if `data` is some other data."""
    record = located.record
    if record is None:
        return None
    if data is None and (home := record.data_dir):
        if home != "sample" and not home.startswith("hf:") and not Path(home).exists():
            raise PairtuneError(
                f"The run trained on {home}, which is no longer there. {_NAME_THE_PAIRS}"
            )
        data = record.source
    elif data is None or not _is_data_of_run(data, options, located):
        return None
    flags = [
        f"--{name}" if value is True else f"--{name} {value}"
        for name, value in record.config.given().items()
        if name not in options.given()
    ]
    if flags:
        logger.info(f"Reading the data as the run did: {' '.join(flags)}.")
    splits = read_as_run(data, options, record, located.row_keys())
    changed = _changed(splits, record)
    if changed and not options.given():
        logger.warning(
            f"The data has changed since the run ({', '.join(changed)}), so scores may differ."
        )
    return splits


def _is_data_of_run(data: Any, options: Reading, located: Checkpoint) -> bool:
    """Whether `data` names the run's place, or has its very rows: moved, copied or in memory."""
    record = located.record
    assert record
    if isinstance(data, str | Path) and record.data_dir in (data, str(expand(data).resolve())):
        return True
    files = [file for flag in SPLIT_FLAGS for file in record.config.file_list(flag)]
    if any(Path(file).is_absolute() for file in files):
        return False  # Those files would be found beside any data.
    # A corpus or a table of records may have moved along with the data.
    moved = {flag: file for flag, file in options.files().items() if flag in ONE_FILE_FLAGS}
    found = _try_reading(data, located) or (moved and _try_reading(data, located, **moved))
    return isinstance(found, Splits) and not _changed(found, record)


def read_as_run(source: Any, options: Reading, record: Record, keys: RowKeys | None) -> Splits:
    """`source` with the rows of the run that stored `keys`. `options` override the run's flags."""
    flags = narrow(Reading, record.config.given() | options.given())
    kind, schema = kind_of(record.given.get("task", "auto")), record.data_schema
    if flags.demo != record.config.demo:
        schema = schema.but(files={})
    schema = compat.with_names_in_folder(schema, source, flags)
    # A run without a dev split was cross-validated, and trained on all its rows.
    few_rows = 0 if "dev" in record.data else sys.maxsize
    if record.reader:
        splitter = compat.splitter_of(record.reader)
    else:  # If the keys are lost, today's rules may still give the same rows. The digests tell.
        splitter = keys.rows if keys else Splitter()
    splits = read_splits(
        source, flags, kind=kind, replay=schema, few_rows=few_rows, splitter=splitter
    )
    return splits.as_model_labelled() if record.scores_agreement else splits


def _try_reading(source: Any, located: Checkpoint, **flags: Any) -> Splits | None:
    """Quietly read `source` as the run did; None if that fails."""
    assert located.record
    try:
        with quiet():
            return read_as_run(source, Reading(**flags), located.record, located.row_keys())
    except PairtuneError:
        return None


def _changed(splits: Splits, record: Record) -> list[str]:
    """The run's splits whose rows are not these."""
    now = {name: pairs.digest for name, pairs in splits.items()}
    return [name for name, then in record.data.items() if now.get(name) != then.digest]


def _labelled(named: dict[str, Pairs | None]) -> dict[str, Pairs]:
    """The labelled rows of each split that has any."""
    present = {name: pairs for name, pairs in named.items() if pairs is not None}
    scored = {name: kept for name, pairs in present.items() if (kept := pairs.labelled())}
    if not scored:
        sources = " or ".join(pairs.source for pairs in present.values()) or "the data"
        raise PairtuneError(
            f"There are no labels in {sources}, so there is nothing to score. Name their column "
            "with --label_column, or use `pairtune predict` to label the rows."
        )
    for name, pairs in present.items():
        if skipped := len(pairs) - len(scored.get(name, ())):
            logger.info(
                f"{name}: {skipped:,} of {len(pairs):,} rows have no label, and are not scored."
            )
    return scored
