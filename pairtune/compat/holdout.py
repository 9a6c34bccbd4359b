"""Dev and test as earlier releases held them out. Nothing here may move a row.

Each function gives (rows,) int8: 0 for train, 1 for dev and, with two `parts`, 2 for test.
"""

from collections.abc import Callable, Sequence

import numpy as np
import xxhash

from pairtune.compat.positive_label import first_positive_label
from pairtune.data.labels import LabelKind, are_scores, label_number, order_labels, positive_label
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import split_keys

_SHARE = 0.1
_SEED = 20_240_229
_MOST_CLASSES = 1_000


def by_lot(pairs: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
    """The first rules drew rows, or queries, at random within each class."""
    classes = _classes(pairs, kind, first_positive_label)
    if not kind.by_query:
        return _deal_labelled(classes, parts)
    is_answered = np.bincount(pairs.groups, classes > 0) > 0
    queries = np.unique(pairs.groups[classes >= 0])
    part_of_query = np.zeros(len(is_answered), np.int8)
    part_of_query[queries] = _deal(is_answered[queries], parts)
    return part_of_query[pairs.groups]


def by_hash(pairs: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
    """The later rules went by a hash of each row's group, query or texts."""
    classes = _classes(pairs, kind, positive_label)
    fewest = parts + 1 if kind.by_query else 2 * parts + 1
    if pairs.group_ids or kind.by_query:
        names = pairs.group_ids or pairs.queries or pairs.text_a
        keys = [xxhash.xxh3_64_intdigest(name.encode(errors="replace")) for name in names]
        return _by_keys(np.array(keys, np.uint64), classes, parts, fewest)
    part = _by_keys(split_keys(pairs), classes, parts, fewest)
    part[classes < 0] = 0
    return part if len(np.unique(part[classes >= 0])) > parts else _deal_labelled(classes, parts)


def _classes(pairs: Pairs, kind: LabelKind, positive: Callable[[Sequence[str]], str]) -> np.ndarray:
    """(rows,): the classes of which every part was to get some; -1 for no label."""
    labels = [label for label in dict.fromkeys(pairs.labels) if label is not None]
    if kind.by_query:
        right = {label for label in labels if (label_number(label) or 0) > 0}
        right = right or {positive(order_labels(labels))}
        numbers = [int(label in right) for label in labels]
    elif kind.per_word or kind.several or kind.scale or (kind.scale is None and are_scores(labels)):
        numbers = [0] * len(labels)
    else:
        numbers = list(range(len(labels)))
    of_label = dict(zip([*labels, None], [*numbers, -1], strict=True))
    return np.array([of_label[label] for label in pairs.labels], np.int32)


def _by_keys(keys: np.ndarray, classes: np.ndarray, parts: int, fewest: int) -> np.ndarray:
    """The lowest tenth of keys is dev, and the highest test. Each part gets one of each class."""
    keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    part = (keys < np.uint64(_SHARE * 2**64)).astype(np.int8)
    if parts > 1:
        part[keys >= np.uint64((1 - _SHARE) * 2**64)] = 2

    def supply(members: np.ndarray, wanted: int, least: int) -> None:
        has = part[members]
        if wanted not in has and len(np.unique(keys[members])) >= least:
            spare = np.sort(keys[members][has == np.bincount(has).argmax()])
            part[keys == spare[(len(spare) // 2, 0, -1)[wanted]]] = wanted

    sizes = np.bincount(classes[classes >= 0])
    rarest_first = np.argsort(sizes, kind="stable").tolist() if len(sizes) <= _MOST_CLASSES else []
    held_out = range(1, parts + 1)
    for each in rarest_first:
        for wanted in held_out:
            supply(classes == each, wanted, fewest)
    for wanted in held_out:
        supply(classes >= 0, wanted, parts + 1)
    for each in rarest_first:
        supply(classes == each, 0, 1)
    return part


def _deal_labelled(classes: np.ndarray, parts: int) -> np.ndarray:
    part = np.zeros(len(classes), np.int8)
    part[classes >= 0] = _deal(classes[classes >= 0], parts)
    return part


def _deal(strata: np.ndarray, parts: int) -> np.ndarray:
    """A part for each item, drawn within its stratum."""
    order = np.random.RandomState(_SEED).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    sizes = np.unique(strata, return_counts=True)[1]
    dealt = np.zeros(len(strata), np.int8)
    starts, spare, due = np.cumsum(sizes) - sizes, sizes - 1, _SHARE * sizes
    wanted = max(1, round(_SHARE * len(strata)))
    for part in range(1, parts + 1):
        counts = np.minimum(np.maximum(due.astype(np.int64), sizes >= 2 * parts + 1), spare)
        owed = [stratum for stratum in np.argsort(counts - due, kind="stable") if spare[stratum]]
        for stratum in owed[: max(0, wanted - counts.sum())]:
            counts[stratum] = min(counts[stratum] + 1, spare[stratum])
        for start, size in zip(starts, counts, strict=True):
            dealt[order[start : start + size]] = part
        starts, spare = starts + counts, spare - counts
    return dealt
