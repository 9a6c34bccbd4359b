"""Candidates for ranking that come with the score that a search gave each."""

import re

from pairtune.data.columns import Columns
from pairtune.data.labels import GUESSED

_SEARCH_SCORE = re.compile(r"bm25(score)?|(retrieval|retriever|search|firststage|es)score")


def give_score(columns: Columns, ranking: bool) -> None:
    """Give the role "score" its column. A plain `score` is that only if `ranking` is settled."""
    wanted = columns.options.score_column
    if wanted == "none" or not columns.request.needs_labels:
        return
    if wanted:
        found = columns.find(wanted, "--score_column")
        if not found:
            raise columns.no_such_column(wanted, "--score_column")
        columns.give("score", found[:1], "flag")
        return
    if not (ranking or _has_lists(columns)):
        return
    for at in columns.candidates():
        key = columns.keys[at]
        is_named = _SEARCH_SCORE.fullmatch(key) or (ranking and key == "score")
        if is_named and columns.holds[at].numeric:
            columns.notes.append(
                f"{columns.listed([at])} is read as your search's score, to compare the model "
                "with. To change that: --score_column"
            )
            columns.give("score", [at], "name")
            return


def _has_lists(columns: Columns) -> bool:
    """Whether the first texts repeat, in a table whose task is still open."""
    is_open = columns.request.kind == GUESSED and not columns.known.text_a
    first = columns.holds[columns.roles["text_a"][0]]
    return is_open and bool(columns.roles["text_b"]) and first.repeats
