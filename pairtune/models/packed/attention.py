"""Self-attention over a flat run of tokens that never crosses from one sequence into the next.

Each kind is built once for a batch, and then called by every layer with:
    qkv:     (tokens, 3, heads, head_dim)
    p:       the dropout rate
    returns: (tokens, heads * head_dim)
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pairtune.models.network import Inputs
from pairtune.models.packed.cpu import GroupedAttention, dropout, joined, length_groups
from pairtune.models.packed.inference import SortedAttention

# cuDNN's attention is left out: it compiles anew for each shape.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class FlashAttention:
    """Attention with no padding at all. It needs 16 bits and compute capability 8 or more."""

    def __init__(self, inputs: Inputs) -> None:
        self.offsets, self.longest = inputs.offsets, inputs.shape.longest

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        q, k, v = qkv.unbind(1)
        return self.attend(q, k, v, p)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, p: float) -> Tensor:
        """As a call, but with q, k and v apart: each (tokens, heads, head_dim)."""
        # The public varlen_attn has no dropout, and with offsets and dropout,
        # _efficient_attention_forward gives wrong gradients without a word.
        return torch.ops.aten._flash_attention_forward(
            q, k, v, self.offsets, self.offsets, self.longest, self.longest, p, False, False
        )[0].flatten(1)


class PaddedAttention:
    """Attention that pads its own inputs and uses only torch's public calls. It suits any GPU."""

    def __init__(self, inputs: Inputs, dtype: torch.dtype) -> None:
        self.padding = Padding(inputs, dtype)
        self.bias = self.padding.biases[0][:, None, None]

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        (padded,) = self.padding.pad(qkv)
        q, k, v = (part.transpose(1, 2) for part in padded.unbind(2))
        if p and not q.is_cuda:  # Only CUDA has a fused kernel with dropout.
            scores = torch.add(self.bias, q @ k.mT, alpha=q.shape[-1] ** -0.5)
            attended = dropout(scores.softmax(-1), p) @ v
        else:
            with sdpa_kernel(BACKENDS):
                attended = scaled_dot_product_attention(q, k, v, self.bias, p)
        return self.padding.unpad([attended.transpose(1, 2)])


def choose_attention(inputs: Inputs, dtype: torch.dtype, heads: int, flash: bool) -> Any:
    """The fastest attention for this batch on its device."""
    if flash:
        return FlashAttention(inputs)
    if inputs.ids.is_cpu and not torch.is_grad_enabled():
        return SortedAttention(inputs, heads)
    if not inputs.ids.is_cpu:
        return PaddedAttention(inputs, dtype)
    has_filler = inputs.offsets[inputs.shape.sequences] < inputs.shape.tokens
    return PaddedAttention(inputs, dtype) if has_filler else GroupedAttention(inputs, dtype, heads)


class Padding:
    """Moves tokens between the flat layout and a padded one.

    It pads all sequences to the batch's longest, or groups of similar length to their own.
    Forming groups reads the lengths, so it is for a CPU. Filler tokens belong to no sequence.
    """

    def __init__(self, inputs: Inputs, dtype: torch.dtype, group_size: int | None = None) -> None:
        grids = [inputs.grid()]
        if group_size:
            tokens, real = grids[0]
            lengths = real.sum(1)
            groups = length_groups(lengths, group_size)
            cuts = [(group, slice(int(lengths[group[-1]]))) for group in groups]
            grids = [(tokens[cut], real[cut]) for cut in cuts]
        self.biases = [
            torch.zeros_like(real, dtype=dtype).masked_fill_(~real, -torch.inf) for _, real in grids
        ]
        """For each group, (sequences, length): what to add to the scores of its keys."""
        self._source = joined([tokens.flatten() for tokens, _ in grids])
        self._real_slots = joined([real.flatten() for _, real in grids])

        # Every padding slot points at one spare place past the end, which is then cut off.
        count = inputs.shape.tokens
        slot = self._source.new_full((count + 1,), -1)
        numbers = torch.arange(len(self._source), device=slot.device)
        slot = slot.scatter_(0, self._source.where(self._real_slots, count), numbers)[:count]
        self._slot, self._real_tokens = slot.clamp(min=0), slot >= 0

    def pad(self, x: Tensor) -> list[Tensor]:
        """Flat (tokens, ...) to padded: for each group, (sequences, length, ...)."""
        padded = _Regroup.apply(x.flatten(1), self._source, self._slot, self._real_tokens)
        sizes = [bias.numel() for bias in self.biases]
        parts = padded.split(sizes) if len(sizes) > 1 else [padded]
        return [
            part.view(*bias.shape, *x.shape[1:])
            for part, bias in zip(parts, self.biases, strict=True)
        ]

    def unpad(self, parts: list[Tensor]) -> Tensor:
        """Padded groups of (sequences, length, heads, head_dim) to flat (tokens, width)."""
        flat = joined([part.flatten(2).flatten(0, 1) for part in parts])
        return _Regroup.apply(flat, self._slot, self._source, self._real_slots)


class _Regroup(torch.autograd.Function):
    """x[there], for a mapping that is one to one on the rows that matter.

    The gradient is then a gather too, where autograd would scatter with atomic adds.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Tensor, back: Tensor, real: Tensor) -> Tensor:
        ctx.back, ctx.real = back, real
        return x.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        grad_x = grad.index_select(0, ctx.back).mul_(ctx.real[:, None].to(grad.dtype))
        return grad_x, None, None, None
