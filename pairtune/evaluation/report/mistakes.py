"""The rows that a model gets most wrong."""

from typing import NamedTuple

import numpy as np

from pairtune.evaluation.scored import Scored
from pairtune.utils.wording import excerpt

_MOST = 200
_MOST_CHARACTERS = 1000


class Mistake(NamedTuple):
    line: int
    texts: list[tuple[str, str]]
    """Each text, after a word on what it is."""
    facts: list[tuple[str, str]]


class Mistakes(NamedTuple):
    title: str
    caption: str
    rows: list[Mistake]


def worst_mistakes(split: Scored) -> Mistakes:
    if split.task.name == "ranking":
        return _ranking(split)
    return _regression(split) if split.task.name == "regression" else _classification(split)


def _top(rows: np.ndarray, badness: np.ndarray) -> list[int]:
    return rows[np.argsort(-badness[rows], kind="stable")[:_MOST]].tolist()


def _shown(total: int, what: str) -> str:
    return f"{what}: {total:,}." + (f" The worst {_MOST} are listed." if total > _MOST else "")


def _mistake(split: Scored, row: int, *facts: tuple[str, str]) -> Mistake:
    pairs = split.pairs
    texts = (
        [("A", pairs.text_a[row]), ("B", pairs.text_b[row])]
        if pairs.text_b
        else [("", pairs.text_a[row])]
    )
    return Mistake(
        int(pairs.lines[row]),
        [(name, excerpt(text, _MOST_CHARACTERS)) for name, text in texts],
        [(name, excerpt(text, 60)) for name, text in facts],
    )


def _classification(split: Scored) -> Mistakes:
    wrong, labels = np.flatnonzero(split.truth != split.guess), split.task.labels
    confidence = split.task.probabilities(split.outputs).max(axis=1)
    rows = [
        _mistake(
            split,
            row,
            ("label", labels[split.truth[row]]),
            ("predicted", labels[split.guess[row]]),
            ("confidence", f"{confidence[row]:.3f}"),
        )
        for row in _top(wrong, confidence)
    ]
    caption = _shown(len(wrong), f"Rows of {split.name} that the model gets wrong")
    hint = " Where a model is sure and disagrees, check the label too." if rows else ""
    return Mistakes("Most confident mistakes", caption + hint, rows)


def _regression(split: Scored) -> Mistakes:
    errors = split.guess - split.truth
    rows = [
        _mistake(
            split,
            row,
            ("label", f"{split.truth[row]:g}"),
            ("predicted", f"{split.guess[row]:.4g}"),
            ("error", f"{errors[row]:+.4g}"),
        )
        for row in _top(np.arange(len(errors)), np.abs(errors))
    ]
    caption = f"The rows of {split.name} whose prediction is furthest from their label."
    return Mistakes("Largest mistakes", caption, rows)


def _ranking(split: Scored) -> Mistakes:
    groups, scores, right = split.pairs.groups, split.guess, split.truth > 0

    def highest(among: np.ndarray) -> np.ndarray:
        """Each query's top row, from `among` if it has any there."""
        order = np.lexsort((-scores, ~among, groups))
        return order[np.unique(groups[order], return_index=True)[1]]

    answer, rival = highest(right), highest(~right)
    lead = scores[rival] - scores[answer]
    failed = np.flatnonzero(right[answer] & ~right[rival] & (lead >= 0))
    ranks = 1 + np.bincount(groups, ~right & (scores >= scores[answer][groups]))
    sizes, candidates = np.bincount(groups), split.pairs.text_b or split.pairs.text_a
    rows = []
    for query in _top(failed, lead):
        texts = [
            ("query", split.pairs.text_a[answer[query]]),
            ("first", candidates[rival[query]]),
            ("right", candidates[answer[query]]),
        ]
        rows.append(
            Mistake(
                int(split.pairs.lines[answer[query]]),
                [(name, excerpt(text, _MOST_CHARACTERS)) for name, text in texts],
                [("ranked", f"{ranks[query]:.0f} of {sizes[query]}")],
            )
        )
    caption = _shown(len(failed), f"Queries of {split.name} with a wrong answer put first")
    return Mistakes("Most confident mistakes", caption, rows)
