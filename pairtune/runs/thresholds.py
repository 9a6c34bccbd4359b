"""Keeping a threshold with a model."""

import json
from pathlib import Path

from pairtune.runs.checkpoint import Checkpoint
from pairtune.tasks.decisions import Decision
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import write_json
from pairtune.utils.log import logger


def store(decision: Decision, located: Checkpoint, ensemble: bool) -> None:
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
