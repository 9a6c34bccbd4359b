"""The one thing that is most worth doing after a run, with the command that does it."""

import shlex
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

from pairtune.data.settings import Reading
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.baselines import ONE_SIDE
from pairtune.evaluation.first_stage import FIRST_STAGE
from pairtune.evaluation.verdict import is_leaky
from pairtune.runs.record import Record
from pairtune.utils.wording import count

_FEW_LABELS = 1000
"""With fewer training rows than this, more labels are the likeliest way to a better model."""
_BASE_PARAMETERS = 100_000_000
"""With fewer parameters than this, a model is smaller than any that --preset best gives."""
_LOPSIDED = 0.15
"""A gap between precision and recall that a threshold is worth choosing for."""


class Step(NamedTuple):
    """Something to do next."""

    why: str
    command: str
    """A word in capitals stands for a file that the user has yet to bring."""


def next_step(record: Record, assessment: Assessment, run_folder: Path) -> Step:
    """What follows from the verdict."""
    split, outcome = assessment.headline, assessment.verdict.outcome
    run = f"--checkpoint {shlex.quote(str(run_folder))}"
    if record.teaching:
        return _after_teaching(record, run)
    if is_leaky(split):
        why = f"Some rows of {split.title} are also in train, and flatter the scores. List them:"
        return Step(why, _on_same_data(record, "check"))
    if outcome == "unknown" and not split.cross_validated:
        why = f"Label more {split.task.unit.name} to judge it by:"
        return Step(why, f"pairtune evaluate {run} --file LABELLED.csv")
    if outcome != "better" or _goal_is_too_hard(assessment):
        return _improve(record, assessment, run_folder)

    if assessment.decision.threshold is None and "precision" in split.scores:
        gap = split.scores["precision"] - split.scores["recall"]
        if gap > _LOPSIDED:
            why = "It misses more than it wrongly flags. To find more, at the cost of false alarms:"
            return Step(why, f"pairtune evaluate {run} --min_recall 0.9")
        if gap < -_LOPSIDED:
            why = "It wrongly flags more than it misses. For fewer false alarms, and fewer finds:"
            return Step(why, f"pairtune evaluate {run} --min_precision 0.9")
    if record.folds:
        run += " --ensemble"
    if split.pairs.missed.any():
        flags = "--corpus CORPUS --file QUERIES --output results.csv"
        return Step("Use it on new queries:", f"pairtune rerank {run} {flags}")
    flags = "--file NEW.csv --output predictions.csv"
    return Step("Use it on new rows:", f"pairtune predict {run} {flags}")


def _after_teaching(record: Record, run: str) -> Step:
    """Trusted rows, if there were none; and else the student's use, with its teacher behind it."""
    teacher = record.config.teacher
    if record.scores_agreement:
        given = _given(record, "teacher", "unlabelled")
        flags = shlex.join(word for name in given for word in (f"--{name}", str(given[name])))
        why = "Label 300 random rows yourself, to judge the teacher and correct it:"
        return Step(why, f"pairtune train {flags} --data_dir TRUSTED.csv")
    command = f"pairtune predict {run} --file NEW.csv --output predictions.csv"
    return Step(
        "Use it on new rows:",
        f"{command} --fallback {shlex.quote(teacher)}" if teacher else command,
    )


def _improve(record: Record, assessment: Assessment, run_folder: Path) -> Step:
    """The likeliest way to a better model."""
    split, verdict = assessment.headline, assessment.verdict
    remedies, rows = analyse(split).remedies, record.data["train"].rows
    task = _given(record, "task", "positive_label")
    job = task | _given(record, "metric", "symmetric") | assessment.decision.flags

    if split.pairs.first_stage is not None:
        why = "Judge more queries, add them to the training file, and train again:"
        if verdict.baseline == FIRST_STAGE:
            why = f"Keep your search as it is for now. {why}"
        return Step(why, _on_same_data(record, "train", **job, output_dir=f"{run_folder}-more"))
    if verdict.outcome == "worse" and verdict.baseline in ONE_SIDE:
        why = "The labels may follow how one text was written, and not how the two relate. Look:"
        return Step(why, _on_same_data(record, "check"))
    if "more labels" in remedies and rows < _FEW_LABELS:
        run = shlex.quote(str(run_folder))
        return Step(
            f"{count(rows, 'label')} are few. Pick more rows to label, and train again:",
            f"pairtune suggest --checkpoint {run} --file UNLABELLED.csv --output to_label.csv",
        )
    if "larger model" in remedies and record.parameters["total"] < _BASE_PARAMETERS:
        larger = {"preset": "best", "output_dir": f"{run_folder}-best"}
        command = _on_same_data(record, "train", **job, **larger)
        return Step("Try a larger base model, which takes longer:", command)
    if "wrong labels" in remedies:
        command = _on_same_data(record, "suspects", **task)
        return Step("Look for wrong labels among the training rows:", command)
    return Step("Look for faults in the data:", _on_same_data(record, "check"))


def _goal_is_too_hard(assessment: Assessment) -> bool:
    """Whether the goal was missed, or met only by missing most rows or being mostly wrong."""
    decision, scores = assessment.decision, assessment.headline.scores
    if decision.goal is None:
        return False
    is_usable = scores["precision"] >= 0.5 and scores["recall"] >= 0.5
    return decision.goal_met is False or not is_usable


def _given(record: Record, *names: str) -> dict[str, Any]:
    """Those of these settings that the user gave."""
    return {name: value for name, value in record.given.items() if name in names}


def _on_same_data(record: Record, command: str, **settings: Any) -> str:
    """A command on the run's data, read in the same way. For data in memory, it is Python."""
    reading = _given(record, *(field.name for field in fields(Reading)))
    every = {"data_dir": record.source} | reading | settings
    values = {name: value for name, value in every.items() if value is not None}
    if record.data_dir is None and not record.config.train_file:
        keywords = "".join(f", {name}={value!r}" for name, value in values.items())
        return f"pairtune.{command}(your_data{keywords})"
    words = ["pairtune", command]
    for name, value in values.items():
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no_{name}")
        else:
            words += [f"--{name}", str(value)]
    return shlex.join(words)
