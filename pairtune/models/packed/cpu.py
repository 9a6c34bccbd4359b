"""Operations that are done differently on a CPU, where launches are free and copies are not.

Embeddings and linear layers add their gradients straight into the weight's `grad`, where autograd
would fill a second matrix first. Dropout cuts its masks from random bits, where torch draws each
element's fate separately. Attention here takes batches with no filler.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pairtune.models.devices import prefers_onednn
from pairtune.models.network import Inputs

_LEVELS = 2**16
_SEQUENCES_IN_GROUP = 6


def look_up(table: Tensor, ids: Tensor, frozen_row: int | None) -> Tensor:
    """Rows of an embedding table. `frozen_row`, the padding token's, gets no gradient."""
    if table.is_cpu:
        return _Lookup.apply(table, ids, frozen_row)
    return nn.functional.embedding(ids, table, frozen_row)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A linear layer on (rows, features)."""
    if weight.is_cpu:
        return _Linear.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class _Lookup(torch.autograd.Function):
    """An embedding whose backward pass touches only the rows that were read."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, frozen_row: int | None) -> Tensor:
        ctx.table, ctx.ids, ctx.frozen_row = table, ids, frozen_row
        return table.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        total = ctx.table.grad
        rows, slots = ctx.ids.long().unique(return_inverse=True)
        sums = total.index_select(0, rows).float().index_add_(0, slots, grad.float())
        total.index_copy_(0, rows, sums.to(total.dtype))
        if ctx.frozen_row is not None:
            total[ctx.frozen_row].zero_()
        return None, None, None


class _Linear(torch.autograd.Function):
    """A linear layer whose backward pass adds straight into the weight's `grad`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        ctx.save_for_backward(x if weight.requires_grad else None)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (x,) = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        total = ctx.weight.grad
        if for_weight and not prefers_onednn(x.dtype):
            total.addmm_(grad.T, x)
        elif for_weight and x.shape[1] < grad.shape[1]:  # The first operand gets copied.
            total.add_(_product(x.T, grad.T, None).T)
        elif for_weight:
            total.add_(_product(grad.T, x.T, None))
        grad_x = _product(grad, ctx.weight.T, None) if for_x else None
        return grad_x, None, grad.sum(0) if for_bias else None


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """x @ weight.T + bias, by the faster library for this CPU."""
    if prefers_onednn(x.dtype):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
    """torch's dropout, with cheaper masks on a CPU."""
    if not p or not training:
        return x
    if not x.is_cpu:
        return nn.functional.dropout(x, p)
    mask, scale = cpu_mask(x, p)
    return torch.addcmul(x.new_zeros(()), x, mask, value=scale)


def add_dropped(residual: Tensor, x: Tensor, p: float) -> Tensor:
    """residual + dropout(x). It may overwrite x."""
    if not p or not x.is_cpu:
        return dropout(x, p).add_(residual)
    mask, scale = cpu_mask(x, p)
    return torch.addcmul(residual, x, mask, value=scale)


def cpu_mask(x: Tensor, p: float) -> tuple[Tensor, float]:
    """A dropout mask for x, each element from 16 random bits, and the scale that keeps the mean."""
    # Seeding from torch leaves torch's generator as the only random state.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw(math.ceil(x.numel() / 4)).view(np.int16)[: x.numel()]
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    mask = torch.from_numpy((bits >= dropped - _LEVELS // 2).view(np.uint8))
    return mask.view(x.shape).to(x.dtype), _LEVELS / (_LEVELS - dropped)


def length_groups(lengths: Tensor, most: int) -> tuple[Tensor, ...]:
    """The sequences' numbers, shortest first, in even groups of at most `most`."""
    return lengths.argsort(stable=True).tensor_split(math.ceil(len(lengths) / most))


def joined(parts: list[Tensor]) -> Tensor:
    """torch.cat, without the copy where there is one part."""
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class GroupedAttention:
    """Attention for training on a CPU. It pads groups of similar length, in the layout of `bmm`.

    A slot is one head of one token in that layout: groups, then sequences, heads and positions.
    """

    def __init__(self, inputs: Inputs, dtype: torch.dtype, heads: int) -> None:
        offsets = inputs.offsets[: inputs.shape.sequences + 1].numpy().astype(np.int64)
        lengths, head = np.diff(offsets), np.arange(heads)[:, None]
        groups = length_groups(torch.from_numpy(lengths), _SEQUENCES_IN_GROUP)
        sources, reals, self.biases = [], [], []
        for group in map(Tensor.numpy, groups):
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
    """`GroupedAttention` with its backward pass written out.

    It takes two gathers each way, where autograd would add copies between them.
    """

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
        padded, *saved = ctx.saved_tensors
        layout, size = ctx.layout, ctx.shape[-1]
        above = grad.reshape(-1, size).index_select(0, layout.source)
        above.index_fill_(0, layout.padding, 0)
        grads, score_gain = torch.empty_like(padded), ctx.gain * size**-0.5
        groups = zip(layout.groups(*padded, above, *grads), saved[::2], saved[1::2], strict=True)
        for (_, q, k, v, grad_out, grad_q, grad_k, grad_v), weights, kept in groups:
            grad_v.baddbmm_(kept.mT, grad_out, beta=0, alpha=ctx.gain)
            grad_scores = torch.bmm(grad_out, v.mT).mul_(kept)
            grad_scores.addcmul_(weights, grad_scores.sum(-1, keepdim=True), value=-1)
            grad_q.baddbmm_(grad_scores, k, beta=0, alpha=score_gain)
            grad_k.baddbmm_(grad_scores.mT, q, beta=0, alpha=score_gain)
        return grads.view(-1, size).index_select(0, layout.qkv_slot).view(ctx.shape), None, None
