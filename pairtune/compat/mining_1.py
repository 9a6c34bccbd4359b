"""Negatives as the runs of format 1 mined them. Nothing here may change a row or its place."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pairtune.data.pairs import Splits, join
from pairtune.retrieval.matches import two_labels

_FEATURES = 2**20
_MOST_CHARACTERS = 1000
_POSTINGS = 20_000
_FEWEST_TRIGRAMS = 3
_SHORTLIST = 4
_SPARE_NEIGHBOURS = 5


def with_negatives(splits: Splits, count: int) -> Splits:
    """Each split gains up to `count` negatives for each query, from its `count` + 5 nearest."""
    from scipy.sparse import coo_array, csgraph

    named: dict[str, Any] = dict(splits.items())
    every = join(list(named.values()))
    yes, no = two_labels(every)
    rows = list(zip(every.text_a, every.text_b or [], every.labels, strict=True))
    numbers = {text: at for at, text in enumerate({*every.text_a, *(every.text_b or [])})}
    links = np.array([(numbers[a], numbers[b]) for a, b, label in rows if label == yes], np.int64)
    ends = tuple(links.reshape(-1, 2).T)
    graph = coo_array((np.ones(len(links)), ends), shape=(len(numbers), len(numbers)))
    family = csgraph.connected_components(graph, directed=False)[1]
    listed = {frozenset((a, b)) for a, b, _ in rows}

    for name, pairs in named.items():
        row_of = {pairs.text_a[row]: row for row in range(len(pairs)) if pairs.labels[row] == yes}
        queries, train_texts = list(row_of), named.get("train", pairs).text_b or []
        pool = list(dict.fromkeys([*(pairs.text_b or []), *train_texts]))
        mined: list[tuple[str, str]] = []
        for at, (query, nearest) in enumerate(_neighbours(queries, pool, count)):
            allowed = [
                text
                for text in nearest
                if family[numbers[query]] != family[numbers[text]]
                and frozenset((query, text)) not in listed
            ]
            mined += [(query, text) for text in allowed[:count]]
            if (at + 1) % 2000 == 0:  # The mirror of a mined pair was barred only from here on.
                listed.update(map(frozenset, mined))
        listed.update(map(frozenset, mined))
        if mined:
            negatives = pairs.take([row_of[query] for query, _ in mined])
            texts = [text for _, text in mined]
            negatives = replace(negatives, text_b=texts, labels=[no] * len(mined))
            named[name] = replace(join([pairs, negatives]), row_keys=None)
    return replace(splits, **named)


def _neighbours(queries: list[str], pool: list[str], count: int) -> Iterator[tuple[str, list[str]]]:
    """Each query, with its nearest texts by the cosine of TF-IDF vectors over trigrams."""
    from sklearn.preprocessing import normalize

    if not queries:
        return
    asked, offered = _trigram_counts(queries), _trigram_counts(pool)
    postings = np.bincount(offered.indices, minlength=_FEATURES)
    holders = postings + np.bincount(asked.indices, minlength=_FEATURES)
    rarity = (np.log((1 + len(queries) + len(pool)) / (1 + holders)) + 1).astype(np.float32)
    for side in (asked, offered):
        side.data = (1 + np.log(side.data)) * rarity[side.indices]
        normalize(side, copy=False)
    index, wanted = offered.T.tocsr(), count + _SPARE_NEIGHBOURS
    for row, query in enumerate(queries):
        rare = asked[row].copy()
        costs = postings[rare.indices]
        order = np.argsort(costs, kind="stable")
        too_common = costs[order].cumsum() > _POSTINGS
        rare.data[order[too_common & ((costs[order] > 1).cumsum() > _FEWEST_TRIGRAMS)]] = 0
        rare.eliminate_zeros()
        overlaps = rare @ index
        shortlist = overlaps.indices[_largest(overlaps.data, _SHORTLIST * wanted)]
        products = asked[np.full(len(shortlist), row)].multiply(offered[shortlist])
        cosines = np.asarray(products.sum(axis=1)).ravel()
        yield query, [pool[at] for at in shortlist[np.argsort(-cosines, kind="stable")[:wanted]]]


@dataclass(order=True)
class _Entry:
    """A value in a heap. Its place takes no part in comparisons."""

    value: float
    place: int = field(compare=False)


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    """The places of the `count` largest values, in rising order. A heap decides among ties."""
    if len(values) <= count:
        return np.arange(len(values))
    largest = np.flatnonzero(values >= np.partition(values, -count)[-count])
    if len(largest) == count:
        return largest
    heap = [_Entry(-1.0, -1) for _ in range(count)]
    for place, value in enumerate(values.tolist()):
        if value > heap[0].value:
            heapq.heappop(heap)
            heapq.heappush(heap, _Entry(value, place))
    return np.sort([entry.place for entry in heap])


def _trigram_counts(texts: Sequence[str]) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(
        analyzer="char_wb",
        ngram_range=(3, 3),
        strip_accents="unicode",
        n_features=_FEATURES,
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
    return hasher.transform(text[:_MOST_CHARACTERS] for text in texts)
