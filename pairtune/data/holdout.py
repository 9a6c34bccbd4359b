"""Cutting a dev and a test split from the training rows."""

import numpy as np
import xxhash

from pairtune.data.labels import LabelKind, are_scores, label_number, order_labels, positive_label
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import split_keys, take, text_keys
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

SHARE = 0.1
FEW_ROWS = 300
"""Up to this many labelled rows, a tenth says too little, so cross-validation judges a model."""
# Not the run's seed: `evaluate` must find the same rows later, and so must every seed of a run.
_SEED = 20_240_229


def hold_out(
    pairs: Pairs, parts: int, kind: LabelKind, released: bool, notes: list[str]
) -> list[Pairs]:
    """What stays in train, then `parts` held-out tenths. Rows keep their order."""
    labels = [label for label in dict.fromkeys(pairs.labels) if label is not None]
    strata: dict[str | None, int] = {label: at for at, label in enumerate(labels)}
    if kind.by_query:
        # Only queries with a right answer are scored, so every part needs some.
        right = {label for label in labels if (label_number(label) or 0) > 0}
        right = right or {positive_label(order_labels(labels), released)}
        strata = {label: int(label in right) for label in labels}
    elif kind.per_word or (are_scores(labels) if kind.scale is None else kind.scale):
        strata = dict.fromkeys(labels, 0)
    classes = np.fromiter(map((strata | {None: -1}).__getitem__, pairs.labels), np.int32)
    labelled = classes >= 0
    ids = None if released else pairs.group_ids
    what = "groups" if ids else "queries" if kind.by_query else None

    def is_cut(part: np.ndarray) -> bool:
        return int(np.count_nonzero(np.bincount(part[labelled]))) > parts

    part = np.zeros(len(pairs), np.int8)
    if released and what:
        answered = np.bincount(pairs.groups, classes > 0) > 0
        queries, of_query = np.unique(pairs.groups[labelled]), np.zeros(len(answered), np.int8)
        of_query[queries] = _deal(answered[queries], parts)
        part = of_query[pairs.groups]
    elif what:
        names = (key.encode(errors="replace") for key in ids or pairs.queries or pairs.text_a)
        keys = np.fromiter(map(xxhash.xxh3_64_intdigest, names), np.uint64)
        part = _by_hash(keys, classes, parts, parts + 1 if kind.by_query else 2 * parts + 1)
    elif not released:
        part = _by_hash(split_keys(pairs), classes, parts, 2 * parts + 1) * labelled
    if not (what or is_cut(part)):
        part[labelled] = _deal(classes[labelled], parts)
    if not is_cut(part):
        raise PairtuneError(
            f"{pairs.source} has too few {what or 'labelled rows of each class'} to hold some out "
            f"({labelled.sum():,} labelled rows in all). Add rows, or pass --dev_file."
        )
    sizes = [
        f"{count((part == at).sum(), 'row')} as {name}" for at, name in ((1, "dev"), (2, "test"))
    ]
    how = f", by whole {what}" if what else ""
    notes.append(f"Held out {' and '.join(sizes[:parts])} from {pairs.source}{how}.")
    if not what and pairs.text_b is not None:
        # A handful of texts are prompts or classes, which every split should have.
        distinct = [np.count_nonzero(np.diff(np.sort(keys))) + 1 for keys in text_keys(pairs)]
        if keyed := [
            (n, side) for n, side in zip(distinct, "ab", strict=True) if 5 <= n <= len(pairs) / 2
        ]:
            texts, side = min(keyed)
            notes.append(
                f"text_{side} repeats like a key ({texts:,} texts in {len(pairs):,} rows), so dev "
                f"shares texts with train. To score on unseen ones: --group_column text_{side}"
            )
    return [take(pairs, np.flatnonzero(part == at)) for at in range(parts + 1)]


def _by_hash(keys: np.ndarray, classes: np.ndarray, parts: int, fewest: int) -> np.ndarray:
    """A part for each row, 0 being train. A row without a label has the class -1.

    A row's key decides, so no other row can move it. The exception is a class so rare that
    chance gave some part none of it: if it has `fewest` keys, that part gets the nearest.
    """
    keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    part = (keys < np.uint64(SHARE * 2**64)).astype(np.int8)
    if parts > 1:
        part[keys >= np.uint64((1 - SHARE) * 2**64)] = 2

    def supply(members: np.ndarray, wanted: int, least: int) -> None:
        if wanted in (has := part[members]):
            return
        own = keys[members]
        if len(np.unique(own)) >= least:
            own = np.sort(own[has == np.bincount(has).argmax()])
            part[keys == own[(len(own) // 2, 0, -1)[wanted]]] = wanted

    sizes = np.bincount(classes[classes >= 0])
    # The rarest class comes first, and there are no classes to speak of past the limit.
    kinds = np.argsort(sizes, kind="stable").tolist() if len(sizes) <= MAX_CLASSES else []
    for kind in (*kinds, None):
        members = classes >= 0 if kind is None else classes == kind
        for wanted in range(1, parts + 1):
            supply(members, wanted, parts + 1 if kind is None else fewest)
    for kind in kinds:
        supply(classes == kind, 0, 1)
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
