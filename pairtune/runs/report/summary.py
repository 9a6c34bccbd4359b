"""What a run's record says, in words for the terminal, the report and the card."""

import math
from typing import NamedTuple

from pairtune.evaluation.scores import CROSS_VALIDATION, is_too_small
from pairtune.evaluation.summary import span
from pairtune.runs.record import Record
from pairtune.tasks.metrics import Scores, figure
from pairtune.utils.wording import count, share

_HANDFUL = 20
"""A score on fewer rows than this is never shown without its interval."""


class Estimate(NamedTuple):
    """One measure of how good a run is."""

    name: str
    """test, dev or cross-validation."""
    rows: int
    scores: Scores

    def sentence(self, metric: str) -> str:
        """Such as "Test accuracy, on 1,725 rows: 0.8670 (95% interval 0.8502 to 0.8822)."."""
        if self.name == CROSS_VALIDATION:
            what = f"Cross-validated {metric} on {self.rows:,} training rows"
        else:
            what = f"{self.name.capitalize()} {metric}, on {count(self.rows, 'row')}"
        value = figure(metric, self.scores.get(metric))
        if interval := self.scores.get(f"{metric}_interval"):
            return f"{what}: {value} (95% interval {span(metric, interval)})."
        return f"{what}: {value}."


def estimates(record: Record) -> list[Estimate]:
    """The run's estimates, with the one to trust first.

    That is test, else dev; but cross-validation where those have too few rows.
    """
    rows = {name: facts.rows for name, facts in record.data.items()}
    held_out, cross_validated = [], record.out_of_fold or record.start.cross_validation
    if record.test:
        held_out.append(Estimate("test", rows.get("test", 0), record.test))
    if record.dev and cross_validated and "dev" not in rows:
        cross_validated = record.dev  # The same rows' scores, under the threshold in force.
    elif record.dev:
        held_out.append(Estimate("dev", rows.get("dev", 0), record.dev))
    if not cross_validated:
        return held_out
    estimate = Estimate(
        CROSS_VALIDATION, record.start.cross_validated_rows or rows["train"], cross_validated
    )
    if not held_out or is_too_small(held_out[0].rows, estimate.rows):
        return [estimate, *held_out]
    return [*held_out, estimate]


def closing_line(record: Record) -> str:
    """Which model was kept, and how good it is. A handful of held-out rows is left out."""
    metric, found, parts = record.metric, estimates(record), []
    if found and found[0].name == CROSS_VALIDATION:
        found = found[:1]
    for estimate in sorted(
        found, key=lambda each: ("dev", "test", CROSS_VALIDATION).index(each.name)
    ):
        if estimate.scores.get(metric) is None:
            continue
        name = "cross-validated" if estimate.name == CROSS_VALIDATION else estimate.name
        part = f"{name} {metric} {figure(metric, estimate.scores[metric])}"
        if estimate.rows < _HANDFUL or estimate.name == CROSS_VALIDATION:
            part += f" on {count(estimate.rows, 'row')}"
            if interval := estimate.scores.get(f"{metric}_interval"):
                part += f", 95% interval {span(metric, interval)}"
        parts.append(part)
    best = "the frozen base model" if record.start.head_only else f"epoch {record.best_epoch}"
    if record.best_epoch == 0:
        best = "the base model, as epoch 0"
    if record.best_seed is not None:
        best += f" of seed {record.best_seed}"
    if record.fold:
        best += f" of fold {record.fold}"
    joint = "; " if any("," in part for part in parts) else ", "
    return record.worded(f"Best: {best} ({joint.join(parts)})." if parts else f"Best: {best}.")


def whose_labels(record: Record) -> str:
    """That the pool is model-labelled, by which model, and how well; empty for other runs."""
    if not (record.teacher and (teaching := record.teaching)):
        return ""
    model = teaching.model or "a model that the pool's file does not name"
    parts = [f"{count(record.teacher.unlabelled_rows, 'row')} are model-labelled, by {model}."]
    if teaching.unanswered:
        parts.append(f"It named no class for {teaching.unanswered:,} more.")
    if teaching.trusted_rows:
        parts += ["Trusted rows corrected them.", teaching.on_trusted_in_words()]
    else:
        parts.append("No trusted row has checked them.")
    return " ".join(parts).strip()


def how_trained(record: Record) -> list[str]:
    """Whether the run chose to fine-tune, if that was in question."""
    lines = []
    if record.start.cross_validation and record.start.head_only:
        lines.append(
            "Fine-tuning did not beat the frozen base model in cross-validation, so the encoder is "
            "unchanged."
        )
    elif record.start.cross_validation:
        lines.append(
            "Fine-tuning was kept: the frozen base model was not clearly better in "
            "cross-validation."
        )
    elif record.best_epoch == 0:
        lines.append("No epoch clearly beat the base model on dev, so it is kept unchanged.")
    return lines


def how_order_matters(record: Record) -> list[str]:
    """In which order the model reads the texts, and whether its answers depend on that."""
    lines = []
    order = record.start.order
    if order == "swapped":
        lines.append("The model reads the second text first. Give the texts in the usual order.")
    elif order == "both":
        lines.append("The model reads each pair in both orders, and averages the two.")
    if swapped := record.swapped:
        split = "dev" if "dev" in record.data else "training"
        line = (
            f"Swapping the texts flips {swapped.flipped:,} of {swapped.rows:,} {split} labels "
            f"({share(swapped.flipped, swapped.rows)})."
        )
        if swapped.flipped:
            line += " If their order means nothing, train with --symmetric."
        lines.append(line)
    return lines


def teacher_rows(record: Record) -> list[list[str]]:
    """A table of teacher and student side by side; nothing for a run that had no teacher."""
    teacher, metric = record.teacher, record.metric
    if teacher is None or not teacher.scores:
        return []
    own = {"dev": record.dev or {}, "test": record.test or {}}
    sides = {
        "teacher": (teacher.scores, teacher.pairs_per_second),
        "student": (own, teacher.student_pairs_per_second),
    }
    rows = [["", *(f"{split} {metric}" for split in teacher.scores), "pairs a second"]]
    for name, (scores, speed) in sides.items():
        values = [figure(metric, scores[split].get(metric)) for split in teacher.scores]
        rows.append([name, *values, f"{speed or math.nan:,.0f}"])
    # An LLM's answers may have come from its store, so it has no speed to show.
    return rows if teacher.pairs_per_second else [row[:-1] for row in rows]
