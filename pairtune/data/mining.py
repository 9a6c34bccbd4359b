"""Negatives for data that has only matches: each text beside those that merely look like it."""

from dataclasses import replace
from typing import Any

import numpy as np

from pairtune.data.labels import known_positive, label_key, order_labels
from pairtune.data.nearest import Trigrams, best_of_each, in_blocks
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.utils.errors import PairtuneError

USUAL_NEGATIVES = 3
_FEWEST_MATCHES = 20
_SPARE = 5
"""Further neighbours that are looked at, since the nearest may be known matches."""
_OPPOSITES = {"1": "0", "yes": "no", "true": "false", "positive": "negative"}


def only_matches(splits: list[Pairs]) -> bool:
    """Whether every row is a pair whose label plainly says yes."""
    labels = order_labels(label for pairs in splits for label in pairs.labels)
    enough = sum(map(len, splits)) >= _FEWEST_MATCHES and all(p.text_b for p in splits)
    return enough and len(labels) == 1 and known_positive([*labels, "no"]) == labels[0]


def as_matches(pairs: Pairs) -> Pairs:
    return replace(pairs, labels=["1"] * len(pairs))


def with_negatives(splits: Splits, count: int) -> Splits:
    """Each split gains up to `count` negatives for each match, on the line of that match.

    Train's come from its own texts, so that none of dev's or test's is trained on.
    """
    from scipy.sparse import coo_array, csgraph

    named: dict[str, Any] = dict(splits.items())
    every = join(list(named.values()))
    yes, no = _labels(every)
    texts = {text: at for at, text in enumerate({*every.text_a, *(every.text_b or [])})}
    ends = np.array([[texts[text] for text in side or []] for side in (every.text_a, every.text_b)])
    links = ends[:, [label == yes for label in every.labels]]
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(texts),) * 2)
    family = csgraph.connected_components(graph, directed=False)[1]
    known = {frozenset(both) for both in zip(every.text_a, every.text_b or [], strict=True)}

    for name, pairs in named.items():
        firsts = {pairs.text_a[row]: row for row in range(len(pairs)) if pairs.labels[row] == yes}
        queries, theirs = list(firsts), named.get("train", pairs).text_b or []
        pool = list(dict.fromkeys([*(pairs.text_b or []), *theirs]))
        index, mined = Trigrams(queries or pool, pool), []
        for block in in_blocks(len(queries)):
            new = [
                (a, b)
                for a, b in zip(*index.nearest(block, count + _SPARE), strict=True)
                if family[texts[queries[a]]] != family[texts[pool[b]]]
                and frozenset((queries[a], pool[b])) not in known
            ]
            asked = np.array([a for a, _ in new], np.int64)
            for a, b in (new[at] for at in best_of_each(asked, np.zeros(len(new)), count)):
                mined.append((firsts[queries[a]], pool[b]))
                known.add(frozenset((queries[a], pool[b])))
        if mined:
            rows, text_b = map(list, zip(*mined, strict=True))
            negatives = replace(pairs.take(rows), text_b=text_b, labels=[no] * len(rows))
            named[name] = replace(join([pairs, negatives]), row_keys=None)
    added = sum(map(len, named.values())) - len(every)
    said = (
        f"Added {added:,} negatives, labelled {no!r}: for each match, up to {count} texts that are "
        "spelled most like it and are not known to match it. To change that: --mine_negatives"
    )
    return replace(splits, notes=[*splits.notes, said], **named)


def _labels(every: Pairs) -> tuple[str, str]:
    """The positive and the negative one."""
    labels = order_labels(every.labels)
    if every.text_b is not None and len(labels) == 1:
        labels += (_OPPOSITES.get(label_key(labels[0]), f"not_{labels[0]}"),)
    if every.text_b is None or not (yes := known_positive(labels)):
        raise PairtuneError(
            "--mine_negatives needs pairs that are all matches, or are labelled 1 and 0 or yes "
            f"and no, and {every.source} has neither. Relabel it, or leave the flag out."
        )
    return yes, labels[labels[0] == yes]
