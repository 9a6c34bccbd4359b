"""Getting ready to train: everything that seeds, trials and folds have in common."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairtune.config import Config, Plan
from pairtune.data.findings import token_warnings
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.tokens.cache import cached_tokens
from pairtune.data.tokens.lengths import choose_limits
from pairtune.data.tokens.sequences import Tokens
from pairtune.data.tokens.tokenizer import length_limit
from pairtune.evaluation.baselines import MOST_SCORED
from pairtune.evaluation.deciding import require_decidable
from pairtune.models import lstm
from pairtune.models.devices import Hardware, wake
from pairtune.models.model import Model
from pairtune.models.out_of_memory import out_of_memory
from pairtune.models.spec import Spec, is_classifier
from pairtune.runs.checkpoint import Checkpoint
from pairtune.runs.record import Start
from pairtune.tasks.base import Linear, Task
from pairtune.tasks.metrics import Scores
from pairtune.training.distill import Lesson
from pairtune.training.distributed import World
from pairtune.training.engine import Engine, Examples
from pairtune.training.frozen import fit_head
from pairtune.training.recipe import make_plan
from pairtune.training.start import choose_model, warn_of_language
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_FITTED_ROWS = 500


@dataclass(frozen=True, eq=False)
class Job:
    plan: Plan
    start: Start
    task: Task
    spec: Spec
    splits: Splits
    labelled: dict[str, Pairs]
    """The splits that have labels, less their rows that have none."""
    tokens: dict[str, Tokens]
    """Of `labelled`. A student's unlabelled rows follow those of train."""
    examples: Examples
    scale: tuple[float, float]
    """Training is on (target - centre) / spread, so that any scale suits the recipe."""
    tokenizer: Any
    pretrained: Model
    engine: Engine
    learned_from: str | None = None
    """The digest of the texts, for a start that was learned from them."""
    _features: dict[tuple[int, str], tuple[np.ndarray, float]] = field(default_factory=dict)

    @property
    def world(self) -> World:
        return self.engine.world

    def model_digest(self) -> str:
        """A learned start goes by its texts, since another machine would round it differently."""
        return self.learned_from or self.pretrained.digest()

    def begin(self, plan: Plan, rows: np.ndarray | None = None) -> None:
        """Load the starting weights. A fitted head learns only from these rows of train."""
        tensors = self.pretrained.initial_weights(plan.seed)
        if self.start.head_only:
            self.engine.start(tensors, plan.layer_decay)
        if self.start.fitted_head:
            head = self.fitted_head(plan.seed, rows, final=self.start.head_only)
            names = zip(
                (self.pretrained.head_weight_name, self.pretrained.head_bias_name),
                head,
                strict=True,
            )
            tensors |= {name: torch.from_numpy(part).float() for name, part in names if name}
        self.engine.start(tensors, plan.layer_decay)

    def sample(self, split: str) -> np.ndarray:
        """The rows of a split that the frozen model reads."""
        most = _FITTED_ROWS if split == "train" else MOST_SCORED
        return self.task.sample(self.labelled[split], most)

    def features(self, seed: int, split: str) -> np.ndarray:
        """The last layer's input for `sample(split)`, before training.

        It resets the engine, unless that holds the frozen model anyway.
        """
        if (seed, split) not in self._features:
            if not self.start.head_only:
                self.engine.start(self.pretrained.initial_weights(seed), 1.0)
            started = time.perf_counter()
            features = self.engine.features(self.tokens[split], self.sample(split))
            self._features[seed, split] = features, time.perf_counter() - started
        return self._features[seed, split][0]

    def fitting_seconds(self, seed: int) -> float:
        """What the frozen model took over the training rows."""
        return self._features[seed, "train"][1]

    def fitted_head(self, seed: int, rows: np.ndarray | None = None, *, final: bool) -> Linear:
        sample, features = self.sample("train"), self.features(seed, "train")
        kept = np.isin(sample, sample if rows is None else rows)
        targets = self.task.targets(self.labelled["train"].take(sample[kept]))
        if self.scale != (0, 1):
            targets = (targets - self.scale[0]) / self.scale[1]
        per_word, inputs = self.task.kind.per_word, np.asarray(features[kept])
        weights = np.ones(len(targets)) if per_word else self.examples.weights[sample[kept]]
        return self.world.lead(partial(fit_head, self.task, inputs, targets, weights, final=final))

    @property
    def own_head(self) -> Linear | None:
        """The checkpoint's head, if it was trained for these labels."""
        weight, bias = (self.pretrained.head_weight_name, self.pretrained.head_bias_name)
        if self.pretrained.new_weights or self.spec.encoder == "bi":
            return None
        tensors = self.pretrained.loaded_weights
        return Linear(tensors[weight].numpy(), tensors[bias].numpy() if bias else np.zeros(1))

    def rescale(self, outputs: np.ndarray) -> np.ndarray:
        """Outputs on the user's scale."""
        return outputs.astype(np.float64) * self.scale[1] + self.scale[0]

    def predict(self, split: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The outputs of the weights in training, on the user's scale."""
        if self.start.head_only and len(self.sample(split)) == len(self.labelled[split]):
            # The encoder has not changed, so one pass over the rows serves every head.
            seed, own = self.plan.seed, self.own_head
            head = own if own and not self.start.fitted_head else self.fitted_head(seed, final=True)
            outputs = head(self.features(seed, split))
            return self.rescale(outputs if rows is None else outputs[rows])
        return self.rescale(self.engine.predict(self.tokens[split], rows))

    def start_scores(self) -> dict[str, Scores]:
        """Of the start on dev and test: as it is, or else frozen under a fitted head."""
        head = self.own_head or self.fitted_head(self.plan.seed, final=True)
        return {
            name: self.task.metrics(
                self.rescale(head(self.features(self.plan.seed, name))),
                pairs.take(self.sample(name)),
            )
            for name, pairs in self.labelled.items()
            if name != "train"
        }

    def dev_scores(self) -> Scores:
        return self.task.metrics(self.predict("dev"), self.labelled["dev"])

    def merit(self, scores: Mapping[str, Any]) -> tuple[float, float]:
        """Higher is better: the chosen metric, with ties going to the lower loss."""
        value, loss = (np.float64(scores[name]) for name in (self.plan.metric, "loss"))
        both = np.nan_to_num([-value if self.plan.metric == "loss" else value, -loss], nan=-1e300)
        return float(both[0]), float(both[1])

    def snapshot(self, seed: int, buffer: Tensor) -> dict[str, Tensor]:
        """The weights in training as a checkpoint holds them, copied into a buffer on the CPU."""
        optimizer = self.engine.optimizer
        tensors = self.pretrained.initial_weights(seed) | optimizer.named(
            buffer.copy_(optimizer.master)
        )
        return self._scaled(tensors, *self.scale)

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Undo `snapshot`."""
        centre, spread = self.scale
        self.engine.optimizer.load(self._scaled(tensors, -centre / spread, 1 / spread))

    def _scaled(self, tensors: Mapping[str, Tensor], shift: float, factor: float) -> dict[str, Any]:
        """With `output * factor + shift` folded into the last layer."""
        (weight, bias), scaled = (
            (self.pretrained.head_weight_name, self.pretrained.head_bias_name),
            dict(tensors),
        )
        scaled[weight] = (tensors[weight].double() * factor).float()
        if bias:
            scaled[bias] = (tensors[bias].double() * factor + shift).float()
        return scaled

    def parameters(self) -> dict[str, int]:
        weights = [weight.parameter for weight in self.engine.network.weights]
        trained: list[Tensor] = [weight for weight in weights if weight.requires_grad]
        if self.start.head_only:
            trained = [
                self.pretrained.loaded_weights[name]
                for name in (self.pretrained.head_weight_name, self.pretrained.head_bias_name)
                if name
            ]
        return {
            "total": sum(map(Tensor.numel, weights)),
            "trainable": sum(map(Tensor.numel, trained)),
        }


def prepare(
    config: Config,
    splits: Splits,
    task: Task,
    hardware: Hardware,
    world: World,
    start: Start | None = None,
    lesson: Lesson | None = None,
    learned: Path | None = None,
) -> Job:
    """`start` is that of a run which is being resumed; `learned` is the folder of a new LSTM."""
    labelled = {name: kept for name, pairs in splits.items() if len(kept := pairs.labelled())}
    train = labelled["train"]
    task.choose_metric(config.metric)
    _refuse_misfits(config, task, labelled)
    targets = lesson.targets if lesson else task.targets(train)
    balanced = config.class_weights == "balanced"
    weights = task.row_weights(targets) if balanced else np.ones(len(targets), np.float32)
    if train.weights is not None:
        weights = weights * np.array(train.weights)
        weights = (weights / weights.mean()).astype(np.float32)

    awake = wake(hardware)
    chosen = world.lead(partial(choose_model, config, task, labelled, hardware))
    source = Checkpoint.find(learned or chosen).model
    name = chosen if learned else source
    model = Model(source)
    architecture, tokenizer = model.config, model.tokenizer
    if architecture.model_type == lstm.FAMILY:
        hardware = replace(hardware, precision="fp32", graphs=False)
    elif config.model is not None:
        warn_of_language(chosen, tokenizer, train)
    if config.memory_tokens:
        model.add_memory_tokens(config.memory_tokens)
        tokenizer = model.tokenizer
    limits = choose_limits(
        train,
        tokenizer,
        length_limit(architecture, tokenizer),
        max_length=config.max_length,
        max_length_a=config.max_length_a,
        max_length_b=config.max_length_b,
        apart=config.encoder == "bi",
        per_word=task.kind.per_word,
    )
    limits = replace(limits, symmetric=config.symmetric)
    spec = Spec.of(task, limits, single_text=train.text_b is None, reading=train.reading)
    keeps_head = model.has_head_for(spec)
    if start is None:
        own_recipe = config.preset == "auto" and config.learning_rate is None
        paired = config.encoder == "cross" and is_classifier(architecture) and not limits.per_word
        sampled = task.targets(train.take(task.sample(train, _FITTED_ROWS)))
        start = Start(
            fitted_head=own_recipe
            and paired
            and not keeps_head
            and len(np.unique(sampled)) >= task.outputs,
            frozen_words=own_recipe
            and architecture.model_type == "deberta-v2"
            and not config.memory_tokens,
        )
    plan = make_plan(
        config,
        chosen,
        architecture,
        spec,
        start,
        keeps_head,
        len(lesson.pairs if lesson else train),
    )
    tokens = {
        split: cached_tokens(pairs, tokenizer, limits, config.rebuild_cache)
        for split, pairs in (labelled | ({"train": lesson.pairs} if lesson else {})).items()
    }
    for line in token_warnings(tokens["train"], limits, name):
        logger.warning(line)

    model.set_head(spec, config.dropout, config.dropout_scale)
    pretrained = model
    centre, spread = task.scale(targets)
    # Without a bias, a head can be neither shifted nor fitted.
    if pretrained.head_bias_name is None:
        centre, start = 0.0, start.model_copy(update={"fitted_head": False})
    targets = ((targets - centre) / spread).astype(np.float32)
    if limits.per_word:
        targets, weights = (
            tokens["train"].on_tokens(targets, -1),
            tokens["train"].on_tokens(weights, 0),
        )
    examples = Examples(tokens["train"], targets, weights, np.arange(len(tokens["train"])))
    awake.join()
    try:
        network = model.network(hardware, trains=True)
        frozen = [pretrained.embeddings_name] * start.frozen_words
        engine = Engine(network, task, plan, hardware, world, frozen)
    except RuntimeError as error:
        if not out_of_memory(error):
            raise
        raise PairtuneError(
            f"{name} and its optimizer do not fit in the memory of this {hardware.name}. Close "
            "other programs that use it, freeze more layers, or choose a smaller model."
        ) from None
    data = splits, labelled, tokens, examples, (centre, spread)
    job = Job(
        plan,
        start,
        task,
        spec,
        *data,
        tokenizer,
        pretrained,
        engine,
        learned.name if learned else None,
    )
    counts = job.parameters()
    logger.info(f"Parameters: {counts['total']:,} in total, {counts['trainable']:,} trainable.")
    logger.info(_engine_line(engine.describe()))
    return job


def _refuse_misfits(config: Config, task: Task, labelled: dict[str, Pairs]) -> None:
    train = labelled["train"]
    for flag, given in {
        "--encoder bi": config.encoder == "bi",
        "--symmetric": config.symmetric,
    }.items():
        if given:
            task.require_rows(flag)
        if given and train.text_b is None:
            raise PairtuneError(f"{flag} needs two texts a row, but {train.source} has one.")
    if config.symmetric and task.kind.by_query:
        raise PairtuneError("--symmetric cannot rank, since a query and its answer have an order.")
    if "dev" in labelled:
        require_decidable(config, task, labelled["dev"])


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
