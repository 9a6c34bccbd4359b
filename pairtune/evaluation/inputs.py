"""The rows that `evaluate` and `compare` score, and the rows that the model learnt from."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pairtune.data.labels import label_key
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.read.reader import read_pairs
from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.models.spec import Spec
from pairtune.tasks import kind_of
from pairtune.utils.console import note, silence, warn
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

_COLUMNS = ("text_a_column", "text_b_column", "label_column", "query_column")

Record = dict[str, Any]


@dataclass(frozen=True)
class Inputs:
    scored: dict[str, Pairs]
    """Labelled rows: dev and test, or "file"."""
    train: Pairs | None
    """The run's own training rows if they can be found, or else the data set's."""


def read_inputs(
    data: Any, file: Any, options: Reading, spec: Spec, record: Record | None
) -> Inputs:
    if data is not None and file is not None:
        raise PairtuneError("Give --data_dir or --file, not both.")
    if file is not None:
        if isinstance(file, str | Path) and Path(file).is_dir():
            raise PairtuneError(f"{file} is a folder. Pass it as --data_dir, or name a file in it.")
        pairs = read_pairs(file, _for_other_data(file, options, spec, record, one_file=True))
        return Inputs(_labelled({"file": pairs}), training_rows(record))
    if record and (splits := _own_splits(data, options, record)):
        train = training_rows(record) if _given(options) else splits.train
        return Inputs(
            _labelled({"dev": splits.dev, "test": splits.test}), train and train.labelled()
        )
    if data is None:
        raise PairtuneError(
            "The checkpoint does not say where its data is. Name the pairs to score with "
            "--data_dir DIR or --file FILE."
        )
    options = _for_other_data(data, options, spec, record, one_file=False)
    splits = read_splits(data, options, kind=kind_of(spec.task), hold_out=False)
    held = {"dev": splits.dev, "test": splits.test}
    if splits.train and not any(pairs and pairs.labelled() for pairs in held.values()):
        note(f"There is no labelled dev or test split, so all of {splits.train.source} is scored.")
        return Inputs(_labelled({"file": splits.train}), training_rows(record))
    return Inputs(
        _labelled(held), training_rows(record) or (splits.train and splits.train.labelled())
    )


def training_rows(record: Record | None) -> Pairs | None:
    """The labelled rows that a run trained on, if they are still there and unchanged."""
    if not record or not record.get("data_dir"):
        return None
    splits = _try_reading(_source(record), record)
    if splits and splits.train and "train" not in _changed(splits, record):
        return splits.train.labelled()
    return None


def _own_splits(data: Any, options: Reading, record: Record) -> Splits | None:
    """The run's splits, read and cut as the run did; None if `data` is some other data."""
    home = record.get("data_dir")
    same_place = isinstance(data, str | Path) and home in (
        data,
        str(Path(data).expanduser().resolve()),
    )
    if data is None and home:
        if home != "sample" and not home.startswith("hf:") and not Path(home).exists():
            raise PairtuneError(
                f"The run trained on {home}, which is no longer there. Name the pairs to score "
                "with --data_dir DIR or --file FILE."
            )
        data = _source(record)
    elif not same_place:
        # The data may have been moved or copied, or be a DataFrame.
        found = None if data is None else _try_reading(data, record)
        if found is None or _changed(found, record):
            return None
    as_run = _as_run(options, record)
    if kept := {k: v for k, v in _given(as_run).items() if k not in _given(options)}:
        flags = (f"--{name}" + f" {value}" * (value is not True) for name, value in kept.items())
        note(f"Reading the data as the run did: {' '.join(flags)}.")
    splits = read_splits(data, as_run, kind=kind_of(record["task"]))
    if not _given(options) and (changed := _changed(splits, record)):
        warn(f"The data has changed since the run ({', '.join(changed)}), so scores may differ.")
    return splits


def _source(record: Record) -> str | None:
    return None if record["data_dir"] == "sample" else record["data_dir"]


def _given(options: Reading) -> dict[str, Any]:
    """The reading settings that are not at their defaults."""
    values = {name: (getattr(options, name), usual) for name, usual in asdict(Reading()).items()}
    return {name: value for name, (value, usual) in values.items() if value != usual}


def _as_run(options: Reading, record: Record) -> Reading:
    return narrow(Reading, record["config"] | _given(options))


def _try_reading(source: Any, record: Record) -> Splits | None:
    try:
        with silence():
            return read_splits(source, _as_run(Reading(), record), kind=kind_of(record["task"]))
    except PairtuneError:
        return None


def _changed(splits: Splits, record: Record) -> list[str]:
    now = {name: pairs.digest for name, pairs in splits.items()}
    return [name for name, then in record["data"].items() if now.get(name) != then["digest"]]


def _for_other_data(
    source: Any, options: Reading, spec: Spec, record: Record | None, one_file: bool
) -> Reading:
    """Of the run's reading settings, only those that cannot misread another file."""
    config = record["config"] if record else {}
    settings: dict[str, Any] = {"single_text": spec.single_text}
    if spec.task == "classification" and "-1" in map(label_key, spec.labels):
        settings["minus_one"] = "class"
    elif config.get("minus_one"):
        settings["minus_one"] = config["minus_one"]
    plain = narrow(Reading, settings | _given(options))
    names = {
        flag: config[flag]
        for flag in _COLUMNS
        if config.get(flag) and not config[flag].isdigit() and not getattr(options, flag)
    }

    def fits(columns: dict[str, Any]) -> bool:
        trial = replace(plain, **columns, max_rows=100)
        try:
            with silence():
                read_pairs(source, trial) if one_file else read_splits(
                    source, trial, hold_out=False
                )
        except PairtuneError:
            return False
        return True

    if names and not fits(names):
        names = {flag: name for flag, name in names.items() if fits({flag: name})}
    return replace(plain, **names)


def _labelled(named: dict[str, Pairs | None]) -> dict[str, Pairs]:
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
            note(f"{name}: {skipped:,} of {len(pairs):,} rows have no label, and are not scored.")
    return scored
