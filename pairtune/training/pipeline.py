"""What `train` does, in order: from the user's data to a finished run folder."""

import platform
import sys
from contextlib import ExitStack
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
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.pairs import Splits
from pairtune.data.schema import Schema
from pairtune.models.devices import Hardware
from pairtune.models.format import WEIGHTS
from pairtune.models.weights import is_whole
from pairtune.runs import cleanup
from pairtune.runs.folder import claim, name_folder, record_to_resume, require_free_names
from pairtune.runs.layout import BEST
from pairtune.runs.record import Record, Search
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.run import Run
from pairtune.runs.stored_data import read_as_run
from pairtune.splits.loading import read_splits
from pairtune.tasks import choose_task, kind_of, restore_task
from pairtune.tasks.base import Task
from pairtune.training import inheritance, resuming
from pairtune.training.auto import few_shot
from pairtune.training.auto.budget import TimeBudget
from pairtune.training.auto.context import choose_context, context_candidates
from pairtune.training.auto.pacing import fill_the_time
from pairtune.training.auto.search import names_to_tune, require_optuna, search
from pairtune.training.callbacks import OnEpoch
from pairtune.training.distillation import Distillation
from pairtune.training.distributed import World
from pairtune.training.folds import deal_folds
from pairtune.training.prepare import choose_base_model, choose_in_time, prepare_trainer
from pairtune.training.publishing import publish_run
from pairtune.training.retraining import Retraining
from pairtune.training.scoring import kept_base_model_outputs, rival_outputs
from pairtune.training.seeds import SeedTraining
from pairtune.training.stopping import explaining_stops
from pairtune.training.teaching.lesson import Lesson, TrustedSplitter
from pairtune.training.teaching.pool import has_rare_class, pool_as_data
from pairtune.training.teaching.teachers import has_model_teacher, open_teacher
from pairtune.training.trackers import require_trackers
from pairtune.training.trainer import Trainer
from pairtune.training.variants import check_variants, is_pretrained
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import collect_warnings, logger, quiet
from pairtune.utils.settings import in_force

_FEWEST_DEV_ROWS = 20


def train_run(
    config: Config,
    data: Any,
    hardware: Hardware,
    world: World,
    *,
    began: float,
    on_epoch: OnEpoch | None,
) -> Run:
    """Start or resume a run, and finish it.

    `data` is the data if it is in memory, else None. --minutes counts from `began`.
    """
    _refuse_contradictions(config)
    if hardware.cuda:
        torch.cuda.reset_peak_memory_stats()
    folder = world.lead(partial(name_folder, config, _source(config, data)))
    with ExitStack() as stack:
        warnings = stack.enter_context(collect_warnings())
        world.lead(partial(stack.enter_context, claim(folder)))

        # Read the data. A run that is being resumed gets its own rows again.
        earlier = world.lead(partial(record_to_resume, folder, config))
        given = earlier.given if earlier else resuming.given_settings(config)
        if earlier:
            config = resuming.inherit(config, earlier)
        stack.enter_context(in_force(config))
        source = config.data_dir if data is None else data
        teacher = earlier.teacher if earlier and earlier.teaching else None
        labeller = open_teacher(config) if not earlier and has_model_teacher(config) else None
        if earlier:
            splits = read_as_run(source, config, earlier, world.lead(partial(RowKeys.read, folder)))
        elif labeller and _is_pool_alone(config, data):
            splits, teacher = pool_as_data(config, labeller, world)
        else:
            _require_training_data(source, config)
            splits = _read_data(source, config)
        resuming.require_same_data(splits, earlier, world)
        if earlier and world.lead(partial(_is_complete, folder, earlier)):
            logger.info(f"The run in {folder} is already complete.")
            return Run(folder, earlier)
        world.lead(partial(require_free_names, folder, config))
        config = replace(config, output_dir=str(folder), **_absolute_files(config))

        # Get the model ready. Nothing in the folder changes until all of this has passed.
        may_reread = earlier is None and teacher is None
        if may_reread and (context := inheritance.inherited_context(config, splits.schema)):
            config, splits = _with_context(context, source, config)
        retraining = _retraining(config, splits, earlier, world)
        task = _choose_task(config, retraining.splits if retraining else splits, earlier)
        budget = TimeBudget(config.minutes, began) if config.minutes and not earlier else None
        base_model, timed = None, earlier.timed if earlier else {}
        if earlier is None and retraining is None and labeller is None:
            context, base_model = _choose_context(config, splits, task, hardware, world, budget)
            if context:
                config, splits = _with_context(context, source, config)
            if context and budget:
                timed = {"context_column": context}
        mixed = retraining.splits if retraining else splits
        folds = deal_folds(config, task, splits)
        findings = find(splits, task.kind)
        for line in findings.short():
            logger.info(line)
        if earlier is None:
            config = inheritance.with_inherited_goal(config, task)
        distillation = lesson = None
        choose = partial(_choose_student, config, task, hardware, world, budget)
        if labeller and teacher is None:
            lesson = Lesson.begin(config, labeller, task, mixed, choose, hardware, world)
        elif labeller:
            base_model = choose(mixed)
        elif earlier and teacher and not earlier.scores_agreement:
            lesson = Lesson.resume(config, task, mixed, teacher, folder, world)
        elif config.teacher and teacher is None:
            distillation = Distillation.of(config, task, mixed, world, earlier, folder)
        if lesson:
            mixed, base_model = lesson.splits, lesson.base_model
        taught_by = lesson or distillation
        start = earlier.start if earlier else None
        trainer = prepare_trainer(
            config,
            mixed,
            task,
            hardware,
            world,
            base_model=base_model,
            resumed=start,
            distillation=distillation,
            keeps_order=retraining is not None,
        )
        if retraining:
            trainer = trainer.but(anchor=retraining.anchor(task))
        if lesson or (teacher and has_rare_class(task, splits)):
            shifting = trainer.start.model_copy(update={"matches_dev_shares": True})
            trainer = trainer.but(start=shifting)
        digest = trainer.model.digest()
        if earlier:
            resuming.require_same_model(earlier.model_digest, digest, config.model)
        out_of_fold = deadline = None
        if budget:
            few = not (teacher or lesson) and few_shot.applies(config, trainer)
            chosen, deadline = fill_the_time(budget, config, trainer, splits, cross_validates=few)
            config, timed = replace(config, **chosen), timed | chosen
            trainer = trainer.but(plan=replace(trainer.plan, **chosen))
        if not (teacher or lesson):  # Folds of a pool would be judged by its teacher's labels.
            trainer, out_of_fold = _cross_validate_if_few(
                config, trainer, retraining, resumed=earlier is not None
            )
        trained_on = distillation.pairs if distillation else trainer.data.labelled["train"]
        keys = inheritance.row_keys(trainer.plan, trained_on, splits)
        if retraining:
            keys = replace(keys, held_out=np.append(keys.held_out, retraining.held_out))

        # Open the folder.
        record = Record(
            **_describe(trainer),
            given=given,
            model_digest=digest,
            data_dir=_source(config, data),
            data=resuming.describe_data(splits),
            findings=findings.lines(),
            data_schema=splits.schema,
            search=_search_so_far(config, earlier),
            timed=timed,
            teacher=taught_by.teacher if taught_by else teacher,
            retrained=retraining.describe() if retraining else None,
        )
        run, needed = Run(folder, record), _bytes_needed(trainer)
        removed = world.lead(partial(run.begin, keys, resumed=bool(earlier), needed_bytes=needed))
        stack.enter_context(explaining_stops(folder, config, hardware, world, removed=removed))
        if taught_by:
            world.lead(partial(run.save_teacher_outputs, taught_by.arrays()))

        # Train.
        if record.search and record.search.winner is None:
            trainer = search(trainer, run)
        own_folds = retraining.for_own_rows(out_of_fold) if retraining else out_of_fold
        training = SeedTraining(trainer, splits, own_folds, on_epoch, folds, deadline)
        outputs = training.train(run, warnings)

        # Publish the results, beside those of the models that this one should beat.
        known = world.lead(partial(kept_base_model_outputs, run, trainer, splits, outputs))
        rivals = rival_outputs(
            trainer, out_of_fold, taught_by.held_out_outputs if taught_by else {}, known
        )
        if retraining:
            world.lead(partial(retraining.measure, run, task, out_of_fold))
        return world.lead(partial(publish_run, run, splits, outputs, rivals, warnings))


def _refuse_contradictions(config: Config) -> None:
    """Refuse settings that cannot work together, or that need a missing package."""
    replace(config, seed=config.seed + config.seeds - 1)  # The last seed must be in range too.
    check_variants(config)
    if config.dropout is not None and config.dropout_scale is not None:
        raise PairtuneError("--dropout sets the rates and --dropout_scale scales them: give one.")
    if config.minutes and config.search:
        raise PairtuneError("--minutes and --search each say how to spend time. Give only one.")
    require_trackers(config)
    if config.search:
        require_optuna()
        if not config.resume:
            names_to_tune(config)


def _require_training_data(source: Any, config: Config) -> None:
    """The sample is only for a command that names no data at all."""
    if (
        source is None
        and not config.unlabelled
        and not config.train_file
        and has_model_teacher(config)
    ):
        raise PairtuneError("Name the pairs that --teacher is to label with --unlabelled pool.csv.")
    named = {**config.files(), "unlabelled": config.unlabelled}
    flags = [f"--{flag}" for flag, file in named.items() if file not in (None, "none")]
    if source is None and flags and not config.train_file:
        raise PairtuneError(
            f"There are no labelled rows to train on, only {' and '.join(flags)}. Name them with "
            "--data_dir or --train_file."
        )


def _is_pool_alone(config: Config, data: Any) -> bool:
    """Whether a teacher's labels on --unlabelled are all the data."""
    flags = (config.data_dir, config.train_file, config.dev_file, config.test_file)
    has_other = data is not None or any(flag not in (None, "none") for flag in flags)
    return has_model_teacher(config) and config.unlabelled is not None and not has_other


def _read_data(source: Any, config: Config) -> Splits:
    """The splits of a new run. With --folds, no rows are held out."""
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


def _with_context(context: str, source: Any, config: Config) -> tuple[Config, Splits]:
    """The settings with this --context_column, and the data read again under them."""
    config = replace(config, context_column=context)
    with quiet():  # The first reading has said all else.
        return config, _read_data(source, config)


def _retraining(
    config: Config, splits: Splits, earlier: Record | None, world: World
) -> Retraining | None:
    """How the run goes on from --model, if that is a run. One that resumes does as it began."""
    if earlier and not earlier.retrained:
        return None
    retraining = Retraining.of(config, splits)
    if len(set(world.gather(retraining and retraining.train.digest))) > 1:
        raise PairtuneError(
            f"The machines of this job find different data for --model {config.model}. Give all "
            "the same files."
        )
    if earlier and earlier.retrained:
        found = retraining.describe() if retraining else None
        resuming.require_same_earlier_rows(earlier.retrained, found)
    return retraining


def _choose_context(
    config: Config,
    splits: Splits,
    task: Task,
    hardware: Hardware,
    world: World,
    budget: TimeBudget | None,
) -> tuple[str | None, str | None]:
    """The --context_column, if it was left open; and the base model, if that has been chosen."""
    columns = context_candidates(config, task, splits) if is_pretrained(config) else {}
    base_model, may_try = None, True
    if budget:
        base_model, may_try = choose_in_time(budget, config, splits, task, hardware, world)
    if not columns:
        return None, base_model
    if not may_try:
        names = " or ".join(map(repr, columns))
        logger.info(f"Context: there is no time to try {names}. To read it: --context_column")
        return "none", base_model
    base_model = base_model or choose_base_model(config, splits, task, hardware, world)
    choose = partial(choose_context, columns, base_model, task, splits, hardware)
    return world.lead(choose), base_model


def _choose_student(
    config: Config,
    task: Task,
    hardware: Hardware,
    world: World,
    budget: TimeBudget | None,
    splits: Splits,
) -> str:
    """The base model for splits that an LLM has labelled, within --minutes if that is given."""
    if budget:
        return choose_in_time(budget, config, splits, task, hardware, world)[0]
    return choose_base_model(config, splits, task, hardware, world)


def _choose_task(config: Config, splits: Splits, earlier: Record | None) -> Task:
    if earlier is None:
        return choose_task(config.task, splits, config.positive_label)
    task = restore_task(earlier.task, earlier.labels, earlier.positive_label)
    task.tell_positive()
    return task


def _cross_validate_if_few(
    config: Config, trainer: Trainer, retraining: Retraining | None, *, resumed: bool
) -> tuple[Trainer, few_shot.OutOfFold | None]:
    """The trainer with its head's start settled, and with few labels the out-of-fold outputs."""
    if resumed and trainer.start.cross_validation:
        return trainer, few_shot.repeat_cross_validation(trainer)
    if not resumed and few_shot.applies(config, trainer):
        return few_shot.choose_how_to_train(trainer, may_refit=not retraining or retraining.has_all)
    if not (resumed or retraining):
        trainer = few_shot.refit_misleading_head(config, trainer)
    rows = len(trainer.data.labelled.get("dev", ()))
    if 0 < rows < _FEWEST_DEV_ROWS and trainer.plan.epochs > 1:
        logger.warning(
            f"Dev has only {rows} rows, so the choice of the best epoch is largely chance."
        )
    return trainer, None


def _describe(trainer: Trainer) -> dict[str, Any]:
    """The fields of the record that say what is trained, and with what."""
    return {
        "config": trainer.plan,
        "task": trainer.task.name,
        "metric": trainer.plan.metric,
        "labels": trainer.task.labels,
        "positive_label": trainer.task.positive,
        "start": trainer.start,
        "engine": trainer.engine.describe(),
        "parameters": trainer.count_parameters(),
        "versions": {
            "pairtune": pairtune.__version__,
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "transformers": transformers.__version__,
        },
    }


def _search_so_far(config: Config, earlier: Record | None) -> Search | None:
    if earlier:
        return earlier.search
    return Search(tuned=names_to_tune(config)) if config.search else None


def _bytes_needed(trainer: Trainer) -> int:
    """The room that the run needs on disk. A file that is being replaced is there twice."""
    model = sum(tensor.nbytes for tensor in trainer.model.loaded_weights.values())
    state = 3 * trainer.engine.optimizer.master.nbytes
    return model * (trainer.plan.members + 1) + 2 * state


def _is_complete(folder: Path, record: Record) -> bool:
    if record.status != "complete" or not is_whole(folder / BEST / WEIGHTS):
        return False
    cleanup.remove_scaffolding(folder)
    return True


def _source(config: Config, data: Any) -> str | None:
    """Where the data can be found again; None for data in memory."""
    if data is not None:
        return None
    if config.unlabelled and _is_pool_alone(config, data):
        return str(expand(config.unlabelled).resolve())
    if config.data_dir is None and config.train_file:
        return str(expand(config.file_list("train_file")[0]).resolve())
    if config.data_dir is None or str(config.data_dir).startswith("hf:"):
        return str(config.data_dir or "sample")
    return str(expand(config.data_dir).resolve())


def _absolute_files(config: Config) -> dict[str, Any]:
    """Files outside the data folder as absolute paths, which hold in any working directory."""
    return config.with_absolute_files(expand(config.data_dir) if config.data_dir else None)
