"""What is in a data set, and what is wrong with it."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from pairtune.data.labels import GUESSED, LabelKind, are_scores, label_number, order_labels
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.problems import Problem, find_problems
from pairtune.data.repeats import matching_rows
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.utils.wording import count, excerpt, printable, share

_SHOWN = 5
"""Examples of a problem in text, and lines in an example."""
_LABELS_SHOWN, _LABELS_KEPT = 12, 1000
_MUCH_CUT, _MUCH_UNKNOWN = 0.05, 0.02


@dataclass(frozen=True)
class Findings:
    splits: dict[str, Pairs]
    summaries: dict[str, dict[str, Any]]
    problems: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        problems = [asdict(problem) for problem in self.problems]
        return {"splits": self.summaries, "problems": problems}

    def split_lines(self) -> list[str]:
        return [printable(_describe(name, summary)) for name, summary in self.summaries.items()]

    def problem_lines(self, examples: int = _SHOWN) -> list[str]:
        return [printable(self._sentence(problem, examples)) for problem in self.problems]

    def lines(self) -> list[str]:
        return [*self.split_lines(), *self.problem_lines()]

    def short(self) -> list[str]:
        """For the start of a run."""
        problems = self.problem_lines(examples=1)
        if len(problems) > _SHOWN + 1:
            problems[_SHOWN:] = [f"And {len(problems) - _SHOWN} more: see `pairtune check`."]
        return [*self.split_lines(), *problems]

    def _sentence(self, problem: Problem, most: int) -> str:
        places = []
        pairs = self.splits[problem.split]
        for lines in problem.lines[:most]:
            if problem.other_split:
                other = self.splits[problem.other_split]
                there = f"{problem.other_split} {other.unit} {lines[1]}"
                places.append(f"{pairs.unit} {lines[0]} = {there}")
            else:
                listed = ", ".join(map(str, lines[:_SHOWN])) + ", ..." * (len(lines) > _SHOWN)
                places.append(f"{pairs.unit}{'s' * (len(lines) > 1)} {listed}")
        where = "; ".join(places + ["..."] * (len(problem.lines) > most))
        return f"{problem.split}: {problem.message}{f' ({where})' if where else ''}."


def find(splits: Splits | dict[str, Pairs], kind: LabelKind = GUESSED) -> Findings:
    named = list(splits.items())
    counts = {name: Counter(pairs.labels) for name, pairs in named}
    if kind.scale is None:
        kind = LabelKind(are_scores(label for labels in counts.values() for label in labels))
    summaries = {name: _summarize(pairs, counts[name], kind) for name, pairs in named}
    return Findings(dict(named), summaries, find_problems(named, counts, kind))


def leaked(train: Pairs, other: Pairs) -> np.ndarray:
    """Whether each row of `other` is in `train`: also swapped, or in other case or spacing."""
    return matching_rows(train, other) >= 0


def token_warnings(tokens: Tokens, limits: Limits, model: str) -> list[str]:
    warnings = []
    if tokens.cut > _MUCH_CUT * len(tokens):
        flags = asdict(limits)
        given = " and ".join(
            f"--{key} {flags[key]}" for key in flags if flags[key] and key != "apart"
        )
        warnings.append(
            f"{share(tokens.cut, len(tokens))} of the rows are cut at {given}, so the model does "
            "not see all of their text."
        )
    if tokens.unknown > _MUCH_UNKNOWN * len(tokens.ids):
        warnings.append(
            f"{share(tokens.unknown, len(tokens.ids))} of the tokens are unknown to {model}, which "
            "cannot read that text. Choose a --model for its language, or leave --model out."
        )
    return warnings


def _summarize(pairs: Pairs, labels: Counter[str | None], kind: LabelKind) -> dict[str, Any]:
    summary: dict[str, Any] = {"source": pairs.source, "unit": pairs.unit, "rows": len(pairs)}
    summary["unlabelled"] = labels[None]
    if kind.scale:
        values = {label: label_number(label) for label in labels if label is not None}
        scores = [(value, labels[label]) for label, value in values.items() if value is not None]
        if scores:
            numbers, weights = np.array(scores).T
            mean = float(numbers @ (weights / weights.sum()))
            low, high = float(numbers.min()), float(numbers.max())
            summary["scores"] = {"min": low, "mean": mean, "max": high}
    else:
        commonest = [label for label, _ in labels.most_common(_LABELS_KEPT)]
        summary["labels"] = {label: labels[label] for label in order_labels(commonest)}
        summary["classes"] = len(labels) - (None in labels)
    if kind.by_query:
        summary["queries"] = int(pairs.groups.max(initial=-1)) + 1
    return summary


def _describe(name: str, summary: dict[str, Any]) -> str:
    rows, parts = summary["rows"], []
    if scores := summary.get("scores"):
        parts.append("scores from {min:g} to {max:g}, mean {mean:.3g}".format(**scores))
    if labels := summary.get("labels"):
        shown = dict(Counter(labels).most_common(_LABELS_SHOWN))
        parts += [
            f"{excerpt(label, 40)}: {number:,} ({share(number, rows - summary['unlabelled'])})"
            for label, number in labels.items()
            if label in shown
        ]
        if others := summary["classes"] - len(shown):
            parts.append(count(others, "other label"))
    if summary["unlabelled"]:
        parts.append(f"{summary['unlabelled']:,} unlabelled")
    queries = f" in {summary['queries']:,} queries" if "queries" in summary else ""
    return f"{name}: {count(rows, 'row')}{queries}" + (f"; {', '.join(parts)}" if parts else "")
