"""Storing a new goal with a trained model, and all that follows from it."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from pairtune.config import Goal, Scoring
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.evaluation.deciding import decide
from pairtune.models.model import Model
from pairtune.models.spec import update_spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.folder import claim
from pairtune.runs.layout import PREDICTIONS, member_folders
from pairtune.runs.record import DamagedRecord
from pairtune.runs.report.card import restate_threshold
from pairtune.runs.run import Run
from pairtune.runs.selection import models_tried
from pairtune.runs.stored_data import own_splits
from pairtune.tasks.decisions import Decision
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import narrow


def store_threshold(
    checkpoint: Checkpoint, chosen: Decision, dev: Pairs, options: Scoring, data: Any
) -> None:
    """Keep the threshold that was `chosen` on `dev`, so that every command applies it.

    `data` is what the user named as the data, which may be the run's own in a new place.
    """
    try:
        if checkpoint.run_folder is None:
            _store_with_model(checkpoint, chosen)
        else:
            _store_with_run(checkpoint, chosen, dev, options, data)
    except PairtuneError as error:
        advice = ""
        if chosen.threshold is not None:
            advice = f" To apply it, pass --threshold {chosen.threshold!r}."
        logger.warning(f"The threshold is not stored. {error}{advice}")
    else:
        logger.info(
            f"Stored the threshold with {checkpoint.model}. Every command now applies it. Restart "
            "any server that is running this model."
        )


def _store_with_model(checkpoint: Checkpoint, chosen: Decision) -> None:
    """For a copy of best/, or an export."""
    folder, spec = Path(checkpoint.model), Model(checkpoint.model).spec
    if spec.foreign or not folder.is_dir():
        raise PairtuneError("pairtune stores one only in a folder that it wrote.")
    update_spec(folder, decision=spec.decision.with_threshold_of(chosen))
    restate_threshold(folder, spec.decision, chosen)


def _store_with_run(
    checkpoint: Checkpoint, chosen: Decision, dev: Pairs, options: Scoring, data: Any
) -> None:
    """The goal is the whole run's: each member, and their ensemble, gets a threshold too."""
    assert checkpoint.run_folder
    run = _whole_run(Run.read(checkpoint.run_folder))
    if run.record.status != "complete":
        raise PairtuneError(f"{run.output_dir} is not finished, and training on would outdate it.")
    splits = own_splits(checkpoint, data) or _read_prediction_files(run)
    goal = narrow(Goal, chosen.flags)

    def choose(model: Run, *, ensemble: bool = False) -> Decision:
        if chosen.cross_validated or (chosen.review and chosen.review.cross_validated):
            return model.results(splits).decide(goal)  # Most folds' models have learnt those rows.
        with quiet():
            predictor = Checkpoint.find(model).predictor(replace(options, ensemble=ensemble))
        outputs = predictor.outputs(dev)
        return decide(goal, predictor.task, outputs, dev, models_tried=models_tried(run.record))

    with claim(run.output_dir):
        if not run.record.members:
            run.publish(splits, chosen)
            return
        for member in run.finished_members():
            member.publish(splits, choose(member))
        run.publish(splits, choose(run), choose(run, ensemble=True))


def _whole_run(run: Run) -> Run:
    """The run that this one is a member of, or else itself."""
    folder = run.output_dir.resolve()
    if run.record.is_member:
        with suppress(DamagedRecord):
            parent = Run.read(folder.parent)
            if folder in member_folders(parent.output_dir, parent.record.config):
                return parent
    return run


def _read_prediction_files(run: Run) -> Splits:
    """The held-out rows of a run whose data is gone. Its prediction files hold them too."""
    reading, found = Checkpoint.find(run).open().spec.reading, {}
    try:
        for name, file in PREDICTIONS.items():
            if name == "dev" or name in run.record.data:
                with quiet():
                    pairs = read_pairs(run.output_dir / file, Reading(), schema=reading)
                # With no dev, that file has the training rows.
                split = name if name in run.record.data else "train"
                rows = run.record.data[split].rows
                if split == "train":
                    rows = run.record.start.cross_validated_rows or rows
                if len(pairs) != rows:
                    raise PairtuneError(f"{pairs.source} has changed.")
                found[split] = pairs
    except PairtuneError as error:
        raise PairtuneError(
            f"The data of {run.output_dir} is not at hand, so its scores and its report could not "
            "be brought up to date. Name that data with --data_dir, or evaluate a copy of best/."
        ) from error
    return Splits(found.get("train"), found.get("dev"), found.get("test"))
