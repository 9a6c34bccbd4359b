"""Choosing a threshold on dev, and keeping it with the model."""

import json
from pathlib import Path

import numpy as np

from pairtune.config import Goal
from pairtune.data.pairs import Pairs
from pairtune.models.record import Located
from pairtune.tasks.base import Task
from pairtune.tasks.decisions import Curve, Decision
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import write_json
from pairtune.utils.log import logger


def require_decidable(wanted: Goal, task: Task, dev: Pairs) -> None:
    if flag := wanted.flag():
        task.require_two_classes(flag)
        if flag != "--threshold" and not is_positive(task, dev).any():
            raise PairtuneError(
                f"{flag} needs rows labelled {task.positive!r} in dev, and {dev.source} has none."
            )


def decide(wanted: Goal, task: Task, outputs: np.ndarray, dev: Pairs) -> Decision | None:
    if not wanted.flag():
        return None
    if (given := getattr(wanted, "threshold", None)) is not None:
        return Decision(threshold=given)
    goal = Decision(threshold=0, min_precision=wanted.min_precision, min_recall=wanted.min_recall)
    threshold = Curve.of(task.scores(outputs), is_positive(task, dev)).choose(goal.goal)
    return goal.model_copy(update={"threshold": threshold})


def is_positive(task: Task, pairs: Pairs) -> np.ndarray:
    """For a task of two labels."""
    return task.targets(pairs) == task.labels.index(task.positive or task.labels[-1])


def store(decision: Decision, located: Located, ensemble: bool) -> None:
    """Every command then applies it."""
    record, path = located.record, Path(located.model, "config.json")
    instead = f"To apply it, pass --threshold {decision.threshold!r}."
    try:
        if ensemble and record and record.ensemble:
            together = record.ensemble.model_copy(update={"decision": decision})
            record = record.but(ensemble=together)
        elif path.is_file() and "pairtune" in (config := json.loads(path.read_bytes())):
            config["pairtune"]["decision"] = decision.model_dump()
            write_json(path, config)
            record = record and record.but(decision=decision)
        else:
            return logger.info(
                f"pairtune did not train this model, so it stores no threshold. {instead}"
            )
        if record and located.run_folder:
            record.write(located.run_folder)
    except PairtuneError as error:
        return logger.warning(f"{error} {instead}")
    return logger.info(f"Stored the threshold with {located.model}. Every command now applies it.")
