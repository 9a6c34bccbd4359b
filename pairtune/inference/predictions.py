"""The user's rows, in order, with a model's answers beside them."""

import pickle
import re
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xxhash

from pairtune.data.labels import label_values
from pairtune.data.read import Chunk
from pairtune.data.rows_result import Rows
from pairtune.data.writers import open_writer
from pairtune.inference.scorer import Answers, blank_where_unanswered
from pairtune.tasks.base import UNCALIBRATED, Calibration, Task
from pairtune.tasks.review import REVIEW, UNFAMILIAR, UNSURE
from pairtune.tasks.targets import listed
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import writing
from pairtune.utils.log import logger

if TYPE_CHECKING:
    import pandas as pd

_PREDICTION = r"prediction(_\d+)?"


class Answered(NamedTuple):
    """Some of the user's rows, and the columns that are added to them."""

    chunk: Chunk
    columns: dict[str, list]


@dataclass(frozen=True)
class Predictions:
    """A table that is made a chunk at a time, as it is consumed."""

    columns: list[str]
    chunks: Iterator[list[list[Any]]]
    typed: tuple[int, ...] = ()
    """The columns of predicted labels, unless the input has its own labels as text."""
    for_excel: bool = True
    """Whether a CSV may get the BOM that Excel needs, and that other programs trip on."""

    @staticmethod
    def of(answered: Iterator[Answered], columns: str | None = None) -> "Predictions":
        """The rows with their added columns, or just the `columns` that --columns names.

        Only the first chunk is taken here.
        """
        first = next(answered)
        chunks = (
            [[*row, *cells] for row, *cells in zip(chunk.rows, *added.values(), strict=True)]
            for chunk, added in chain([first], answered)
        )
        typed = () if _has_text_labels(first.chunk) else (len(first.chunk.columns),)
        table = Predictions([*first.chunk.columns, *first.columns], chunks, typed)
        return table if columns is None else table._only(columns)

    def _only(self, columns: str) -> "Predictions":
        """The table for a program that wants exactly these columns, each NAME or NEW=NAME."""
        names, places = [], []
        for item in map(str.strip, columns.split(",")):
            new = old = item
            if "=" in item and item not in self.columns:
                new, old = map(str.strip, item.split("=", 1))
            if old not in self.columns:
                raise PairtuneError(
                    f"--columns names {old!r}, but the columns are {listed(self.columns, 30)}. "
                    "Write it as in id,target=prediction."
                )
            names.append(new)
            places.append(self.columns.index(old))
        chunks = ([[row[at] for at in places] for row in rows] for rows in self.chunks)
        typed = tuple(at for at, place in enumerate(places) if place in self.typed)
        return Predictions(names, chunks, typed, for_excel=False)

    def write(self, path: Path | None) -> int:
        """Write the table to a file, or for None to stdout. Returns the number of rows."""
        written = 0
        with open_writer(path, self.columns, for_excel=self.for_excel) as writer:
            for rows in self.chunks:
                writer.write(rows)
                written += len(rows)
        return written


class PredictedRows(Rows):
    """`predict`'s result. In its DataFrame, labels such as 1 or True are no strings."""

    def __init__(self, table: Predictions, task: Task) -> None:
        super().__init__(table.columns, table.chunks, key="predictions")
        self._values = label_values(task.labels)
        self._typed = table.typed if self._values else ()

    def to_frame(self) -> "pd.DataFrame":
        frame = super().to_frame()
        for at in self._typed:
            frame.isetitem(at, frame.iloc[:, at].map(self._value_of))
        return frame

    def _value_of(self, answer: Any) -> Any:
        """A label, or a list of them, in its own type. A score stays as it is."""
        if isinstance(answer, list):
            return list(map(self._value_of, answer))
        return self._values.get(answer, answer)


def _has_text_labels(chunk: Chunk) -> bool:
    """Whether the rows have a column of labels whose cells are strings, as all of a CSV's are."""
    role = chunk.pairs.schema and chunk.pairs.schema.label
    if not role:
        return False
    column = role.columns[0]
    name = column.name or f"column_{column.position}"
    places = [at for at, each in enumerate(chunk.columns) if each == name]
    cells = (row[at] for row in chunk.rows for at in places)
    labels = chain.from_iterable(cell if isinstance(cell, list) else [cell] for cell in cells)
    return any(isinstance(label, str) for label in labels)


def with_answers(
    scored: Iterable[tuple[Chunk, Answers]],
    task: Task,
    calibration: Calibration = UNCALIBRATED,
    rank: bool = True,
) -> Iterator[Answered]:
    """Each chunk with the task's columns and the remarks. All must have the same remarks."""
    if rank and task.kind.by_query:
        ranked = _ranked(scored)
    else:
        ranked = ((chunk, answers, None) for chunk, answers in scored)
    names: dict[str, str] = {}
    for chunk, (outputs, remarks), ranks in ranked:
        added = answer_columns(task, outputs, calibration)
        added = {name: list(map(_short, cells)) for name, cells in added.items()} | remarks
        if ranks is not None:
            added["rank"] = ranks
        names = names or _names(chunk.columns, list(added), list(remarks))
        yield Answered(chunk, {names[ours]: cells for ours, cells in added.items()})


def _names(theirs: list[str], added: list[str], remarks: list[str]) -> dict[str, str]:
    """What each added column is called, apart from the user's own.

    A remark is numbered by itself, so that a user's `evidence` does not rename `prediction`.
    """
    always = [name for name in added if name not in remarks]
    names = dict(zip(always, beside(theirs, always), strict=True))
    for remark in remarks:
        tried = chain([remark], (f"{remark}_{number}" for number in count(2)))
        names[remark] = next(name for name in tried if name not in theirs)
    return names


def left_for_review(chunk: Chunk) -> Chunk:
    """If these are rows of our own predictions with a review, the marked ones as the user had them.

    Any other rows come back as they are.
    """
    if not re.fullmatch(rf"{REVIEW}(_\d+)?", chunk.columns[-1]):
        return chunk
    starts = [at for at, name in enumerate(chunk.columns) if re.fullmatch(_PREDICTION, name)]
    marks = [row[-1] or "" for row in chunk.rows]
    if not starts or not {*map(str, marks)} <= {"", UNSURE, UNFAMILIAR}:
        return chunk
    marked, theirs = np.flatnonzero([mark != "" for mark in marks]), slice(starts[-1])
    rows = [chunk.rows[at][theirs] for at in marked]
    return Chunk(chunk.columns[theirs], rows, chunk.pairs.take(marked))


def answer_columns(task: Task, outputs: np.ndarray, calibration: Calibration) -> dict[str, list]:
    """The columns that hold the model's answers."""
    columns = {"prediction": task.predictions(outputs, calibration)}
    probabilities = task.probabilities(outputs, calibration.temperature)
    for label, column in zip(task.classes, probabilities.T, strict=True):
        columns[f"probability_{label}"] = column.tolist()
    return {name: blank_where_unanswered(cells, outputs) for name, cells in columns.items()}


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


def _ranked(
    scored: Iterable[tuple[Chunk, Answers]],
) -> Iterator[tuple[Chunk, Answers, list[int] | None]]:
    """Each chunk, with each row's rank within its query.

    A query's rows may lie anywhere, so all rows wait on disk until the last is scored.
    """
    queries, scores, chunks = array("Q"), array("f"), 0
    with tempfile.TemporaryFile() as waiting:
        for chunk, answers in scored:
            keys = chunk.pairs.queries or chunk.pairs.text_a
            queries.extend(xxhash.xxh3_64_intdigest(key.encode(errors="replace")) for key in keys)
            scores.extend(answers.outputs[:, 0].tolist())
            with writing(Path(tempfile.gettempdir())):
                alone = replace(chunk, pairs=replace(chunk.pairs, origin=()))
                pickle.dump((alone, answers), waiting)
            chunks += 1
        ranks, start = _ranks(np.asarray(queries), np.asarray(scores)), 0
        waiting.seek(0)
        for _ in range(chunks):
            chunk, answers = pickle.load(waiting)
            yield chunk, answers, ranks[start : start + len(answers.outputs)].tolist()
            start += len(answers.outputs)


def _ranks(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """1 for each query's best row. Of equal scores, the earlier row comes first."""
    order = np.lexsort((-scores, queries))
    in_order = queries[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(1, len(order) + 1) - np.searchsorted(in_order, in_order)
    return ranks
