"""`Tolerance`: by how much two records may differ in a column, and still be the same thing.

With no flag and no answer it follows from the links, and errs towards keeping rows apart.
"""

from enum import IntEnum

import numpy as np

from pairtune.linking.column_differences import ColumnDifferences
from pairtune.linking.differences import Difference

_MOSTLY_AGREES = 1 / 3
"""A column mostly agrees if at most this share of the links that agree elsewhere differ in it."""
_FEWEST_LINKS = 30
_STANDS_OUT = 8
"""A column that differs this many times as often as the cleanest quarter tells things apart."""
_RARELY = 0.02
_MANY_VARIANTS = 0.1
_SAMPLE = 2000


class Tolerance(IntEnum):
    """What a column may differ by. Each level allows all that the one before it does."""

    NOTHING = 0
    """Only case, spacing, punctuation and a missing value."""
    TYPOS = 1
    """Typos and abbreviations."""
    NOISE = 2
    """Words that are added or left out."""
    SLIPS = 3
    """A dropped digit, or a value in the wrong column."""
    ERRORS = 4
    """A wrong value, if more distinctive columns agree than differ."""
    ANYTHING = 5


def tolerances(
    differences: ColumnDifferences, links: np.ndarray, ignored: np.ndarray
) -> np.ndarray:
    """Each column's `Tolerance`, from the pairs that match by their scores.

    ignored: a mask of the columns that are known to say nothing
    """
    tables = differences.tables
    sample = links[:: max(len(links) // _SAMPLE, 1)]
    if not tables.single and 2 * differences.are_reworded(sample).sum() > len(sample):
        # Two sources that each use their own words also have their own prices and categories.
        return np.where(_makes_variants(differences), Tolerance.NOISE, Tolerance.ANYTHING)

    found = differences.of(links)
    is_present, is_real = found != Difference.MISSING, (found >= Difference.REAL) & ~ignored
    agrees_elsewhere = is_present & (is_real.sum(axis=1, keepdims=True) == is_real)
    differing = (agrees_elsewhere & (found >= Difference.SLIP)).sum(axis=0)
    mostly_agrees = differing <= _MOSTLY_AGREES * agrees_elsewhere.sum(axis=0)
    mostly_agrees &= agrees_elsewhere.any(axis=0)

    # In a dirty table every column holds a wrong value now and then, and none stands out.
    rates = (found >= Difference.REAL).sum(axis=0) / np.maximum(is_present.sum(axis=0), 1)
    is_measured = differences.is_distinctive & (is_present.sum(axis=0) >= _FEWEST_LINKS)
    measured = np.sort(rates[is_measured])
    usual_rate = measured[(len(measured) - 1) // 4] if len(measured) > 2 else 0.0
    has_errors = mostly_agrees & (rates > 0) & (rates <= _STANDS_OUT * usual_rate)
    # Where no row was ever typed differently, an added word is no accident: Phone 13 Pro.
    alike = links[~is_real.any(axis=1)]
    is_tidy = differences.are_noisy(alike).sum() <= _RARELY * len(alike)
    adds_on_purpose = is_tidy & (found == Difference.ADDITION).any(axis=0)
    return np.select(
        [has_errors, adds_on_purpose, mostly_agrees],
        [Tolerance.ERRORS, Tolerance.TYPOS, Tolerance.SLIPS],
        Tolerance.NOISE,
    )


def _makes_variants(differences: ColumnDifferences) -> np.ndarray:
    """For each column, whether it is like a size: many records of one table differ in it alone."""
    import pandas as pd

    found, is_distinctive = np.zeros(len(differences.columns), bool), differences.is_distinctive
    values = pd.DataFrame({at: column.value_of for at, column in enumerate(differences.columns)})
    size = len(differences.tables.left)
    for table in values[:size], values[size:]:
        is_named = (table.loc[:, is_distinctive] > 0).any(axis=1)
        for at in np.flatnonzero(~is_distinctive) if is_named.any() else ():
            others = table[is_named & (table[at] > 0)].drop_duplicates().drop(columns=at)
            found[at] |= others.duplicated(keep=False).sum() >= _MANY_VARIANTS * len(table)
    return found
