"""`pairtune check`: how a file or folder is read, and what is wrong with it."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field
from tyro.conf import Positional

from pairtune.data.findings import Findings, Problem, doubtful_labels, find
from pairtune.data.labels import LabelKind, label_number
from pairtune.data.language import detect_language
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import tell
from pairtune.data.read.settings import Reading
from pairtune.data.splits import complete, read_splits
from pairtune.tasks import TaskFlag, choose_task, kind_of, task_name
from pairtune.utils.console import show_json
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet
from pairtune.utils.result import Result
from pairtune.utils.settings import Count, settings
from pairtune.utils.wording import excerpt, printable

if TYPE_CHECKING:
    from pairtune.data.tokens.view import TokenView

_LONGEST_IN_JSON = 2000
_LANGUAGES = {"english": "English", "chinese": "Chinese", "other": "neither English nor Chinese"}


@settings
class Settings(Reading):
    """Say how a file or folder is read, and what is wrong with it."""

    path: Positional[str | Path | None] = None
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
    source = options.data_dir if path is None else path
    kind = kind_of(options.task)
    splits = read_splits(source, options, kind=kind, hold_out=False)
    named = dict(splits.items())
    if list(named) == ["train"] and not _has_splits(source) and not options.train_file:
        named = {"file": named["train"]}
    labels = {label for pairs in named.values() for label in pairs.labels}
    task = task_name(options.task, list(named.values()))
    advice = []
    if (
        options.task == "auto"
        and kind_of(task) == LabelKind(scale=False)
        and _could_be_ratings(labels)
    ):
        advice = ["The labels are read as classes. If they are on a scale: --task regression"]
    doubt = doubtful_labels(splits, kind)
    if options.rows:
        tell(advice + ([f"Warning: line {doubt.lines[0][0]}: {doubt.message}."] if doubt else []))
        return _Rows(named)
    tokens = None
    if options.model is not None:
        # Imported here, so that a check without a model does not wait for the tokenizing code.
        from pairtune.data.tokens.view import view_tokens
        from pairtune.models import lstm

        lstm.register()
        from pairtune.runs.checkpoint import Checkpoint

        tokens = view_tokens(
            named,
            options.model,
            Checkpoint.find(options.model).model,
            max_length=options.max_length,
            max_length_a=options.max_length_a,
            max_length_b=options.max_length_b,
        )
    findings, first = find(named, kind_of(task)), next(iter(named))
    try:
        with quiet():
            # --max_rows cuts the splits after the hold-out, which needs the whole file.
            ready = (
                read_splits(source, options, kind=kind)
                if options.max_rows
                else complete(splits, kind)
            )
            choose_task(options.task, ready, options.positive_label)
        advice += [line for line in ready.notes if "--group_column" in line]
    except PairtuneError as error:
        refused = Problem("refused", first, 1, f"training would stop: {str(error).rstrip('.')}")
        findings.problems.insert(
            0, replace(doubt, split=first if len(named) == 1 else doubt.split) if doubt else refused
        )
    tell(advice)
    return _Checked(splits.notes + advice, task, findings, tokens)


def _could_be_ratings(labels: set[str | None]) -> bool:
    numbers = [label_number(label) for label in labels if label is not None]
    return len(numbers) >= 4 and None not in numbers


@dataclass(frozen=True, repr=False)
class _Checked(Result):
    _notes: list[str]
    _task: str
    _findings: Findings
    _tokens: "TokenView | None"

    @cached_property
    def _language(self) -> str:
        return detect_language(next(iter(self._findings.splits.values())))

    def to_dict(self) -> dict[str, Any]:
        found: dict[str, Any] = {"task": self._task} | self._findings.to_dict()
        found["splits"] = {
            name: {**found["splits"][name], **_ends(pairs, _LONGEST_IN_JSON)}
            for name, pairs in self._findings.splits.items()
        }
        tokens = self._tokens.to_dict() if self._tokens else None
        return {"notes": self._notes, "language": self._language, **found, "tokens": tokens}

    def __str__(self) -> str:
        lines = []
        splits = self._findings.splits.items()
        for heading, (name, pairs) in zip(self._findings.split_lines(), splits, strict=True):
            lines.append(heading)
            for end, row in _ends(pairs, 100).items():
                lines.append(printable(f"  {end}: {pairs.source}, {pairs.unit} {row.pop('line')}"))
                lines += [printable(f"    {key:6}  {_cell(value)}") for key, value in row.items()]
            if shared := self._findings.summaries[name].get("shared_texts"):
                lines.append(f"  rows with a text that train has in another pair: {shared:,}")
            lines.append("")
        lines.append(f"Task: {self._task}. The text looks {_LANGUAGES[self._language]}.")
        if problems := self._findings.problem_lines():
            lines += ["", "Problems (case and spacing are ignored):", *_indent(problems)]
        else:
            lines += ["", "No problems found."]
        if view := self._tokens:
            heading = printable(f"Tokens of {view.model}, at max_length {view.max_length}:")
            lines += ["", heading, *_indent(view.lines())]
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class _Rows(Result):
    """Every pair as read. Where the data has splits, each row also names its own."""

    _splits: dict[str, Pairs]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": [json.loads(line) for line in self._lines()]}

    def __str__(self) -> str:
        return "\n".join(self._blocks())

    def _print(self, as_json: bool) -> None:
        for block in self._blocks():
            show_json(block)

    def _lines(self) -> Iterator[str]:
        # Several times faster than json.dumps on each row.
        quote = json.encoder.encode_basestring
        for name, pairs in self._splits.items():
            end = "}" if name == "file" else f', "split": "{name}"}}'
            seconds = repeat("null") if pairs.text_b is None else map(quote, pairs.text_b)
            for a, b, label in zip(map(quote, pairs.text_a), seconds, pairs.labels, strict=False):
                y = "null" if label is None else quote(label)
                yield f'{{"text_a": {a}, "text_b": {b}, "label": {y}{end}'

    def _blocks(self) -> Iterator[str]:
        lines = self._lines()
        while block := list(islice(lines, 512)):
            yield "\n".join(block)


def _has_splits(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        return str(source).startswith("hf:") or os.path.isdir(source)  # noqa: PTH112
    return source is None or isinstance(source, Mapping)


def _ends(pairs: Pairs, longest: int) -> dict[str, dict[str, Any]]:
    """The first and the last row."""
    ends: dict[str, dict[str, Any]] = {}
    for end, row in (("first", 0), ("last", -1)) if len(pairs) else ():
        cells = {"text_a": pairs.text_a, "text_b": pairs.text_b, "label": pairs.labels}
        ends[end] = {"line": int(pairs.lines[row])}
        for key, column in cells.items():
            if column is not None:
                cell = column[row]
                ends[end][key] = cell and excerpt(cell, longest)
    return ends


def _cell(value: str | None) -> str:
    return "(none)" if value is None else value or "(empty)"


def _indent(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]
