"""Several seeds in one process, sharing tokens, loaded weights and graphs."""

import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.evaluation.assess import assess
from pairtune.models.record import BEST, RECORD, WEIGHTS, seed_folder
from pairtune.models.scoring import average
from pairtune.training.checkpoints import updating_best
from pairtune.training.job import Job
from pairtune.training.results import Outcome, publish, train_seed, verdict
from pairtune.utils.console import say, table, warn
from pairtune.utils.files import replacing, write_json


def train_seeds(job: Job, folder: Path, run: dict[str, Any], findings: list[str]) -> Outcome:
    """The outcome of the seed that is best on dev, with every seed's scores in its record."""
    outcomes: list[Outcome] = []
    seeds: list[dict[str, Any]] = []
    for seed in range(job.config.seed, job.config.seed + job.config.seeds):
        say(f"Seed {seed} ({len(seeds) + 1} of {job.config.seeds})")
        config, place = replace(job.config, seed=seed, seeds=1), seed_folder(folder, seed)
        outcomes.append(train_seed(job, config, place, run))
        record = job.world.lead(partial(publish, job, place, outcomes[-1], findings))
        entry = {key: record[key] for key in ("dev", "test", "best_epoch")}
        seeds.append({"seed": seed, **entry, "collapsed": _collapsed(job, outcomes[-1])})

        leader = max(range(len(seeds)), key=lambda n: job.merit(seeds[n]["dev"]))
        whole = outcomes[leader].record | {"config": run["config"], "seeds": seeds}
        whole["best_seed"] = seeds[leader]["seed"]
        if whole["best_seed"] == seed:
            job.world.lead(partial(_promote, place / BEST, folder))
        job.world.lead(partial(write_json, folder / RECORD, whole))

    metric, best = job.config.metric, outcomes[leader]
    together = {
        name: average([o.outputs[name] for o in outcomes], job.spec) for name in best.outputs
    }
    ensemble = verdict(assess(job.task, job.splits, together, metric, word_baseline=False))
    whole["ensemble"] = {key: ensemble[key] for key in ("dev", "test", "calibration")}
    whole["mean"], whole["spread"] = _mean_and_spread(job, seeds, list(best.outputs))
    say(_summary(whole, list(best.outputs)))
    for each in seeds:
        if each["collapsed"]:
            warn(f"Seed {each['seed']} collapsed: it gives every row of dev the same answer.")
    return replace(
        best, record=whole, assessment=assess(job.task, job.splits, best.outputs, metric)
    )


def _collapsed(job: Job, outcome: Outcome) -> bool:
    answers = job.task.predictions(outcome.outputs["dev"])
    return len(set(answers)) == 1 < len(set(job.labelled["dev"].labels))


def _promote(source: Path, folder: Path) -> None:
    """Make a seed's model the run's best/."""
    with updating_best(folder) as place:
        for file in filter(Path.is_file, source.rglob("*")):
            with replacing(place / file.relative_to(source)) as copy:
                if file.name == WEIGHTS:
                    # It is replaced and never edited, so two folders can share it.
                    with suppress(OSError):
                        copy.hardlink_to(file)
                if not copy.exists():
                    shutil.copyfile(file, copy)


def _mean_and_spread(job: Job, seeds: list[dict[str, Any]], splits: list[str]) -> list[Any]:
    """Each is {split: {metric: value}}; the spread is the sample standard deviation."""

    def over_seeds(statistic: Any) -> dict[str, dict[str, float]]:
        return {
            split: {
                name: float(statistic(np.array([seed[split][name] for seed in seeds], float)))
                for name in job.task.metric_names
            }
            for split in splits
        }

    return [over_seeds(np.mean), over_seeds(partial(np.std, ddof=1))]


def _summary(record: dict[str, Any], splits: list[str]) -> str:
    named = {f"seed {seed['seed']}": seed for seed in record["seeds"]}
    named |= {"mean": record["mean"], "spread (sd)": record["spread"]}
    named["all together (--ensemble)"] = record["ensemble"]
    metric = record["metric"]
    rows = [[name, *(f"{each[s][metric]:.4f}" for s in splits)] for name, each in named.items()]
    return "\n" + table([["", *(f"{split} {metric}" for split in splits)], *rows])
