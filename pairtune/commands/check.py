"""`pairtune check`: how a file or folder is read, and what is wrong with it."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import psutil
from pydantic import Field

from pairtune.commands.usage import Usage
from pairtune.config import Config
from pairtune.data.findings import Findings, Problem, doubtful_labels, find
from pairtune.data.holdout import FEW_ROWS
from pairtune.data.labels import LabelKind, label_number
from pairtune.data.language import detect_language
from pairtune.data.ledger import Unused, tell
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.settings import Reading
from pairtune.splits.loading import load_splits
from pairtune.splits.splitter import first_rows, for_training, with_negatives
from pairtune.tasks import TaskFlag, choose_task, kind_of, task_name
from pairtune.training.auto.catalog import BaseModel
from pairtune.training.auto.job import T4, Machine, TrainingJob, about
from pairtune.utils.console import show_json
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet
from pairtune.utils.result import Result, Summary
from pairtune.utils.settings import Count, settings
from pairtune.utils.wording import excerpt, printable

if TYPE_CHECKING:
    from pairtune.data.tokens.view import TokenView
    from pairtune.models.model import Model

_LONGEST_IN_JSON, _LONGEST_IN_TEXT = 2000, 100
_UNUSED_SHOWN = 30
_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "neither English nor Chinese"}


@settings
class Settings(Reading):
    """Say how a file or folder is read, and what is wrong with it."""

    path: str | Path | None = None
    """A file, a folder of splits, or hf:OWNER/NAME."""
    data_dir: str | Path | None = None
    """The same, as a flag."""
    task: TaskFlag = "auto"
    """What the labels mean."""
    positive_label: str | None = None
    """Of two labels, the one that means yes."""
    model: str | None = None
    """Also show what this model's tokenizer makes of the texts."""
    max_length: Annotated[int, Field(ge=4)] | None = None
    """With --model, the most tokens in a pair. Default: what training would choose."""
    max_length_a: Count | None = None
    """With --model, the most tokens of the first text."""
    max_length_b: Count | None = None
    """With --model, the most tokens of the second text."""
    rows: bool = False
    """Print each pair as a line of JSON, in place of the findings."""


USAGE = Usage(
    "pairtune check my_data",
    {
        "Data": ("path", "task", "rows"),
        "If the columns are not found": ("text_a_column", "text_b_column", "label_column"),
        "If the file is misread": ("separator", "encoding", "header", "sheet"),
        "Tokens": ("model", "max_length"),
    },
    positional="path",
)


def check(path: Any = None, **settings: Any) -> Result:
    """Say how a data set is read, and what is wrong with it.

    `path` is a file, a folder of splits, "hf:OWNER/NAME", a DataFrame or a Dataset; the sample
    set if left out. The settings are the flags of `pairtune check`.
    """
    options = Settings(**settings)
    if path is not None and options.data_dir is not None:
        raise PairtuneError("Give the data once: as a path, or with --data_dir.")
    for flag in ("max_length", "max_length_a", "max_length_b"):
        if getattr(options, flag) is not None and options.model is None:
            raise PairtuneError(f"--{flag} counts a model's tokens, so it needs --model.")
    source, kind = options.data_dir if path is None else path, kind_of(options.task)

    loaded = load_splits(source, options, kind=kind)
    splits = first_rows(loaded, options.max_rows)
    if splits.first_stage is None:  # A search takes too long, so only its judgements are shown.
        splits = with_negatives(splits, options.mine_negatives)
    named = dict(splits.items())
    if list(named) == ["train"] and not _has_splits(source) and not options.train_file:
        named = {"file": named["train"]}
    task = task_name(options.task, list(named.values()))
    doubt = doubtful_labels(splits, kind)
    if options.rows:
        warnings = Findings(dict(splits.items()), {}, [doubt]).problem_lines() if doubt else []
        notes = splits.notes + _advice_on_task(options, task, named)
        tell(notes, splits.warnings + warnings, splits.unused)
        return _PairLines(named)

    rehearsal = _rehearse(source, options, loaded)
    task = rehearsal.task or task
    notes = splits.notes + _advice_on_task(options, task, named) + rehearsal.notes
    tell(notes, splits.warnings)
    findings = find(named, kind_of(task))
    if rehearsal.refusal is None:
        # Training has accepted a single class only if it adds the negatives itself.
        problems = [each for each in findings.problems if each.kind != "one_class"]
        findings = replace(findings, problems=problems) if rehearsal.mines else findings
    elif doubt:
        findings.problems.insert(0, replace(doubt, split="file") if "file" in named else doubt)
    else:
        message = f"training would stop: {rehearsal.refusal.rstrip('.')}"
        findings.problems.insert(0, Problem("refused", next(iter(named)), 1, message))

    tokens = _view_tokens(named, options)
    language = detect_language(next(iter(named.values())))
    facts: dict[str, Any] = {
        "notes": notes,
        "warnings": splits.warnings,
        "language": language,
        "task": task,
    }
    expected = facts["expected_time"] = _expected_time(rehearsal.job, options)
    return Summary(
        facts | _facts(findings, splits.unused, tokens),
        _text(findings, task, language, expected, splits.unused, tokens),
    )


@dataclass(frozen=True)
class _Rehearsal:
    """What `train` would make of the data."""

    notes: list[str]
    task: str | None = None
    mines: bool = False
    """Whether it would add negatives."""
    refusal: str | None = None
    job: TrainingJob | None = None
    """None for a search, whose rows are not known until it has run."""


def _rehearse(source: Any, options: Settings, loaded: Splits) -> _Rehearsal:
    """Take the steps that `train` takes before it opens a model."""
    kind = kind_of(options.task)
    try:
        with quiet():
            if options.max_rows:  # It applies after the hold-out, which needs the whole file.
                loaded = load_splits(source, options, kind=kind, hold_out=True)
            ready = for_training(loaded, options, kind, FEW_ROWS, is_trial=True)
            task = choose_task(options.task, ready, options.positive_label)
    except PairtuneError as error:
        return _Rehearsal([], refusal=str(error))
    notes = [line for line in ready.notes if "--group_column" in line]
    mines = any("--mine_negatives" in line for line in ready.notes)
    if stage := loaded.first_stage:
        mines = True
        notes.append(
            f"Training reranks each query's top {stage.candidates} by {stage.name}, out of "
            f"{len(stage.corpus):,} passages. To change that: --candidates, --run_file, --corpus"
        )
    elif mines and not options.mine_negatives:
        notes.append(
            "All pairs match, so training adds negatives. To change that: --mine_negatives"
        )
    labelled = ready.labelled()
    job = TrainingJob(Config(max_length=options.max_length), task, labelled)
    return _Rehearsal(
        notes, task.name, mines, job=None if stage or "train" not in labelled else job
    )


def _expected_time(job: TrainingJob | None, options: Settings) -> dict[str, Any] | None:
    """A guess at the seconds that `train` would take, on this machine's CPU and on a T4."""
    if job is None:
        return None
    own = None
    if options.model is not None:
        own = BaseModel.of(options.model, _open_model(options.model).config)
    cores = psutil.cpu_count(logical=False) or 1
    expected = {}
    for name, machine in {"cpu": Machine.cpu(cores), "t4": T4}.items():
        model = own or job.usual_model(machine)
        expected[name] = {"model": model.name, "seconds": round(job.seconds(model, machine))}
    return expected


def _open_model(name: str) -> "Model":
    # Imported here, so that a check without a model does not wait for the tokenizing code.
    from pairtune.models.model import Model
    from pairtune.runs.checkpoint import Checkpoint

    return Model(Checkpoint.find(name).model)


def _advice_on_task(options: Settings, task: str, named: dict[str, Pairs]) -> list[str]:
    """A note if the labels are read as classes, but could be ratings."""
    if options.task != "auto" or kind_of(task) != LabelKind(scale=False):
        return []
    labels = {label for pairs in named.values() for label in pairs.labels}
    numbers = [label_number(label) for label in labels if label is not None]
    if len(numbers) < 4 or None in numbers:
        return []
    return ["The labels are read as classes. If they are on a scale: --task regression"]


def _view_tokens(named: dict[str, Pairs], options: Settings) -> "TokenView | None":
    """What --model's tokenizer makes of the texts."""
    if options.model is None:
        return None
    from pairtune.data.tokens.view import view_tokens

    model = _open_model(options.model)
    return view_tokens(
        named,
        options.model,
        model.config,
        model.tokenizer,
        max_length=options.max_length,
        max_length_a=options.max_length_a,
        max_length_b=options.max_length_b,
    )


def _facts(findings: Findings, unused: list[Unused], tokens: "TokenView | None") -> dict[str, Any]:
    """The findings as --json prints them."""
    facts = findings.to_dict()
    facts["splits"] = {
        name: facts["splits"][name] | _ends(pairs, _LONGEST_IN_JSON)
        for name, pairs in findings.splits.items()
    }
    facts["unused"] = [each.to_dict() for each in unused]
    facts["tokens"] = tokens.to_dict() if tokens else None
    return facts


def _text(
    findings: Findings,
    task: str,
    language: str,
    expected: dict[str, Any] | None,
    unused: list[Unused],
    tokens: "TokenView | None",
) -> str:
    """The findings as the terminal shows them."""
    lines = []
    for heading, (name, pairs) in zip(findings.split_lines(), findings.splits.items(), strict=True):
        lines.append(heading)
        for end, row in _ends(pairs, _LONGEST_IN_TEXT).items():
            del row["line"]
            lines.append(printable(f"  {end}: {pairs.where(0 if end == 'first' else -1)}"))
            lines += [printable(f"    {key:6}  {_cell(value)}") for key, value in row.items()]
        if shared := findings.summaries[name].get("shared_texts"):
            lines.append(f"  rows with a text that train has in another pair: {shared:,}")
        lines.append("")
    lines.append(f"Task: {task}. The text looks {_LANGUAGES[language]}.")
    if expected:
        cpu, gpu = (about(expected[name]["seconds"]) for name in ("cpu", "t4"))
        lines.append(f"Training: expect {cpu} on this machine's CPU, or {gpu} on a T4 GPU.")
    if unused:
        entries = [printable(f"{each.kind} {each.name}: {each.why}") for each in unused]
        if len(entries) > _UNUSED_SHOWN:
            entries[_UNUSED_SHOWN:] = [f"and {len(entries) - _UNUSED_SHOWN:,} more; see --json"]
        lines += ["", "Unused:", *_indent(entries)]
    if problems := findings.problem_lines():
        lines += ["", "Problems (case and spacing are ignored):", *_indent(problems)]
    else:
        lines += ["", "No problems found."]
    if tokens:
        heading = printable(f"Tokens of {tokens.model}, at max_length {tokens.max_length}:")
        lines += ["", heading, *_indent(tokens.lines())]
    return "\n".join(lines)


class _PairLines(Result):
    """Every pair as a line of JSON. Where the data has splits, each line also names its own."""

    def __init__(self, splits: dict[str, Pairs]) -> None:
        self._splits = splits

    def to_dict(self) -> dict[str, Any]:
        return {"rows": [json.loads(line) for line in self._lines()]}

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _print(self, as_json: bool) -> None:
        lines = self._lines()
        while block := list(islice(lines, 512)):
            show_json("\n".join(block))

    def _lines(self) -> Iterator[str]:
        # Several times faster than json.dumps on each row.
        quote = json.encoder.encode_basestring
        for name, pairs in self._splits.items():
            end = "}" if name == "file" else f', "split": "{name}"}}'
            seconds = repeat("null") if pairs.text_b is None else map(quote, pairs.text_b)
            for a, b, label in zip(map(quote, pairs.text_a), seconds, pairs.labels, strict=False):
                y = "null" if label is None else quote(label)
                yield f'{{"text_a": {a}, "text_b": {b}, "label": {y}{end}'


def _has_splits(source: Any) -> bool:
    """Whether the data is of a kind that comes in splits, as one file or table does not."""
    if isinstance(source, str | os.PathLike):
        return str(source).startswith("hf:") or os.path.isdir(source)  # noqa: PTH112
    return source is None or isinstance(source, Mapping)


def _ends(pairs: Pairs, longest: int) -> dict[str, dict[str, Any]]:
    """The first and the last row, with texts of at most `longest` characters."""
    if not len(pairs):
        return {}
    columns = {"text_a": pairs.text_a, "text_b": pairs.text_b, "label": pairs.labels}
    ends: dict[str, dict[str, Any]] = {}
    for end, row in (("first", 0), ("last", -1)):
        ends[end] = {"line": pairs.file_and_line(pairs.lines[row])[1]}
        for key, column in columns.items():
            if column is not None:
                cell = column[row]
                ends[end][key] = cell and excerpt(cell, longest)
    return ends


def _cell(value: str | None) -> str:
    return "(none)" if value is None else value or "(empty)"


def _indent(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
