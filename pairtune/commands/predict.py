"""`pairtune predict`: the user's rows, in order, with the model's answers beside them."""

from collections.abc import Iterator
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.read.reader import Chunk
from pairtune.data.rows_result import Rows
from pairtune.data.writers import output_path
from pairtune.inference.inputs import listed_pairs
from pairtune.inference.predictions import predictions
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.result import Result, Summary
from pairtune.utils.settings import settings
from pairtune.utils.wording import count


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
    found, path = Checkpoint.find(checkpoint), None
    if output is not None:
        inputs = found.protected_inputs(file, options, output)
        path = output_path(output, overwrite=options.overwrite, inputs=inputs)

    predictor = found.predictor(options)
    predictor.announce()
    answered = _one_pair(predictor, options) if file is None else predictor.stream(file)
    answers = predictions(answered, predictor.task, predictor.calibration, rank=file is not None)
    if path is None:
        return Rows(answers.columns, answers.chunks, key="predictions")
    rows = answers.write(path)  # A chunk at a time, so that no file is too large.
    return Summary({"rows": rows, "output": str(path)}, f"Wrote {count(rows, 'row')} to {path}.")


def _one_pair(predictor: Predictor, options: Settings) -> Iterator[tuple[Chunk, np.ndarray]]:
    """--text_a and --text_b as a table of one row, with its outputs."""
    single = predictor.spec.single_text
    if single != (options.text_b is None):
        fix = "single texts. Leave out --text_b" if single else "pairs. Add --text_b"
        raise PairtuneError(f"{options.checkpoint} takes {fix}.")
    texts = [options.text_a] if single else [options.text_a, options.text_b]
    pairs = listed_pairs([texts], single)
    outputs, evidence = predictor.answers(pairs)
    columns = ["text_a", "text_b"][: len(texts)]
    yield Chunk(columns, [[*texts]], pairs.with_evidence(evidence)), outputs
