"""Span tags such as B-LOC, and which of several columns of tags is the one to learn."""

import re
from collections.abc import Mapping, Sequence

SPAN_TAG = re.compile(r"O|[BIESLUM]([-_].+)?", re.IGNORECASE)


def fit_span_tags(tags: Sequence[str]) -> bool:
    """Whether nearly all are span tags, be they all O."""
    return bool(tags) and sum(map(bool, map(SPAN_TAG.fullmatch, tags))) >= 0.95 * len(tags)


def are_span_tags(tags: Sequence[str]) -> bool:
    """Whether they are span tags beyond doubt: sizes such as S, M and L would fit too."""
    distinct = set(tags)
    has_spans = any(tag[1:2] in ("-", "_") for tag in distinct) or {"B", "I"} <= distinct
    return has_spans and fit_span_tags(tags)


def inner_layers(layers: Mapping[int, Sequence[str]]) -> set[int]:
    """The columns of span tags that mark fewer words than another, with the same kinds of span.

    Such a column holds the names that are nested in the other's, or no name at all.
    """
    spans = {at: [tag[2:] for tag in tags if tag.upper() != "O"] for at, tags in layers.items()}
    return {
        at
        for at, own in spans.items()
        for other in spans.values()
        if len(own) < len(other) and (not own or set(own) & set(other))
    }
