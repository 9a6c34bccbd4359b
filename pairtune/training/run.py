"""A run from its data to its finished folder."""

import platform
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import pairtune
from pairtune.config import Config
from pairtune.data.findings import find
from pairtune.data.pairs import Splits
from pairtune.data.repeats import pair_keys
from pairtune.data.splits import read_splits
from pairtune.models.devices import Hardware
from pairtune.models.format import WEIGHTS
from pairtune.models.weights import is_whole
from pairtune.runs import folder as run_folder
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.record import BEST, Record, Search, seed_folder
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.stored_data import count_seen, trained_keys
from pairtune.tasks import choose_task, kind_of, restore_task, tell_positive
from pairtune.training import few, resuming
from pairtune.training.distill import Lesson, teach
from pairtune.training.distributed import World
from pairtune.training.job import Job, prepare
from pairtune.training.keeper import Keeper, OnEpoch
from pairtune.training.language_model import is_lstm, learned_start
from pairtune.training.loop import fit
from pairtune.training.results import Results
from pairtune.training.search import names_to_tune, require_optuna, search
from pairtune.training.trackers import require_trackers
from pairtune.utils.console import say
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import collect_warnings, logger
from pairtune.utils.settings import in_force

_READER = 2
_FEWEST_DEV_ROWS = 20


def train_run(
    config: Config, data: Any, hardware: Hardware, world: World, on_epoch: OnEpoch | None = None
) -> tuple[Path, Record]:
    """`data` is the data if it is in memory, and else None."""
    _check(config)
    if hardware.cuda:
        torch.cuda.reset_peak_memory_stats()
    folder = world.lead(partial(run_folder.name_folder, config, _source(config, data)))
    with ExitStack() as held:
        warnings = held.enter_context(collect_warnings())
        world.lead(partial(held.enter_context, run_folder.claim(folder)))
        earlier = world.lead(partial(run_folder.earlier_record, folder, config))
        given = earlier.given if earlier else resuming.given_settings(config)
        config = resuming.inherit(config, earlier) if earlier else config
        held.enter_context(in_force(config))
        splits = read_splits(
            config.data_dir if data is None else data,
            config,
            kind=kind_of(given.get("task", "auto")),
            released=bool(earlier and earlier.released),
        )
        resuming.require_same_data(splits, earlier, world)
        if earlier and world.lead(partial(_is_complete, folder, earlier)):
            logger.info(f"The run in {folder} is already complete.")
            return folder, earlier
        world.lead(partial(run_folder.require_free_names, folder, config))

        config = replace(config, output_dir=str(folder), **_anchored_files(config))
        job, lesson, findings = _get_ready(config, splits, hardware, world, earlier, folder)
        keys = _row_keys(job, lesson)
        record = _new_record(job, config, _source(config, data), given, earlier, lesson)
        if world.lead(partial(_open_folder, job, folder, record, earlier, keys, lesson)):
            held.enter_context(_on(PairtuneError, f"--overwrite has removed the run in {folder}."))
        held.enter_context(_on(KeyboardInterrupt, _how_to_resume(folder, config)))

        if record.search and record.search.winner is None:
            plan, found = search(job, folder, record.search.tuned)
            job, record = replace(job, plan=plan), record.but(config=plan, search=found)
            world.lead(partial(record.write, folder))
        results, seeds = Results(job, folder, findings, warnings, keys), job.plan.seeds
        for seed in range(job.plan.seed, job.plan.seed + seeds):
            plan, place = replace(job.plan, seed=seed, seeds=1), folder
            if seeds > 1:
                say(f"Seed {seed} ({seed - job.plan.seed + 1} of {seeds})")
                place = seed_folder(folder, seed)
            with Keeper(job, plan, place, record, on_epoch) as keeper:
                fit(job, plan, keeper)
                keeper.load_best()
                outcome = results.score(keeper.record)  # The last save goes on meanwhile.
                keeper.report_test(outcome.outputs)
            results.add(outcome, place)
        return folder, results.conclude()


def _check(config: Config) -> None:
    replace(config, seed=config.seed + config.seeds - 1)  # The last seed must be in range too.
    if config.unlabelled is not None and not (config.teacher or config.resume or is_lstm(config)):
        raise PairtuneError(
            "--unlabelled needs --teacher, a trained run that can label the rows, or --model lstm."
        )
    if config.dropout is not None and config.dropout_scale is not None:
        raise PairtuneError("--dropout sets the rates and --dropout_scale scales them: give one.")
    if config.memory_tokens and config.freeze_layers:
        raise PairtuneError("--memory_tokens learns an embedding, which --freeze_layers freezes.")
    require_trackers(config)
    if config.search:
        require_optuna()


def _get_ready(
    config: Config,
    splits: Splits,
    hardware: Hardware,
    world: World,
    earlier: Record | None,
    folder: Path,
) -> tuple[Job, Lesson | None, list[str]]:
    if config.search and not earlier:
        names_to_tune(config)
    if earlier:
        tell_positive(task := restore_task(earlier.task, earlier.labels, earlier.positive_label))
    else:
        task = choose_task(config.task, splits, config.positive_label)
    findings = find(splits, task.kind)
    for line in findings.short():
        logger.info(line)
    lesson = None
    if config.teacher:
        task.require_rows("--teacher")
        lesson = teach(config, task, splits, world, earlier.teacher if earlier else None, folder)
    with learned_start(config, splits, hardware, world) as learned:
        start = earlier.start if earlier else None
        job = prepare(config, splits, task, hardware, world, start, lesson, learned)
    if earlier:
        resuming.require_same_model(earlier.model_digest, job.model_digest(), config.model)
    elif few.is_few(config, job):
        job = few.cross_validate(job)
    else:
        job = few.mend_head(config, job)
    rows = len(job.labelled["dev"])
    if rows < _FEWEST_DEV_ROWS and job.plan.epochs > 1 and not job.start.cross_validation:
        logger.warning(
            f"Dev has only {rows} rows, so the choice of the best epoch is largely chance."
        )
    return job, lesson, findings.lines()


def _row_keys(job: Job, lesson: Lesson | None) -> tuple[np.ndarray, np.ndarray]:
    """Of the pairs that the model will have trained on, and of those that are held out."""
    trained = [pair_keys(lesson.pairs if lesson else job.labelled["train"], either_order=True)]
    held = dict(job.splits.items()[1:])
    for flag, name in {"--model": job.plan.model, "--teacher": job.plan.teacher}.items():
        if name is None or not ((parent := Checkpoint.find(name)).record or _is_ours(parent.model)):
            continue
        if (keys := trained_keys(parent)) is None:
            logger.warning(
                f"The rows that {flag} {name} trained on are not at hand. If dev or test has any "
                "of them, its scores are too high."
            )
            continue
        trained.append(keys)
        for split, pairs in held.items():
            if seen := count_seen(keys, pairs):
                logger.warning(
                    f"{flag} {name} has trained on {seen:,} of the {len(pairs):,} rows of {split}, "
                    "so its scores are too high. Hold out rows that it has not seen."
                )
    kept_out = [pair_keys(pairs, either_order=True) for pairs in held.values()]
    return np.concatenate(trained), np.concatenate(kept_out)


def _is_ours(model: str) -> bool:
    config = Path(model, "config.json")
    return config.is_file() and b'"pairtune"' in config.read_bytes()


def _is_complete(folder: Path, record: Record) -> bool:
    if record.status != "complete" or not is_whole(folder / BEST / WEIGHTS):
        return False
    run_folder.remove_scaffolding(folder)
    return True


def _open_folder(
    job: Job,
    folder: Path,
    record: Record,
    earlier: Record | None,
    keys: tuple[np.ndarray, np.ndarray],
    lesson: Lesson | None,
) -> bool:
    """Only now, when nothing is left to refuse, is an earlier run removed. Says if one was."""
    model = sum(tensor.nbytes for tensor in job.pretrained.loaded_weights.values())
    state = 3 * job.engine.optimizer.master.nbytes
    # A file that is being replaced is there twice.
    run_folder.require_space(folder, model * (job.plan.seeds + 1) + 2 * state)
    removed = run_folder.tidy(folder, everything=earlier is None)
    if earlier is None:
        record.write(folder)
    RowKeys(*keys).write(folder)
    if lesson:
        lesson.write(folder)
    logger.info(f"Run folder: {folder}")
    return removed


@contextmanager
def _on(kind: type[BaseException], message: str) -> Iterator[None]:
    try:
        yield
    except kind:
        logger.info(message)
        raise


def _how_to_resume(folder: Path, config: Config) -> str:
    flags = f"--resume --output_dir {shlex.quote(str(folder))}"
    instead = " in place of --overwrite" * config.overwrite
    return f"Stopped. To go on, run the same command with {flags}{instead}"


def _source(config: Config, data: Any) -> str | None:
    """Where the data can be found again; None for data in memory."""
    if data is not None:
        return None
    if config.data_dir is None and config.train_file:
        return str(expand(config.train_file).resolve())
    if config.data_dir is None or str(config.data_dir).startswith("hf:"):
        return str(config.data_dir or "sample")
    return str(expand(config.data_dir).resolve())


def _anchored_files(config: Config) -> dict[str, Any]:
    """Files outside the data folder as absolute paths, which hold in any working directory."""
    paths = {flag: expand(file) for flag, file in config.files().items()}
    home = expand(config.data_dir) if config.data_dir else None
    return {
        flag: str(path.resolve())
        for flag, path in paths.items()
        if path.is_file() and not (flag.endswith("_file") and home and (home / path).is_file())
    }


def _new_record(
    job: Job,
    config: Config,
    source: str | None,
    given: dict[str, Any],
    earlier: Record | None,
    lesson: Lesson | None,
) -> Record:
    tuning = earlier.search if earlier else config.search and Search(tuned=names_to_tune(config))
    return Record(
        config=job.plan,
        given=given,
        model_digest=earlier.model_digest if earlier else job.model_digest(),
        task=job.task.name,
        metric=job.plan.metric,
        labels=job.task.labels,
        positive_label=job.task.positive,
        data_dir=source,
        data=resuming.describe_data(job.splits),
        reader=earlier.reader if earlier else _READER,
        versions={
            "pairtune": pairtune.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "transformers": transformers.__version__,
        },
        engine=job.engine.describe(),
        parameters=job.parameters(),
        start=job.start,
        search=tuning or None,
        teacher=lesson.teacher if lesson else None,
    )
