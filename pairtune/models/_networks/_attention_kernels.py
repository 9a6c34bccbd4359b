"""Flash attention in Triton, cut for short sequences. Its twin is `PaddedAttention`.

The stock kernel spends most of its time on tiles that a short pair leaves empty, and needs four
launches to go backward. Here a program takes one tile of one head of one span.

    qkv, grad_qkv: (tokens, 3, HEADS, SIZE)
    out, grad_out: (tokens, HEADS, SIZE)
    totals:        (tokens, HEADS) float32; log2 of each softmax's denominator
"""

import triton
import triton.language as tl

from pairtune.models._networks._kernels import dropped

_LOG2_E = tl.constexpr(1.4426950408889634)
# Spaces out the dropout indices of successive queries.
_KEYS_APART = tl.constexpr(4096)


@triton.jit
def attend(
    qkv: tl.tensor, offsets: tl.tensor, out: tl.tensor, totals: tl.tensor, key: tl.tensor,
    p: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    span, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, end = tl.load(offsets + span), tl.load(offsets + span + 1)
    first = start + tl.program_id(1) * TILE
    if first < end:
        queries = first + tl.arange(0, TILE)
        q = _load(qkv, queries, end, head, 3 * HEADS, SIZE)
        peak = tl.full([TILE], -float("inf"), tl.float32)
        total = tl.zeros([TILE], tl.float32)
        mixed = tl.zeros([TILE, SIZE], tl.float32)
        at = start
        while at < end:
            keys = at + tl.arange(0, TILE)
            k = _load(qkv, keys, end, HEADS + head, 3 * HEADS, SIZE)
            v = _load(qkv, keys, end, 2 * HEADS + head, 3 * HEADS, SIZE)
            scores = _dot(q, tl.trans(k)) * (SIZE**-0.5 * _LOG2_E)
            scores = tl.where((keys < end)[None, :], scores, -float("inf"))
            higher = tl.maximum(peak, tl.max(scores, 1))
            weights, fade = tl.exp2(scores - higher[:, None]), tl.exp2(peak - higher)
            total, peak = total * fade + tl.sum(weights, 1), higher
            index = ((queries * HEADS + head) * _KEYS_APART)[:, None] + (keys - start)[None, :]
            mixed = mixed * fade[:, None] + _dot(dropped(weights, index, key, p).to(v.dtype), v)
            at += TILE
        _store(out, mixed * (1 / total)[:, None], queries, end, head, HEADS, SIZE)
        tl.store(totals + queries * HEADS + head, peak + tl.log2(total), queries < end)


@triton.jit
def attend_backward(
    qkv: tl.tensor, offsets: tl.tensor, out: tl.tensor, totals: tl.tensor, grad_out: tl.tensor,
    grad_qkv: tl.tensor, sums: tl.tensor, key: tl.tensor, p: tl.tensor,
    HEADS: tl.constexpr, SIZE: tl.constexpr, TILE: tl.constexpr,
) -> None:  # fmt: skip
    """Half the programs own a tile of keys and half a tile of queries, so no two add together."""
    span, head = tl.program_id(0) // HEADS, tl.program_id(0) % HEADS
    start, end = tl.load(offsets + span), tl.load(offsets + span + 1)
    first = start + tl.program_id(1) // 2 * TILE
    own = first + tl.arange(0, TILE)
    at = start
    if first < end:
        if tl.program_id(1) % 2 == 0:
            # Weights are (keys, queries) here, so that no product needs them transposed.
            k = _load(qkv, own, end, HEADS + head, 3 * HEADS, SIZE)
            v = _load(qkv, own, end, 2 * HEADS + head, 3 * HEADS, SIZE)
            grad_k = tl.zeros([TILE, SIZE], tl.float32)
            grad_v = tl.zeros([TILE, SIZE], tl.float32)
            while at < end:
                rows = at + tl.arange(0, TILE)
                q, above, total, mean = _queries(
                    qkv, out, totals, grad_out, rows, end, head, HEADS, SIZE
                )
                weights = tl.exp2(_dot(k, tl.trans(q)) * (SIZE**-0.5 * _LOG2_E) - total[None, :])
                weights = tl.where((own < end)[:, None], weights, 0.0)
                index = ((rows * HEADS + head) * _KEYS_APART)[None, :] + (own - start)[:, None]
                kept = dropped(weights, index, key, p)
                grad_v += _dot(kept.to(v.dtype), above)
                slope = kept * _dot(v, tl.trans(above)) - weights * mean[None, :]
                grad_k += _dot(slope.to(q.dtype), q)
                at += TILE
            _finish(grad_qkv, sums, grad_k * SIZE**-0.5, own, end, HEADS + head, HEADS, SIZE)
            _finish(grad_qkv, sums, grad_v, own, end, 2 * HEADS + head, HEADS, SIZE)
        else:
            q, above, total, mean = _queries(
                qkv, out, totals, grad_out, own, end, head, HEADS, SIZE
            )
            grad_q = tl.zeros([TILE, SIZE], tl.float32)
            while at < end:
                rows = at + tl.arange(0, TILE)
                k = _load(qkv, rows, end, HEADS + head, 3 * HEADS, SIZE)
                v = _load(qkv, rows, end, 2 * HEADS + head, 3 * HEADS, SIZE)
                weights = tl.exp2(_dot(q, tl.trans(k)) * (SIZE**-0.5 * _LOG2_E) - total[:, None])
                weights = tl.where((rows < end)[None, :], weights, 0.0)
                index = ((own * HEADS + head) * _KEYS_APART)[:, None] + (rows - start)[None, :]
                pulled = dropped(_dot(above, tl.trans(v)), index, key, p)
                grad_q += _dot((weights * (pulled - mean[:, None])).to(k.dtype), k)
                at += TILE
            _finish(grad_qkv, sums, grad_q * SIZE**-0.5, own, end, head, HEADS, SIZE)


@triton.jit
def _queries(
    qkv: tl.tensor, out: tl.tensor, totals: tl.tensor, grad_out: tl.tensor, rows: tl.tensor,
    end: tl.tensor, head: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr,
) -> tuple:  # fmt: skip
    """q, the output's gradient, the totals, and the mean gradient of each query's weights."""
    q = _load(qkv, rows, end, head, 3 * HEADS, SIZE)
    above = _load(grad_out, rows, end, head, HEADS, SIZE)
    result = _load(out, rows, end, head, HEADS, SIZE)
    total = tl.load(totals + rows * HEADS + head, rows < end, 0.0)
    return q, above, total, tl.sum(above.to(tl.float32) * result.to(tl.float32), 1)


@triton.jit
def _finish(
    grad_qkv: tl.tensor, sums: tl.tensor, grad: tl.tensor, rows: tl.tensor, end: tl.tensor,
    part: tl.tensor, HEADS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    _store(grad_qkv, grad, rows, end, part, 3 * HEADS, SIZE)
    tl.atomic_add(sums + part * SIZE + tl.arange(0, SIZE), tl.sum(grad, 0), sem="relaxed")


@triton.jit
def _places(rows: tl.tensor, part: tl.tensor, PARTS: tl.constexpr, SIZE: tl.constexpr) -> tl.tensor:
    return (rows.to(tl.int64) * PARTS + part)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]


@triton.jit
def _load(
    table: tl.tensor, rows: tl.tensor, end: tl.tensor, part: tl.tensor,
    PARTS: tl.constexpr, SIZE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """table[rows, part] of a (tokens, PARTS, SIZE) table; zero from row `end` on."""
    return tl.load(table + _places(rows, part, PARTS, SIZE), (rows < end)[:, None], 0.0)


@triton.jit
def _store(
    table: tl.tensor, values: tl.tensor, rows: tl.tensor, end: tl.tensor, part: tl.tensor,
    PARTS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    tl.store(table + _places(rows, part, PARTS, SIZE), values, (rows < end)[:, None])


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, input_precision="ieee")
