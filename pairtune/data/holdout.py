"""Cutting a dev and a test split from the training rows."""

import numpy as np
import xxhash

from pairtune.data.labels import LabelKind, are_scores, label_number, order_labels, positive_label
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import pair_keys, take, text_keys
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

SHARE = 0.1
# Not the run's seed: `evaluate` must find the same rows later, and so must every seed of a run.
_SEED = 20_240_229


def hold_out(
    pairs: Pairs, parts: int, kind: LabelKind, released: bool, notes: list[str]
) -> list[Pairs]:
    """What stays in train, then `parts` held-out tenths. Rows keep their order."""
    rows = np.flatnonzero([label is not None for label in pairs.labels])
    labels = [label for label in pairs.labels if label is not None]
    numbers: dict[str, int] = {}
    classes = np.array([numbers.setdefault(label, len(numbers)) for label in labels])
    if kind.by_query:
        # Only queries with a right answer are scored, so every part needs some.
        right = {label for label in numbers if (label_number(label) or 0) > 0}
        right = right or {positive_label(order_labels(numbers), released)}
        classes = np.array([label in right for label in labels], dtype=np.int64)
    elif are_scores(numbers) if kind.scale is None else kind.scale:
        classes[:] = 0
    ids = None if released else pairs.group_ids
    what = "groups" if ids else "queries" if kind.by_query else None
    if what:
        ids = ids or pairs.queries or pairs.text_a
        keys = np.array(
            [xxhash.xxh3_64_intdigest(key.encode(errors="replace")) for key in ids], np.uint64
        )
    else:
        keys = pair_keys(pairs, either_order=True)

    part_of_row = np.zeros(len(pairs), dtype=np.int64)
    if not released:
        known, units = np.unique(keys, return_inverse=True)
        fewest = parts + 1 if kind.by_query else 2 * parts + 1
        part_of_row = _by_hash(known, units[rows], classes, parts, fewest)[units]
        if not what:
            part_of_row[np.setdiff1d(np.arange(len(pairs)), rows, assume_unique=True)] = 0
    if len(np.unique(part_of_row[rows])) <= parts and not what:
        part_of_row[rows] = _deal(classes, parts)
    elif released:
        answered = np.zeros(pairs.groups.max() + 1, dtype=np.int64)
        answered[pairs.groups[rows[classes > 0]]] = 1
        labelled, part_of_query = np.unique(pairs.groups[rows]), np.zeros_like(answered)
        part_of_query[labelled] = _deal(answered[labelled], parts)
        part_of_row = part_of_query[pairs.groups]
    if len(np.unique(part_of_row[rows])) <= parts:
        raise PairtuneError(
            f"{pairs.source} has too few {what or 'labelled rows of each class'} to hold some out "
            f"({len(rows):,} labelled rows in all). Add rows, or pass --dev_file."
        )
    cut = [take(pairs, np.flatnonzero(part_of_row == part)) for part in range(parts + 1)]
    sizes = [
        f"{count(len(p), 'row')} as {name}"
        for name, p in zip(("dev", "test"), cut[1:], strict=False)
    ]
    how = f", by whole {what}" if what else ""
    notes.append(f"Held out {' and '.join(sizes)} from {pairs.source}{how}.")
    if not what and pairs.text_b is not None:
        notes += _key_advice(pairs)
    return cut


def _key_advice(pairs: Pairs) -> list[str]:
    distinct = [len(np.unique(keys)) for keys in text_keys(pairs)]
    # A handful of texts are prompts or classes, which every split should have.
    sides = [(n, side) for side, n in zip("ab", distinct, strict=True) if 5 <= n <= len(pairs) / 2]
    return [
        f"text_{side} repeats like a key ({n:,} texts in {len(pairs):,} rows), so held-out rows "
        f"share texts with train. To score on unseen ones: --group_column text_{side}"
        for n, side in sorted(sides)[:1]
    ]


def _by_hash(
    keys: np.ndarray, units: np.ndarray, classes: np.ndarray, parts: int, fewest: int
) -> np.ndarray:
    """A part for each key, 0 being train. `units` and `classes` have each row's key and class.

    A key's own value decides, so no other row can move it. The exception is a class so rare that
    chance gave some part none of it: if it has `fewest` keys, that part gets the nearest.
    """
    mixed = (keys ^ (keys >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    chance = (mixed >> np.uint64(11)) / 2.0**53
    part = np.where(chance < SHARE, 1, np.where((chance >= 1 - SHARE) & (parts > 1), 2, 0))
    order = np.argsort(classes, kind="stable")
    edges = np.flatnonzero(np.diff(classes[order])) + 1
    members = (
        [np.unique(each) for each in np.split(units[order], edges)]
        if len(edges) < MAX_CLASSES
        else []
    )
    members.sort(key=len)
    everyone = np.unique(units)
    for own, least in [*((each, fewest) for each in members), (everyone, parts + 1)]:
        for wanted in (*range(1, parts + 1), 0):
            if wanted in part[own] or (wanted and len(own) < least):
                continue
            richest = own[part[own] == np.bincount(part[own]).argmax()]
            part[richest[np.abs(chance[richest] - (0.5, 0, 1)[wanted]).argmin()]] = wanted
    for own in members:
        if 0 not in part[own]:
            part[own[0]] = 0
    return part


def _deal(strata: np.ndarray, parts: int) -> np.ndarray:
    """A part for each item, as 0.1.0 drew them. It also serves where nearly all pairs are equal."""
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
        for start, size in zip(starts, counts, strict=True):
            dealt[order[start : start + size]] = part
        starts, spare = starts + counts, spare - counts
    return dealt
