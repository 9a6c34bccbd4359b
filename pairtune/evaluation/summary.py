"""Scores in words and in rows of cells, shared by the terminal, the report and the model card."""

from collections.abc import Sequence

from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.baselines import BASE_MODEL, CONSTANT, MOST_SCORED
from pairtune.evaluation.first_stage import CEILING, FIRST_STAGE, PAIRED_METRICS
from pairtune.evaluation.scores import Scored
from pairtune.tasks.base import Calibration
from pairtune.tasks.calibration import calibration_error
from pairtune.tasks.decisions import in_words
from pairtune.tasks.metrics import figure
from pairtune.utils.console import table
from pairtune.utils.wording import count


def span(metric: str, interval: Sequence[float] | None) -> str:
    """An interval as "0.81 to 0.88"; a dash if there is none."""
    return " to ".join(figure(metric, end) for end in interval) if interval else "-"


def in_a_row(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def size(split: Scored) -> str:
    """How many rows were scored, and for ranking how many queries."""
    text = count(len(split.pairs), "training row" if split.cross_validated else "row")
    if "queries" not in split.scores:
        return text
    queries, unanswered = split.scores["queries"], split.scores["queries_without_answer"]
    text += f" in {queries:,} {'query' if queries == 1 else 'queries'}"
    if unanswered:
        text += f"; {unanswered:,} with no right answer, left out of map, mrr and ndcg"
    return text


def score_rows(split: Scored) -> list[list[str]]:
    """The table of scores: a header, then a row for each metric with a column for each baseline."""
    scores, names = split.scores, list(split.task.metric_names)
    others = {}
    if "loss_without_leaks" in scores:
        others["without leaks"] = {name: scores[f"{name}_without_leaks"] for name in names}
    for name, values in split.baselines.items():
        others["base model" if name == BASE_MODEL else name.replace("_", " ")] = values
    if "threshold" in scores and any("recall" in values for values in others.values()):
        names = ["precision", "recall", *names]
    rows = [["", "model", "95% interval", *others]]
    for name in names:
        own = [figure(name, scores[name]), span(name, scores.get(f"{name}_interval"))]
        theirs = (figure(name, values.get(name)) for values in others.values())
        rows.append([split.worded(name), *own, *theirs])
    return rows


def decision_lines(split: Scored) -> list[str]:
    """How the threshold, or the marks for review, work out on these rows."""
    scores, lines = split.scores, []
    if "threshold" in scores:
        lines.append(f"At the threshold {scores['threshold']:.6g}: {in_words(scores)}.")
    if "automatic_accuracy" in scores:
        interval = span("accuracy", scores["automatic_accuracy_interval"])
        lines.append(
            f"Automatic: {scores['automatic_share']:.1%} of the rows, with an accuracy of "
            f"{scores['automatic_accuracy']:.4f} ({interval}). The rest are left to a person."
        )
    return list(map(split.worded, lines))


def remarks(split: Scored) -> list[str]:
    """What a reader of `score_rows` needs to know."""
    scores, lines = split.scores, decision_lines(split)
    thresholded = [values for values in split.baselines.values() if "threshold" in values]
    if any("goal_met" in values for values in thresholded):
        lines.append("Each baseline that reads the text has its own threshold for the same goal.")
    elif thresholded:
        lines.append("Each baseline that reads the text has the same threshold.")
    if "largest_difference" in scores:
        change = f"moved no score by more than {scores['largest_difference']:.3g}"
        if "labels_changed" in scores:
            labels = f"{scores['labels_changed']:,} of {len(split.pairs):,} labels"
            change = f"changed {labels}, and {change}"
        lines.append(f"Against fp32, int8 {change}.")
    if leaks := scores.get("leaked_rows"):
        lines.append(f"Leaks: {count(leaks, 'row')} of {split.title} also in train.")
    if len(split.pairs) > MOST_SCORED and set(split.baselines) - {*CONSTANT, FIRST_STAGE, CEILING}:
        lines.append(f"Baselines that read the text get a sample of {MOST_SCORED:,} rows.")
    if missed := scores.get("relevant_missed"):
        lines.append(
            f"The first stage missed {missed:,} of {scores['relevant']:,} relevant passages. They "
            "count against every column, and set the ceiling. To lift it: --candidates"
        )
    return lines + _gains(split)


def _gains(split: Scored) -> list[str]:
    """For each baseline that is paired with the model query by query, what the model gains."""
    lines = []
    for name, values in split.baselines.items():
        parts = [
            f"{metric} {values[f'{metric}_gain']:+.4f} ({interval[0]:+.4f} to {interval[1]:+.4f})"
            for metric in PAIRED_METRICS
            if (interval := values.get(f"{metric}_gain_interval"))
        ]
        if parts:
            lines.append(f"Gain on {analyse(split).titles[name]}: {', '.join(parts)}.")
    return lines


def calibration_line(split: Scored, fitted: Calibration, applied: bool) -> str:
    """A classifier's calibration error, and what --calibrated does to it; empty for other tasks."""
    if "calibration_error" not in split.scores:
        return ""
    line = f"Calibration error: {split.scores['calibration_error']:.4f}"
    if fitted.temperature is None:
        return f"{line}."
    numbers = f"temperature {fitted.temperature:.2f}"
    if fitted.threshold is not None:
        numbers += f" and threshold {fitted.threshold:.3f}"
    if applied:
        return f"{line}, with {numbers} (fitted on dev) applied."
    calibrated = split.task.probabilities(split.outputs, fitted.temperature)
    mended = calibration_error(calibrated, split.truth)
    return f"{line}. With --calibrated ({numbers}, fitted on dev) it is {mended:.4f}."


def summary(split: Scored) -> str:
    """One split's table of scores, with its remarks, for the terminal."""
    return "\n".join([f"{split.heading}: {size(split)}", table(score_rows(split)), *remarks(split)])
