"""Encoded splits: as Parquet, and from there as torch's and TensorFlow's data sets."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.nn.utils.rnn import pad_sequence

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Tokens
from pairtune.tasks.base import Task
from pairtune.utils.errors import PairtuneError

NO_LOSS = -100
"""The label that torch's cross entropy ignores."""


def write_split(path: Path, pairs: Pairs, tokens: Tokens, task: Task) -> None:
    """A row for each of the user's, unpadded. One with no label has a null."""

    def lists(values: np.ndarray) -> pa.Array:
        return pa.LargeListArray.from_arrays(tokens.offsets, values)

    known = np.array([label is not None for label in pairs.labels], bool)
    targets = task.targets(pairs.labelled()) if known.any() else None
    columns = {
        "input_ids": lists(tokens.ids),
        "attention_mask": lists(np.ones(len(tokens.ids), np.int8)),
        "token_type_ids": lists(tokens.segments.astype(np.int8)),
    }
    if targets is not None:
        words = tokens.words
        labelled = known if words is None else known[words.owners]
        labels = np.full(len(labelled), NO_LOSS, targets.dtype)
        labels[labelled] = targets
        if words is None:
            columns["label"] = pa.array(labels, mask=~known)
        else:  # A tag that train lacks has no number.
            labels[labels >= len(task.labels)] = NO_LOSS
            on_tokens = tokens.on_tokens(labels, NO_LOSS)
            columns["label"] = pa.LargeListArray.from_arrays(
                tokens.offsets, on_tokens, mask=pa.array(~known)
            )
    table = pa.table(columns)
    if task.classes:  # `datasets` reads the names from here.
        features = {"label": {"names": task.classes, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    pq.write_table(table, path)


def _read(path: Path) -> dict[str, tuple[np.ndarray, np.ndarray | None]]:
    """Each column's values and, for lists, its offsets. Rows whose label is null are left out."""
    table, columns = pq.read_table(path).drop_null(), {}
    for name in table.column_names:
        column = table[name].combine_chunks()
        is_list = pa.types.is_large_list(column.type)
        values = (column.flatten() if is_list else column).to_numpy()
        columns[name] = values, column.offsets.to_numpy() if is_list else None
    return columns


def _padding(name: str, pad: int) -> int:
    return {"input_ids": pad, "label": NO_LOSS}.get(name, 0)


class TorchSplit(torch.utils.data.Dataset):
    def __init__(self, path: Path, pad: int) -> None:
        self._columns, self._pad = _read(path), pad

    def __len__(self) -> int:
        return len(np.asarray(self._columns["input_ids"][1])) - 1

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row, item = range(len(self))[index], {}
        for name, (values, offsets) in self._columns.items():
            cell = values[row] if offsets is None else values[offsets[row] : offsets[row + 1]]
            item[name] = torch.tensor(
                cell, dtype=torch.float32 if values.dtype.kind == "f" else torch.int64
            )
        return item

    def collate(self, rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """A batch, padded on the right."""
        batch = {}
        for name, (_, offsets) in self._columns.items():
            cells = [row[name] for row in rows]
            padding = _padding(name, self._pad)
            batch[name] = (
                torch.stack(cells) if offsets is None else pad_sequence(cells, True, padding)
            )
        return batch


def tensorflow_split(path: Path, pad: int, batch_size: int | None) -> Any:
    try:
        tf = import_module("tensorflow")
    except ImportError as error:
        raise PairtuneError("to_tf needs TensorFlow: run `pip install tensorflow`.") from error
    columns, paddings = {}, {}
    for name, (values, offsets) in _read(path).items():
        values = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
        columns[name] = (
            values if offsets is None else tf.RaggedTensor.from_row_splits(values, offsets)
        )
        paddings[name] = values.dtype.type(_padding(name, pad))
    # A row of a ragged tensor counts as ragged until it has passed through a map.
    rows = tf.data.Dataset.from_tensor_slices(columns).map(lambda row: row)
    if batch_size is not None:
        rows = rows.padded_batch(batch_size, padding_values=paddings)
    if "label" not in columns:
        return rows
    return rows.map(lambda row: ({k: v for k, v in row.items() if k != "label"}, row["label"]))
