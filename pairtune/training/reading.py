"""Reading a new run's data, and noting where it can be found again."""

import sys
from dataclasses import replace
from typing import Any

from pairtune.config import Config
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.pairs import Splits
from pairtune.data.schema import Schema
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of
from pairtune.training.teaching.lesson import TrustedSplitter
from pairtune.training.teaching.teachers import has_model_teacher
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import quiet


def _require_training_data(source: Any, config: Config) -> None:
    """The sample is only for a command that names no data at all."""
    if source is not None or config.train_file:
        return
    if has_model_teacher(config) and not config.unlabelled:
        raise PairtuneError("Name the pairs that --teacher is to label with --unlabelled pool.csv.")
    named = {**config.files(), "unlabelled": config.unlabelled}
    flags = [f"--{flag}" for flag, file in named.items() if file not in (None, "none")]
    if flags:
        raise PairtuneError(
            f"There are no labelled rows to train on, only {' and '.join(flags)}. Name them with "
            "--data_dir or --train_file."
        )


def is_pool_alone(config: Config, data: Any) -> bool:
    """Whether a teacher's labels on --unlabelled are all the data."""
    flags = (config.data_dir, config.train_file, config.dev_file, config.test_file)
    has_other = data is not None or any(flag not in (None, "none") for flag in flags)
    return has_model_teacher(config) and config.unlabelled is not None and not has_other


def read_data(source: Any, config: Config) -> Splits:
    """The splits of a new run. With --folds, no rows are held out."""
    _require_training_data(source, config)
    has_pool = has_model_teacher(config)
    few_rows = FEW_ROWS if config.leaves_few_rows_open and not has_pool else 0
    return read_splits(
        source,
        config,
        kind=kind_of(config.task),
        schema=Schema(context_on_both=config.symmetric),
        few_rows=sys.maxsize if config.folds else few_rows,
        splitter=TrustedSplitter() if has_pool else None,
    )


def with_context(context: str, source: Any, config: Config) -> tuple[Config, Splits]:
    """The settings with this --context_column, and the data read again under them."""
    config = replace(config, context_column=context)
    with quiet():  # The first reading has said all else.
        return config, read_data(source, config)


def source_of(config: Config, data: Any) -> str | None:
    """Where the data can be found again; None for data in memory."""
    if data is not None:
        return None
    if config.unlabelled and is_pool_alone(config, data):
        return str(expand(config.unlabelled).resolve())
    if config.data_dir is None and config.train_file:
        return str(expand(config.file_list("train_file")[0]).resolve())
    if config.data_dir is None or str(config.data_dir).startswith("hf:"):
        return str(config.data_dir or "sample")
    return str(expand(config.data_dir).resolve())


def absolute_files(config: Config) -> dict[str, Any]:
    """Files outside the data folder as absolute paths, which hold in any working directory."""
    return config.with_absolute_files(expand(config.data_dir) if config.data_dir else None)
