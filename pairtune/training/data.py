"""The rows of a training, tokenized, with the targets that the loss is taken on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from pairtune.config import Config
from pairtune.data.pairs import Pairs
from pairtune.data.tokens.cache import cached_tokens
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.windows import Windows
from pairtune.inference.word_windows import WordWindows
from pairtune.models.model import Model
from pairtune.tasks.base import Scale, Task
from pairtune.training.engine import Examples
from pairtune.training.lists import Lists

if TYPE_CHECKING:
    from pairtune.training.distillation import Distillation

_FEW_CUT = 0.01
"""Training reads only the start of long rows where they are no greater a share than this."""


@dataclass(frozen=True, eq=False)
class TrainingData:
    """What all the seeds, trials and folds of a run train on and are scored on."""

    task: Task
    labelled: dict[str, Pairs]
    """The splits that have labels, less their rows that have none."""
    tokens: dict[str, Tokens]
    """Of `labelled`. In distillation, the unlabelled rows follow those of train."""
    examples: Examples
    """Train's rows; or their windows, of which `rows` has the typical, and for a tagger all."""
    owners: np.ndarray
    """The row of train that each example is from."""
    windows: Windows | None
    """Those of train, if each of its rows is to be learnt from one of them."""
    scale: Scale
    """Training is on (target - centre) / spread, so that the recipe suits labels of any size."""
    lists: Lists | None
    """For a reranker, the lists that each epoch draws from train's rows."""

    @staticmethod
    def of(
        config: Config,
        model: Model,
        labelled: dict[str, Pairs],
        distillation: "Distillation | None",
        lists: Lists | None,
    ) -> "TrainingData":
        """The labelled splits as this model reads them. It must have its head."""
        task, limits = model.spec.as_task, model.spec.limits
        train = distillation.pairs if distillation else labelled["train"]
        tokenize = partial(
            cached_tokens, tokenizer=model.tokenizer, limits=limits, rebuild=config.rebuild_cache
        )
        tokens = {split: tokenize(pairs) for split, pairs in (labelled | {"train": train}).items()}
        read, owners, windows = tokens["train"], np.arange(len(train)), None
        if model.spec.rule != "first" and read.cut > _FEW_CUT * len(train):
            if limits.per_word:
                by_words = WordWindows.of(train, tokenize, limits.max_length)
                train, owners, read = by_words.pairs, by_words.owners, tokenize(by_words.pairs)
            else:
                windows = Windows.of(train, model.tokenizer, model.spec, read)
                owners, read = windows.owners, tokenize(windows.pairs)

        targets = distillation.targets if distillation else task.training_targets(train)
        weights = _row_weights(config, task, targets, train)
        scale = _scale_of(model, targets)
        targets = ((targets - scale.centre) / scale.spread).astype(np.float32)
        rows = np.arange(len(train))
        if limits.per_word:
            targets, weights = read.on_tokens(targets, -1), read.on_tokens(weights, 0)
        elif windows:
            targets, weights, rows = targets[owners], weights[owners], windows.typical
        examples = Examples(read, targets, weights, rows)
        return TrainingData(task, labelled, tokens, examples, owners, windows, scale, lists)

    def for_fold(self, config: Config, model: Model, rows: np.ndarray) -> "TrainingData":
        """The data with a scale and class weights that know the labels of only these rows."""
        train = self.labelled["train"]
        targets, weights = self.task.training_targets(train), np.zeros(len(train), np.float32)
        weights[rows] = _row_weights(config, self.task, targets[rows], train.take(rows))
        scale = _scale_of(model, targets[rows])
        targets = ((targets - scale.centre) / scale.spread).astype(np.float32)
        examples = replace(
            self.examples, targets=targets[self.owners], weights=weights[self.owners]
        )
        return replace(self, examples=examples, scale=scale)

    def examples_of(self, rows: np.ndarray | None) -> Examples:
        """The examples for these rows of train, or for all."""
        if rows is None:
            return self.examples
        every = self.examples.rows
        return replace(self.examples, rows=every[np.isin(self.owners[every], rows)])

    def weights_of(self, rows: np.ndarray) -> np.ndarray:
        """How much each target of these rows of train counts in fitting a head."""
        if self.task.head.per_token:
            return _given_weights(self.task, self.labelled["train"].take(rows))
        return self.examples.weights[self.examples.rows[rows]]

    def lists_of(self, rows: np.ndarray | None) -> Lists | None:
        """The lists that go with `examples_of`."""
        return self.lists.among(rows) if self.lists and rows is not None else self.lists

    def to_users_scale(self, outputs: np.ndarray) -> np.ndarray:
        """The outputs of the weights in training, on the scale of the user's labels."""
        return outputs.astype(np.float64) * self.scale.spread + self.scale.centre

    def weights_to_save(self, model: Model, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The weights in training, with `to_users_scale` folded into their last layer."""
        return _rescale_head(model, weights, self.scale.spread, self.scale.centre)

    def weights_to_train(self, model: Model, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Undo `weights_to_save`."""
        centre, spread = self.scale.centre, self.scale.spread
        return _rescale_head(model, weights, 1 / spread, -centre / spread)


def _scale_of(model: Model, targets: np.ndarray) -> Scale:
    scale = model.spec.as_task.target_scale(targets)
    # A head without a bias cannot add the centre back.
    return scale._replace(centre=0.0) if model.head_bias_name is None else scale


def _row_weights(config: Config, task: Task, targets: np.ndarray, train: Pairs) -> np.ndarray:
    """How much each target's loss counts, with a mean of 1."""
    weights = np.ones(len(targets), np.float32)
    if config.class_weights == "balanced":
        weights = task.row_weights(targets)
    if train.weights is not None:
        weights = weights * _given_weights(task, train)
        weights = (weights / weights.mean()).astype(np.float32)
    return weights


def _given_weights(task: Task, train: Pairs) -> np.ndarray:
    """The user's weight for each target, with a mean of 1. A word has that of its row."""
    weights = np.array(train.weights or [1.0] * len(train))
    if task.head.per_token:
        weights = np.repeat(weights, list(map(len, train.word_lists())))
    return weights / weights.mean()


def _rescale_head(
    model: Model, weights: Mapping[str, Tensor], factor: float, shift: float
) -> dict[str, Any]:
    """The weights of a model that gives `output * factor + shift`."""
    rescaled = dict(weights)
    rescaled[model.head_weight_name] = (weights[model.head_weight_name].double() * factor).float()
    if bias := model.head_bias_name:
        rescaled[bias] = (weights[bias].double() * factor + shift).float()
    return rescaled
