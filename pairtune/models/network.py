"""The `Network`: a model as it runs on a device, either packed or padded."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from pairtune.data.batches import Shape, exact_shape, pack
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.out_of_memory import out_of_memory
from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.log import logger

T = TypeVar("T")


class Inputs(NamedTuple):
    """A batch on the device."""

    shape: Shape
    ids: Tensor
    segments: Tensor
    positions: Tensor
    offsets: Tensor
    """(spans + 1,) int32; sequence i is offsets[i]:offsets[i + 1], and filler follows."""

    @staticmethod
    def view(values: Tensor, shape: Shape) -> "Inputs":
        """Read a batch that `pack` laid out, without copying it."""
        ids, segments, positions = values[: 3 * shape.tokens].view(3, shape.tokens)
        offsets = values[3 * shape.tokens :][: shape.spans + 1]
        return Inputs(shape, ids, segments, positions, offsets)

    def grid(self) -> tuple[Tensor, Tensor]:
        """The batch as a padded grid: each place's token number, and whether it is a real token.

        Both are (sequences, longest).
        """
        count = self.shape.sequences
        steps = torch.arange(self.shape.longest, device=self.ids.device)
        tokens = self.offsets[:count, None] + steps
        return tokens.clamp(max=self.shape.tokens - 1), tokens < self.offsets[1 : count + 1, None]


@dataclass(frozen=True)
class Weight:
    """A parameter, with what the optimizer and a checkpoint need to know of it."""

    parameter: nn.Parameter
    names: tuple[str, ...]
    """Its name in a checkpoint; several where tensors are joined along the first axis."""
    depth: int
    """0 for embeddings, 1 for the first layer, and so on up to the head."""


class LastLayer(nn.Module):
    """The linear layer that gives the outputs. It stays float32 at any precision: a regression's
    holds the mean of its labels, and 16 bits would round 2003.9 to 2000."""

    def __init__(self, weight: nn.Parameter, bias: nn.Parameter | None) -> None:
        super().__init__()
        self.weight, self.bias, self.skipped = weight, bias, False

    def forward(self, x: Tensor) -> Tensor:
        return x.float() if self.skipped else linear_fp32(x, self.weight, self.bias)


class Network(nn.Module, ABC):
    """A classifier or a bi-encoder over a flat run of tokens."""

    packed: ClassVar[bool]
    """Whether it runs without padding."""
    overflows_fp16 = False
    """Set where fp16 was asked for, and the network runs in float32 since its values are large."""
    weights: list[Weight]
    dtype: torch.dtype
    """The type of all parameters but those of `last`."""
    width: int
    """The hidden size."""
    pair_head: nn.Module | None
    """A bi-encoder's head, which reads two vectors."""
    last: LastLayer
    per_token: bool
    """Outputs are (tokens, n), filler included, in place of (sequences, n)."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.pair_head = None
        self.per_token = type(model).__name__.endswith("ForTokenClassification")

    @abstractmethod
    def encode(self, inputs: Inputs) -> Tensor:
        """float32 (sequences, n): a classifier's outputs, or a bi-encoder's vectors."""

    @abstractmethod
    def graph_shape(self, lengths: np.ndarray, limit: int) -> Shape:
        """A roomy shape for sequences of these lengths, from a small set of shapes."""

    @abstractmethod
    def backward(self, loss: Tensor) -> None:
        """Add the gradient of `loss` to each trainable parameter's `grad`."""

    @abstractmethod
    def describe(self) -> dict[str, str]:
        """The fast paths in use, as run.json stores them."""

    def drop_fast_path(self) -> str | None:
        """Give up the most delicate kernels still in use. Returns their name, or None."""
        return None

    def with_fallbacks(self, work: Callable[[], T]) -> T:
        """Do `work`. Each time it fails, give up a fast path and try again; then say so, once."""
        note = None
        while True:
            try:
                result = work()
                break
            except Exception as error:
                if out_of_memory(error) or isinstance(error, PairtuneError):
                    if note:
                        logger.info(note)
                    raise
                dropped = self.drop_fast_path()
                if dropped is None:
                    raise
                note = f"Going on without {dropped}: {brief(error)}"
        if note:
            logger.info(note)
        return result

    def freeze(self) -> None:
        """Get ready to score with the weights as they are. It cannot train until `thaw`."""

    def thaw(self) -> None:
        """Undo `freeze`."""

    def forward(self, inputs: Inputs) -> Tensor:
        """The outputs, float32 (rows, outputs)."""
        encoded = self.encode(inputs)
        return encoded if self.pair_head is None else self.compare(encoded[0::2], encoded[1::2])

    def compare(self, u: Tensor, v: Tensor) -> Tensor:
        """A bi-encoder's outputs, from the vectors of its first and second texts."""
        assert self.pair_head is not None
        if not self.last.skipped:
            return self.pair_head(u, v)
        identity = torch.eye(self.last.weight.shape[1], device=u.device)
        swapped = {"weight": identity, "bias": identity.new_zeros(len(identity))}
        return torch.func.functional_call(self.pair_head, swapped, (u, v))

    @contextmanager
    def headless(self) -> Iterator[None]:
        """Meanwhile the last linear layer is left out, so its input is the network's output."""
        self.last.skipped = True
        try:
            yield
        finally:
            self.last.skipped = False


def to_device(values: np.ndarray, device: torch.device, out: Tensor | None = None) -> Tensor:
    """Copy without waiting for the GPU, so that the next batch is packed while this one runs."""
    tensor = torch.from_numpy(values)
    if device.type != "cuda":
        return tensor.to(device) if out is None else out.copy_(tensor)
    if out is None:
        out = torch.empty_like(tensor, device=device)
    return out.copy_(tensor.pin_memory(), non_blocking=True)


def inputs_of(tokens: Tokens, device: torch.device, shape: Shape | None = None) -> Inputs:
    """All the sequences as one batch."""
    lengths = tokens.lengths.ravel()
    batch = pack(tokens, np.arange(len(lengths)), shape or exact_shape(lengths))
    return Inputs.view(to_device(batch.values, device), batch.shape)


def linear_fp32(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A linear layer in float32, since 16-bit outputs would tie in rankings and blur scores."""
    with torch.autocast(x.device.type, enabled=False):
        bias = None if bias is None else bias.float()
        return nn.functional.linear(x.float(), weight.float(), bias)


def mean_pool(states: Tensor, real: Tensor) -> Tensor:
    """The mean of each sequence's real tokens.

    states:  (sequences, length, width)
    real:    (sequences, length)
    returns: (sequences, width)
    """
    return (states.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
