"""The `Anchor`: after each epoch of a retraining, it pulls the weights back as far as needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from pairtune.data.pairs import Pairs
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.tasks.base import Task
from pairtune.training.engine import Engine
from pairtune.utils.log import quiet

GREATEST_FALL = 0.015
"""How much of its score on an earlier dev split a model may lose."""
_SHARES_TRIED = (0.75, 0.5, 0.25, 0.0)
_SHARE_UNMEASURED = 0.5


@dataclass(frozen=True, eq=False)
class Anchor:
    """Keeps a model near the one that it started as, by averaging their weights."""

    devs: Sequence[Pairs]
    """The earlier rows on which it must stay as good. With none, it is always pulled back."""

    def attach(self, engine: Engine, scorer: NetworkScorer, task: Task) -> Callable[[], float]:
        """Note the weights now in the engine, and return the function that pulls back to them.

        That function returns the share of the change since now that it has kept.
        """
        optimizer = engine.optimizer

        def scores() -> np.ndarray:
            with quiet():
                scored = [(dev, scorer.score(dev).outputs) for dev in self.devs]
            return np.array([task.metrics(out, dev)[task.usual_metric(dev)] for dev, out in scored])

        start, least = optimizer.master.to("cpu", copy=True), scores() - GREATEST_FALL

        def pull_back() -> float:
            if self.devs and not (scores() < least).any():
                return 1.0
            trained = optimizer.master.to("cpu", copy=True)
            for share in _SHARES_TRIED if self.devs else (_SHARE_UNMEASURED,):
                optimizer.master.copy_(torch.lerp(start, trained, share))
                optimizer.refresh()
                if not (scores() < least).any():
                    break
            return share

        return pull_back
