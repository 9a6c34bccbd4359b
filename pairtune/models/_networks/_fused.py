"""`Layer.forward` again, with its backward pass written out so that small kernels can be fused.

No parameter's gradient passes through autograd. A matrix's is added straight into its `grad`, on a
second stream, since nothing in the backward pass waits for it. The vectors' are summed in one
float32 buffer, which `finish` hands over.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu
from triton import cdiv, next_power_of_2

from pairtune.models._hardware import side_stream
from pairtune.models._networks import _attention_kernels, _kernels
from pairtune.models._networks._network import Inputs
from pairtune.models._networks._packed import Affine, Layer

HEAD_SIZES = (16, 32, 64)
_ATTEND_TILE, _ATTEND_WARPS = 64, 4
_BACKWARD_TILE, _BACKWARD_WARPS = 64, 4
_NORM_ROWS, _NORM_WARPS = 4, 4
_GELU_ROWS, _GELU_COLUMNS = 32, 128
_PRODUCTS_IN_FLIGHT = 4


class FusedLayers:
    def __init__(self) -> None:
        self._in_flight: deque[tuple[torch.cuda.Event, Tensor, Tensor]] = deque()
        self._vectors: list[Tensor] = []
        self._sums: Tensor | None = None
        self._room = 0

    def __call__(self, layers: Any, x: Tensor, inputs: Inputs, keep: Tensor | None) -> Tensor:
        """x is (tokens, width). With `keep`, only those tokens go on after the last attention."""
        self._room = len(layers) * (9 * x.shape[1] + len(layers[0].up.bias))
        for layer, keys in zip(layers, draw_keys(len(layers), x.device), strict=True):
            x, attended = _Attend.apply(self, layer, inputs, keys, x, layer.qkv.bias)
            if keep is not None and layer is layers[-1]:
                x, attended = x.index_select(0, keep), attended.index_select(0, keep)
            x = _AfterAttention.apply(self, layer, keys, x, attended)
        return x

    def sums_for(self, *vectors: Tensor) -> Tensor:
        """Zeros, to which a kernel adds these parameters' gradients, one after the other."""
        if self._sums is None:
            self._sums = vectors[0].new_zeros(self._room, dtype=torch.float32)
        start = sum(map(len, self._vectors))
        self._vectors += vectors
        return self._sums[start:]

    def add_weight_gradient(self, linear: Affine, grad: Tensor, x: Tensor) -> None:
        total: Any = linear.weight.grad
        if not (grad.is_cuda and _PRODUCTS_IN_FLIGHT):
            total.addmm_(grad.T, x)
            return
        stream = side_stream(grad.device, "weight gradients")
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            total.addmm_(grad.T, x)
        # Holding the operands keeps their memory from being reused while the product runs.
        self._in_flight.append((stream.record_event(), grad, x))
        self._wait(leave=_PRODUCTS_IN_FLIGHT)

    def finish(self) -> list[tuple[Tensor, Tensor]]:
        """End a backward pass. Returns each vector with its gradient."""
        self._wait(leave=0)
        vectors, sums, self._vectors, self._sums = self._vectors, self._sums, [], None
        if sums is None:
            return []
        sizes = [len(vector) for vector in vectors]
        grads = sums[: sum(sizes)].to(vectors[0].dtype).split(sizes)
        return list(zip(vectors, grads, strict=True))

    def _wait(self, leave: int) -> None:
        while len(self._in_flight) > leave:
            torch.cuda.current_stream().wait_event(self._in_flight.popleft()[0])


def draw_keys(layers: int, device: torch.device) -> Tensor:
    """(layers, 3, 4): a key for each of a layer's dropouts, 16 bytes apart as Triton likes."""
    return torch.randint(2**31 - 1, (layers, 3, 4), dtype=torch.int32, device=device)


class _Attend(torch.autograd.Function):
    """x -> (x, attended). Passing x through lets one product add the residual's gradient."""

    @staticmethod
    def forward(
        ctx: Any, fused: FusedLayers, layer: Layer, inputs: Inputs, keys: Tensor, x: Tensor, _: Any
    ) -> Any:
        ctx.fused, ctx.layer, ctx.shape = fused, layer, inputs.shape
        ctx.rest = keys[0], float(layer.rates[0]), layer.heads, x.shape[1] // layer.heads
        out, totals = torch.empty_like(x), x.new_empty(len(x), layer.heads, dtype=torch.float32)
        tensors = layer.qkv.linear(x), inputs.offsets, out, totals
        grid = inputs.shape.spans * layer.heads, cdiv(inputs.shape.longest, _ATTEND_TILE)
        _attention_kernels.attend[grid](*tensors, *ctx.rest, _ATTEND_TILE, num_warps=_ATTEND_WARPS)
        ctx.save_for_backward(x, *tensors)
        return x.view_as(x), out

    @staticmethod
    def backward(ctx: Any, grad_x: Tensor, grad: Tensor) -> Any:  # type: ignore[override]
        x, *tensors = ctx.saved_tensors
        linear, grad_qkv = ctx.layer.qkv, torch.empty_like(tensors[0])
        grid = ctx.shape.spans * ctx.layer.heads, 2 * cdiv(ctx.shape.longest, _BACKWARD_TILE)
        _attention_kernels.attend_backward[grid](
            *(*tensors, grad.contiguous(), grad_qkv, ctx.fused.sums_for(linear.bias)),
            *(*ctx.rest, _BACKWARD_TILE),
            num_warps=_BACKWARD_WARPS,
        )
        ctx.fused.add_weight_gradient(linear, grad_qkv, x)
        return None, None, None, None, grad_x.addmm_(grad_qkv, linear.weight), None


class _AfterAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, fused: FusedLayers, layer: Layer, keys: Tensor, x: Tensor, attended: Tensor
    ) -> Tensor:
        ctx.fused, ctx.layer = fused, layer
        first, second = ctx.dropouts = [(keys[n], float(layer.rates[n])) for n in (1, 2)]
        middle, *mixed = _add_norm(layer.mix.linear(attended), x, layer.mix_norm, first)
        wide = layer.up.linear(middle)
        active = gelu(wide)
        out, *lowered = _add_norm(layer.down.linear(active), middle, layer.down_norm, second)
        ctx.save_for_backward(attended, middle, wide, active, *mixed, *lowered)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:  # type: ignore[override]
        fused, layer = ctx.fused, ctx.layer
        attended, middle, wide, active, *saved = ctx.saved_tensors
        grad_middle, grad = _add_norm_backward(
            fused, grad.contiguous(), saved[2:], layer.down, layer.down_norm, ctx.dropouts[1]
        )
        fused.add_weight_gradient(layer.down, grad, active)
        grad = grad @ layer.down.weight
        _kernels.gelu_backward[cdiv(len(wide), _GELU_ROWS), cdiv(wide.shape[1], _GELU_COLUMNS)](
            grad, wide, fused.sums_for(layer.up.bias), *wide.shape, _GELU_COLUMNS, _GELU_ROWS
        )
        fused.add_weight_gradient(layer.up, grad, middle)
        grad_middle.addmm_(grad, layer.up.weight)
        grad_x, grad = _add_norm_backward(
            fused, grad_middle, saved[:2], layer.mix, layer.mix_norm, ctx.dropouts[0]
        )
        fused.add_weight_gradient(layer.mix, grad, attended)
        return None, None, None, grad_x, grad @ layer.mix.weight


def _add_norm(x: Tensor, residual: Tensor, norm: Affine, dropout: tuple[Tensor, float]) -> Any:
    """norm(residual + dropout(x)), then what its backward pass needs."""
    rows, width = x.shape
    out, stats = torch.empty_like(x), x.new_empty(rows, 2, dtype=torch.float32)
    _kernels.add_norm[(rows,)](
        *(x, residual, norm.weight, norm.bias, out, stats, *dropout),
        *(norm.eps, width, next_power_of_2(width)),
    )
    return out, x, stats


def _add_norm_backward(
    fused: FusedLayers,
    grad: Tensor,
    saved: list[Tensor],
    linear: Affine,
    norm: Affine,
    dropout: tuple[Tensor, float],
) -> tuple[Tensor, Tensor]:
    """The gradients of the residual, and of x, which `linear` made."""
    (total, stats), (rows, width) = saved, grad.shape
    grad_residual, grad_x = torch.empty_like(grad), torch.empty_like(grad)
    sums = fused.sums_for(linear.bias, norm.weight, norm.bias)
    _kernels.add_norm_backward[(cdiv(rows, _NORM_ROWS),)](
        *(grad, total, norm.weight, stats, grad_residual, grad_x, sums, *dropout),
        *(rows, width, next_power_of_2(width), _NORM_ROWS),
        num_warps=_NORM_WARPS,
    )
    return grad_residual, grad_x
