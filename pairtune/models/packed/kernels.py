"""Triton kernels. Each saves passes over memory, and has a plain-torch twin that tests hold it to.

The layer kernels' twin is `Layer.forward` with autograd, and `adamw`'s is torch's own AdamW.
A kernel that takes `sums` adds its column sums to that float32 buffer.
"""

from typing import Any

import triton
import triton.language as tl

from pairtune.models.devices import current_device
from pairtune.models.faults import KernelFailed
from pairtune.utils.errors import brief


def launch(kernel: Any, grid: tuple[int, ...], **arguments: Any) -> None:
    """Run a kernel on the GPU that holds its first argument, compiling it if need be.

    Triton itself launches on the thread's current GPU, which in a new thread is the first.
    """
    device = next(iter(arguments.values())).device
    try:
        with current_device(device):
            # Triton 3.9 warns unless told whether to fuse a multiplication with an addition.
            kernel[grid](**arguments, enable_fp_fusion=True)
    except Exception as error:
        raise KernelFailed(brief(error)) from error


@triton.jit
def add_norm(
    x: tl.tensor,
    residual: tl.tensor,
    mask: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    stats: tl.tensor,
    scale: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """out = norm(residual + dropout(x)), one row a program. x is overwritten with that sum."""
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, BLOCK)
    inside = column < WIDTH
    at = row * WIDTH + column
    total = tl.load(x + at, inside, 0.0).to(tl.float32)
    if mask is not None:
        total = tl.where(tl.load(mask + at, inside, 0) != 0, total * scale, 0.0)
    total += tl.load(residual + at, inside, 0.0).to(tl.float32)
    mean = tl.sum(total) / WIDTH
    centred = tl.where(inside, total - mean, 0.0)
    inverse = tl.rsqrt(tl.sum(centred * centred) / WIDTH + eps)
    gain = tl.load(weight + column, inside).to(tl.float32)
    shift = tl.load(bias + column, inside).to(tl.float32)
    tl.store(out + at, centred * inverse * gain + shift, inside)
    tl.store(x + at, total, inside)
    tl.store(stats + 2 * row, mean)
    tl.store(stats + 2 * row + 1, inverse)


@triton.jit(do_not_specialize=["rows"])
def add_norm_backward(
    grad: tl.tensor,
    total: tl.tensor,
    mask: tl.tensor,
    weight: tl.tensor,
    stats: tl.tensor,
    grad_residual: tl.tensor,
    grad_x: tl.tensor,
    sums: tl.tensor,
    scale: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """The backward pass of `add_norm`, ROWS rows a program.

    sums is (3, WIDTH): the gradients of x's bias, of the norm's weight and of its bias.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.arange(0, BLOCK)
    wanted = column < WIDTH
    inside = (row < rows) & wanted[None, :]
    at = row * WIDTH + column[None, :]
    mean = tl.load(stats + 2 * row, row < rows, 0.0)
    inverse = tl.load(stats + 2 * row + 1, row < rows, 0.0)
    above = tl.load(grad + at, inside, 0.0).to(tl.float32)
    normal = (tl.load(total + at, inside, 0.0).to(tl.float32) - mean) * inverse
    pulled = above * tl.load(weight + column, wanted, 0.0).to(tl.float32)[None, :]
    along = tl.sum(pulled * normal, 1)[:, None] / WIDTH
    below = (pulled - normal * along - tl.sum(pulled, 1)[:, None] / WIDTH) * inverse
    tl.store(grad_residual + at, below, inside)
    if mask is not None:
        below = tl.where(tl.load(mask + at, inside, 0) != 0, below * scale, 0.0)
    tl.store(grad_x + at, below, inside)
    tl.atomic_add(sums + column, tl.sum(below, 0), wanted, sem="relaxed")
    tl.atomic_add(sums + WIDTH + column, tl.sum(above * normal, 0), wanted, sem="relaxed")
    tl.atomic_add(sums + 2 * WIDTH + column, tl.sum(above, 0), wanted, sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def gelu_backward(
    grad: tl.tensor,
    x: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Multiply grad in place by the slope of GELU at x."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = (row < rows) & (column < WIDTH)[None, :]
    at = row * WIDTH + column[None, :]
    z = tl.load(x + at, inside, 0.0).to(tl.float32)
    slope = 0.5 + 0.5 * tl.erf(z * 0.7071067811865476)
    slope += z * 0.3989422804014327 * tl.exp(-0.5 * z * z)
    below = tl.load(grad + at, inside, 0.0).to(tl.float32) * slope
    tl.store(grad + at, below, inside)
    tl.atomic_add(sums + column, tl.sum(below, 0), column < WIDTH, sem="relaxed")


@triton.jit(do_not_specialize=["rows"])
def join_three(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Three (rows, WIDTH) tensors side by side in out."""
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = (row < rows) & (column < WIDTH)[None, :]
    at = row * WIDTH + column[None, :]
    part = tl.program_id(2)
    if part == 0:
        values = tl.load(q + at, inside, 0.0)
    elif part == 1:
        values = tl.load(k + at, inside, 0.0)
    else:
        values = tl.load(v + at, inside, 0.0)
    tl.store(out + (3 * row + part) * WIDTH + column[None, :], values, inside)
    summed = tl.sum(values.to(tl.float32), 0)
    tl.atomic_add(sums + part * WIDTH + column, summed, column < WIDTH, sem="relaxed")


@triton.jit
def adamw(
    master: tl.tensor,
    working: tl.tensor,
    grad: tl.tensor,
    first: tl.tensor,
    second: tl.tensor,
    group_of: tl.tensor,
    rates: tl.tensor,
    decays: tl.tensor,
    steps: tl.tensor,
    divisor: tl.tensor,
    skip: tl.tensor,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    EPS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Unscale and clip, update the master weights, write their 16-bit copy and clear grad."""
    block = tl.program_id(0)
    at = block.to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    if tl.load(skip) == 0:
        group = tl.load(group_of + block)
        rate, step = tl.load(rates + group), tl.load(steps + group)
        g = tl.load(grad + at).to(tl.float32) / tl.load(divisor)
        m = BETA1 * tl.load(first + at) + (1 - BETA1) * g
        v = BETA2 * tl.load(second + at) + (1 - BETA2) * g * g
        m_share = 1 - tl.exp(step * tl.log(BETA1))
        v_share = 1 - tl.exp(step * tl.log(BETA2))
        w = tl.load(master + at) * (1 - rate * tl.load(decays + group))
        w -= rate / m_share * m / (tl.sqrt(v / v_share) + EPS)
        tl.store(first + at, m)
        tl.store(second + at, v)
        tl.store(master + at, w)
        if working is not None:
            tl.store(working + at, w)
    tl.store(grad + at, tl.zeros([BLOCK], tl.float32))
