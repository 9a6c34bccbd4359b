"""The padded network: transformers' own model behind the packed encoder's interface."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel

from pairtune.data.batches import Shape, round_length, round_tokens
from pairtune.models.bi_encoder import BiEncoder, named_weights
from pairtune.models.network import Inputs, LastLayer, Network, Weight, mean_pool
from pairtune.models.packed.attention import BACKENDS
from pairtune.models.parts import base_of, last_linear, layer_lists, takes_segments


class PaddedNetwork(Network):
    """Any transformers classifier, fed batches that are padded to their longest sequence.

    It keeps float32 parameters, and computes in `precision` under autocast.
    """

    packed = False

    def __init__(self, model: Any, tokenizer: Any, precision: torch.dtype) -> None:
        super().__init__(model)
        self.model, self.precision = model, precision
        self.dtype, self.width = torch.float32, model.config.hidden_size
        self.pad = tokenizer.pad_token_id or 0
        self.pad_left = tokenizer.padding_side == "left"
        last = last_linear(model)
        self.has_segments = takes_segments(model.config, tokenizer)
        self.weights, self.last = _weights(model), LastLayer(last.weight, last.bias)
        if isinstance(model, BiEncoder):
            self.pair_head = model.head

    def prepare(self, max_length: int) -> None:
        """Adapt the model for good to 16-bit arithmetic and to CUDA graphs."""
        if self.pair_head is None:
            last_linear(self.model).forward = self.last.forward
        for module in self.model.modules():
            if hasattr(module, "get_rel_pos") and module.relative_attention:
                module.get_rel_pos = _RelativePositions(module, max_length)

    def encode(self, inputs: Inputs) -> Tensor:
        if self.pair_head is not None:
            result, real = self._call(self.model.base, inputs)
            return mean_pool(result.last_hidden_state, real)
        logits = self._call(self.model, inputs)[0].logits.float()
        return self._unpad(logits, inputs) if self.per_token else logits

    def states(self, inputs: Inputs) -> Tensor:
        """The last hidden states, (tokens, width)."""
        return self._unpad(self._call(base_of(self.model), inputs)[0].last_hidden_state, inputs)

    def _call(self, module: nn.Module, inputs: Inputs) -> tuple[Any, Tensor]:
        """The module's result on the padded batch, and which places in it are not padding."""
        tokens, real = inputs.grid()
        if self.pad_left:
            # The padding moves from the end of each row to its start.
            order = real.to(torch.int8).argsort(dim=1, stable=True)
            tokens, real = tokens.gather(1, order), real.gather(1, order)
        fed = {"input_ids": inputs.ids[tokens].where(real, self.pad), "attention_mask": real}
        if self.has_segments:
            fed["token_type_ids"] = inputs.segments[tokens].where(real, 0)
        fed = {name: tensor.long() for name, tensor in fed.items()}
        mixed = self.precision != torch.float32
        # A cache of 16-bit weights would go stale inside a CUDA graph.
        autocast = torch.autocast(
            real.device.type, self.precision if mixed else None, mixed, cache_enabled=False
        )
        with autocast, sdpa_kernel(BACKENDS):
            return module(**fed), real

    def _unpad(self, padded: Tensor, inputs: Inputs) -> Tensor:
        """Take the padding out: (sequences, longest, n) -> (tokens, n). Filler gets any value."""
        count, tokens, longest = inputs.shape
        numbers = torch.arange(tokens, dtype=torch.int32, device=padded.device)
        sequence = torch.bucketize(numbers, inputs.offsets[1:count], right=True)
        places = sequence * longest + inputs.positions
        if self.pad_left:
            places = places + longest - inputs.offsets.diff()[sequence]
        return padded.flatten(0, 1).index_select(0, places)

    def graph_shape(self, lengths: np.ndarray, limit: int) -> Shape:
        longest = round_length(int(lengths.max()), limit)
        return Shape(len(lengths), round_tokens(len(lengths) * longest), longest)

    def backward(self, loss: Tensor) -> None:
        loss.backward()

    def describe(self) -> dict[str, str]:
        return {"model": "padded"}


class _RelativePositions:
    """DeBERTa's table of distances, built once.

    transformers builds it in every call, with a copy from the host that no CUDA graph can hold.
    """

    def __init__(self, encoder: Any, max_length: int) -> None:
        self.table = encoder.get_rel_pos(torch.empty(1, max_length, 1))

    def __call__(self, states: Tensor, *_: Any, **__: Any) -> Tensor:
        self.table = self.table.to(states.device)
        return self.table[:, : states.shape[1], : states.shape[1]]


def _weights(model: Any) -> list[Weight]:
    """The model's parameters, each with its depth."""
    layers: list[nn.Module] = []
    for each in layer_lists(model):
        layers += [layer for layer in each if not _inside(layer, layers)]
    # Below the layers lie the embeddings, and what feeds every layer, such as position tables.
    depths = {
        id(parameter): 0
        for name, parameter in base_of(model).named_parameters()
        if not any(word in name for word in ("pooler", "final", "ln_f"))
    }
    for depth, layer in enumerate(layers, 1):
        depths |= {id(parameter): depth for parameter in layer.parameters()}
    if hasattr(base_of(model), "depths"):
        depths = base_of(model).depths()
    return [
        Weight(tensor, (name,), depths.get(id(tensor), len(layers) + 1))
        for name, tensor in named_weights(model).items()
        if isinstance(tensor, nn.Parameter)
    ]


def _inside(module: nn.Module, others: list[nn.Module]) -> bool:
    return any(module is part for other in others for part in other.modules())
