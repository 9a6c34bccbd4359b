"""Padding a flat run of tokens for attention alone, and taking the padding off again."""

from typing import Any

import torch
from torch import Tensor

from pairtune.models.network import Inputs


class Padding:
    """Pads all sequences to the batch's longest, or groups of similar length to their own.

    Forming groups reads the lengths, so it is for a CPU. Filler tokens belong to no sequence.
    """

    def __init__(self, inputs: Inputs, dtype: torch.dtype, group_size: int | None = None) -> None:
        grids = [inputs.grid()]
        if group_size:
            tokens, real = grids[0]
            lengths = real.sum(1)
            groups = length_groups(lengths, group_size)
            cuts = [(group, slice(int(lengths[group[-1]]))) for group in groups]
            grids = [(tokens[cut], real[cut]) for cut in cuts]
        self.biases = [
            torch.zeros_like(real, dtype=dtype).masked_fill_(~real, -torch.inf) for _, real in grids
        ]
        """For each group, (sequences, length): what to add to the scores of its keys."""
        self._source = joined([tokens.flatten() for tokens, _ in grids])
        self._real_slots = joined([real.flatten() for _, real in grids])

        # Every padding slot points at one spare place past the end, which is then cut off.
        count = inputs.shape.tokens
        slot = self._source.new_full((count + 1,), -1)
        numbers = torch.arange(len(self._source), device=slot.device)
        slot = slot.scatter_(0, self._source.where(self._real_slots, count), numbers)[:count]
        self._slot, self._real_tokens = slot.clamp(min=0), slot >= 0

    def pad(self, x: Tensor) -> list[Tensor]:
        """(tokens, ...) -> for each group, (sequences, length, ...)."""
        padded = _Regroup.apply(x.flatten(1), self._source, self._slot, self._real_tokens)
        sizes = [bias.numel() for bias in self.biases]
        parts = padded.split(sizes) if len(sizes) > 1 else [padded]
        return [
            part.view(*bias.shape, *x.shape[1:])
            for part, bias in zip(parts, self.biases, strict=True)
        ]

    def unpad(self, parts: list[Tensor]) -> Tensor:
        """For each group, (sequences, length, heads, head_dim) -> (tokens, width)."""
        flat = joined([part.flatten(2).flatten(0, 1) for part in parts])
        return _Regroup.apply(flat, self._slot, self._source, self._real_slots)


def length_groups(lengths: Tensor, most: int) -> tuple[Tensor, ...]:
    """The sequences' numbers, shortest first, in even groups of at most `most`."""
    return lengths.argsort(stable=True).tensor_split(-(-len(lengths) // most))


def joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


class _Regroup(torch.autograd.Function):
    """x[there], for a mapping that is one to one on the rows that matter.

    The gradient is then a gather too, where autograd would scatter with atomic adds.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Tensor, back: Tensor, real: Tensor) -> Tensor:
        ctx.back, ctx.real = back, real
        return x.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        return (
            grad.index_select(0, ctx.back).mul_(ctx.real[:, None].to(grad.dtype)),
            None,
            None,
            None,
        )
