"""Cells as Arrow's typed columns. Where the input has no types, its values decide."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from pairtune.data.read import Chunk
from pairtune.data.writers import distinct, flat

_NOT_OF_THAT_TYPE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)


def as_table(chunk: Chunk) -> pa.Table:
    """A chunk's rows: as its file stored them, or else typed by what each column holds."""
    stored = chunk.arrow.columns if chunk.arrow is not None else []
    others = ([row[at] for row in chunk.rows] for at in range(len(stored), len(chunk.columns)))
    table = pa.table([*stored, *map(_by_values, others)], distinct(chunk.columns))
    return table.replace_schema_metadata(chunk.arrow.schema.metadata) if stored else table


def common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """A type that holds the values of both; failing all others, text."""
    schemas = [pa.schema({"": one}), pa.schema({"": other})]
    try:
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.string()


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with these columns and types. A column that it lacks is empty."""

    def column(field: pa.Field) -> Any:
        if field.name not in table.column_names:
            return pa.nulls(len(table), field.type)
        own = table[field.name]
        if own.type == field.type:
            return own
        cells = own.to_pylist()
        return _as_text(cells) if field.type == pa.string() else pa.array(cells, field.type)

    return pa.table(list(map(column, schema)), schema=schema)


def _by_values(cells: Sequence[Any]) -> pa.Array:
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 and kinds != {int, float}:  # Arrow would cut a time down to its date.
        return _as_text(cells)
    try:
        array = pa.array(cells)
    except _NOT_OF_THAT_TYPE:
        return _as_text(cells)
    return _as_text(cells) if "struct<>" in str(array.type) else array  # Parquet has no such type.


def _as_text(cells: Sequence[Any]) -> pa.Array:
    texts = [None if cell is None else str(flat(cell)) for cell in cells]
    encoded = [text and text.encode(errors="backslashreplace") for text in texts]
    return pa.array(encoded, pa.string())
