"""`SavedMatcher`: what --save stores, as one JSON file that holds no record's text."""

from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel

from pairtune.linking.columns import ColumnPair
from pairtune.linking.field_scorer import FieldWeights
from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.tables import Table, Tables, find_in
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand, write_json

_FILE = "matcher.json"


class SavedMatcher(BaseModel, frozen=True):
    """All that a `Matcher` needs to give the same answers again."""

    format_version: Literal[1] = 1
    command: Literal["match", "dedupe"]
    one_to_one: bool
    candidates: int
    threshold: float
    columns: tuple[ColumnPair, ...] = ()
    fields: FieldWeights | None = None
    """None if the model decides alone."""
    embedder: str | None = None
    model: str | None = None
    """The checkpoint's absolute path, or its name on the Hub."""
    calibrated: bool = False
    ensemble: bool = False
    blend: tuple[float, float, float] | None = None
    answers: tuple[tuple[str, str, bool], ...] = ()
    """The labelled pairs, each record as the hash of its fields, so that they are still obeyed."""

    @staticmethod
    def is_in(folder: str | Path) -> bool:
        """Whether --checkpoint names a saved matcher."""
        return (expand(folder) / _FILE).is_file()

    @staticmethod
    def read(folder: str | Path) -> "SavedMatcher":
        """The matcher that --save wrote there."""
        path = expand(folder) / _FILE
        try:
            return SavedMatcher.model_validate_json(path.read_bytes())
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
    def hashed(labelled: LabelledPairs) -> tuple[tuple[str, str, bool], ...]:
        """Labelled pairs as `answers` holds them."""
        left, right = labelled.tables.left.keys, labelled.tables.right.keys
        return tuple((f"{left[a]:x}", f"{right[b]:x}", same) for a, b, same in labelled.triples())

    def labelled(self, tables: Tables) -> LabelledPairs:
        """Those of its answers whose records are in these tables."""

        def records(table: Table, keys: list[str]) -> list[int]:
            return find_in(table.keys, np.array([int(key, 16) for key in keys], np.uint64)).tolist()

        lefts = records(tables.left, [a for a, _, _ in self.answers])
        rights = records(tables.right, [b for _, b, _ in self.answers])
        rows = zip(lefts, rights, [same for _, _, same in self.answers], strict=True)
        return LabelledPairs.of(tables, [(a, b, same) for a, b, same in rows if min(a, b) >= 0])
