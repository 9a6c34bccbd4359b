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
from pairtune.models.packed.cpu_attention import GroupedAttention, RunAttention
from pairtune.models.packed.dropout import dropout
from pairtune.models.packed.padding import Padding

# cuDNN's attention is left out: it compiles anew for each shape.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class FlashAttention:
    """No padding at all. Needs 16-bit numbers and a GPU of compute capability 8 or more."""

    def __init__(self, inputs: Inputs) -> None:
        self.offsets, self.longest = inputs.offsets, inputs.shape.longest

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        q, k, v = qkv.unbind(1)
        return self.attend(q, k, v, p)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, p: float) -> Tensor:
        # The public varlen_attn has no dropout, and with offsets and dropout,
        # _efficient_attention_forward gives wrong gradients without a word.
        return torch.ops.aten._flash_attention_forward(
            q, k, v, self.offsets, self.offsets, self.longest, self.longest, p, False, False
        )[0].flatten(1)


class PaddedAttention:
    """Pads for attention alone, with public calls only. It suits any GPU."""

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
    if flash:
        return FlashAttention(inputs)
    if not inputs.ids.is_cpu or inputs.offsets[inputs.shape.sequences] < inputs.shape.tokens:
        return PaddedAttention(inputs, dtype)
    return (
        GroupedAttention(inputs, dtype, heads) if torch.is_grad_enabled() else RunAttention(inputs)
    )
