"""BERT's `Layer.forward` again, with its backward pass written out to fuse small kernels.

Gradients of the weight matrices are added straight into their `grad`, on a second stream: nothing
in the backward pass waits for them, and one product of this size does not fill a large GPU.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm
from triton import cdiv, next_power_of_2

from pairtune.models.devices import side_stream
from pairtune.models.packed import kernels
from pairtune.models.packed.bert_layer import Layer
from pairtune.models.packed.encoder import Affine

_NORM_ROWS, _NORM_WARPS = 8, 8
_TILE_ROWS, _TILE_COLUMNS = 32, 128
_PRODUCTS_IN_FLIGHT = 4


class FusedLayers:
    """Runs BERT's layers with Triton's kernels, in place of their own `forward`."""

    def __init__(self) -> None:
        self._in_flight: deque[tuple[torch.cuda.Event, Tensor, Tensor]] = deque()

    def __call__(self, layer: Layer, x: Tensor, attention: Any, keep: Tensor | None) -> Tensor:
        x, q, k, v = _Project.apply(self, layer, x, layer.qkv.bias)
        attended = attention.attend(q, k, v, layer.rates[0])
        if keep is not None:
            x, attended = x.index_select(0, keep), attended.index_select(0, keep)
        # Autograd hands these their gradients. The weight matrices get theirs directly.
        mix_vectors = layer.mix.bias, layer.mix_norm.weight, layer.mix_norm.bias
        down_vectors = layer.down.bias, layer.down_norm.weight, layer.down_norm.bias
        vectors = *mix_vectors, *down_vectors, layer.up.bias
        return _AfterAttention.apply(self, layer, x, attended, *vectors)

    @staticmethod
    def dropout_trial(layer: Layer) -> list[tuple[Tensor, Tensor]]:
        """The results of the kernels that apply dropout, each beside plain torch's."""
        norm, p = layer.mix_norm, 0.25
        x, residual, grad = torch.randn(3, 19, len(norm.weight)).to(norm.weight)
        out, *saved = _add_norm(x.clone(), residual, norm, p)
        sums = x.new_zeros(3 * x.shape[1], dtype=torch.float32)
        grads = _add_norm_backward(grad, saved, norm, p, sums)

        _, mask, _ = saved
        residual, x = (each.detach().float().requires_grad_() for each in (residual, x))
        total = residual + x * mask / (1 - p)
        plain = layer_norm(total, x.shape[1:], norm.weight.float(), norm.bias.float(), norm.eps)
        plain_grads = torch.autograd.grad(plain, (residual, x), grad.float())
        return [(out, plain), *zip(grads, plain_grads, strict=True)]

    def add_weight_gradient(self, linear: Affine, grad: Tensor, x: Tensor) -> None:
        """Add to a linear layer's weight gradient, given its input and its output's gradient."""
        total: Any = linear.weight.grad
        if not grad.is_cuda:
            total.addmm_(grad.T, x)
            return
        stream = side_stream(grad.device, "weight gradients")
        stream.wait_stream(torch.cuda.current_stream(grad.device))
        with torch.cuda.stream(stream):
            total.addmm_(grad.T, x)
        # Holding the operands keeps their memory from being reused while the product runs.
        self._in_flight.append((stream.record_event(), grad, x))
        self.finish(leave=_PRODUCTS_IN_FLIGHT)

    def finish(self, leave: int = 0) -> None:
        """Make the current stream wait for all products but the latest `leave`."""
        while len(self._in_flight) > leave:
            done, grad, _ = self._in_flight.popleft()
            torch.cuda.current_stream(grad.device).wait_event(done)


class _Project(torch.autograd.Function):
    """A layer's joined projection: x -> (x, q, k, v).

    Passing x through lets one product add the residual's gradient.
    """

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
        q, k, v = (grad.contiguous() for grad in grads)
        grid = (*_tiles(x), 3)
        kernels.launch(
            kernels.join_three, grid, q=q, k=k, v=v, out=joined, sums=sums, **_tile_sizes(x)
        )
        ctx.fused.add_weight_gradient(ctx.layer.qkv, joined, x)
        return None, None, grad_x.addmm_(joined, ctx.layer.qkv.weight), sums.to(x.dtype)


class _AfterAttention(torch.autograd.Function):
    """The rest of a layer: mix, add and norm, then the MLP, add and norm."""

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
        mix_sums, down_sums, up_sums = sums.split([3 * sizes[0], 3 * sizes[0], sizes[-1]])

        grad_middle, grad = _add_norm_backward(
            grad.contiguous(), saved[3:], layer.down_norm, ctx.rates[1], down_sums
        )
        fused.add_weight_gradient(layer.down, grad, active)
        grad = grad @ layer.down.weight
        kernels.launch(
            kernels.gelu_backward,
            _tiles(wide),
            grad=grad,
            x=wide,
            sums=up_sums,
            **_tile_sizes(wide),
        )
        fused.add_weight_gradient(layer.up, grad, middle)
        grad_middle.addmm_(grad, layer.up.weight)
        grad_x, grad = _add_norm_backward(
            grad_middle, saved[:3], layer.mix_norm, ctx.rates[0], mix_sums
        )
        fused.add_weight_gradient(layer.mix, grad, attended)
        return None, None, grad_x, grad @ layer.mix.weight, *sums.to(grad.dtype).split(sizes)


def _add_norm(x: Tensor, residual: Tensor, norm: Affine, p: float) -> Any:
    """norm(residual + dropout(x)), followed by the tensors that its backward pass needs."""
    rows, width = x.shape
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(1 - p) if p else None
    out, stats = torch.empty_like(x), x.new_empty(rows, 2, dtype=torch.float32)
    kernels.launch(
        kernels.add_norm,
        (rows,),
        x=x,
        residual=residual,
        mask=mask,
        weight=norm.weight,
        bias=norm.bias,
        out=out,
        stats=stats,
        scale=1 / (1 - p),
        eps=norm.eps,
        WIDTH=width,
        BLOCK=next_power_of_2(width),
    )
    return out, x, mask, stats


def _add_norm_backward(
    grad: Tensor, saved: list[Tensor], norm: Affine, p: float, sums: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of the residual and of x.

    Those of x's bias, the norm's weight and the norm's bias are added to `sums`, (3 * width,).
    """
    total, mask, stats = saved
    rows, width = grad.shape
    grad_residual, grad_x = torch.empty_like(grad), torch.empty_like(grad)
    kernels.launch(
        kernels.add_norm_backward,
        (cdiv(rows, _NORM_ROWS),),
        grad=grad,
        total=total,
        mask=mask,
        weight=norm.weight,
        stats=stats,
        grad_residual=grad_residual,
        grad_x=grad_x,
        sums=sums,
        scale=1 / (1 - p),
        rows=rows,
        WIDTH=width,
        BLOCK=next_power_of_2(width),
        ROWS=_NORM_ROWS,
        num_warps=_NORM_WARPS,
    )
    return grad_residual, grad_x


def _tiles(x: Tensor) -> tuple[int, int]:
    """The grid of tiles that covers a matrix."""
    return cdiv(x.shape[0], _TILE_ROWS), cdiv(x.shape[1], _TILE_COLUMNS)


def _tile_sizes(x: Tensor) -> dict[str, int]:
    """The arguments that tell a kernel of x's shape and of its tiles'."""
    return {"rows": x.shape[0], "WIDTH": x.shape[1], "BLOCK": _TILE_COLUMNS, "ROWS": _TILE_ROWS}
