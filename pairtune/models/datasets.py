"""Encoded splits: as Parquet, and from there as torch's and TensorFlow's data sets."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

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


class _Column(NamedTuple):
    """A column of a split: its values end to end and, if its cells are lists, their offsets."""

    values: np.ndarray
    offsets: np.ndarray | None

    @property
    def is_float(self) -> bool:
        return self.values.dtype.kind == "f"

    def cell(self, row: int) -> np.ndarray:
        if self.offsets is None:
            return self.values[row]
        return self.values[self.offsets[row] : self.offsets[row + 1]]


def write_split(path: Path, pairs: Pairs, tokens: Tokens, task: Task) -> None:
    """Write a Parquet file with an unpadded row for each of the user's."""

    def lists(values: np.ndarray) -> pa.Array:
        return pa.LargeListArray.from_arrays(tokens.offsets, values)

    columns = {
        "input_ids": lists(tokens.ids),
        "attention_mask": lists(np.ones(len(tokens.ids), np.int8)),
        "token_type_ids": lists(tokens.segments.astype(np.int8)),
    }
    if any(label is not None for label in pairs.labels):
        columns["label"] = _label_column(pairs, tokens, task)
    table = pa.table(columns)
    if task.head.picks_class:  # `datasets` reads the names from here.
        features = {"label": {"names": task.classes, "_type": "ClassLabel"}}
        metadata = json.dumps({"info": {"features": features}})
        table = table.replace_schema_metadata({"huggingface": metadata})
    pq.write_table(table, path)


def _label_column(pairs: Pairs, tokens: Tokens, task: Task) -> pa.Array:
    """Each row's target, or a list with one for each token. A row with no label has a null."""
    has_label = np.array([label is not None for label in pairs.labels], bool)
    targets = task.targets(pairs.labelled())
    if tokens.words is None:
        labels = np.full((len(pairs), *targets.shape[1:]), NO_LOSS, targets.dtype)
        labels[has_label] = targets
        if labels.ndim == 1:
            return pa.array(labels, mask=~has_label)
        offsets = np.arange(len(pairs) + 1) * labels.shape[1]
        return pa.LargeListArray.from_arrays(offsets, labels.ravel(), mask=pa.array(~has_label))
    row_of_word = tokens.words.owners
    labels = np.full(len(row_of_word), NO_LOSS, targets.dtype)
    labels[has_label[row_of_word]] = targets
    labels[labels >= len(task.labels)] = NO_LOSS  # A tag that train lacks has no number.
    on_tokens = tokens.on_tokens(labels, NO_LOSS)
    return pa.LargeListArray.from_arrays(tokens.offsets, on_tokens, mask=pa.array(~has_label))


def _read(path: Path) -> dict[str, _Column]:
    """The columns of a split's file, without the rows that have no label."""
    table = pq.read_table(path).drop_null()
    columns = {}
    for name in table.column_names:
        array = table[name].combine_chunks()
        if pa.types.is_large_list(array.type):
            columns[name] = _Column(array.flatten().to_numpy(), array.offsets.to_numpy())
        else:
            columns[name] = _Column(array.to_numpy(), None)
    return columns


def _padding(name: str, pad: int) -> int:
    return {"input_ids": pad, "label": NO_LOSS}.get(name, 0)


class TorchSplit(torch.utils.data.Dataset):
    """An encoded split for torch. Each row is a dict of tensors."""

    def __init__(self, path: Path, pad: int) -> None:
        self._columns = _read(path)
        self._pad = pad

    def __len__(self) -> int:
        offsets = self._columns["input_ids"].offsets
        assert offsets is not None
        return len(offsets) - 1

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        row = range(len(self))[index]  # It takes negative numbers, and raises IndexError.
        item = {}
        for name, column in self._columns.items():
            dtype = torch.float32 if column.is_float else torch.int64
            item[name] = torch.tensor(column.cell(row), dtype=dtype)
        return item

    def collate(self, rows: list[dict[str, torch.Tensor]]) -> dict[str, torch.Tensor]:
        """A batch, padded on the right."""
        batch = {}
        for name, column in self._columns.items():
            cells = [row[name] for row in rows]
            if column.offsets is None:
                batch[name] = torch.stack(cells)
            else:
                padding = _padding(name, self._pad)
                batch[name] = pad_sequence(cells, batch_first=True, padding_value=padding)
        return batch


def tensorflow_split(path: Path, pad: int, batch_size: int | None) -> Any:
    """An encoded split as a tf.data.Dataset of (features, label), or of features alone."""
    try:
        tf = import_module("tensorflow")
    except ImportError as error:
        raise PairtuneError("to_tf needs TensorFlow: run `pip install tensorflow`.") from error
    columns, paddings = {}, {}
    for name, column in _read(path).items():
        values = column.values.astype(np.float32 if column.is_float else np.int32)
        if column.offsets is None:
            columns[name] = values
        else:
            columns[name] = tf.RaggedTensor.from_row_splits(values, column.offsets)
        paddings[name] = values.dtype.type(_padding(name, pad))
    # A row of a ragged tensor counts as ragged until it has passed through a map.
    rows = tf.data.Dataset.from_tensor_slices(columns).map(lambda row: row)
    if batch_size is not None:
        rows = rows.padded_batch(batch_size, padding_values=paddings)
    if "label" not in columns:
        return rows
    return rows.map(lambda row: ({k: v for k, v in row.items() if k != "label"}, row["label"]))
