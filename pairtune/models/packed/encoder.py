"""A BERT-style encoder over one flat run of tokens, filled from a transformers model."""

from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pairtune.data.batches import Shape, round_length, round_tokens
from pairtune.models.bi_encoder import BiEncoder, named_weights
from pairtune.models.network import Inputs, LastLayer, Network, Weight, mean_pool
from pairtune.models.packed.affine import Adopt, Affine
from pairtune.models.packed.attention import choose_attention
from pairtune.models.packed.dropout import add_dropped, dropout
from pairtune.models.packed.families import Family
from pairtune.models.packed.in_place import look_up
from pairtune.models.packed.relative import Distances, RelativeAttention
from pairtune.models.stock import last_linear
from pairtune.utils.console import note


class Embeddings(nn.Module):
    def __init__(self, adopt: Adopt, base: Any, family: Family) -> None:
        super().__init__()
        source = base.embeddings
        segments = getattr(source, "token_type_embeddings", None)
        project = getattr(base, "embeddings_project", None)
        self.words = adopt(source.word_embeddings.weight)
        self.positions = None if family.relative else adopt(source.position_embeddings.weight)
        self.segments = None if segments is None else adopt(segments.weight)
        self.norm = Affine(adopt, source.LayerNorm)
        self.project = None if project is None else Affine(adopt, project)
        self.pad = source.word_embeddings.padding_idx
        self.pad_position = self.pad if family.positions_after_pad else None
        self.p = source.dropout.p

    def forward(self, inputs: Inputs) -> Tensor:
        positions = inputs.positions
        if self.pad_position is not None:
            # As in transformers, a pad token inside a text is not counted.
            real = inputs.ids != self.pad
            seen = real.cumsum(0)
            first = torch.arange(len(real), device=real.device) - positions
            positions = (seen - seen[first] + real[first]) * real + self.pad
        x = look_up(self.words, inputs.ids, self.pad)
        if self.segments is not None:
            # A tokenizer may give two segments to a model that has one.
            segments = inputs.segments if len(self.segments) > 1 else inputs.segments * 0
            x = x + look_up(self.segments, segments, None)
        if self.positions is not None:
            x = x + look_up(self.positions, positions, self.pad_position)
        x = dropout(self.norm.norm(x), self.p * self.training)
        return x if self.project is None else self.project.linear(x)


class Layer(nn.Module):
    def __init__(self, adopt: Adopt, source: nn.Module, family: Family, heads: int) -> None:
        super().__init__()
        find = source.get_submodule
        self.qkv = Affine(adopt, *map(find, family.qkv))
        self.mix = Affine(adopt, find(family.mix))
        self.mix_norm = Affine(adopt, find(family.mix_norm))
        self.up = Affine(adopt, find(family.up))
        self.down = Affine(adopt, find(family.down))
        self.down_norm = Affine(adopt, find(family.down_norm))
        self.heads = heads
        paths = family.attention_dropout, family.mix_dropout, family.down_dropout
        self._rates = [_rate(source, path) for path in paths]

    @property
    def rates(self) -> list[float]:
        """Dropout on the attention weights, after `mix`, and after `down`."""
        return [p * self.training for p in self._rates]

    def forward(self, x: Tensor, attention: Any, keep: Tensor | None) -> Tensor:
        """x is (tokens, width). With `keep`, only those tokens go on after attention."""
        p_attention, p_mix, p_down = self.rates
        attended = attention(self.qkv.linear(x).view(len(x), 3, self.heads, -1), p_attention)
        if keep is not None:
            x, attended = x.index_select(0, keep), attended.index_select(0, keep)
        x = self.mix_norm.norm(add_dropped(x, self.mix.linear(attended), p_mix))
        wide = self.up.linear(x)
        wide = gelu(wide) if wide.requires_grad else torch.ops.aten.gelu_(wide)
        return self.down_norm.norm(add_dropped(x, self.down.linear(wide), p_down))


class Head(nn.Module):
    def __init__(self, adopt: Adopt, model: nn.Module, family: Family) -> None:
        super().__init__()
        self.dense = Affine(adopt, model.get_submodule(family.head[0]))
        self.activation = family.head_activation
        self.p_before = _rate(model, family.dropout_before_head)
        self.p = _rate(model, family.head_dropout)

    def forward(self, first_tokens: Tensor) -> Tensor:
        x = self.dense.linear(dropout(first_tokens, self.p_before * self.training))
        return dropout(self.activation(x), self.p * self.training)


class PackedNetwork(Network):
    """Built in float32 on the CPU, where it shares memory with the model and leaves it as it is."""

    def __init__(self, model: Any, family: Family) -> None:
        super().__init__(model)
        bi = isinstance(model, BiEncoder)
        base = model.base if bi else model.base_model
        names = {id(tensor): name for name, tensor in named_weights(model).items()}
        self.weights = []
        self.dtype, self.width = torch.float32, base.config.hidden_size
        self.heads: int = base.config.num_attention_heads
        self.flash = False
        self.fused: Any = None

        def at(depth: int) -> Adopt:
            def adopt(*parts: Tensor) -> nn.Parameter:
                joined = parts[0] if len(parts) == 1 else torch.cat(parts)
                parameter = nn.Parameter(joined.detach())
                self.weights.append(Weight(parameter, tuple(names[id(p)] for p in parts), depth))
                return parameter

            return adopt

        self.embeddings = Embeddings(at(0), base, family)
        self.distances = Distances(at(0), base.encoder) if family.relative else None
        self.layers = nn.ModuleList(
            Layer(at(depth), layer, family, self.heads)
            for depth, layer in enumerate(base.get_submodule(family.layers), 1)
        )
        top = at(len(self.layers) + 1)
        self.head = None if bi else Head(top, model, family)
        last = last_linear(model)
        self.last = LastLayer(top(last.weight), top(last.bias))
        if bi:
            self.pair_head = head = deepcopy(last)
            head.weight, head.bias = self.last.weight, self.last.bias

    def move(self, device: torch.device, dtype: torch.dtype) -> None:
        kept = set(self.last.parameters())
        for parameter in self.parameters():
            parameter.data = parameter.data.to(device, None if parameter in kept else dtype)
        self.to(device)
        self.dtype = dtype

    def encode(self, inputs: Inputs) -> Tensor:
        # The head reads only each sequence's first token, so the last layer drops the rest.
        keep = None if self.head is None else inputs.offsets[: inputs.shape.sequences]
        x = self.embeddings(inputs)
        for layer, attention in zip(self.layers, self._attentions(inputs), strict=True):
            kept = keep if layer is self.layers[-1] else None
            x = self.fused(layer, x, attention, kept) if self.fused else layer(x, attention, kept)
        if self.head is not None:
            return self.last(self.head(x))
        tokens, real = inputs.grid()
        return mean_pool(x.index_select(0, tokens.flatten()).view(*tokens.shape, -1), real)

    def _attentions(self, inputs: Inputs) -> list[Any]:
        """One for each layer."""
        if self.distances is None:
            return [choose_attention(inputs, self.dtype, self.heads, self.flash)] * len(self.layers)
        attention: Any = RelativeAttention(inputs, self.distances)
        return [partial(attention, project=layer.qkv) for layer in self.layers]

    def graph_shape(self, lengths: np.ndarray, limit: int) -> Shape:
        longest = limit if self.flash else round_length(int(lengths.max()), limit)
        return Shape(len(lengths), round_tokens(int(lengths.sum())), longest)

    def backward(self, loss: Tensor) -> None:
        if not loss.is_cuda and not self.fused:
            loss.backward()
            return
        # One launch adds all the gradients, where backward() would launch one for each.
        trained = [weight.parameter for weight in self.weights if weight.parameter.requires_grad]
        try:
            grads = torch.autograd.grad(loss, trained, allow_unused=True)
        finally:
            if self.fused:
                self.fused.finish()
        found: Any = [(p.grad, g) for p, g in zip(trained, grads, strict=True) if g is not None]
        torch._foreach_add_(*zip(*found, strict=True))

    def simplify(self, reason: str) -> bool:
        if not self.flash:
            return False
        what = "the fused kernels" if self.fused else "flash attention"
        note(f"Going on without {what}: {reason}")
        self.flash, self.fused = bool(self.fused), None
        return True

    def describe(self) -> dict[str, str]:
        attention = "flash" if self.flash else "padded"
        return {
            "model": "packed",
            "attention": attention,
            "layers": "fused" if self.fused else "plain",
        }


def _rate(module: nn.Module, path: str | None) -> float:
    found: Any = module.get_submodule(path) if path else None
    return found.p if found else 0.0
