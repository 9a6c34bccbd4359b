"""Hashes of a run's pairs, which still tell what it has seen once its data has changed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.runs.layout import KEYS
from pairtune.runs.rows import StoredRows
from pairtune.utils.files import replacing


@dataclass(frozen=True, eq=False)
class RowKeys:
    """What row_keys.npz holds. The first two are `pair_keys`, in either order."""

    trained: np.ndarray
    """Of all that the model has learnt from, in this run or in those that it started from."""
    held_out: np.ndarray
    """Of dev and test."""
    rows: StoredRows
    """Which rows were held out, and which were added."""

    def write(self, folder: Path) -> None:
        """Store them in a run's folder."""
        arrays: dict[str, Any] = self.rows.to_arrays()
        arrays |= {"trained": np.unique(self.trained), "held_out": np.unique(self.held_out)}
        with replacing(folder / KEYS) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    @staticmethod
    def read(folder: Path) -> "RowKeys | None":
        """What `write` stored, if it is there and whole."""
        try:
            with np.load(folder / KEYS) as stored:
                rows = StoredRows.from_arrays(stored)
                return RowKeys(stored["trained"], stored["held_out"], rows)
        except Exception:  # numpy and zipfile have no one error for a damaged file.
            return None
