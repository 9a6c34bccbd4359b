"""Linear layers in 8 bits on a CPU, through oneDNN, with no data from the user."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from pairtune.models.int8 import ZERO, Int8Weights, is_close
from pairtune.models.packed.inference import Kernel, float_kernel
from pairtune.utils.errors import PairtuneError


class Int8:
    """A linear layer with 8-bit weights and inputs. A fixed scale lets oneDNN fuse GELU."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, trial: Tensor, fixed: bool, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the outputs."""
        self._dtype, self.weights = dtype, Int8Weights(weight, trial, fixed, _largest_weight())
        self._bias = weight.new_zeros(len(weight)) if bias is None else bias
        self._laid_out = torch.ops.onednn.qlinear_prepack(self.weights.integers, None)
        self._no_shift = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        x = x * self.weights.gains
        if self.weights.is_fixed:
            return self._multiply(x.clamp_(-127, 127), self._bias, self._dtype, gelu)
        steps = torch.maximum(x.amax(1, True), x.amin(1, True).neg_()).clamp_(min=1e-20).div_(127)
        y = self._multiply(x.mul_(steps.reciprocal()), None, torch.float32, False)
        y = torch.addcmul(self._bias, y, steps, out=y)
        return (torch.ops.aten.gelu_(y) if gelu else y).to(self._dtype)

    def _multiply(self, x: Tensor, bias: Tensor | None, dtype: torch.dtype, gelu: bool) -> Tensor:
        # oneDNN is fast only on unsigned inputs, and torch converts to signed ones faster.
        unsigned = x.round_().to(torch.int8).view(torch.uint8).bitwise_xor_(ZERO)
        after: Any = ("gelu", [], "none") if gelu else ("none", [], "")
        weights = self._laid_out, self.weights.scales, self._no_shift
        return torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, ZERO, *weights, bias, 1.0, 0, dtype, *after
        )


class Calibrator:
    """Stands in for a linear layer during the trial batch, and then has the `kernel` for it."""

    def __init__(self, layer: Any, role: str, float_dtype: torch.dtype) -> None:
        """`role` is the layer's name, such as "qkv". `float_dtype` is the faster float type."""
        self._layer, self._role, self._float_dtype = layer, role, float_dtype
        self.kernel: Kernel | None = None

    def __call__(self, x: Tensor, gelu: bool) -> Tensor:
        weight, bias = self._layer.weight, self._layer.bias
        exact = torch.nn.functional.linear(x, weight, bias)
        dtype = self._float_dtype if self._role == "qkv" else torch.float32
        follows_norm = self._role in ("qkv", "up")
        self.kernel = Int8(weight, bias, x, follows_norm, dtype)
        if not is_close(self.kernel(x, False), exact):
            self.kernel = self._float_kernel(dtype)
        return torch.nn.functional.gelu(exact) if gelu else exact

    def _float_kernel(self, dtype: torch.dtype) -> Kernel | None:
        """The layer in floats, with outputs of this type."""
        weight, bias = self._layer.weight, self._layer.bias
        bias = None if bias is None else bias.to(self._float_dtype)
        kernel = float_kernel(weight.to(self._float_dtype), bias)
        if kernel is None:
            return None
        return lambda x, gelu: kernel(x, gelu).to(dtype)


@cache
def _largest_weight() -> int:
    """The largest integer that a weight may be.

    Without VNNI, pairs of products are added in 16 bits, so weights may have only 7.
    """
    ops, size = torch.ops.onednn, 64
    try:
        weight = ops.qlinear_prepack(torch.full((size, size), 127, dtype=torch.int8), None)
        scales, shifts = torch.ones(size), torch.zeros(size, dtype=torch.int64)
        x = torch.full((size, size), 255, dtype=torch.uint8)
        rest: Any = None, 1.0, 0, torch.float32, "none", [], ""
        sums = ops.qlinear_pointwise(x, 1.0, 0, weight, scales, shifts, *rest)
    except (AttributeError, RuntimeError) as error:
        raise PairtuneError(
            f"--precision int8 needs oneDNN's 8-bit kernels, which torch {torch.__version__} lacks "
            "on this machine. Leave the flag out, or use `pairtune export --int8`."
        ) from error
    return 127 if (sums == 255 * 127 * size).all() else 63
