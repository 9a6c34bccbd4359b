"""Finishing the folders of a run and of its seeds. Only the leading process does this."""

from dataclasses import replace

from pairtune.data.pairs import Splits
from pairtune.runs.layout import PREDICTIONS
from pairtune.runs.outputs import BySplit, Outputs
from pairtune.runs.record import Record
from pairtune.runs.report.ending import last_lines
from pairtune.runs.results import Results
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.run import Run
from pairtune.tasks.metrics import figure
from pairtune.utils.console import say, table
from pairtune.utils.log import logger


def publish_seed(
    run: Run, finished: list[Run], splits: Splits, outputs: Outputs, warnings: list[str]
) -> None:
    """Finish the folder of the last of the `finished` seeds, and bring the run's up to date."""
    seed = finished[-1]
    seed.update(training_warnings=list(dict.fromkeys(warnings)))
    seed.save_outputs(outputs)
    if keys := RowKeys.read(run.output_dir):
        keys.write(seed.output_dir)
    seed.publish(splits, seed.results(splits).decide(seed.record.config))
    run.take_best_of(finished, splits)


def publish_run(
    run: Run,
    splits: Splits,
    by_seed: dict[int, Outputs],
    rivals: dict[str, BySplit],
    warnings: list[str],
) -> Run:
    """Finish the whole run's folder, and print its results."""
    plan = run.record.config
    best_seed = plan.seed if run.record.best_seed is None else run.record.best_seed
    run.save_outputs(replace(by_seed[best_seed], rivals=rivals))
    for seed in run.record.seeds or []:
        if seed.collapsed:
            logger.warning(
                f"Seed {seed.seed} collapsed: it gives every row of dev the same answer."
            )
    run.update(training_warnings=list(dict.fromkeys(warnings)))
    together = None
    if run.record.seeds:
        together = Results.ensemble([seed.results(splits) for seed in run.seed_runs()])
    assessment = run.publish(
        splits, run.results(splits).decide(plan), together.decide(plan) if together else None
    )
    if splits.test and run.record.test is None:
        path = run.output_dir / PREDICTIONS["test"]
        logger.info(f"The test split has no labels. Its predictions are in {path}.")
    if run.record.seeds:
        say("\n" + _seeds_table(run.record))
    say("\n" + "\n".join(last_lines(run.record, assessment, run.output_dir)))
    for line in assessment.warnings:
        logger.warning(line)
    return run


def _seeds_table(record: Record) -> str:
    """Each seed's score, with their mean, their spread and their ensemble's."""
    assert record.seeds and record.mean and record.spread and record.ensemble
    splits, metric = list(record.mean), record.metric
    named = {f"seed {seed.seed}": dict(seed) for seed in record.seeds}
    named["mean"], named["spread (sd)"] = record.mean, record.spread
    named["all together (--ensemble)"] = dict(record.ensemble)
    rows = [
        [name, *(figure(metric, scores[split][metric]) for split in splits)]
        for name, scores in named.items()
    ]
    return table([["", *(f"{split} {metric}" for split in splits)], *rows])
