"""Scoring many requests at once: whatever arrives while the model is busy forms its next batch."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers
from pairtune.tasks.review import REVIEW, UNFAMILIAR
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

BATCH_ROWS = 256
"""More would make the first request wait, and the model no faster."""
STUCK_SECONDS = 600.0
"""A batch that has taken this long is taken to hang."""


class Truncation(NamedTuple):
    """How a request wants long texts cut. The defaults are as the model was trained."""

    side: str | None = None
    max_length_b: int | None = None
    """The most tokens of the second text."""
    truncate: bool | None = None
    """True reads only what fits, False refuses what does not, and None reads it in windows."""


@dataclass(frozen=True)
class _Job:
    """Up to a batch of one request's rows, waiting for their outputs."""

    pairs: Pairs
    truncation: Truncation
    answer: asyncio.Future


class Batcher:
    """A queue in front of a predictor, which runs in a thread of its own."""

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor
        self.batches = self.rows = 0
        self.unfamiliar_rows = 0 if predictor.spec.familiarity else None
        """How many of `rows` were unlike the training rows; None if the model cannot tell."""
        # Always the same thread, since torch keeps its kernels and its pool for each thread.
        self._thread = ThreadPoolExecutor(1, "pairtune-scoring")
        self._waiting: list[_Job] = []
        self._worker: asyncio.Task | None = None
        self._batch_started: float | None = None
        self._works = True
        """Whether the model could score when it was last tried."""
        self._trial_pair = Pairs.of(["a"], None if predictor.spec.single_text else ["a"])
        self._is_llm = predictor.scorer.may_abstain
        """An LLM is never tried out, since each request is paid for."""

    def __enter__(self) -> "Batcher":
        """Score once, so that a faulty model is refused now and the first request is quick."""
        if not self._is_llm:
            self._thread.submit(self.predictor.outputs, self._trial_pair).result()
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    async def answers(self, pairs: Pairs, truncation: Truncation) -> Answers:
        """The model's answers for these rows.

        They queue a batch at a time, so that other requests get their turn, and so that cancelling
        this call spares the model the rest.
        """
        parts = []
        for start in range(0, len(pairs), BATCH_ROWS):
            rows = range(start, min(start + BATCH_ROWS, len(pairs)))
            parts.append(await self._submit(pairs.take(rows), truncation))
        return Answers.join(parts)

    async def is_healthy(self) -> bool:
        """Whether the model can score: tried now if it is idle, else as its last batch showed."""
        if self._is_llm:
            return True
        if self._batch_started is not None:
            return self._works and time.monotonic() - self._batch_started < STUCK_SECONDS
        try:
            await self._submit(self._trial_pair, Truncation())
        except Exception:
            return False
        return True

    # In the event loop

    async def _submit(self, pairs: Pairs, truncation: Truncation) -> Answers:
        job = _Job(pairs, truncation, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.answer

    async def _work(self) -> None:
        """Score batches until nothing is waiting."""
        while jobs := self._next_batch():
            self._batch_started = time.monotonic()
            results = await asyncio.wrap_future(self._thread.submit(self._score_batch, jobs))
            self._batch_started = None
            for job, result in zip(jobs, results, strict=True):
                if job.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    job.answer.set_exception(result)
                else:
                    job.answer.set_result(result)

    def _next_batch(self) -> list[_Job]:
        """Take the oldest job that is still wanted, and those that fit and are truncated alike."""
        wanted = [job for job in self._waiting if not job.answer.cancelled()]
        self._waiting = []
        batch, room = [], BATCH_ROWS
        for job in wanted:
            if job.truncation == wanted[0].truncation and len(job.pairs) <= room:
                batch.append(job)
                room -= len(job.pairs)
            else:
                self._waiting.append(job)
        return batch

    # In the scoring thread

    def _score_batch(self, jobs: list[_Job]) -> list[Answers | Exception]:
        """Each job's outputs or its error. It also notes whether the model still works."""
        with quiet():
            results = self._score_apart_on_failure(jobs)
            has_failed = isinstance(results[-1], Exception) and not self._is_llm
            self._works = not has_failed or self._can_score()
        return results

    def _score_apart_on_failure(self, jobs: list[_Job]) -> list[Answers | Exception]:
        """Score the jobs together. If that fails, try each alone, so that only a bad one does."""
        try:
            return list(self._score(jobs))
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        return [self._score_apart_on_failure([job])[0] for job in jobs]

    def _can_score(self) -> bool:
        try:
            self.predictor.outputs(self._trial_pair)
        except Exception:
            return False
        return True

    def _score(self, jobs: list[_Job]) -> list[Answers]:
        firsts = [text for job in jobs for text in job.pairs.text_a]
        seconds = [text for job in jobs for text in job.pairs.text_b or ()]
        pairs = Pairs.of(firsts, seconds or None)
        answers = self._truncated_answers(pairs, jobs[0].truncation)
        if not (self._is_llm or np.isfinite(answers.outputs).all()):
            raise FloatingPointError("the model's output is not a number. Try --precision fp32.")
        is_requested = [job.pairs is not self._trial_pair for job in jobs]
        self._count(pairs, answers, np.repeat(is_requested, [len(job.pairs) for job in jobs]))
        edges = accumulate((len(job.pairs) for job in jobs), initial=0)
        return [answers.take(np.arange(start, end)) for start, end in pairwise(edges)]

    def _count(self, pairs: Pairs, answers: Answers, is_requested: np.ndarray) -> None:
        """Count a batch's rows, but for those of health checks."""
        self.batches += int(is_requested.any())
        self.rows += int(is_requested.sum())
        if familiarity := self.predictor.spec.familiarity:
            if REVIEW in answers.remarks:
                unfamiliar = np.array(answers.remarks[REVIEW]) == UNFAMILIAR
            else:
                unfamiliar = familiarity.is_unfamiliar(pairs)
            self.unfamiliar_rows = (self.unfamiliar_rows or 0) + int(unfamiliar[is_requested].sum())

    def _truncated_answers(self, pairs: Pairs, truncation: Truncation) -> Answers:
        predictor, spec = self.predictor, self.predictor.spec
        if truncation.truncate or truncation.side:
            predictor = replace(predictor, scorer=predictor.scorer.truncating(truncation.side))
        if truncation.truncate is False and predictor.scorer.cuts(pairs):
            raise PairtuneError(
                f"An input is too long for the model, which reads {spec.max_length} tokens. "
                "Leave out truncate to have it read in windows, or set it to true."
            )
        if truncation.max_length_b is None:
            return predictor.answers(pairs, check=False)
        return _answers_with_second_text_cut(predictor, pairs, truncation.max_length_b)


def _answers_with_second_text_cut(predictor: Predictor, pairs: Pairs, most: int) -> Answers:
    """The answers when only `most` tokens of each second text are read."""
    spec = predictor.spec

    def answers(rows: Pairs, limit: str) -> Answers:
        tokens = min(most, getattr(spec, limit) or most)
        in_order = predictor.scorer.but(symmetric=False, **{limit: tokens})
        return replace(predictor, scorer=in_order).answers(rows, check=False)

    as_given = answers(pairs, "max_length_b")
    if not spec.symmetric:
        return as_given
    # A symmetric model also reads the texts the other way round, and the limit must follow them.
    firsts, seconds = pairs.text_a, pairs.text_b or []
    swapped = answers(Pairs.of(seconds, firsts), "max_length_a").outputs
    if spec.encoder == "cross":
        return as_given._replace(outputs=(as_given.outputs + swapped) / 2)
    # A bi-encoder takes only the order in which the texts are sorted.
    is_sorted = np.array([first <= second for first, second in zip(firsts, seconds, strict=True)])
    return as_given._replace(outputs=np.where(is_sorted[:, None], as_given.outputs, swapped))
