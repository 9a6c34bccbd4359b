"""How earlier releases read and cut data, so that their runs and models keep their rows.

A schema's `version` picks its `Rules`. Version 2 stored its columns, and version 1 only its flags,
so what they left open is guessed as they guessed it. Each class here undoes what came later.
Nothing else in the package knows of older rules.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pairtune.data import labels, mining, names, old_mining
from pairtune.data.columns import Columns
from pairtune.data.formats.header import HeaderFinder
from pairtune.data.guess import ColumnGuesser
from pairtune.data.holdout import Holdout, deal
from pairtune.data.infer import Layout, LayoutFinder
from pairtune.data.layouts.sides import Sides, twin_fields
from pairtune.data.layouts.tagged import TagFinder
from pairtune.data.lookup import Link, Linker, Lookup
from pairtune.data.pairs import Splits
from pairtune.data.record_table import RecordTable
from pairtune.data.schema import VERSION, Column, Role, Schema
from pairtune.data.settings import Reading
from pairtune.utils.errors import PairtuneError


@dataclass(frozen=True)
class Rules:
    """The parts of reading that have changed from one release to the next."""

    layout_finder: type[LayoutFinder]
    holdout: type[Holdout]
    mine: Callable[[Splits, int, bool], Splits]
    """Adds this many negatives for each match. The last argument says that the task is ranking."""


def rules_of(schema: Schema) -> Rules:
    """The rules under which a schema was made."""
    if schema.version > VERSION:
        raise PairtuneError("A newer pairtune read this model's data. Upgrade to read it alike.")
    return _RULES[schema.version]


def empty_schema(version: int) -> Schema:
    """A schema that leaves everything to the guesses of this version."""
    return Schema(
        version=version,
        cells_as_written=version < 3,
        keeps_apostrophes=version < 3,
        labels_by_value=version < 2,
        by_names_alone=version < 2,
    )


def schema_of_run(version: int, sources: Mapping[str, str]) -> Schema:
    """The schema of a run that stored none, from the names that it recorded for its splits."""
    files: dict[str, tuple[str, ...]] = {"dev": ()}
    for split, source in sources.items():
        was_held_out = split != "train" and source == sources["train"]
        file = re.sub(r" and [\d,]+ more parts?$", "", source).replace("\\", "/")
        files[split] = () if was_held_out else (file,)
    return empty_schema(version).but(files=files)


def schema_of_flags(flags: Mapping[str, Any], version: int) -> Schema:
    """The schema of a model that stored none, from the flags of its run."""
    roles = {}
    for role in ("text_a", "text_b", "label", "query"):
        if flag := flags.get(f"{role}_column"):
            column = Column(position=int(flag)) if flag.isdecimal() else Column(name=flag)
            roles[role] = Role(columns=(column,))
    return empty_schema(version).but(
        single_text=bool(flags.get("single_text")),
        minus_one=flags.get("minus_one") or "auto",
        labels_by_value=False,
        **roles,
    )


# Version 2


class _SecondGuesser(ColumnGuesser):
    """Kept the texts in their names' order, and looked at no evidence across columns."""

    def sides(self) -> Sides | None:
        return _as_sides(twin_fields(self.columns))

    def is_one_text_in_parts(self, at: int) -> bool:
        return False

    def second_text_by_labels(self) -> None:
        return

    def put_premise_first(self) -> None:
        return

    def implies_ranking(self) -> bool:
        return False

    def describes_the_pair(self, at: int) -> bool:
        return names.names_trait(self.titles[at]) or self.holds[at].splits


def _as_sides(twins: list[tuple[int, int]]) -> Sides | None:
    return ([a for a, _ in twins], [b for _, b in twins]) if twins else None


class _SecondTagFinder(TagFinder):
    """Went by names, took a CoNLL file's last column, and ignored a flag that named nothing."""

    def __init__(self, columns: Columns, words_column: int | None = None) -> None:
        is_conll = columns.table.words_column is not None
        super().__init__(columns, None if is_conll else words_column)

    def is_named_as_words(self, at: int) -> bool:
        return False

    def order_tags(self, found: list[int]) -> list[int]:
        takes_the_last = self.columns.table.words_column is not None and "upos" not in self.keys
        return found if takes_the_last else sorted(found, key=self.name_rank)

    def refuse_missing_columns(self) -> None:
        return


class _SecondLinker(Linker):
    """Left every column that is named like an id out of a record, and more without a header."""

    def open(self, source: str, max_rows: int | None) -> RecordTable:
        options = Reading(encoding=self.options.encoding, header="yes", max_rows=max_rows)
        return RecordTable(source, options, header_finder=HeaderFinder)

    def default_fields(self, table: RecordTable, link: Link) -> list[int]:
        columns, holds = table.columns, table.columns.holds
        fields = [
            at
            for at, title in enumerate(table.titles)
            if title and not names.names_id(title) and not holds[at].nested
        ]
        if self.columns.titles[link.column]:
            return fields
        words = [at for at in fields if not (holds[at].numeric or holds[at].codes)]
        prose = [at for at in columns.spare_texts() if not names.names_aside(table.titles[at])]
        return prose or words or fields


class _SecondLayoutFinder(LayoutFinder):
    """Knew no table of a word a row, and looked ids up only where it found no texts."""

    guesser: type[ColumnGuesser] = _SecondGuesser
    tag_finder = _SecondTagFinder
    linker = _SecondLinker

    def word_rows(self) -> Layout | None:
        is_new_file_for_a_tagger = (
            self.request.schema_of == "model" and self.request.schema.per_word
        )
        return super().word_rows() if is_new_file_for_a_tagger else None

    def linked_in_place_of(self, plain: Layout) -> Layout | None:
        return None

    def are_judgements(self, columns: Columns, lookups: dict[str, Lookup]) -> bool:
        return False


def _mine_as_version_2(splits: Splits, count: int, ranking: bool) -> Splits:
    return old_mining.with_negatives(splits, count)


# Version 1


class _FirstGuesser(_SecondGuesser):
    """Joined no columns, knew fewer names, and had no split column."""

    label_names = [*names.CLASSES, *names.SCORES]
    partners: dict[str, str] = {}

    def sides(self) -> Sides | None:
        return _as_sides(twin_fields(self.columns, several=False))

    def split_by_name(self) -> None:
        return

    def describes_the_pair(self, at: int) -> bool:
        return False


class _FirstLayoutFinder(_SecondLayoutFinder):
    """Knew neither triples nor word labels."""

    guesser = _FirstGuesser

    def find(self) -> Layout:
        return self.pairs()


class _FirstHoldout(Holdout):
    """Drew the held-out rows, or queries, at random within each class."""

    def positive_label(self, classes: Sequence[str]) -> str:
        return first_positive_label(classes)

    def assign(self) -> np.ndarray:
        if not self.kind.by_query:
            return np.zeros(len(self.pairs), np.int8)  # `cut` then draws by class.
        groups = self.pairs.groups
        is_answered = np.bincount(groups, self.classes > 0) > 0
        queries = np.unique(groups[self.classes >= 0])
        part_of_query = np.zeros(len(is_answered), np.int8)
        part_of_query[queries] = deal(is_answered[queries], self.parts)
        return part_of_query[groups]


def first_positive_label(classes: Sequence[str]) -> str:
    """Version 1's guess at the positive one of two classes, on which its thresholds rest."""

    def lean(label: str) -> tuple[bool, bool, float]:
        words, value = labels.label_words(label), labels.label_number(label)
        says_no = labels.NEGATIVE.fullmatch(words) or labels.NEGATION.match(words)
        return (
            bool(labels.POSITIVE.fullmatch(words)),
            not says_no,
            -np.inf if value is None else value,
        )

    return max(reversed(classes), key=lean)


def _mine(splits: Splits, count: int, ranking: bool) -> Splits:
    return mining.with_negatives(splits, count, corpus=splits.pool or ())


_RULES = {
    1: Rules(_FirstLayoutFinder, _FirstHoldout, _mine_as_version_2),
    2: Rules(_SecondLayoutFinder, Holdout, _mine_as_version_2),
    VERSION: Rules(LayoutFinder, Holdout, _mine),
}
