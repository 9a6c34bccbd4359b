"""The `Asker`: many requests at once, within the cap, with each answer stored as it arrives."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed

from pairtune.inference.llm.prompt import Texts, Verdict
from pairtune.inference.llm.remote import BadKey, BadRequest, Busy, Failure, RowRefused, Stop
from pairtune.inference.llm.store import RequestBudget, store_verdict
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError

_MOST_FAILURES, _MOST_FAILURES_AT_FIRST, _MOST_BUSY = 7, 4, 12
"""How often one row may fail, and be told to wait, before the asking ends."""
_MOST_BAD_IN_A_ROW = 3
"""When so many rows running are bad requests, the fault is not with the rows."""
_LONGEST_PAUSE = 900
_KEPT = "The answers so far are kept, and the same command goes on from them."


class Asker:
    """Asks one LLM."""

    def __init__(
        self, ask: Callable[[Texts], Verdict], concurrency: int, budget: RequestBudget
    ) -> None:
        self._ask, self._concurrency, self._budget = ask, concurrency, budget
        self._refused: dict[str, str] = {}
        self._answered = self._bad_in_a_row = 0
        self._paused_until = 0.0
        self._bad_key: str | None = None

    def ask_all(self, rows: Mapping[str, Texts]) -> dict[str, str]:
        """Store an answer under each of these keys, in order, for as long as the budget lasts.

        Returns the keys of the rows that the LLM would not read, each with the reason.
        """
        if self._bad_key:
            raise PairtuneError(self._bad_key)
        waiting, ended, self._refused = deque(rows.items()), threading.Event(), {}
        with Progress("Asking", len(rows), unit="request") as progress:
            # Alone, so that a bad key or a refused setting costs one request and not many.
            while waiting and not self._answered:
                self._ask_one(*waiting.popleft(), ended)
                progress.advance()
            # However the block ends, it waits for the requests under way, which are paid for.
            with ThreadPoolExecutor(self._concurrency, "pairtune-asking") as threads:
                try:
                    asked = [threads.submit(self._ask_one, *row, ended) for row in waiting]
                    for each in as_completed(asked):
                        each.result()
                        progress.advance()
                finally:
                    ended.set()
        return self._refused

    def _ask_one(self, key: str, texts: Texts, ended: threading.Event) -> None:
        """Ask about a row. An error ends the other threads' asking too."""
        try:
            self._ask_until_answered(key, texts, ended)
        except BaseException:
            ended.set()
            raise

    def _ask_until_answered(self, key: str, texts: Texts, ended: threading.Event) -> None:
        failures = waits = 0
        answered_before = self._answered
        while self._wait_for_turn(ended) and self._budget.take_one():
            try:
                store_verdict(key, self._ask(texts))
                self._answered += 1
                self._bad_in_a_row = 0
                return
            except RowRefused as refusal:
                self._budget.give_one_back()
                self._note_refusal(key, refusal)
                return
            except Stop as stop:
                self._budget.give_one_back()
                self._bad_key = str(stop) if isinstance(stop, BadKey) else None
                raise
            except Failure as failure:
                if failure.is_free:
                    self._budget.give_one_back()
                if self._answered > answered_before:  # The server is busy, but gets on.
                    waits, answered_before = 0, self._answered
                if isinstance(failure, Busy):
                    waits += 1
                elif failure.wait != 0 or not failure.is_free:  # A refused setting is no fault.
                    failures += 1
                most = _MOST_FAILURES if self._answered else _MOST_FAILURES_AT_FIRST
                if failures >= most or waits == _MOST_BUSY:
                    raise PairtuneError(f"{failure}. {_KEPT}") from None
                self._pause(failure, failures + waits)

    def _note_refusal(self, key: str, refusal: RowRefused) -> None:
        self._refused[key] = str(refusal)
        if isinstance(refusal, BadRequest):
            self._bad_in_a_row += 1
            if self._bad_in_a_row >= _MOST_BAD_IN_A_ROW:
                raise PairtuneError(str(refusal)) from None

    def _pause(self, failure: Failure, attempts: int) -> None:
        """Hold back every thread, for as long as the server asks or else ever longer."""
        seconds = min(30, 2**attempts / 4) if failure.wait is None else failure.wait
        if seconds > _LONGEST_PAUSE:
            raise PairtuneError(f"{failure}, and asks for {seconds:,.0f} seconds' wait. {_KEPT}")
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def _wait_for_turn(self, ended: threading.Event) -> bool:
        """Sit out any pause. False if the asking has ended meanwhile."""
        while (seconds := self._paused_until - time.monotonic()) > 0 and not ended.is_set():
            ended.wait(seconds)
        return not ended.is_set()
