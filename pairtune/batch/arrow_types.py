"""Cells as Arrow's typed columns. Where the input has no types, its values decide."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pairtune.data.read import Chunk
from pairtune.data.writers import distinct, flat

_NOT_OF_THAT_TYPE = (pa.ArrowException, OverflowError, UnicodeError, TypeError)
_DIGITS_OF_A_DOUBLE = 15


def as_table(chunk: Chunk) -> pa.Table:
    """A chunk's rows: as its file stored them, or else typed by what each column holds."""
    stored = chunk.arrow.columns if chunk.arrow is not None else []
    others = ([row[at] for row in chunk.rows] for at in range(len(stored), len(chunk.columns)))
    table = pa.table([*stored, *map(_by_values, others)], distinct(chunk.columns))
    return table.replace_schema_metadata(chunk.arrow.schema.metadata) if stored else table


class CommonType:
    """The type for one column of all the pieces: one that loses none of their values."""

    def __init__(self) -> None:
        self._widest: pa.DataType = pa.null()
        self._integer_bounds: set[int] = set()
        self._decimal_digits = 0

    def add(self, column: Any) -> None:
        """Take one piece's cells into account."""
        schemas = [pa.schema({"": self._widest}), pa.schema({"": column.type})]
        try:
            self._widest = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        except pa.ArrowException:
            self._widest = pa.string()
        if pa.types.is_decimal(column.type):
            self._decimal_digits = max(self._decimal_digits, column.type.precision)
        if pa.types.is_integer(column.type) and column.null_count < len(column):
            bounds = self._integer_bounds | set(pc.min_max(column).as_py().values())
            self._integer_bounds = {min(bounds), max(bounds)}

    def chosen(self) -> pa.DataType:
        """Arrow's choice if that holds every value; failing all others, text."""
        candidates = [self._widest]
        if pa.types.is_integer(self._widest):  # For uint64 beside int64, Arrow chooses int64.
            candidates += [pa.uint64(), pa.decimal128(20, 0)]
        elif pa.types.is_floating(self._widest) and self._decimal_digits:
            candidates = [pa.float64()] if self._decimal_digits <= _DIGITS_OF_A_DOUBLE else []
        for kind in candidates:
            with suppress(*_NOT_OF_THAT_TYPE):
                pa.array(self._integer_bounds, kind)
                return kind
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
        if field.type == pa.string():
            return _as_text(cells)
        if pa.types.is_decimal(own.type) and pa.types.is_floating(field.type):
            cells = [None if cell is None else float(cell) for cell in cells]
        return pa.array(cells, field.type)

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
