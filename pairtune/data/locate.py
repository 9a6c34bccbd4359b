"""From what the user gave as the data, to the files or tables of each split."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pairtune.data import folder, hub
from pairtune.data.columns import Request
from pairtune.data.folder import LONE, SPLITS, Content, split_named
from pairtune.data.ledger import Ledger
from pairtune.data.lookup import OpenTables
from pairtune.data.read import Reader
from pairtune.data.settings import ONE_FILE_FLAGS, SPLIT_FLAGS, Reading, find_file
from pairtune.data.table import Source
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import expand

_TRIAL_ROWS = 100


@dataclass(frozen=True)
class Part:
    """One file or table of a split."""

    source: Source
    name: str | None = None
    """What messages call it, if not its path or its type."""


@dataclass(frozen=True)
class Located:
    """Where each split is."""

    parts: dict[str, list[Part]]
    is_lone: bool = False
    """Whether the data is one file or table, which stands as train."""
    files: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What `Schema.files` stores."""


def locate(source: Source, request: Request, ledger: Ledger, tables: OpenTables) -> Located:
    """Find the splits in a folder, one file or table, "hf:...", a mapping, or (None) the sample."""
    options = request.options
    ledger.use_flags(*SPLIT_FLAGS, "demo")
    if source is None and not any(getattr(options, flag) for flag in SPLIT_FLAGS):
        if options.files() and request.schema_of != "run":
            raise PairtuneError(
                f"--{next(iter(options.files()))} needs pairs to go with it. Give their file or "
                "folder too."
            )
        source = folder.sample_folder()
    is_path = isinstance(source, str | os.PathLike)
    if is_path and not hub.is_hub(source) and os.path.isdir(expand(source)):  # noqa: PTH112
        return _Folder(source, request, ledger, tables).locate()

    flagged = {
        split: [Part(file) for file in files]
        for split in SPLITS
        if (files := options.file_list(f"{split}_file"))
    }
    if source is None:
        return Located(flagged)
    if hub.is_hub(source):
        fetched = hub.fetch(str(source), options.demo, ledger.notes)
        found = {split: [Part(*file) for file in files] for split, files in fetched.items()}
    elif isinstance(source, Mapping):
        found = _from_mapping(source, flagged, ledger)
    elif options.demo:
        raise PairtuneError("--demo reads train_demo.csv and its siblings, so it needs a folder.")
    else:
        found = {LONE: [Part(source)]}
    return _with_flagged(found, flagged)


def _with_flagged(found: dict[str, list[Part]], flagged: dict[str, list[Part]]) -> Located:
    """The files that flags name win. Beside them, a lone file is just the training split."""
    if LONE in found and "train" in flagged:
        raise PairtuneError("Give the training file once: as the data, or with --train_file.")
    parts = {"train" if split == LONE else split: each for split, each in found.items()}
    return Located(parts | flagged, is_lone=LONE in found and not flagged)


def _from_mapping(
    source: Mapping, flagged: dict[str, list[Part]], ledger: Ledger
) -> dict[str, list[Part]]:
    """The splits of a dict such as {'train': frame, 'dev': path}."""
    tables = {str(key): table for key, table in source.items() if table is not None}
    chosen = folder.choose_names("The data", tables, ledger.notes)
    if not chosen:
        raise PairtuneError(
            f"The data has the keys {', '.join(tables) or '(none)'}, but a dict must map train, "
            "dev and test to files or DataFrames. For columns, make a DataFrame of them."
        )
    used = {key: split for split, key in chosen.items() if split not in flagged}
    found = {}
    for key, table in tables.items():
        if key not in used:
            ledger.skip("file", key, "this key is not the train, dev or test split")
        elif isinstance(table, str | os.PathLike):
            found[used[key]] = [Part(table)]
        else:
            found[used[key]] = [Part(table, f"the {key} {type(table).__name__}")]
    return found


def unflagged_files(home: Path, entries: list[str], options: Reading) -> list[str]:
    """The files among a data folder's entries that no flag names."""
    taken = [
        find_file(file, home) or file
        for flag in SPLIT_FLAGS
        for file in options.file_list(flag, home)
    ]
    taken += filter(None, (getattr(options, flag) for flag in ONE_FILE_FLAGS))
    real = {os.path.realpath(expand(file)) for file in taken}
    files = [name for name in entries if not name.endswith("/")]
    return [name for name in files if os.path.realpath(home / name) not in real]


class _Folder:
    """Gives each file of a data folder its role."""

    def __init__(
        self, source: Source, request: Request, ledger: Ledger, tables: OpenTables
    ) -> None:
        self.place, self.home = str(source), expand(source)
        self.request, self.options = request, request.options
        self.ledger, self.tables = ledger, tables
        self.entries = folder.list_entries(self.home)

    def locate(self) -> Located:
        """Enter every file in the ledger, and find those of the splits."""
        for name in self.entries:
            self.ledger.enter_file(self.home / name, name, self._why_unused(name))
        flagged = {
            split: [Part(find_file(file, self.home) or file) for file in files]
            for split in SPLITS
            if (files := self.options.file_list(f"{split}_file", self.home))
        }
        names = self._assign(flagged)
        found = {split: [Part(self.home / name) for name in names[split]] for split in names}
        located = _with_flagged(found, flagged)

        stored = {"train" if split == LONE else split: tuple(names[split]) for split in names}
        # A test file may be added later, but a new dev file would change the rows trained on.
        for split in SPLITS if located.is_lone else ("dev",):
            if split not in flagged:
                stored.setdefault(split, ())
        return replace(located, files=stored)

    def _assign(self, flagged: dict[str, list[Part]]) -> dict[str, list[str]]:
        """The files of the splits that no flag names: as the run had them, or else by name."""
        left = unflagged_files(self.home, self.entries, self.options)
        stored = self._stored_files(left, flagged)
        settled = {*flagged, *stored}
        left = [name for name in left if split_named(name) not in settled]
        if "train" in settled:
            left = list(filter(split_named, left))
        found = {split: files for split, files in stored.items() if files}
        if any(map(folder.is_data, left)) or not settled:
            try:
                found |= folder.assign_files(
                    self.place, left, self.options.demo, self.ledger.notes, self._peek
                )
            except PairtuneError:
                # Files that came after a run must not keep it from finding its own.
                if "train" not in stored:
                    raise
        if "train" in stored and not split_named(stored["train"][0]):
            found[LONE] = found.pop("train")
        if "train" in settled and "train" not in stored:
            found.pop(LONE, None)
        return found

    def _stored_files(self, files: list[str], flagged: Mapping) -> dict[str, list[str]]:
        """Each split's files as a stored run read them; {} unless they are all still there."""
        if self.request.schema_of != "run":
            return {}
        stored = self.request.schema.files
        found = {split: list(names) for split, names in stored.items() if split not in flagged}
        return found if all(set(names) <= set(files) for names in found.values()) else {}

    def _peek(self, name: str) -> Content:
        """What a file's first rows hold."""
        options = replace(self.options, max_rows=_TRIAL_ROWS)
        try:
            request = replace(self.request, options=options)
            reader = Reader(self.home / name, request, Ledger(), tables=self.tables)
            has_labels = any(reader.read().labels)
        except PairtuneError:
            return Content.OTHER
        if reader.layout.lookups:
            return Content.LABELLED_IDS if has_labels else Content.IDS
        return Content.LABELLED_PAIRS if has_labels else Content.PAIRS

    def _why_unused(self, name: str) -> str:
        if name.endswith("/"):
            return "a folder that is not named after a split"
        if not folder.is_data(name):
            return "not named like data"
        if "demo" in name.lower() and not self.options.demo:
            return "for --demo"
        if folder.table_side(name) is not None:
            return "no column has its ids; see --table_a and --table_b"
        return "to read one: --train_file, --dev_file or --test_file"
