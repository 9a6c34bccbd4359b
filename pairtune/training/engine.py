"""The `Engine`: one training step on any device. It accumulates gradients, then updates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairtune.config import USUAL_BATCH_SIZE, Config
from pairtune.data.batches import Shape, exact_shape, pack, sequences_of, tokens_of
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.compiled.network import CompiledNetwork
from pairtune.inference.torch_backend import TorchBackend
from pairtune.models.devices import Hardware, compiles_each_shape, generator_of
from pairtune.models.network import Inputs, Network, to_device
from pairtune.models.out_of_memory import no_room, out_of_memory
from pairtune.tasks.base import Task
from pairtune.training.distributed import World
from pairtune.training.graphs import Graphs
from pairtune.training.optimizer import Optimizer
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger


@dataclass(frozen=True, eq=False)
class Examples:
    """Tokenized rows with their targets."""

    tokens: Tokens
    targets: np.ndarray
    """float32 (rows,) for a class or a number, (rows, n) for several numbers a row, or (tokens,)
    for a label on each of `tokens.ids`, where a negative one has no loss."""
    weights: np.ndarray
    """float32 (len(targets),); how much each target's loss counts."""
    rows: np.ndarray
    """The rows to train on."""


_STORED_TOTALS = ("loss", "hits", "rows", "skipped", "skipped_in_a_row")
"""The keys of `Totals` in a saved state, in the order of its fields."""


@dataclass(frozen=True)
class Totals:
    """Sums over the steps of this epoch that were not skipped."""

    loss: float
    """Of `Task.loss` on the examples' targets, unweighted and in no other units."""
    correct: float
    """The number of correct answers."""
    rows: float
    """Or labelled tokens, where each token has a target."""
    skipped: int
    """Steps of the whole run whose gradient was not finite."""
    skipped_in_a_row: int

    def stored(self) -> dict[str, Any]:
        """As a saved state holds them."""
        return dict(zip(_STORED_TOTALS, astuple(self), strict=True))

    @staticmethod
    def restored(stored: Mapping[str, Any]) -> "Totals":
        """Undo `stored`."""
        return Totals(*(stored[key] for key in _STORED_TOTALS))


_MOST_TOKENS_ON_A_CPU = 4096
"""In one batch. More is no faster, and where RAM runs out, the system kills with no warning."""


class Engine:
    """A network with its optimizer, which trains it step by step and scores with it.

    A step reads no value back from the device, so the host runs ahead and a GPU never idles.
    """

    def __init__(
        self,
        network: Network,
        task: Task,
        config: Config,
        hardware: Hardware,
        world: World,
        frozen: Sequence[str] = (),
    ) -> None:
        """`frozen` names weights to leave untrained, beside those of --freeze_layers.

        The weights that are trained hold nothing of use until `start` is called.
        """
        if network.overflows_fp16:
            hardware = hardware.in_fp32()
        self.network, self.task, self.hardware, self.world = network, task, hardware, world
        _freeze(network, config.freeze_layers, frozen)
        trained = [weight for weight in network.weights if weight.parameter.requires_grad]
        self.optimizer = Optimizer(trained, hardware, config.weight_decay, config.max_grad_norm)
        self.graphs = Graphs(hardware)
        self._backend = TorchBackend(network, hardware.device, task.outputs)
        self._backend.make_room = self.graphs.make_room
        self._backend.may_compile = config.kernels and CompiledNetwork.suits(network)
        self._batch_rows = self._rows_of_batch(config.batch_size or USUAL_BATCH_SIZE)
        self._graph_inputs: dict[Shape, Tensor] = {}

        # Loss, correct answers and rows: of this step, and of this epoch.
        wide = torch.float32 if hardware.device.type == "mps" else torch.float64
        self._step_sums = torch.zeros(3, device=hardware.device)
        self._epoch_sums = torch.zeros(3, device=hardware.device, dtype=wide)
        # Skipped steps: in all, and in a row.
        self._skips = torch.zeros(2, device=hardware.device, dtype=torch.int32)
        self.graphs.capture_update(self._update, self._trial_update)

    def start(self, tensors: Mapping[str, Tensor], layer_decay: float) -> None:
        """Begin a new run from these weights. The graphs stay valid."""
        self.optimizer.start(tensors, layer_decay)
        self._skips.zero_()
        self._step_sums.zero_()
        self.clear_totals()

    def limit_batches(self, batch_size: int) -> None:
        """Fill no batch up beyond this size, which is that of all processes together."""
        self._batch_rows = min(self._batch_rows, self._rows_of_batch(batch_size))

    # Training

    def warm_up(self, examples: Examples, rows: np.ndarray) -> None:
        """Capture the largest step first, so that the others fit in its memory. No weight moves."""
        if self.graphs.enabled and not self.graphs:
            self.accumulate(examples, rows)
            self._discard_step()

    def step(self, examples: Examples, rows: np.ndarray, rate: float, seed: int) -> None:
        """Train on these rows, which all processes share. `seed` fixes the dropout."""
        generator_of(self.hardware.device).manual_seed(seed * self.world.size + self.world.rank)
        self.accumulate(examples, rows)
        self.world.add(self.optimizer.grad)
        self.optimizer.set_rate(rate)
        try:
            self.graphs.run_update(self._update)
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
            raise PairtuneError(
                "Out of memory in the optimizer. Resume with --no_graphs, or start again with "
                "half the --batch_size and twice the --gradient_accumulation."
            ) from None

    def accumulate(self, examples: Examples, rows: np.ndarray) -> None:
        """Add the gradient of this process's share of a step, in batches that fit in memory."""
        mine = self.world.share(rows.reshape(-1, self.task.list_size)).ravel()
        step_targets = len(rows)
        if self.network.per_token:
            labelled = examples.targets[tokens_of(examples.tokens, rows)] >= 0
            step_targets = max(1, int(labelled.sum()))
        if not self.network.training:
            self.network.train()

        add_batches = partial(self._add_batches, examples, mine, step_targets)
        while True:
            try:
                return self.network.with_fallbacks(add_batches)
            except RuntimeError as error:
                if not out_of_memory(error):
                    raise
            # Outside the handler, where the failed batch's tensors are no longer held.
            if not self.graphs.make_room():
                self._halve_batches(len(mine), len(rows), examples.tokens)

    def totals(self) -> Totals:
        """The sums so far, over all processes. It waits for the device."""
        loss, correct, rows = self.world.add(self._epoch_sums.clone()).tolist()
        return Totals(loss, correct, rows, *self._skips.tolist())

    def clear_totals(self) -> None:
        """Begin a new epoch's sums."""
        self._epoch_sums.zero_()

    def set_totals(self, totals: Totals) -> None:
        """Take up saved totals. One process holds them, since `totals` adds up all."""
        self.clear_totals()
        if self.world.leads:
            sums = [totals.loss, totals.correct, totals.rows]
            self._epoch_sums.copy_(torch.tensor(sums, dtype=self._epoch_sums.dtype))
        self._skips.copy_(torch.tensor([totals.skipped, totals.skipped_in_a_row]))

    # Scoring with the weights in training

    def predict(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """The outputs, float32 (rows, outputs), in every process. For word labels, `Ragged`."""
        return tokens.by_word(self._score(self._backend.outputs, tokens, rows), rows)

    def features(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """`Backend.features`, of all rows unless some are picked."""
        return self._score(self._backend.features, tokens, rows)

    def outputs(self, tokens: Tokens) -> np.ndarray:
        """`Backend.outputs`, so that a `NetworkScorer` can use the engine as its back end."""
        return self._score(self._backend.outputs, tokens, None)

    def vectors(self, tokens: Tokens) -> np.ndarray:
        """`Backend.vectors`."""
        return self._backend.vectors(tokens)

    # What is in use

    def describe(self) -> dict[str, object]:
        """The device and the fast paths now in use, as run.json stores them."""
        return {
            "device": self.hardware.name,
            "precision": self.hardware.precision,
            **self.network.describe(),
            "optimizer": "fused" if self.optimizer.triton else "torch",
            "graphs": self.graphs.enabled,
            "graph_count": len(self.graphs),
            "processes": self.world.size,
        }

    def summary(self) -> str:
        """The same for a reader, such as "Tesla T4, fp16, padded model, CUDA graphs"."""
        facts = self.network.describe()
        parts = [self.hardware.name, self.hardware.precision]
        parts.append("packed encoder (no padding)" if self.network.packed else "padded model")
        if facts.get("attention") == "flash":
            parts.append("flash attention")
        if facts.get("layers") == "fused":
            parts.append("fused kernels")
        if self.graphs.enabled:
            parts.append("CUDA graphs")
        if self.world.size > 1:
            parts.append(f"{self.world.size} processes")
        return ", ".join(parts)

    @property
    def _rounds_shapes(self) -> bool:
        """Whether batches are filled up to a few shapes, since each new shape is costly."""
        return self.graphs.enabled or compiles_each_shape(self.hardware.device)

    def _score(
        self, run: Callable[..., np.ndarray], tokens: Tokens, rows: np.ndarray | None
    ) -> np.ndarray:
        """Let each process `run` its share of the rows, and join the results."""
        rows = np.arange(len(tokens)) if rows is None else rows
        sizes = tokens.lengths[rows, 0] if self.network.per_token else None
        with self._backend.with_weights_at_rest(tokens.lengths[rows].sum()):
            return self.world.join_shares(run(tokens, self.world.share(rows)), sizes)

    def _add_batches(self, examples: Examples, rows: np.ndarray, step_targets: int) -> None:
        """Add the gradient of all these rows; or, if that fails, leave none behind."""
        size = self._batch_rows
        if self.hardware.device.type == "cpu" and not self._rounds_shapes:
            parts = math.ceil(examples.tokens.lengths[rows].sum() / _MOST_TOKENS_ON_A_CPU)
            if parts > 1:
                size = min(size, self._in_whole_lists(math.ceil(len(rows) / parts)))
        try:
            for start in range(0, len(rows), size):
                self._add_batch(examples, rows[start : start + size], step_targets)
        except Exception:
            self._discard_step()
            raise

    def _add_batch(self, examples: Examples, rows: np.ndarray, step_targets: int) -> None:
        """Send one batch to the device in a single copy, and add its gradient."""
        tokens, per_token = examples.tokens, self.network.per_token
        picked = tokens_of(tokens, rows) if per_token else rows
        if self._rounds_shapes:
            # A short batch is filled with repeats that do not count, to keep the shapes few.
            rows = np.resize(rows, self._batch_rows)
            shape = self.network.graph_shape(tokens.lengths[rows].ravel(), tokens.longest)
        else:
            shape = exact_shape(tokens.lengths[rows].ravel())

        outputs = shape.tokens if per_token else len(rows)
        counted = np.arange(outputs) < len(picked)
        picked = np.resize(picked, outputs)
        targets = examples.targets[picked]
        if per_token:
            counted &= targets >= 0
            targets = targets.clip(min=0)
        loss_weights = np.where(counted, examples.weights[picked], 0) / step_targets

        numbers = np.concatenate([targets.ravel(), loss_weights, counted], dtype=np.float32)
        packed = pack(tokens, sequences_of(tokens, rows), shape).values
        values = np.concatenate([packed, numbers.view(np.int32)])
        # A graph reads its batch from the tensor that it was captured with.
        batch = to_device(values, self.hardware.device, self._graph_inputs.get(shape))
        if self.graphs.enabled:
            self._graph_inputs[shape] = batch
        work = partial(self._forward_backward, batch, shape, targets.shape)
        self.graphs.run_batch(shape, work, [self.optimizer.grad, self._step_sums])

    def _forward_backward(self, batch: Tensor, shape: Shape, target_shape: tuple[int, ...]) -> None:
        """Add a batch's gradient and sums. `batch` is as `_add_batch` lays it out."""
        sizes = [math.prod(target_shape), target_shape[0], target_shape[0]]
        targets, loss_weights, counted = batch[-sum(sizes) :].view(torch.float32).split(sizes)
        targets = targets.view(target_shape)
        outputs = self.network(Inputs.view(batch, shape))
        if len(outputs) > len(targets):  # Each row came in both orders.
            outputs = outputs.unflatten(0, (-1, 2)).mean(1)
        losses = self.task.loss(outputs, targets)
        loss = losses @ loss_weights
        self.network.backward(loss * self.optimizer.loss_scale)
        with torch.no_grad():
            # Zero, unless the loss is not finite: then the step is skipped, in every process.
            self.optimizer.grad[-1:].add_(loss * 0)
            correct = self.task.correct(outputs, targets)
            if correct is None:
                correct = torch.zeros_like(counted)
            self._step_sums.addmv_(torch.stack([losses, correct, counted]), counted)

    @torch.no_grad()
    def _update(self) -> None:
        """Move the weights and count the step; or, if its gradient is not finite, skip it."""
        finite = self.optimizer.step()
        self._epoch_sums.add_(self._step_sums.where(finite, 0))
        self._step_sums.zero_()
        self._skips.add_(~finite)
        self._skips[1:].mul_(~finite)

    def _trial_update(self, update: Callable[[], object]) -> list[Tensor]:
        """What `update` writes when it is given made-up numbers."""
        self._step_sums.fill_(1)
        self._epoch_sums.zero_()
        self._skips.zero_()
        written = self.optimizer.trial(update)
        counters = (self._step_sums, self._epoch_sums, self._skips)
        return written + [each.to(torch.float32, copy=True) for each in counters]

    def _discard_step(self) -> None:
        self.optimizer.grad.zero_()
        self._step_sums.zero_()

    def _rows_of_batch(self, batch_size: int) -> int:
        return self._in_whole_lists(math.ceil(batch_size / self.world.size))

    def _in_whole_lists(self, rows: int) -> int:
        return max(1, rows // self.task.list_size) * self.task.list_size

    def _halve_batches(self, rows: int, step_rows: int, tokens: Tokens) -> None:
        """Use smaller batches from now on, after memory ran out on this process's `rows`."""
        tried = self._batch_rows if self._rounds_shapes else min(rows, self._batch_rows)
        if tried <= self.task.list_size:
            raise no_room(tokens.longest)
        self._batch_rows = self._in_whole_lists(math.ceil(tried / 2))
        logger.info(
            f"Out of memory: going on with batches of {self._batch_rows}. Their gradients are "
            f"added up, so each step still learns from {step_rows} rows."
        )


def _freeze(network: Network, count: int, names: Sequence[str]) -> None:
    """Leave untrained the named weights, and the lowest `count` layers with their embeddings."""
    layers = max(weight.depth for weight in network.weights) - 1
    if count > layers:
        raise PairtuneError(f"--freeze_layers is {count}, but this model has {layers} layers.")
    for weight in network.weights:
        is_low = count > 0 and weight.depth <= count
        weight.parameter.requires_grad_(not is_low and weight.names[0] not in names)
