"""The `Pool`: a random sample of the user's rows, as the file of answers will hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.read import stream_rows
from pairtune.data.schema import TEXTS, Schema
from pairtune.data.settings import Reading
from pairtune.data.table import cell_text
from pairtune.labelling.answer_file import LABEL, column_key
from pairtune.utils.errors import PairtuneError

MOST_ROWS = 5000


@dataclass(frozen=True, eq=False)
class Pool:
    """Distinct rows with no empty text, in an order that follows from their texts."""

    pairs: Pairs
    keys: list[str]
    columns: list[str]
    text_columns: list[str]
    rows: list[list[str]]
    """The cells of `columns`, less the label, which is last."""
    total: int
    """The rows of the whole file."""

    @staticmethod
    def read(file: Any, options: Reading, schema: Schema | None) -> "Pool":
        """Stream a file of any size, and keep the rows with the lowest hashes."""
        kept: dict[str, tuple[list[str], list[str]]] = {}
        first, total = None, 0
        for chunk in stream_rows(file, options, schema=schema):
            first, total = first or chunk, total + len(chunk.rows)
            columns = filter(None, (chunk.pairs.text_a, chunk.pairs.text_b))
            for row, *texts in zip(chunk.rows, *columns, strict=True):
                if all(texts):
                    kept.setdefault(key_of(texts), (texts, list(map(cell_text, row))))
            kept = dict(sorted(kept.items())[:MOST_ROWS])
        if first is None or not kept:
            raise PairtuneError(f"{file} has no rows with all their texts. Check that it is whole.")

        # The user's own columns are kept if each text is simply one of them.
        sides = [list(side) for side in zip(*(texts for texts, _ in kept.values()), strict=True)]
        places = [at for at, name in enumerate(first.columns) if column_key(name) != LABEL]
        cells = {first.columns[at]: [row[at] for _, row in kept.values()] for at in places}
        names = [next((n for n in cells if cells[n] == side), None) for side in sides]
        if None in names or len({*map(column_key, cells)}) < len(places):
            cells = dict(zip(TEXTS, sides, strict=False))
            names = list(cells)
        pairs = Pairs.of(sides[0], sides[1] if len(sides) > 1 else None, first.pairs.source)
        rows = np.array(list(cells.values()), object).T.tolist()
        return Pool(pairs, list(kept), [*cells, LABEL], list(map(str, names)), rows, total)


def key_of(texts: list[str]) -> str:
    """A hash of a row's texts that a trip through a spreadsheet does not change."""
    plain = "\0".join(" ".join(text.lstrip("'").split()) for text in texts)
    return xxhash.xxh3_64_hexdigest(plain.encode(errors="backslashreplace"))
