"""`pairtune predict`: the user's rows, in order, with the model's answers beside them."""

from dataclasses import replace
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pairtune.batch.folder import Folder
from pairtune.batch.input_files import InputFiles
from pairtune.batch.job import Job
from pairtune.batch.parquet import Parts, write_file
from pairtune.batch.place import Place
from pairtune.batch.scoring_files import FileScoring
from pairtune.commands.usage import Usage
from pairtune.config import BatchScoring, Cascading
from pairtune.data.read import CHUNK_ROWS, Chunk
from pairtune.data.settings import PairReading, Reading
from pairtune.data.writers import output_path, require_format
from pairtune.inference.fallback import Fallback
from pairtune.inference.inputs import InputReader
from pairtune.inference.llm.store import RequestBudget
from pairtune.inference.predictions import PredictedRows, Predictions, with_answers
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import is_answered
from pairtune.runs.checkpoint import Checkpoint, open_fallback
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.log import logger
from pairtune.utils.result import Result, Summary
from pairtune.utils.settings import ColumnNames, settings
from pairtune.utils.wording import count

_PARQUET = ".parquet"


@settings
class Settings(BatchScoring, PairReading, Cascading):
    """Label files of any size, or one pair."""

    checkpoint: str | Path
    """A run, its best/, an exported folder, any transformers classifier, or an LLM's .toml."""
    file: str | None = None
    """The pairs to label: a file, a folder, or a pattern such as 'logs/*.csv'."""
    output: str | None = None
    """A .csv, .tsv, .jsonl, .xlsx or .parquet file, or a folder for parts. Default: stdout."""
    columns: ColumnNames = None
    """Write only these columns, and rename any: id,target=probability_1. Default: all."""
    text_a: str | None = None
    """The first text of one pair, in place of --file."""
    text_b: str | None = None
    """Its second text."""
    context: str | None = None
    """Its third text, for a model that was trained with one."""
    piece_rows: Annotated[int, Field(ge=1, le=10**6)] = CHUNK_ROWS
    """The rows that a worker scores at a time, and that go into one part."""
    overwrite: bool = False
    """Replace the output if it exists."""


USAGE = Usage(
    "pairtune predict --checkpoint models/mine --file new.csv --output labelled.csv",
    {
        "Model and data": ("checkpoint", "file", "output", "overwrite", "text_a", "text_b"),
        "If the columns are not found": ("text_a_column", "text_b_column"),
        "The answers": ("columns", "threshold", "calibrated", "ensemble", "long_text"),
        "An LLM": ("fallback", "max_requests"),
        "Speed": ("device", "precision", "workers", "resume"),
    },
)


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
    has_texts = options.text_b or options.context
    if (file is None) == (options.text_a is None) or (file is not None and has_texts):
        raise PairtuneError("Give either --file FILE, or one pair as --text_a TEXT --text_b TEXT.")
    if isinstance(file, list | tuple):
        raise PairtuneError("For a list of pairs, call pairtune.load(checkpoint).predict(pairs).")
    if options.columns and output is not None and _is_parquet(output):
        raise PairtuneError(
            "--columns is for a .csv, .tsv, .jsonl or .xlsx --output. Parquet keeps every column."
        )
    found = Checkpoint.find(checkpoint, RequestBudget(options.max_requests))
    if file is None:
        return _predict_one(found, options, output)
    inputs = InputFiles(file, Reading.of(options), options.piece_rows)
    if output is None:
        return _predict_rows(found, inputs, options)
    if _names_a_folder(output):
        return _predict_parts(found, inputs, options, Folder(Place.of(output)))
    return _predict_file(found, inputs, options, output)


def _open(found: Checkpoint, options: Settings) -> tuple[Predictor, Fallback | None]:
    predictor = found.predictor(options)
    predictor.announce()
    if options.fallback is None:
        return predictor, None
    budget = RequestBudget(options.max_requests, may_fall_short=True)
    return predictor, open_fallback(predictor, (found.name, options.fallback), budget)


def _predict_one(found: Checkpoint, options: Settings, output: Any) -> Result:
    """--text_a and --text_b as a table of one row."""
    if output is not None:
        inputs = found.protected_inputs(None, options, output)
        output = output_path(output, overwrite=options.overwrite, inputs=inputs)
    if options.precision != "int8":  # There, ONNX Runtime and torch round apart.
        options = replace(options, kernels=False)  # Compiling takes longer than one pair does.
    predictor, fallback = _open(found, options)
    single = predictor.spec.single_text
    if single != (options.text_b is None):
        fix = "single texts. Leave out --text_b" if single else "pairs. Add --text_b"
        raise PairtuneError(f"{options.checkpoint} takes {fix}.")
    reader = InputReader(predictor.spec, options)
    reader.context_given(options.context, "--context")
    texts = {"context": options.context, "text_a": options.text_a, "text_b": options.text_b}
    row = {name: text for name, text in texts.items() if text is not None}
    pairs = reader.listed([row.values()])
    answers = predictor.answers(pairs)
    if fallback:
        answers = fallback.answers(pairs, answers)
    elif predictor.scorer.may_abstain and not is_answered(answers.outputs).all():
        logger.warning(f"{predictor.name} named no class for this row, which is left empty.")
    chunk = Chunk([*row], [[*row.values()]], pairs)
    answered = with_answers([(chunk, answers)], predictor.task, predictor.calibration, rank=False)
    table = Predictions.of(answered, options.columns)
    if output is None:
        return PredictedRows(table, predictor.task)
    return _summary(table.write(output), output)


def _predict_rows(found: Checkpoint, inputs: InputFiles, options: Settings) -> Result:
    """Rows that are scored as they are consumed, so that stdout gets a stream."""
    job = Job(options)
    predictor, fallback = _open(found, options)
    answered = FileScoring(predictor, inputs, options, fallback).answered(job)
    table = Predictions.of(job.closed_after(answered), options.columns)
    return PredictedRows(table, predictor.task)


def _predict_file(found: Checkpoint, inputs: InputFiles, options: Settings, output: Any) -> Result:
    place = Place.of(output)
    folder, name = Folder(place.parent), place.last_name
    inputs.require_apart(place, is_folder=False)
    if place.is_local:
        sources = [each.source for each in inputs.files]
        protected = sources + found.protected_inputs(sources[0], options, place.name)
        output_path(place.name, overwrite=options.overwrite, inputs=protected, also=[_PARQUET])
    else:
        require_format(place.name, also=[_PARQUET])
        if name in folder.names() and not options.overwrite:
            raise PairtuneError(f"{place} exists. Choose another --output, or pass --overwrite.")
        folder.try_writing()
    predictor, fallback = _open(found, options)
    scoring = FileScoring(predictor, inputs, options, fallback)
    with Job.for_file(options, output) as job:
        if name.lower().endswith(_PARQUET):
            with folder.writing(name) as path:
                rows = write_file(path, scoring.answered(job, is_typed=True))
        elif place.is_local:
            rows = Predictions.of(scoring.answered(job), options.columns).write(expand(place.name))
        else:
            with folder.writing(name) as path:
                rows = Predictions.of(scoring.answered(job), options.columns).write(path)
    return _summary(rows, expand(place.name) if place.is_local else place, **scoring.facts())


def _predict_parts(
    found: Checkpoint, inputs: InputFiles, options: Settings, folder: Folder
) -> Result:
    inputs.require_apart(folder.place, is_folder=True)
    parts = Parts(folder, resume=options.resume, overwrite=options.overwrite)
    predictor, fallback = _open(found, options)
    scoring = FileScoring(predictor, inputs, options, fallback)
    rows = scoring.write_parts(parts)
    text = f"{folder} has {count(rows, 'row')} in {count(len(parts), 'part')}."
    if parts.skipped:
        text += f" Of those, {parts.skipped:,} had been written before."
    facts = {"rows": rows, "output": str(folder), "parts": len(parts), "resumed": parts.skipped}
    return Summary(facts | scoring.facts(), text)


def _summary(rows: int, output: Any, **facts: Any) -> Summary:
    text = f"Wrote {count(rows, 'row')} to {output}."
    return Summary({"rows": rows, "output": str(output)} | facts, text)


def _is_parquet(output: str | PathLike[str]) -> bool:
    return fspath(output).lower().endswith(_PARQUET) or _names_a_folder(output)


def _names_a_folder(output: str | PathLike[str]) -> bool:
    """Whether it is one already, ends in a slash, or has no ending to name a format."""
    name = fspath(output)
    return name.endswith(("/", "\\")) or not Path(name).suffix or Folder(Place.of(name)).exists()
