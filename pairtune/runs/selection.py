"""Which of several sets of dev scores is best: of epochs, of seeds, or of a search's trials."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pairtune.runs.record import Record


def selection_key(scores: Mapping[str, Any], metric: str) -> tuple[float, float]:
    """A sort key by which higher is better: the metric, with ties going to the lower loss."""
    value, loss = np.float64(scores[metric]), np.float64(scores["loss"])
    if metric == "loss":
        value = -value
    first, second = np.nan_to_num([value, -loss], nan=-1e300)  # An undefined score comes last.
    return float(first), float(second)


def models_tried(record: Record | None) -> int:
    """How many models dev chose a run's best from. With no record, only the one is known of."""
    if record is None:
        return 1
    trials = record.search.trials if record.search else None
    return record.config.epochs * (record.all_members + (trials or 0))
