"""What the packed and the stock model have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pairtune.data.batches import Shape, exact_shape, pack
from pairtune.data.tokens.sequences import Tokens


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
        ids, segments, positions = values[: 3 * shape.tokens].view(3, shape.tokens)
        offsets = values[3 * shape.tokens :][: shape.spans + 1]
        return Inputs(shape, ids, segments, positions, offsets)

    def grid(self) -> tuple[Tensor, Tensor]:
        """Each sequence's token numbers, and which are its own: both (sequences, longest)."""
        count = self.shape.sequences
        steps = torch.arange(self.shape.longest, device=self.ids.device)
        tokens = self.offsets[:count, None] + steps
        return tokens.clamp(max=self.shape.tokens - 1), tokens < self.offsets[1 : count + 1, None]


@dataclass(frozen=True)
class Weight:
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

    weights: list[Weight]
    dtype: torch.dtype
    """Of the parameters, but for `last`."""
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
    def describe(self) -> dict[str, str]: ...

    def simplify(self, reason: str) -> bool:
        """Give up the most delicate fast path still in use, and say so. False if none is left."""
        return False

    def freeze(self) -> None:
        """Get ready to score with the weights as they are. It cannot train until `thaw`."""

    def thaw(self) -> None: ...

    def forward(self, inputs: Inputs) -> Tensor:
        """float32 (rows, outputs)."""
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
    """For a model's last layer: 16-bit outputs would tie in rankings and blur scores."""
    with torch.autocast(x.device.type, enabled=False):
        return nn.functional.linear(
            x.float(), weight.float(), bias if bias is None else bias.float()
        )


def mean_pool(states: Tensor, real: Tensor) -> Tensor:
    """states (sequences, length, width), real (sequences, length) -> (sequences, width)."""
    return (states.float() * real[..., None]).sum(1) / real.sum(1, keepdim=True)
