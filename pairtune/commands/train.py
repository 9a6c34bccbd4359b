"""`train`: from files to a finished run folder."""

import gc
import json
import platform
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import torch
import transformers

import pairtune
from pairtune.config import Config
from pairtune.data.findings import find
from pairtune.data.pairs import Splits
from pairtune.data.splits import read_splits
from pairtune.models.hardware import Hardware, choose_hardware
from pairtune.models.record import BEST, FORMAT_VERSION, RECORD, WEIGHTS
from pairtune.models.weights import is_whole
from pairtune.tasks import kind_of
from pairtune.tasks.base import choose_task
from pairtune.training import run_folder, sameness
from pairtune.training.checkpoints import remove_states
from pairtune.training.distributed import World, join_world
from pairtune.training.job import Job, prepare
from pairtune.training.results import publish, train_seed
from pairtune.training.run import Run
from pairtune.training.search import names_to_tune, require_optuna, search
from pairtune.training.seeds import train_seeds
from pairtune.training.tensorboard import require_tensorboard
from pairtune.utils.console import note, say, warn
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import to_json, write_json
from pairtune.utils.toml import with_file


def train(
    data_dir: Any = None,
    dev: Any = None,
    test: Any = None,
    *,
    train: Any = None,
    config: Config | str | PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Fine-tune a model, keep its best epoch on dev, and score test with it.

    The data is a folder, a file or "hf:OWNER/NAME"; or `train`, `dev` and `test`, each a
    DataFrame, a Dataset or a file. `settings` are Config's fields. They override `config`, which
    is a Config or a TOML file.
    """
    if isinstance(data_dir, Config):
        data_dir, config = None, data_dir
    if data_dir is not None and train is not None:
        raise PairtuneError("Pass the training data once: as the first argument, or as train=.")
    source = data_dir if train is None else train
    if dev is not None or test is not None:
        named = {"train": source, "dev": dev, "test": test}
        source = {name: each for name, each in named.items() if each is not None}
    config, source = settle(Config, source, config, settings)
    hardware = choose_hardware(config)
    try:
        with join_world(hardware) as world:
            return _train(config, source, hardware, world)
    finally:
        release(hardware)


def settle(kind: type[Config], source: Any, base: Any, settings: dict[str, Any]) -> tuple[Any, Any]:
    """The validated settings, and the data if it is in memory; a path goes to `data_dir`."""
    if base is None or isinstance(base, Config):
        start = kind(**asdict(base or Config()))
    elif isinstance(base, Mapping):
        start = kind(**base)
    else:
        start = with_file(kind(), Path(base))
    if isinstance(source, str | PathLike):
        settings, source = settings | {"data_dir": fspath(source)}, None
    elif source is not None:
        settings = settings | {"data_dir": None}
    return replace(start, **settings), source


def release(hardware: Hardware) -> None:
    """Give memory back, for a notebook that trains again."""
    gc.collect()
    if hardware.cuda:
        torch.cuda.empty_cache()


def _train(config: Config, data: Any, hardware: Hardware, world: World) -> Run:
    replace(config, seed=config.seed + config.seeds - 1)  # The last seed must be in range too.
    if config.tensorboard:
        require_tensorboard()
    if config.search:
        require_optuna()
    if hardware.cuda:
        torch.cuda.reset_peak_memory_stats()
    folder = world.lead(partial(run_folder.name_folder, config, _source(config, data)))
    with ExitStack() as held:
        world.lead(partial(held.enter_context, run_folder.claim(folder)))
        earlier = world.lead(partial(run_folder.earlier_record, folder, config))
        given = earlier["given"] if earlier else sameness.given_settings(config)
        config = sameness.inherit(config, earlier) if earlier else config
        splits = read_splits(
            config.data_dir if data is None else data, config, kind=kind_of(config.task)
        )
        _require_same_data(splits, earlier, world)
        if earlier and world.lead(partial(_is_complete, folder, earlier)):
            note(f"The run in {folder} is already complete.")
            return Run(folder, earlier)

        tuning = None
        if config.search:
            tuning = earlier["search"] if earlier else {"tuned": names_to_tune(config)}
        task = choose_task(config.task, splits)
        findings = find(splits, task.kind)
        for line in findings.short():
            note(line)
        job = prepare(replace(config, output_dir=str(folder)), splits, task, hardware, world)
        run = _new_record(job, _source(config, data))
        run.update(given=given, search=tuning)
        if earlier:
            sameness.require_same_model(earlier["model_digest"], run["model_digest"], config.model)
        world.lead(partial(_open_folder, job, folder, run, resuming=earlier is not None))
        try:
            return Run(folder, _carry_out(job, folder, run, findings.lines()))
        except KeyboardInterrupt:
            note(
                "Stopped. To go on, run the same command with "
                f"--resume --output_dir {shlex.quote(str(folder))}"
                + " in place of --overwrite"
                * config.overwrite
            )
            raise


def _carry_out(job: Job, folder: Path, run: dict[str, Any], findings: list[str]) -> dict[str, Any]:
    if run["search"] and "winner" not in run["search"]:
        config, tuning = search(job, folder, run["search"]["tuned"])
        job, run = replace(job, config=config), run | {"config": asdict(config), "search": tuning}
        job.world.lead(partial(write_json, folder / RECORD, run))
    if job.config.seeds == 1:
        outcome = train_seed(job, job.config, folder, run)
    else:
        outcome = train_seeds(job, folder, run, findings)
    record = job.world.lead(partial(publish, job, folder, outcome, findings))
    say(f"\n{outcome.assessment}\n")
    for line in outcome.assessment.warnings:
        warn(line)
    return json.loads(to_json(record))


def _require_same_data(splits: Splits, earlier: dict[str, Any] | None, world: World) -> None:
    described = sameness.describe_data(splits)
    if len(set(world.gather(tuple(split["digest"] for split in described.values())))) > 1:
        raise PairtuneError(
            "The machines of this job read different data. Give all the same files."
        )
    if earlier:
        sameness.require_same_data(earlier["data"], described)


def _is_complete(folder: Path, record: dict[str, Any]) -> bool:
    if record["status"] != "complete" or not is_whole(folder / BEST / WEIGHTS):
        return False
    remove_states(folder)
    return True


def _open_folder(job: Job, folder: Path, run: dict[str, Any], *, resuming: bool) -> None:
    """Only now, when nothing is left to refuse, is an earlier run replaced."""
    model = sum(tensor.nbytes for tensor in job.pretrained.tensors.values())
    state = 3 * job.engine.optimizer.master.nbytes
    # A file that is being replaced is there twice.
    run_folder.require_space(folder, model * (job.config.seeds + 1) + 2 * state)
    run_folder.tidy(folder, everything=not resuming)
    if not resuming:
        write_json(folder / RECORD, run)
    note(f"Run folder: {folder}")


def _source(config: Config, data: Any) -> str | None:
    """Where the data can be found again; None for data in memory."""
    if data is not None:
        return None
    if config.data_dir is None or str(config.data_dir).startswith("hf:"):
        return str(config.data_dir or "sample")
    return str(Path(config.data_dir).expanduser().resolve())


def _new_record(job: Job, source: str | None) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "config": asdict(job.config),
        "model_digest": job.pretrained.digest(),
        "task": job.task.name,
        "metric": job.config.metric,
        "labels": job.task.labels,
        "data_dir": source,
        "data": sameness.describe_data(job.splits),
        "versions": {
            "pairtune": pairtune.__version__,
            "python": platform.python_version(),
            "torch": torch.__version__,
            "transformers": transformers.__version__,
        },
        "engine": job.engine.describe(),
        "parameters": job.parameters(),
        "epochs": [],
        "best_epoch": None,
        "steps": 0,
        "dev": None,
        "test": None,
    }
