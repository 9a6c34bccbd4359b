"""A weight and a bias, taken over from a transformers model."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import layer_norm

from pairtune.models.packed.in_place import linear

# Makes one parameter of the given transformers tensors, joined along their first axis.
Adopt = Callable[..., nn.Parameter]


class Affine(nn.Module):
    """The weight and bias of a linear layer or a norm, or of several linear layers joined."""

    def __init__(self, adopt: Adopt, *modules: Any) -> None:
        super().__init__()
        self.weight = adopt(*(module.weight for module in modules))
        self.bias = adopt(*(module.bias for module in modules))
        self.eps: float = getattr(modules[0], "eps", 0.0)

    def linear(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)

    def norm(self, x: Tensor) -> Tensor:
        parts: list[Tensor] = [x, self.weight, self.bias]
        if x.is_cpu and x.requires_grad:
            # torch would sum the weight's gradient over all tokens in 16 bits, and lose much of it.
            parts = [part.float() for part in parts]
        return layer_norm(parts[0], self.weight.shape, parts[1], parts[2], self.eps).to(x.dtype)
