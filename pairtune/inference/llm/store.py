"""What has been paid for: an LLM's answers, and the number of requests that each job has made."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from pairtune.inference.llm.prompt import Verdict
from pairtune.utils.cache import cache_root, private_cache
from pairtune.utils.errors import PairtuneError, brief

_TABLES = """
CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, verdict TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS jobs (job TEXT PRIMARY KEY, requests INTEGER NOT NULL) WITHOUT ROWID;
"""
_KEYS_AT_ONCE = 900
"""Older SQLites take at most 999 values in a statement."""
_one_at_a_time = threading.RLock()


def key_of(*parts: str) -> str:
    """A hash that stands for these texts. The store holds no text itself."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def stored_verdicts(keys: list[str]) -> dict[str, Verdict]:
    """Those of these keys that have been answered, each with its answer."""
    found: dict[str, Verdict] = {}
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[start : start + _KEYS_AT_ONCE]
        query = f"SELECT key, verdict FROM answers WHERE key IN ({','.join('?' * len(some))})"
        found |= {key: json.loads(verdict) for key, verdict in _execute(query, *some)}
    return found


def store_verdict(key: str, verdict: Verdict) -> None:
    """Keep an answer. It is on disk when this returns."""
    _execute("INSERT OR IGNORE INTO answers VALUES (?, ?)", key, json.dumps(verdict))


@dataclass(eq=False)
class RequestBudget:
    """--max_requests, for all the LLMs of one command. Only a command that has one can ask an LLM.

    A request is counted before it is sent, so that one which a kill cuts off has been counted too.
    """

    max_requests: int
    may_fall_short: bool = False
    """Whether rows past the cap are left unanswered. Otherwise they are an error, before any."""
    job: str | None = None
    """Stands for the LLM and the rows, so that the count holds when the command is run again."""

    def belongs_to(self, parts: Iterable[str]) -> None:
        """Name the job after these, unless it has a name already."""
        self.job = self.job or key_of(*parts)

    @property
    def spent(self) -> int:
        """The job's requests so far."""
        return sum(row[0] for row in _execute("SELECT requests FROM jobs WHERE job = ?", self.job))

    @property
    def left(self) -> int:
        """How many more it may make."""
        return max(0, self.max_requests - self.spent)

    def take_one(self) -> bool:
        """Count a request, if the cap allows another."""
        with _one_at_a_time:
            if not self.left:
                return False
            self._add(1)
            return True

    def give_one_back(self) -> None:
        """Undo `take_one`, for a request that the server turned away unread."""
        with _one_at_a_time:
            self._add(-1)

    def _add(self, requests: int) -> None:
        _execute(
            "INSERT INTO jobs VALUES (?, ?) ON CONFLICT (job) "
            "DO UPDATE SET requests = requests + excluded.requests",
            self.job,
            requests,
        )


def _execute(statement: str, *values: Any) -> list[tuple]:
    """Run one statement in a transaction of its own, and return its rows."""
    try:
        with _one_at_a_time:
            path = private_cache("llm") / "answers.sqlite"
            if not path.exists():
                path.touch(mode=0o600)
            with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
                database.executescript(_TABLES)
                return database.execute(statement, values).fetchall()
    except (OSError, sqlite3.Error) as error:
        raise PairtuneError(
            f"An LLM's answers cannot be kept in {cache_root() / 'llm'} ({brief(error)}), so it is "
            "not asked. Mend that, or set PAIRTUNE_CACHE to another folder."
        ) from error
