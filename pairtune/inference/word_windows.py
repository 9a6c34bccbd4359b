"""Reading a tagger's long rows in overlapping windows of whole words."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.sequences import Tokens
from pairtune.utils.ragged import Ragged


class _Span(NamedTuple):
    """Some of a row's words."""

    row: int
    start: int
    end: int


@dataclass(frozen=True, eq=False)
class WordWindows:
    """A tagger's rows, cut into windows that each fit. A row that fits is its own one window."""

    rows: Pairs
    spans: list[_Span]

    @staticmethod
    def of(pairs: Pairs, tokenize: Callable[[Pairs], Tokens], max_length: int) -> "WordWindows":
        """Each window has as many words as fit, and the next one starts in its middle."""
        sizes = [len(words) for words in pairs.word_lists()]
        pairs = replace(pairs, words=pairs.word_lists())
        spans: list[_Span] = []
        waiting = [_Span(row, 0, min(size, max_length)) for row, size in enumerate(sizes)]
        while waiting:
            tokens, later = tokenize(_pairs_of(pairs, waiting)), []
            assert tokens.words is not None
            for span, first_pieces in zip(waiting, tokens.words, strict=True):
                seen = np.flatnonzero(first_pieces >= 0)
                end = span.start + int(seen[-1]) + 1 if tokens.cut and len(seen) else span.end
                spans.append(span._replace(end=end))
                if end < sizes[span.row]:
                    start = span.start + max(1, (end - span.start) // 2)
                    later.append(_Span(span.row, start, min(sizes[span.row], start + max_length)))
            waiting = later
        return WordWindows(pairs, spans)

    @property
    def pairs(self) -> Pairs:
        """A row for each window."""
        return _pairs_of(self.rows, self.spans)

    @property
    def owners(self) -> np.ndarray:
        """The row that each window is from."""
        return np.array([span.row for span in self.spans])

    def combine(self, outputs: Ragged) -> Ragged:
        """Outputs for the words of each window -> for those of each row.

        A word takes the outputs of the window in which it is furthest from both ends.
        """
        sizes = [len(words) for words in self.rows.word_lists()]
        combined = Ragged(np.zeros((sum(sizes), outputs.values.shape[1]), np.float32), sizes)
        best_margin = np.full(sum(sizes), -1)
        for span, found in zip(self.spans, outputs, strict=True):
            places = np.arange(len(found))
            margin = np.minimum(places, places[::-1])
            words = combined.offsets[span.row] + span.start + places
            better = margin > best_margin[words]
            best_margin[words[better]] = margin[better]
            combined.values[words[better]] = found[better]
        return combined


def _pairs_of(pairs: Pairs, spans: list[_Span]) -> Pairs:
    """A row for each span, with only that span's words in its last text, and their tags."""
    rows = pairs.take([span.row for span in spans])

    def cut(lists: list[list[str]]) -> list[list[str]]:
        return [each[span.start : span.end] for each, span in zip(lists, spans, strict=True)]

    words = cut(rows.word_lists())
    texts = [" ".join(each) for each in words]
    rows = replace(rows, words=words, tags=rows.tags and cut(rows.tags))
    return replace(rows, text_a=texts) if pairs.text_b is None else replace(rows, text_b=texts)
