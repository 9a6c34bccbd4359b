"""Which column of one table is compared with which of the other."""

import re
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from pairtune.data.names import name_key
from pairtune.data.records import Records
from pairtune.data.words import split_words
from pairtune.linking.tables import DistinctRecords, Tables
from pairtune.retrieval.trigrams import TextIndex
from pairtune.utils.errors import PairtuneError

_SAMPLE = 300
_FEWEST_SERIALS = 20
_LEAST_AFFINITY = 0.15
_SAME_NAME = 1.0
"""What an equal name adds to two columns' affinity, which is otherwise under 1."""
_SAME_PLACE = 0.5
"""The same for columns with no header, which are named by their places."""
_UNNAMED = re.compile(r"column_\d+")


class ColumnPair(BaseModel, frozen=True):
    """Two columns that are compared. Within one table, they are the same."""

    a: str
    b: str

    def cells(self, tables: Tables) -> list[str]:
        """Each record's cell: the first table's, and then those of the second if there is one."""
        left = tables.left.column(self.a)
        return left if tables.single else left + tables.right.column(self.b)

    def __str__(self) -> str:
        return self.a if self.a == self.b else f"{self.a} = {self.b}"


def pair_columns(tables: Tables, wanted: Sequence[str] = ()) -> list[ColumnPair]:
    """Each column with the one that holds the same thing, by their values and their names.

    wanted: columns to compare even if they seem only to number the rows
    """
    left, right = useful_columns(tables.left, wanted), useful_columns(tables.right, wanted)
    if tables.single or len(left) == len(right) == 1:
        named = list(zip(left, right, strict=True))
    else:
        named = _by_affinity(tables, left, right)
    if not named or (len(named) < min(len(left), len(right)) and _say_little(tables, named)):
        a, b = tables.left.rows, tables.right.rows
        raise PairtuneError(
            f"{a.source} and {b.source} share no column that tells records apart, by its name or "
            f"its values. The header ({a.unit} 1) of the first has {', '.join(a.fields)}, and that "
            f"of the second {', '.join(b.fields)}. Give the columns that belong together one name."
        )
    return [ColumnPair(a=a, b=b) for a, b in named]


def saved_columns(tables: Tables, saved: Sequence[ColumnPair]) -> list[ColumnPair]:
    """A saved matcher's columns, under the names that these tables give them."""

    def find(table: DistinctRecords, wanted: str) -> str:
        names = list(table.rows.fields)
        alike = [name for name in names if name_key(name) == name_key(wanted)]
        if not alike:
            raise PairtuneError(
                f"{table.rows.source}, {table.rows.unit} 1: the saved matcher compares the column "
                f"{wanted!r}, but the header has {', '.join(names)}. Rename or add that column."
            )
        return wanted if wanted in names else alike[0]

    return [ColumnPair(a=find(tables.left, each.a), b=find(tables.right, each.b)) for each in saved]


def useful_columns(table: DistinctRecords, wanted: Sequence[str] = ()) -> list[str]:
    """All but the empty columns, and those that only number the rows and are not `wanted`."""
    filled = [name for name, cells in table.rows.fields.items() if any(cells)]
    keys = set(map(name_key, wanted))
    useful = (n for n in filled if name_key(n) in keys or not _numbers_rows(table.rows, n))
    return list(useful) or filled


def _numbers_rows(rows: Records, name: str) -> bool:
    """Whether a column is an id, or counts the rows from about 1. Duplicates differ in it."""
    if name == rows.repeated_id:
        return True
    cells = rows.fields[name]
    if len(cells) < _FEWEST_SERIALS or not all(
        cell.isdecimal() and len(cell) < 19 for cell in cells
    ):
        return False
    numbers = set(map(int, cells))
    return len(numbers) == len(cells) and max(numbers) < 1.5 * len(cells)


def _say_little(tables: Tables, named: list[tuple[str, str]]) -> bool:
    """Whether many records of each table are equal in these columns, as in a city alone."""
    for side, table in enumerate((tables.left, tables.right)):
        values = set(zip(*(table.column(names[side]) for names in named), strict=True))
        if len(values) > len(table) / 4:
            return False
    return True


def _by_affinity(tables: Tables, left: list[str], right: list[str]) -> list[tuple[str, str]]:
    """The pairing in which the columns agree most, over records that look like each other."""
    from scipy.optimize import linear_sum_assignment

    rows_a, rows_b = _look_alikes(tables, left, right)
    samples_a = [_sample(tables.left, name, rows_a) for name in left]
    samples_b = [_sample(tables.right, name, rows_b) for name in right]
    index = TextIndex.of_trigrams(np.ravel(samples_a).tolist(), np.ravel(samples_b).tolist())
    rows = np.arange(len(rows_a))
    affinity = np.zeros((len(left), len(right)))
    for i, j in np.ndindex(affinity.shape):
        filled = rows[(samples_a[i] != "") & (samples_b[j] != "")]
        cosines = index.scores(i * len(rows) + filled, j * len(rows) + filled)
        # One imagined disagreement, so that a single cell does not pair two columns.
        affinity[i, j] = cosines.sum() / (len(filled) + 1)
        if name_key(left[i]) == name_key(right[j]):
            affinity[i, j] += _SAME_PLACE if _UNNAMED.fullmatch(left[i]) else _SAME_NAME
    affinity[affinity < _LEAST_AFFINITY] = 0
    chosen = zip(*linear_sum_assignment(affinity, maximize=True), strict=True)
    return [(left[i], right[j]) for i, j in chosen if affinity[i, j]]


def _look_alikes(tables: Tables, left: list[str], right: list[str]) -> tuple[np.ndarray, ...]:
    """Records of the two tables that are likely to match, side by side."""

    def texts(table: DistinctRecords, names: list[str], most: int) -> list[str]:
        columns = [table.column(name)[:most] for name in names]
        return [" ".join(cells) for cells in zip(*columns, strict=True)]

    index = TextIndex.of_trigrams(
        texts(tables.left, left, 10 * _SAMPLE), texts(tables.right, right, 100_000)
    )
    rows_a, rows_b = index.nearest(range(index.queries.shape[0]), 1)
    likeliest = np.argsort(-index.scores(rows_a, rows_b), kind="stable")[:_SAMPLE]
    return rows_a[likeliest], rows_b[likeliest]


def _sample(table: DistinctRecords, name: str, records: np.ndarray) -> np.ndarray:
    cells = table.column(name)
    return np.array([" ".join(split_words(cells[record])) for record in records], object)
