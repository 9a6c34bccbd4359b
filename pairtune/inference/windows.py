"""`Windows`: long rows as the parts that a model reads, and their outputs put together again."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import Cutter, Window, long_rows
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.models.spec import WindowRule
from pairtune.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of some rows, laid end to end. A row that fits is its own one window."""

    pairs: Pairs
    """A row for each window, with the label of the row that it is from."""
    owners: np.ndarray
    """(windows,): the row that each is from."""
    overlap: np.ndarray
    """(windows,) from 0 to 1: how much of the other text's words each holds."""
    parts: list[str]
    """For each window, its part of the longer text; empty if its row fits."""

    @staticmethod
    def of(
        pairs: Pairs, tokenizer: Tokenizer, limits: Limits, tokens: Tokens | None = None
    ) -> "Windows":
        """Cut the rows that do not fit. `tokens` are those of `pairs`, if they are at hand."""
        tokens = encode(pairs, tokenizer, limits) if tokens is None else tokens
        long = set(long_rows(pairs, tokens, tokenizer, limits).tolist())
        cutter, sides = Cutter(tokenizer, limits), filter(None, (pairs.text_a, pairs.text_b))
        by_row = [
            cutter.windows(texts) if row in long else [Window(texts, "")]
            for row, texts in enumerate(zip(*sides, strict=True))
        ]
        windows = [window for each in by_row for window in each]
        owners = np.arange(len(pairs)).repeat([len(each) for each in by_row])
        cut = replace(
            pairs.take(owners),
            text_a=[window.texts[0] for window in windows],
            text_b=pairs.text_b and [window.texts[1] for window in windows],
        )
        overlap = np.array([window.overlap for window in windows])
        return Windows(cut, owners, overlap, [window.evidence for window in windows])

    @cached_property
    def counts(self) -> np.ndarray:
        """(rows,): how many windows each row has."""
        return np.bincount(self.owners)

    @cached_property
    def closest(self) -> np.ndarray:
        """(rows,): each row's window that shares most words with the other text."""
        return self.highest(self.overlap)

    def highest(self, scores: np.ndarray) -> np.ndarray:
        """(rows,): each row's window with the highest of these scores; of equals, the first."""
        return np.lexsort((-scores, self.owners))[self._starts]

    def combine(self, task: Task, outputs: np.ndarray, rule: WindowRule) -> np.ndarray:
        """(windows, outputs) -> (rows, outputs)."""
        if rule == "mean":
            sums = np.add.reduceat(outputs, self._starts)
            return (sums / self.counts[:, None]).astype(outputs.dtype)
        if task.head.link == "sigmoid":  # Each output is a question with a best window of its own.
            return np.maximum.reduceat(outputs, self._starts)
        return outputs[self.highest(task.window_strength(outputs, self.overlap))]

    def evidence(self, task: Task, outputs: np.ndarray, rule: WindowRule) -> list[str]:
        """For each row, the part that decided: the best one, or the one nearest to the mean."""
        if rule == "mean":
            means = self.combine(task, outputs, rule)[self.owners]
            scores = -np.abs(outputs - means).sum(axis=1)
        else:
            scores = task.window_strength(outputs, self.overlap)
        return [self.parts[at] for at in self.highest(scores)]

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts


def closest_windows(pairs: Pairs, tokenizer: Tokenizer, limits: Limits) -> Pairs:
    """The rows, with each long one cut down to the window that shares most words."""
    windows = Windows.of(pairs, tokenizer, limits)
    return windows.pairs.take(windows.closest)
