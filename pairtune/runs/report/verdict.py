"""The verdict on a run, for a reader who is no expert: how good it is, and what to do next."""

import shlex
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

from pairtune.data.settings import Reading
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import Assessment
from pairtune.evaluation.baselines import ONE_SIDE
from pairtune.evaluation.first_stage import FIRST_STAGE
from pairtune.evaluation.scores import CROSS_VALIDATION, Scored
from pairtune.evaluation.standing import START, baseline_title, best_constant, standing
from pairtune.runs.record import Record
from pairtune.runs.report.summary import (
    Estimate,
    estimates,
    how_it_decides,
    how_trained,
    teacher_rows,
)
from pairtune.tasks.decisions import Decision
from pairtune.tasks.metrics import Scores, figure
from pairtune.utils.console import table
from pairtune.utils.wording import count

_MOST_STEPS = 2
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


@dataclass(frozen=True)
class Verdict:
    """What the top of the report and the end of the terminal say."""

    estimate: Estimate
    """The score to trust."""
    in_plain_words: str
    """What that score means; empty if the task has no plainer way to say it."""
    findings: list[str]
    """What it rests on, and whether training and the model were worth the trouble."""
    steps: list[Step]
    first_word: str = ""
    """What must be said before all else: that the user is better off without a model."""


def verdict_on(record: Record, assessment: Assessment, run_folder: Path) -> Verdict:
    """The verdict that this run's evidence supports."""
    split, metric = assessment.headline, assessment.metric
    estimate, *others = estimates(record)
    if estimate.name == CROSS_VALIDATION and not split.cross_validated:
        # Only the record has the cross-validation, and the rows at hand are too few to judge by.
        plain, findings, weak = "", [estimate.sentence(metric)], False
    else:
        estimate = Estimate(split.heading, len(split.pairs), split.scores)
        model_alone = assessment.without_threshold[split.name]
        plain = analyse(split).in_plain_words() if split.finite else ""
        findings = [estimate.sentence(metric), *_worth(record, model_alone, metric)]
        weak = _is_weak(model_alone, metric)
    if estimate.name == CROSS_VALIDATION and others:
        held_out = others[0]
        findings.append(
            f"The {count(held_out.rows, 'row')} of {held_out.name}: too few to judge by."
        )
    elif estimate.name == "dev":
        findings.append("There is no labelled test split. Dev chose the epoch, so it leans high.")
    steps = _next_steps(record, assessment.decision, split, weak, run_folder)
    return Verdict(estimate, plain, findings, steps, _if_search_wins(split, metric))


def last_lines(record: Record, assessment: Assessment, run_folder: Path) -> list[str]:
    """What the terminal says at the end of a run: the same as the top of its report."""
    verdict = verdict_on(record, assessment, run_folder)
    lines = [
        *filter(None, [verdict.first_word]),
        *how_trained(record),
        *how_it_decides(record, assessment.decision),
    ]
    if rows := teacher_rows(record):
        lines.append(table(rows))
    lines += filter(None, [verdict.in_plain_words, *verdict.findings])
    for step in verdict.steps:
        lines += [f"Next: {step.why}", f"  {step.command}"]
    return lines


def _if_search_wins(split: Scored, metric: str) -> str:
    """A sentence if the first stage alone scores higher than the model and its start."""
    search = split.baselines.get(FIRST_STAGE, {}).get(metric)
    ours = max(split.scores[metric], split.baselines.get(START, {}).get(metric, 0))
    if search is None or not search > ours:
        return ""
    return (
        f"The first stage alone is better than the reranker, trained or not ({metric} "
        f"{figure(metric, search)} against {figure(metric, ours)} at best). Keep your search as it "
        "is, or judge more queries."
    )


def _worth(record: Record, split: Scored, metric: str) -> list[str]:
    """Whether the model beats guessing and counting words, and whether training improved it."""
    lines = []

    def against(name: str) -> str:
        ours, theirs = split.scores[metric], split.baselines[name][metric]
        note = ", both with no threshold" if "threshold" in (record.dev or {}) else ""
        return f"{metric} {figure(metric, ours)} against {figure(metric, theirs)}{note}"

    if simple := _unbeaten_baseline(split, metric):
        title = baseline_title(simple, split.task)
        lines.append(f"It is not clearly better than {title} ({against(simple)}).")
    elif FIRST_STAGE in split.baselines:
        lines.append(f"It clearly improves on the first stage alone ({against(FIRST_STAGE)}).")
    # A run that only fitted a head is its own start, and `how_trained` says so.
    is_the_start = record.start.head_only or record.best_epoch == 0
    place = None if is_the_start else standing(split, metric, START)
    if place == "clearly above":
        lines.append(f"Training clearly improved on the starting model ({against(START)}).")
    elif place == "within noise of":
        lines.append(
            "Training gained nothing that these rows can show: the gap to the starting model could "
            f"be luck ({against(START)})."
        )
    elif place == "clearly below":
        lines.append(f"Training made the starting model worse ({against(START)}).")
    return lines


def _unbeaten_baseline(split: Scored, metric: str) -> str | None:
    """The simplest baseline that the model is not clearly above."""
    simple = ("word_overlap", "word_counts", *ONE_SIDE, FIRST_STAGE)
    for name in (best_constant(split, metric), *simple):
        if standing(split, metric, name) not in (None, "clearly above"):
            return name
    return None


def _is_weak(split: Scored, metric: str) -> bool:
    """Whether a simple baseline, or the start, does about as well."""
    gained = standing(split, metric, START) in (None, "clearly above")
    return not gained or _unbeaten_baseline(split, metric) is not None


def _next_steps(
    record: Record, decision: Decision, split: Scored, weak: bool, run_folder: Path
) -> list[Step]:
    """The most useful things to do next. A word in capitals is for the user to fill in."""
    run, data = shlex.quote(str(run_folder)), _data_flag(record)
    task, scores, steps = split.task, split.scores, []
    training_rows = record.data["train"].rows
    needs_better = weak or _goal_is_too_hard(decision, scores)
    is_small = record.parameters["total"] < _BASE_PARAMETERS

    if scores.get("leaked_rows", 0) > 0.05 * len(split.pairs):
        why = f"Some rows of {split.title} are also in train, and flatter the score. List them:"
        steps.append(Step(why, f"pairtune check{data}"))
    few_labels = training_rows < _FEW_LABELS and (needs_better or record.start.cross_validation)
    if split.pairs.missed.any() and standing(split, record.metric, FIRST_STAGE) == "clearly above":
        flags = "--corpus CORPUS --file QUERIES --output results.csv"
        steps.append(Step("Use it on new queries:", f"pairtune rerank --checkpoint {run} {flags}"))
        return steps
    if split.pairs.first_stage is not None and needs_better:
        why = "Judge more queries, add them to the training file, and train again:"
        more = shlex.quote(f"{run_folder}-more")
        steps.append(Step(why, f"pairtune train{data}{_same_job(record)} --output_dir {more}"))
    elif few_labels and not task.kind.per_word:
        why = f"{count(training_rows, 'label')} are few. Pick more rows to label, and train again:"
        command = f"pairtune suggest --checkpoint {run} --file UNLABELLED.csv --output to_label.csv"
        steps.append(Step(why, command))
    elif needs_better and is_small and not task.kind.by_query:
        better = shlex.quote(f"{run_folder}-best")
        command = f"pairtune train{data}{_same_job(record)} --preset best --output_dir {better}"
        steps.append(Step("Try a larger starting model, which takes longer:", command))
    elif needs_better and not task.kind.per_word:
        command = f"pairtune suspects{data}{_same_job(record)}"
        steps.append(Step("Look for wrong labels among the training rows:", command))

    if decision.threshold is None and "precision" in scores and not split.cross_validated:
        gap = scores["precision"] - scores["recall"]
        if gap > _LOPSIDED:
            why = "It misses more than it wrongly flags. To find more, at the cost of false alarms:"
            steps.append(Step(why, f"pairtune evaluate --checkpoint {run} --min_recall 0.9"))
        elif gap < -_LOPSIDED:
            why = "It wrongly flags more than it misses. For fewer false alarms, and fewer finds:"
            steps.append(Step(why, f"pairtune evaluate --checkpoint {run} --min_precision 0.9"))
    if not steps or not needs_better:
        command = f"pairtune predict --checkpoint {run} --file NEW.csv --output predictions.csv"
        steps.append(Step("Use it on new rows:", command))
    return steps[:_MOST_STEPS]


def _goal_is_too_hard(decision: Decision | None, scores: Scores) -> bool:
    """Whether the goal was missed, or met only by missing most rows or being mostly wrong."""
    if decision is None or decision.goal is None or "recall" not in scores:
        return False
    return decision.goal_met is False or not min(scores["precision"], scores["recall"]) >= 0.5


def _data_flag(record: Record) -> str:
    """The --data_dir that finds the run's data again, after a space; nothing for the sample."""
    if record.data_dir == "sample":
        return ""
    return f" --data_dir {shlex.quote(record.source) if record.source else 'DATA'}"


def _same_job(record: Record) -> str:
    """The flags that the user gave to say how the data is read and what is wanted of it."""
    wanted = ("task", "positive_label", "metric", "symmetric", "min_precision", "min_recall")
    reading = [field.name for field in fields(Reading)]
    flags = ""
    for name, value in record.given.items():
        if name not in (*wanted, *reading) or name == "data_dir" or value is None:
            continue
        if isinstance(value, bool):
            flags += f" --{name}" if value else f" --no_{name}"
        else:
            flags += f" --{name} {shlex.quote(str(value))}"
    return flags
