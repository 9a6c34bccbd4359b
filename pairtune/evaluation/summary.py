"""Scores in words and rows of cells, shared by the terminal, the report and the model card."""

import math
from collections.abc import Sequence

from pairtune.evaluation.baselines import MOST_SCORED
from pairtune.evaluation.scored import ClassScores, Scored
from pairtune.utils.console import table
from pairtune.utils.wording import count, excerpt, printable

MOST_IN_MATRIX = 12
_MOST_LISTED = 30

_RIVALS = {
    "commonest_label": "always giving the commonest label",
    "random_order": "a random order",
    "word_overlap": "a word-overlap model",
    "word_counts": "a word-count model",
}


def figure(metric: str, value: float | None) -> str:
    """A value as every table shows it; a dash if it is undefined."""
    if value is None or not math.isfinite(value):
        return "-"
    return f"{value:.4g}" if metric == "loss" and not 0.001 <= value < 100 else f"{value:.4f}"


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
    if leaks := split.scores.get("leaked_rows"):
        lines.append(f"Leaks: {count(leaks, 'row')} of {split.title} also in train.")
    if len(split.pairs) > MOST_SCORED and len(split.baselines) > 1:
        lines.append(f"The word baseline is scored on a sample of about {MOST_SCORED:,} rows.")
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
        if math.isfinite(value := values[metric]):
            side = "clearly above" if value < low else "within noise of"
            side = "clearly below" if value > high else side
            sides.setdefault(side, []).append(f"{_RIVALS[name]} ({figure(metric, value)})")
    if not sides:
        return ""
    places = ", but ".join(f"{side} {' and '.join(rivals)}" for side, rivals in sides.items())
    return f"On {split.title}, {metric} is {figure(metric, score)}: {places}."


def summary(split: Scored, metric: str) -> str:
    lines = [f"{split.name}: {size(split)}", table(score_rows(split)), *remarks(split)]
    return "\n".join(filter(None, [*lines, verdict(split, metric)]))


def shown_classes(split: Scored) -> list[ClassScores]:
    """Every class; of very many, those with the lowest F1."""
    if len(split.per_class) <= _MOST_LISTED:
        return split.per_class
    return sorted((row for row in split.per_class if row.rows), key=lambda row: row.f1)[
        :_MOST_LISTED
    ]


def class_rows(split: Scored) -> list[list[str]]:
    shown = shown_classes(split)
    title = "class" if len(shown) == len(split.per_class) else f"the {len(shown)} weakest classes"
    return [[title, "rows", "precision", "recall", "f1"]] + [
        [_short(row.label), f"{row.rows:,}", *(figure("f1", value) for value in row[2:])]
        for row in shown
    ]


def confusion_rows(split: Scored) -> list[list[str]]:
    """The confusion matrix; of many classes, its largest cells off the diagonal."""
    if split.task.outputs > MOST_IN_MATRIX:
        mix_ups = split.mix_ups(MOST_IN_MATRIX)
        return [["true", "predicted", "rows"]] + [
            [_short(true), _short(predicted), f"{rows:,}"] for true, predicted, rows in mix_ups
        ]
    labels = [_short(label) for label in split.task.labels]
    return [["true \\ predicted", *labels]] + [
        [label, *(f"{cell:,}" for cell in row)]
        for label, row in zip(labels, split.confusion().tolist(), strict=True)
    ]


def _short(label: str) -> str:
    return printable(excerpt(label, 30))
