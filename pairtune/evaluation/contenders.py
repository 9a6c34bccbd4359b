"""The checkpoints in a comparison, with their outputs, from which any rows can be scored."""

from dataclasses import dataclass, replace

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation.comparison import Side, Trial
from pairtune.evaluation.intervals import BLOCKS
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import is_answered
from pairtune.tasks import Classification
from pairtune.tasks.base import Calibration, Task
from pairtune.tasks.checks import is_binary
from pairtune.tasks.decisions import operating_point
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


def answered_rows(name: str, outputs: np.ndarray, pairs: Pairs) -> np.ndarray:
    """The rows on which a model that may abstain can be scored. It warns of the others."""
    rows = np.flatnonzero(is_answered(outputs))
    if not len(rows):
        raise PairtuneError(
            f"{name} named no class for any of the {len(pairs):,} rows of {pairs.source}. Try a "
            "larger model, or plainer names for the classes."
        )
    if len(rows) < len(pairs):
        logger.warning(
            f"{name} named no class for {len(pairs) - len(rows):,} of the {len(pairs):,} rows of "
            f"{pairs.source}. They are unlabelled, and are not scored."
        )
    return rows


class NoScore(PairtuneError):
    """The metric is undefined for a model on some rows."""


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """One model's outputs on some rows, with the threshold that it decides by."""

    name: str
    task: Task
    pairs: Pairs
    outputs: np.ndarray
    threshold: float | None

    @staticmethod
    def of(predictor: Predictor, pairs: Pairs) -> "ModelOutputs":
        """Score the rows, under the predictor's own calibration."""
        applied = predictor.calibration
        outputs = predictor.outputs(pairs, check=False) / (applied.temperature or 1)
        return ModelOutputs(predictor.name, predictor.task, pairs, outputs, applied.threshold)

    def trial(self, metric: str) -> Trial:
        """What a paired test of this metric needs."""
        task, pairs, outputs, threshold = self.task, self.pairs, self.outputs, self.threshold
        is_finite = np.isfinite(outputs).all()
        tallies = task.tallies(outputs, pairs, BLOCKS, threshold) if is_finite else []
        defined = [tally for tally in tallies if np.isfinite(tally.values().get(metric, np.nan))]
        if not defined:
            raise NoScore(
                f"{self.name} has no {metric} on {pairs.source}: the labels or its outputs "
                "do not vary enough to define one. Choose another --metric, or other rows."
            )
        correct, point = None, {}
        if metric == "accuracy" and isinstance(task, Classification):
            correct = task.decide(outputs, Calibration(None, threshold)) == task.targets(pairs)
        if is_binary(task):
            scores = operating_point(task, outputs, pairs, threshold)
            point = {"threshold": 0.5 if threshold is None else threshold}
            point |= {name: scores[name] for name in ("precision", "recall")}
        return Trial(defined[0], correct, point)


@dataclass(frozen=True, eq=False)
class Contender:
    """A checkpoint, with the answers of each of its seeds."""

    name: str
    answers: list[ModelOutputs]
    note: str

    def among(self, rows: np.ndarray) -> "Contender":
        """The same on only these rows."""
        answers = [
            replace(each, pairs=each.pairs.take(rows), outputs=each.outputs[rows])
            for each in self.answers
        ]
        return replace(self, answers=answers)

    def side(self, metric: str) -> Side:
        """Its side of a comparison by this metric."""
        return Side(self.name, [each.trial(metric) for each in self.answers], self.note)
