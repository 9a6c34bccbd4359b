"""Turning a transformers model into the fastest network that gives its outputs.

The check here is all that protects a user on a device that we have never run.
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
from pairtune.models.network import Inputs, Network, Weight, inputs_of
from pairtune.models.out_of_memory import out_of_memory
from pairtune.models.packed.encoder import PackedNetwork, architecture_of
from pairtune.models.stock import StockNetwork, last_linear, layer_lists
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

_CPU = torch.device("cpu")
_SHORT_ROWS = (4, 3)
# Kernels work in tiles of 64 tokens. Any graph's shape leaves these some filler.
_LONG_ROWS = (90, 21)
# The other layers run the same code, and would add only time and rounding.
_LAYERS = 2
# Errors as a share of the expected norm. The first is for float32, and the rest allow for 16 bits.
_EXACT, _STATES, _GRADIENTS, _FULL_DEPTH = 1e-3, 0.04, 0.1, 0.25


def build_network(
    model: Any, tokenizer: Any, hardware: Hardware, max_length: int, *, trains: bool = True
) -> Network:
    """The network on its device, in evaluation mode. A stock network takes the model over.

    Unless it `trains`, its gradients are not checked, so no kernel is compiled for them.
    """
    architecture = architecture_of(model.config) if hardware.packed else None
    if architecture is not None:
        try:
            packed, stock = architecture(model), StockNetwork(model, tokenizer, torch.float32)
            with torch.random.fork_rng([hardware.device] * hardware.cuda):
                _check(packed.eval(), stock.eval(), hardware, max_length, trains)
            return packed
        except Exception as error:
            if out_of_memory(error):
                raise
            logger.info(
                f"The packed encoder cannot run this model ({brief(error)}); using the stock one."
            )
    stock = StockNetwork(model, tokenizer, hardware.dtype)
    try:
        stock.prepare(max_length)
        _try_stock(stock)
    except Exception as error:
        raise PairtuneError(
            f"{model.config.name_or_path} cannot be used for this: {brief(error)}. Choose an "
            "encoder, such as a model of the BERT family."
        ) from error
    return stock.to(hardware.device).eval()


def brief(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def _check(
    packed: PackedNetwork, stock: StockNetwork, hardware: Hardware, max_length: int, trains: bool
) -> None:
    """Move `packed` to its device, less any fast path that disagrees with `stock` on the CPU."""
    short = _trial_tokens(stock, _SHORT_ROWS)
    with _left_out(last_linear(stock.model)):
        features = _features(stock, short, _CPU)
    _require_close("outputs", _features(packed, short, _CPU), features, _EXACT)
    if hardware.device == _CPU and hardware.dtype == torch.float32:
        return None

    tokens = _trial_tokens(stock, [min(length, max_length) for length in _LONG_ROWS])
    depths = range(1, min(_LAYERS, len(packed.layers)) + 1)
    checked: Any = [weight for weight in packed.weights if trains and weight.depth in depths]
    pull = torch.randn(len(tokens.ids), packed.width, generator=torch.Generator().manual_seed(0))
    with _shallow(layer_lists(stock.model)[0]), torch.set_grad_enabled(trains):
        states, theirs = stock.states(inputs_of(tokens, _CPU)), named_weights(stock.model)
        parts = [theirs[name] for weight in checked for name in weight.names]
        grads = torch.autograd.grad(states, parts, pull) if trains else ()

    def compare() -> None:
        lengths, real = tokens.lengths.ravel(), len(tokens.ids)
        filled = hardware.graphs or hardware.device != _CPU
        shape = packed.graph_shape(lengths, max_length) if filled else None
        inputs = inputs_of(tokens, hardware.device, shape)
        with (
            _shallow(packed.layers),
            _training_only(packed, checked),
            torch.set_grad_enabled(trains),
        ):
            found = packed.states(inputs)[:real].float()
            _require_close("hidden states", found, states, _STATES)
            if trains:
                packed.backward((found * pull.to(found.device)).sum())
                ours = [g for w in checked for g in w.parameter.grad.chunk(len(w.names))]
                _require_close_gradients(ours, grads)
                for attention in dict.fromkeys(packed.attentions(inputs)):
                    _require_linear(attention, packed, inputs, real)
        # Deep layers can hold values that overflow fp16.
        _require_close("outputs", _features(packed, short, hardware.device), features, _FULL_DEPTH)

    packed.move(hardware)
    while True:
        try:
            return compare()
        except Exception as error:
            if out_of_memory(error) or not packed.simplify(brief(error)):
                raise


def _require_close(
    what: str, found: Tensor, expected: Tensor, share: float, floor: float = 0.0
) -> None:
    size = max(expected.detach().norm().item(), floor)
    gap = (found.detach().cpu().float() - expected.detach()).norm().item()
    if not gap <= share * size:
        raise ArithmeticError(f"its {what} differ from the stock model's by {gap / size:.1%}")


def _require_close_gradients(found: Sequence[Tensor], expected: Sequence[Tensor]) -> None:
    # Some are next to nothing, such as a key's bias's, and so all rounding.
    floor = float(np.median([grad.norm().item() for grad in expected])) / 4
    for ours, theirs in zip(found, expected, strict=True):
        _require_close("gradients", ours, theirs, _GRADIENTS, floor)


def _require_linear(attention: Any, packed: PackedNetwork, inputs: Inputs, real: int) -> None:
    """Attention is linear in v, so out . g = v . grad if both passes drop the same weights."""
    qkv = torch.randn(inputs.shape.tokens, 3, packed.heads, packed.width // packed.heads)
    qkv = qkv.to(inputs.ids.device, packed.dtype).requires_grad_()
    out = attention(qkv, 0.5)[:real].float()
    total = (out * out.detach()).sum()
    (grad,) = torch.autograd.grad(total, qkv)
    gap = ((qkv[:, 2].float() * grad[:, 2]).sum() / total - 1).abs().item()
    if not gap <= _STATES:
        raise ArithmeticError(f"with dropout, its attention's gradient is off by {gap:.1%}")


def _try_stock(stock: StockNetwork) -> None:
    """Run two padded rows on the CPU, so that a misfit shows before anything is overwritten."""
    tokens = _trial_tokens(stock, _SHORT_ROWS)
    if isinstance(end := getattr(stock.model.config, "eos_token_id", None), int):
        tokens.ids[tokens.ids == end] = 0
        tokens.ids[tokens.offsets[1:] - 1] = end  # BART and T5 read the last of these.
    precision, stock.precision = stock.precision, torch.float32
    with torch.no_grad():
        stock.eval().encode(inputs_of(tokens, _CPU))
    stock.precision = precision


def _trial_tokens(stock: StockNetwork, lengths: Sequence[int]) -> Tokens:
    ids = np.random.default_rng(0).integers(stock.model.config.vocab_size, size=sum(lengths))
    halves = np.concatenate([np.arange(length) >= length // 2 for length in lengths])
    return Tokens(ids, (halves & stock.has_segments).astype(np.uint8), np.cumsum([0, *lengths]))


@torch.no_grad()
def _features(network: Network, tokens: Tokens, device: torch.device) -> Tensor:
    """The last layer would hide faults: it may be random, or add a large mean."""
    with network.headless():
        return network.encode(inputs_of(tokens, device))


@contextmanager
def _left_out(layer: Any) -> Iterator[None]:
    layer.forward = nn.Identity().forward
    try:
        yield
    finally:
        del layer.forward


@contextmanager
def _shallow(layers: nn.ModuleList) -> Iterator[None]:
    rest = list(layers)[_LAYERS:]
    del layers[_LAYERS:]
    try:
        yield
    finally:
        layers.extend(rest)


@contextmanager
def _training_only(network: Network, weights: list[Weight]) -> Iterator[None]:
    network.requires_grad_(False)
    for weight in weights:
        weight.parameter.requires_grad_().grad = torch.zeros_like(weight.parameter)
    try:
        yield
    finally:
        network.requires_grad_().zero_grad()
