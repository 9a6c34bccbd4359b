"""What a run takes over from an earlier run that it starts from, or that teaches it."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from pairtune.config import Config, names_an_llm
from pairtune.data.labels import label_key
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.repeats import pair_keys
from pairtune.data.schema import Schema
from pairtune.models.model import Model
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.rows import StoredRows
from pairtune.runs.stored_data import count_seen, trained_keys
from pairtune.tasks.base import Task
from pairtune.tasks.checks import is_binary
from pairtune.utils.log import logger


def with_inherited_goal(config: Config, task: Task) -> Config:
    """The config with an earlier run's goal or threshold, unless it has its own."""
    if config.flag() or not task.head.picks_class:
        return config
    for flag, checkpoint in _earlier_runs(config):
        spec = Model(checkpoint.model).spec
        decision = spec.decision
        if decision.review and decision.review.min_accuracy:
            logger.info(
                f"Keeping --min_accuracy {decision.review.min_accuracy:g} from {flag} "
                f"{checkpoint.name}."
            )
            return replace(config, min_accuracy=decision.review.min_accuracy)
        if decision.threshold is None or not is_binary(task):
            continue
        if label_key(spec.as_task.positive or "") != label_key(task.positive or ""):
            logger.warning(
                f"{flag} {checkpoint.name} has a threshold for {spec.as_task.positive!r}, which is "
                "not this run's positive label, so it is not carried over."
            )
            continue
        name, value = "threshold", decision.threshold
        if decision.goal:
            name, value = f"min_{decision.goal[0]}", decision.goal[1]
        logger.info(
            f"Keeping --{name} {value:g} from {flag} {checkpoint.name}. To drop it: --threshold 0.5"
        )
        return replace(config, **{name: value})  # type: ignore[arg-type]
    return config


def inherited_context(config: Config, schema: Schema) -> str | None:
    """The --context_column of an earlier run, if none is given and the data has its columns."""
    if config.context_column is not None:
        return None
    for flag, checkpoint in _earlier_runs(config):
        reading = Model(checkpoint.model).spec.reading
        names = reading.context.names if reading and reading.context else []
        if names and {*names} <= {*schema.passed_over}:
            columns = ",".join(names)
            logger.info(
                f"Keeping --context_column {columns} from {flag} {checkpoint.name}. To drop it: "
                "--context_column none"
            )
            return columns
    return None


def earlier_run(config: Config) -> Checkpoint | None:
    """--model, if pairtune trained it."""
    return next((run for _, run in _earlier_runs(replace(config, teacher=None))), None)


def seen_by_base_model(config: Config, pairs: Pairs) -> np.ndarray:
    """A mask of the rows that --model has trained on, if it is an earlier run."""
    base = earlier_run(config)
    keys = trained_keys(base) if base else None
    if keys is None:
        return np.zeros(len(pairs), bool)
    return np.isin(pair_keys(pairs, either_order=True), keys)


def row_keys(config: Config, trained_on: Pairs, splits: Splits) -> RowKeys:
    """The keys of all that the model will have learnt from, and of the rows that are held out.

    It warns where an earlier run has trained on those.
    """
    held_out = {name: pairs for name, pairs in splits.items() if name != "train"}
    trained = [pair_keys(trained_on, either_order=True)]
    for flag, checkpoint in _earlier_runs(config):
        keys = trained_keys(checkpoint)
        if keys is None:
            logger.warning(
                f"The rows that {flag} {checkpoint.name} trained on are not at hand. If dev or "
                "test has any of them, its scores are too high."
            )
            continue
        trained.append(keys)
        for split, pairs in held_out.items():
            if seen := count_seen(keys, pairs):
                logger.warning(
                    f"{flag} {checkpoint.name} has trained on {seen:,} of the {len(pairs):,} rows "
                    f"of {split}, so its scores are too high. Hold out rows that it has not seen."
                )
    kept_out = [pair_keys(pairs, either_order=True) for pairs in held_out.values()]
    rows = StoredRows.of(splits, config)
    return RowKeys(np.concatenate(trained), np.concatenate([trained[0][:0], *kept_out]), rows)


def _earlier_runs(config: Config) -> Iterator[tuple[str, Checkpoint]]:
    """Those of --model and --teacher that pairtune trained, each with its flag."""
    for flag, name in {"--model": config.model, "--teacher": config.teacher}.items():
        if name is None or names_an_llm(name):
            continue
        checkpoint = Checkpoint.find(name)
        settings = Path(checkpoint.model, "config.json")
        if checkpoint.record or (settings.is_file() and b'"pairtune"' in settings.read_bytes()):
            yield flag, checkpoint
