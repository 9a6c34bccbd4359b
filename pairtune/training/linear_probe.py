"""A linear probe: a head that is fitted on the features of the frozen base model."""

import copy
import math
import time
from functools import partial

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.evaluation import paired
from pairtune.evaluation.baselines import MOST_SCORED
from pairtune.evaluation.cross_validation import fold_masks, out_of_fold
from pairtune.evaluation.intervals import BLOCKS
from pairtune.inference.network_scorer import NetworkScorer
from pairtune.inference.windows import Windows
from pairtune.models.model import Model
from pairtune.tasks.base import Task
from pairtune.tasks.linear import Linear
from pairtune.tasks.sampling import sample_rows
from pairtune.training.data import TrainingData
from pairtune.training.engine import Engine

FITTED_ROWS = 500
"""The training rows that a probe learns from. More would cost time, and gain it little."""
FOLDS = 4
CLEARLY = 0.01
PROBABLY = 0.05
ONE_STANDARD_ERROR = 0.32
"""These three are two-sided p-values, for `is_better`."""


class LinearProbe:
    """Reads the frozen model's features once, and fits any number of heads on them."""

    def __init__(self, model: Model, data: TrainingData, engine: Engine) -> None:
        self._model, self._data, self._engine, self._task = model, data, engine, data.task
        self._scorer = NetworkScorer.on(model, engine)
        self._features: dict[tuple[int, str, bool], np.ndarray] = {}
        self._windows: dict[str, Windows | None] = {}
        self.seconds_on_train = 0.0
        """What the frozen model took over the training rows."""

    def on(self, data: TrainingData) -> "LinearProbe":
        """A probe of the same rows under other weights or another scale. It shares the features."""
        other = copy.copy(self)
        other._data = data
        return other

    def rows(self, split: str) -> np.ndarray:
        """Which of a split's labelled rows the frozen model reads."""
        is_scored = split != "train" or "dev" not in self._data.labelled  # By cross-validation.
        most = MOST_SCORED if is_scored else FITTED_ROWS
        return sample_rows(self._task, self._data.labelled[split], most)

    def pairs(self, split: str) -> Pairs:
        """Those rows themselves."""
        return self._data.labelled[split].take(self.rows(split))

    def reads_all_of(self, split: str) -> bool:
        """Whether `rows` leaves none out."""
        return len(self.rows(split)) == len(self._data.labelled[split])

    def windows(self, split: str) -> Windows | None:
        """The windows of `rows(split)`; None if the rows are read at once."""
        if split not in self._windows:
            model, spec, windows = self._model, self._model.spec, None
            combines = spec.rule != "first" and self._task.unit.has_window_rule
            if combines and self._data.tokens[split].cut:
                windows = Windows.of(self.pairs(split), model.tokenizer, spec)
            self._windows[split] = windows if windows and any(windows.parts) else None
        return self._windows[split]

    def features(self, seed: int, split: str, *, every_window: bool = False) -> np.ndarray:
        """The last layer's input for `rows(split)`. The first call resets the engine's weights.

        A long row has that of its typical window, unless it is to have one for `every_window`.
        """
        model, windows = self._model, self.windows(split)
        if windows and not every_window and (seed, split, True) in self._features:
            return self._features[seed, split, True][windows.typical]
        key = seed, split, every_window and windows is not None
        if key not in self._features:
            self._engine.start(model.initial_weights(seed), 1.0)
            started = time.perf_counter()
            pairs = windows.pairs if windows else self.pairs(split)
            if windows and not every_window:
                pairs = pairs.take(windows.typical)
            self._features[key] = self._scorer.features(pairs)
            if split == "train":
                self.seconds_on_train = time.perf_counter() - started
        return self._features[key]

    @property
    def own_head(self) -> Linear | None:
        """The checkpoint's own head, if it was trained for these labels."""
        model = self._model
        if model.new_weights or model.spec.encoder == "bi":
            return None
        weight = model.loaded_weights[model.head_weight_name].numpy()
        if model.head_bias_name is None:
            return Linear(weight, np.zeros(1))
        return Linear(weight, model.loaded_weights[model.head_bias_name].numpy())

    def fit(self, seed: int, rows: np.ndarray | None = None, *, final: bool) -> Linear:
        """A head that learns from these rows of train, or from all. `fit_head` explains `final`."""
        data, sample = self._data, self.rows("train")
        kept = np.ones(len(sample), bool) if rows is None else np.isin(sample, rows)
        features = np.asarray(self.features(seed, "train")[kept])
        targets = self._task.training_targets(data.labelled["train"].take(sample[kept]))
        if (data.scale.centre, data.scale.spread) != (0, 1):
            targets = (targets - data.scale.centre) / data.scale.spread
        weights = data.weights_of(sample[kept])
        fit = partial(fit_head, self._task, features, targets, weights, final=final)
        return self._engine.world.lead(fit)

    def outputs(self, seed: int, split: str, *, refit: bool = False) -> np.ndarray:
        """The base model's outputs for `rows(split)`, on the user's scale.

        They come from its own head, unless it has none for these labels or `refit` is asked for.
        """
        head = self.own_head
        if head is None or refit:
            head = self.fit(seed, final=True)
        return self._apply(head, seed, split)

    def cross_validate(self, seed: int, folds: list[np.ndarray]) -> np.ndarray:
        """The outputs for `rows("train")`, each from a head that was fitted without its fold."""
        sample = self.rows("train")
        self.features(seed, "train", every_window=True)

        def fit_and_score(held_out: np.ndarray) -> np.ndarray:
            head = self.fit(seed, sample[~held_out], final=True)
            return self._apply(head, seed, "train")[held_out]

        return out_of_fold(self._task, self.pairs("train"), folds, fit_and_score)

    def distance(self, seed: int) -> float | None:
        """`distance_of` the training rows; None if they cannot tell."""
        task, pairs = self._task, self.pairs("train")
        features = self.features(seed, "train")
        folds = fold_masks(task, pairs, FOLDS, seed)
        if len(folds) < FOLDS:
            return None

        def measure() -> float:
            return distance_of(
                task, pairs, cross_validate_head(task, features, pairs, folds), folds
            )

        found = self._engine.world.lead(measure)
        return float(found) if math.isfinite(found) else None

    def _apply(self, head: Linear, seed: int, split: str) -> np.ndarray:
        """This head's outputs for `rows(split)`, on the user's scale."""
        outputs = head(self.features(seed, split, every_window=True))
        if windows := self.windows(split):
            outputs = windows.combine(outputs)
        return self._data.to_users_scale(outputs)


def fit_head(
    task: Task,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray | None = None,
    *,
    final: bool = True,
) -> Linear:
    """A head on (rows, width) features.

    A trained head's input varies mostly along the few directions that its own task needed. So a
    `final` head is fitted after half whitening, which lets weaker directions count. That makes
    its weights large, which dropout turns into noise, so a head for fine-tuning goes without.
    """
    mean = features.mean(axis=0, dtype=np.float64)
    _, spreads, directions = np.linalg.svd(features - mean, full_matrices=False)
    top = spreads[0] or 1
    basis = directions.T / (spreads / top + 0.01) ** (0.5 if final else 0)
    basis /= np.sqrt((((features - mean) @ basis) ** 2).sum(axis=1).mean()) or 1
    fitted = task.fit_linear((features - mean) @ basis, targets, 10.0 if final else 0.3, weights)
    weight = fitted.weight @ basis.T
    return Linear(weight, fitted.bias - weight @ mean)


def cross_validate_head(
    task: Task, features: np.ndarray, pairs: Pairs, folds: list[np.ndarray]
) -> np.ndarray:
    """Out-of-fold outputs of heads on any features, such as those of another base model."""
    targets = task.targets(pairs)

    def fit_and_score(held_out: np.ndarray) -> np.ndarray:
        return fit_head(task, features[~held_out], targets[~held_out])(features[held_out])

    return out_of_fold(task, pairs, folds, fit_and_score)


def blind_outputs(task: Task, pairs: Pairs, folds: list[np.ndarray]) -> np.ndarray:
    """Out-of-fold outputs of a head that knows only how common each label is."""
    return cross_validate_head(task, np.zeros((len(pairs), 1)), pairs, folds)


def distance_of(task: Task, pairs: Pairs, outputs: np.ndarray, folds: list[np.ndarray]) -> float:
    """How far a task is from what a frozen model knows, given a head's out-of-fold outputs.

    It is their loss, as a share of the loss of guessing blindly.
    """
    blind = task.metrics(blind_outputs(task, pairs, folds), pairs)["loss"]
    return task.metrics(outputs, pairs)["loss"] / blind if blind else math.nan


def is_better(
    task: Task, pairs: Pairs, new: np.ndarray, old: np.ndarray, metric: str, p_value: float
) -> bool:
    """Whether the `new` outputs for these rows beat the `old` ones, by a paired test."""
    if not np.isfinite([new, old]).all():
        return False
    tallies = []
    for outputs in (old, new):
        every = task.tuned(outputs, pairs).tallies(outputs.astype(np.float64), pairs, BLOCKS)
        tallies.append(next(tally for tally in every if metric in tally.values()))
    found = paired.permutation(tallies[0], tallies[1], metric)
    gain = -found.difference if metric == "loss" else found.difference
    return gain > 0 and found.p_value < p_value
