"""An embedding whose gradient goes straight into the rows that were used."""

from typing import Any

import torch
from torch import Tensor

_SMALL_TABLE = 1024


class Lookup(torch.autograd.Function):
    """table[ids]. Autograd would fill, and then add, a second table of mostly zeros."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor, frozen_row: int | None) -> Tensor:
        ctx.table, ctx.ids, ctx.frozen_row = table, ids, frozen_row
        return table.index_select(0, ids)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        total, ids = ctx.table.grad, ctx.ids
        if grad.is_cuda and len(total) <= _SMALL_TABLE:
            # So many tokens share a row that atomic adds would queue up.
            rows = torch.arange(len(total), dtype=ids.dtype, device=ids.device)
            total.addmm_((ids[:, None] == rows).to(grad.dtype).T, grad)
        else:
            # Tokens of one id share a slot, where their gradients are summed in float32.
            ids = ids.long()
            numbers = torch.arange(len(ids), device=ids.device)
            slots = ids.new_empty(len(total)).scatter_(0, ids, numbers).index_select(0, ids)
            sums = total.index_select(0, ids).float().index_add_(0, slots, grad.float())
            total.index_copy_(0, ids, sums.index_select(0, slots).to(total.dtype))
        if ctx.frozen_row is not None:
            total[ctx.frozen_row].zero_()
        return None, None, None
