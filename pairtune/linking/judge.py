"""A checkpoint as the judge of whether two records are the same thing."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from pairtune.config import Running, Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.read.reader import tell
from pairtune.data.read.records import Records, read_records
from pairtune.data.writers import output_path
from pairtune.linking.candidates import choose_embedder, find_candidates
from pairtune.runs.checkpoint import Checkpoint
from pairtune.tasks import tell_positive
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet
from pairtune.utils.settings import narrow, settings

_ROWS = 1000


@settings
class Linking(Scoring):
    """What `match` and `dedupe` share."""

    checkpoint: str | Path
    """A model of two classes or of one score: a run, an export, or any transformers classifier."""
    output: str | Path | None = None
    """A .csv, .tsv, .jsonl or .xlsx file. Default: CSV on stdout."""
    overwrite: bool = False
    """Replace the output if it exists."""
    candidates: Annotated[int, Field(ge=1, le=1000)] = 10
    """The nearest records that the model scores for each record."""
    embedder: str | None = None
    """The sentence encoder that finds candidates by meaning, or `none`. Default: a MiniLM."""
    data_dir: str | Path | None = None
    """Labelled pairs to measure the result on. Default: the data that the run trained on."""

    def destination(self, *tables: Any) -> Path | None:
        if self.output is None:
            return None
        located = Checkpoint.find(self.checkpoint)
        inputs = [
            each for table in tables for each in located.protected_inputs(table, self, self.output)
        ]
        return output_path(self.output, overwrite=self.overwrite, inputs=[*inputs, self.data_dir])


class Judge:
    def __init__(self, options: Linking) -> None:
        self.options = options
        self.checkpoint = Checkpoint.find(options.checkpoint)
        self.predictor = predictor = self.checkpoint.predictor(options)
        task, self.calls = predictor.task, 0
        if predictor.spec.single_text:
            raise PairtuneError(f"{options.checkpoint} reads single texts. Give a model of pairs.")
        task.as_score(str(options.checkpoint))
        self._temperature, threshold = None, options.threshold
        if task.classes or options.calibrated:
            applied = predictor.calibration
            self._temperature, threshold = applied.temperature, applied.threshold
        if threshold is None and task.kind.scale:
            raise PairtuneError(
                f"{options.checkpoint} gives scores on a scale of its own. Say from which score "
                "two records are the same, with --threshold."
            )
        self.threshold = 0.5 if threshold is None else threshold
        tell_positive(task)

    def read(self, source: Any, side: str, keep_rows: bool = False) -> Records:
        """With the columns from which training took this side, where the table has them."""
        notes: list[str] = []
        wanted = getattr(self.options, f"{side}_column")
        then = getattr(self.predictor.spec.reading, side, None)
        how: dict[str, Any] = {"flag": f"--{side}_column", "keep_rows": keep_rows}
        records = read_records(source, self.options, notes, wanted, then, **how)
        tell(notes)
        return records

    def candidates(self, queries: Sequence[str], pool: Sequence[str]) -> np.ndarray:
        options, embedder = self.options, None
        if queries and len(pool) > options.candidates + (queries is pool):
            running = narrow(Running, vars(options))
            embedder = choose_embedder(options.embedder, self.predictor, queries, running)
        return find_candidates(queries, pool, options.candidates, embedder)

    def scores(self, first: Sequence[str], second: Sequence[str], pairs: np.ndarray) -> np.ndarray:
        """`pairs` is (n, 2): places in the two lists."""
        found = [np.empty(0)]
        with Progress("Scoring", len(pairs), unit="pair") as progress:
            for start in range(0, len(pairs), _ROWS):
                a, b = pairs[start : start + _ROWS].T
                texts = Pairs.of([first[at] for at in a], [second[at] for at in b], "candidates")
                with quiet():
                    outputs = self.predictor.outputs(texts)
                found.append(self.predictor.task.scores(outputs, self._temperature))
                progress.advance(len(a))
        self.calls += len(pairs)
        return np.concatenate(found)
