"""Embeddings and linear layers whose gradients, on a CPU, go straight into the weight's `grad`.

Autograd would fill a second matrix of the same size, and then add it.
"""

from typing import Any

import torch
from torch import Tensor


def look_up(table: Tensor, ids: Tensor, frozen_row: int | None) -> Tensor:
    if table.is_cpu:
        return _Lookup.apply(table, ids, frozen_row)
    return torch.nn.functional.embedding(ids, table, frozen_row)


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x is (rows, features)."""
    if weight.is_cpu:
        return _Linear.apply(x, weight, bias)
    return torch.nn.functional.linear(x, weight, bias)


class _Lookup(torch.autograd.Function):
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
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.weight = weight
        ctx.save_for_backward(x if weight.requires_grad else None)
        return torch.addmm(bias, x, weight.T)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        (x,), (for_x, for_weight, for_bias) = ctx.saved_tensors, ctx.needs_input_grad
        if for_weight:
            ctx.weight.grad.addmm_(grad.T, x)
        return grad @ ctx.weight if for_x else None, None, grad.sum(0) if for_bias else None
