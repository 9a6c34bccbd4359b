"""`SavedMatcher`: what --save stores, as one JSON file that holds no record's text."""

import json
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from pairtune import compat
from pairtune.data.records import Records
from pairtune.linking.answers import Answers
from pairtune.linking.column_rules import ColumnRules
from pairtune.linking.columns import ColumnPair
from pairtune.linking.field_scorer import FieldWeights
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.references import RecordFinder
from pairtune.linking.saved_answers import Finders, SavedAnswers
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, write_json

_FILE = "matcher.json"


class SavedMatcher(BaseModel, frozen=True):
    """All that a `Matcher` needs to give the same answers again."""

    format_version: Literal[2] = 2
    command: Literal["match", "dedupe"]
    one_to_one: bool
    candidates: int
    threshold: float
    columns: tuple[ColumnPair, ...] = ()
    rules: ColumnRules = ColumnRules()
    """What the flags said of the `columns`."""
    learnt_rules: ColumnRules = ColumnRules()
    """What the answers said of them."""
    fields: FieldWeights | None = None
    """None if the model decides alone."""
    embedder: str | None = None
    model: str | None = None
    """The checkpoint's absolute path, or its name on the Hub."""
    calibrated: bool = False
    ensemble: bool = False
    blend: tuple[float, float, float] | None = None
    answers: tuple[SavedAnswers, ...] = ()
    """The labelled pairs, so that they are still obeyed. Later ones overrule earlier ones."""
    old_answers: tuple[compat.OldAnswer, ...] = ()
    """Those from 0.2.0. Each joins `answers` when a table has its records."""

    @staticmethod
    def is_in(folder: str | Path) -> bool:
        """Whether --checkpoint names a saved matcher."""
        return (expand(folder) / _FILE).is_file()

    @staticmethod
    def read(folder: str | Path) -> "SavedMatcher":
        """The matcher that --save wrote there."""
        path = expand(folder) / _FILE
        try:
            stored = compat.migrate_matcher(json.loads(path.read_bytes()))
            return SavedMatcher.model_validate(stored)
        except (OSError, ValueError) as error:
            raise PairtuneError(
                f"{path} is damaged, or is from a newer pairtune. Upgrade, or --save it again."
            ) from error

    @staticmethod
    def require_room(folder: Path, overwrite: bool) -> None:
        """Refuse a folder in which a matcher would replace or hide something."""
        if folder.is_file():
            raise PairtuneError(f"--save {folder} is a file. Name a folder.")
        if (folder / "run.json").exists() or (folder / "config.json").exists():
            raise PairtuneError(f"--save {folder} holds a model. Name a new folder.")
        if SavedMatcher.is_in(folder) and not overwrite:
            raise PairtuneError(f"{folder} holds a matcher. Choose another, or pass --overwrite.")

    def write(self, folder: Path) -> None:
        """Store it there, all at once or not at all."""
        write_json(folder / _FILE, self.model_dump())

    @staticmethod
    def stored(labelled: LabelledPairs, columns: list[ColumnPair]) -> tuple[SavedAnswers, ...]:
        """Labelled pairs as `answers` holds them."""
        left, right = labelled.tables.left, labelled.tables.right
        rows = [
            (left.first_rows[a], right.first_rows[b], same) for a, b, same in labelled.triples()
        ]
        return (SavedAnswers.of(_finders(left.rows, right.rows), columns, rows),) if rows else ()

    def applied_to(self, left: Records, right: Records) -> tuple["SavedMatcher", Answers]:
        """The matcher under these tables' names for its columns, and its answers about them.

        The answers show which column is which, so without any a renamed column is not known again.
        """
        finders, found = _finders(left, right), Answers(left, right)
        compared = [(each.a, each.b) for each in self.columns]
        rows, unfound = compat.find_old_answers(self.old_answers, left, right, compared)
        earlier = [SavedAnswers.of(finders, self.columns, rows)] if rows else []
        names: tuple[dict[str, str], dict[str, str]] = ({}, {})
        answers = []
        for stored in (*earlier, *self.answers):
            renamed = stored.renamed(finders)
            answers.append(renamed or stored)
            if renamed:
                found = Answers(left, right, renamed.find(finders)).after(found.pairs)
                for side, new in enumerate(renamed.columns):
                    names[side].update(zip(stored.columns[side], new, strict=True))
        changes = {"answers": tuple(answers), "old_answers": unfound}
        return self._renamed(*names).model_copy(update=changes), found

    def _renamed(self, left: dict[str, str], right: dict[str, str]) -> "SavedMatcher":
        """A copy in which the columns of each table have new names."""
        columns = tuple(
            each.model_copy(update={"a": left.get(each.a, each.a), "b": right.get(each.b, each.b)})
            for each in self.columns
        )
        return self.model_copy(update={"columns": columns})


def _finders(left: Records, right: Records) -> Finders:
    finder = RecordFinder(left)
    return finder, finder if left is right else RecordFinder(right)
