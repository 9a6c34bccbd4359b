"""--corrections: labels that replace those which the data has for the same pairs."""

import operator
from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.labels import SEVERAL, LabelKind, are_scores, class_of, order_labels
from pairtune.data.pairs import Pairs, Splits, extend
from pairtune.data.read import read_pairs
from pairtune.data.repeats import pair_keys, shared_with
from pairtune.data.settings import Reading
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet
from pairtune.utils.wording import count


def with_corrections(splits: Splits, file: str | None, kind: LabelKind) -> Splits:
    """The splits with this file's labels. Its other rows join train, unless they are held out."""
    if file is None:
        return splits
    corrections = _read(file, splits, kind)
    corrected: dict[str, Any] = {}
    changes, is_new = [], np.ones(len(corrections), bool)
    for name, pairs in splits.items():
        corrected[name] = relabelled(pairs, corrections)
        changed = sum(map(operator.ne, pairs.labels, corrected[name].labels))
        changes.append(f"{changed:,} in {name}")
        if name == "train":
            is_new &= ~np.isin(pair_keys(corrections), pair_keys(pairs))
        else:
            is_new &= ~shared_with(corrections, pairs, kind.by_query)
    note = f"{corrections.source} changes these labels: {', '.join(changes)}."
    if splits.train and is_new.any():
        corrected["train"] = extend(corrected["train"], corrections.take(np.flatnonzero(is_new)))
        note += f" It adds {count(int(is_new.sum()), 'row')} to train."
    return replace(splits, notes=[*splits.notes, note], **corrected)


def relabelled(pairs: Pairs, newer: Pairs) -> Pairs:
    """The rows, with the label of the last of the `newer` ones that has their texts in order."""
    latest = dict(zip(pair_keys(newer).tolist(), newer.labels, strict=True))
    found = list(map(latest.get, pair_keys(pairs).tolist()))
    labels = [new or old for new, old in zip(found, pairs.labels, strict=True)]
    if pairs.soft_labels:
        kept = [None if new else old for new, old in zip(found, pairs.soft_labels, strict=True)]
        pairs = replace(pairs, soft_labels=kept)
    # With no origin, a file of predictions shows these labels, and not those of the input.
    return pairs if labels == pairs.labels else replace(pairs, labels=labels, origin=())


def _read(file: str, splits: Splits, kind: LabelKind) -> Pairs:
    """The last label that the file gives each pair, spelled as the data spells it."""
    first = splits.items()[0][1]
    if first.tags is not None or first.first_stage is not None or splits.first_stage:
        raise PairtuneError(
            f"--corrections cannot mend word labels or a search's results. Edit {first.source}."
        )
    with quiet():
        rows = read_pairs(file, Reading(), schema=splits.schema).labelled()
    if not len(rows):
        raise PairtuneError(f"--corrections {file} has no labels. Give it the data's columns.")
    last = {key: row for row, key in enumerate(pair_keys(rows).tolist())}
    rows = rows.take(sorted(last.values()))
    classes = order_labels(label for _, pairs in splits.items() for label in pairs.labels)
    if kind.scale or kind.several or first.implied == SEVERAL or are_scores(classes):
        return rows
    labels: list[str | None] = []
    for row, label in enumerate(rows.labels):
        place = class_of(label or "", classes)
        if place is None:
            raise PairtuneError(
                f"{rows.where(row)}: the label {label!r} is not one of the data's. Mend it, or "
                "to bring in a new class, add its rows to the training file."
            )
        labels.append(classes[place])
    return replace(rows, labels=labels)
