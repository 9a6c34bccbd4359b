"""Which files the runs of format 1 read, and which they wrote."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pairtune.data import folder as data_folder
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.utils.files import expand


def with_names_in_folder(schema: Schema, source: Any, options: Reading) -> Schema:
    """A run's schema, with each split's files by their names in the data folder `source`.

    Format 1 named only a split's first shard, and with the folder's path of that time before it.
    """
    if not (isinstance(source, str | os.PathLike) and os.path.isdir(expand(source))):  # noqa: PTH112
        return schema
    from pairtune.data.locate import unflagged_files  # It loads the whole reader.

    home = expand(source)
    files = unflagged_files(home, data_folder.list_entries(home), options)
    groups, found = data_folder.group_shards(files).values(), dict(schema.files)
    for split, names in schema.files.items():
        if set(names) <= set(files):
            continue
        if matches := [name for name in files if f"/{names[0]}".endswith(f"/{name}")]:
            first = max(matches, key=len)
            shards = next(group for group in groups if first in group)
            found[split] = tuple(n for n in shards if n == first or data_folder.is_data(n))
    return schema.but(files=found)


def files_of_first_release(folder: Path, record: Mapping[str, Any]) -> dict[Path, bool]:
    """The files in which a run of the first rules differs from today's, and whether it wrote each.

    It kept one file of events, and predictions only for an unlabelled test. {} for a later run.
    """
    if record["reader"] != 1 or (folder / "row_keys.npz").exists():
        return {}
    wrote = {
        folder / "dev_predictions.csv": False,
        folder / "test_predictions.csv": "test" in record["data"] and not record["test"],
    }
    if record["config"]["report_to"] == "tensorboard":
        events = sorted((folder / "tensorboard").glob("events.out.tfevents.*"))
        wrote |= dict.fromkeys(events[:1], True)
    return wrote
