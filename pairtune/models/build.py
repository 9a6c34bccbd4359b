"""Turning a transformers model into the fastest network that gives its outputs."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairtune.data.batches import exact_shape, pack
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.hardware import Hardware
from pairtune.models.network import Inputs, Network, to_device
from pairtune.models.packed.encoder import PackedNetwork
from pairtune.models.packed.families import family_of
from pairtune.models.stock import StockNetwork
from pairtune.utils.console import note
from pairtune.utils.errors import PairtuneError


def build_network(model: Any, tokenizer: Any, hardware: Hardware, max_length: int) -> Network:
    """The network on its device, in evaluation mode. A stock network takes the model over."""
    family = family_of(model.config) if hardware.packed else None
    if family is not None:
        try:
            return _checked_packed(model, tokenizer, hardware, PackedNetwork(model, family))
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            note(f"The packed encoder cannot run this model ({brief(error)}); using the stock one.")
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


def _checked_packed(
    model: Any, tokenizer: Any, hardware: Hardware, packed: PackedNetwork
) -> PackedNetwork:
    """Compare with the stock model: tightly in float32, then loosely as it will really run."""
    cpu = torch.device("cpu")
    stock = StockNetwork(model, tokenizer, torch.float32).eval()
    tokens = _trial_tokens(model.config, stock.has_segments)
    expected = _run(stock, tokens, cpu)
    _require_close(_run(packed.eval(), tokens, cpu), expected, 1e-3)
    if hardware.device == cpu and hardware.precision == "fp32":
        return packed

    packed.move(hardware.device, hardware.dtype)
    head_size = packed.width // packed.heads
    suits_flash = packed.distances is None and head_size % 8 == 0 and head_size <= 128
    packed.flash = hardware.flash and suits_flash
    if packed.flash and hardware.triton:
        with suppress(ImportError):
            from pairtune.models.packed.fused import FusedLayers

            packed.fused = FusedLayers()
    while True:
        try:
            _require_close(_run(packed, tokens, hardware.device), expected, 0.1)
            return packed
        except Exception as error:
            if isinstance(error, torch.OutOfMemoryError) or not packed.simplify(brief(error)):
                raise


def _try_stock(stock: StockNetwork) -> None:
    """Run two padded rows on the CPU, so that a misfit shows before anything is overwritten."""
    tokens = _trial_tokens(stock.model.config, stock.has_segments)
    if isinstance(end := getattr(stock.model.config, "eos_token_id", None), int):
        tokens.ids[tokens.ids == end] = 0
        tokens.ids[tokens.offsets[1:] - 1] = end  # BART and T5 read the last of these.
    precision, stock.precision = stock.precision, torch.float32
    _run(stock.eval(), tokens, torch.device("cpu"))
    stock.precision = precision


def _trial_tokens(config: Any, has_segments: bool) -> Tokens:
    offsets = np.array([0, 4, 7])
    ids = np.random.default_rng(0).integers(config.vocab_size, size=offsets[-1])
    two_segments = has_segments and getattr(config, "type_vocab_size", 0) > 1
    return Tokens(ids, np.array([0, 0, 1, 1, 0, 1, 1]) * two_segments, offsets)


@torch.no_grad()
def _run(network: Network, tokens: Tokens, device: torch.device) -> Tensor:
    batch = pack(tokens, np.arange(len(tokens)), exact_shape(tokens.lengths))
    return network.encode(Inputs.view(to_device(batch.values, device), batch.shape)).cpu()


def _require_close(found: Tensor, expected: Tensor, tolerance: float) -> None:
    gap = (found - expected).abs().max()
    if not gap <= tolerance * (1 + expected.abs().max()):
        raise ArithmeticError(f"its outputs differ from the stock model's by {gap:.3g}")
