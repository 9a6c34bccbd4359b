"""The notes that pandas leaves in a Parquet file: its index, and its own types for the columns.

pandas stores an index that counts up evenly as no column, but as a range in these notes.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq


class NamedRange(NamedTuple):
    """An index that the user named, such as an id that runs from 10 to 19."""

    name: str
    values: range


def named_range(path: Path) -> NamedRange | None:
    """The file's index, if it is Parquet and has one that is a range with a name."""
    with suppress(pa.ArrowException, OSError, ValueError):  # The reader says what is wrong.
        if not path.is_file():
            return None
        facts = pq.read_metadata(path)
        notes = facts.schema.to_arrow_schema().pandas_metadata or {}
        for index in notes.get("index_columns", []):
            is_named = isinstance(index, dict) and index["name"] is not None
            # Other tools copy the notes to files that hold only some of the rows.
            if is_named and len(_values(index)) == facts.num_rows:
                return NamedRange(str(index["name"]), _values(index))
    return None


def still_true(first: pa.Schema, output: pa.Schema, rows: int) -> dict[bytes, bytes] | None:
    """The first file's metadata, with only those of pandas' notes that fit the whole output."""
    notes = first.pandas_metadata
    if not notes:
        return first.metadata
    kept = {field.name for field in first if field.type == output.field(field.name).type}
    columns = [each for each in notes["columns"] if each.get("field_name") in kept]
    indexes = []
    for index in notes["index_columns"]:
        if isinstance(index, str):
            if index in kept:
                indexes.append(index)
        elif index["name"] is None:
            if len(_values(index)) == rows:
                indexes.append(index)
        elif index["name"] in kept and all(each["name"] != index["name"] for each in columns):
            indexes.append(index["name"])
            columns.append(_integers(index["name"]))
    notes |= {"columns": columns, "index_columns": indexes}
    return first.metadata | {b"pandas": json.dumps(notes).encode()}


def _values(index: dict[str, Any]) -> range:
    return range(index["start"], index["stop"], index["step"])


def _integers(name: str) -> dict[str, Any]:
    """pandas' note on a column of integers."""
    types = {"pandas_type": "int64", "numpy_type": "int64"}
    return {"name": name, "field_name": name, **types, "metadata": None}
