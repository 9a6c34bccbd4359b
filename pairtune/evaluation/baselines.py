"""What can be scored without a transformer: by ignoring the text, and by counting words."""

import re
import warnings
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.tasks.base import Task
from pairtune.tasks.metrics import deal

_MOST_FITTED, MOST_SCORED = 5_000, 20_000
_MOST_CLASSES = 100
_FOLDS = 5
_MOST_CHARACTERS = 5_000

# Thai, Lao, kana and Han are written without spaces, so each character counts as a word.
_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")
_PLAIN_WORD = re.compile(r"\w+", re.ASCII)

BLIND = {"classification": "commonest_label", "regression": "mean_score", "ranking": "random_order"}


def words(text: str) -> list[str]:
    text = text[:_MOST_CHARACTERS].casefold()
    return (_PLAIN_WORD if text.isascii() else _WORD).findall(text)


def jaccard(a: set, b: set) -> float:
    shared = len(a & b)
    return shared / max(len(a) + len(b) - shared, 1)


def sample_rows(task: Task, pairs: Pairs, most: int) -> np.ndarray:
    """About `most` rows, the same on every call; for ranking, whole queries."""
    if len(pairs) <= most:
        return np.arange(len(pairs))
    units = task.units(pairs)
    order = np.random.default_rng(0).permutation(units.max() + 1)
    enough = np.searchsorted(np.cumsum(np.bincount(units)[order]), most) + 1
    return np.flatnonzero(np.isin(units, order[:enough]))


def blind_scores(task: Task, train: Pairs | None, pairs: Pairs) -> dict[str, float]:
    """The scores of a model that knows only how the training labels are spread."""
    targets = task.targets(train or pairs)
    if task.name == "ranking":
        rng, share = np.random.default_rng(0), (targets.sum() + 0.5) / (len(targets) + 1)
        orders = rng.normal(
            np.log(share / (1 - share)), 1e-6, (1 + 30_000 // len(pairs), len(pairs), 1)
        )
        tries = [task.metrics(order, pairs) for order in orders[:20]]
        return {name: float(np.mean([each[name] for each in tries])) for name in tries[0]}
    if task.name == "regression":
        answer = targets.mean(dtype=np.float64)
    else:
        answer = np.log(np.bincount(targets.astype(np.int64), minlength=task.outputs) + 0.5)
    return task.metrics(np.broadcast_to(answer, (len(pairs), task.outputs)), pairs)


def word_scores(
    task: Task, train: Pairs | None, scored: dict[str, Pairs]
) -> dict[str, dict[str, float]]:
    """A linear model's scores on each split. With no `train`, it is cross-validated there."""
    if task.outputs > _MOST_CLASSES:
        return {}
    if train:
        train = train.take(sample_rows(task, train, _MOST_FITTED))
        model = _fit(task, _features(train), task.targets(train))
    scores = {}
    for name, pairs in scored.items():
        pairs = pairs.take(sample_rows(task, pairs, MOST_SCORED))
        outputs = _outputs(task, model, _features(pairs)) if train else _out_of_fold(task, pairs)
        if np.isfinite(outputs).all():
            scores[name] = task.metrics(outputs, pairs)
    return scores


def _features(pairs: Pairs) -> Any:
    """(rows, features): how much the two texts share; for single texts, their words."""
    if pairs.text_b is None:
        from sklearn.feature_extraction.text import HashingVectorizer

        return HashingVectorizer(analyzer=words, n_features=2**14).transform(pairs.text_a)
    rows = []
    for first, second in zip(map(words, pairs.text_a), map(words, pairs.text_b), strict=True):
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


def _fit(task: Task, features: Any, targets: np.ndarray) -> Any:
    """A fitted scikit-learn model, or None if the rows are all alike."""
    # Imported here, since it takes about a second.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    if task.name == "ranking":
        targets = targets > 0
    if len(np.unique(targets)) < 2:
        return None
    if task.name == "regression":
        return Ridge(alpha=0.1).fit(features, targets)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        return LogisticRegression(C=10).fit(features, targets.astype(np.int64))


def _outputs(task: Task, model: Any, features: Any) -> np.ndarray:
    shape = (features.shape[0], task.outputs)
    if model is None:
        return np.full(shape, np.nan)
    if task.name == "regression":
        return model.predict(features)[:, None]
    if task.name == "ranking":
        return model.decision_function(features)[:, None]
    chances = np.zeros(shape)
    chances[:, model.classes_] = model.predict_proba(features)
    return np.log(chances + 1e-9)


def _out_of_fold(task: Task, pairs: Pairs) -> np.ndarray:
    features, targets, units = _features(pairs), task.targets(pairs), task.units(pairs)
    folds = deal(units.max() + 1, _FOLDS)[units]
    outputs = np.empty((len(pairs), task.outputs))
    for fold in np.unique(folds):
        held = folds == fold
        outputs[held] = _outputs(task, _fit(task, features[~held], targets[~held]), features[held])
    return outputs
