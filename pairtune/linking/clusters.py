"""`Clusters`: groups of duplicates, made so that one wrong link cannot join two groups."""

from collections import defaultdict
from itertools import product

import numpy as np

from pairtune.linking.labelled import LabelledPairs
from pairtune.linking.scores import Scores
from pairtune.utils.console import Progress
from pairtune.utils.log import quiet

Link = tuple[int, int]
_WITNESSES = 3
"""The members that stand for a cluster when a merge is tried."""


class Clusters:
    """From the best link down, two clusters merge if most pairs between their witnesses match.

    Records that the user marked as the same always share a cluster, and different ones never do.
    Nor do look-alikes, unless the user joins them.
    """

    def __init__(self, scores: Scores, labelled: LabelledPairs) -> None:
        self.scores, self.threshold = scores.obeying(labelled), scores.threshold
        self._home = list(range(len(scores.tables.left)))
        self._members: dict[int, list[int]] = {}
        self._apart: dict[int, set[int]] = defaultdict(set)
        self._named: set[int] = set()
        self._obey(labelled)
        self._merge_along_links()
        self.home = np.array(self._home, np.int64)
        """For each record, a number that its whole cluster shares."""
        linked = self.are_linked(self.scores.pairs) & (self.scores.values >= self.threshold)
        self.pairs, self.values = self.scores.pairs[linked], self.scores.values[linked]
        """The links within clusters, and their scores."""

    def are_linked(self, pairs: np.ndarray) -> np.ndarray:
        """Whether each of these pairs of records shares a cluster."""
        return self.home[pairs[:, 0]] == self.home[pairs[:, 1]]

    def is_alone(self) -> np.ndarray:
        """Whether each record is its cluster's only one."""
        return np.bincount(self.home, minlength=len(self.home))[self.home] == 1

    def record_scores(self) -> np.ndarray:
        """For each record, its best link in its cluster; for one alone, its best candidate."""
        alone = self.is_alone()
        best = np.zeros(len(self.home))
        inside = self.are_linked(self.scores.pairs)
        for records in self.scores.pairs.T:
            counted = inside | alone[records]
            np.maximum.at(best, records[counted], self.scores.values[counted])
        # Only a true cluster id puts a record in a cluster to which it has no link.
        return np.where(~alone & (best < self.threshold), self.scores.certain, best)

    def _obey(self, labelled: LabelledPairs) -> None:
        """Start from the clusters that the answers make."""
        for a, b in np.vstack([labelled.pairs[~labelled.is_match], self.scores.apart]).tolist():
            self._apart[a].add(b)
            self._apart[b].add(a)
        same = labelled.pairs[labelled.is_match].tolist()
        if labelled.entities is not None:
            first: dict[int, int] = {}
            for record in np.flatnonzero(labelled.entities >= 0).tolist():
                same.append((first.setdefault(labelled.entities[record], record), record))
                self._named.add(record)
        for a, b in same:
            if self._home[a] != self._home[b]:
                self._merge(self._home[a], self._home[b])

    def _merge_along_links(self) -> None:
        """Try a merge for each link that reaches the threshold, from the best."""
        scores = self.scores
        passed = np.flatnonzero(scores.values >= self.threshold)
        links = scores.pairs[passed[np.argsort(-scores.values[passed], kind="stable")]].tolist()
        matching: dict[Link, bool] = {}
        with Progress("Clustering", len(links), unit="link") as progress:
            while links:
                trials, waiting = self._next_trials(links)
                new = [pair for pairs in trials.values() for pair in pairs if pair not in matching]
                with quiet():
                    values = scores.of(np.array(new, np.int64).reshape(-1, 2))
                matching.update(zip(new, (values >= self.threshold).tolist(), strict=True))
                for (a, b), pairs in trials.items():
                    if 2 * sum(matching[pair] for pair in pairs) > len(pairs):
                        self._merge(a, b)
                progress.advance(len(links) - len(waiting))
                links = waiting

    def _next_trials(self, links: list[Link]) -> tuple[dict[Link, list[Link]], list[Link]]:
        """The merges to try now, each with its pairs of witnesses, and the links that must wait.

        A cluster takes part in one merge a round, so that a round's pairs are scored together.
        """
        trials: dict[Link, list[Link]] = {}
        busy: set[int] = set()
        waiting = []
        for link in links:
            a, b = sorted((self._home[link[0]], self._home[link[1]]))
            if a == b or (a, b) in trials or self._must_stay_apart(a, b):
                continue
            if a in busy or b in busy:
                waiting.append(link)
                continue
            between = product(self._witnesses(a), self._witnesses(b))
            trials[a, b] = [(min(pair), max(pair)) for pair in between]
            busy.update((a, b))
        return trials, waiting

    def _must_stay_apart(self, a: int, b: int) -> bool:
        return b in self._apart.get(a, ()) or (a in self._named and b in self._named)

    def _witnesses(self, cluster: int) -> list[int]:
        members = self._members.get(cluster, [cluster])
        if len(members) <= _WITNESSES:
            return members
        return [
            members[step * (len(members) - 1) // (_WITNESSES - 1)] for step in range(_WITNESSES)
        ]

    def _merge(self, a: int, b: int) -> None:
        if len(self._members.get(a, ())) < len(self._members.get(b, ())):
            a, b = b, a
        joining = self._members.pop(b, [b])
        self._members.setdefault(a, [a]).extend(joining)
        for record in joining:
            self._home[record] = a
        for other in self._apart.pop(b, ()):
            self._apart[other].add(a)
            self._apart[other].discard(b)
            self._apart[a].add(other)
        if b in self._named:
            self._named.add(a)
