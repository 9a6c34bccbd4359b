"""Triton kernels that save passes over memory. Tests hold each to its plain-torch twin.

The layer kernels' twin is `Layer.forward` with autograd, and `adamw`'s is torch's own AdamW.
A kernel that takes `sums` adds its column sums to that float32 buffer.
"""

import triton
import triton.language as tl


@triton.jit
def dropped(x: tl.tensor, index: tl.tensor, key: tl.tensor, p: tl.tensor) -> tl.tensor:
    """Dropout with no stored mask: an element's fate is a hash of its index and a random key."""
    if p > 0:
        bits = (index.to(tl.uint32) * 0x61C88647) ^ tl.load(key).to(tl.uint32)
        bits = (bits ^ (bits >> 16)) * 0x21F0AAAD
        bits = (bits ^ (bits >> 15)) * 0x735A2D97
        kept = (bits >> 8).to(tl.int32) >= (p * tl.full([], 2**24, tl.float32)).to(tl.int32)
        x = tl.where(kept, x * (1 / (1 - p)), 0.0)
    return x


@triton.jit
def add_norm(
    x: tl.tensor, residual: tl.tensor, weight: tl.tensor, bias: tl.tensor, out: tl.tensor,
    stats: tl.tensor, key: tl.tensor, p: tl.tensor, eps: tl.tensor,
    WIDTH: tl.constexpr, BLOCK: tl.constexpr,
) -> None:  # fmt: skip
    """out = norm(residual + dropout(x)), a row a program. x is overwritten with that sum."""
    row = tl.program_id(0).to(tl.int64)
    column = tl.arange(0, BLOCK)
    inside = column < WIDTH
    at = row * WIDTH + column
    gain = tl.load(weight + column, inside).to(tl.float32)
    shift = tl.load(bias + column, inside).to(tl.float32)
    total = tl.load(residual + at, inside, 0.0).to(tl.float32)
    total += dropped(tl.load(x + at, inside, 0.0).to(tl.float32), at, key, p)
    mean = tl.sum(total) / WIDTH
    centred = tl.where(inside, total - mean, 0.0)
    inverse = tl.rsqrt(tl.sum(centred * centred) / WIDTH + eps)
    tl.store(out + at, centred * inverse * gain + shift, inside)
    tl.store(x + at, total, inside)
    tl.store(stats + 2 * row, mean)
    tl.store(stats + 2 * row + 1, inverse)


@triton.jit(do_not_specialize=["rows"])
def add_norm_backward(
    grad: tl.tensor, total: tl.tensor, weight: tl.tensor, stats: tl.tensor,
    grad_residual: tl.tensor, grad_x: tl.tensor, sums: tl.tensor, key: tl.tensor, p: tl.tensor,
    rows: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr, ROWS: tl.constexpr,
) -> None:  # fmt: skip
    """sums is (3, WIDTH): the gradients of x's bias, of the norm's weight and of its bias."""
    column = tl.arange(0, BLOCK)
    wanted = column < WIDTH
    gain = tl.load(weight + column, wanted, 0.0).to(tl.float32)
    x_sum = tl.zeros([BLOCK], tl.float32)
    gain_sum = tl.zeros([BLOCK], tl.float32)
    shift_sum = tl.zeros([BLOCK], tl.float32)
    for offset in range(ROWS):
        row = tl.program_id(0).to(tl.int64) * ROWS + offset
        inside = wanted & (row < rows)
        at = row * WIDTH + column
        mean = tl.load(stats + 2 * row, row < rows, 0.0)
        inverse = tl.load(stats + 2 * row + 1, row < rows, 0.0)
        above = tl.load(grad + at, inside, 0.0).to(tl.float32)
        normal = (tl.load(total + at, inside, 0.0).to(tl.float32) - mean) * inverse
        pulled = above * gain
        below = (pulled - (normal * tl.sum(pulled * normal) + tl.sum(pulled)) / WIDTH) * inverse
        tl.store(grad_residual + at, below, inside)
        below = dropped(below, at, key, p)
        tl.store(grad_x + at, below, inside)
        x_sum += below
        gain_sum += above * normal
        shift_sum += above
    tl.atomic_add(sums + column, x_sum, wanted, sem="relaxed")
    tl.atomic_add(sums + WIDTH + column, gain_sum, wanted, sem="relaxed")
    tl.atomic_add(sums + 2 * WIDTH + column, shift_sum, wanted, sem="relaxed")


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
