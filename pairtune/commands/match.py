"""`pairtune match`: the records of two tables that are the same thing."""

from os import PathLike, fspath
from typing import Any

import numpy as np

from pairtune.data.read.records import Records
from pairtune.linking.judge import Judge, Linking
from pairtune.linking.known import known_pairs, measure
from pairtune.linking.matching import one_to_one, threshold_for
from pairtune.linking.result import Linked
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import settings

_MOST_PAIRS = 20_000_000


@settings
class Settings(Linking):
    """Find the records of two tables that match."""

    table_a: str | None = None
    """The records to find partners for."""
    table_b: str | None = None
    """The records among which to look."""
    one_to_one: bool = False
    """Give each record one partner at most."""


def match(
    checkpoint: str | PathLike[str],
    table_a: Any = None,
    table_b: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> Linked:
    """A row for each match: `id_a`, `id_b`, `score` and the texts. A table may be a DataFrame."""
    output = None if output is None else fspath(output)
    options = Settings(checkpoint=fspath(checkpoint), output=output, **settings)
    if table_a is None or table_b is None:
        raise PairtuneError(
            "Name both tables, with --table_a and --table_b. For one, use `dedupe`."
        )
    path, judge = options.destination(table_a, table_b), Judge(options)
    left, right = _Side(judge.read(table_a, "text_a")), _Side(judge.read(table_b, "text_b"))
    candidates = judge.candidates(left.texts, right.texts)
    scores = judge.scores(left.texts, right.texts, candidates)

    # Records with the same text share its scores.
    pairs, which = _spread(candidates, left, right)
    if options.one_to_one:
        kept = one_to_one(pairs, scores[which])
        pairs, which = pairs[kept], which[kept]
    known, used = known_pairs(judge, left.places, right.places), np.unique(which)
    threshold = threshold_for(judge, known, candidates[used], scores[used])
    passed = np.flatnonzero(scores[which] >= threshold)
    passed = passed[np.lexsort((-scores[which[passed]], pairs[passed, 0]))]

    rows = [
        [left.ids[a], right.ids[b], scores[at], left.texts[i], right.texts[j]]
        for (a, b), at in zip(pairs[passed].tolist(), which[passed], strict=True)
        for i, j in [candidates[at]]
    ]
    offered, linked = (
        {*map(tuple, candidates[at].tolist())} for at in (slice(None), which[passed])
    )
    matched = len({row[0] for row in rows})
    return Linked(
        ["id_a", "id_b", "score", "text_a", "text_b"],
        [[*row[:2], float(row[2]), *row[3:]] for row in rows],
        path,
        f"Matches: {len(rows):,} of {len(candidates):,} candidates, at the threshold "
        f"{threshold:.4g}. Of the {len(left.ids):,} records of table A, {matched:,} have one.",
        threshold=threshold,
        scored_pairs=judge.calls,
        labelled=measure(known, offered.__contains__, linked.__contains__),
    )


class _Side:
    """A table's distinct texts, and the records that have each. An empty one matches nothing."""

    def __init__(self, records: Records) -> None:
        if "" in records.by_id:
            raise PairtuneError(
                f"{records.source}, {records.unit} {records.lines[records.ids.index('')]}: the id "
                "is empty. Fill it in, or remove the column of ids."
            )
        holders: dict[str, list[int]] = {}
        for at, text in enumerate(records.by_id.values()):
            if text:
                holders.setdefault(text, []).append(at)
        self.ids, self.texts, self.holders = list(records.by_id), list(holders), [*holders.values()]
        self.places = {text: at for at, text in enumerate(self.texts)}


def _spread(candidates: np.ndarray, left: _Side, right: _Side) -> tuple[np.ndarray, np.ndarray]:
    """The pairs of records, and the candidate that each comes from."""
    groups = [(left.holders[a], right.holders[b]) for a, b in candidates.tolist()]
    sizes = np.array([len(first) * len(second) for first, second in groups], np.int64)
    if sizes.sum() - len(sizes) > _MOST_PAIRS:
        raise PairtuneError(
            f"So many records have the same text that they make {sizes.sum():,} pairs, and the "
            f"limit is {_MOST_PAIRS:,}. Run `dedupe` first, or read more columns."
        )
    records = ((a, b) for first, second in groups for a in first for b in second)
    pairs = np.fromiter(records, np.dtype((np.int64, 2)), sizes.sum())
    return pairs, np.repeat(np.arange(len(groups)), sizes)
