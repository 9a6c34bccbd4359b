"""`pairtune predict`: the user's rows, in order, with the model's answers beside them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.read.reader import Chunk
from pairtune.data.writers import distinct, output_path, plain
from pairtune.inference.inputs import listed_pairs
from pairtune.inference.predictions import Predictions, Rows, predictions
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.console import table
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.result import Result
from pairtune.utils.settings import settings

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 10


@settings
class Settings(Scoring):
    """Label a file of any size, or one pair."""

    checkpoint: str | Path
    """A run folder, its best/, an exported folder, or any transformers classifier."""
    file: str | Path | None = None
    """The pairs to label."""
    output: str | Path | None = None
    """A .csv, .tsv, .jsonl or .xlsx file. Default: CSV on stdout."""
    text_a: str | None = None
    """The first text of one pair, in place of --file."""
    text_b: str | None = None
    """Its second text."""
    overwrite: bool = False
    """Replace the output if it exists."""


def predict(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> Result:
    """Label `file`, a path or a DataFrame; or the one pair given as `text_a` and `text_b`.

    The rows go to `output`. Without one, they are in the result, as `result["predictions"]`.
    """
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    if (file is None) == (options.text_a is None) or (file is not None and options.text_b):
        raise PairtuneError("Give either --file FILE, or one pair as --text_a TEXT --text_b TEXT.")
    if isinstance(file, list | tuple):
        raise PairtuneError("For a list of pairs, call pairtune.load(checkpoint).predict(pairs).")
    if isinstance(file, str | PathLike) and expand(file).is_dir():
        raise PairtuneError(f"--file {file} is a folder. Name a file in it.")
    path = None
    if output is not None:
        inputs = Checkpoint.find(fspath(checkpoint)).protected_inputs(file, options, output)
        path = output_path(output, overwrite=options.overwrite, inputs=inputs)

    predictor = Checkpoint.find(checkpoint).predictor(options)
    predictor.announce()
    answered = _one_pair(predictor, options) if file is None else predictor.stream(file)
    answers = predictions(answered, predictor.task, predictor.calibration, rank=file is not None)
    return _Written(path, answers.write(path)) if path else _Unwritten(answers)


def _one_pair(predictor: Predictor, options: Settings) -> Iterator[tuple[Chunk, np.ndarray]]:
    single = predictor.spec.single_text
    if single != (options.text_b is None):
        fix = "single texts. Leave out --text_b" if single else "pairs. Add --text_b"
        raise PairtuneError(f"{options.checkpoint} takes {fix}.")
    texts = [options.text_a] if single else [options.text_a, options.text_b]
    pairs = listed_pairs([texts], single)
    yield Chunk(["text_a", "text_b"][: len(texts)], [[*texts]], pairs), predictor.outputs(pairs)


class _Written(Result):
    def __init__(self, path: Path, rows: int) -> None:
        self._path, self._rows = path, rows

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self._rows, "output": str(self._path)}

    def __str__(self) -> str:
        return f"Wrote {self._rows:,} row{'s' * (self._rows != 1)} to {self._path}."


class _Unwritten(Result):
    """Past the first chunk, rows are scored as they are asked for, so stdout gets a stream."""

    def __init__(self, answers: Predictions) -> None:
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

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self._rows(), columns=self._answers.columns)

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
