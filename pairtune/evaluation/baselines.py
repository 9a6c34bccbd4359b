"""What can be scored without a transformer: by counting words."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import cross_validation
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.tasks.base import Task
from pairtune.utils.ragged import Ragged

_MOST_FITTED, MOST_SCORED = 5_000, 20_000
_MOST_CLASSES = 100
ONE_SIDE = {"text_a_only": "text_a", "text_b_only": "text_b"}
_FOLDS, _FREEDOM = 5, 10.0
_MOST_CHARACTERS = 5_000

# Thai, Lao, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")
_PLAIN_WORD = re.compile(r"\w+", re.ASCII)


def words(text: str) -> list[str]:
    text = text[:_MOST_CHARACTERS].casefold()
    return (_PLAIN_WORD if text.isascii() else _WORD).findall(text)


def jaccard(a: set, b: set) -> float:
    shared = len(a & b)
    return shared / max(len(a) + len(b) - shared, 1)


def word_baselines(
    task: Task, train: Pairs | None, scored: dict[str, Pairs]
) -> dict[str, dict[str, dict[str, float]]]:
    """baseline -> split -> metric -> value."""
    if task.kind.per_word:
        return {"word_counts": word_scores(task, train, scored, _each_word) if train else {}}
    if any(pairs.text_b is None for pairs in scored.values()):
        return {"word_counts": word_scores(task, train, scored, partial(_counts, "text_a"))}
    found = {"word_overlap": word_scores(task, train, scored, _overlaps)}
    for name, side in ONE_SIDE.items():
        if not (task.kind.by_query and side == "text_a"):  # A query alone orders nothing.
            found[name] = word_scores(task, train, scored, partial(_counts, side))
    return found


def word_scores(
    task: Task, train: Pairs | None, scored: dict[str, Pairs], read: Callable[[Pairs], Any]
) -> dict[str, dict[str, float]]:
    """A linear model's scores on each split. With no `train`, it is cross-validated there."""
    if task.outputs > _MOST_CLASSES:
        return {}
    if train:
        train = train.take(task.sample(train, _MOST_FITTED))
        model = task.fit_linear(read(train), task.targets(train), _FREEDOM)
    scores = {}
    outputs: Any
    for name, pairs in scored.items():
        pairs = pairs.take(task.sample(pairs, MOST_SCORED))
        outputs = model(read(pairs)) if train else _cross_validated(task, pairs, read(pairs))
        if task.kind.per_word:
            outputs = Ragged(outputs, list(map(len, pairs.word_lists())))
        if np.isfinite(outputs).all():
            scores[name] = task.metrics(outputs, pairs)
    return scores


def _cross_validated(task: Task, pairs: Pairs, features: Any) -> np.ndarray:
    targets = task.targets(pairs)

    def fit_and_score(held: np.ndarray) -> np.ndarray:
        return task.fit_linear(features[~held], targets[~held], _FREEDOM)(features[held])

    return out_of_fold(task, pairs, _FOLDS, fit_and_score)


def _counts(side: str, pairs: Pairs) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(analyzer=words, n_features=2**14).transform(getattr(pairs, side))


def _each_word(pairs: Pairs) -> Any:
    """(words, features): which word it is, whatever stands around it."""
    from sklearn.feature_extraction import FeatureHasher

    words = ([word.encode(errors="replace")] for row in pairs.word_lists() for word in row)
    return FeatureHasher(2**16, input_type="string").transform(words)


def _overlaps(pairs: Pairs) -> np.ndarray:
    """(rows, features): how much the two texts share."""
    rows = []
    for first, second in zip(map(words, pairs.text_a), map(words, pairs.text_b or []), strict=True):
        a, b = set(first), set(second)
        shared = len(a & b)
        bigrams = (set(zip(each, each[1:], strict=False)) for each in (first, second))
        overlaps = [
            jaccard(a, b),
            jaccard(*bigrams),
            shared / (len(a) or 1),
            shared / (len(b) or 1),
        ]
        rows.append([*overlaps, len(a) - shared, len(b) - shared, shared])
    features = np.array(rows, dtype=np.float64)
    features[:, 4:] = np.log1p(features[:, 4:]) / 3
    return features


def out_of_fold(task: Task, pairs: Pairs, folds: int, fit_and_score: Any) -> Any:  # TEMPORARY
    return cross_validation.out_of_fold(task, pairs, fold_masks(task, pairs, folds), fit_and_score)
