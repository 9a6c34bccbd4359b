"""Fine-tuning as a scikit-learn estimator."""

import tempfile
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from pairtune.commands.train import train
from pairtune.data.pairs import Pairs
from pairtune.models.predictor import Predictor, listed_pairs, load
from pairtune.models.record import BEST
from pairtune.utils.console import silence
from pairtune.utils.errors import PairtuneError


class PairClassifier(ClassifierMixin, BaseEstimator):
    """X is two columns of text, or one; y is any class labels.

    The parameters mean what Config's fields do. `fit` holds out a tenth of its rows to choose the
    best epoch, and keeps the model in memory, so the estimator can be pickled.
    """

    def __init__(
        self,
        model: str | None = None,
        *,
        preset: str | None = None,
        encoder: str = "cross",
        max_length: int | None = None,
        max_length_a: int | None = None,
        max_length_b: int | None = None,
        epochs: int | None = None,
        batch_size: int = 32,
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

    def fit(self, X: Any, y: Any) -> "PairClassifier":
        pairs, y = _pairs(X), column_or_1d(y, warn=True)
        if len(pairs) != len(y):
            raise PairtuneError(f"X has {len(pairs):,} rows, but y has {len(y):,}.")
        if missing := [at for at, value in enumerate(y) if value is None or value != value]:
            raise PairtuneError(f"y[{missing[0]}] is missing. Drop the rows that have no label.")
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        # The number keeps -1, "" or "Yes" beside "yes" from being read as they are in a file.
        names = [f"{number}: {value}".strip() for number, value in enumerate(classes)]
        pairs = replace(pairs, source="X", labels=[names[number] for number in numbers])
        settings = self.get_params(deep=False)
        output = nullcontext() if settings.pop("verbose") else silence()
        with _scratch() as folder, output:
            train(train=pairs, output_dir=folder, task="classification", **settings)
            best = Path(folder, BEST)
            files = filter(Path.is_file, best.iterdir())
            self._files = {file.name: file.read_bytes() for file in files}
        self._predictor: Predictor | None = None
        self._names = names
        self._columns = list(X.columns) if hasattr(X, "columns") else None
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """(rows, classes), in the order of `classes_`."""
        check_is_fitted(self)
        if self._columns and hasattr(X, "columns") and list(X.columns) != self._columns:
            if not set(self._columns) <= set(X.columns):
                raise PairtuneError(f"X needs the columns that fit saw: {self._columns}.")
            X = X[self._columns]
        with nullcontext() if self.verbose else silence():
            if self._predictor is None:
                with _scratch() as folder:
                    for name, content in self._files.items():
                        Path(folder, name).write_bytes(content)
                    self._predictor = load(folder, device=self.device, precision=self.precision)
            chances = self._predictor.predict_proba(_rows(X))
        return chances[:, [self._predictor.labels.index(name) for name in self._names]]

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def __getstate__(self) -> dict[str, Any]:
        """The saved files travel, and open again on whatever device is there."""
        return {**super().__getstate__(), "_predictor": None}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        return tags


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
