"""`pairtune label`: a local page that asks for the labels that are most worth giving."""

import shlex
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from pairtune.commands.usage import Usage
from pairtune.config import Scoring
from pairtune.data.labels import order_labels, value_key
from pairtune.data.settings import PairReading, Reading
from pairtune.data.writers import output_path
from pairtune.labelling.answer_file import LABEL, AnswerFile
from pairtune.labelling.asker import Asker
from pairtune.labelling.sitting import CLASS_KEYS, Sitting
from pairtune.runs.checkpoint import Checkpoint
from pairtune.tasks import Classification
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.log import logger
from pairtune.utils.result import Summary
from pairtune.utils.settings import narrow, settings
from pairtune.utils.wording import count

if TYPE_CHECKING:
    from pairtune.inference.predictor import Predictor

_LOOPBACK = "127.0.0.1"


@settings
class Settings(Scoring, PairReading):
    """Label pairs of records or of texts, on a local page."""

    labels: str | Path
    """The .csv file that the answers go to. If it exists, they are added to it."""
    table_a: str | None = None
    """A table of records to de-duplicate, or the first of two to match."""
    table_b: str | None = None
    """The second table."""
    one_to_one: bool = False
    """For two tables: each record has one partner at most."""
    may_differ: str | None = None
    """For tables: the columns in which a difference says nothing."""
    must_agree: str | None = None
    """For tables: the columns in which rows that differ are different things."""
    candidates: Annotated[int, Field(ge=1, le=1000)] | None = None
    """For tables: the nearest records that are scored for each record. Default: 10."""
    file: str | Path | None = None
    """A pool of texts or pairs of texts, in place of tables."""
    classes: str | None = None
    """The pool's labels, as in a,b,c. Default: the checkpoint's, those in use, or yes and no."""
    checkpoint: str | Path | None = None
    """A model whose doubts choose the first questions."""
    port: Annotated[int, Field(ge=0, lt=2**16)] = 8000
    """0 takes any that is free."""


USAGE = Usage(
    "pairtune label --file pool.csv --labels answers.csv",
    {
        "Answers": ("labels", "port"),
        "To label texts": ("file", "classes", "checkpoint", "text_a_column", "text_b_column"),
        "To label records": ("table_a", "table_b", "one_to_one", "id_column"),
    },
)


def label(labels: str | PathLike[str], **settings: Any) -> Summary:
    """Serve the page until Ctrl-C. Each answer is written to `labels` as it is given."""
    sources = {name: settings.pop(name, None) for name in ("file", "table_a", "table_b")}
    if not isinstance(settings.get("classes", ""), str | None):
        settings["classes"] = ",".join(map(str, settings["classes"]))
    options = Settings(labels=fspath(labels), **settings)
    require("starlette", "serve", "Labelling")
    require("uvicorn", "serve", "Labelling")
    from pairtune.labelling.app import labelling_app
    from pairtune.serving.server import listen, run_until_stopped

    path = _answers_path(options, list(sources.values()))
    with listen(_LOOPBACK, options.port) as listener:
        asker = _choose_asker(options, path, **sources)
        file = AnswerFile(path, asker.columns, [*asker.key_columns, LABEL])
        with file.claimed():
            sitting = Sitting(asker, file)
            with sitting.refitting():
                run_until_stopped(labelling_app(sitting, _LOOPBACK), listener)
            state = sitting.state()
    counts = {each["label"]: each["count"] for each in state["classes"]}
    lines = [f"{path} has {count(sum(counts.values()), 'answer')}."]
    if any(counts.values()):
        lines += ["Next:", *(f"  {command}" for command in state["next"])]
    return Summary({"labels": str(path), "counts": counts, "next": state["next"]}, "\n".join(lines))


def _answers_path(options: Settings, inputs: list[Any]) -> Path:
    if Path(options.labels).suffix.lower() != ".csv":
        raise PairtuneError(f"--labels {options.labels} must be a .csv file. Change its ending.")
    try:
        return output_path(options.labels, overwrite=True, inputs=inputs)
    except PairtuneError as error:
        raise PairtuneError(str(error).replace("--output", "--labels")) from None


def _choose_asker(options: Settings, path: Path, file: Any, table_a: Any, table_b: Any) -> Asker:
    if (file is None) == (table_a is None) or (file is not None and table_b is not None):
        raise PairtuneError(
            "Give either --table_a, with --table_b to match two tables, or a pool as --file."
        )
    if file is not None:
        return _text_asker(options, path, file)
    if options.classes:
        raise PairtuneError("Two records are the same or different. Leave --classes out.")
    return _record_asker(options, [table_a] if table_b is None else [table_a, table_b])


def _record_asker(options: Settings, tables: list[Any]) -> Asker:
    from pairtune.labelling.records import RecordAsker
    from pairtune.linking.matcher import Matcher
    from pairtune.linking.settings import Linking

    given = {name: value for name, value in vars(options).items() if value is not None}
    matcher = Matcher(narrow(Linking, given | {"labels": None}), tables, options.one_to_one)
    names = [fspath(each) if isinstance(each, str | PathLike) else "TABLE.csv" for each in tables]
    flags = dict(zip(["table_a", "table_b"] if len(tables) == 2 else ["file"], names, strict=False))
    flags |= Reading.of(options).given()
    shared = "checkpoint", "one_to_one", "may_differ", "must_agree"
    flags |= {name: given[name] for name in shared if given.get(name)}
    words = ["pairtune", "match" if len(tables) == 2 else "dedupe"]
    for name, value in flags.items():
        words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return RecordAsker(matcher, shlex.join(words))


def _text_asker(options: Settings, path: Path, file: Any) -> Asker:
    from pairtune.labelling.features import features_of_start
    from pairtune.labelling.pool import Pool
    from pairtune.labelling.texts import TextAsker

    predictor = (
        Checkpoint.find(options.checkpoint).predictor(options) if options.checkpoint else None
    )
    pool = Pool.read(file, Reading.of(options), predictor.spec.reading if predictor else None)
    if pool.total > len(pool.keys):
        logger.info(f"Questions come from {len(pool.keys):,} of the {pool.total:,} rows.")
    used = [line.cells[LABEL] for line in AnswerFile(path, [], [LABEL]).lines()]
    used += [each.label for each in pool.labelled.values()]
    task = Classification(_classes(options, predictor, order_labels(filter(None, used))))
    if predictor is None:
        return TextAsker(pool, task, features_of_start(task, pool.pairs, options), None)
    features, theirs = predictor.scorer.features, predictor.task
    if isinstance(theirs, Classification) and theirs.labels == task.labels:
        return TextAsker(pool, theirs, features, predictor)
    return TextAsker(pool, task, features, None)


def _classes(
    options: Settings, predictor: "Predictor | None", used: tuple[str, ...]
) -> tuple[str, ...]:
    """Those of the flag, or else of the checkpoint, or else those that have been used so far."""
    theirs = (
        predictor.task.labels if predictor and isinstance(predictor.task, Classification) else ()
    )
    if options.classes is None:
        is_yes_or_no = {*map(value_key, used)} <= {"yes", "no"}
        names = theirs or (("yes", "no") if is_yes_or_no else used)
    else:
        names = tuple(name.strip() for name in options.classes.split(",") if name.strip())
        names = theirs if {*map(value_key, names)} == {*map(value_key, theirs)} else names
    if not 2 <= len({*map(value_key, names)}) == len(names) <= len(CLASS_KEYS):
        raise PairtuneError(
            f"The page needs from 2 to {len(CLASS_KEYS)} different labels, and has "
            f"{', '.join(names[:40]) or 'none'}. List them, as in --classes same,related,different."
        )
    return names
