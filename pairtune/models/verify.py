"""The start-up check: a packed network must give the results of transformers' own model.

The reference runs on the CPU in float32, on a few rows of random tokens. This check is all that
protects a user on a device that pairtune has never run on.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairtune.data.tokens.sequences import Tokens
from pairtune.models.bi_encoder import named_weights
from pairtune.models.devices import Hardware
from pairtune.models.faults import KernelFailed
from pairtune.models.network import Inputs, Network, Weight, inputs_of
from pairtune.models.out_of_memory import out_of_memory
from pairtune.models.packed.encoder import PackedNetwork
from pairtune.models.padded import PaddedNetwork
from pairtune.models.parts import last_linear, layer_lists
from pairtune.utils.errors import brief

_CPU = torch.device("cpu")
_SHORT_ROWS = (4, 3)
# Kernels work in tiles of 64 tokens. Any graph's shape leaves these some filler.
_LONG_ROWS = (90, 21)
# The other layers run the same code, and would add only time and rounding.
_LAYERS = 2

# Tolerances, as shares of the expected norm. All but the first allow for 16-bit arithmetic.
_FLOAT32_TOLERANCE = 1e-3
_STATES_TOLERANCE = 0.04
_GRADIENTS_TOLERANCE = 0.1
_FULL_DEPTH_TOLERANCE = 0.25


def moved_and_checked(
    packed: PackedNetwork,
    reference: PaddedNetwork,
    hardware: Hardware,
    max_length: int,
    trains: bool,
) -> PackedNetwork:
    """`packed` on its device, less any kernel that disagrees with `reference`.

    Raises if it disagrees even without them.
    """
    short = _trial_tokens(reference, _SHORT_ROWS)
    with _left_out(last_linear(reference.model)):
        features = _features(reference, short, _CPU)
    _require_close("outputs", _features(packed, short, _CPU), features, _FLOAT32_TOLERANCE)
    if hardware.device == _CPU and hardware.dtype == torch.float32:
        return packed

    first_layers = _FirstLayers(packed, reference, max_length, trains)
    packed.move(hardware)

    def compare() -> None:
        try:
            first_layers.compare(hardware)
            # Deep layers can hold values that overflow fp16.
            found = _features(packed, short, hardware.device)
            _require_close("outputs", found, features, _FULL_DEPTH_TOLERANCE)
        except RuntimeError as error:
            # These rows are tiny, so it is likelier that a kernel found no room to load.
            if out_of_memory(error) and packed.flash:
                raise KernelFailed(brief(error)) from error
            raise

    packed.with_fallbacks(compare)
    return packed


@torch.no_grad()
def has_finite_outputs(network: PaddedNetwork, device: torch.device) -> bool:
    """Run two short rows through a padded network that is on this device."""
    tokens = _trial_tokens(network, _SHORT_ROWS)
    end = getattr(network.model.config, "eos_token_id", None)
    if isinstance(end, int):
        tokens.ids[tokens.ids == end] = 0
        tokens.ids[tokens.offsets[1:] - 1] = end  # BART and T5 read the last of these.
    return bool(network.encode(inputs_of(tokens, device)).isfinite().all())


class _FirstLayers:
    """The reference's hidden states and gradients in its first layers, for two longer rows."""

    def __init__(
        self, packed: PackedNetwork, reference: PaddedNetwork, max_length: int, trains: bool
    ) -> None:
        self.packed, self.max_length, self.trains = packed, max_length, trains
        self.tokens = _trial_tokens(reference, [min(length, max_length) for length in _LONG_ROWS])
        depths = range(1, min(_LAYERS, len(packed.layers)) + 1)
        self.weights = [weight for weight in packed.weights if weight.depth in depths]
        generator = torch.Generator().manual_seed(0)
        self.states_grad = torch.randn(len(self.tokens.ids), packed.width, generator=generator)

        with _first_layers_only(layer_lists(reference.model)[0]), torch.set_grad_enabled(trains):
            self.states = reference.states(inputs_of(self.tokens, _CPU))
        if trains:
            named = named_weights(reference.model)
            parameters = [named[name] for weight in self.weights for name in weight.names]
            self.grads = torch.autograd.grad(self.states, parameters, self.states_grad)

    def compare(self, hardware: Hardware) -> None:
        """Raise unless the packed network, now on its device, gives the same."""
        packed, shape = self.packed, None
        if hardware.graphs or hardware.device != _CPU:
            shape = packed.graph_shape(self.tokens.lengths.ravel(), self.max_length)
        inputs = inputs_of(self.tokens, hardware.device, shape)
        with (
            _first_layers_only(packed.layers),
            _training_only(packed, self.weights if self.trains else []),
            torch.set_grad_enabled(self.trains),
        ):
            states = packed.states(inputs)[: len(self.tokens.ids)].float()
            _require_close("hidden states", states, self.states, _STATES_TOLERANCE)
            if self.trains:
                self._compare_gradients(states)
                self._check_dropout(inputs)

    def _compare_gradients(self, states: Tensor) -> None:
        self.packed.backward((states * self.states_grad.to(states.device)).sum())
        found: list[Tensor] = []
        for weight in self.weights:
            assert weight.parameter.grad is not None
            found += weight.parameter.grad.chunk(len(weight.names))
        # Some are next to nothing, such as that of a key's bias, and so are all rounding.
        floor = float(np.median([grad.norm().item() for grad in self.grads])) / 4
        for ours, theirs in zip(found, self.grads, strict=True):
            _require_close("gradients", ours, theirs, _GRADIENTS_TOLERANCE, floor)

    def _check_dropout(self, inputs: Inputs) -> None:
        """The comparison runs without dropout, with which kernels take other paths."""
        packed = self.packed
        for attention in dict.fromkeys(packed.attentions(inputs)):
            _require_linear(attention, packed, inputs, len(self.tokens.ids))
        if packed.fused:
            for found, expected in packed.fused.dropout_trial(packed.layers[0]):
                _require_close("values with dropout", found, expected.cpu(), _STATES_TOLERANCE)


def _require_close(
    what: str, found: Tensor, expected: Tensor, tolerance: float, floor: float = 0.0
) -> None:
    """`expected` is on the CPU. Its norm counts as at least `floor`."""
    size = max(expected.detach().norm().item(), floor)
    gap = (found.detach().cpu().float() - expected.detach()).norm().item()
    if not gap <= tolerance * size:
        raise ArithmeticError(f"its {what} differ from the plain model's by {gap / size:.1%}")


def _require_linear(attention: Any, packed: PackedNetwork, inputs: Inputs, real: int) -> None:
    """Attention is linear in v, so out . g = v . grad if both passes drop the same weights."""
    qkv = torch.randn(inputs.shape.tokens, 3, packed.heads, packed.width // packed.heads)
    qkv = qkv.to(inputs.ids.device, packed.dtype).requires_grad_()
    out = attention(qkv, 0.5)[:real].float()
    total = (out * out.detach()).sum()
    (grad,) = torch.autograd.grad(total, qkv)
    gap = ((qkv[:, 2].float() * grad[:, 2]).sum() / total - 1).abs().item()
    if not gap <= _STATES_TOLERANCE:
        raise ArithmeticError(f"with dropout, its attention's gradient is off by {gap:.1%}")


def _trial_tokens(network: PaddedNetwork, lengths: Sequence[int]) -> Tokens:
    """Random sequences of these lengths, each in two segments if the model reads them."""
    ids = np.random.default_rng(0).integers(network.model.config.vocab_size, size=sum(lengths))
    second_half = np.concatenate([np.arange(length) >= length // 2 for length in lengths])
    segments = (second_half & network.has_segments).astype(np.uint8)
    return Tokens(ids, segments, np.cumsum([0, *lengths]))


@torch.no_grad()
def _features(network: Network, tokens: Tokens, device: torch.device) -> Tensor:
    """The last layer's input. Its output would hide faults: it may be random, or add a mean."""
    with network.headless():
        return network.encode(inputs_of(tokens, device))


@contextmanager
def _left_out(layer: Any) -> Iterator[None]:
    """Meanwhile the layer passes its input on unchanged."""
    layer.forward = nn.Identity().forward
    try:
        yield
    finally:
        del layer.forward


@contextmanager
def _first_layers_only(layers: nn.ModuleList) -> Iterator[None]:
    rest = list(layers)[_LAYERS:]
    del layers[_LAYERS:]
    try:
        yield
    finally:
        layers.extend(rest)


@contextmanager
def _training_only(network: Network, weights: list[Weight]) -> Iterator[None]:
    """Meanwhile only these weights get gradients, which start at zero."""
    network.requires_grad_(False)
    for weight in weights:
        weight.parameter.requires_grad_()
        weight.parameter.grad = torch.zeros_like(weight.parameter)
    try:
        yield
    finally:
        network.requires_grad_().zero_grad()
