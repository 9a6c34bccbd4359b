"""What `train` does, in order: from the user's data to a finished run folder."""

import platform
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
from pairtune.data.pairs import Splits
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
from pairtune.tasks import choose_task, restore_task
from pairtune.tasks.base import Task
from pairtune.training import inheritance, reading, resuming
from pairtune.training.auto import few_shot
from pairtune.training.auto.budget import TimeBudget
from pairtune.training.auto.context import choose_context, context_candidates
from pairtune.training.auto.pacing import fill_the_time
from pairtune.training.auto.search import names_to_tune, require_optuna, search
from pairtune.training.callbacks import OnEpoch
from pairtune.training.distributed import World
from pairtune.training.folds import deal_folds
from pairtune.training.prepare import choose_base_model, choose_in_time, prepare_trainer
from pairtune.training.publishing import publish_run
from pairtune.training.retraining import Retraining
from pairtune.training.scoring import kept_base_model_outputs, rival_outputs
from pairtune.training.seeds import SeedTraining
from pairtune.training.stopping import explaining_stops
from pairtune.training.teaching.tutor import Tutor
from pairtune.training.trackers import require_trackers
from pairtune.training.trainer import Trainer
from pairtune.training.variants import check_variants, is_pretrained
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import collect_warnings, logger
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
    folder = world.lead(partial(name_folder, config, reading.source_of(config, data)))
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
        tutor = Tutor(config, earlier, world)
        if earlier:
            splits = read_as_run(source, config, earlier, world.lead(partial(RowKeys.read, folder)))
        elif reading.is_pool_alone(config, data):
            splits = tutor.pool_as_data(config)
        else:
            splits = reading.read_data(source, config)
        resuming.require_same_data(splits, earlier, world)
        if earlier and world.lead(partial(_is_complete, folder, earlier)):
            logger.info(f"The run in {folder} is already complete.")
            return Run(folder, earlier)
        world.lead(partial(require_free_names, folder, config))
        config = replace(config, output_dir=str(folder), **reading.absolute_files(config))

        # Get the model ready. Nothing in the folder changes until all of this has passed.
        may_reread = earlier is None and not reading.is_pool_alone(config, data)
        if may_reread and (context := inheritance.inherited_context(config, splits.schema)):
            config, splits = reading.with_context(context, source, config)
        retraining = _retraining(config, splits, earlier, world)
        task = _choose_task(config, retraining.splits if retraining else splits, earlier)
        budget = TimeBudget(config.minutes, began) if config.minutes and not earlier else None
        base_model, timed = None, earlier.timed if earlier else {}
        if earlier is None and retraining is None and not tutor.gives_labels:
            context, base_model = _choose_context(config, splits, task, hardware, world, budget)
            if context:
                config, splits = reading.with_context(context, source, config)
            if context and budget:
                timed = {"context_column": context}
        mixed = retraining.splits if retraining else splits
        folds = deal_folds(config, task, splits)
        findings = find(splits, task.kind)
        for line in findings.short():
            logger.info(line)
        if earlier is None:
            config = inheritance.with_inherited_goal(config, task)
        choose = partial(_choose_student, config, task, hardware, world, budget)
        taught = tutor.teach(config, task, mixed, choose, hardware)
        trainer = prepare_trainer(
            config,
            taught.splits,
            task,
            hardware,
            world,
            base_model=taught.base_model or base_model,
            resumed=earlier.start if earlier else None,
            distillation=taught.distillation,
            keeps_order=retraining is not None,
        )
        if retraining:
            trainer = trainer.but(anchor=retraining.anchor(task))
        if taught.matches_dev_shares:
            shifting = trainer.start.model_copy(update={"matches_dev_shares": True})
            trainer = trainer.but(start=shifting)
        digest = trainer.model.digest()
        if earlier:
            resuming.require_same_model(earlier.model_digest, digest, config.model)
        # Folds of a pool would be judged by its teacher's labels.
        may_judge = earlier is None and not tutor.gives_labels
        few = may_judge and few_shot.applies(config, trainer)
        if may_judge and not (few or retraining):
            trainer = few_shot.refit_misleading_head(config, trainer)
        out_of_fold = deadline = None
        if budget:
            chosen, deadline = fill_the_time(budget, config, trainer, splits, cross_validates=few)
            config, timed = replace(config, **chosen), timed | chosen
            trainer = trainer.but(plan=replace(trainer.plan, **chosen))
            world.lead(partial(require_free_names, folder, config))  # There may be more seeds now.
        if few:
            may_refit = not retraining or retraining.has_all
            trainer, out_of_fold = few_shot.choose_how_to_train(trainer, may_refit=may_refit)
        elif trainer.start.cross_validation:
            out_of_fold = few_shot.repeat_cross_validation(trainer)
        elif not tutor.gives_labels:
            _warn_of_small_dev(trainer)
        distilled = taught.distillation
        trained_on = distilled.pairs if distilled else trainer.data.labelled["train"]
        keys = inheritance.row_keys(trainer.plan, trained_on, splits)
        if retraining:
            keys = replace(keys, held_out=np.append(keys.held_out, retraining.held_out))

        # Open the folder.
        record = Record(
            **_describe(trainer),
            given=given,
            model_digest=digest,
            data_dir=reading.source_of(config, data),
            data=resuming.describe_data(splits),
            findings=findings.lines(),
            data_schema=splits.schema,
            search=_search_so_far(config, earlier),
            timed=timed,
            teacher=taught.teacher,
            retrained=retraining.describe() if retraining else None,
        )
        run, needed = Run(folder, record), _bytes_needed(trainer)
        removed = world.lead(partial(run.begin, keys, resumed=bool(earlier), needed_bytes=needed))
        stack.enter_context(explaining_stops(folder, config, hardware, world, removed=removed))
        if taught.arrays:
            world.lead(partial(run.save_teacher_outputs, taught.arrays))

        # Train.
        if record.search and record.search.winner is None:
            trainer = search(trainer, run)
        own_folds = retraining.for_own_rows(out_of_fold) if retraining else out_of_fold
        training = SeedTraining(trainer, splits, own_folds, on_epoch, folds, deadline)
        outputs = training.train(run, warnings)

        # Publish the results, beside those of the models that this one should beat.
        known = world.lead(partial(kept_base_model_outputs, run, trainer, splits, outputs))
        rivals = rival_outputs(trainer, out_of_fold, taught.held_out_outputs, known)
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


def _warn_of_small_dev(trainer: Trainer) -> None:
    rows = len(trainer.data.labelled.get("dev", ()))
    if 0 < rows < _FEWEST_DEV_ROWS and trainer.plan.epochs > 1:
        logger.warning(
            f"Dev has only {rows} rows, so the choice of the best epoch is largely chance."
        )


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
