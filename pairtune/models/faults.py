"""Noticing that a fast path has failed, and saying how in one line."""

import torch
from torch import Tensor


class KernelFailed(RuntimeError):
    """A GPU kernel did not compile or launch. The work can be done again without it."""


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether two tensors differ by at most this share of the expected norm. NaN never agrees."""
    gap = torch.linalg.vector_norm(found - expected, dtype=torch.float32)
    size = torch.linalg.vector_norm(expected, dtype=torch.float32)
    return bool(gap <= tolerance * size)
