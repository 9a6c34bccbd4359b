"""What is in a data set, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from pairtune.data._labels import guess_task, label_number, order_labels
from pairtune.data._pairs import Pairs, Splits
from pairtune.data._repeats import EMPTY, first_rows, matching_rows, pair_keys, text_keys
from pairtune.data._shown import count, excerpt, printable, share
from pairtune.data._tokens import Limits, Tokens

_KEPT = 100
"""Examples of a problem in JSON, and lines in an example."""
_SHOWN = 5
"""The same, in text."""
_LABELS_SHOWN, _LABELS_KEPT = 12, 1000
_IMBALANCE = 4
"""The commonest class over the rarest."""
_MUCH_CUT, _MUCH_UNKNOWN = 0.05, 0.02


@dataclass(frozen=True)
class Problem:
    kind: str
    split: str
    count: int
    message: str
    lines: list[list[int]] = field(default_factory=list)
    """The first examples, each the lines of the split's file that belong together."""
    other_split: str | None = None
    """For a leak, where the pair was first. An example is then [line here, line there]."""


@dataclass(frozen=True)
class Findings:
    task: str
    splits: Splits
    summaries: dict[str, dict[str, Any]]
    problems: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        problems = [asdict(problem) for problem in self.problems]
        return {"task": self.task, "splits": self.summaries, "problems": problems}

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
        pairs = getattr(self.splits, problem.split)
        for lines in problem.lines[:most]:
            if problem.other_split:
                other = getattr(self.splits, problem.other_split)
                there = f"{problem.other_split} {other.unit} {lines[1]}"
                places.append(f"{pairs.unit} {lines[0]} = {there}")
            else:
                listed = ", ".join(map(str, lines[:_SHOWN])) + ", ..." * (len(lines) > _SHOWN)
                places.append(f"{pairs.unit}{'s' * (len(lines) > 1)} {listed}")
        where = "; ".join(places + ["..."] * (len(problem.lines) > most))
        return f"{problem.split}: {problem.message}{f' ({where})' if where else ''}."


def find(splits: Splits, task: str = "auto") -> Findings:
    named = splits.items()
    counts = {name: Counter(pairs.labels) for name, pairs in named}
    if task == "auto":
        task = guess_task(label for labels in counts.values() for label in labels)
    problems = [leak for two in combinations(named, 2) for leak in _leaks(*two[0], *two[1])]
    for name, pairs in named:
        problems += _label_problems(name, pairs, counts, task)
        problems += _repeats(name, pairs)
        problems += _rows("empty_text", name, pairs, _empty(pairs), "with an empty text")
    summaries = {name: _summarize(pairs, counts[name], task) for name, pairs in named}
    return Findings(task, splits, summaries, problems)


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


def _summarize(pairs: Pairs, labels: Counter[str | None], task: str) -> dict[str, Any]:
    summary: dict[str, Any] = {"source": pairs.source, "unit": pairs.unit, "rows": len(pairs)}
    summary["unlabelled"] = labels[None]
    if task == "regression":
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
    if task == "ranking":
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


def _leaks(earlier_name: str, earlier: Pairs, name: str, pairs: Pairs) -> Iterator[Problem]:
    there = matching_rows(earlier, pairs)
    rows = np.flatnonzero(there >= 0)
    if len(rows):
        message = (
            f"{count(len(rows), 'row')} ({share(len(rows), len(pairs))}) also in {earlier_name}"
        )
        if swapped := int((~np.isin(pair_keys(pairs)[rows], pair_keys(earlier))).sum()):
            message += f", {swapped:,} with the texts swapped"
        lines = np.column_stack([pairs.lines[rows[:_KEPT]], earlier.lines[there[rows[:_KEPT]]]])
        yield Problem("leak", name, len(rows), message, lines.tolist(), earlier_name)


def _repeats(name: str, pairs: Pairs) -> Iterator[Problem]:
    """Order counts here: in entailment, a swapped pair rightly has a label of its own."""
    first = first_rows(pair_keys(pairs))
    rows = np.flatnonzero(np.bincount(first)[first] > 1)
    if not len(rows):
        return
    numbers: dict[str | None, int] = {None: 0}
    labels = np.array([numbers.setdefault(pairs.labels[row], len(numbers)) for row in rows])
    pair, labelled = first[rows], labels > 0
    version = pair * len(numbers) + labels

    distinct, versions = np.unique(np.unique(version[labelled]) // len(numbers), return_counts=True)
    if len(disputed := distinct[versions > 1]):
        what = count(len(disputed), "text" if pairs.text_b is None else "pair")
        lines = [pairs.lines[rows[(pair == key) & labelled][:_KEPT]] for key in disputed[:_KEPT]]
        message = f"{what} with conflicting labels"
        yield Problem("conflict", name, len(disputed), message, [x.tolist() for x in lines])

    distinct, copies = np.unique(version, return_counts=True)
    if extra := len(rows) - len(distinct):
        lines = [pairs.lines[rows[version == key][:_KEPT]] for key in distinct[copies > 1][:_KEPT]]
        message = f"{count(extra, 'duplicate row')}"
        yield Problem("duplicate", name, extra, message, [x.tolist() for x in lines])


def _label_problems(
    name: str, pairs: Pairs, counts: dict[str, Counter[str | None]], task: str
) -> Iterator[Problem]:
    labels = {label: number for label, number in counts[name].items() if label is not None}
    if labels and counts[name][None]:
        yield from _rows("unlabelled", name, pairs, _having(pairs, {None}), "with no label")
    if task == "regression":
        if words := {label for label in labels if label_number(label) is None}:
            what = f"with a label that is no number, such as {_quote(min(words))}"
            yield from _rows("not_a_number", name, pairs, _having(pairs, words), what)
        return
    known = counts.get("train", counts[name]).keys() - {None}
    if known and (unseen := labels.keys() - known):
        what = f"with a label that train lacks, such as {_quote(min(unseen))}"
        yield from _rows("unseen_label", name, pairs, _having(pairs, set(unseen)), what)
    if not labels:
        return
    most, least = max(labels, key=labels.__getitem__), min(labels, key=labels.__getitem__)
    if len(labels) == 1:
        yield Problem("one_class", name, labels[most], f"one class only, {_quote(most)}")
    # Few right answers to a query is the nature of ranking, and the other splits follow the first.
    elif task != "ranking" and name == next(iter(counts)):
        if labels[most] >= _IMBALANCE * labels[least]:
            message = (
                f"imbalanced classes: {_quote(most)} has {count(labels[most], 'row')} and "
                f"{_quote(least)} has {labels[least]:,}. Accuracy may mislead; consider "
                "--class_weights balanced and --metric macro_f1"
            )
            yield Problem("imbalance", name, labels[least], message)


def _rows(kind: str, name: str, pairs: Pairs, mask: np.ndarray, what: str) -> Iterator[Problem]:
    if len(rows := np.flatnonzero(mask)):
        lines = [pairs.lines[rows[:_KEPT]].tolist()]
        yield Problem(kind, name, len(rows), f"{count(len(rows), 'row')} {what}", lines)


def _empty(pairs: Pairs) -> np.ndarray:
    return (text_keys(pairs) == EMPTY).any(axis=0)


def _having(pairs: Pairs, labels: set[Any]) -> np.ndarray:
    return np.fromiter(map(labels.__contains__, pairs.labels), bool, len(pairs))


def _quote(label: str) -> str:
    return f'"{excerpt(label, 40)}"'
