"""Finishing the folders of a run and of its members. Only the leading process does this."""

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


def publish_member(
    run: Run, finished: list[Run], splits: Splits, outputs: Outputs, warnings: list[str]
) -> None:
    """Finish the folder of the last of the `finished` members, and update the run's."""
    member = finished[-1]
    member.update(training_warnings=list(dict.fromkeys(warnings)))
    member.save_outputs(outputs)
    if keys := RowKeys.read(run.output_dir):
        keys.write(member.output_dir)
    member.publish(splits, member.results(splits).decide(member.record.config))
    run.take_best_of(finished, splits)


def publish_run(
    run: Run,
    splits: Splits,
    outputs: Outputs,
    rivals: dict[str, BySplit],
    warnings: list[str],
) -> Run:
    """Finish the whole run's folder, and print its results."""
    plan = run.record.config
    run.save_outputs(replace(outputs, rivals=rivals))
    for member in run.record.members:
        if member.collapsed:
            name, rows = member.name.capitalize(), "dev" if splits.dev else "its fold"
            logger.warning(f"{name} collapsed: it gives every row of {rows} the same answer.")
    run.update(training_warnings=list(dict.fromkeys(warnings)))
    together = None
    if run.record.members:
        together = Results.ensemble([each.results(splits) for each in run.finished_members()])
    assessment = run.publish(
        splits, run.results(splits).decide(plan), together.decide(plan) if together else None
    )
    if splits.test and run.record.test is None:
        path = run.output_dir / PREDICTIONS["test"]
        logger.info(f"The test split has no labels. Its predictions are in {path}.")
    if run.record.members:
        say("\n" + _members_table(run.record))
    say("\n" + "\n".join(last_lines(run.record, assessment, run.output_dir)))
    for line in assessment.warnings:
        logger.warning(line)
    return run


def _members_table(record: Record) -> str:
    """Each seed's or fold's score, with their mean, their spread and their ensemble's."""
    assert record.mean and record.spread and record.ensemble
    splits, metric = list(record.mean), record.metric
    named = {member.name: dict(member) for member in record.members}
    named["mean"], named["spread (sd)"] = record.mean, record.spread
    named["all together (--ensemble)"] = dict(record.ensemble)
    rows = [
        [name, *(figure(metric, scores[split][metric]) for split in splits)]
        for name, scores in named.items()
    ]
    return table([["", *(f"{split.replace('_', '-')} {metric}" for split in splits)], *rows])
