"""`suspects`: training rows whose labels a model that never saw them disputes."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from pairtune._commands import Suspects
from pairtune.commands.train import release, settle
from pairtune.config import Config
from pairtune.data.splits import read_splits
from pairtune.data.writers import check_output, open_writer
from pairtune.models.hardware import choose_hardware
from pairtune.tasks import kind_of
from pairtune.tasks.base import choose_task
from pairtune.training.distributed import join_world
from pairtune.training.job import Job, prepare
from pairtune.training.loop import Diverged, History, Schedule, train_epoch
from pairtune.utils.console import note
from pairtune.utils.errors import PairtuneError
from pairtune.utils.result import Result
from pairtune.utils.wording import printable


class SuspectRows(Result):
    def __init__(self, rows: list[dict[str, Any]], source: str, unit: str, top: int) -> None:
        self.rows = rows
        """Most suspect first. Each has line, label, prediction, doubt, text_a and text_b."""
        self._source, self._unit, self._top = source, unit, top

    def to_dict(self) -> dict[str, Any]:
        return {"source": self._source, "rows": self.rows}

    def __str__(self) -> str:
        shown = self.rows[: self._top]
        lines = [f"The {len(shown)} most suspect of {len(self.rows):,} rows in {self._source}:"]
        for row in shown:
            guess = row["prediction"]
            lines += [
                f"\n{self._unit} {row['line']}: labelled {printable(row['label'])}, but the model "
                f"says {printable(guess) if isinstance(guess, str) else f'{guess:.3g}'} "
                f"(doubt {row['doubt']:.2f})",
                *(f"  {printable(row[key][:200])}" for key in ("text_a", "text_b") if row[key]),
            ]
        return "\n".join(
            [*lines, "\nA disputed label may be right. Read each row before you edit."]
        )


def suspects(
    data_dir: Any = None, *, config: Config | str | PathLike[str] | None = None, **settings: Any
) -> SuspectRows:
    """Rank the training rows by how strongly out-of-fold predictions dispute their labels."""
    options, data = settle(Suspects, data_dir, config, settings)
    if options.seeds > 1 or options.search or options.resume:
        raise PairtuneError("suspects saves no run, so it takes no --seeds, --search or --resume.")
    if options.output is not None:
        check_output(Path(options.output), overwrite=options.overwrite, source=options.data_dir)
    source = options.data_dir if data is None else data
    splits = read_splits(source, options, kind=kind_of(options.task), hold_out=False)
    if splits.train is None:
        raise PairtuneError(f"{options.data_dir} has no train file. Name the file to look at.")
    splits = replace(splits, dev=None, test=None)
    task, hardware = choose_task(options.task, splits), choose_hardware(options)
    try:
        with join_world(hardware) as world:
            job = prepare(options, splits, task, hardware, world)
            rows = _ranked(job, _out_of_fold(job, options.folds))
            pairs = job.labelled["train"]
            del job
    finally:
        release(hardware)
    if options.output is not None and world.leads:
        with open_writer(Path(options.output), list(rows[0])) as writer:
            writer.write([list(row.values()) for row in rows])
        note(f"All {len(rows):,} rows are in {options.output}, most suspect first.")
    return SuspectRows(rows, pairs.source, pairs.unit, options.top)


def _out_of_fold(job: Job, folds: int) -> np.ndarray:
    pairs = job.labelled["train"]
    # A query's rows stay together, and so do copies of a pair, which would vouch for each other.
    if job.task.name == "ranking":
        groups = pairs.groups
    else:
        numbers: dict[frozenset[str], int] = {}
        texts = zip(pairs.text_a, pairs.text_b or pairs.text_a, strict=True)
        groups = np.array([numbers.setdefault(frozenset(each), len(numbers)) for each in texts])
    if groups.max() + 1 < folds:
        raise PairtuneError(f"{pairs.source} has too few distinct rows for --folds {folds}.")
    fold_of = np.random.default_rng(job.config.seed).permutation(groups.max() + 1)[groups] % folds

    outputs = np.empty((len(pairs), job.task.outputs), np.float32)
    for fold in range(folds):
        note(f"Fold {fold + 1} of {folds}")
        examples = replace(job.examples, rows=np.flatnonzero(fold_of != fold))
        schedule, history = Schedule.of(job.config, len(examples.rows)), History()
        job.start(job.config)
        for _ in range(schedule.epochs):
            for _ in train_epoch(job.engine, examples, schedule, history):
                pass
            history.epochs.append({})
        unseen = np.flatnonzero(fold_of == fold)
        outputs[unseen] = job.predict("train", unseen)
    if not np.isfinite(outputs).all():
        raise Diverged("a model's outputs were not finite")
    return outputs


def _ranked(job: Job, outputs: np.ndarray) -> list[dict[str, Any]]:
    """Doubt is the chance that the label is wrong; for scores, the error in standard deviations."""
    pairs, task = job.labelled["train"], job.task
    targets, chances = task.targets(pairs), task.probabilities(outputs)
    if task.name == "classification":
        doubts = 1 - chances[np.arange(len(pairs)), targets.astype(int)]
    elif task.name == "ranking":
        doubts = np.abs(chances[:, 0] - targets)
    else:
        doubts = np.abs(outputs[:, 0] - targets) / job.scale[1]
    predictions = task.predictions(outputs)
    return [
        {
            "line": int(pairs.lines[row]),
            "label": pairs.labels[row],
            "prediction": predictions[row],
            "doubt": float(doubts[row]),
            "text_a": pairs.text_a[row],
            "text_b": pairs.text_b and pairs.text_b[row],
        }
        for row in np.argsort(-doubts, kind="stable")
    ]
