"""What a run's models gave on dev and test. Its scores and reports all follow from these."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.inference.scorer import EVIDENCE, Answers
from pairtune.runs.layout import OUTPUTS
from pairtune.utils.files import replacing
from pairtune.utils.ragged import Ragged

OUT_OF_FOLD = "cross_validation"
"""In place of a split's name: train's labelled rows, each scored by a model that did not see it."""
SWAPPED, SWAPPED_ROWS = "swapped", 1000
"""In place of a split's name: up to this many rows of dev, with their two texts swapped."""
_MODEL, _SIZES, _EVIDENCE = "model", "/sizes", "evidence"

BySplit = dict[str, Any]
"""split -> (rows, outputs); `Ragged` where each word has outputs."""


@dataclass(frozen=True, eq=False)
class Outputs:
    """Last-layer outputs on the user's scale, before any calibration or threshold."""

    model: BySplit
    """Of the best epoch, for all rows, with a label or not."""
    rivals: dict[str, BySplit] = field(default_factory=dict)
    """Of the base model and of a teacher, for the labelled rows that baselines are scored on."""
    evidence: dict[str, list[str]] = field(default_factory=dict)
    """For each split that has long rows, the window that decided each row."""

    @staticmethod
    def of(answers: dict[str, Answers]) -> "Outputs":
        """From a model's answers for each split."""
        evidence = {split: each.column(EVIDENCE) for split, each in answers.items()}
        return Outputs(
            {split: each.outputs for split, each in answers.items()},
            evidence={split: cells for split, cells in evidence.items() if any(cells)},
        )

    def write(self, folder: Path) -> None:
        """Store them in a run's folder."""
        arrays: dict[str, Any] = {}
        for source, by_split in ({_MODEL: self.model} | self.rivals).items():
            for split, outputs in by_split.items():
                arrays[f"{source}/{split}"] = np.asarray(outputs)
                if isinstance(outputs, Ragged):
                    arrays[f"{source}/{split}{_SIZES}"] = outputs.sizes
        if self.evidence:
            arrays[_EVIDENCE] = np.frombuffer(json.dumps(self.evidence).encode(), np.uint8)
        with replacing(folder / OUTPUTS) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)

    @staticmethod
    def read(folder: Path) -> "Outputs | None":
        """What `write` stored, if it is there and whole."""
        try:
            with np.load(folder / OUTPUTS) as stored:
                arrays = dict(stored)
        except Exception:  # numpy and zipfile have no one error for a damaged file.
            return None
        evidence = json.loads(bytes(arrays.pop(_EVIDENCE, b"{}")))
        sources: dict[str, BySplit] = {}
        for key, values in arrays.items():
            if not key.endswith(_SIZES):
                source, split = key.split("/")
                sizes = arrays.get(key + _SIZES)
                outputs = values if sizes is None else Ragged(values, sizes)
                sources.setdefault(source, {})[split] = outputs
        return Outputs(sources.pop(_MODEL), sources, evidence)


def scored_rows(train: Pairs, out_of_fold: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """The labelled training rows that cross-validation scored, and their outputs.

    The others have NaN, since the base model had already trained on them.
    """
    rows = np.flatnonzero(~np.isnan(out_of_fold).any(axis=1))
    return train.labelled().take(rows), out_of_fold[rows]
