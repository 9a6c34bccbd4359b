"""Embeddings. On a CPU their gradient goes straight into the rows that were used."""

from typing import Any

import torch
from torch import Tensor


def look_up(table: Tensor, ids: Tensor, frozen_row: int | None) -> Tensor:
    if table.is_cpu:
        return _Lookup.apply(table, ids, frozen_row)
    return torch.nn.functional.embedding(ids, table, frozen_row)


class _Lookup(torch.autograd.Function):
    """Autograd would fill, and then add, a second table of mostly zeros."""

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
