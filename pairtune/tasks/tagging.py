"""Tagging: one class for each word of a row's last text.

A tagger's outputs are `Ragged`: for each row, (words, tags).
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from pairtune.data.labels import PER_WORD
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import UNCALIBRATED, Calibration
from pairtune.tasks.classification import CrossEntropyTask
from pairtune.tasks.head import Head, log_softmax
from pairtune.tasks.metrics import Tally
from pairtune.tasks.spans import are_span_tags, compare_spans
from pairtune.tasks.targets import listed, named_positive
from pairtune.utils.errors import PairtuneError
from pairtune.utils.ragged import Ragged

_FEWEST_WORDS_TO_REFUSE = 20
"""Beyond this many words, a file whose tags are mostly unknown has the wrong column."""


@dataclass(frozen=True)
class Tagging(CrossEntropyTask):
    """Each word has a tag. The first is the commonest, and is given to words that are cut off."""

    name = "tagging"
    kind = PER_WORD
    metric_names = ("f1", "accuracy", "mcc", "loss")
    epoch_metrics = ("f1", "accuracy")
    skill = "words"

    @classmethod
    def of(cls, pairs: Pairs, positive: str | None = None) -> Self:
        counts = Counter(chain.from_iterable(_tags(pairs)))
        spellings: dict[str, str] = {}
        for tag, _ in counts.most_common():
            spellings.setdefault(tag.casefold(), tag)
        tags = tuple(spellings.values())
        if not 2 <= len(tags) <= MAX_CLASSES:
            raise PairtuneError(
                f"{pairs.source} has the tags {listed(tags, 3)}, but training needs from 2 to "
                f"{MAX_CLASSES:,} different ones. Pass --label_column if this is the wrong column."
            )
        rarer = tags[1] if len(tags) == 2 and not are_span_tags(tags) else None
        return cls((tags[0], *sorted(tags[1:])), named_positive(tags, positive) or rarer)

    def announce(self, train: Pairs) -> Iterator[str]:
        if self.has_spans:
            counted = "spans"
        elif self.positive:
            counted = listed([self.positive])
        else:
            counted = "all tags, averaged"
        tags = f"{len(self.labels):,} tags: {listed(self.labels)}"
        yield f"Task: tagging, with {tags}. f1 is of {counted}."

    @cached_property
    def has_spans(self) -> bool:
        """Whether the tags mark spans, as B-PER and I-PER do."""
        return are_span_tags(self.labels)

    @cached_property
    def head(self) -> Head:
        meaning = "one logit for each label on each token; a word's label is on its first piece"
        return Head(
            self.labels, meaning, "softmax", pipeline="token-classification", per_token=True
        )

    def numbered_tags(self, pairs: Pairs) -> tuple[Ragged, list[str]]:
        """Each word's tag as a place in a list, and that list: our tags, then any unknown ones."""
        rows, names = _tags(pairs), list(self.labels)
        places = {tag.casefold(): at for at, tag in enumerate(names)}
        found = list(chain.from_iterable(rows))
        numbers = {}
        for tag in dict.fromkeys(found):
            if tag.casefold() not in places:
                places[tag.casefold()] = len(names)
                names.append(tag)
            numbers[tag] = places[tag.casefold()]
        truth = np.fromiter(map(numbers.__getitem__, found), np.int64, len(found))
        if len(truth) > _FEWEST_WORDS_TO_REFUSE and (truth >= self.outputs).mean() > 0.5:
            raise PairtuneError(
                f"{pairs.source} has the tags {listed(names[self.outputs :], 5)}, but the model "
                f"has {listed(self.labels, 5)}. Use those, or pass --label_column."
            )
        return Ragged(truth, list(map(len, rows))), names

    def targets(self, pairs: Pairs) -> np.ndarray:
        """(words,): the number of each word's tag, with the rows laid end to end."""
        return self.numbered_tags(pairs)[0].values

    def predictions(self, outputs: Any, calibration: Calibration = UNCALIBRATED) -> list:
        return [[self.labels[at] for at in row.argmax(axis=1).tolist()] for row in outputs]

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        truth, names = self.numbered_tags(pairs)
        logits = np.asarray(outputs)
        guess = logits.argmax(axis=1)
        blocks = metrics.deal(len(pairs), most_blocks)[truth.owners]

        # A tag that the model lacks has no loss. It reads the added column, and is left out.
        logs = np.pad(log_softmax(logits), [(0, 0), (0, 1)], constant_values=np.nan)
        losses = -logs[np.arange(len(guess)), truth.values.clip(max=self.outputs)]
        loss = metrics.means(blocks, loss=losses)
        words = metrics.agreement(blocks, truth.values, guess, len(names), self.positive_index)
        if not self.has_spans:
            return [words.only("f1", "accuracy", "mcc"), loss]

        counts = [
            np.bincount(blocks[spans.first], minlength=len(words.sums))
            for spans in compare_spans(names, truth.values, guess, truth.owners)
        ]
        hit_and_miss = np.array([[1.0, 1, 1], [0, 1, 1]])
        span_f1 = Tally(np.stack(counts, axis=1).astype(float), _span_f1, hit_and_miss)
        return [words.only("accuracy", "mcc"), loss, span_f1]


def _tags(pairs: Pairs) -> list[list[str]]:
    if pairs.tags is None:
        raise PairtuneError(
            f"{pairs.source} has no tag for each word. Give a CoNLL file, or a table with a list "
            "of words and an equally long list of tags in each row."
        )
    return pairs.tags


def _span_f1(totals: np.ndarray) -> metrics.Values:
    """F1 from the counts of spans that are right, labelled and predicted."""
    right, actual, guessed = totals.T
    return {"f1": np.where(right > 0, 2 * right / (actual + guessed), 0)}
