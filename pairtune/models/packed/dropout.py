"""Dropout that is cheap on a CPU, where torch draws each element's fate separately."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 2**16


def dropout(x: Tensor, p: float) -> Tensor:
    if not p:
        return x
    if x.device.type != "cpu":
        return nn.functional.dropout(x, p)
    mask, scale = cpu_mask(x, p)
    return torch.addcmul(x.new_zeros(()), x, mask, value=scale)


def add_dropped(residual: Tensor, x: Tensor, p: float) -> Tensor:
    """residual + dropout(x). It may overwrite x."""
    if not p or x.device.type != "cpu":
        return dropout(x, p).add_(residual)
    mask, scale = cpu_mask(x, p)
    return torch.addcmul(residual, x, mask, value=scale)


def cpu_mask(x: Tensor, p: float) -> tuple[Tensor, float]:
    """Ones and zeros, each from 16 random bits, and the scale that keeps the mean."""
    # Seeding from torch leaves torch's generator as the only random state.
    source = np.random.SFC64(int(torch.randint(2**62, ())))
    bits = source.random_raw(-(-x.numel() // 4)).view(np.int16)[: x.numel()]
    dropped = min(round(p * _LEVELS), _LEVELS - 1)
    mask = torch.from_numpy((bits >= dropped - _LEVELS // 2).view(np.uint8))
    return mask.view(x.shape).to(x.dtype), _LEVELS / (_LEVELS - dropped)
