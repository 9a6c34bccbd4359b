"""Subgroups, for --by: scores for each value of a column."""

from collections.abc import Iterator

import numpy as np

from pairtune.data.names import name_key
from pairtune.data.pairs import Pairs
from pairtune.data.read import source_rows
from pairtune.data.table import cell_text
from pairtune.evaluation.assess import part_of
from pairtune.evaluation.scores import Scored
from pairtune.evaluation.summary import span
from pairtune.tasks.metrics import Scores, figure
from pairtune.tasks.targets import listed
from pairtune.utils.errors import PairtuneError
from pairtune.utils.wording import excerpt

_MOST_GROUPS = 500


def rows_by(pairs: Pairs, column: str) -> dict[str, list[int]]:
    """The rows that have each value, the commonest value first. `column` may be a position."""
    groups: dict[str, list[int]] = {}
    for row, value in enumerate(column_values(pairs, column)):
        groups.setdefault(value, []).append(row)
    if len(groups) > _MOST_GROUPS:
        raise PairtuneError(
            f"--by {column} makes {len(groups):,} groups of {pairs.source}, and the limit is "
            f"{_MOST_GROUPS}. Choose a column with fewer values."
        )
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def column_values(pairs: Pairs, column: str) -> Iterator[str]:
    """Each row's cell in any column of the file that it came from."""
    for chunk in source_rows(pairs):
        place = _place(chunk.columns, column, pairs)
        yield from (cell_text(row[place]) for row in chunk.rows)


def _place(names: list[str], column: str, pairs: Pairs) -> int:
    """Which of the file's columns the user means, by its name or its position."""
    if column in names:
        return names.index(column)
    if column.isdecimal() and 1 <= int(column) <= len(names):
        return int(column) - 1
    keys = [name_key(name) for name in names]
    if keys.count(name_key(column)) == 1:
        return keys.index(name_key(column))
    raise PairtuneError(f"{pairs.source} has no column {column!r}. It has {listed(names)}.")


def scores_by(split: Scored, groups: dict[str, list[int]]) -> dict[str, Scores]:
    """The scores of each group that `rows_by` gave."""
    return {
        value: {"rows": len(rows)} | part_of(split, np.array(rows)).scores
        for value, rows in groups.items()
    }


def group_rows(groups: dict[str, Scores], column: str, metrics: list[str]) -> list[list[str]]:
    """What `scores_by` gave, as a table with a header."""
    rows = [[column, "rows"]]
    for name in metrics:
        rows[0] += [name, "95% interval"]
    for value, scores in groups.items():
        rows.append([excerpt(value, 40) or "(empty)", f"{scores['rows']:,}"])
        for name in metrics:
            rows[-1] += [figure(name, scores[name]), span(name, scores.get(f"{name}_interval"))]
    return rows
