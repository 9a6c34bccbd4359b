"""One training step on any device: accumulate, then update."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pairtune.config import Config
from pairtune.data.batches import Shape, exact_shape, pack, sequences_of, tokens_of
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.torch_backend import TorchBackend
from pairtune.models.build import brief
from pairtune.models.devices import Hardware, compiles_each_shape, generator_of
from pairtune.models.network import Inputs, Network, to_device
from pairtune.models.out_of_memory import no_room, out_of_memory
from pairtune.tasks.base import Task
from pairtune.training.distributed import World
from pairtune.training.graphs import CaptureSpoiled, Graphs
from pairtune.training.optimizer import Optimizer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


@dataclass(frozen=True, eq=False)
class Examples:
    tokens: Tokens
    targets: np.ndarray
    """float32 (rows,) for a class or a number, (rows, classes) for a distribution, or (tokens,)
    for a label on each of `tokens.ids`, where a negative one has no loss."""
    weights: np.ndarray
    """float32 (len(targets),); how much each target's loss counts."""
    rows: np.ndarray
    """The rows to train on."""


@dataclass(frozen=True)
class Totals:
    """Sums over the steps of this epoch that were not skipped."""

    loss: float
    hits: float
    rows: float
    """Or labelled tokens, where each token has a target."""
    skipped: int
    skipped_in_a_row: int


class Engine:
    """Nothing in a step reads a value back, so the host runs ahead and the GPU never idles."""

    def __init__(
        self,
        network: Network,
        task: Task,
        config: Config,
        hardware: Hardware,
        world: World,
        frozen: Sequence[str] = (),
    ) -> None:
        """`frozen` names weights to leave untrained, beside those of --freeze_layers."""
        self.network, self.task, self.hardware, self.world = network, task, hardware, world
        _freeze(network, config.freeze_layers, frozen)
        trained = [weight for weight in network.weights if weight.parameter.requires_grad]
        self.optimizer = Optimizer(trained, hardware, config.weight_decay, config.max_grad_norm)
        self.graphs = Graphs(hardware)
        self._runner = TorchBackend(network, hardware.device, task.outputs)
        self._runner.make_room = self.graphs.clear
        self._step_rows = config.batch_size * config.gradient_accumulation
        self._batch_rows = -(-config.batch_size // world.size)
        self._staging: dict[Shape, Tensor] = {}
        # Loss, hits and rows: of this step, and of this epoch.
        wide = torch.float32 if hardware.device.type == "mps" else torch.float64
        self._pending = torch.zeros(3, device=hardware.device)
        self._totals = torch.zeros(3, device=hardware.device, dtype=wide)
        self._skips = torch.zeros(2, device=hardware.device, dtype=torch.int32)

    def start(self, tensors: Mapping[str, Tensor], layer_decay: float) -> None:
        """Begin a new run from these weights. The graphs stay valid."""
        self.optimizer.start(tensors, layer_decay)
        self._skips.zero_()
        self._pending.zero_()
        self.clear_totals()

    def warm_up(self, examples: Examples, rows: np.ndarray) -> None:
        """Capture the largest step first, so that the others fit in its memory. No weight moves."""
        if self.graphs.enabled and not self.graphs:
            for _ in range(2):
                self.accumulate(examples, rows)
            self._discard()

    def step(self, examples: Examples, rows: np.ndarray, rate: float, seed: int) -> None:
        """Train on these rows, which all processes share. `seed` fixes the dropout."""
        generator_of(self.hardware.device).manual_seed(seed * self.world.size + self.world.rank)
        self.accumulate(examples, rows)
        self.world.add(self.optimizer.grad)
        self.optimizer.set_rate(rate)
        try:
            self.graphs.run("update", None, self._update)
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise PairtuneError(
                "Out of memory in the optimizer. Resume with --no_graphs, or start again with "
                "half the --batch_size and twice the --gradient_accumulation."
            ) from None

    def accumulate(self, examples: Examples, rows: np.ndarray) -> None:
        """Add the gradient of this process's share of a step, in batches that fit in memory."""
        mine, count = self.world.share(rows), len(rows)
        if self.network.per_token:
            count = max(1, int((examples.targets[tokens_of(examples.tokens, rows)] >= 0).sum()))
        if not self.network.training:
            self.network.train()
        while True:
            try:
                for start in range(0, len(mine), self._batch_rows):
                    self._add_batch(examples, mine[start : start + self._batch_rows], count)
                return
            except CaptureSpoiled:
                raise
            except Exception as error:
                full = out_of_memory(error)
                if not full and not self.network.simplify(brief(error)):
                    raise
            # Outside the handler, where the failed batch's tensors are no longer held.
            self._discard()
            self.graphs.clear()
            self._staging.clear()
            if full:
                self._shrink(len(mine), examples.tokens)

    def predict(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """float32 (rows, outputs), in every process. For labels on words, it is `Ragged`."""
        return tokens.by_word(self._score(self._runner.outputs, tokens, rows), rows)

    def outputs(self, tokens: Tokens) -> np.ndarray:
        """As a `Backend`'s, so that a `Predictor` can score with the weights in training."""
        return self._score(self._runner.outputs, tokens, None)

    def vectors(self, tokens: Tokens) -> np.ndarray:
        """As a `Backend`'s."""
        return self._runner.vectors(tokens)

    def features(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """As `predict`, but the input of the head's last linear layer."""
        return tokens.by_word(self._score(self._runner.features, tokens, rows), rows)

    def totals(self) -> Totals:
        """Waits for the device."""
        loss, hits, rows = self.world.add(self._totals.clone()).tolist()
        return Totals(loss, hits, rows, *self._skips.tolist())

    def clear_totals(self) -> None:
        self._totals.zero_()

    def set_totals(self, totals: Totals) -> None:
        sums = [value * self.world.leads for value in (totals.loss, totals.hits, totals.rows)]
        self._totals.copy_(torch.tensor(sums, dtype=self._totals.dtype))
        self._skips.copy_(torch.tensor([totals.skipped, totals.skipped_in_a_row]))

    def describe(self) -> dict[str, object]:
        return {
            "device": self.hardware.name,
            "precision": self.hardware.precision,
            **self.network.describe(),
            "optimizer": "fused" if self.optimizer.triton else "torch",
            "graphs": self.graphs.enabled,
            "graph_count": len(self.graphs),
            "processes": self.world.size,
        }

    @property
    def _rounds_shapes(self) -> bool:
        return self.graphs.enabled or compiles_each_shape(self.hardware.device)

    def _score(
        self, run: Callable[..., np.ndarray], tokens: Tokens, rows: np.ndarray | None
    ) -> np.ndarray:
        rows = np.arange(len(tokens)) if rows is None else rows
        self._runner.forget()
        sizes = tokens.lengths[rows, 0] if self.network.per_token else None
        self.network.freeze()
        try:
            return self.world.join_shares(run(tokens, self.world.share(rows)), sizes)
        finally:
            self.network.thaw()

    def _add_batch(self, examples: Examples, rows: np.ndarray, step_targets: int) -> None:
        tokens, per_token = examples.tokens, self.network.per_token
        picked = tokens_of(tokens, rows) if per_token else rows
        if self._rounds_shapes:
            # A short batch is filled with repeats that do not count, to keep the shapes few.
            rows = np.resize(rows, self._batch_rows)
            shape = self.network.graph_shape(tokens.lengths[rows].ravel(), tokens.longest)
        else:
            shape = exact_shape(tokens.lengths[rows].ravel())
        outputs = shape.tokens if per_token else len(rows)
        counts, picked = np.arange(outputs) < len(picked), np.resize(picked, outputs)
        targets = examples.targets[picked]
        if per_token:
            counts, targets = counts & (targets >= 0), targets.clip(min=0)
        shares = examples.weights[picked] * counts / step_targets
        numbers = np.concatenate([targets.ravel(), shares, counts], dtype=np.float32)
        packed = pack(tokens, sequences_of(tokens, rows), shape).values
        values = np.concatenate([packed, numbers.view(np.int32)])
        staged = to_device(values, self.hardware.device, self._staging.get(shape))
        if self.graphs.enabled:
            self._staging[shape] = staged
        self.graphs.run(
            "accumulate", shape, partial(self._forward_backward, staged, shape, targets.shape)
        )

    def _forward_backward(self, staged: Tensor, shape: Shape, sizes: tuple[int, ...]) -> None:
        """`sizes` is the shape of the targets."""
        parts = [math.prod(sizes), sizes[0], sizes[0]]
        targets, shares, counts = staged[-sum(parts) :].view(torch.float32).split(parts)
        targets = targets.view(sizes)
        outputs = self.network(Inputs.view(staged, shape))
        if len(outputs) > len(targets):  # Each row came in both orders.
            outputs = outputs.unflatten(0, (-1, 2)).mean(1)
        losses = self.task.loss(outputs, targets)
        loss = losses @ shares
        self.network.backward(loss * self.optimizer.loss_scale)
        with torch.no_grad():
            # Zero, unless the loss is not finite: then the step is skipped, in every process.
            self.optimizer.grad[-1:].add_(loss * 0)
            hits = self.task.hits(outputs, targets)
            hits = torch.zeros_like(counts) if hits is None else hits
            self._pending.addmv_(torch.stack([losses, hits, counts]), counts)

    @torch.no_grad()
    def _update(self) -> None:
        finite = self.optimizer.step()
        self._totals.add_(self._pending.where(finite, 0))
        self._pending.zero_()
        self._skips.add_(~finite)
        self._skips[1:].mul_(~finite)

    def _discard(self) -> None:
        self.optimizer.grad.zero_()
        self._pending.zero_()

    def _shrink(self, rows: int, tokens: Tokens) -> None:
        tried = self._batch_rows if self._rounds_shapes else min(rows, self._batch_rows)
        if tried == 1:
            raise no_room(tokens.longest)
        self._batch_rows = -(-tried // 2)
        logger.info(
            f"Out of memory: going on with batches of {self._batch_rows}. Their gradients are "
            f"added up, so each step still learns from {self._step_rows} rows."
        )


def _freeze(network: Network, count: int, names: Sequence[str]) -> None:
    layers = max(weight.depth for weight in network.weights) - 1
    if count > layers:
        raise PairtuneError(f"--freeze_layers is {count}, but this model has {layers} layers.")
    for weight in network.weights:
        high = not count or weight.depth > count
        weight.parameter.requires_grad_(high and weight.names[0] not in names)
