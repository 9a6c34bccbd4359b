"""How a run ends, at the top of its report and in the terminal: the verdict, notes, a next step."""

from pathlib import Path

from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.scores import CROSS_VALIDATION
from pairtune.evaluation.summary import decision_lines
from pairtune.runs.layout import OUT_OF_FOLD_PREDICTIONS
from pairtune.runs.record import Record
from pairtune.runs.report.next_step import next_step
from pairtune.runs.report.summary import estimates, how_trained, teacher_rows, whose_labels
from pairtune.utils.console import table
from pairtune.utils.wording import count


def notes(record: Record, assessment: Assessment) -> list[str]:
    """What is said under the verdict: what it rests on, and what the run chose for itself."""
    split, (estimate, *others) = assessment.headline, estimates(record)
    lines = []
    if split.cross_validated and others:
        lines.append(
            f"The {count(others[0].rows, 'row')} of {others[0].name}: too few to judge by."
        )
    elif estimate.name == CROSS_VALIDATION and not (split.cross_validated or record.folds):
        lines.append(estimate.sentence(record.metric))  # Only its scores were kept.
    elif estimate.name == "dev":
        lines.append("There is no labelled test split. Dev chose the epoch, so it leans high.")
    if record.teaching:
        lines.append(whose_labels(record))
    if record.folds:
        lines += _on_folds(record)
    if (retrained := record.retrained) and retrained.new:
        lines += [f"Old rows: {change}." for change in retrained.old]
        lines.append(f"New rows: {retrained.new}.")
    return [*lines, *how_trained(record), *str(assessment.decision).splitlines()]


def _on_folds(record: Record) -> list[str]:
    """The out-of-fold score, and how the folds' models are used."""
    (estimate,) = (each for each in estimates(record) if each.name == CROSS_VALIDATION)
    return [
        f"{estimate.sentence(record.metric)} Each row's answer is in {OUT_OF_FOLD_PREDICTIONS}.",
        f"best/ and its predictions are those of fold {record.fold}'s model. To average all "
        f"{len(record.members)}, pass --ensemble.",
    ]


def last_lines(record: Record, assessment: Assessment, run_folder: Path) -> list[str]:
    """What the terminal says at the end of a run. The tables of scores are left to the report."""
    lines = [*assessment.verdict.lines, *notes(record, assessment)]
    lines += decision_lines(assessment.headline)
    if rows := teacher_rows(record):
        lines.append(table(rows))
    step = next_step(record, assessment, run_folder)
    return [*lines, f"Next: {step.why}", f"  {step.command}"]
