"""Which rows hold the same pair, if case and spacing are ignored.

Runs store these hashes, so the hash of a given text must never change.
"""

from weakref import WeakKeyDictionary

import numpy as np

from pairtune.data import vocabulary
from pairtune.data.pairs import Pairs

EMPTY = np.uint64(vocabulary.text_key(""))
"""The key of a text with nothing in it but spaces."""

_keys: WeakKeyDictionary[Pairs, np.ndarray] = WeakKeyDictionary()


def text_keys(pairs: Pairs) -> np.ndarray:
    """A hash of each text, as (texts, rows) uint64.

    Among millions of texts, no two are likely to share one by chance.
    """
    if pairs not in _keys:
        columns = [pairs.text_a] if pairs.text_b is None else [pairs.text_a, pairs.text_b]
        keys = np.empty((len(columns), len(pairs)), np.uint64)
        for side, column in zip(keys, columns, strict=True):
            side[:] = vocabulary.text_keys(column)
        _keys[pairs] = keys
    return _keys[pairs]


def take(pairs: Pairs, rows: np.ndarray) -> Pairs:
    """`pairs.take`, which keeps any keys already worked out."""
    taken = pairs.take(rows)
    if pairs in _keys:
        _keys[taken] = _keys[pairs][:, rows]
    return taken


def pair_keys(pairs: Pairs, either_order: bool = False) -> np.ndarray:
    """A hash of each row's pair, as (rows,) uint64."""
    keys = text_keys(pairs)
    if len(keys) == 1:
        return keys[0]
    first, second = (keys.min(axis=0), keys.max(axis=0)) if either_order else keys
    return first * np.uint64(0x9E3779B97F4A7C16) + (second ^ (second >> np.uint64(29)))


def row_keys(columns: list[list[str]]) -> list[int]:
    """A hash of each row's texts. It is a sum, so the columns' roles and order do not count."""
    return (
        np.array([vocabulary.text_keys(texts) for texts in columns], np.uint64).sum(axis=0).tolist()
    )


def split_keys(pairs: Pairs) -> np.ndarray:
    """The hash that holds a row out, as (rows,) uint64. No choice among its texts changes it."""
    if pairs.row_keys is None:
        return text_keys(pairs).sum(axis=0)
    return np.array(pairs.row_keys, np.uint64)


def row_ids(pairs: Pairs) -> np.ndarray:
    """A hash for each row, as (rows,) uint64: of its texts, and of how often they came before."""
    keys = split_keys(pairs)
    order = np.argsort(keys, kind="stable")
    earlier_copies = np.empty(len(keys), np.uint64)
    earlier_copies[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys + earlier_copies


def first_rows(keys: np.ndarray) -> np.ndarray:
    """For each row, the first row that has its key."""
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    return first[which]


def matching_rows(earlier: Pairs, other: Pairs) -> np.ndarray:
    """For each row of `other`, the first row of `earlier` with its texts in any order, or -1."""
    if not len(earlier):
        return np.full(len(other), -1)
    known, first = np.unique(pair_keys(earlier, either_order=True), return_index=True)
    keys = pair_keys(other, either_order=True)
    at = np.minimum(np.searchsorted(known, keys), len(known) - 1)
    return np.where(known[at] == keys, first[at], -1)


def shared_with(rows: Pairs, held_out: Pairs, by_query: bool) -> np.ndarray:
    """(rows,) bool: the rows that would give `held_out` away, by their pair or by their query."""
    if by_query:
        return np.isin(text_keys(rows)[0], text_keys(held_out)[0])
    return matching_rows(held_out, rows) >= 0
