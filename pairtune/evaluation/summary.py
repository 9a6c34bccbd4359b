"""Scores in words and rows of cells, shared by the terminal, the report and the model card."""

import math
from collections.abc import Sequence

from pairtune.evaluation.baselines import MOST_SCORED, ONE_SIDE
from pairtune.tasks.base import Scored
from pairtune.tasks.decisions import in_words
from pairtune.tasks.metrics import figure
from pairtune.utils.console import table
from pairtune.utils.wording import count

START, TEACHER = "start", "teacher"
_RIVALS = {
    "word_overlap": "a word-overlap model",
    "word_counts": "a word-count model",
    **{name: f"the words of {side} alone" for name, side in ONE_SIDE.items()},
    START: "the start before fine-tuning",
    TEACHER: "the teacher",
}


def span(metric: str, interval: Sequence[float] | None) -> str:
    return " to ".join(figure(metric, end) for end in interval) if interval else "-"


def size(split: Scored) -> str:
    rows = count(len(split.pairs), "row")
    if "queries" not in split.scores:
        return rows
    queries, none = split.scores["queries"], split.scores["queries_without_answer"]
    return f"{rows} in {queries:,} {'query' if queries == 1 else 'queries'}" + (
        f"; {none:,} with no right answer, left out of map, mrr and ndcg" if none else ""
    )


def score_rows(split: Scored) -> list[list[str]]:
    """A header, then a row for each metric."""
    scores, names = split.scores, split.task.metric_names
    others = {name.replace("_", " "): values for name, values in split.baselines.items()}
    if "loss_without_leaks" in scores:
        others = {
            "without leaks": {name: scores[f"{name}_without_leaks"] for name in names}
        } | others
    return [["", "model", "95% interval", *others]] + [
        [name, figure(name, scores[name]), span(name, scores.get(f"{name}_interval"))]
        + [figure(name, values[name]) for values in others.values()]
        for name in names
    ]


def remarks(split: Scored) -> list[str]:
    """What a reader of `score_rows` needs to know."""
    lines = []
    if "threshold" in split.scores:
        lines.append(f"At the threshold {split.scores['threshold']:.6g}: {in_words(split.scores)}.")
    if (gap := split.scores.get("largest_difference")) is not None:
        changed = split.scores.get("labels_changed")
        labels = (
            "" if changed is None else f"changed {changed:,} of {len(split.pairs):,} labels, and "
        )
        lines.append(f"Against fp32, int8 {labels}moved no score by more than {gap:.3g}.")
    if leaks := split.scores.get("leaked_rows"):
        lines.append(f"Leaks: {count(leaks, 'row')} of {split.title} also in train.")
    if len(split.pairs) > MOST_SCORED and len(split.baselines) > 1:
        lines.append(f"Baselines that read the text get a sample of {MOST_SCORED:,} rows.")
    return lines


def verdict(split: Scored, metric: str) -> str:
    """Where the baselines lie against the score's interval; empty if there is none."""
    if not (interval := split.scores.get(f"{metric}_interval")):
        return ""
    # A baseline's score is about as noisy as the model's, which widens the gap needed by sqrt(2).
    score = split.scores[metric]
    low, high = (score + (end - score) * math.sqrt(2) for end in interval)
    sides: dict[str, list[str]] = {}
    for name, values in split.baselines.items():
        # Of many baselines, one that sees one side is worth naming only if it comes close.
        value = values[metric]
        if math.isfinite(value) and name != "fp32" and not (name in ONE_SIDE and value < low):
            side = "clearly above" if value < low else "within noise of"
            side = "clearly below" if value > high else side
            title = _RIVALS.get(name) or split.task.blind_title(metric)
            sides.setdefault(side, []).append(f"{title} ({figure(metric, value)})")
    if not sides:
        return ""
    places = ", but ".join(f"{side} {' and '.join(rivals)}" for side, rivals in sides.items())
    return f"On {split.title}, {metric} is {figure(metric, score)}: {places}."


def summary(split: Scored, metric: str) -> str:
    lines = [f"{split.name}: {size(split)}", table(score_rows(split)), *remarks(split)]
    return "\n".join(filter(None, [*lines, verdict(split, metric)]))
