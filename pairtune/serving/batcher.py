"""Scoring many requests at once: whatever arrives while the model is busy forms its next batch."""

import asyncio
import copy
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.inference.predictor import Predictor
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet

_BATCH_ROWS = 256
"""More would make the first request wait, and the model no faster."""


class Cutting(NamedTuple):
    """How a request wants long texts cut. None is as the model was trained."""

    side: str | None = None
    second_text: int | None = None
    allowed: bool = True


@dataclass(frozen=True)
class _Job:
    pairs: Pairs
    cutting: Cutting
    answer: asyncio.Future


class Batcher:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, self.batches, self.rows = predictor, 0, 0
        self._waiting: deque[_Job] = deque()
        self._worker: asyncio.Task | None = None
        # Always the same thread, since torch keeps its kernels and its pool for each thread.
        self.thread = ThreadPoolExecutor(1, "pairtune-scoring")

    async def outputs(self, pairs: Pairs, cutting: Cutting) -> np.ndarray:
        job = _Job(pairs, cutting, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await job.answer

    async def _work(self) -> None:
        while self._waiting:
            jobs = self._next_batch()
            results = await asyncio.wrap_future(self.thread.submit(self._score_each, jobs))
            for job, result in zip(jobs, results, strict=True):
                if job.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    job.answer.set_exception(result)
                else:
                    job.answer.set_result(result)

    def _next_batch(self) -> list[_Job]:
        """The oldest request, and those after it that fit and are cut in the same way."""
        jobs, rest = [self._waiting.popleft()], deque[_Job]()
        room = _BATCH_ROWS - len(jobs[0].pairs)
        for job in self._waiting:
            if joins := job.cutting == jobs[0].cutting and len(job.pairs) <= room:
                room -= len(job.pairs)
            (jobs if joins else rest).append(job)
        self._waiting = rest
        return jobs

    def _score_each(self, jobs: list[_Job]) -> list[np.ndarray | Exception]:
        """If a batch fails, its requests are tried alone, so that only a bad one does."""
        try:
            with quiet():
                return list(self._score(jobs))
        except Exception as error:
            if len(jobs) == 1:
                return [error]
        return [result for job in jobs for result in self._score_each([job])]

    def _score(self, jobs: list[_Job]) -> list[np.ndarray]:
        predictor, cutting = self.predictor, jobs[0].cutting
        if cutting.side not in (None, predictor.tokenizer.truncation_side):
            predictor = replace(predictor, tokenizer=self._other_side)
        if cutting.second_text:
            most = min(
                cutting.second_text, predictor.spec.max_length_b or predictor.spec.max_length
            )
            predictor = replace(predictor, spec=predictor.spec.but(max_length_b=most))
        firsts = [text for job in jobs for text in job.pairs.text_a]
        seconds = [text for job in jobs for text in job.pairs.text_b or ()]
        pairs = Pairs.of(firsts, seconds or None)
        if not cutting.allowed and encode(pairs, predictor.tokenizer, predictor.spec.limits).cut:
            raise PairtuneError(
                f"An input is too long for the model, which reads {predictor.spec.max_length} "
                "tokens. Shorten it, or set truncate to true."
            )
        outputs = predictor.outputs(pairs)
        self.batches, self.rows = self.batches + 1, self.rows + len(pairs)
        ends = list(accumulate(len(job.pairs) for job in jobs))
        return [outputs[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    @cached_property
    def _other_side(self) -> object:
        tokenizer = copy.copy(self.predictor.tokenizer)
        tokenizer.truncation_side = "left" if tokenizer.truncation_side == "right" else "right"
        return tokenizer
