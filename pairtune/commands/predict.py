"""`pairtune predict`: the user's rows, in order, with the model's answers beside them."""

import pickle
import tempfile
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, count, islice
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from pairtune._commands import Predict
from pairtune.commands.load import Predictor, listed_pairs
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk, stream_rows
from pairtune.data.read.settings import Reading
from pairtune.data.writers import check_output, distinct, open_writer, plain
from pairtune.tasks.base import Task
from pairtune.utils.console import Progress, note, silence, table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import writing
from pairtune.utils.result import Result

_CHUNK_ROWS = 8192
_SHOWN_ROWS = 10

Rows = list[list[Any]]
_Answered = tuple[Chunk, np.ndarray]


@dataclass(frozen=True)
class _Table:
    columns: list[str]
    chunks: Iterator[Rows]

    def write(self, path: Path | None) -> int:
        written = 0
        with open_writer(path, self.columns) as writer:
            for rows in self.chunks:
                writer.write(rows)
                written += len(rows)
        return written


def predict(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> Result:
    """Label `file`, a path or a DataFrame; or the one pair given as `text_a` and `text_b`.

    The rows go to `output`. Without one, they are in the result, as `result["predictions"]`.
    """
    options = Predict(checkpoint=fspath(checkpoint), **settings)
    if (file is None) == (options.text_a is None) or (file is not None and options.text_b):
        raise PairtuneError("Give either --file FILE, or one pair as --text_a TEXT --text_b TEXT.")
    if isinstance(file, list | tuple):
        raise PairtuneError("For a list of pairs, call pairtune.load(checkpoint).predict(pairs).")
    source = Path(file).expanduser() if isinstance(file, str | PathLike) else None
    if source and source.is_dir():
        raise PairtuneError(f"--file {file} is a folder. Name a file in it.")
    path = None if output is None else Path(output).expanduser()
    if path:
        check_output(path, overwrite=options.overwrite, source=source)

    model = Predictor(fspath(checkpoint), options)
    answered = _one_pair(model, options) if file is None else _stream(model, file)
    answers = _table(answered, model._task, model._temperature, model._threshold, file is not None)
    return _Written(path, answers.write(path)) if path else _Unwritten(answers)


def write_predictions(path: Path, pairs: Pairs, outputs: np.ndarray, task: Task) -> None:
    """For a split that has been scored already; `outputs` is (rows, task.outputs)."""
    chunks = stream_rows(pairs, Reading(), _CHUNK_ROWS)
    # These rows have no labels, and their place in the file is what ties them to the user's ids.
    placed = (
        Chunk(
            [pairs.unit, *chunk.columns[:-1]],
            [
                [at, *row[:-1]]
                for at, row in zip(chunk.pairs.lines.tolist(), chunk.rows, strict=True)
            ],
            chunk.pairs,
        )
        for chunk in chunks
    )
    parts = np.split(outputs, range(_CHUNK_ROWS, len(outputs), _CHUNK_ROWS))
    _table(zip(placed, parts, strict=True), task).write(path)


def _one_pair(model: Predictor, options: Predict) -> Iterator[_Answered]:
    single = model._scorer.spec.single_text
    if single != (options.text_b is None):
        fix = "single texts. Leave out --text_b" if single else "pairs. Add --text_b"
        raise PairtuneError(f"{options.checkpoint} takes {fix}.")
    texts = [options.text_a] if single else [options.text_a, options.text_b]
    pairs = listed_pairs([texts], single)
    yield Chunk(["text_a", "text_b"][: len(texts)], [[*texts]], pairs), model._score(pairs)


def _stream(model: Predictor, file: Any) -> Iterator[_Answered]:
    with Progress("Predicting", None, unit="row") as progress:
        for chunk in stream_rows(file, model._reading(file), _CHUNK_ROWS):
            with silence():  # One bar for the file, not one for each chunk.
                outputs = model._score(chunk.pairs)
            progress.advance(len(outputs))
            yield chunk, outputs


def _table(
    answered: Iterator[_Answered],
    task: Task,
    temperature: float | None = None,
    threshold: float | None = None,
    rank: bool = True,
) -> _Table:
    """Only the first chunk is read here; the others, as the table is consumed."""
    first = next(answered)
    classes = task.labels if task.name == "classification" else ()
    rank = rank and task.name == "ranking"
    added = ["prediction", *(f"probability_{label}" for label in classes), *["rank"] * rank]

    def extend(chunk: Chunk, outputs: np.ndarray) -> Rows:
        guesses = task.predictions(outputs, temperature, threshold)
        chances = task.probabilities(outputs, temperature)[:, : len(classes)].tolist()
        return [
            [*row, guess if classes else _short(guess), *map(_short, chance)]
            for row, guess, chance in zip(chunk.rows, guesses, chances, strict=True)
        ]

    parts = ((extend(*each), each[0].pairs, each[1]) for each in chain([first], answered))
    chunks = _ranked(parts) if rank else (rows for rows, _, _ in parts)
    return _Table([*first[0].columns, *_beside(first[0].columns, added)], chunks)


def _short(number: float) -> float:
    """Without the digits that a float32 output never had."""
    return float(f"{number:.8g}")


def _beside(theirs: list[str], ours: list[str]) -> list[str]:
    """Our column names, all with the first number that keeps them apart from the user's."""
    suffixes = chain([""], (f"_{number}" for number in count(2)))
    suffix = next(s for s in suffixes if not {name + s for name in ours}.intersection(theirs))
    if suffix:
        taken = next(name for name in ours if name in theirs)
        note(f"The input has a column {taken!r}, so the new columns' names end in {suffix}.")
    return [name + suffix for name in ours]


def _ranked(parts: Iterable[tuple[Rows, Pairs, np.ndarray]]) -> Iterator[Rows]:
    """A query's rows may lie anywhere, so all rows wait on disk until the last is scored."""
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


class _Written(Result):
    def __init__(self, path: Path, rows: int) -> None:
        self._path, self._rows = path, rows

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self._rows, "output": str(self._path)}

    def __str__(self) -> str:
        return f"Wrote {self._rows:,} row{'s' * (self._rows != 1)} to {self._path}."


class _Unwritten(Result):
    """Past the first chunk, rows are scored as they are asked for, so stdout gets a stream."""

    def __init__(self, answers: _Table) -> None:
        self._answers = answers
        self._held = list(islice(answers.chunks, 1))
        self._failure: BaseException | None = None
        self._dict: dict[str, Any] | None = None

    def _rows(self) -> Rows:
        # A stream that broke looks finished, and must not pass for the whole file.
        if self._failure is None:
            try:
                self._held.extend(self._answers.chunks)
            except BaseException as failure:
                self._failure = failure
        if self._failure is not None:
            raise self._failure
        return list(chain.from_iterable(self._held))

    def to_dict(self) -> dict[str, Any]:
        if self._dict is None:
            keys = distinct(self._answers.columns)
            records = [dict(zip(keys, map(plain, row), strict=True)) for row in self._rows()]
            self._dict = {"rows": len(records), "predictions": records}
        return self._dict

    def __str__(self) -> str:
        rows = self._rows()
        shown = [self._answers.columns, *rows[:_SHOWN_ROWS]]
        text = table([[" ".join(str(cell).split())[:40] for cell in row] for row in shown])
        return text + (f"\n{len(rows):,} rows in all." if len(rows) > _SHOWN_ROWS else "")

    def _print(self, as_json: bool) -> None:
        if as_json:
            super()._print(as_json)
        else:
            replace(self._answers, chunks=chain(self._held, self._answers.chunks)).write(None)
