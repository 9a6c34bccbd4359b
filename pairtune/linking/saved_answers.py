"""`SavedAnswers`: answers as a saved matcher holds them, with hashes in place of records."""

from collections.abc import Iterator, Sequence
from itertools import chain, combinations, permutations

import numpy as np
from pydantic import BaseModel

from pairtune.data.names import name_key
from pairtune.linking.answers import Answer
from pairtune.linking.columns import ColumnPair
from pairtune.linking.references import WHOLE_TEXT, RecordFinder, Reference
from pairtune.utils.log import logger
from pairtune.utils.wording import count

Finders = tuple[RecordFinder, RecordFinder]
"""Those of two tables, or the same one twice."""


class SavedAnswers(BaseModel, frozen=True):
    """The answers that were given while the tables had the same columns."""

    columns: tuple[tuple[str, ...], tuple[str, ...]]
    """For each table, the columns that the references were made from."""
    pairs: tuple[tuple[Reference, Reference, bool], ...]

    @staticmethod
    def of(
        finders: Finders, compared: Sequence[ColumnPair], pairs: Sequence[tuple[int, int, bool]]
    ) -> "SavedAnswers":
        """From (row of the first table, row of the second, whether they match)."""
        left, right = finders
        names = [each.a for each in compared], [each.b for each in compared]
        columns = _telling(left, names[0]), _telling(right, names[1])
        firsts = left.references([a for a, _, _ in pairs], columns[0])
        seconds = right.references([b for _, b, _ in pairs], columns[1])
        labels = [is_match for _, _, is_match in pairs]
        return SavedAnswers(columns=columns, pairs=tuple(zip(firsts, seconds, labels, strict=True)))

    def renamed(self, finders: Finders) -> "SavedAnswers | None":
        """The same under the names that the columns have now; None if one of them is gone."""
        columns = []
        for side, finder in enumerate(finders):
            names = self.columns[side]
            contents = [each.content for each in self._references(finders, side)]
            own = {name_key(name): name for name in finder.columns if name != WHOLE_TEXT}
            kept = [name if name in finder.columns else own.get(name_key(name)) for name in names]
            if None in kept:
                free = [name for name in own.values() if name not in kept]
                found = finder.likeliest_columns(_completed(kept, free), contents)
            else:
                found = tuple(filter(None, kept))
            if found is None:
                logger.warning(
                    f"The saved matcher knows the records of {count(len(self.pairs), 'answer')} by "
                    f"the column {names[kept.index(None)]!r} too, which {finder.table.source} "
                    "lacks. To have them obeyed, add that column, or pass them as --labels."
                )
                return None
            columns.append(found)
        return self.model_copy(update={"columns": tuple(columns)})

    def find(self, finders: Finders) -> list[Answer]:
        """Those of the answers whose records are in these tables."""
        left, right = (
            finder.find(self._references(finders, side), self.columns[side])
            for side, finder in enumerate(finders)
        )
        return [
            Answer(left[a], right[b], is_match, "the saved matcher")
            for a, b, is_match in self.pairs
            if a in left and b in right
        ]

    def _references(self, finders: Finders, side: int) -> list[Reference]:
        """All that point into one of the tables."""
        if finders[0] is finders[1]:
            return [each for a, b, _ in self.pairs for each in (a, b)]
        return [(a, b)[side] for a, b, _ in self.pairs]


def _telling(finder: RecordFinder, compared: list[str]) -> tuple[str, ...]:
    """The compared columns, which any later table has, unless it takes all to tell rows apart."""
    every = tuple(finder.table.fields)
    fewer = tuple(name for name in every if name in compared) or every
    distinct = (len(np.unique(finder.contents(columns))) for columns in (fewer, every))
    return fewer if fewer == every or len(set(distinct)) == 1 else every


def _completed(names: list[str | None], free: list[str]) -> Iterator[tuple[str, ...]]:
    """Each way to fill the gaps among the names with free ones, first in the order they have."""
    gaps = names.count(None)
    for chosen in chain(combinations(free, gaps), permutations(free, gaps)):
        filling = iter(chosen)
        yield tuple(name or next(filling) for name in names)
