"""What all packed architectures share: an encoder over one flat run of tokens, and its head."""

import pkgutil
from abc import abstractmethod
from collections.abc import Callable
from copy import deepcopy
from importlib import import_module
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from pairtune.data.batches import Shape, round_length, round_tokens
from pairtune.models import packed
from pairtune.models.bi_encoder import BiEncoder, named_weights
from pairtune.models.devices import Hardware
from pairtune.models.network import Inputs, LastLayer, Network, Weight, mean_pool
from pairtune.models.packed.attention import choose_attention
from pairtune.models.packed.cpu import linear
from pairtune.models.packed.inference import Kernel, float_kernel
from pairtune.models.packed.int8 import Calibrator
from pairtune.models.parts import base_of, last_linear

# Makes one parameter of the given transformers tensors, joined along their first axis.
Adopt = Callable[..., nn.Parameter]

_NEED_TRITON = ("fused", "kernels")
_ARCHITECTURES: list[type["PackedNetwork"]] = []


class Affine(nn.Module):
    """The weight and bias of a linear layer or a norm, or of several linear layers joined."""

    def __init__(self, adopt: Adopt, *modules: Any) -> None:
        super().__init__()
        self.weight = adopt(*(module.weight for module in modules))
        self.bias: Any = None if modules[0].bias is None else adopt(*(m.bias for m in modules))
        self.eps: float = getattr(modules[0], "eps", 0.0)
        self.kernel: Kernel | None = None
        """A faster way to run the linear layer on a CPU, set while the network is frozen."""

    def linear(self, x: Tensor, gelu: bool = False) -> Tensor:
        """Apply it as a linear layer to (rows, features), and then GELU if asked."""
        if self.kernel is not None:
            return self.kernel(x, gelu)
        y = linear(x, self.weight, self.bias)
        if not gelu:
            return y
        return nn.functional.gelu(y) if y.requires_grad else torch.ops.aten.gelu_(y)

    def norm(self, x: Tensor) -> Tensor:
        """Apply it as a layer norm. x may be float32; the result has the weight's type."""
        weight: Tensor = self.weight
        bias = self.bias
        # On a CPU, torch would sum the weight's gradient in 16 bits, and lose much of it.
        if x.dtype != self.weight.dtype or (x.is_cpu and x.requires_grad):
            x, weight = x.float(), weight.float()
            bias = None if bias is None else bias.float()
        return layer_norm(x, weight.shape, weight, bias, self.eps).to(self.weight.dtype)


class PackedNetwork(Network):
    """An encoder that runs a batch as one flat run of tokens, with no padding.

    It is built in float32 on the CPU, where it shares memory with transformers' model and leaves
    that as it is. An architecture is a subclass in a file of this folder. Pooling and the last
    layer are done for it, and so are a bi-encoder's head and the check at start-up.
    """

    packed = True
    model_types: ClassVar[tuple[str, ...]]
    """The values of a transformers config's `model_type` that it implements."""
    embeddings: nn.Module
    """Inputs -> (tokens, width)."""
    layers: nn.ModuleList
    """Each is called with x, its attention, and the tokens to go on with after that, or None.
    Its linear layers are `qkv` and `up`, which follow a norm, and `mix` and `down`."""
    head: nn.Module
    """What lies between pooling and the last linear layer. A bi-encoder needs none."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _ARCHITECTURES.append(cls)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        names = {id(tensor): name for name, tensor in named_weights(model).items()}
        self.weights = []
        self.dtype, self.width = torch.float32, model.config.hidden_size
        self.heads: int = model.config.num_attention_heads
        is_bi_encoder = isinstance(model, BiEncoder)
        self.pools_mean = is_bi_encoder
        """Whether the head reads the mean of a sequence's tokens, and not its first token."""
        self.flash = False
        """Whether it uses flash attention."""
        self.fused: Any = None
        """The `FusedLayers` that run its layers, if any."""

        def at(depth: int) -> Adopt:
            def adopt(*parts: Tensor) -> nn.Parameter:
                joined = parts[0] if len(parts) == 1 else torch.cat(parts)
                parameter = nn.Parameter(joined.detach())
                self.weights.append(Weight(parameter, tuple(names[id(p)] for p in parts), depth))
                return parameter

            return adopt

        self.build_encoder(base_of(model), at)
        top, last = at(len(self.layers) + 1), last_linear(model)
        if not is_bi_encoder:
            self.build_head(model, top)
        self.last = LastLayer(top(last.weight), top(last.bias))
        if is_bi_encoder:
            self.pair_head = head = deepcopy(last)
            head.weight, head.bias = self.last.weight, self.last.bias

    @staticmethod
    @abstractmethod
    def suits(config: Any) -> bool:
        """Whether every switch in the config is one that this class implements."""

    @abstractmethod
    def build_encoder(self, base: Any, at: Callable[[int], Adopt]) -> None:
        """Set `embeddings` and `layers`. `at(depth)` adopts tensors; see `Weight.depth`."""

    @abstractmethod
    def build_head(self, model: Any, adopt: Adopt) -> None:
        """Set `head`, for sequences or, if `per_token`, for tokens."""

    def attentions(self, inputs: Inputs) -> list[Any]:
        """Each layer's attention for this batch, to be called as those in attention.py are."""
        return [choose_attention(inputs, self.dtype, self.heads, self.flash)] * len(self.layers)

    def states(self, inputs: Inputs, keep: Tensor | None = None) -> Tensor:
        """The last hidden states, (tokens, width); with `keep`, of those tokens alone."""
        x = self.embeddings(inputs)
        for layer, attention in zip(self.layers, self.attentions(inputs), strict=True):
            kept = keep if layer is self.layers[-1] else None
            x = self.fused(layer, x, attention, kept) if self.fused else layer(x, attention, kept)
        return x

    def encode(self, inputs: Inputs) -> Tensor:
        if self.per_token:
            x = self.states(inputs)
        elif self.pools_mean:
            tokens, real = inputs.grid()
            x = self.states(inputs).index_select(0, tokens.flatten())
            x = mean_pool(x.view(*tokens.shape, -1), real)
        else:
            x = self.states(inputs, keep=inputs.offsets[: inputs.shape.sequences])
        return x if self.pair_head is not None else self.last(self.head(x.to(self.dtype)))

    def move(self, hardware: Hardware) -> None:
        """Go to the device and its precision, and take up the fast paths that suit."""
        kept = set(self.last.parameters())
        for parameter in self.parameters():
            dtype = None if parameter in kept else hardware.dtype
            parameter.data = parameter.data.to(hardware.device, dtype)
        self.to(hardware.device)
        self.dtype = hardware.dtype

    @torch.no_grad()
    def freeze(self) -> None:
        if self.last.weight.is_cpu:
            for _, layer in self._linear_layers():
                layer.kernel = float_kernel(layer.weight, layer.bias)

    def thaw(self) -> None:
        for _, layer in self._linear_layers():
            layer.kernel = None

    @torch.no_grad()
    def quantize(self, trial: Inputs, float_dtype: torch.dtype) -> None:
        """Freeze a float32 network in 8 bits, but for layers that this batch shows to suffer."""
        self.freeze()
        layers = self._linear_layers()
        calibrators = [Calibrator(layer, role, float_dtype) for role, layer in layers]
        for (_, layer), calibrator in zip(layers, calibrators, strict=True):
            layer.kernel = calibrator
        self.states(trial)
        for (_, layer), calibrator in zip(layers, calibrators, strict=True):
            layer.kernel = calibrator.kernel

    def _linear_layers(self) -> list[tuple[str, Affine]]:
        """The encoder layers' linear layers, each with its name in its layer."""
        parts = (each for layer in self.layers for each in layer.named_children())
        affine = [(name, part) for name, part in parts if isinstance(part, Affine)]
        return [(name, part) for name, part in affine if part.weight.ndim > 1]

    def graph_shape(self, lengths: np.ndarray, limit: int) -> Shape:
        longest = limit if self.flash else round_length(int(lengths.max()), limit)
        return Shape(len(lengths), round_tokens(int(lengths.sum())), longest)

    def backward(self, loss: Tensor) -> None:
        if not loss.is_cuda and not self.fused:
            loss.backward()
            return
        # One launch adds all the gradients, where backward() would launch one for each.
        trained = [weight.parameter for weight in self.weights if weight.parameter.requires_grad]
        try:
            grads = torch.autograd.grad(loss, trained, allow_unused=True)
        finally:
            if self.fused:
                self.fused.finish()
        used = [number for number, grad in enumerate(grads) if grad is not None]
        totals: Any = [trained[number].grad for number in used]
        torch._foreach_add_(totals, [grads[number] for number in used])

    def drop_fast_path(self) -> str | None:
        if self.fused:
            self.fused = None
            return "the fused kernels"
        if self.flash:
            self.flash = False
            return "flash attention"
        return None

    def describe(self) -> dict[str, str]:
        attention = "flash" if self.flash else "padded"
        return {
            "model": "packed",
            "attention": attention,
            "layers": "fused" if self.fused else "plain",
        }


def architecture_of(config: Any) -> type[PackedNetwork] | None:
    """The packed encoder for a model with this config, or None if it must run padded."""
    for module in pkgutil.iter_modules(packed.__path__):
        if module.name not in _NEED_TRITON:
            import_module(f"{packed.__name__}.{module.name}")
    found = (each for each in _ARCHITECTURES if config.model_type in each.model_types)
    return next((each for each in found if each.suits(config)), None)
