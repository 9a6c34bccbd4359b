"""What is in a data set, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from itertools import combinations
from pathlib import PurePath
from typing import Any

import numpy as np

from pairtune.data.doubts import find_doubt
from pairtune.data.labels import (
    GUESSED,
    PER_WORD,
    SEVERAL,
    LabelKind,
    are_scores,
    label_number,
    order_labels,
)
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.repeats import EMPTY, first_rows, matching_rows, pair_keys, text_keys
from pairtune.data.units import unit_of
from pairtune.utils.settings import advise
from pairtune.utils.wording import count, excerpt, printable, share

_SHOWN = 5
"""Examples of a problem in text, and lines in an example."""
_PROBLEM_LINES = 3
"""The most lines that the start of a run gives to problems."""
_LABELS_SHOWN, _LABELS_KEPT = 12, 1000
_KEPT = 100
"""Examples kept of a problem, and lines kept of an example."""
_IMBALANCE = 4
"""The commonest class over the rarest."""
_FEW_CLASSES = 12
_MUCH_SHARED = 0.1
_MILD = ("duplicate", "unlabelled", "shared_text", "long_text")
_LONG_BYTES = 2200
"""About 512 tokens, the limit of most models."""


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong with a split."""

    kind: str
    split: str
    count: int
    message: str
    lines: list[list[int]] = field(default_factory=list)
    """The first examples, each the split's `lines` that belong together."""
    other_split: str | None = None
    """For a leak, where the pair was first. An example is then [line here, line there]."""


@dataclass(frozen=True)
class Findings:
    """A summary of each split, and the problems, the worst first."""

    splits: dict[str, Pairs]
    summaries: dict[str, dict[str, Any]]
    problems: list[Problem]

    def to_dict(self) -> dict[str, Any]:
        return {"splits": self.summaries, "problems": list(map(self._as_dict, self.problems))}

    def _as_dict(self, problem: Problem) -> dict[str, Any]:
        """The problem with each file's own lines. Where files were joined, `files` names them."""
        examples = [
            [pairs.file_and_line(line) for pairs, line in self._with_splits(problem, lines)]
            for lines in problem.lines
        ]
        facts = asdict(problem) | {"lines": [[line for _, line in each] for each in examples]}
        if any(pairs.files for pairs in self.splits.values()):
            facts["files"] = [[file for file, _ in each] for each in examples]
        return facts

    def _with_splits(self, problem: Problem, lines: list[int]) -> list[tuple[Pairs, int]]:
        """Each line of an example, beside the split that it is in."""
        here = self.splits[problem.split]
        if problem.other_split:
            return [(here, lines[0]), (self.splits[problem.other_split], lines[1])]
        return [(here, line) for line in lines]

    def split_lines(self) -> list[str]:
        """A line for each split: its size and its labels."""
        return [printable(_describe(name, summary)) for name, summary in self.summaries.items()]

    def problem_lines(self, examples: int = _SHOWN) -> list[str]:
        return [printable(self._sentence(problem, examples)) for problem in self.problems]

    def lines(self) -> list[str]:
        return [*self.split_lines(), *self.problem_lines()]

    def short(self) -> list[str]:
        """The lines for the start of a run: every split, and the first few problems."""
        problems = self.problem_lines(examples=1)
        if len(problems) > _PROBLEM_LINES:
            shown = _PROBLEM_LINES - 1
            problems[shown:] = [f"And {len(problems) - shown} more: see `pairtune check`."]
        return [*self.split_lines(), *problems]

    def _sentence(self, problem: Problem, most: int) -> str:
        """A problem in one line, with at most this many examples."""
        places = [self._place(problem, lines) for lines in problem.lines[:most]]
        if len(problem.lines) > most:
            places.append("...")
        where = f" ({'; '.join(places)})" if places else ""
        return f"{problem.split}: {problem.message}{where}."

    def _place(self, problem: Problem, lines: list[int]) -> str:
        pairs = self.splits[problem.split]
        if problem.other_split:
            there = _cite(self.splits[problem.other_split], lines[1:])
            return f"{_cite(pairs, lines[:1])} = {problem.other_split} {there}"
        return _cite(pairs, lines[:_SHOWN]) + (", ..." if len(lines) > _SHOWN else "")


def _cite(pairs: Pairs, lines: list[int]) -> str:
    """Such as "lines 3, 8"; for a split of several files, "a.csv lines 3, 8 and b.csv line 2"."""
    by_file: dict[str, list[str]] = {}
    for file, line in map(pairs.file_and_line, lines):
        by_file.setdefault(file, []).append(str(line))
    places = []
    for file, numbers in by_file.items():
        place = f"{pairs.unit}{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}"
        places.append(f"{PurePath(file).name} {place}" if pairs.files else place)
    return " and ".join(places)


def find(splits: Splits | dict[str, Pairs], kind: LabelKind = GUESSED) -> Findings:
    """Summarize the splits, and look for leaks, repeats, gaps and odd labels."""
    named = list(splits.items())
    counts = {name: Counter(pairs.labels) for name, pairs in named}
    if any(pairs.tags is not None for _, pairs in named):
        kind = PER_WORD
    elif any(pairs.implied == SEVERAL for _, pairs in named):
        kind = SEVERAL
    elif kind.scale is None:
        kind = LabelKind(are_scores(label for labels in counts.values() for label in labels))
    summaries = {name: _summarize(pairs, kind) for name, pairs in named}
    problems: list[Problem] = []
    for (earlier_name, earlier), (name, pairs) in combinations(named, 2):
        problems += _leaks(earlier_name, earlier, name, pairs)
    train = dict(named).get("train")
    for name, pairs in named:
        problems += _label_problems(name, pairs, counts, kind)
        # A search gives many queries the same passage, and a corpus may hold one twice.
        is_retrieved = pairs.id_b is not None and pairs.first_stage is not None
        problems += [] if is_retrieved else _repeats(name, pairs)
        empty = (text_keys(pairs) == EMPTY).any(axis=0)
        problems += _rows("empty_text", name, pairs, empty, "with an empty text")
        what = "longer than a model reads at once, which it will read in windows"
        problems += _rows("long_text", name, pairs, _is_long(pairs), what)
        if name != "train" and train:
            problems += _shared(train, name, pairs, kind, summaries[name])
    return Findings(dict(named), summaries, sorted(problems, key=lambda each: each.kind in _MILD))


def doubtful_labels(splits: Splits, kind: LabelKind) -> Problem | None:
    """The labels that training would refuse as doubtful, as a problem."""
    doubt = find_doubt(splits, kind)
    if doubt is None:
        return None
    lines = dict(splits.items())[doubt.split].lines[doubt.rows[:_KEPT]]
    return Problem(doubt.kind, doubt.split, len(doubt.rows), doubt.message, [lines.tolist()])


def leaked(train: Pairs, other: Pairs) -> np.ndarray:
    """Whether each row of `other` is in `train`: also swapped, or in other case or spacing."""
    return matching_rows(train, other) >= 0


def _summarize(pairs: Pairs, kind: LabelKind) -> dict[str, Any]:
    """A split's size, and the counts of its classes or the range of its scores."""
    summary: dict[str, Any] = {"source": pairs.source, "unit": pairs.unit, "rows": len(pairs)}
    summary["unlabelled"] = pairs.labels.count(None)
    unit = unit_of(kind)
    summary |= unit.sizes(pairs)
    labels = unit.count_labels(pairs)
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
        summary["classes"] = len(labels.keys() - {None})
    return summary


def _describe(name: str, summary: dict[str, Any]) -> str:
    """A split's summary in one line."""
    rows, parts = summary["rows"], []
    if scores := summary.get("scores"):
        parts.append("scores from {min:g} to {max:g}, mean {mean:.3g}".format(**scores))
    if labels := summary.get("labels"):
        shown = dict(Counter(labels).most_common(_LABELS_SHOWN))
        total = summary.get("words", rows - summary["unlabelled"])
        parts += [
            f"{excerpt(label, 40)}: {number:,} ({share(number, total)})"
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
    """The rows whose pair is in an earlier split, in either order."""
    there = matching_rows(earlier, pairs)
    rows = np.flatnonzero(there >= 0)
    if len(rows):
        message = f"{_part(rows, pairs)} also in {earlier_name}"
        if swapped := int((~np.isin(pair_keys(pairs)[rows], pair_keys(earlier))).sum()):
            message += f", {swapped:,} with the texts swapped"
        lines = np.column_stack([pairs.lines[rows[:_KEPT]], earlier.lines[there[rows[:_KEPT]]]])
        yield Problem("leak", name, len(rows), message, lines.tolist(), earlier_name)


def _shared(
    train: Pairs, name: str, pairs: Pairs, kind: LabelKind, summary: dict[str, Any]
) -> Iterator[Problem]:
    """Rows that have a text or a group in train, though not their pair. Adds to the summary."""
    if train.group_ids and pairs.group_ids:
        inside = np.fromiter(map(set(train.group_ids).__contains__, pairs.group_ids), bool)
        yield from _rows("shared_group", name, pairs, inside, "with a group that is also in train")
    if pairs.text_b is None or not len(pairs):
        return
    # A search draws every split's passages from one corpus, so there only the queries count.
    sides = 2 if pairs.first_stage is None else 1
    known, first = np.unique(text_keys(train)[:sides], return_index=True)
    keys = text_keys(pairs)[:sides]
    at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    seen = (known[at] == keys) & (keys != EMPTY) & ~leaked(train, pairs)
    if not kind.by_query:
        seen[_are_topics(text_keys(train)[:sides])] = False
    rows = np.flatnonzero(seen.any(axis=0))
    summary["shared_texts"] = len(rows)
    if len(rows) >= max(4, _MUCH_SHARED * len(pairs)):
        there = first[at[seen.argmax(axis=0), np.arange(len(pairs))][rows]] % len(train)
        message = f"{_part(rows, pairs)} with a text that train has in another pair"
        if not kind.scale and None not in pairs.labels:
            other = sum(
                pairs.labels[a] != train.labels[b] for a, b in zip(rows, there, strict=True)
            )
            message += f", {other:,} with another label there"
        lines = np.column_stack([pairs.lines[rows[:_KEPT]], train.lines[there[:_KEPT]]])
        yield Problem("shared_text", name, len(rows), message, lines.tolist(), "train")


def _are_topics(keys: np.ndarray) -> np.ndarray:
    """For each side of (sides, rows) keys, whether it has fewer texts than each of them has rows.

    Such a side names a topic, like the target of a stance, which every split is meant to share.
    """
    return np.array([len(np.unique(side)) ** 2 < len(side) for side in keys])


def _repeats(name: str, pairs: Pairs) -> Iterator[Problem]:
    """The pairs that are in a split twice, with another label or with the same.

    Order counts here: in entailment, a swapped pair rightly has a label of its own.
    """
    first = first_rows(pair_keys(pairs))
    rows = np.flatnonzero(np.bincount(first)[first] > 1)
    if not len(rows):
        return
    numbers: dict[str | None, int] = {None: 0}
    labels = np.array([numbers.setdefault(pairs.labels[row], len(numbers)) for row in rows])
    pair, labelled = first[rows], labels > 0
    version = pair * len(numbers) + labels  # One number for each pair with each of its labels.

    distinct, versions = np.unique(np.unique(version[labelled]) // len(numbers), return_counts=True)
    disputed = distinct[versions > 1]
    if len(disputed):
        what = count(len(disputed), "text" if pairs.text_b is None else "pair")
        lines = [pairs.lines[rows[(pair == key) & labelled][:_KEPT]] for key in disputed[:_KEPT]]
        message = f"{what} with conflicting labels"
        yield Problem("conflict", name, len(disputed), message, [x.tolist() for x in lines])

    distinct, copies = np.unique(version, return_counts=True)
    if extra := len(rows) - len(distinct):
        lines = [pairs.lines[rows[version == key][:_KEPT]] for key in distinct[copies > 1][:_KEPT]]
        message = count(extra, "duplicate row")
        yield Problem("duplicate", name, extra, message, [x.tolist() for x in lines])


def _label_problems(
    name: str, pairs: Pairs, counts: dict[str, Counter[str | None]], kind: LabelKind
) -> Iterator[Problem]:
    """Missing labels, labels that do not fit train's, and too few or too many classes."""
    labels = {label: number for label, number in counts[name].items() if label is not None}
    if labels and counts[name][None]:
        yield from _rows("unlabelled", name, pairs, _having(pairs, {None}), "with no label")
    if not unit_of(kind).has_one_label:
        return
    if kind.scale:
        if words := {label for label in labels if label_number(label) is None}:
            what = f"with a label that is no number, such as {_quote(min(words))}"
            yield from _rows("not_a_number", name, pairs, _having(pairs, words), what)
        return
    known = counts.get("train", counts[name]).keys() - {None}
    unseen = labels.keys() - known
    if known and unseen:
        what = f"with a label that train lacks, such as {_quote(min(unseen))}"
        yield from _rows("unseen_label", name, pairs, _having(pairs, set(unseen)), what)
    if not labels:
        return
    most, least = max(labels, key=labels.__getitem__), min(labels, key=labels.__getitem__)
    if len(labels) == 1:
        yield Problem("one_class", name, labels[most], f"one class only, {_quote(most)}")
    # The other splits follow the first, and few right answers is the nature of ranking.
    if name != next(iter(counts)) or kind.by_query:
        return
    if len(labels) > max(_FEW_CLASSES, sum(labels.values()) / 3):
        message = (
            f"{len(labels):,} different labels, too many to learn as classes. Pass --label_column "
            "if this is the wrong column, or --task regression if they are scores"
        )
        yield Problem("many_classes", name, len(labels), message)
    elif labels[most] >= _IMBALANCE * labels[least]:
        message = (
            f"imbalanced classes: {_quote(most)} has {count(labels[most], 'row')} and "
            f"{_quote(least)} has {labels[least]:,}. Accuracy may mislead"
        ) + advise("; consider {}", "--class_weights balanced", "--metric macro_f1")
        yield Problem("imbalance", name, labels[least], message)


def _is_long(pairs: Pairs) -> np.ndarray:
    """A mask of the rows that are past a usual model's limit, going by their bytes."""
    sides = list(filter(None, (pairs.text_a, pairs.text_b)))
    sizes = np.zeros(len(pairs), np.int32)
    for side in sides:
        sizes += np.fromiter(map(len, side), np.int32, len(side))
    for row in np.flatnonzero((sizes > _LONG_BYTES / 4) & (sizes <= _LONG_BYTES)):
        sizes[row] = sum(len(side[row].encode(errors="replace")) for side in sides)
    return sizes > _LONG_BYTES


def _rows(kind: str, name: str, pairs: Pairs, mask: np.ndarray, what: str) -> Iterator[Problem]:
    """A problem for the rows in the mask, if there are any."""
    rows = np.flatnonzero(mask)
    if len(rows):
        lines = [pairs.lines[rows[:_KEPT]].tolist()]
        yield Problem(kind, name, len(rows), f"{count(len(rows), 'row')} {what}", lines)


def _part(rows: np.ndarray, pairs: Pairs) -> str:
    return f"{count(len(rows), 'row')} ({share(len(rows), len(pairs))})"


def _having(pairs: Pairs, labels: set[Any]) -> np.ndarray:
    return np.fromiter(map(labels.__contains__, pairs.labels), bool, len(pairs))


def _quote(label: str) -> str:
    return f'"{excerpt(label, 40)}"'
