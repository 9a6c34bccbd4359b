"""Which column of one table is compared with which of the other, and how."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pairtune.data.names import name_key
from pairtune.data.nearest import TextIndex, split_words
from pairtune.data.records import Records
from pairtune.linking.tables import Table, Tables
from pairtune.utils.errors import PairtuneError

Kind = Literal["name", "short_name", "personal", "text", "number"]
"""A name says who or what the record is, so a different one counts for more. A short name, such
as a first name, may be all that tells relatives apart. A personal value, such as a date of birth,
is one that relatives do not share."""

_SHORT_NAME = re.compile(
    r"(first|given|fore|f|full|person|customer|client|contact|patient|member|employee)? ?(name)?"
    r"|vorname|prenom|nombre|nome|姓 名"
)
_PERSONAL = re.compile(r"birth|\b(born|dob|ssn|soc sec|social security|passport|national id)\b")
_NAMING = re.compile(
    r"name|title|\b(first|last|given|family|person|company|firm|organi[sz]ation)\b|nom\b|名"
)
_BOOKKEEPING = re.compile(r"\b(created|updated|modified|imported|scraped|timestamp)\b")
_SAMPLE = 300
_FEWEST_SERIALS = 20
_LEAST_AFFINITY = 0.15
_SAME_NAME = 0.5
"""What an equal name adds to two columns' affinity, which is otherwise at most 1."""


class ColumnPair(BaseModel, frozen=True):
    """Two columns that are compared. Within one table, they are the same."""

    a: str
    b: str
    kind: Kind = "text"

    def __str__(self) -> str:
        return self.a if self.a == self.b else f"{self.a} = {self.b}"


def pair_columns(tables: Tables) -> list[ColumnPair]:
    """Each column with the one that holds the same thing, by their values and their names."""
    left, right = useful_columns(tables.left), useful_columns(tables.right)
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
    columns = [ColumnPair(a=a, b=b, kind=_kind(tables, a, b)) for a, b in named]
    kinds = [column.kind for column in columns]
    if "text" in kinds and "name" not in kinds and "short_name" not in kinds:
        # Where no header says which column is the name, it usually comes first.
        first = kinds.index("text")
        columns[first] = columns[first].model_copy(update={"kind": "name"})
    return columns


def saved_columns(tables: Tables, saved: Sequence[ColumnPair]) -> list[ColumnPair]:
    """A saved matcher's columns, under the names that these tables give them."""

    def find(table: Table, wanted: str) -> str:
        names = list(table.rows.fields)
        alike = [name for name in names if name_key(name) == name_key(wanted)]
        if not alike:
            raise PairtuneError(
                f"{table.rows.source}, {table.rows.unit} 1: the saved matcher compares the column "
                f"{wanted!r}, but the header has {', '.join(names)}. Rename or add that column."
            )
        return wanted if wanted in names else alike[0]

    return [
        ColumnPair(a=find(tables.left, each.a), b=find(tables.right, each.b), kind=each.kind)
        for each in saved
    ]


def useful_columns(table: Table) -> list[str]:
    """All but the empty columns, and those about the row rather than the thing in it."""
    filled = [name for name, cells in table.rows.fields.items() if any(cells)]
    return [name for name in filled if not _is_bookkeeping(table.rows, name)] or filled


def as_number(cell: str) -> float:
    """The number in a cell such as 12.5 or $1,200; NaN if it holds anything else."""
    try:
        number = float(cell.strip("$€£¥ ").replace(",", ""))
    except ValueError:
        return np.nan
    return number if abs(number) < 1e30 else np.nan


def _is_bookkeeping(rows: Records, name: str) -> bool:
    """Whether a column numbers the rows, or says when each was written. Duplicates differ in it."""
    if name == rows.repeated_id or _BOOKKEEPING.search(_words(name)):
        return True
    cells = rows.fields[name]
    if len(cells) < _FEWEST_SERIALS or not all(
        cell.isdecimal() and len(cell) < 19 for cell in cells
    ):
        return False
    numbers = set(map(int, cells))
    return len(numbers) == len(cells) and max(numbers) - min(numbers) < 2 * len(cells)


def _say_little(tables: Tables, named: list[tuple[str, str]]) -> bool:
    """Whether many records of each table are equal in these columns, as in a city alone."""
    for side, table in enumerate((tables.left, tables.right)):
        values = set(zip(*(table.column(names[side]) for names in named), strict=True))
        if len(values) > len(table) / 4:
            return False
    return True


def _kind(tables: Tables, a: str, b: str) -> Kind:
    """What two columns hold, by their names and a sample of their values."""
    sides = (tables.left.column(a), tables.right.column(b))
    sample = [cell for cells in sides for cell in islice(filter(None, cells), _SAMPLE)]
    headers = _words(a), _words(b)
    if any(_PERSONAL.search(header) for header in headers):
        return "personal"
    if np.isfinite([as_number(cell) for cell in sample]).sum() > 0.9 * len(sample):
        return "number"
    is_short = sum(len(cell.split()) for cell in sample) <= 3.5 * len(sample)
    if is_short and any(_SHORT_NAME.fullmatch(header) for header in headers):
        return "short_name"
    return "name" if any(_NAMING.search(header) for header in headers) else "text"


def _words(name: str) -> str:
    """As in "first name" for "firstName"."""
    return " ".join(split_words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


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
            affinity[i, j] += _SAME_NAME
    affinity[affinity < _LEAST_AFFINITY] = 0
    chosen = zip(*linear_sum_assignment(affinity, maximize=True), strict=True)
    return [(left[i], right[j]) for i, j in chosen if affinity[i, j]]


def _look_alikes(tables: Tables, left: list[str], right: list[str]) -> tuple[np.ndarray, ...]:
    """Records of the two tables that are likely to match, side by side."""

    def texts(table: Table, names: list[str], most: int) -> list[str]:
        columns = [table.column(name)[:most] for name in names]
        return [" ".join(cells) for cells in zip(*columns, strict=True)]

    index = TextIndex.of_trigrams(
        texts(tables.left, left, 10 * _SAMPLE), texts(tables.right, right, 100_000)
    )
    rows_a, rows_b = index.nearest(range(index.queries.shape[0]), 1)
    likeliest = np.argsort(-index.scores(rows_a, rows_b), kind="stable")[:_SAMPLE]
    return rows_a[likeliest], rows_b[likeliest]


def _sample(table: Table, name: str, records: np.ndarray) -> np.ndarray:
    cells = table.column(name)
    return np.array([" ".join(split_words(cells[record])) for record in records], object)
