"""--weight_column: how much each training row counts."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pairtune.data.columns import Columns
from pairtune.data.ledger import Ledger
from pairtune.data.numbers import MISSING, NO_LABEL, loose_number
from pairtune.data.pairs import Pairs
from pairtune.data.table import Lines, Row, cell_text, shown
from pairtune.utils.errors import PairtuneError

_LARGEST = 1e18


def read_weights(columns: Columns, rows: Sequence[Row]) -> list[float] | None:
    """These rows' weights, with NaN for an empty cell; None unless the flag asks for them."""
    wanted, at = columns.options.weight_column, columns.at("weight")
    if wanted is None or wanted.casefold() == "none" and at is None:
        return None
    if at is None:
        raise columns.no_such_column(wanted, "--weight_column")
    weights = []
    for line, cells in rows:
        cell = cell_text(cells[at])
        weight = math.nan if cell in NO_LABEL or cell in MISSING else loose_number(cell)
        if weight is None or weight < 0 or weight > _LARGEST:
            raise PairtuneError(
                f"{columns.table.where(line)}: the weight in {columns.listed([at])} is "
                f"{shown(cell)}. Write a number from 0 to {_LARGEST:g} there."
            )
        weights.append(weight)
    return weights


def settle_weights(train: Pairs, ledger: Ledger) -> Pairs:
    """The training rows, of which those with the weight 0 have lost their label.

    So such a row brings in no class, moves no scale and is never held out to choose an epoch.
    """
    if train.weights is None:
        return train
    weights = np.array(train.weights)
    is_used = np.array([label is not None for label in train.labels])
    if not is_used.any():  # They may all be matches, for which negatives will be mined.
        is_used[:] = True
    if len(lacking := np.flatnonzero(is_used & np.isnan(weights))):
        raise PairtuneError(
            f"{train.where(lacking[0])}: the row has no weight. Write 1 for an ordinary row, or 0 "
            "for one that should not count."
        )
    if not weights[is_used].any():
        raise PairtuneError(
            f"Every weight in {train.source} is 0, so there is nothing to learn from. Check "
            "--weight_column."
        )
    weights[np.isnan(weights)] = weights[is_used].mean()
    labels = list(train.labels)
    if len(idle := np.flatnonzero(is_used & (weights == 0))):
        lines = Lines(train.lines[idle[:5]].tolist(), len(idle))
        why = f"weight 0 in {len(idle):,} of {len(train):,} rows: neither trained on nor scored"
        ledger.skip("rows", f"{train.source}, {lines.listed(train.unit)}", why)
        for row in idle.tolist():
            labels[row] = None
    return replace(train, labels=labels, weights=weights.tolist())
