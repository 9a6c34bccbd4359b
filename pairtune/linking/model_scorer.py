"""`ModelScorer`: scores pairs of records with a fine-tuned model."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from pairtune.batch.job import Job
from pairtune.config import Scoring
from pairtune.data.fingerprints import fingerprint
from pairtune.data.pairs import Pairs
from pairtune.data.settings import Reading
from pairtune.evaluation.deciding import is_positive
from pairtune.inference.inputs import InputReader
from pairtune.linking.tables import Tables
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import read_inputs
from pairtune.tasks.conversion import score_weights
from pairtune.utils.blocks import in_blocks
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

Fingerprinted = list[tuple[str, str, bool]]
"""Labelled pairs, with each text as its `fingerprint`."""
_BLOCK_PAIRS = 1000


class ModelScorer:
    """A model of two classes or of one score, as the judge of whether two records match."""

    def __init__(
        self, name: str | Path, options: Scoring, data_dir: str | Path | None, job: Job
    ) -> None:
        """`data_dir` has labelled pairs, in place of those that the model was trained with."""
        self.checkpoint = Checkpoint.find(name)
        self.predictor = predictor = self.checkpoint.predictor(options)
        self._data_dir, self._job = data_dir, job
        self.calls = 0
        """How many pairs it has read."""
        if predictor.spec.single_text:
            raise PairtuneError(f"{name} reads single texts. Give a model of pairs.")
        InputReader(predictor.spec, options).refuse_context("matching")
        score_weights(predictor.task, str(name))
        self._temperature, threshold = None, options.threshold
        if predictor.task.classes or options.calibrated:
            self._temperature = predictor.calibration.temperature
            threshold = predictor.calibration.threshold
        if threshold is None and predictor.task.kind.scale:
            raise PairtuneError(
                f"{name} gives scores on a scale of its own. Say from which score two records are "
                "the same, with --threshold."
            )
        self.threshold = 0.5 if threshold is None else threshold
        stored = predictor.spec.decision
        self.goal = stored.goal if options.threshold is None else None
        """The precision or recall that the stored threshold was chosen for."""
        self.has_users_threshold = options.threshold is not None or stored.threshold is not None
        predictor.task.tell_positive()

    def score(self, tables: Tables, pairs: np.ndarray) -> np.ndarray:
        """Each pair's score. Duplicates have no order, so theirs is the mean of both orders."""
        left, right = tables.left.texts, tables.right.texts
        if not tables.single or self.predictor.spec.symmetric:
            return self._score(left, right, pairs)
        both = self._score(left, right, np.concatenate([pairs, pairs[:, ::-1]]))
        return (both[: len(pairs)] + both[len(pairs) :]) / 2

    def dev_pairs(self) -> Fingerprinted:
        """Labelled pairs that the model did not learn from, which may steer the result.

        They come from --data_dir or from the checkpoint itself. The run's own data is never read
        for this, since the result would then depend on whether that is still there.
        """
        if self._data_dir is not None:
            return self.labelled_splits.get("dev", [])
        stored = self.predictor.spec.dev_fingerprints
        return list(stored.pairs()) if stored else []

    @cached_property
    def labelled_splits(self) -> dict[str, Fingerprinted]:
        """The splits of --data_dir, or else the run's if they can be found, to measure on."""
        predictor = self.predictor
        if len(predictor.task.labels) != 2:
            return {}
        try:
            with quiet():
                inputs = read_inputs(
                    self._data_dir, None, Reading(), predictor.spec, self.checkpoint
                )
                splits = {"train": inputs.train} | inputs.scored
                return {
                    name: list(self._fingerprinted(pairs))
                    for name, pairs in splits.items()
                    if pairs and pairs.text_b
                }
        except PairtuneError:
            if self._data_dir is not None:
                raise
            return {"dev": self.dev_pairs()}

    def _fingerprinted(self, pairs: Pairs) -> Iterator[tuple[str, str, bool]]:
        labels = is_positive(self.predictor.task, pairs).tolist()
        for a, b, label in zip(pairs.text_a, pairs.text_b or [], labels, strict=True):
            yield fingerprint(a), fingerprint(b), label

    def _score(self, left: list[str], right: list[str], pairs: np.ndarray) -> np.ndarray:
        scores, blocks = np.empty(len(pairs)), in_blocks(len(pairs), _BLOCK_PAIRS)
        texts = (
            Pairs.of(
                [left[a] for a in pairs[rows, 0]], [right[b] for b in pairs[rows, 1]], "candidates"
            )
            for rows in blocks
        )
        answers = self._job.answers(self.predictor, texts)
        with Progress("Scoring", len(pairs), unit="pair") as progress:
            for rows, (outputs, _) in zip(blocks, answers, strict=True):
                scores[rows] = self.predictor.task.scores(outputs, self._temperature)
                progress.advance(len(rows))
        self.calls += len(pairs)
        return scores
