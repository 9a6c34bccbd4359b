"""Tables whose columns have names and types: Parquet, Arrow, DataFrames and Datasets."""

import json
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from pairtune.data.formats.text import File
from pairtune.data.limits import check_columns, check_expansion
from pairtune.data.table import Row, Table

_BATCH_ROWS, _FRAME_ROWS = 1024, 8192


def frame_table(frame: Any, source: str) -> Table:
    """A pandas DataFrame as a table."""
    # set_index("query") must not hide the queries.
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    check_columns(source, frame.shape[1])

    def cells(column: Any) -> list[Any]:
        """A column's values, with None for each kind of missing one."""
        values = column.tolist()
        if str(column.dtype).lower() == "float32":
            values = [_shortest(value) for value in values]
        return [None if gone else v for v, gone in zip(values, column.isna().tolist(), strict=True)]

    parts = (frame.iloc[at : at + _FRAME_ROWS] for at in range(0, len(frame), _FRAME_ROWS))
    batches = ([cells(column) for _, column in part.items()] for part in parts)
    names = [str(name[-1] if isinstance(name, tuple) else name) for name in frame.columns]
    return Table(source, "DataFrame", _rows(batches), names, batches=partial(_frame_batches, frame))


def _frame_batches(frame: Any) -> Iterator[Any]:
    """The frame in Arrow's types; nothing if a column mixes kinds of values."""
    import pyarrow as pa

    with suppress(pa.ArrowException, ValueError, OverflowError):
        yield from pa.Table.from_pandas(frame, preserve_index=False).to_batches()


def dataset_table(dataset: Any, source: str) -> Table:
    """A `datasets` Dataset as a table, with the names of its ClassLabel columns' classes."""
    features = dataset.features or {}
    names = list(features or next(iter(dataset), {}))
    batches = dataset.with_format("arrow").iter(batch_size=_BATCH_ROWS)
    kinds = {name: getattr(kind, "feature", kind) for name, kind in features.items()}
    classes = {name: kind.names for name, kind in kinds.items() if hasattr(kind, "int2str")}
    rows = _rows([_arrow_cells(batch[name]) for name in names] for batch in batches)
    return Table(source, "Dataset", rows, names, class_names=classes)


def arrow_table(file: File) -> Table | None:
    """A Parquet or Arrow file as a table, or None if the file is neither."""
    if not re.match(rb"PAR1[\x00-\x1f]|ARROW1\0|\xff{4}", file.magic):
        return None
    form = "Parquet" if file.magic.startswith(b"PAR1") else "Arrow"
    with _arrow_file(file, form) as (schema, _):
        check_columns(file.source, len(schema.names))

    def batches() -> Iterator[Any]:
        size = 0
        with _arrow_file(file, form) as (_, found):
            for batch in found:
                size += batch.nbytes
                check_expansion(file.source, file.size, size)
                yield batch

    rows = _rows([_arrow_cells(column) for column in batch.columns] for batch in batches())
    return Table(
        file.source, form, rows, schema.names, class_names=_classes(schema), batches=batches
    )


class ArrowRows:
    """Picks rows out of a stream of record batches, from first to last."""

    def __init__(self, batches: Iterator[Any]) -> None:
        self._batches = batches
        self._held: list[Any] = []
        self._passed = 0
        """The rows before those that are held."""

    def take(self, rows: np.ndarray) -> Any:
        """A table of these rows, which are counted from 1. None if the stream lacks them."""
        import pyarrow as pa

        places = rows - 1 - self._passed
        end = int(places[-1]) + 1
        while sum(map(len, self._held)) < end:
            if (batch := next(self._batches, None)) is None:
                return None
            self._held.append(batch)
        table = pa.Table.from_batches(self._held)
        self._held, self._passed = table.slice(end).to_batches(), self._passed + end
        # Slices, since `take` is not there for every type.
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        return pa.concat_tables(table.slice(run[0], len(run)) for run in runs)


@contextmanager
def _arrow_file(file: File, form: str) -> Iterator[tuple[Any, Iterable[Any]]]:
    """Yield the file's Arrow schema and its record batches."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with file.open(seekable=True) as stream:
        try:
            if form == "Parquet":
                parquet = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False)
                groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
                check_expansion(
                    file.source, file.size, sum(group.total_byte_size for group in groups)
                )
                yield parquet.schema_arrow, parquet.iter_batches(_BATCH_ROWS, use_threads=False)
            elif file.magic.startswith(b"ARROW1"):
                reader = pa.ipc.open_file(stream)
                yield reader.schema, map(reader.get_batch, range(reader.num_record_batches))
            else:
                reader = pa.ipc.open_stream(stream)
                yield reader.schema, reader
        except (pa.ArrowException, UnicodeError, OverflowError) as error:
            raise file.damaged(error) from error


def _classes(schema: Any) -> dict[str, list[str]]:
    """The names of each ClassLabel column, which `datasets` keeps in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {name: k.get("feature", k) for name, k in features.items() if isinstance(k, dict)}
        named = {name: kind for name, kind in kinds.items() if "names" in kind}
        return {name: list(map(str, kind["names"])) for name, kind in named.items()}
    except (TypeError, KeyError, ValueError, AttributeError):
        return {}


def _arrow_cells(column: Any) -> list[Any]:
    cells = column.to_pylist()
    return [_shortest(cell) for cell in cells] if str(column.type) == "float" else cells


def _shortest(cell: Any) -> Any:
    """A 32-bit float as it was written: 3.8, which Python would show as 3.799999952316284."""
    return float(f"{cell:.7g}") if isinstance(cell, float) else cell


def _rows(batches: Iterable[list[list[Any]]]) -> Generator[Row, None, None]:
    """Numbered rows, from batches that are each a list of columns."""
    rows = (list(cells) for columns in batches for cells in zip(*columns, strict=True))
    yield from enumerate(rows, 1)
