"""Self-attention over a flat run of tokens that never crosses from one sequence into the next.

Each kind is built once for a batch, and then called by every layer with:
    qkv:     (tokens, 3, heads, head_dim)
    p:       the dropout rate
    returns: (tokens, heads * head_dim)
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from pairtune.models._networks._dropout import dropout
from pairtune.models._networks._network import Inputs

# cuDNN's attention is left out: it compiles anew for each shape.
BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_CPU_GROUPS = 4


class FlashAttention:
    """No padding at all. Needs 16-bit numbers and a GPU of compute capability 8 or more."""

    def __init__(self, inputs: Inputs) -> None:
        self.offsets, self.longest = inputs.offsets, inputs.shape.longest

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        q, k, v = qkv.unbind(1)
        # The public varlen_attn has no dropout, and with offsets and dropout,
        # _efficient_attention_forward gives wrong gradients without a word.
        return torch.ops.aten._flash_attention_forward(
            q, k, v, self.offsets, self.offsets, self.longest, self.longest, p, False, False
        )[0].flatten(1)


class PaddedAttention:
    """Pads for attention alone, with public calls only.

    A GPU gets one block of sequences. A CPU, where launches are free and arithmetic is not,
    gets a few blocks of similar length.
    """

    def __init__(self, inputs: Inputs, dtype: torch.dtype) -> None:
        source, real = inputs.grid()
        blocks = _by_length(source, real) if source.device.type == "cpu" else [(source, real)]
        self.biases = [_bias(mask, dtype) for _, mask in blocks]
        self.source = torch.cat([block.flatten() for block, _ in blocks])
        self.real_slots = torch.cat([mask.flatten() for _, mask in blocks])

        # Every padding slot points at one spare place past the end, which is then cut off.
        count = inputs.shape.tokens
        slot = self.source.new_full((count + 1,), -1)
        numbers = torch.arange(len(self.source), device=source.device)
        slot = slot.scatter_(0, self.source.where(self.real_slots, count), numbers)[:count]
        self.slot = slot.clamp(min=0)
        has_filler = source.device.type != "cpu" or bool((slot < 0).any())
        self.real_tokens = slot >= 0 if has_filler else None

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        padded = _Regroup.apply(qkv.flatten(1), self.source, self.slot, self.real_tokens)
        sizes = [bias.numel() for bias in self.biases]
        blocks = padded.split(sizes) if len(sizes) > 1 else [padded]
        outputs = []
        for block, bias in zip(blocks, self.biases, strict=True):
            parts = block.view(len(bias), -1, *qkv.shape[1:]).unbind(2)
            q, k, v = (part.transpose(1, 2) for part in parts)
            outputs.append(_attend(q, k, v, bias, p).transpose(1, 2).reshape(len(block), -1))
        joined = torch.cat(outputs) if len(outputs) > 1 else outputs[0]
        return _Regroup.apply(joined, self.slot, self.source, self.real_slots)


class RunAttention:
    """For scoring on a CPU, where batches are sorted by length and have no filler.

    Each run of equally long sequences is a view of `qkv`, so nothing is gathered or masked.
    """

    def __init__(self, inputs: Inputs) -> None:
        lengths = inputs.offsets[: inputs.shape.sequences + 1].diff()
        lengths, counts = lengths.unique_consecutive(return_counts=True)
        self.lengths, self.sizes = lengths.tolist(), (lengths * counts).tolist()

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        outputs = []
        for run, length in zip(qkv.split(self.sizes), self.lengths, strict=True):
            q, k, v = run.unflatten(0, (-1, length)).permute(2, 0, 3, 1, 4)
            attended = scaled_dot_product_attention(q, k, v, dropout_p=p)
            outputs.append(attended.transpose(1, 2).reshape(len(run), -1))
        return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def choose_attention(inputs: Inputs, dtype: torch.dtype, flash: bool) -> Any:
    if flash:
        return FlashAttention(inputs)
    scoring_on_cpu = inputs.ids.is_cpu and not torch.is_grad_enabled()
    if scoring_on_cpu and inputs.offsets[inputs.shape.sequences] == inputs.shape.tokens:
        return RunAttention(inputs)
    return PaddedAttention(inputs, dtype)


class _Regroup(torch.autograd.Function):
    """x[there], for a mapping that is one to one on the rows that matter.

    The gradient is then a gather too, where autograd would scatter with atomic adds.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Tensor, back: Tensor, real: Tensor | None) -> Tensor:
        ctx.back, ctx.real = back, real
        return x.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        gathered = grad.index_select(0, ctx.back)
        if ctx.real is not None:
            gathered.mul_(ctx.real[:, None].to(grad.dtype))
        return gathered, None, None, None


def _attend(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, p: float) -> Tensor:
    """q, k, v and the result are (sequences, heads, length, head_dim)."""
    if p and not q.is_cuda:
        # Only CUDA has a fused kernel with dropout.
        scores = torch.add(bias, q @ k.transpose(-1, -2), alpha=q.shape[-1] ** -0.5)
        return dropout(scores.softmax(-1), p) @ v
    with sdpa_kernel(BACKENDS):
        return scaled_dot_product_attention(q, k, v, bias, p)


def _by_length(source: Tensor, real: Tensor) -> list[tuple[Tensor, Tensor]]:
    lengths = real.sum(1).numpy()
    nearly_even = lengths.mean() > 0.9 * lengths.max()
    count = 1 if nearly_even else min(_CPU_GROUPS, len(lengths))
    groups = np.array_split(np.argsort(lengths, kind="stable"), count)
    return [(source[g, : lengths[g].max()], real[g, : lengths[g].max()]) for g in groups]


def _bias(real: Tensor, dtype: torch.dtype) -> Tensor:
    """(sequences, 1, 1, length): 0 for a real key, and minus infinity for padding."""
    bias = torch.zeros(real.shape, dtype=dtype, device=real.device)
    return bias.masked_fill_(~real, -torch.inf)[:, None, None]
