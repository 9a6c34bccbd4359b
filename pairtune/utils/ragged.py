"""An array whose rows differ in length, such as one output for each word of each text."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


class Ragged(NDArrayOperatorsMixin):
    """Length and indexing go by rows. Arithmetic and NumPy's functions see the flat `values`."""

    def __init__(self, values: np.ndarray, sizes: Sequence[int] | np.ndarray) -> None:
        self.values, self.sizes = values, np.asarray(sizes, np.int64)
        self.offsets = np.concatenate([[0], np.cumsum(self.sizes)])

    def __len__(self) -> int:
        return len(self.sizes)

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self.values[start:end] for start, end in pairwise(self.offsets.tolist()))

    def __getitem__(self, rows: slice | np.ndarray) -> "Ragged":
        sizes = self.sizes[rows]
        shifts = self.offsets[:-1][rows] - (np.cumsum(sizes) - sizes)
        return Ragged(self.values[np.arange(sizes.sum()) + shifts.repeat(sizes)], sizes)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        flat = (each.values if isinstance(each, Ragged) else each for each in inputs)
        result = getattr(ufunc, method)(*flat, **options)
        return Ragged(result, self.sizes) if method == "__call__" else result

    @property
    def owners(self) -> np.ndarray:
        """The row of each value."""
        return np.arange(len(self)).repeat(self.sizes)

    def astype(self, dtype: Any) -> "Ragged":
        return Ragged(self.values.astype(dtype), self.sizes)

    def all(self, axis: int | None = None) -> Any:
        """With an axis, for each row."""
        if axis is None:
            return self.values.all()
        return np.bincount(self.owners, ~self.values.all(axis), len(self)) == 0


def like(model: Any, values: np.ndarray) -> Any:
    """`values`, in the rows of `model` if that is ragged."""
    return Ragged(values, model.sizes) if isinstance(model, Ragged) else values


def join_rows(parts: Sequence[Any]) -> Any:
    """np.concatenate, for ragged arrays too."""
    values = np.concatenate(parts)
    if isinstance(parts[0], Ragged):
        return Ragged(values, np.concatenate([part.sizes for part in parts]))
    return values
