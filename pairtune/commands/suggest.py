"""`pairtune suggest`: the rows of an unlabelled pool that are most worth labelling next."""

import re
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import Chunk
from pairtune.data.repeats import pair_keys
from pairtune.data.writers import defused, distinct, open_writer, output_path, plain
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import known_keys
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger
from pairtune.utils.result import Result
from pairtune.utils.settings import Count, settings
from pairtune.utils.wording import count

if TYPE_CHECKING:
    import pandas as pd

_SHORTLIST = 10
"""Rows kept in memory for each one that is wanted."""
_NEAR_COPY = 0.9
"""The cosine of two rows' character trigrams."""
_MOST_ROWS, _MOST_CHARACTERS = 20_000, 1000


@settings
class Settings(Scoring):
    """Pick the rows of an unlabelled pool that are most worth labelling next."""

    checkpoint: str | Path
    """The run that was trained on the labels so far."""
    file: str | Path | None = None
    """The pool of pairs."""
    top: Count = 100
    """Rows to pick."""
    output: str | Path | None = None
    """A .csv, .tsv, .jsonl or .xlsx file. Default: CSV on stdout."""
    overwrite: bool = False
    """Replace the output if it exists."""


@dataclass(frozen=True)
class _Candidate:
    worth: tuple[float, float]
    """Its uncertainty, and a random number for ties."""
    key: int
    text: str
    cells: list[Any]


def suggest(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> "Suggestions":
    """Pick `top` rows of `file`, a path or a DataFrame, and give them an empty label column."""
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    if file is None:
        raise PairtuneError("Name the pool of unlabelled pairs with --file.")
    if options.top > _MOST_ROWS:
        raise PairtuneError(f"--top is {options.top:,}, and the limit is {_MOST_ROWS:,}.")
    located, path = Checkpoint.find(options.checkpoint), None
    if output is not None:
        inputs = located.protected_inputs(file, options, output)
        path = output_path(output, overwrite=options.overwrite, inputs=inputs)
    predictor = located.predictor(options)
    predictor.task.require_rows("suggest")
    if (known := known_keys(located)) is None:
        logger.warning(
            f"The data of {checkpoint} is not at hand, so rows that it has may be picked again."
        )

    first, shortlist = _shortlist(predictor, file, options, known)
    picked = _spread(shortlist, options.top)
    if len(picked) < options.top:
        logger.info(
            f"Only {count(len(picked), 'row')} of the pool can be picked: new, and no near copy."
        )
    columns, at = _label_column(first, predictor)
    if any(str(plain(cell) or "").strip() for each in picked for cell in each.cells[at : at + 1]):
        logger.info(
            f"The pool has labels in {columns[at]!r}. They are left empty in the rows picked."
        )
    rows = [[*each.cells[:at], None, *each.cells[at + 1 :]] for each in picked]
    if path and path.suffix.lower() == ".jsonl" and "." in columns[at]:
        columns, rows = _nested(columns, rows, at)
    if path:
        with open_writer(path, columns) as writer:
            writer.write(rows)
    return Suggestions(columns, rows, path)


def _shortlist(
    predictor: Predictor, file: Any, options: Settings, known: np.ndarray | None
) -> tuple[Chunk, list[_Candidate]]:
    """The pool's first chunk, and its least certain new rows, each pair once."""
    random, first, graded = np.random.default_rng(0), None, False
    kept: dict[int, _Candidate] = {}
    applied = predictor.calibration
    for chunk, outputs in predictor.stream(file):
        first, keys = first or chunk, pair_keys(chunk.pairs, either_order=True)
        doubts, ties = predictor.task.uncertainty(outputs, applied), random.random(len(keys))
        graded |= bool((doubts != 1).any())
        seen = np.isin([keys, _keys_once_written(chunk.pairs)], [] if known is None else known)
        for row in np.flatnonzero(~seen.any(axis=0)).tolist():
            if text := _text(chunk.pairs, row):
                found = _Candidate((doubts[row], ties[row]), int(keys[row]), text, chunk.rows[row])
                kept.setdefault(found.key, found)
        best = sorted(kept.values(), key=lambda each: each.worth, reverse=True)
        kept = {each.key: each for each in best[: max(1000, _SHORTLIST * options.top)]}
    assert first
    if not graded:
        logger.info(
            "This model gives no probabilities, so the rows are picked for their variety alone."
        )
    return replace(first, rows=[]), list(kept.values())


def _keys_once_written(pairs: Pairs) -> np.ndarray:
    """A row that was picked before has come back with the apostrophes that a CSV gave it."""
    text_b = pairs.text_b and [*map(defused, pairs.text_b)]
    written = replace(pairs, text_a=[*map(defused, pairs.text_a)], text_b=text_b)
    return pair_keys(written, either_order=True)


def _text(pairs: Pairs, row: int) -> str:
    """Without punctuation; empty if either side is."""
    sides = [side[row][:_MOST_CHARACTERS] for side in (pairs.text_a, pairs.text_b) if side]
    return re.sub(r"\W+", " ", " ".join(sides)) if all(sides) else ""


def _spread(candidates: list[_Candidate], top: int) -> list[_Candidate]:
    """The first `top` that are no near copy of one before them."""
    from sklearn.feature_extraction.text import HashingVectorizer

    if not candidates:
        return []
    trigrams = HashingVectorizer(analyzer="char_wb", ngram_range=(3, 3), binary=True)
    vectors = trigrams.transform([each.text for each in candidates])
    by_trigram, copied = vectors.T.tocsr(), np.zeros(len(candidates), bool)
    picked: list[_Candidate] = []
    for at, each in enumerate(candidates):
        if len(picked) < top and not copied[at]:
            picked.append(each)
            copied |= (vectors[at] @ by_trigram).toarray()[0] >= _NEAR_COPY
    return picked


def _label_column(chunk: Chunk, predictor: Predictor) -> tuple[list[str], int]:
    """The output's columns, and the label's place: the pool's own, or a new one at the end."""
    for reading in (chunk.pairs.reading, predictor.spec.reading):
        names = [each.name for each in reading.label.columns] if reading and reading.label else []
        if names and names[0] in chunk.columns:
            return chunk.columns, chunk.columns.index(str(names[0]))
    name = names[0] if names and names[0] and names[0].lower() != "none" else "label"
    columns = chunk.columns if name in chunk.columns else [*chunk.columns, name]
    return columns, columns.index(name)


def _nested(
    columns: list[str], rows: list[list[Any]], at: int
) -> tuple[list[str], list[list[Any]]]:
    """With a label named outer.inner as a field inside `outer`, as the training file has it."""
    outer, *inner = columns[at].split(".")
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    for record in records:
        del record[columns[at]]
        place = record
        for key in (outer, *inner[:-1]):
            place[key] = dict(place[key]) if isinstance(place.get(key), dict) else {}
            place = place[key]
        place[inner[-1]] = None
    names = list(dict.fromkeys([*columns[:at], outer, *columns[at + 1 :]]))
    return names, [[record[name] for name in names] for record in records]


class Suggestions(Result):
    """What `suggest` returns: `result["suggestions"]`, the least certain row first."""

    def __init__(self, columns: list[str], rows: list[list[Any]], path: Path | None) -> None:
        self._columns, self._rows, self._path = columns, rows, path

    def to_dict(self) -> dict[str, Any]:
        keys = distinct(self._columns)
        rows = [dict(zip(keys, map(plain, row), strict=True)) for row in self._rows]
        return {"rows": len(rows), "output": self._path and str(self._path), "suggestions": rows}

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows, columns=self._columns)

    def __str__(self) -> str:
        if self._path is None:
            return self.to_frame().to_string(max_rows=20, max_colwidth=40)
        return (
            f"Wrote {count(len(self._rows), 'row')} to {self._path}. Fill in their labels, add "
            "them to the training file, and train again."
        )

    def _print(self, as_json: bool) -> None:
        if as_json or self._path:
            super()._print(as_json)
        else:
            with open_writer(None, self._columns) as writer:
                writer.write(self._rows)
