"""A reranker against its first stage: what the search alone scores, and what is gained on it."""

import math

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import paired
from pairtune.evaluation.baselines import Baseline
from pairtune.evaluation.intervals import BLOCKS
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import Scores

FIRST_STAGE, CEILING = "first_stage", "ceiling"
PAIRED_METRICS = ("ndcg_at_10", "mrr", "recall_at_10")


def search_outputs(pairs: Pairs) -> np.ndarray:
    """The first stage's scores as a model's outputs."""
    return np.where(pairs.missed, 0, np.array(pairs.first_stage))[:, None]


class SearchOrder(Baseline):
    """An order of each query's candidates that no model gave, and so has no loss."""

    def metrics(self) -> Scores:
        return super().metrics() | {"loss": math.nan}


def gains(task: Task, pairs: Pairs, ours: np.ndarray, theirs: np.ndarray) -> Scores:
    """`METRIC_gain` of our outputs over theirs, query by query, with its 95% interval."""
    if not np.isfinite([ours, theirs]).all() or not task.targets(pairs).any():
        return {}
    before, after = (task.tallies(each.astype(float), pairs, BLOCKS)[0] for each in (theirs, ours))
    found: Scores = {}
    for metric in PAIRED_METRICS:
        difference, interval = paired.bootstrap(before, after, metric)
        found |= {f"{metric}_gain": difference, f"{metric}_gain_interval": interval}
    return found
