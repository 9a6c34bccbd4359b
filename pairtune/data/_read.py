"""A file or a table, as pairs."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import _Reading
from pairtune.data._pairs import Pairs
from pairtune.utils._errors import PairtuneError

Source = Any


@dataclass(frozen=True)
class Chunk:
    columns: list[str]
    rows: list[list[object]]
    pairs: Pairs


def stream_rows(source: Source, options: _Reading, chunk_rows: int = 8192) -> Iterator[Chunk]:
    if hasattr(source, "itertuples"):
        name, columns = "the DataFrame", list(source.columns)
        rows = [list(row) for row in source.itertuples(index=False)]
    elif not Path(source).is_file():
        raise PairtuneError(f"{source} does not exist.")
    else:
        with Path(source).open(encoding="utf-8-sig", newline="") as file:
            name, (columns, *rows) = str(source), list(csv.reader(file))
    rows = rows[: options.max_rows]

    def column(title: str) -> Any:
        return [str(row[columns.index(title)]) for row in rows] if title in columns else None

    labels = [label or None for label in column("label") or [""] * len(rows)]
    lines = np.arange(len(rows)) + 2
    pairs = Pairs(name, column("text_a"), column("text_b"), labels, lines, column("query_id"))
    yield Chunk(columns, rows, pairs)


def read_pairs(source: Source, options: _Reading) -> Pairs:
    return source if isinstance(source, Pairs) else next(stream_rows(source, options)).pairs
