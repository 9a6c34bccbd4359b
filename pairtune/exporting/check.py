"""Checking an export: it and its checkpoint score the same rows, and their outputs are compared."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.config import Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.inference.onnx_backend import UnusableGraph
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.stored_data import read_inputs
from pairtune.splits.loading import read_splits
from pairtune.tasks.base import Task
from pairtune.tasks.sampling import sample_rows
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet

_MOST_ROWS = 1000
_ROUNDING = 1e-3
"""The most that an fp32 export may differ on any row, as a share of the outputs' size."""
_LEAST_SPREAD = 0.2
"""It keeps a model that gives every row much the same output from failing on noise."""


def rows_to_check(
    checkpoint: Checkpoint, spec: Spec, data_dir: Any, file: Any, options: Reading
) -> Pairs:
    """The rows of --file or --data_dir; by default the run's own, or else the sample's.

    Of a data set it takes dev, since the result may decide which model is used.
    """
    try:
        scored = read_inputs(data_dir, file, options, spec, checkpoint).scored
        pairs = next(iter(scored.values()))
    except PairtuneError:
        if data_dir is not None:
            raise
        pairs = _unlabelled_rows(spec, file, options)
    if options.max_rows and len(pairs) <= options.max_rows:
        return pairs
    return pairs.take(sample_rows(spec.as_task, pairs, _MOST_ROWS))


def _unlabelled_rows(spec: Spec, file: Any, options: Reading) -> Pairs:
    """The texts alone of `file` or the sample. Outputs can be compared without labels."""
    found: Pairs | None
    if file is not None:
        found = read_pairs(file, options, schema=spec.reading)
    else:
        logger.info("The checkpoint's own data is not at hand. --data_dir or --file can name some.")
        with quiet():
            found = read_splits(None, Reading(max_rows=options.max_rows)).dev
    assert found is not None
    text_b = None if spec.single_text else found.text_b
    return Pairs(found.source, found.text_a, text_b, [None] * len(found), found.lines)


@dataclass(frozen=True)
class TrialRun:
    """What one model gave for the rows of the check, on the CPU."""

    pairs: Pairs
    outputs: np.ndarray
    extremes: np.ndarray
    """The outputs for a very short row on its own, and for one of the greatest length."""
    seconds: float
    threshold: float | None

    @staticmethod
    def run(model: str | Path, pairs: Pairs) -> "TrialRun":
        """Open the model in this folder, and score the rows."""
        single_text = pairs.text_b is None
        # Windows would never reach the greatest length.
        options = Scoring(
            device="cpu", precision="fp32", single_text=single_text, long_text="truncate"
        )
        with quiet():
            predictor = Checkpoint.find(model).predictor(options)
        longest = " ".join([f"{pairs.text_a[0][:50]} a"] * predictor.spec.max_length)
        extremes = [
            predictor.outputs(Pairs.of([text], None if single_text else [text]), check=False)
            for text in ("a", longest)
        ]
        started = time.perf_counter()
        outputs = predictor.outputs(pairs, check=False)
        seconds = time.perf_counter() - started
        threshold = predictor.calibration.threshold
        return TrialRun(pairs, outputs, np.concatenate(extremes), seconds, threshold)

    def projected(self, matrix: np.ndarray) -> "TrialRun":
        """The same trial, with its outputs multiplied by a matrix."""
        return replace(self, outputs=self.outputs @ matrix, extremes=self.extremes @ matrix)

    def figures(self, task: Task) -> dict[str, float]:
        """The speed and, if the rows have this task's labels, its main metric."""
        figures = {"pairs_per_second": len(self.pairs) / self.seconds}
        metric = task.metric_names[0]
        try:
            score = task.metrics(self.outputs, self.pairs, self.threshold)[metric]
        except PairtuneError:  # The rows have no labels, or not this model's.
            return figures
        if not math.isnan(score):
            figures[metric] = score
        return figures


def require_same(checkpoint: TrialRun, export: TrialRun) -> None:
    """Refuse an fp32 export whose outputs differ by more than rounding."""
    wanted = np.concatenate([checkpoint.outputs, checkpoint.extremes])
    got = np.concatenate([export.outputs, export.extremes])
    gap = np.abs(wanted - got).max()
    if not gap <= _ROUNDING * max(1, np.abs(wanted).max()):  # NaN fails too.
        raise PairtuneError(
            f"The export is faulty: its outputs differ from the checkpoint's by up to {gap:.3g}. "
            "Nothing was written. Use the checkpoint as it is, or upgrade torch and onnxruntime."
        )


def relative_error(checkpoint: TrialRun, export: TrialRun) -> float:
    """The mean difference of the outputs, as a share of their standard deviation."""
    spread = max(float(checkpoint.outputs.std(axis=0).mean()), _LEAST_SPREAD)
    return float(np.abs(export.outputs - checkpoint.outputs).mean()) / spread


def try_export(folder: Path, pairs: Pairs) -> TrialRun:
    """The trial of an ONNX folder, which is refused if it does not run."""
    try:
        return TrialRun.run(folder, pairs)
    except UnusableGraph as error:
        raise PairtuneError(
            f"The export is faulty: ONNX Runtime cannot run it ({error.reason}). Nothing was "
            "written. Use the checkpoint as it is, or upgrade torch and onnxruntime."
        ) from error
