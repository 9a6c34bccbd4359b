"""Cutting a dev and a test split from the training rows."""

import numpy as np

from pairtune.data.labels import (
    LabelKind,
    are_scores,
    label_number,
    order_labels,
    positive_label,
)
from pairtune.data.pairs import Pairs
from pairtune.utils.errors import PairtuneError

SHARE = 0.1
# Not the run's seed: `evaluate` must find the same rows later, and so must every seed of a run.
_SEED = 20_240_229


def cut(pairs: Pairs, parts: int, kind: LabelKind) -> tuple[list[Pairs], str]:
    """What stays in train, then `parts` held-out tenths, and a few words on how they were drawn.

    Rows keep their order, and rows without a label stay in train.
    """
    rows = np.flatnonzero([label is not None for label in pairs.labels])
    labels = [label for label in pairs.labels if label is not None]
    part_of_row = np.zeros(len(pairs), dtype=np.int64)
    if kind.by_query:
        part_of_row, how = _by_query(pairs, rows, labels, parts), "by whole queries"
    elif are_scores(labels) if kind.scale is None else kind.scale:
        part_of_row[rows], how = _deal(np.zeros(len(rows), dtype=np.int64), parts), "at random"
    else:
        numbers: dict[str, int] = {}
        classes = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
        part_of_row[rows], how = _deal(classes, parts), "stratified by label"
    if len(np.unique(part_of_row)) <= parts:
        what = "queries" if kind.by_query else "labelled rows of each class"
        raise PairtuneError(
            f"{pairs.source} has too few {what} to hold some out ({len(rows):,} labelled rows "
            "in all). Add rows, or give a folder with a train file and a dev file."
        )
    return [pairs.take(np.flatnonzero(part_of_row == part)) for part in range(parts + 1)], how


def _by_query(pairs: Pairs, rows: np.ndarray, labels: list[str], parts: int) -> np.ndarray:
    """Each row's part. Only queries with a right answer are scored, so every part gets some."""
    distinct = order_labels(labels)
    right = {label for label in distinct if (label_number(label) or 0) > 0}
    right = right or {positive_label(distinct, released=True)}
    answered = np.zeros(pairs.groups.max() + 1, dtype=np.int64)
    answered[pairs.groups[rows[[label in right for label in labels]]]] = 1
    labelled = np.unique(pairs.groups[rows])
    part_of_query = np.zeros_like(answered)
    part_of_query[labelled] = _deal(answered[labelled], parts)
    return part_of_query[pairs.groups]


def _deal(strata: np.ndarray, parts: int) -> np.ndarray:
    """A part for each item, 0 being train, which keeps at least one item of every stratum."""
    # RandomState's stream is frozen across numpy versions; a Generator's is not.
    order = np.random.RandomState(_SEED).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.unique(strata, return_counts=True)[1]
    dealt = np.zeros(len(strata), dtype=np.int64)
    starts, spare = np.cumsum(sizes) - sizes, sizes - 1
    wanted = max(1, round(SHARE * len(strata)))
    for part in range(1, parts + 1):
        due = SHARE * sizes
        # A class of a few rows still gets one in each part, where train keeps most of it.
        counts = np.minimum(np.maximum(due.astype(np.int64), sizes >= 2 * parts + 1), spare)
        owed = [stratum for stratum in np.argsort(counts - due, kind="stable") if spare[stratum]]
        for stratum in owed[: max(0, wanted - counts.sum())]:
            counts[stratum] = min(counts[stratum] + 1, spare[stratum])
        for start, count in zip(starts, counts, strict=True):
            dealt[order[start : start + count]] = part
        starts, spare = starts + counts, spare - counts
    return dealt
