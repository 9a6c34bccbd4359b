"""The user's rows, in order, with a model's answers beside them."""

import pickle
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk
from pairtune.data.writers import open_writer
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.utils.files import writing
from pairtune.utils.log import logger

Rows = list[list[Any]]
EVIDENCE = "evidence"


@dataclass(frozen=True)
class Predictions:
    """A table that is made a chunk at a time, as it is consumed."""

    columns: list[str]
    chunks: Iterator[Rows]

    def write(self, path: Path | None) -> int:
        """Write the table to a file, or for None to stdout. Returns the number of rows."""
        written = 0
        with open_writer(path, self.columns) as writer:
            for rows in self.chunks:
                writer.write(rows)
                written += len(rows)
        return written


def predictions(
    answered: Iterator[tuple[Chunk, np.ndarray]],
    task: Task,
    calibration: Calibration = UNCALIBRATED,
    rank: bool = True,
) -> Predictions:
    """The rows with the task's columns added. Only the first chunk is read here."""
    first, rank = next(answered), rank and task.kind.by_query
    added = list(answer_columns(task, first[1][:1], calibration))
    if rank:
        added.append("rank")

    names, has_evidence = beside(first[0].columns, added), first[0].pairs.evidence is not None
    if has_evidence:
        taken, suffixed = first[0].columns, (f"{EVIDENCE}_{number}" for number in count(2))
        name = next(name for name in chain([EVIDENCE], suffixed) if name not in taken)
        names.insert(len(names) - rank, name)

    def extend(chunk: Chunk, outputs: np.ndarray) -> Rows:
        columns = list(answer_columns(task, outputs, calibration).values())
        if has_evidence:
            columns.append(chunk.pairs.evidence or [""] * len(outputs))
        return [
            [*row, *map(_short, cells)] for row, *cells in zip(chunk.rows, *columns, strict=True)
        ]

    every = chain([first], answered)
    parts = ((extend(chunk, outputs), chunk.pairs, outputs) for chunk, outputs in every)
    chunks = _ranked(parts) if rank else (rows for rows, _, _ in parts)
    return Predictions([*first[0].columns, *names], chunks)


def answer_columns(task: Task, outputs: np.ndarray, calibration: Calibration) -> dict[str, list]:
    """The columns that hold the model's answers."""
    columns = {"prediction": task.predictions(outputs, calibration)}
    probabilities = task.probabilities(outputs, calibration.temperature)
    for label, column in zip(task.classes, probabilities.T, strict=True):
        columns[f"probability_{label}"] = column.tolist()
    return columns


def _short(cell: Any) -> Any:
    """The cell, without the digits that a float32 output never had."""
    return float(f"{cell:.8g}") if isinstance(cell, float) else cell


def beside(theirs: list[str], ours: list[str]) -> list[str]:
    """Our column names, all with the first number that keeps them apart from the user's."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    suffix = next(s for s in suffixes if not {name + s for name in ours}.intersection(theirs))
    if suffix:
        taken = next(name for name in ours if name in theirs)
        logger.info(f"The input has a column {taken!r}, so the new columns' names end in {suffix}.")
    return [name + suffix for name in ours]


def _ranked(parts: Iterable[tuple[Rows, Pairs, np.ndarray]]) -> Iterator[Rows]:
    """The rows, each with its rank within its query.

    A query's rows may lie anywhere, so all rows wait on disk until the last is scored.
    """
    queries, scores, chunks = array("Q"), array("f"), 0
    with tempfile.TemporaryFile() as waiting:
        for rows, pairs, outputs in parts:
            keys = pairs.queries or pairs.text_a
            queries.extend(xxhash.xxh3_64_intdigest(key.encode(errors="replace")) for key in keys)
            scores.extend(outputs[:, 0].tolist())
            with writing(Path(tempfile.gettempdir())):
                pickle.dump(rows, waiting)
            chunks += 1
        ranks = iter(_ranks(np.asarray(queries), np.asarray(scores)))
        waiting.seek(0)
        for _ in range(chunks):
            yield [[*row, int(next(ranks))] for row in pickle.load(waiting)]


def _ranks(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """1 for each query's best row. Of equal scores, the earlier row comes first."""
    order = np.lexsort((-scores, queries))
    in_order = queries[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(1, len(order) + 1) - np.searchsorted(in_order, in_order)
    return ranks
