"""`FileScoring`: the steps from `predict`'s input to its output."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

from pairtune.batch.input_files import InputFiles, Piece
from pairtune.batch.job import Job
from pairtune.batch.outline import Outline
from pairtune.batch.parquet import Parts
from pairtune.config import BatchScoring, Scoring
from pairtune.data.pairs import Pairs
from pairtune.data.settings import Reading
from pairtune.inference.predictions import Answered, with_answers
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers
from pairtune.tasks.review import REVIEW, with_unfamiliar
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

_CHANGE_NO_ANSWER = ("device", "batch_size", "packed", "kernels")
"""Settings that a job may be resumed without, since they change nothing but rounding."""


class FileScoring:
    """Reads the input a piece at a time, has a `Job` score the pieces, and writes them in order."""

    def __init__(self, predictor: Predictor, inputs: InputFiles, options: BatchScoring) -> None:
        self._predictor, self._inputs, self._options = predictor, inputs, options

    def answered(self, job: Job, is_typed: bool = False) -> Iterator[Answered]:
        """Every piece with its answers. `is_typed` gives each its rows as an Arrow table too."""
        outline = Outline.of(self._inputs, self._predictor, is_typed)
        return self._answered(job, outline, self._pieces(outline))

    def write_parts(self, parts: Parts) -> int:
        """Write the parts that are missing. Returns the number of rows in all parts."""
        predictor, options = self._predictor, self._options
        parts.begin(predictor.scorer.digest, self._settings(), self._inputs.files)
        outline = Outline.of(self._inputs, predictor, is_typed=True)
        job, pieces = Job(replace(options, resume=False)), parts.unfinished(self._pieces(outline))
        try:
            if predictor.task.kind.by_query and next(pieces, None):
                # A rank needs every score of its query: all are saved, and the parts come last.
                job = Job(replace(options, resume=True), parts.scores_folder)
                pieces = self._pieces(outline)
            with job:
                for answered in self._answered(job, outline, pieces):
                    parts.write(answered)
        except PairtuneError:
            if self._inputs.failed:
                parts.allow_mending(self._inputs.failed)
            raise
        parts.finish()
        return outline.rows

    def _pieces(self, outline: Outline) -> Iterator[Piece]:
        schema = self._predictor.spec.reading
        return map(outline.fit, self._inputs.pieces(schema, with_arrow=outline.is_typed))

    def _answered(self, job: Job, outline: Outline, pieces: Iterable[Piece]) -> Iterator[Answered]:
        predictor = self._predictor
        scored = self._scored(job, pieces, outline.rows)
        return with_answers(scored, predictor.task, predictor.calibration)

    def _scored(
        self, job: Job, pieces: Iterable[Piece], rows: int
    ) -> Iterator[tuple[Piece, Answers]]:
        """Each piece with its answers."""
        waiting: deque[Piece] = deque()

        def blocks() -> Iterator[Pairs]:
            for piece in pieces:
                waiting.append(piece)
                yield piece.pairs

        with Progress("Predicting", rows, unit="row") as progress:
            for answers in job.answers(self._predictor, blocks()):
                piece = waiting.popleft()
                progress.advance(len(answers.outputs))
                yield piece, self._with_remarks(piece, answers)

    def _with_remarks(self, piece: Piece, answers: Answers) -> Answers:
        """The answers with the output's remarks. Unfamiliar input has a review under any goal."""
        answers, predictor = answers.with_columns(piece.remarks), self._predictor
        if REVIEW in piece.remarks and not predictor.decision.review:
            marks = with_unfamiliar(answers.column(REVIEW), piece.pairs, predictor.spec.familiarity)
            answers.remarks[REVIEW] = marks
        return answers

    def _settings(self) -> dict[str, Any]:
        given = asdict(narrow(Scoring, vars(self._options))) | asdict(Reading.of(self._options))
        settings = {name: value for name, value in given.items() if name not in _CHANGE_NO_ANSWER}
        return settings | {"piece_rows": self._inputs.piece_rows}
