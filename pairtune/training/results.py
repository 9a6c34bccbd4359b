"""One seed from start to end: train, score with the best epoch, and write the results."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import Config
from pairtune.data.tokens.cache import cached_tokens
from pairtune.evaluation.assess import Assessment, assess
from pairtune.evaluation.report.card import write_card
from pairtune.evaluation.report.page import write_report
from pairtune.models.record import BEST, RECORD
from pairtune.models.saving import write_all_but_weights, write_config
from pairtune.training.checkpoints import Store, remove_states
from pairtune.training.fit import Fit
from pairtune.training.job import Job
from pairtune.training.monitor import gpu_peak
from pairtune.training.run_folder import PREDICTIONS, REPORT
from pairtune.utils.console import note
from pairtune.utils.files import write_json


@dataclass(frozen=True)
class Outcome:
    record: dict[str, Any]
    outputs: dict[str, np.ndarray]
    """For the labelled rows of dev and test."""
    unlabelled: np.ndarray | None
    """For a test split with no labels."""
    assessment: Assessment


def train_seed(job: Job, config: Config, folder: Path, run: dict[str, Any]) -> Outcome:
    """Leaves the folder's best/ in place; `publish` completes the folder."""
    record = run | {"config": asdict(config)}
    model_files = partial(
        write_all_but_weights, model=job.pretrained.model, tokenizer=job.tokenizer, spec=job.spec
    )
    with Store(folder, model_files) as store:
        Fit(job, config, store, record, run).train()
        # The last save goes on in the background meanwhile.
        scored = [name for name in job.labelled if name != "train"]
        outputs = {name: job.engine.predict(job.tokens[name]) for name in scored}
        unlabelled = None
        if (test := job.splits.test) and "test" not in scored:
            tokens = cached_tokens(test, job.tokenizer, job.spec.limits, config.rebuild_cache)
            unlabelled = job.engine.predict(tokens)
        alone = job.config.seeds == 1 and job.world.leads
        assessment = assess(job.task, job.splits, outputs, config.metric, word_baseline=alone)
    return Outcome(record, outputs, unlabelled, assessment)


def verdict(assessment: Assessment) -> dict[str, Any]:
    """What run.json keeps of an assessment."""
    return {
        "dev": assessment.scores["dev"],
        "test": assessment.scores.get("test"),
        "baselines": assessment.baselines,
        "calibration": {"temperature": assessment.temperature, "threshold": assessment.threshold},
    }


def publish(job: Job, folder: Path, outcome: Outcome, findings: list[str]) -> dict[str, Any]:
    """Write the results, and only then mark the run as complete. Returns its record."""
    record = outcome.record | verdict(outcome.assessment)
    record.update(status="complete", gpu_peak_bytes=gpu_peak(job.engine.hardware))
    write_config(folder / BEST, job.pretrained.model, replace(job.spec, **record["calibration"]))
    write_card(folder / BEST, record)
    write_report(folder / REPORT, record, outcome.assessment, findings)
    if outcome.unlabelled is not None and job.splits.test:
        from pairtune.commands.predict import write_predictions

        write_predictions(folder / PREDICTIONS, job.splits.test, outcome.unlabelled, job.task)
        note(f"The test split has no labels. Its predictions are in {folder / PREDICTIONS}.")
    write_json(folder / RECORD, record)
    remove_states(folder)
    return record
