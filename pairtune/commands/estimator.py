"""Fine-tuning as scikit-learn estimators."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pairtune import compat
from pairtune.commands.train import train
from pairtune.data.pairs import Pairs
from pairtune.inference.inputs import listed_pairs
from pairtune.inference.predictor import Predictor
from pairtune.runs.checkpoint import load
from pairtune.runs.layout import BEST
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import quiet


class _PairEstimator(BaseEstimator):
    """A scikit-learn estimator whose X is two columns of text, or one.

    The parameters mean what Config's fields do. `fit` holds out a tenth of its rows to choose the
    best epoch, unless they are so few that it cross-validates. It keeps the model in memory, so
    the estimator can be pickled. `sample_weight` scales each training row's loss.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        preset: str = "auto",
        encoder: str = "cross",
        max_length: int | None = None,
        max_length_a: int | None = None,
        max_length_b: int | None = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        gradient_accumulation: int = 1,
        learning_rate: float | None = None,
        layer_decay: float | None = None,
        warmup: float = 0.1,
        weight_decay: float = 0.01,
        max_grad_norm: float = 1.0,
        dropout: float | None = None,
        freeze_layers: int = 0,
        class_weights: str = "none",
        metric: str | None = None,
        patience: int | None = None,
        seed: int = 42,
        device: str = "auto",
        precision: str = "auto",
        verbose: bool = False,
        symmetric: bool = False,
        memory_tokens: int = 0,
        dropout_scale: float | None = None,
    ) -> None:
        self.model, self.preset, self.encoder = model, preset, encoder
        self.max_length, self.max_length_a, self.max_length_b = (
            max_length,
            max_length_a,
            max_length_b,
        )
        self.epochs, self.batch_size = epochs, batch_size
        self.gradient_accumulation = gradient_accumulation
        self.learning_rate, self.layer_decay, self.warmup = learning_rate, layer_decay, warmup
        self.weight_decay, self.max_grad_norm = weight_decay, max_grad_norm
        self.dropout, self.freeze_layers, self.class_weights = dropout, freeze_layers, class_weights
        self.metric, self.patience, self.seed = metric, patience, seed
        self.device, self.precision, self.verbose = device, precision, verbose
        self.symmetric, self.memory_tokens = symmetric, memory_tokens
        self.dropout_scale = dropout_scale

    def _train(self, X: Any, pairs: Pairs, task: str) -> None:
        settings = self.get_params(deep=False)
        output = nullcontext() if settings.pop("verbose") else quiet()
        with _scratch() as folder, output:
            train(train=pairs, output_dir=folder, task=task, **settings)
            best = Path(folder, BEST)
            files = filter(Path.is_file, best.iterdir())
            self._files = {file.name: file.read_bytes() for file in files}
        self._predictor: Predictor | None = None
        self._columns = list(X.columns) if hasattr(X, "columns") else None

    @contextmanager
    def _opened(self, X: Any) -> Iterator[tuple[Predictor, Any]]:
        """The model, and X's rows as it takes them."""
        check_is_fitted(self)
        if self._columns and hasattr(X, "columns") and list(X.columns) != self._columns:
            if not set(self._columns) <= set(X.columns):
                raise PairtuneError(f"X needs the columns that fit saw: {self._columns}.")
            X = X[self._columns]
        with nullcontext() if self.verbose else quiet():
            if self._predictor is None:
                with _scratch() as folder:
                    for name, content in self._files.items():
                        Path(folder, name).write_bytes(content)
                    self._predictor = load(folder, device=self.device, precision=self.precision)
            yield self._predictor, _rows(X)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_files")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """One that was pickled before a parameter existed gets its default."""
        super().__setstate__(type(self)().get_params() | compat.migrate_settings(state))

    def __getstate__(self) -> dict[str, Any]:
        """The saved files travel, and open again on whatever device is there."""
        return {**super().__getstate__(), "_predictor": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


class PairClassifier(ClassifierMixin, _PairEstimator):
    __doc__ = f"Predicts any class labels. {_PairEstimator.__doc__}"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "PairClassifier":
        pairs, y = _examples(X, y, sample_weight)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        # The number keeps -1, "" or "Yes" beside "yes" from being read as they are in a file.
        names = [f"{number}: {value}".strip() for number, value in enumerate(classes)]
        self._train(X, replace(pairs, labels=[names[at] for at in numbers]), "classification")
        self._names, self.classes_ = names, classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        with self._opened(X) as (model, rows):
            return model.predict_proba(rows)[:, [model.labels.index(name) for name in self._names]]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class PairRegressor(RegressorMixin, _PairEstimator):
    __doc__ = f"Predicts a number, on the scale of y. {_PairEstimator.__doc__}"

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "PairRegressor":
        pairs, y = _examples(X, y, sample_weight)
        self._train(X, replace(pairs, labels=list(map(repr, _numbers(y, "y")))), "regression")
        return self

    def predict(self, X: Any) -> np.ndarray:
        with self._opened(X) as (model, rows):
            return np.array(model.predict(rows), np.float64)


def _examples(X: Any, y: Any, sample_weight: Any) -> tuple[Pairs, np.ndarray]:
    """X as pairs, and y. A row of weight 0 is left out, so it cannot choose the epoch either."""
    pairs, y = replace(_pairs(X), source="X"), column_or_1d(y, warn=True)
    if len(pairs) != len(y):
        raise PairtuneError(f"X has {len(pairs):,} rows, but y has {len(y):,}.")
    if missing := [at for at, value in enumerate(y) if value is None or value != value]:
        raise PairtuneError(f"y[{missing[0]}] is missing. Drop the rows that have no label.")
    if sample_weight is None:
        return pairs, y
    weights = _numbers(column_or_1d(sample_weight), "sample_weight")
    if len(weights) != len(y):
        raise PairtuneError(f"X has {len(y):,} rows, but sample_weight has {len(weights):,}.")
    if min(weights, default=0) < 0 or not any(weights):
        raise PairtuneError("sample_weight should have no negative value, and not only zeros.")
    kept = np.flatnonzero(weights)
    return replace(pairs, weights=weights).take(kept), y[kept]


def _numbers(values: np.ndarray, name: str) -> list[float]:
    for at, value in enumerate(values.tolist()):
        if not isinstance(value, Real) or not math.isfinite(value):
            raise PairtuneError(f"{name}[{at}] is {value!r:.80}, but should be a finite number.")
    return values.astype(np.float64).tolist()


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="pairtune-", ignore_cleanup_errors=True)


def _rows(X: Any) -> Any:
    if not hasattr(X, "columns"):
        return X
    if len(X.columns) > 2:
        raise PairtuneError(
            f"X has {len(X.columns)} columns. Pass only the texts, as in "
            'frame[["text_a", "text_b"]].'
        )
    return X.to_numpy()


def _pairs(X: Any) -> Pairs:
    rows = _rows(X)
    if iter(rows) is rows:
        rows = list(rows)
    first = next(iter(rows), "")
    return listed_pairs(rows, single=isinstance(first, str) or np.size(first) == 1)
