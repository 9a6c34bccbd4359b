"""The settings that `match` and `dedupe` share, and the files that they write."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from pairtune.config import Workers
from pairtune.data.settings import FileFormat, Reading
from pairtune.data.writers import output_path
from pairtune.linking.answer_lines import protect_answers
from pairtune.linking.saved import SavedMatcher
from pairtune.runs.checkpoint import Checkpoint
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand
from pairtune.utils.settings import ColumnNames, Count, settings


@settings
class Linking(Workers, FileFormat):
    """What `match` and `dedupe` share."""

    checkpoint: str | Path | None = None
    """A model of pairs, or a matcher from --save. Default: none; the fields alone decide."""
    output: str | Path | None = None
    """A .csv, .tsv, .jsonl or .xlsx file. Default: CSV on stdout."""
    overwrite: bool = False
    """Replace the output, the questions and the saved matcher if they exist, but never answers."""
    threshold: float | None = None
    """The least score of a match. With a model, this makes the model decide alone."""
    calibrated: bool = False
    """With a model, apply the temperature and the threshold that were fitted on dev."""
    context_column: str | None = None
    """`none`, for a model that was trained with a third text."""
    id_column: str | None = None
    """The id column: NAME, or A,B for two tables. `none`: row numbers."""
    text_a_column: str | None = None
    """The first table's columns to compare, as in a,b. Default: all but the id."""
    may_differ: ColumnNames = None
    """Columns, with commas between them, in which a difference says nothing."""
    must_agree: ColumnNames = None
    """Columns in which rows that differ at all are different things."""
    labels: str | Path | None = None
    """Answers to learn from and obey: files of id_a, id_b and label, or a column of cluster ids."""
    questions: str | Path | None = None
    """Write the pairs that are most worth labelling to this file."""
    top: Count = 50
    """How many questions to write."""
    save: str | Path | None = None
    """Store the matcher in this folder, for --checkpoint to apply to other tables."""
    candidates: Annotated[int, Field(ge=1, le=1000)] = 10
    """The nearest records that are scored for each record."""
    embedder: str | None = None
    """The sentence encoder that compares free text by meaning, or `none`. Default: a MiniLM."""
    data_dir: str | Path | None = None
    """Labelled pairs to measure a model's result on. Default: the data that the run trained on."""

    def label_files(self) -> list[str]:
        """The files that --labels names, with commas between them; none if it names a column."""
        if self.labels is None:
            return []
        if expand(self.labels).is_file():
            return [str(self.labels)]
        names = [name.strip() for name in str(self.labels).split(",")]
        return names if any(expand(name).is_file() for name in names) else []


def by_name(arguments: Sequence[Any], named: dict[str, Any], *tables: str) -> dict[str, Any]:
    """All the arguments of a call to `match` or `dedupe`, by name.

    Those given by position are just the tables; or a checkpoint, the tables and the output.
    """
    names = [name for name in tables if name not in named]
    if len(arguments) > len(names):
        names = ["checkpoint", *tables, "output"]
    given = dict(zip(names, arguments, strict=False))
    if len(given) < len(arguments) or given.keys() & named.keys():
        raise PairtuneError(
            f"By position, give only {' and '.join(tables)}; or {', '.join(names)}, in that order. "
            "Name all else, as in output=PATH."
        )
    return given | named


@dataclass(frozen=True)
class Destinations:
    """Where the results go. They are checked before any work is done."""

    output: Path | None
    questions: Path | None
    save: Path | None

    @staticmethod
    def of(options: Linking, tables: list[Any]) -> "Destinations":
        """Refuse a place that cannot be written, or that holds one of the inputs."""
        output = _file(options, "output", tables)
        questions = _file(options, "questions", tables)
        if output and questions and output.resolve() == questions.resolve():
            raise PairtuneError(f"--output and --questions both name {output}. Give each its own.")
        save = None if options.save is None else expand(options.save)
        if save:
            SavedMatcher.require_room(save, options.overwrite)
        return Destinations(output, questions, save)


def _file(options: Linking, flag: str, tables: list[Any]) -> Path | None:
    path = getattr(options, flag)
    if path is None:
        return None
    inputs = [*tables, *options.label_files(), options.data_dir]
    if options.checkpoint is not None and not SavedMatcher.is_in(options.checkpoint):
        checkpoint = Checkpoint.find(options.checkpoint)
        for table in tables:
            inputs += checkpoint.protected_inputs(table, Reading.of(options), path)
    try:
        place = output_path(path, overwrite=options.overwrite, inputs=inputs)
    except PairtuneError as error:
        raise PairtuneError(str(error).replace("--output", f"--{flag}")) from None
    protect_answers(place, f"--{flag}")
    return place
