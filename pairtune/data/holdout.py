"""Cutting a dev and a test split from the training rows."""

import numpy as np
import xxhash

from pairtune.data.labels import LabelKind
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.data.repeats import split_keys, take, text_keys
from pairtune.data.units import unit_of
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import count

SHARE = 0.1
FEW_ROWS = 300
"""Up to this many labelled rows, a tenth says too little, so cross-validation judges a model."""
# Not the run's seed: runs that are to be compared must hold out the same rows.
_SEED = 20_240_229


class Holdout:
    """Holds out `parts` tenths of some rows. Part 0 is train, 1 is dev and 2 is test."""

    def __init__(self, pairs: Pairs, parts: int, kind: LabelKind) -> None:
        self.pairs, self.parts, self._unit = pairs, parts, unit_of(kind)
        labels = [label for label in dict.fromkeys(pairs.labels) if label is not None]
        numbers = self._unit.strata(labels, kind.scale) | {None: -1}
        self.classes = np.fromiter(map(numbers.__getitem__, pairs.labels), np.int32)
        """(rows,) int32: the classes of which every part should get some; -1 for no label."""
        self.whole = "groups" if pairs.group_ids else self._unit.held_out_whole
        """What is held out whole, if not single rows."""

    def cut(self, part: np.ndarray, notes: list[str]) -> list[Pairs]:
        """The rows of each part in turn, given each row's `part`. Rows keep their order."""
        pairs, labelled = self.pairs, self.classes >= 0
        if not self._fills_every_part(part):
            raise PairtuneError(
                f"{pairs.source} has too few {self.whole or 'labelled rows of each class'} to hold "
                f"some out ({labelled.sum():,} labelled rows in all). Add rows, or pass --dev_file."
            )
        names = ("dev", "test")[: self.parts]
        sizes = [
            f"{count((part == at).sum(), 'row')} as {name}" for at, name in enumerate(names, 1)
        ]
        how = f", by whole {self.whole}" if self.whole else ""
        notes.append(f"Held out {' and '.join(sizes)} from {pairs.source}{how}.")
        if not self.whole and pairs.text_b is not None:
            notes += _advice_on_repeats(pairs)
        return [take(pairs, np.flatnonzero(part == at)) for at in range(self.parts + 1)]

    def _fills_every_part(self, part: np.ndarray) -> bool:
        return int(np.count_nonzero(np.bincount(part[self.classes >= 0]))) > self.parts

    def assign(self) -> np.ndarray:
        """(rows,) int8: each row's part, by a hash of its texts, its query or its group."""
        pairs, parts = self.pairs, self.parts
        fewest = self._unit.fewest_to_share(parts)
        if not self.whole:
            part = _by_hash(split_keys(pairs), self.classes, parts, fewest)
            labelled = self.classes >= 0
            part[~labelled] = 0
            if not self._fills_every_part(part):
                part[labelled] = _deal(self.classes[labelled], parts)
            return part
        names = pairs.group_ids or pairs.queries or pairs.text_a
        encoded = (name.encode(errors="replace") for name in names)
        keys = np.fromiter(map(xxhash.xxh3_64_intdigest, encoded), np.uint64)
        return _by_hash(keys, self.classes, parts, fewest)


def _advice_on_repeats(pairs: Pairs) -> list[str]:
    """A note, if one of the texts repeats so much that dev will share it with train."""
    distinct = [int(np.count_nonzero(np.diff(np.sort(keys)))) + 1 for keys in text_keys(pairs)]
    # A handful of texts are prompts or classes, which every split should have.
    keyed = [(n, side) for n, side in zip(distinct, "ab", strict=True) if 5 <= n <= len(pairs) / 2]
    if not keyed:
        return []
    texts, side = min(keyed)
    return [
        f"text_{side} repeats like a key ({texts:,} texts in {len(pairs):,} rows), so dev shares "
        f"texts with train. To score on unseen ones: --group_column text_{side}"
    ]


def _by_hash(keys: np.ndarray, classes: np.ndarray, parts: int, fewest: int) -> np.ndarray:
    """A part for each row, from its key.

    A row's key decides, so no other row can move it. The exception is a class so rare that
    chance gave some part none of it: if it has `fewest` keys, that part gets the nearest.
    """
    keys = (keys ^ (keys >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    part = (keys < np.uint64(SHARE * 2**64)).astype(np.int8)
    if parts > 1:
        part[keys >= np.uint64((1 - SHARE) * 2**64)] = 2

    def supply(members: np.ndarray, wanted: int, least: int) -> None:
        """Move one key to the `wanted` part, if it has none of these rows and they have enough."""
        has = part[members]
        if wanted in has or len(np.unique(keys[members])) < least:
            return
        spare = np.sort(keys[members][has == np.bincount(has).argmax()])
        # Train has the middle of the keys' range, dev its low end and test its high end.
        nearest = (spare[len(spare) // 2], spare[0], spare[-1])[wanted]
        part[keys == nearest] = wanted

    sizes = np.bincount(classes[classes >= 0])
    # Past the limit, there are no classes to speak of.
    rarest_first = np.argsort(sizes, kind="stable").tolist() if len(sizes) <= MAX_CLASSES else []
    for each in rarest_first:
        for wanted in range(1, parts + 1):
            supply(classes == each, wanted, fewest)
    for wanted in range(1, parts + 1):
        supply(classes >= 0, wanted, parts + 1)
    for each in rarest_first:
        supply(classes == each, 0, 1)
    return part


def _deal(strata: np.ndarray, parts: int) -> np.ndarray:
    """A part for each item, drawn within its stratum. It serves where nearly all keys are equal."""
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
