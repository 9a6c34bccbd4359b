"""`Splitter`s that choose rows as earlier releases did, for their runs, which stored none."""

from dataclasses import replace

import numpy as np

from pairtune.compat import holdout, mining_1, mining_2, search_2
from pairtune.data.labels import LabelKind
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.settings import Reading
from pairtune.splits.splitter import Splitter

_NEGATIVES, _CANDIDATES = 3, 20
"""The defaults of --mine_negatives and --candidates."""


class _ThirdRules(Splitter):
    """Those of format 2."""

    def assign(self, train: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
        return holdout.by_hash(train, parts, kind)

    def add_negatives(self, splits: Splits, options: Reading, count: int | None) -> Splits:
        if splits.first_stage:
            added = search_2.with_candidates(splits, options.candidates or _CANDIDATES)
        elif count:
            added = self._mine(splits, options.mine_negatives or _NEGATIVES)
        else:
            return splits
        return replace(added, notes=[*added.notes, "Added negatives as the run did."])

    def _mine(self, splits: Splits, count: int) -> Splits:
        return mining_2.with_negatives(splits, count)


class _SecondRules(_ThirdRules):
    """Those of the later runs of format 1."""

    def _mine(self, splits: Splits, count: int) -> Splits:
        return mining_1.with_negatives(splits, count)


class _FirstRules(_SecondRules):
    """Those of the earliest runs."""

    def assign(self, train: Pairs, parts: int, kind: LabelKind) -> np.ndarray:
        return holdout.by_lot(train, parts, kind)


BY_NUMBER = {1: _FirstRules, 2: _SecondRules, 3: _ThirdRules}
