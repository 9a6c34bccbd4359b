"""`ModelLabels`: the labels that a model gave to some rows, kept by hashes and never by texts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.repeats import row_ids
from pairtune.data.soft_labels import likeliest

_FIELDS = ("ids", "classes", "probabilities")


@dataclass(frozen=True, eq=False)
class ModelLabels:
    """A run stores these, so that it finds its rows again and never has to ask an LLM."""

    ids: np.ndarray
    """(rows,): hashes that tell them from the other rows of their file."""
    classes: np.ndarray
    probabilities: np.ndarray
    """(rows, classes)."""

    @staticmethod
    def of(
        pairs: Pairs, rows: np.ndarray, classes: Sequence[str], probabilities: np.ndarray
    ) -> "ModelLabels":
        """The labels of these `rows` of a file."""
        return ModelLabels(_ids(pairs)[rows], np.array(classes), probabilities)

    def given_to(self, pairs: Pairs) -> Pairs:
        """Those rows of the file that have one of these labels, with it in place of their own."""
        places = {key: at for at, key in enumerate(self.ids.tolist())}
        found = [places.get(key) for key in _ids(pairs).tolist()]
        rows = [row for row, at in enumerate(found) if at is not None]
        chosen = self.probabilities[[at for at in found if at is not None]]
        soft = [dict(zip(self.classes.tolist(), row, strict=True)) for row in chosen.tolist()]
        labels: list[str | None] = [likeliest(each) for each in soft]
        # With no origin, a file of predictions shows these labels, and not the input's columns.
        return replace(pairs.take(rows), labels=labels, soft_labels=[*soft], origin=())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """All of it, under names such as "model_labels/ids"."""
        return {f"model_labels/{name}": getattr(self, name) for name in _FIELDS}

    @staticmethod
    def from_arrays(arrays: Mapping[str, np.ndarray]) -> "ModelLabels | None":
        """Undo `to_arrays`, if these have its names."""
        if "model_labels/ids" not in arrays:
            return None
        return ModelLabels(*(arrays[f"model_labels/{name}"] for name in _FIELDS))


def _ids(pairs: Pairs) -> np.ndarray:
    """By the two texts alone, whichever of the file's other columns were read."""
    return row_ids(replace(pairs, row_keys=None))
