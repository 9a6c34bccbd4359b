"""BERT's `Layer.forward` again, with its backward pass written out to fuse small kernels.

Gradients of the weight matrices are added straight into their `grad`, on a second stream: nothing
in the backward pass waits for them, and one product of this size does not fill a large GPU.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu
from triton import cdiv, next_power_of_2

from pairtune.models.devices import side_stream
from pairtune.models.packed import kernels
from pairtune.models.packed.bert import Layer
from pairtune.models.packed.encoder import Affine

_NORM_ROWS, _NORM_WARPS = 8, 8
_TILE_ROWS, _TILE_COLUMNS = 32, 128
_PRODUCTS_IN_FLIGHT = 4


class FusedLayers:
    def __init__(self) -> None:
        self._in_flight: deque[tuple[torch.cuda.Event, Tensor, Tensor]] = deque()

    def __call__(self, layer: Layer, x: Tensor, attention: Any, keep: Tensor | None) -> Tensor:
        x, q, k, v = _Project.apply(self, layer, x, layer.qkv.bias)
        attended = attention.attend(q, k, v, layer.rates[0])
        if keep is not None:
            x, attended = x.index_select(0, keep), attended.index_select(0, keep)
        vectors = (
            *(layer.mix.bias, layer.mix_norm.weight, layer.mix_norm.bias),
            *(layer.down.bias, layer.down_norm.weight, layer.down_norm.bias),
            layer.up.bias,
        )
        return _AfterAttention.apply(self, layer, x, attended, *vectors)

    def add_weight_gradient(self, linear: Affine, grad: Tensor, x: Tensor) -> None:
        total: Any = linear.weight.grad
        if not grad.is_cuda:
            total.addmm_(grad.T, x)
            return
        stream = side_stream(grad.device, "weight gradients")
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            total.addmm_(grad.T, x)
        # Holding the operands keeps their memory from being reused while the product runs.
        self._in_flight.append((stream.record_event(), grad, x))
        self.finish(leave=_PRODUCTS_IN_FLIGHT)

    def finish(self, leave: int = 0) -> None:
        """Make the current stream wait for the products."""
        while len(self._in_flight) > leave:
            torch.cuda.current_stream().wait_event(self._in_flight.popleft()[0])


class _Project(torch.autograd.Function):
    """x -> (x, q, k, v). Passing x through lets one product add the residual's gradient."""

    @staticmethod
    def forward(ctx: Any, fused: FusedLayers, layer: Layer, x: Tensor, _: Tensor) -> Any:
        ctx.fused, ctx.layer = fused, layer
        ctx.save_for_backward(x)
        return x.view_as(x), *layer.qkv.linear(x).view(len(x), 3, layer.heads, -1).unbind(1)

    @staticmethod
    def backward(ctx: Any, grad_x: Tensor, *grads: Tensor) -> Any:  # type: ignore[override]
        (x,) = ctx.saved_tensors
        rows, width = x.shape
        joined = x.new_empty(rows, 3 * width)
        sums = x.new_zeros(3 * width, dtype=torch.float32)
        kernels.join_three[(*_tiles(x), 3)](
            *(grad.contiguous() for grad in grads),
            *(joined, sums, rows, width, _TILE_COLUMNS, _TILE_ROWS),
        )
        ctx.fused.add_weight_gradient(ctx.layer.qkv, joined, x)
        return None, None, grad_x.addmm_(joined, ctx.layer.qkv.weight), sums.to(x.dtype)


class _AfterAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: FusedLayers, layer: Layer, x: Tensor, attended: Tensor, *_: Tensor
    ) -> Tensor:
        ctx.fused, ctx.layer, ctx.rates = fused, layer, layer.rates[1:]
        middle, *mixed = _add_norm(layer.mix.linear(attended), x, layer.mix_norm, ctx.rates[0])
        wide = layer.up.linear(middle)
        active = gelu(wide)
        out, *lowered = _add_norm(layer.down.linear(active), middle, layer.down_norm, ctx.rates[1])
        ctx.save_for_backward(attended, middle, wide, active, *mixed, *lowered)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        fused, layer = ctx.fused, ctx.layer
        attended, middle, wide, active, *saved = ctx.saved_tensors
        sizes = [grad.shape[1]] * 6 + [wide.shape[1]]
        sums = grad.new_zeros(sum(sizes), dtype=torch.float32)
        parts = sums.split(sizes)

        grad_middle, grad = _add_norm_backward(
            grad.contiguous(), saved[3:], layer.down_norm, ctx.rates[1], parts[3]
        )
        fused.add_weight_gradient(layer.down, grad, active)
        grad = grad @ layer.down.weight
        kernels.gelu_backward[_tiles(wide)](
            grad, wide, parts[6], *wide.shape, _TILE_COLUMNS, _TILE_ROWS
        )
        fused.add_weight_gradient(layer.up, grad, middle)
        grad_x, grad = _add_norm_backward(
            grad_middle.addmm_(grad, layer.up.weight),
            *(saved[:3], layer.mix_norm, ctx.rates[0], parts[0]),
        )
        fused.add_weight_gradient(layer.mix, grad, attended)
        return None, None, grad_x, grad @ layer.mix.weight, *sums.to(grad.dtype).split(sizes)


def _add_norm(x: Tensor, residual: Tensor, norm: Affine, p: float) -> Any:
    """norm(residual + dropout(x)), then what its backward pass needs."""
    rows, width = x.shape
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(1 - p) if p else None
    out, stats = torch.empty_like(x), x.new_empty(rows, 2, dtype=torch.float32)
    kernels.add_norm[(rows,)](
        *(x, residual, mask, norm.weight, norm.bias, out, stats),
        *(1 / (1 - p), norm.eps, width, next_power_of_2(width)),
    )
    return out, x, mask, stats


def _add_norm_backward(
    grad: Tensor, saved: list[Tensor], norm: Affine, p: float, sums: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the residual and of x. Three vectors' gradients go to sums and after."""
    total, mask, stats = saved
    rows, width = grad.shape
    grad_residual, grad_x = torch.empty_like(grad), torch.empty_like(grad)
    kernels.add_norm_backward[(cdiv(rows, _NORM_ROWS),)](
        *(grad, total, mask, norm.weight, stats, grad_residual, grad_x, sums),
        *(1 / (1 - p), rows, width, next_power_of_2(width), _NORM_ROWS),
        num_warps=_NORM_WARPS,
    )
    return grad_residual, grad_x


def _tiles(x: Tensor) -> tuple[int, int]:
    return cdiv(x.shape[0], _TILE_ROWS), cdiv(x.shape[1], _TILE_COLUMNS)
