"""`pairtune dedupe`: a table's rows, each with its cluster of duplicates."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.inference.predictions import beside
from pairtune.linking.clusters import cluster
from pairtune.linking.judge import Judge, Linking
from pairtune.linking.known import known_pairs, measure
from pairtune.linking.result import Linked
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import settings


@settings
class Settings(Linking):
    """Group the duplicates in one table."""

    file: str | Path | None = None
    """The table, with a record in each row."""


def dedupe(
    checkpoint: str | PathLike[str],
    file: Any = None,
    output: str | PathLike[str] | None = None,
    **settings: Any,
) -> Linked:
    """Every row of `file`, a path or a DataFrame, with `cluster` and `keep` beside it.

    Clusters are numbered from 1, and the first row of each is the one to keep.
    """
    output = None if output is None else fspath(output)
    options = Settings(checkpoint=fspath(checkpoint), output=output, **settings)
    if file is None:
        raise PairtuneError("Name the table with --file.")
    path, judge = options.destination(file), Judge(options)
    records = judge.read(file, "text_a", keep_rows=True)
    # Sorted, so that the order of the rows changes no cluster.
    texts = sorted(set(records.texts) - {""})
    places = {text: at for at, text in enumerate(texts)}

    def score(pairs: np.ndarray) -> np.ndarray:
        """Duplicates have no order, so a pair that passes in one is also read in the other."""
        scores = judge.scores(texts, texts, pairs)
        if not judge.predictor.spec.symmetric:
            passed = scores >= judge.threshold
            scores[passed] = (scores[passed] + judge.scores(texts, texts, pairs[passed, ::-1])) / 2
        return scores

    pairs = np.unique(np.sort(judge.candidates(texts, texts), axis=1), axis=0)
    verdicts = {(a, b): each for (a, b), each in zip(pairs.tolist(), score(pairs), strict=True)}
    offered = set(verdicts)
    home = cluster(len(texts), verdicts, judge.threshold, score)

    numbers: dict[int, int] = {}
    for at, (row, text) in enumerate(zip(records.rows, records.texts, strict=True)):
        key = int(home[places[text]]) if text else -1 - at  # Empty rows are not duplicates.
        first = key not in numbers
        row += [numbers.setdefault(key, len(numbers) + 1), first]
    rows = len(records.rows)
    return Linked(
        [*records.names, *beside(records.names, ["cluster", "keep"])],
        records.rows,
        path,
        f"Duplicates: {rows - len(numbers):,} of {rows:,} rows, at the threshold "
        f"{judge.threshold:.4g}. Clusters: {len(numbers):,}.",
        clusters=len(numbers),
        threshold=judge.threshold,
        scored_pairs=judge.calls,
        labelled=measure(
            known_pairs(judge, places, places),
            lambda link: link[0] == link[1] or (min(link), max(link)) in offered,
            lambda link: home[link[0]] == home[link[1]],
        ),
    )
