"""`pairtune suggest`: the rows of an unlabelled pool that are most worth labelling next."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

from pairtune.commands.usage import Usage
from pairtune.config import Scoring
from pairtune.data.formats.header import NoRows
from pairtune.data.names import name_key
from pairtune.data.read import Chunk
from pairtune.data.record_table import RecordTable
from pairtune.data.rows_result import Rows, as_records
from pairtune.data.settings import PairReading, Reading
from pairtune.data.table import shown
from pairtune.data.writers import output_path, plain
from pairtune.inference.active_learning import most_uncertain, most_worth_labelling, shortlist_size
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import known_keys
from pairtune.tasks.checks import require_row_labels
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import Count, settings
from pairtune.utils.wording import count

_MOST_ROWS = 20_000


@settings
class Settings(Scoring, PairReading):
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
    """Replace the output if it exists, unless labels have been filled in."""


USAGE = Usage(
    "pairtune suggest --checkpoint models/mine --file pool.csv --output to_label.csv",
    {
        "Model and data": ("checkpoint", "file", "output", "top", "overwrite"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "Speed": ("device", "precision", "batch_size"),
    },
)


def suggest(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> Rows:
    """Pick `top` rows of `file`, a path or a DataFrame, and give them an empty label column.

    `result["suggestions"]` has the rows, the least certain first.
    """
    options = Settings(checkpoint=fspath(checkpoint), **settings)
    if file is None:
        raise PairtuneError("Name the pool of unlabelled pairs with --file.")
    if options.top > _MOST_ROWS:
        raise PairtuneError(f"--top is {options.top:,}, and the limit is {_MOST_ROWS:,}.")
    located = Checkpoint.find(options.checkpoint)
    path = None
    if output is not None:
        inputs = located.protected_inputs(file, options, output)
        path = output_path(output, overwrite=options.overwrite, inputs=inputs)
    predictor = located.predictor(options)
    require_row_labels(predictor.task, "suggest")
    known = known_keys(located)
    if known is None:
        logger.warning(
            f"The data of {checkpoint} is not at hand, so rows that it has may be picked again."
        )

    header, shortlist = most_uncertain(predictor, file, shortlist_size(options.top), known)
    doubts, texts = [each.doubt for each in shortlist], [each.texts for each in shortlist]
    picked = [shortlist[at].cells for at in most_worth_labelling(doubts, texts, options.top)]
    if len(picked) < options.top:
        logger.info(
            f"Only {count(len(picked), 'row')} of the pool can be picked: new, and no near copy."
        )

    label = _label_column(header, predictor, options)
    if path:
        _protect_labels(path, label)
    columns, rows = _with_empty_column(header.columns, picked, label)
    if path and path.suffix.lower() == ".jsonl" and "." in label:
        columns, rows = _nested(columns, rows, label)
    summary = ""
    if path:
        summary = (
            f"Wrote {count(len(rows), 'row')} to {path}. Fill in their labels, add them to the "
            "training file, and train again."
        )
    facts = {"output": None, "suggestions": as_records(columns, rows)}
    return Rows(columns, [rows], key="suggestions", path=path, facts=facts, summary=summary)


def _label_column(pool: Chunk, predictor: Predictor, options: Settings) -> str:
    """The name of the column to fill in: that of --label_column, or else of the training file's.

    What the reader took for the pool's label is no guide: it may be a search engine's `score`.
    """
    reading = pool.pairs.schema if options.label_column else predictor.spec.reading
    name = "label"
    if reading and reading.label and reading.label.columns:
        name = reading.label.columns[0].name or name
    if name in pool.columns:
        return name
    in_other_case = [column for column in pool.columns if column.casefold() == name.casefold()]
    return in_other_case[0] if in_other_case else name


def _protect_labels(path: Path, label: str) -> None:
    """Refuse to replace earlier suggestions in which someone has filled in a label."""
    if not (path.is_file() and path.stat().st_size):
        return
    try:
        with quiet():
            file = RecordTable(path, Reading(header="yes"))
    except NoRows:
        return
    except PairtuneError as error:
        raise PairtuneError(f"--output {path} may hold labels, so it is kept. {error}") from None
    for name, cells in zip(file.names, file.cells, strict=True):
        if name_key(name) in (name_key(label), "label") and any(cells):
            raise PairtuneError(
                f"--output {path} holds labels under {shown(name)}, and those are never replaced. "
                "Give --output a new name."
            )


def _with_empty_column(
    columns: list[str], rows: list[list[Any]], name: str
) -> tuple[list[str], list[list[Any]]]:
    """The table with this column emptied, or added at the end if it is new."""
    if name not in columns:
        return [*columns, name], [[*row, None] for row in rows]
    at = columns.index(name)
    if any(str(plain(row[at]) or "").strip() for row in rows):
        logger.info(f"The pool has labels in {name!r}. They are left empty in the rows picked.")
    return columns, [[*row[:at], None, *row[at + 1 :]] for row in rows]


def _nested(
    columns: list[str], rows: list[list[Any]], label: str
) -> tuple[list[str], list[list[Any]]]:
    """The table with the column `outer.inner` as a field of `outer`, as in the training file."""
    *parents, field = label.split(".")
    records = [dict(zip(columns, row, strict=True)) for row in rows]
    for record in records:
        del record[label]
        place = record
        for key in parents:
            place[key] = dict(place[key]) if isinstance(place.get(key), dict) else {}
            place = place[key]
        place[field] = None
    renamed = [parents[0] if column == label else column for column in columns]
    names = list(dict.fromkeys(renamed))
    return names, [[record[name] for name in names] for record in records]
