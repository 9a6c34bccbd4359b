"""Grouping duplicates, so that one wrong link cannot join two groups."""

from collections.abc import Callable
from itertools import product

import numpy as np

from pairtune.linking.known import Link
from pairtune.utils.console import Progress
from pairtune.utils.log import quiet

_WITNESSES = 3


def cluster(
    count: int,
    verdicts: dict[Link, float],
    threshold: float,
    score: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """A number for each text. `verdicts` has the candidates' scores, the lower place first.

    From the best link down, two clusters merge if most pairs between them match. Each is stood
    for by a few members, and `score` is asked about those pairs that were no candidates.
    """
    members = {at: [at] for at in range(count)}
    home = np.arange(count)
    links = sorted((e for e in verdicts if verdicts[e] >= threshold), key=lambda e: -verdicts[e])
    with Progress("Clustering", len(links), unit="link") as progress:
        while links:
            # A cluster takes part in one merge a round, so that a round's pairs are one batch.
            trials: dict[Link, list[Link]] = {}
            busy, waiting = set[int](), []
            for link in links:
                a, b = sorted(home[list(link)].tolist())
                if a == b or (a, b) in trials:
                    continue
                if a in busy or b in busy:
                    waiting.append(link)
                    continue
                between = product(_witnesses(members[a]), _witnesses(members[b]))
                trials[a, b] = [(min(pair), max(pair)) for pair in between]
                busy |= {a, b}
            if new := [pair for pairs in trials.values() for pair in pairs if pair not in verdicts]:
                with quiet():
                    verdicts.update(zip(new, score(np.array(new)).tolist(), strict=True))
            for (a, b), pairs in trials.items():
                if 2 * sum(verdicts[pair] >= threshold for pair in pairs) > len(pairs):
                    home[members[b]] = a
                    members[a] += members.pop(b)
            progress.advance(len(links) - len(waiting))
            links = waiting
    return home


def _witnesses(members: list[int]) -> list[int]:
    places = np.linspace(0, len(members) - 1, min(_WITNESSES, len(members)))
    return [members[round(at)] for at in places]
