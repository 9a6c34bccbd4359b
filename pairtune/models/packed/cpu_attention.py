"""Attention on a CPU, where launches are free, and arithmetic and copies are not.

Both kinds are called as those of `_attention.py` are. Their batches have no filler.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from pairtune.models.network import Inputs
from pairtune.models.packed.dropout import cpu_mask
from pairtune.models.packed.padding import joined, length_groups

_SEQUENCES_IN_GROUP = 6


class RunAttention:
    """For scoring, where batches are sorted by length.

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
        return joined(outputs)


class GroupedAttention:
    """For training: pads groups of similar length, in the very layout that `bmm` wants.

    A slot is one head of one token in that layout: groups, then sequences, heads and positions.
    """

    def __init__(self, inputs: Inputs, dtype: torch.dtype, heads: int) -> None:
        offsets = inputs.offsets[: inputs.shape.sequences + 1].numpy().astype(np.int64)
        lengths, head = np.diff(offsets), np.arange(heads)[:, None]
        groups = [g.numpy() for g in length_groups(torch.from_numpy(lengths), _SEQUENCES_IN_GROUP)]
        sources, reals, self.biases = [], [], []
        for group in groups:
            steps, ends = np.arange(lengths[group].max()), lengths[group, None, None]
            real = np.repeat(steps < ends, heads, axis=1)
            tokens = offsets[group, None, None] + np.minimum(steps, ends - 1)
            sources.append((tokens * heads + head).ravel())
            reals.append(real.ravel())
            bias = np.where(real, 0, -np.inf).reshape(-1, 1, len(steps))
            self.biases.append(torch.from_numpy(bias).to(dtype))
        source, real = np.concatenate(sources), np.concatenate(reals)
        slot = np.empty(inputs.shape.tokens * heads, np.int64)
        slot[source[real]] = np.flatnonzero(real)

        # Row numbers for gathers between that layout and the flat one: of `out`, and of `qkv`.
        part = np.arange(3)[:, None]
        self.source, self.slot = torch.from_numpy(source), torch.from_numpy(slot)
        self.padding = torch.from_numpy(np.flatnonzero(~real))
        qkv_source = (source // heads * 3 + part) * heads + source % heads
        qkv_slot = slot.reshape(-1, 1, heads) + part * len(source)
        self.qkv_source = torch.from_numpy(qkv_source.ravel())
        self.qkv_slot = torch.from_numpy(qkv_slot.ravel())

    def __call__(self, qkv: Tensor, p: float) -> Tensor:
        return _Grouped.apply(qkv, self, p)

    def groups(self, *padded: Tensor) -> Any:
        """For each group, its bias and its (sequences * heads, length, head_dim) of each tensor."""
        sizes = [bias.numel() for bias in self.biases]
        for bias, *parts in zip(self.biases, *(t.split(sizes) for t in padded), strict=True):
            yield bias, *(part.view(len(bias), -1, part.shape[1]) for part in parts)


class _Grouped(torch.autograd.Function):
    """Written out, it takes two gathers each way. Autograd would add copies between them."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, layout: GroupedAttention, p: float) -> Tensor:
        size = qkv.shape[-1]
        padded = qkv.view(-1, size).index_select(0, layout.qkv_source).view(3, -1, size)
        out, saved, ctx.gain = torch.empty_like(padded[0]), [], 1.0
        for bias, q, k, v, result in layout.groups(*padded, out):
            kept = weights = torch.baddbmm(bias, q, k.mT, alpha=size**-0.5).softmax(-1)
            if p:
                mask, ctx.gain = cpu_mask(weights, p)
                kept = mask.mul_(weights)
            result.baddbmm_(kept, v, beta=0, alpha=ctx.gain)
            saved += [weights, kept]
        ctx.layout, ctx.shape = layout, qkv.shape
        ctx.save_for_backward(padded, *saved)
        return out.index_select(0, layout.slot).view(len(qkv), -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (padded, *saved), layout, size = ctx.saved_tensors, ctx.layout, ctx.shape[-1]
        above = grad.reshape(-1, size).index_select(0, layout.source)
        above.index_fill_(0, layout.padding, 0)
        grads, both = torch.empty_like(padded), ctx.gain * size**-0.5
        groups = zip(layout.groups(*padded, above, *grads), saved[::2], saved[1::2], strict=True)
        for (_, q, k, v, pull, grad_q, grad_k, grad_v), weights, kept in groups:
            grad_v.baddbmm_(kept.mT, pull, beta=0, alpha=ctx.gain)
            slope = torch.bmm(pull, v.mT).mul_(kept)
            slope.addcmul_(weights, slope.sum(-1, keepdim=True), value=-1)
            grad_q.baddbmm_(slope, k, beta=0, alpha=both)
            grad_k.baddbmm_(slope.mT, q, beta=0, alpha=both)
        return grads.view(-1, size).index_select(0, layout.qkv_slot).view(ctx.shape), None, None
