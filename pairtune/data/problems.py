"""Faults that a data set can have and still be read: leaks, repeats, gaps and odd labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from pairtune.data.labels import LabelKind, label_number
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import EMPTY, first_rows, matching_rows, pair_keys, text_keys
from pairtune.utils.wording import count, excerpt, share

_KEPT = 100
"""Examples kept of a problem, and lines kept of an example."""
_IMBALANCE = 4
"""The commonest class over the rarest."""
_FEW_CLASSES = 12
_MILD = ("duplicate", "unlabelled")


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


def find_problems(
    named: list[tuple[str, Pairs]], counts: dict[str, Counter[str | None]], kind: LabelKind
) -> list[Problem]:
    """The gravest come first. `counts` has the rows of each label in each split."""
    problems = [leak for two in combinations(named, 2) for leak in _leaks(*two[0], *two[1])]
    for name, pairs in named:
        problems += _label_problems(name, pairs, counts, kind)
        problems += _repeats(name, pairs)
        problems += _rows("empty_text", name, pairs, _empty(pairs), "with an empty text")
    return sorted(problems, key=lambda problem: problem.kind in _MILD)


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
    name: str, pairs: Pairs, counts: dict[str, Counter[str | None]], kind: LabelKind
) -> Iterator[Problem]:
    labels = {label: number for label, number in counts[name].items() if label is not None}
    if labels and counts[name][None]:
        yield from _rows("unlabelled", name, pairs, _having(pairs, {None}), "with no label")
    if kind.scale:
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
