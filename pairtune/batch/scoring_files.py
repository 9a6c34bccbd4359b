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
from pairtune.inference.fallback import Fallback
from pairtune.inference.predictions import Answered, with_answers
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers, is_answered
from pairtune.tasks.review import REVIEW, with_unfamiliar
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger, quiet
from pairtune.utils.settings import narrow
from pairtune.utils.wording import count

_CHANGE_NO_ANSWER = ("device", "batch_size", "packed", "kernels")
"""Settings that a job may be resumed without, since they change nothing but rounding."""


class FileScoring:
    """Reads the input a piece at a time, has a `Job` score the pieces, and writes them in order."""

    def __init__(
        self,
        predictor: Predictor,
        inputs: InputFiles,
        options: BatchScoring,
        fallback: Fallback | None = None,
    ) -> None:
        self._predictor, self._inputs, self._options = predictor, inputs, options
        self._fallback, self._unanswered = fallback, 0

    def facts(self) -> dict[str, Any]:
        """What there is to say of the rows scored so far, beyond their number."""
        facts = self._fallback.facts() if self._fallback else {}
        if self._predictor.scorer.may_abstain:
            facts["unanswered"] = self._unanswered
        return facts

    def answered(self, job: Job, is_typed: bool = False) -> Iterator[Answered]:
        """Every piece with its answers. `is_typed` gives each its rows as an Arrow table too."""
        outline = Outline.of(self._inputs, self._predictor, is_typed)
        return self._answered(job, outline, self._pieces(outline))

    def write_parts(self, parts: Parts) -> int:
        """Write the parts that are missing. Returns the number of rows in all parts."""
        predictor, options = self._predictor, self._options
        models = [predictor, self._fallback.second] if self._fallback else [predictor]
        digest = " ".join(model.scorer.digest for model in models)
        parts.begin(digest, self._settings(), self._inputs.files)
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
        predictor.scorer.prepare(self._blocks())
        if self._fallback:
            self._fallback.prepare(self._blocks())
        scored = self._scored(job, pieces, outline.rows)
        return with_answers(scored, predictor.task, predictor.calibration)

    def _blocks(self) -> Iterator[Pairs]:
        """The input's rows once more, unread unless they are asked for."""
        schema = self._predictor.spec.reading
        pieces = self._inputs.pieces(schema, with_arrow=False, past_errors=True)
        while True:
            with quiet():
                piece = next(pieces, None)
            if piece is None:
                return
            yield piece.pairs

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
                if self._predictor.scorer.may_abstain:
                    self._unanswered += int((~is_answered(answers.outputs)).sum())
                answers = self._with_remarks(piece, answers)
                if self._fallback:  # It is asked from this process alone, which keeps the count.
                    answers = self._fallback.answers(piece.pairs, answers)
                yield piece, answers
        if self._fallback:
            logger.info(str(self._fallback))
        if self._unanswered:
            unanswered = count(self._unanswered, "row")
            logger.warning(f"{self._predictor.name} named no class for {unanswered}, left empty.")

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
