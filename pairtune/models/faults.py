"""Noticing that a fast path has failed, and saying how in one line."""

import torch
from torch import Tensor


class KernelFailed(RuntimeError):
    """A GPU kernel did not compile or launch. The work can be done again without it."""


def brief(error: BaseException) -> str:
    """The first line of an error's message, to quote in one of our own."""
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether two tensors differ by at most this share of the expected norm. NaN never agrees."""
    gap = torch.linalg.vector_norm(found - expected, dtype=torch.float32)
    size = torch.linalg.vector_norm(expected, dtype=torch.float32)
    return bool(gap <= tolerance * size)
