"""The one quantiser: a linear layer's weights in 8 bits, and the scales of its inputs.

A few channels of a transformer's activations hold values far above the rest. A trial batch shows
which, and part of their size is moved into the weights (SmoothQuant; Xiao and others, 2023). No
scale depends on a row's neighbours, so neither does its score.

torch runs the result in `packed/int8.py`, and ONNX Runtime in `inference/compiled/int8.py`.
"""

import torch
from torch import Tensor

ZERO = 128
"""The unsigned byte that stands for 0."""
_HEADROOM = 1.2
"""Where the scale is fixed, the room that is left above the trial's largest value."""
_MOST_ERROR = 0.08
"""The error that a layer may have on the trial, relative to how its output varies by token."""


class Int8Weights:
    """A linear layer in 8 bits: round(x * gains) @ integers.T * scales.

    After a norm, tokens are of one size and share a `fixed` scale, which is part of the gains.
    Elsewhere each token is also scaled by its own largest value.
    """

    def __init__(self, weight: Tensor, trial: Tensor, fixed: bool, largest: int) -> None:
        """weight: (outputs, inputs). trial: (tokens, inputs). No integer is above `largest`."""
        self.is_fixed = fixed
        input_peaks, weight_peaks = _channel_peaks(trial), _channel_peaks(weight)
        self.gains = (weight_peaks / input_peaks).sqrt()
        if fixed:
            self.gains *= 127 / (_HEADROOM * (input_peaks * self.gains).max())
        self.integers, self.scales = round_rows(weight / self.gains, largest)


def round_rows(matrix: Tensor, largest: int) -> tuple[Tensor, Tensor]:
    """The matrix as int8 of at most this size, and each row's scale."""
    scales = matrix.abs().amax(1).clamp(min=1e-30) / largest
    return (matrix / scales[:, None]).round_().to(torch.int8), scales


def is_close(rounded: Tensor, exact: Tensor) -> bool:
    """Whether a layer's outputs in 8 bits, (tokens, outputs), may stand for the exact ones."""
    spread = (exact - exact.median(0).values).norm(dim=1).median()
    return bool((rounded - exact).norm(dim=1).mean() / spread <= _MOST_ERROR)


def _channel_peaks(matrix: Tensor) -> Tensor:
    """Each column's largest size, raised to that of the median column."""
    peaks = matrix.abs().amax(0)
    return peaks.clamp(min=peaks.median().item() + 1e-9)
