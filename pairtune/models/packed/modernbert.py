"""ModernBERT: pre-norm, rotary positions, a gated MLP, and local attention in most layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import sdpa_kernel
from torch.nn.functional import gelu, scaled_dot_product_attention

from pairtune.models.network import Inputs
from pairtune.models.packed.attention import BACKENDS, Padding
from pairtune.models.packed.cpu import dropout, look_up
from pairtune.models.packed.encoder import Adopt, Affine, PackedNetwork

_SEQUENCES_IN_GROUP = 8
_QUERIES_IN_BLOCK = 256
# Padding may see no real token in its window, and a row of -inf has no softmax.
_OUT_OF_SIGHT = -30_000.0


class ModernBert(PackedNetwork):
    """The packed encoder for ModernBERT.

    Its residual stream stays float32, as under autocast, because it grows into the thousands.
    """

    model_types = ("modernbert",)

    @staticmethod
    def suits(config: Any) -> bool:
        rotations = {config.rope_parameters[kind]["rope_type"] for kind in config.layer_types}
        activations = {config.hidden_activation, config.classifier_activation}
        return rotations == {"default"} and activations == {"gelu"}

    def build_encoder(self, base: Any, at: Callable[[int], Adopt]) -> None:
        self.embeddings = Embeddings(at(0), base.embeddings)
        self.layers = nn.ModuleList(
            Layer(at(depth), layer, base.config, base.config.layer_types[depth - 1])
            for depth, layer in enumerate(base.layers, 1)
        )
        self.final_norm = Affine(at(len(self.layers) + 1), base.final_norm)

    def build_head(self, model: Any, adopt: Adopt) -> None:
        self.head = Head(adopt, model)
        self.pools_mean = model.config.classifier_pooling == "mean"

    def attentions(self, inputs: Inputs) -> list[Any]:
        padding = Padding(inputs, self.dtype, _SEQUENCES_IN_GROUP if inputs.ids.is_cpu else None)
        kinds: list[Any] = [(layer.theta, layer.reach) for layer in self.layers]
        size = self.width // self.heads
        made = {}
        for theta, reach in dict.fromkeys(kinds):
            rotations = _rotations(inputs.positions, theta, size)
            made[theta, reach] = partial(_attend, padding, rotations, reach)
        return [made[kind] for kind in kinds]

    def states(self, inputs: Inputs, keep: Tensor | None = None) -> Tensor:
        return self.final_norm.norm(super().states(inputs, keep))


class Embeddings(nn.Module):
    """Word embeddings, normed. Positions come later, as rotations."""

    def __init__(self, adopt: Adopt, source: Any) -> None:
        super().__init__()
        self.words, self.norm = adopt(source.tok_embeddings.weight), Affine(adopt, source.norm)
        self.pad, self.p = source.tok_embeddings.padding_idx, source.drop.p

    def forward(self, inputs: Inputs) -> Tensor:
        x = self.norm.norm(look_up(self.words, inputs.ids, self.pad))
        return dropout(x, self.p, self.training).float()


class Layer(nn.Module):
    """One encoder layer: attention, then a gated MLP, each after a norm."""

    def __init__(self, adopt: Adopt, source: Any, config: Any, kind: str) -> None:
        super().__init__()
        first = not hasattr(source.attn_norm, "weight")
        self.qkv_norm = None if first else Affine(adopt, source.attn_norm)
        self.qkv, self.mix = Affine(adopt, source.attn.Wqkv), Affine(adopt, source.attn.Wo)
        self.up_norm = Affine(adopt, source.mlp_norm)
        self.up, self.down = Affine(adopt, source.mlp.Wi), Affine(adopt, source.mlp.Wo)
        self.heads = config.num_attention_heads
        self.theta = config.rope_parameters[kind]["rope_theta"]
        self.reach = config.local_attention // 2 if kind == "sliding_attention" else None
        """How many tokens to either side a token sees."""
        self.p_attention, self.p_mlp = config.attention_dropout, config.mlp_dropout

    def forward(self, x: Tensor, attention: Any, keep: Tensor | None) -> Tensor:
        p = self.p_attention if self.training else 0.0
        normal = x.to(self.qkv.weight.dtype) if self.qkv_norm is None else self.qkv_norm.norm(x)
        attended = attention(self.qkv.linear(normal).view(len(x), 3, self.heads, -1), p)
        if keep is not None:
            x, attended = x.index_select(0, keep), attended.index_select(0, keep)
        x = x + dropout(self.mix.linear(attended), p)
        wide, gate = self.up.linear(self.up_norm.norm(x)).chunk(2, dim=1)
        return x + self.down.linear(dropout(gelu(wide) * gate, self.p_mlp, self.training))


class Head(nn.Module):
    """What lies between pooling and the last linear layer."""

    def __init__(self, adopt: Adopt, model: Any) -> None:
        super().__init__()
        self.dense, self.norm = Affine(adopt, model.head.dense), Affine(adopt, model.head.norm)
        self.p = model.drop.p

    def forward(self, x: Tensor) -> Tensor:
        return dropout(self.norm.norm(gelu(self.dense.linear(x))), self.p, self.training)


def _rotations(positions: Tensor, theta: float, size: int) -> tuple[Tensor, Tensor]:
    """The cosines and signed sines that rotate a head: both (tokens, 1, 1, size)."""
    speeds = 1 / theta ** (torch.arange(0, size, 2, device=positions.device) / size)
    angles = positions[:, None, None, None] * speeds
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([-sin, sin], -1)


def _attend(
    padding: Padding, rotations: tuple[Tensor, Tensor], reach: int | None, qkv: Tensor, p: float
) -> Tensor:
    """Attention with rotary positions, in which a token sees `reach` to either side, or all."""
    qk, v = qkv.split([2, 1], dim=1)
    rotated = torch.addcmul(qk * rotations[0], qk.roll(qk.shape[-1] // 2, -1), rotations[1])
    parts, attended = padding.pad(torch.cat([rotated.to(v.dtype), v], 1)), []
    for part, bias in zip(parts, padding.biases, strict=True):
        q, k, v = part.permute(2, 0, 3, 1, 4)
        bias = bias.to(part.dtype)
        with sdpa_kernel(BACKENDS):
            if reach is None or bias.shape[1] <= reach + 1:
                result = scaled_dot_product_attention(q, k, v, bias[:, None, None], p)
            else:
                result = _attend_nearby(q, k, v, bias, p, reach)
        attended.append(result.transpose(1, 2))
    return padding.unpad(attended)


def _attend_nearby(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, p: float, reach: int) -> Tensor:
    """Local attention. A block of queries meets only the keys around it, so the work is linear.

    q, k, v: (sequences, heads, length, head_dim)
    bias:    (sequences, length)
    """
    places, blocks = torch.arange(bias.shape[1], device=bias.device), []
    for start in range(0, len(places), _QUERIES_IN_BLOCK):
        own = slice(start, start + _QUERIES_IN_BLOCK)
        seen = slice(max(0, start - reach), own.stop + reach)
        far = (places[own, None] - places[seen]).abs() > reach
        mask = bias[:, None, None, seen].clamp(min=_OUT_OF_SIGHT).masked_fill(far, _OUT_OF_SIGHT)
        blocks.append(
            scaled_dot_product_attention(q[:, :, own], k[:, :, seen], v[:, :, seen], mask, p)
        )
    return torch.cat(blocks, 2)
