"""Rows as they were read: the form in which data travels through the rest of the program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, chain, islice
from typing import Any

import numpy as np
import xxhash

from pairtune.data.labels import LabelKind
from pairtune.data.ledger import Unused
from pairtune.data.schema import Schema
from pairtune.data.search import FirstStage
from pairtune.data.soft_labels import SoftLabel
from pairtune.utils.wording import count

PER_ROW = (
    "text_a",
    "text_b",
    "labels",
    "soft_labels",
    "queries",
    "group_ids",
    "split_names",
    "row_keys",
    "words",
    "tags",
    "weights",
    "evidence",
    "id_a",
    "id_b",
    "first_stage",
)
"""The fields of `Pairs` that are lists with an item for each row."""


@dataclass(frozen=True, eq=False)
class Pairs:
    """Rows of texts and labels, stored a column at a time."""

    source: str
    """The file's name, as messages give it."""
    text_a: list[str]
    text_b: list[str] | None
    """None for single texts."""
    labels: list[str | None]
    """One spelling for each class or number; None where a row has no label."""
    lines: np.ndarray
    """Where each row starts in its file, counted from 1."""
    queries: list[str] | None = None
    """Query ids, where the file has them."""
    unit: str = "line"
    """What `lines` counts: "line" in a text file, "row" in a sheet or a table."""
    schema: Schema | None = None
    """Which columns they came from, and how their labels were read."""
    group_ids: list[str] | None = None
    """From --group_column: rows with the same id belong in the same split or fold."""
    implied: LabelKind | None = None
    """What the file's shape says of the task: triples are for ranking."""
    split_names: list[str] | None = None
    """The cells of a split column."""
    row_keys: list[int] | None = None
    """If the table has other texts than these two: a hash of all the texts of each row."""
    origin: tuple[Callable[..., Any], ...] = ()
    """For `source_rows`: each of these opens one of the input's files again."""
    places: np.ndarray | None = None
    """Which of all those files' rows these are."""
    words: list[list[str]] | None = None
    """The last text, where it came as a list of words. That text is these, joined by spaces."""
    tags: list[list[str]] | None = None
    """One for each word, or none. The row's label is these, joined by spaces."""
    soft_labels: list[SoftLabel | None] | None = None
    """Where the data gives a probability for each class. The row's label is the likeliest one."""
    weights: list[float] | None = None
    """How much each row counts in training."""
    evidence: list[str] | None = None
    """Once a model has scored them, if any is long: the window that decided each row."""
    id_a: list[str] | None = None
    id_b: list[str] | None = None
    """For ranking, the ids by which the two texts were looked up."""
    first_stage: list[float] | None = None
    """For ranking, the score that the search gave each row; -inf for a relevant one it missed."""
    files: tuple[tuple[str, int], ...] = ()
    """If several files were joined: each one's name, and what was added to its `lines`."""
    is_model_labelled: bool = False
    """Whether a teacher gave the labels, so that a score on them is agreement with it."""

    @staticmethod
    def of(text_a: list[str], text_b: list[str] | None, source: str = "the input") -> "Pairs":
        """Rows with no labels."""
        rows = len(text_a)
        return Pairs(source, text_a, text_b, [None] * rows, np.arange(rows) + 1, unit="row")

    def __len__(self) -> int:
        return len(self.text_a)

    def where(self, row: int) -> str:
        """A row's file and line, for a message."""
        source, line = self.file_and_line(self.lines[row])
        return f"{source}, {self.unit} {line}"

    def file_and_line(self, line: int) -> tuple[str, int]:
        """For one of `lines`: the file that it is in, and its number there."""
        earlier = [file for file in self.files if file[1] < line]
        source, offset = earlier[-1] if earlier else (self.source, 0)
        return source, int(line - offset)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Pairs":
        """These rows, in this order."""
        picked = np.ascontiguousarray(rows, dtype=np.int64)
        columns: dict[str, Any] = {
            name: [cells[row] for row in picked.data]
            for name in PER_ROW
            if (cells := getattr(self, name)) is not None
        }
        places = None if self.places is None else self.places[picked]
        return replace(self, lines=self.lines[picked], places=places, **columns)

    def first(self, rows: int | None) -> "Pairs":
        """The first so many rows; all for None."""
        return self if rows is None or len(self) <= rows else self.take(range(rows))

    def texts(self, row: int) -> tuple[str, str | None]:
        return self.text_a[row], None if self.text_b is None else self.text_b[row]

    def with_evidence(self, evidence: list[str]) -> "Pairs":
        """The same rows, with the deciding windows if they have any."""
        return replace(self, evidence=evidence) if any(evidence) else self

    @cached_property
    def missed(self) -> np.ndarray:
        """(rows,) bool: the relevant passages that the search did not return."""
        if self.first_stage is None:
            return np.zeros(len(self), bool)
        return np.isneginf(self.first_stage)

    @cached_property
    def soft_classes(self) -> list[str]:
        """The classes of `soft_labels`, also those that are never the likeliest."""
        return list(dict.fromkeys(chain.from_iterable(filter(None, self.soft_labels or ()))))

    def word_lists(self) -> list[list[str]]:
        """`words`, or else the last text cut at its spaces."""
        return self.words or [text.split() for text in self.text_b or self.text_a]

    def labelled(self) -> "Pairs":
        """The rows that have a label."""
        if None not in self.labels:
            return self
        return self.take([row for row, label in enumerate(self.labels) if label is not None])

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each row's query: by query id where there is one, else by text_a."""
        numbers: dict[str, int] = {}
        keys = self.text_a if self.queries is None else self.queries
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)

    @cached_property
    def text_digest(self) -> str:
        """Changes whenever a text or the order of rows does."""
        return _digest(self.text_a, self.text_b or [])

    @cached_property
    def digest(self) -> str:
        """Changes whenever a text, a label, a weight, a query id or the order of rows does."""
        numbers = [list(map(repr, each)) for each in (self.soft_labels, self.weights) if each]
        return _digest([self.text_digest], self.labels, self.queries or [], *numbers)


@dataclass(frozen=True, eq=False)
class Splits:
    """A data set. Rows without a label are still in it."""

    train: Pairs | None
    dev: Pairs | None
    test: Pairs | None
    notes: list[str] = field(default_factory=list)
    """The guesses made in reading it, a line each."""
    warnings: list[str] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    """Every file, column, row and flag of the input that the pairs do not come from."""
    schema: Schema = field(default_factory=Schema)
    """How it was read: what a run stores to find these rows again."""
    whole: bool = False
    """Whether it came as one file or table, and not as splits."""
    is_replay: bool = False
    """Whether it was read with a stored run's schema, and so has been accepted before."""
    pool: list[str] | None = None
    """Every text of the table in which the second texts were looked up, such as a corpus."""
    first_stage: FirstStage | None = None
    """If the data only says what is relevant: the search that gives the candidates."""
    held_out: dict[str, np.ndarray] = field(default_factory=dict)
    """For each split that was cut from the training file, its rows' `row_ids` in that file."""
    before_negatives: "Splits | None" = None
    """If negatives were mined or searched for: the splits without them."""
    model_labels: dict[str, np.ndarray] = field(default_factory=dict)
    """If an LLM labelled the training file: the arrays of its `ModelLabels`."""

    def labelled(self) -> dict[str, Pairs]:
        """The splits that have labels, less their rows that have none."""
        return {name: pairs.labelled() for name, pairs in self.items() if any(pairs.labels)}

    def as_model_labelled(self) -> "Splits":
        """The same splits, marked as having a teacher's labels."""
        marked: dict[str, Any] = {
            name: replace(pairs, is_model_labelled=True) for name, pairs in self.items()
        }
        return replace(self, **marked)

    def items(self) -> list[tuple[str, Pairs]]:
        """The splits that there are, with their names."""
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return [(name, pairs) for name, pairs in named.items() if pairs is not None]


def join(parts: Sequence[Pairs]) -> Pairs:
    """The rows of all parts, one after another. Beside weighed rows, the others get their mean."""
    defaults = {"soft_labels": None, "weights": _mean_weight(parts)}

    def column(name: str) -> Any:
        cells = [getattr(part, name) for part in parts]
        if name in defaults and any(cells):
            both = zip(cells, parts, strict=True)
            cells = [each or [defaults[name]] * len(part) for each, part in both]
        return None if None in cells else list(chain.from_iterable(cells))

    lines = np.concatenate([part.lines for part in parts])
    columns = {name: column(name) for name in PER_ROW}
    return replace(parts[0], lines=lines, origin=(), places=None, **columns)


def _mean_weight(parts: Sequence[Pairs]) -> float:
    """Of the rows that count; 1 if there are no weights."""
    weights = [weight for part in parts for weight in part.weights or () if weight > 0]
    return float(np.mean(weights)) if weights else 1.0


def join_files(files: Sequence[Pairs]) -> Pairs:
    """The rows of several files as one split. Lines are counted on from one file to the next."""
    if len(files) == 1:
        return files[0]
    offsets = [0, *accumulate(int(file.lines[-1]) for file in files[:-1])]
    shifted = [
        replace(file, lines=file.lines + at) for file, at in zip(files, offsets, strict=True)
    ]
    pairs = join(shifted)
    return replace(
        pairs,
        source=f"{files[0].source} and {count(len(files) - 1, 'more part')}",
        files=tuple((file.source, at) for file, at in zip(files, offsets, strict=True)),
        origin=tuple(file.origin[0] for file in files),
        places=np.arange(len(pairs)),
    )


def extend(pairs: Pairs, more: Pairs) -> Pairs:
    """The rows of `pairs`, and then those of another file, which get the columns that they lack.

    That file's query ids may mean something else, so its rows find their queries by their text.
    Its weights may be on another scale, so they are given the same mean.
    """
    queries = group_ids = weights = None
    if pairs.queries is not None:
        known = dict(zip(pairs.text_a, pairs.queries, strict=True))
        queries = [known.get(text, text) for text in more.text_a]
    if pairs.group_ids is not None:
        group_ids = more.group_ids or more.text_a
    if more.weights is not None:
        factor = _mean_weight([pairs]) / _mean_weight([more])
        weights = [weight * factor for weight in more.weights]
    offset = int(pairs.lines.max())
    more = replace(
        more, lines=more.lines + offset, queries=queries, group_ids=group_ids, weights=weights
    )
    files = (*(pairs.files or [(pairs.source, 0)]), (more.source, offset))
    return replace(join([pairs, more]), files=files)


def _digest(*columns: Sequence[str | None]) -> str:
    """A hash of the cells, in which their lengths mark where each ends."""
    digest = xxhash.xxh3_128()
    for column in columns:
        digest.update(f"{len(column)}:".encode())
        cells = iter(column)
        while chunk := list(islice(cells, 4096)):
            lengths = [-1 if cell is None else len(cell) for cell in chunk]
            digest.update(np.array(lengths, dtype="<i8").tobytes())
            digest.update("".join(filter(None, chunk)).encode("utf-8", "surrogatepass"))
    return digest.hexdigest()
