"""Labelled spans of characters, and the words and word labels that they become."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pairtune.data.table import cell_text
from pairtune.data.words import WORD

_MARK = re.compile(r"\S")

Bounds = tuple[int, int]
"""Where a word starts in its text, and where it ends."""


class Span(NamedTuple):
    """A labelled part of a text."""

    start: int
    end: int
    label: str
    text: str | None = None
    """The marked characters, if the tool stores them."""

    def fits(self, text: str) -> bool:
        """Whether it could have been marked in this text."""
        if self.text is not None:
            return text[self.start : self.end].strip() == self.text.strip()
        cuts = {edge for word in word_bounds(text) for edge in word}
        return self.start in cuts and self.end in cuts


def as_span(value: Any) -> Span | None:
    """A span from [start, end, label], or from an object with such keys; None for anything else."""
    if isinstance(value, dict):
        start = value.get("start", value.get("start_offset"))
        end = value.get("end", value.get("end_offset"))
        label = value.get("label") or next(iter(value.get("labels") or ()), None)
        value = (start, end, label, value.get("text"))
    elif not isinstance(value, list | tuple) or len(value) != 3:
        return None
    start, end, label, *text = value
    if isinstance(start, int) and isinstance(end, int) and isinstance(label, str):
        return Span(start, end, cell_text(label), *text)
    return None


def as_spans(value: Any) -> list[Span] | None:
    """The spans in a list of them; None if the value is anything else, or is empty."""
    if not isinstance(value, list) or not value:
        return None
    spans = [span for item in value if (span := as_span(item))]
    return spans if len(spans) == len(value) else None


def word_bounds(text: str) -> list[Bounds]:
    """A text's words, and each mark between them. Spans play no part, as new texts have none."""
    words = [word.span() for word in WORD.finditer(text)]
    gaps = zip([0, *(end for _, end in words)], [*(at for at, _ in words), len(text)], strict=True)
    marks = [mark.span() for start, end in gaps for mark in _MARK.finditer(text, start, end)]
    return sorted(words + marks)


def word_tags(words: Sequence[Bounds], spans: Sequence[Span]) -> list[str]:
    """B-X and I-X for the words that a span touches, and O for the rest.

    A word has one tag, so of two spans that share a word the longer is kept.
    """
    tags = ["O"] * len(words)
    for span in sorted(spans, key=lambda span: span.start - span.end):
        inside = [
            at for at, (start, end) in enumerate(words) if start < span.end and span.start < end
        ]
        if all(tags[at] == "O" for at in inside):
            for at in inside:
                tags[at] = f"{'B' if at == inside[0] else 'I'}-{'_'.join(span.label.split())}"
    return tags
