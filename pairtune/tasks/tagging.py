"""One class for each word of a row's last text. Its outputs are `Ragged`: a row of words each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, NoReturn, Self

import numpy as np

from pairtune.data.labels import PER_WORD
from pairtune.data.limits import MAX_CLASSES
from pairtune.data.pairs import Pairs
from pairtune.tasks import metrics
from pairtune.tasks.base import (
    TRY_AGAIN,
    UNCALIBRATED,
    Calibration,
    Head,
    Mistake,
    Mistakes,
    Scored,
    Table,
    Task,
    worst,
)
from pairtune.tasks.calibration import softmax
from pairtune.tasks.classification import Classification
from pairtune.tasks.metrics import Tally, figure
from pairtune.tasks.spans import are_span_tags, shared, spans
from pairtune.tasks.targets import listed, named_positive
from pairtune.utils.errors import PairtuneError
from pairtune.utils.ragged import Ragged
from pairtune.utils.wording import excerpt, printable

_WORDS_FOR_A_ROW = 4
"""In a sample, a word costs much less than a row does."""
_MOST_LISTED = 30


@dataclass(frozen=True)
class Tagging(Task):
    """The first tag is the commonest. A word that the model cannot see is given that one."""

    name = "tagging"
    kind = PER_WORD
    metric_names = ("f1", "accuracy", "mcc", "loss")
    epoch_metrics = ("f1", "accuracy")
    blind = "commonest_label"

    row_weights = Classification.row_weights  # type: ignore[assignment]
    loss = Classification.loss  # type: ignore[assignment]
    hits = Classification.hits  # type: ignore[assignment]
    average = Classification.average  # type: ignore[assignment]
    fit_linear = Classification.fit_linear  # type: ignore[assignment]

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
        words = listed([self.positive]) if self.positive else "all tags, averaged"
        of = "spans" if self._has_spans else words
        tags = f"{len(self.labels):,} tags: {listed(self.labels)}"
        yield f"Task: tagging, with {tags}. f1 is of {of}."

    def sample(self, pairs: Pairs, most: int) -> np.ndarray:
        words = sum(map(len, pairs.word_lists()))
        return super().sample(pairs, max(1, most * _WORDS_FOR_A_ROW * len(pairs) // max(words, 1)))

    def require_rows(self, purpose: str) -> NoReturn:
        raise PairtuneError(f"{purpose} needs one label for each row, but this task labels words.")

    @cached_property
    def _has_spans(self) -> bool:
        return are_span_tags(self.labels)

    @cached_property
    def head(self) -> Head:
        meaning = "one logit for each label on each token; a word's label is on its first piece"
        return Head(
            self.labels,
            meaning,
            None,
            ".softmax(-1)",
            pipeline="token-classification",
            per_token=True,
        )

    def head_order(self, other: Task) -> list[int] | None:
        same = other.kind.per_word and sorted(other.labels) == sorted(self.labels)
        return list(map(other.labels.index, self.labels)) if same else None

    def from_outputs_of(self, other: Task, model: str) -> np.ndarray:
        if (order := self.head_order(other)) is None:
            raise PairtuneError(f"{model} does not label words with {listed(self.labels)}.")
        return np.eye(self.outputs)[:, order]

    def as_score(self, model: str) -> np.ndarray:
        raise PairtuneError(f"{model} labels words, and gives no one score for a row.")

    def _numbered(self, pairs: Pairs) -> tuple[Ragged, list[str]]:
        """Each word's tag as a place in a list, which ends with any tags that the model lacks."""
        rows, names = _tags(pairs), list(self.labels)
        places = {tag.casefold(): at for at, tag in enumerate(names)}
        found = list(chain.from_iterable(rows))
        numbers = {}
        for tag in dict.fromkeys(found):
            numbers[tag] = places.setdefault(tag.casefold(), len(names))
            names += [tag] * (numbers[tag] == len(names))
        truth = np.fromiter(map(numbers.__getitem__, found), np.int64, len(found))
        if 2 * (truth >= self.outputs).sum() > len(truth) > 20:
            raise PairtuneError(
                f"{pairs.source} has the tags {listed(names[self.outputs :], 5)}, but the model "
                f"has {listed(self.labels, 5)}. Use those, or pass --label_column."
            )
        return Ragged(truth, list(map(len, rows))), names

    def targets(self, pairs: Pairs) -> np.ndarray:
        """(words,)."""
        return self._numbered(pairs)[0].values

    def predictions(self, outputs: Any, calibration: Calibration = UNCALIBRATED) -> list:
        return [[self.labels[at] for at in row.argmax(axis=1).tolist()] for row in outputs]

    def differences(self, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
        return Classification(self.labels).differences(np.asarray(before), np.asarray(after))

    def tallies(
        self, outputs: np.ndarray, pairs: Pairs, most_blocks: int, threshold: float | None = None
    ) -> list[Tally]:
        (truth, names), outputs = self._numbered(pairs), np.asarray(outputs)
        guess, rows = outputs.argmax(axis=1), truth.owners
        blocks = metrics.deal(len(pairs), most_blocks)[rows]
        logs = np.pad(metrics.log_softmax(outputs), [(0, 0), (0, 1)], constant_values=np.nan)
        losses = -logs[np.arange(len(guess)), truth.values.clip(max=self.outputs)]
        yes = self.labels.index(self.positive) if self.positive else None
        words = metrics.agreement(blocks, truth.values, guess, len(names), yes)
        wanted = ("accuracy", "mcc", *["f1"] * (not self._has_spans))
        tallies = [
            replace(
                words,
                formula=lambda sums: {k: v for k, v in words.formula(sums).items() if k in wanted},
            ),
            metrics.means(blocks, loss=losses),
        ]
        if self._has_spans:
            found = spans(names, truth.values, rows), spans(names, guess, rows)
            counts = [
                np.bincount(blocks[each[:, 0]], minlength=len(words.sums))
                for each in (shared(*found), *found)
            ]
            doubts = np.array([[1.0, 1, 1], [0, 1, 1]])
            tallies.append(Tally(np.stack(counts, axis=1).astype(float), _span_f1, doubts))
        return tallies

    def blind_scores(self, pairs: Pairs) -> dict[str, float]:
        truth = self._numbered(pairs)[0]
        logs = np.log(np.bincount(truth.values, minlength=self.outputs)[: self.outputs] + 0.5)
        outputs: Any = Ragged(np.tile(logs, (len(truth.values), 1)), truth.sizes)
        return self.metrics(outputs, pairs)

    def blind_title(self, metric: str) -> str:
        return "always giving the commonest tag"

    def warnings(self, split: Scored, metric: str) -> Iterator[str]:
        if split.scores[metric] <= split.baselines[self.blind][metric]:
            yield f"The model is no better than {self.blind_title(metric)}. {TRY_AGAIN}"
        truth, names = self._numbered(split.pairs)
        if len(words := np.flatnonzero(truth.values >= self.outputs)):
            yield (
                f"{split.pairs.where(truth.owners[words[0]])}: the model has never seen "
                f"{listed(names[self.outputs :], 5)}, so the words with such tags "
                f"({len(words):,}) count as wrong."
            )
        if unseen := int((~np.asarray(split.outputs).any(axis=1)).sum()):
            yield (
                f"Words of {split.title} that are cut off or have no tokens ({unseen:,}) are "
                f"given {listed(self.labels[:1])}, and count in the scores."
            )

    def tables(self, split: Scored) -> list[Table]:
        (truth, names), guess = self._numbered(split.pairs), np.argmax(np.asarray(split.outputs), 1)
        columns = [truth.values[truth.values == guess], truth.values, guess]
        if self._has_spans:
            found = [spans(names, each, truth.owners) for each in columns[1:]]
            columns = [each[:, 2] for each in (shared(*found), *found)]
            names = [name[2:] or "span" for name in names]
        right, actual, guessed = (np.bincount(each, minlength=len(names)) for each in columns)
        with np.errstate(invalid="ignore"):
            scores = np.transpose([right / guessed, right / actual, 2 * right / (actual + guessed)])
        rows = [
            [
                printable(excerpt(names[at], 30)),
                f"{actual[at]:,}",
                *(figure("f1", each) for each in scores[at]),
            ]
            for at in np.argsort(-actual, kind="stable")[:_MOST_LISTED]
            if actual[at] + guessed[at]
        ]
        header = ["tag", "spans" if self._has_spans else "words", "precision", "recall", "f1"]
        return [Table("By tag", [header, *rows])]

    def _wrong(self, split: Scored) -> Ragged:
        truth = self._numbered(split.pairs)[0]
        return Ragged(np.asarray(split.outputs).argmax(axis=1) != truth.values, truth.sizes)

    def merits(self, split: Scored) -> tuple[str, np.ndarray, np.ndarray]:
        wrong = self._wrong(split)
        right = 1 - np.bincount(wrong.owners, wrong.values) / wrong.sizes
        return "Accuracy", np.arange(len(wrong)), right

    def mistakes(self, split: Scored) -> Mistakes:
        wrong, pairs = self._wrong(split), split.pairs
        sureness = softmax(np.asarray(split.outputs), None).max(axis=1) * wrong.values
        badness = np.bincount(wrong.owners, sureness)
        what = f"Rows of {split.name} with a wrong tag"
        picked, caption = worst(np.flatnonzero(badness), badness, what)
        words, tags = pairs.word_lists(), _tags(pairs)
        guesses = self.predictions(split.outputs[np.array(picked, np.int64)])

        def marked(row: int, given: list[str]) -> str:
            both = zip(words[row], given, strict=True)
            return " ".join(word + f"/{tag}" * (tag != self.labels[0]) for word, tag in both)

        rows = []
        for row, guess in zip(picked, guesses, strict=True):
            texts = {"A": pairs.text_a[row]} if pairs.text_b else {}
            texts |= {"label": marked(row, tags[row]), "predicted": marked(row, guess)}
            rows.append(Mistake.of(pairs, row, texts))
        return Mistakes("Most confident mistakes", caption, rows)


def _tags(pairs: Pairs) -> list[list[str]]:
    if pairs.tags is None:
        raise PairtuneError(
            f"{pairs.source} has no tag for each word. Give a CoNLL file, or a table with a list "
            "of words and an equally long list of tags in each row."
        )
    return pairs.tags


def _span_f1(totals: np.ndarray) -> metrics.Values:
    right, actual, guessed = totals.T
    return {"f1": np.where(right > 0, 2 * right / (actual + guessed), 0)}
