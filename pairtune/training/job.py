"""Getting ready to train: everything that seeds, trials and folds have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from pairtune.config import Config
from pairtune.data.findings import token_warnings
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.tokens.cache import cached_tokens
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Tokens
from pairtune.data.tokens.tokenizer import length_limit, load_tokenizer
from pairtune.models.build import build_network
from pairtune.models.hardware import Hardware, wake
from pairtune.models.loading import Pretrained, head_order, load_pretrained, model_config
from pairtune.models.record import locate
from pairtune.models.runner import out_of_memory
from pairtune.models.saving import rescale_outputs
from pairtune.models.spec import Spec
from pairtune.models.stock import last_linear
from pairtune.tasks.base import Task
from pairtune.training.distributed import World
from pairtune.training.engine import Engine, Examples
from pairtune.training.recipe import choose_model, fill_recipe, recipe_for
from pairtune.utils.console import note, warn
from pairtune.utils.errors import PairtuneError


@dataclass(frozen=True, eq=False)
class Job:
    config: Config
    """With nothing left to choose."""
    task: Task
    spec: Spec
    splits: Splits
    labelled: dict[str, Pairs]
    """The splits that have labels, less their rows that have none."""
    tokens: dict[str, Tokens]
    """Of `labelled`."""
    examples: Examples
    scale: tuple[float, float]
    """Regression trains on (label - centre) / spread, so that any scale suits the recipe."""
    tokenizer: Any
    pretrained: Pretrained
    engine: Engine

    @property
    def world(self) -> World:
        return self.engine.world

    def start(self, config: Config) -> None:
        assert config.layer_decay
        self.engine.start(self.pretrained.start(config.seed), config.layer_decay)

    def predict(self, split: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The outputs of the weights in training, on the user's scale."""
        centre, spread = self.scale
        return self.engine.predict(self.tokens[split], rows) * spread + centre

    def dev_scores(self) -> dict[str, float]:
        return self.task.metrics(self.predict("dev"), self.labelled["dev"])

    def merit(self, scores: Mapping[str, Any]) -> tuple[float, float]:
        """Higher is better: the chosen metric, with ties going to the lower loss."""
        assert self.config.metric
        value, loss = (np.float64(scores[name]) for name in (self.config.metric, "loss"))
        both = np.nan_to_num([-value if self.config.metric == "loss" else value, -loss], nan=-1e300)
        return float(both[0]), float(both[1])

    def snapshot(self, seed: int, buffer: Tensor) -> dict[str, Tensor]:
        """The weights in training as a checkpoint holds them, copied into a buffer on the CPU."""
        optimizer = self.engine.optimizer
        tensors = self.pretrained.start(seed) | optimizer.named(buffer.copy_(optimizer.master))
        if self.task.name != "regression":
            return tensors
        return rescale_outputs(tensors, self.pretrained.model, *self.scale)

    def parameters(self) -> dict[str, int]:
        weights = [weight.parameter for weight in self.engine.network.weights]
        return {
            "total": sum(weight.numel() for weight in weights),
            "trainable": sum(weight.numel() for weight in weights if weight.requires_grad),
        }


def prepare(config: Config, splits: Splits, task: Task, hardware: Hardware, world: World) -> Job:
    labelled = {name: kept for name, pairs in splits.items() if len(kept := pairs.labelled())}
    train = labelled["train"]
    _check(config, task, train)
    awake = wake(hardware)
    chosen = choose_model(config, train, hardware)
    name = locate(chosen).model
    architecture, tokenizer = model_config(name), load_tokenizer(name)
    limits = choose_limits(
        train,
        tokenizer,
        length_limit(architecture, tokenizer),
        max_length=config.max_length,
        max_length_a=config.max_length_a,
        max_length_b=config.max_length_b,
        apart=config.encoder == "bi",
    )
    spec = Spec(
        *(task.name, task.labels, limits.max_length, limits.max_length_a, limits.max_length_b),
        encoder=config.encoder,
        single_text=train.text_b is None,
    )
    config = replace(
        fill_recipe(
            config, recipe_for(architecture, bool(head_order(architecture, spec))), len(train)
        ),
        model=chosen,
        task=task.name,
        metric=config.metric or task.default_metric,
        max_length=limits.max_length,
    )
    tokens = {
        split: cached_tokens(pairs, tokenizer, limits, config.rebuild_cache)
        for split, pairs in labelled.items()
    }
    for line in token_warnings(tokens["train"], limits, name):
        warn(line)

    pretrained = load_pretrained(name, spec, tokenizer, config.dropout)
    targets, scale = task.targets(train), (0.0, 1.0)
    if task.name == "regression":
        centred = last_linear(pretrained.model).bias is not None
        scale = float(targets.mean(dtype=float)) * centred, float(targets.std(dtype=float)) or 1.0
        targets = (targets - scale[0]) / scale[1]
    balanced = config.class_weights == "balanced"
    weights = task.row_weights(targets) if balanced else np.ones_like(targets)
    examples = Examples(tokens["train"], targets, weights, np.arange(len(train)))
    awake.join()
    try:
        network = build_network(pretrained.model, tokenizer, hardware, limits.max_length)
        engine = Engine(network, task, config, hardware, world)
    except RuntimeError as error:
        if not out_of_memory(error):
            raise
        raise PairtuneError(
            f"{name} and its optimizer do not fit in the memory of this {hardware.name}. Close "
            "other programs that use it, pass --freeze_layers, or choose a smaller model."
        ) from None
    job = Job(
        config, task, spec, splits, labelled, tokens, examples, scale, tokenizer, pretrained, engine
    )
    counts = job.parameters()
    note(f"Parameters: {counts['total']:,} in total, {counts['trainable']:,} trainable.")
    note(_engine_line(engine.describe()))
    return job


def _check(config: Config, task: Task, train: Pairs) -> None:
    if config.metric not in (None, *task.metric_names):
        raise PairtuneError(
            f"--metric is {config.metric!r}, but {task.name} has {', '.join(task.metric_names)}."
        )
    if config.class_weights != "none" and task.name == "regression":
        raise PairtuneError("--class_weights needs classes, but this task is regression.")
    if config.encoder == "bi" and train.text_b is None:
        raise PairtuneError(f"--encoder bi needs two texts a row, but {train.source} has one.")


def _engine_line(facts: Mapping[str, object]) -> str:
    parts = [
        f"{facts['device']}, {facts['precision']}",
        "packed encoder (no padding)" if facts["model"] == "packed" else "stock model (padded)",
        "flash attention" * (facts.get("attention") == "flash"),
        "fused kernels" * (facts.get("layers") == "fused"),
        "CUDA graphs" * bool(facts["graphs"]),
        f"{facts['processes']} processes" * (facts["processes"] != 1),
    ]
    return f"Engine: {', '.join(filter(None, parts))}."
