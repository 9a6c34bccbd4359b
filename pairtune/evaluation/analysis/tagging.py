"""A tagger's errors, word by word or span by span."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pairtune.evaluation.analysis.base import Analysis
from pairtune.evaluation.analysis.parts import (
    MOST_TABLE_ROWS,
    ClassCounts,
    Mistake,
    Mistakes,
    Piece,
    RowScores,
    TitledTable,
    out_of,
    worst,
)
from pairtune.evaluation.baselines import Features
from pairtune.evaluation.words import word_features
from pairtune.tasks import Tagging
from pairtune.tasks.spans import compare_spans
from pairtune.tasks.targets import listed
from pairtune.utils.ragged import Ragged
from pairtune.utils.wording import excerpt

_MOST_WORDS = 150
_WORDS_BEFORE_MISTAKE = 20


class TaggingAnalysis(Analysis[Tagging]):
    """The analysis of a model that gives each word a tag."""

    titles = Analysis.titles | {"commonest_label": "always giving the commonest tag"}
    remedies = ("larger model",)

    @cached_property
    def _tags(self) -> tuple[Ragged, list[str]]:
        """The number of each word's true tag, and the tags' names."""
        return self.task.numbered_tags(self.split.pairs)

    @cached_property
    def _guess(self) -> np.ndarray:
        """(words,): the number of each word's predicted tag."""
        return np.asarray(self.split.outputs).argmax(axis=1)

    @cached_property
    def _wrong(self) -> Ragged:
        """For each row, which of its words have the wrong tag."""
        truth, _ = self._tags
        return Ragged(self._guess != truth.values, truth.sizes)

    @cached_property
    def _counts(self) -> ClassCounts:
        """Of spans if the tags mark spans, and otherwise of words."""
        (truth, names), guess = self._tags, self._guess
        if not self.task.has_spans:
            return ClassCounts.of(guess[truth.values == guess], truth.values, guess, len(names))
        right, labelled, predicted = compare_spans(names, truth.values, guess, truth.owners)
        return ClassCounts.of(right.kind, labelled.kind, predicted.kind, len(names))

    def word_baselines(self, *, has_train: bool) -> dict[str, Features]:
        """A table of each word's usual tag. Folds are of rows, so it cannot be cross-validated."""
        return {"word_counts": word_features} if has_train else {}

    def in_plain_words(self) -> str:
        wrong = self._wrong.values
        overall = f"It gives the right tag to {out_of((~wrong).sum(), len(wrong), 'words')}."
        if self.task.has_spans:
            things = "labelled spans"
            right, actual, guessed = (column.sum() for column in self._counts)
        elif self.task.positive:
            things = f"words tagged {listed([self.task.positive])}"
            right, actual, guessed = (column[self.task.positive_index] for column in self._counts)
        else:
            return overall
        if not actual:
            return overall
        if not guessed:
            return f"It finds none of the {things}."
        found, marks = out_of(right, actual, things), out_of(right, guessed, "that it marks")
        return f"It finds {found}, and is right on {marks}."

    def warnings(self, metric: str) -> Iterator[str]:
        split, task, (truth, names) = self.split, self.task, self._tags
        unknown = np.flatnonzero(truth.values >= task.outputs)
        if len(unknown):
            yield (
                f"{split.pairs.where(truth.owners[unknown[0]])}: the model has never seen "
                f"{listed(names[task.outputs :], 5)}, so the words with such tags "
                f"({len(unknown):,}) count as wrong."
            )
        # A word that the model could not read has outputs of zero.
        unread = int((~np.asarray(split.outputs).any(axis=1)).sum())
        if unread:
            yield (
                f"Words of {split.title} that are cut off or have no tokens ({unread:,}) are "
                f"given {listed(task.labels[:1])}, and count in the scores."
            )

    def tables(self) -> list[TitledTable]:
        counts, (_, names), unit = self._counts, self._tags, "words"
        if self.task.has_spans:
            names, unit = [name[2:] or "span" for name in names], "spans"
        commonest = np.argsort(-counts.actual, kind="stable")[:MOST_TABLE_ROWS]
        shown = [at for at in commonest if counts.actual[at] or counts.guessed[at]]
        header = ["tag", unit, "precision", "recall", "f1"]
        return [TitledTable("By tag", [header, *counts.rows(names, shown)])]

    def row_scores(self) -> RowScores:
        wrong = self._wrong
        right = 1 - np.bincount(wrong.owners, wrong.values) / wrong.sizes
        return RowScores("Accuracy", np.arange(len(wrong)), right, highest=1)

    def mistakes(self) -> Mistakes:
        split, wrong, (truth, names) = self.split, self._wrong, self._tags
        confidence = self.task.head.activate(np.asarray(split.outputs)).max(axis=1)
        badness = np.bincount(wrong.owners, confidence * wrong.values)
        what = f"Rows of {split.title} with a wrong tag"
        picked, caption = worst(np.flatnonzero(badness), badness, what)

        words, rows = split.pairs.word_lists(), []
        for row in picked:
            place = slice(truth.offsets[row], truth.offsets[row + 1])
            first_text = {"A": split.pairs.text_a[row]} if split.pairs.text_b else {}
            mistake = Mistake.of(split.pairs, row, first_text)
            for name, numbers in (("label", truth.values), ("predicted", self._guess)):
                tags = [names[number] if number else None for number in numbers[place]]
                mistake.texts[name] = _tagged(words[row], tags, wrong.values[place])
            rows.append(mistake)
        if rows:
            caption += f" Wrong words are marked. A word with no tag has {listed(names[:1])}."
        return Mistakes("Most confident mistakes", caption, rows)


def _tagged(words: list[str], tags: list[str | None], wrong: np.ndarray) -> list[Piece]:
    """The words as word/TAG, the wrong ones marked. A long row is cut around its first mistake."""
    start = 0
    if len(words) > _MOST_WORDS:
        start = max(0, int(wrong.argmax()) - _WORDS_BEFORE_MISTAKE)
    end = min(len(words), start + _MOST_WORDS)
    pieces = [Piece("...")] if start else []
    for at in range(start, end):
        word = words[at] if tags[at] is None else f"{words[at]}/{tags[at]}"
        pieces.append(Piece(excerpt(word, 60), bool(wrong[at])))
    if end < len(words):
        pieces.append(Piece("..."))
    return pieces
