"""Scoring on a CPU, where the weights stand still and batches are sorted by length."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention

from pairtune.models.network import Inputs

Kernel = Callable[[Tensor, bool], Tensor]
"""A linear layer on (rows, features), and whether GELU follows it."""

_USUAL_ROWS = 2048
_LONGEST_WRITTEN_OUT = 512
"""Beyond this, a whole matrix of scores would take too much memory."""
_SAFE_SUMS = 2.0**-100, 2.0**100


def float_kernel(weight: Tensor, bias: Tensor | None) -> Kernel | None:
    """oneDNN's product, with the weights laid out once and GELU fused. None where it has none."""
    ops = torch.ops.mkldnn
    if not torch.backends.mkldnn.is_available() or weight.dtype == torch.float16:
        return None
    if weight.dtype == torch.bfloat16 and not ops._is_mkldnn_bf16_supported():
        return None
    laid_out = ops._reorder_linear_weight(weight, _USUAL_ROWS)

    def multiply(x: Tensor, gelu: bool) -> Tensor:
        after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
        return ops._linear_pointwise(x.to(weight.dtype), laid_out, bias, *after)

    return multiply


class SortedAttention:
    """Attention for scoring on a CPU: called as those of attention.py are, but with no dropout.

    It pads a batch to its longest sequence, which costs little since all are about as long.
    """

    def __init__(self, inputs: Inputs, heads: int) -> None:
        count, tokens, self.longest = inputs.shape
        offsets = inputs.offsets[: count + 1].numpy().astype(np.int64)
        lengths, steps = np.diff(offsets)[:, None], np.arange(self.longest)
        real, grid = steps < lengths, offsets[:-1, None] + np.minimum(steps, lengths - 1)
        self._shortest = int(lengths.min())
        self._grid = torch.from_numpy(grid)
        self._bias = torch.from_numpy(np.where(real, 0, -np.inf)[:, None]).float()
        # Row numbers for gathers between the flat layout and (heads, sequences, longest).
        parts = np.arange(3 * heads)[:, None]
        self._there = torch.from_numpy((grid.ravel() * 3 * heads + parts).ravel())
        slots = np.zeros((tokens, 1), np.int64)
        slots[: offsets[-1], 0] = np.flatnonzero(real)
        self._back = torch.from_numpy((slots + grid.size * np.arange(heads)).ravel())

    def __call__(
        self, qkv: Tensor, p: float = 0, scale: float | None = None, add_scores: Any = None
    ) -> Tensor:
        """`add_scores(scores, q, k, scale)` may add terms; tensors are (heads, sequences, ...)."""
        tokens, _, heads, size = qkv.shape
        padded = qkv.view(-1, size).index_select(0, self._there)
        q, k, v = padded.view(3, heads, -1, self.longest, size)
        if self.longest > _LONGEST_WRITTEN_OUT and add_scores is None:
            out = scaled_dot_product_attention(q, k, v, self._bias[None].to(q.dtype))
        else:
            out = self._attend(q, k, v, (scale or size**-0.5) / math.log(2), add_scores)
        return out.reshape(-1, size).index_select(0, self._back).view(tokens, -1)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, add_scores: Any) -> Tensor:
        """softmax(q k) v, where `scale` is for powers of two.

        torch's softmax over short rows takes several times as long as both products. Here the
        scores are raised to powers as they are, and shifted only if that leaves the safe range.
        """
        for shifted in (False, True):
            scores = q.new_empty(*q.shape[:3], self.longest)
            scores.flatten(0, 1).baddbmm_(q.flatten(0, 1), k.flatten(0, 1).mT, beta=0, alpha=scale)
            if add_scores is not None:
                add_scores(scores, q, k, scale)
            if self._shortest < self.longest:
                tail = slice(self._shortest, None)
                scores[..., tail] += self._bias[..., tail].to(scores.dtype)
            if shifted or scores.dtype == torch.float16:
                scores -= scores.amax(-1, keepdim=True)
            sums = scores.exp2_().sum(-1, keepdim=True)
            low, high = sums.aminmax()
            if _SAFE_SUMS[0] < low.item() and high.item() < _SAFE_SUMS[1]:
                break
        return (scores @ v).div_(sums)

    def of_first(self, x: Tensor, weight: Tensor, bias: Tensor, heads: int) -> Tensor:
        """Attention for each sequence's first token alone, from the input of the joined projection.

        With one query, it is cheaper to take that query back through the keys' weights, and the
        pooled tokens through the values', than to project every token.
        """
        width, states = x.shape[1], x.float()[self._grid]
        for_q, for_k, for_v = weight.float().view(3, heads, -1, width)
        q = linear(states[:, 0], for_q.flatten(0, 1), bias[:width].float())
        probes = torch.einsum("shd,hdw->shw", q.view(len(q), heads, -1), for_k)
        scores = torch.baddbmm(self._bias, probes, states.mT, alpha=(width // heads) ** -0.5)
        pooled = torch.einsum("shw,hdw->shd", scores.softmax(-1) @ states, for_v)
        return (pooled.flatten(1) + bias[-width:]).to(x.dtype)
