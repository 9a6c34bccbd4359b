"""Negatives for data that has only matches: each text beside those that merely look like it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from pairtune.data.labels import known_positive, label_key, order_labels
from pairtune.data.pairs import Pairs, Splits, join
from pairtune.data.vocabulary import distinct_texts
from pairtune.retrieval.miner import Miner
from pairtune.retrieval.trigrams import TextIndex
from pairtune.utils.errors import PairtuneError

USUAL_NEGATIVES = 3
_FEWEST_MATCHES = 20
_OPPOSITES = {"1": "0", "yes": "no", "true": "false", "positive": "negative"}


def only_matches(splits: list[Pairs]) -> bool:
    """Whether every row is a pair whose label plainly says yes."""
    labels = order_labels(label for pairs in splits for label in pairs.labels)
    enough = sum(map(len, splits)) >= _FEWEST_MATCHES and all(pairs.text_b for pairs in splits)
    return enough and len(labels) == 1 and known_positive([*labels, "no"]) == labels[0]


def as_matches(pairs: Pairs) -> Pairs:
    """The same rows, each labelled as a match."""
    return replace(pairs, labels=["1"] * len(pairs))


def with_negatives(splits: Splits, count: int, corpus: Sequence[str] = ()) -> Splits:
    """Each split gains `count` negatives for each match, on the line of a match of that query.

    They come from `corpus`, the whole table that the second texts were looked up in. Without one,
    train's come from its own texts, so that none of dev's or test's is trained on.
    """
    named: dict[str, Any] = dict(splits.items())
    every = join(list(named.values()))
    yes, no = two_labels(every)
    miner = Miner(every, {yes})
    train_texts = (splits.train and splits.train.text_b) or []
    matches = 0
    for name, pairs in splits.items():
        # The rows that are matches, for each query.
        queries: dict[int, list[int]] = defaultdict(list)
        for row, (query, label) in enumerate(zip(pairs.groups.tolist(), pairs.labels, strict=True)):
            if label == yes:
                queries[query].append(row)
                matches += 1
        firsts = [rows[0] for rows in queries.values()]
        wanted = [count * len(rows) for rows in queries.values()]
        pool = distinct_texts(chain(corpus, pairs.text_b or [], train_texts))
        texts = [pairs.text_a[row] for row in firsts]

        if not (texts and pool):
            continue
        index = TextIndex.of_trigrams(texts, pool)

        rows: list[int] = []
        mined: list[str] = []
        for first, found in zip(firsts, miner.mine(index, texts, pool, wanted), strict=True):
            rows += [first] * len(found)
            mined += found
        if mined:
            negatives = replace(pairs.take(rows), text_b=mined, labels=[no] * len(rows))
            named[name] = replace(join([pairs, negatives]), row_keys=None)

    added = sum(map(len, named.values())) - len(every)
    note = (
        f"Added {added:,} negatives for {matches:,} matches, labelled {no!r}: {count} for each "
        "match, where there are that many texts. They look like the query, and are not known to "
        "match it. To change that: --mine_negatives"
    )
    return replace(splits, notes=[*splits.notes, note], **named)


def two_labels(every: Pairs) -> tuple[str, str]:
    """The positive label and the negative one, which is made up if no row has it."""
    labels = order_labels(every.labels)
    if every.text_b is not None and len(labels) == 1:
        labels += (_OPPOSITES.get(label_key(labels[0]), f"not_{labels[0]}"),)
    yes = known_positive(labels)
    if every.text_b is None or not yes:
        raise PairtuneError(
            "--mine_negatives needs pairs that are all matches, or are labelled 1 and 0 or yes "
            f"and no, and {every.source} has neither. Relabel it, or leave the flag out."
        )
    return yes, next(label for label in labels if label != yes)
