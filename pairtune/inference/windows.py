"""`Windows`: long rows as the parts that a model reads, and their outputs put together again."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cutter import Cutter, Window, long_rows
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Tokens
from pairtune.data.tokens.tokenizer import Tokenizer
from pairtune.models.spec import Spec, WindowRule
from pairtune.tasks.base import Task


@dataclass(frozen=True, eq=False)
class Windows:
    """The windows of some rows, laid end to end. A row that fits is its own one window."""

    task: Task
    rule: WindowRule
    pairs: Pairs
    """A row for each window, with the label of the row that it is from."""
    owners: np.ndarray
    """(windows,): the row that each is from."""
    overlap: np.ndarray
    """(windows,) from 0 to 1: how much of the other text's words each holds."""
    is_on_topic: np.ndarray
    """(windows,) bool: whether each is about the same thing as the other text."""
    parts: list[str]
    """For each window, its part of the longer text; empty if its row fits."""
    are_both_long: np.ndarray
    """(rows,) bool: the rows whose answer must hold all over their texts, and not in one window."""

    @staticmethod
    def of(
        pairs: Pairs, tokenizer: Tokenizer, spec: Spec, tokens: Tokens | None = None
    ) -> "Windows":
        """Cut the rows that do not fit. `tokens` are those of `pairs`, if they are at hand."""
        limits, is_aligned, one_way = spec.limits, spec.rule == "aligned", spec.is_one_way
        tokens = encode(pairs, tokenizer, limits) if tokens is None else tokens
        long = set(long_rows(pairs, tokens, tokenizer, limits).tolist())
        cutter, sides = Cutter(tokenizer, limits), filter(None, (pairs.text_a, pairs.text_b))
        by_row, are_both_long = [], np.zeros(len(pairs), bool)
        for row, texts in enumerate(zip(*sides, strict=True)):
            if row not in long:
                by_row.append([Window(texts, "")])
            elif is_aligned and cutter.are_both_long(texts, one_way):
                by_row.append(cutter.aligned_windows(texts, one_way))
                are_both_long[row] = True
            else:
                by_row.append(cutter.windows(texts, lone_sentences=is_aligned))

        windows = [window for each in by_row for window in each]
        owners = np.arange(len(pairs)).repeat([len(each) for each in by_row])
        cut = replace(
            pairs.take(owners),
            text_a=[window.texts[0] for window in windows],
            text_b=pairs.text_b and [window.texts[1] for window in windows],
        )
        return Windows(
            spec.window_task,
            spec.rule,
            cut,
            owners,
            np.array([window.overlap for window in windows]),
            np.array([window.is_on_topic for window in windows], bool),
            [window.evidence for window in windows],
            are_both_long,
        )

    @cached_property
    def counts(self) -> np.ndarray:
        """(rows,): how many windows each row has."""
        return np.bincount(self.owners)

    @cached_property
    def typical(self) -> np.ndarray:
        """(rows,): the one window that best stands for each row, judged by words alone.

        It shares most words with the other text. Of two long texts that may be a mere footer, so
        there it shares a middling number.
        """
        places = np.where(self.are_both_long, self.counts // 2, 0)
        return np.lexsort((-self.overlap, self.owners))[self._starts + places]

    def highest(self, scores: np.ndarray) -> np.ndarray:
        """(rows,): each row's window with the highest of these scores; of equals, the first."""
        return np.lexsort((-scores, self.owners))[self._starts]

    def combine(self, outputs: np.ndarray) -> np.ndarray:
        """(windows, outputs) -> (rows, outputs)."""
        if self.rule == "mean":
            return self._mean(outputs, np.ones(len(outputs), bool))
        if self.rule == "aligned":
            outputs = np.where(self.is_on_topic[:, None], outputs, self.task.off_topic(outputs))
        if self.task.head.has_several_answers:  # Each is a question with a best window of its own.
            combined = np.maximum.reduceat(outputs, self._starts)
        else:
            combined = outputs[self.highest(self.task.window_strength(outputs, self.overlap))]
        if self.are_both_long.any():
            weaker = self._mean(outputs, self._weaker_half(outputs))
            combined[self.are_both_long] = weaker[self.are_both_long]
        return combined

    def evidence(self, outputs: np.ndarray, combined: np.ndarray) -> list[str]:
        """For each row, the part that decided: the best, or that nearest to a `combined` mean."""
        is_mean = (self.rule == "mean") | self.are_both_long[self.owners]
        nearness = -np.abs(outputs - combined[self.owners]).sum(axis=1)
        scores = np.where(is_mean, nearness, self.task.window_strength(outputs, self.overlap))
        return [self.parts[at] for at in self.highest(scores)]

    def _weaker_half(self, outputs: np.ndarray) -> np.ndarray:
        """(windows,) bool: the half of each row's windows in which the two texts agree least."""
        agreement = self.task.window_agreement(outputs)
        middle = np.lexsort((agreement, self.owners))[self._starts + (self.counts - 1) // 2]
        return ~(agreement > agreement[middle][self.owners])  # NaN is kept, and so is noticed.

    def _mean(self, outputs: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """(rows, outputs): the mean over each row's `counted` windows."""
        sums = np.add.reduceat(outputs * counted[:, None], self._starts)
        return (sums / np.bincount(self.owners, counted)[:, None]).astype(outputs.dtype)

    @property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts) - self.counts
