"""The `Scorer`: rows of any length in, the model's last layer out."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import long_rows
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.inference.backends import Backend
from pairtune.inference.windows import Windows
from pairtune.inference.word_windows import WordWindows
from pairtune.models.spec import Spec, WindowRule
from pairtune.tasks.base import Task
from pairtune.tasks.outputs import average_outputs
from pairtune.utils.ragged import join_rows

_BLOCK_ROWS, _BLOCK_LONG_ROWS = 16384, 512


class Answers(NamedTuple):
    """What a model gave for some rows."""

    outputs: Any
    """(rows, outputs); `Ragged` where each word has outputs."""
    evidence: list[str]
    """For each row, the window that decided it; empty for a row that was read at once."""

    @staticmethod
    def plain(outputs: Any) -> "Answers":
        """For rows that were each read at once."""
        return Answers(outputs, [""] * len(outputs))

    @staticmethod
    def join(parts: Sequence["Answers"]) -> "Answers":
        """The rows of all parts, one after another."""
        evidence = [text for part in parts for text in part.evidence]
        return Answers(join_rows([part.outputs for part in parts]), evidence)

    def take(self, rows: np.ndarray) -> "Answers":
        """Those for these rows."""
        return Answers(self.outputs[rows], [self.evidence[row] for row in rows.tolist()])


@dataclass(frozen=True, eq=False)
class Scorer:
    """The part of a `Predictor` that tokenizes, reads long rows in windows, and runs the models."""

    spec: Spec
    tokenizer: Any
    backends: Sequence[Backend]

    def score(self, pairs: Pairs) -> Answers:
        """The answers for any number of rows."""
        if not len(pairs):
            return Answers.plain(np.empty((0, self._task.outputs), np.float32))
        if self.spec.symmetric and pairs.text_b:
            # Both orders of a pair get one score, which their places in a batch cannot round apart.
            distinct, copies = _distinct_in_either_order(pairs)
            return self._score_in_blocks(pairs.take(distinct)).take(copies)
        return self._score_in_blocks(pairs)

    def score_tokens(self, pairs: Pairs, tokens: Tokens) -> Answers:
        """As `score`, for rows that are already tokenized."""
        rule = self.spec.rule
        if tokens.words is not None and tokens.cut and rule != "first":
            windows = WordWindows.of(pairs, self._tokenize, self.spec.max_length)
            return Answers.plain(windows.combine(self._outputs(self._tokenize(windows.pairs))))
        return self.under_rules(pairs, tokens, [rule])[rule]

    def under_rules(
        self, pairs: Pairs, tokens: Tokens, rules: Sequence[WindowRule]
    ) -> dict[WindowRule, Answers]:
        """The answers that each rule gives. The model reads each window only once."""
        by_windows = [rule for rule in rules if rule != "first"]
        long = self.long_rows(pairs, tokens) if by_windows else np.empty(0, int)
        if not len(long):
            return dict.fromkeys(rules, Answers.plain(self._outputs(tokens)))

        outputs = np.zeros((len(pairs), self._task.outputs), np.float32)
        at_once = np.setdiff1d(np.arange(len(pairs)), [] if "first" in rules else long)
        if len(at_once):
            outputs[at_once] = self._outputs(tokens.take(at_once))
        found = {rule: Answers.plain(outputs.copy()) for rule in rules}
        for rows, windows in self._windows(pairs, long, self.spec.limits):
            each = self._each_output(self._tokenize(windows.pairs))
            for rule in by_windows:
                combined = [windows.combine(self._task, own, rule) for own in each]
                found[rule].outputs[rows] = self._average(combined)
                evidence = windows.evidence(self._task, self._average(each), rule)
                for row, text in zip(rows, evidence, strict=True):
                    found[rule].evidence[row] = text
        return found

    def long_rows(self, pairs: Pairs, tokens: Tokens | None = None) -> np.ndarray:
        """The rows that do not fit."""
        tokens = self._tokenize(pairs) if tokens is None else tokens
        return long_rows(pairs, tokens, self.tokenizer, self.spec.limits)

    def vectors(self, texts: Pairs) -> np.ndarray:
        """A bi-encoder's (texts, width). A long text gets the mean of its windows."""
        limits, backend = Limits(self.spec.max_length), self.backends[0]
        tokens = encode(texts, self.tokenizer, limits)
        vectors = backend.vectors(tokens)
        if self.spec.rule != "first":
            long = long_rows(texts, tokens, self.tokenizer, limits)
            for rows, windows in self._windows(texts, long, limits):
                each = backend.vectors(encode(windows.pairs, self.tokenizer, limits))
                vectors[rows] = windows.combine(self._task, each, "mean")
        return vectors

    @cached_property
    def _task(self) -> Task:
        return self.spec.as_task

    def _tokenize(self, pairs: Pairs) -> Tokens:
        return encode(pairs, self.tokenizer, self.spec.limits)

    def _windows(
        self, pairs: Pairs, long: np.ndarray, limits: Limits
    ) -> Iterator[tuple[np.ndarray, Windows]]:
        """These rows with their windows, a block at a time."""
        for start in range(0, len(long), _BLOCK_LONG_ROWS):
            rows = long[start : start + _BLOCK_LONG_ROWS]
            yield rows, Windows.of(pairs.take(rows), self.tokenizer, limits)

    def _outputs(self, tokens: Tokens) -> Any:
        return tokens.by_word(self._average(self._each_output(tokens)))

    def _each_output(self, tokens: Tokens) -> list[np.ndarray]:
        return [backend.outputs(tokens) for backend in self.backends]

    def _average(self, each: list[np.ndarray]) -> np.ndarray:
        return average_outputs(self._task, np.stack(each)) if len(each) > 1 else each[0]

    def _score_in_blocks(self, pairs: Pairs) -> Answers:
        """Tokenize and score a block at a time, so that memory does not grow with the rows."""
        rows = range(len(pairs))
        blocks = (pairs.take(rows[start : start + _BLOCK_ROWS]) for start in rows[::_BLOCK_ROWS])
        block = next(blocks)
        parts, tokens = [], self._tokenize(block)
        # The next block is tokenized while the device scores this one.
        with ThreadPoolExecutor(1) as pool:
            for later in blocks:
                ahead = pool.submit(self._tokenize, later)
                parts.append(self.score_tokens(block, tokens))
                block, tokens = later, ahead.result()
        return Answers.join([*parts, self.score_tokens(block, tokens)])


def _distinct_in_either_order(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct pair, and for every row which of those it equals."""
    first_rows: dict[frozenset[str], int] = {}
    texts = map(frozenset, zip(pairs.text_a, pairs.text_b or (), strict=True))
    firsts = [first_rows.setdefault(both, row) for row, both in enumerate(texts)]
    return np.unique(firsts, return_inverse=True)
