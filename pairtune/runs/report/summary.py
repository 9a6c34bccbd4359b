"""How a run was trained and how it decides, in words for the terminal, the report and the card."""

import math

from pairtune.evaluation.summary import span
from pairtune.runs.record import Record
from pairtune.tasks.metrics import figure
from pairtune.utils.wording import share


def how_trained(record: Record) -> list[str]:
    """What the verdict adds for a run on few rows, and for a student."""
    lines, metric = [], record.metric
    if estimate := record.start.cross_validation:
        lines.append(
            "Fine-tuning did not beat the frozen start in cross-validation, so the encoder is "
            "unchanged."
            if record.start.head_only
            else "Fine-tuning beat the frozen start in cross-validation."
        )
        lines.append(
            f"Cross-validated {metric} on the {record.data['train'].rows:,} training rows: "
            f"{figure(metric, estimate.get(metric))} (95% interval "
            f"{span(metric, estimate.get(f'{metric}_interval'))})."
        )
    return lines


def how_it_decides(record: Record) -> list[str]:
    lines = [str(record.decision)] if record.decision else []
    if swapped := record.swapped:
        lines.append(
            f"Swapping the texts flips {swapped.flipped:,} of {swapped.rows:,} dev labels "
            f"({share(swapped.flipped, swapped.rows)})."
            + " If their order means nothing, train with --symmetric."
            * bool(swapped.flipped)
        )
    return lines


def teacher_rows(record: Record) -> list[list[str]]:
    """Teacher and student side by side; nothing for a run that had no teacher."""
    if not (teacher := record.teacher):
        return []
    metric, own = record.metric, {"dev": record.dev or {}, "test": record.test or {}}
    sides = {
        "teacher": (teacher.scores, teacher.pairs_per_second),
        "student": (own, teacher.student_pairs_per_second or math.nan),
    }
    return [["", *(f"{split} {metric}" for split in teacher.scores), "pairs a second"]] + [
        [name, *(figure(metric, scores[s].get(metric)) for s in teacher.scores), f"{speed:,.0f}"]
        for name, (scores, speed) in sides.items()
    ]
