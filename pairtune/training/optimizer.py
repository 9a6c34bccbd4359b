"""AdamW over flat buffers, with clipping and loss scaling, that never waits for a GPU."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pairtune.models.build import brief
from pairtune.models.devices import Hardware
from pairtune.models.network import Weight
from pairtune.utils.log import logger

_BETAS, _EPS = (0.9, 0.999), 1e-8
_ALIGN = 64  # Matrix kernels are slower on weights that start at odd addresses.
_BLOCK = 2048  # One Triton program's share. No block spans two groups.
_LARGEST_GROUP = 2**24  # Without Triton, a group's gradient is copied to float32.
_FIRST_LOSS_SCALE = 2.0**14
_CLEAN_STEPS_TO_GROW = 2000


class Optimizer:
    """Takes over the parameters: each becomes a view of `working`, and its gradient of `grad`.

    `master` is float32. `working` is the same tensor, or its 16-bit copy; a float32 parameter
    among 16-bit ones is a view of `master`. Weights of one depth and one weight decay lie together
    as a group. A CUDA graph reads these tensors' addresses, so they are only ever changed in place.
    """

    def __init__(
        self, weights: list[Weight], hardware: Hardware, weight_decay: float, max_norm: float
    ) -> None:
        self.max_norm, self.triton = max_norm, hardware.triton
        self._places, self._groups, keys = _lay_out(weights)
        device = hardware.device
        dtype = min((weight.parameter.dtype for weight in weights), key=lambda kind: kind.itemsize)
        size = self._groups[-1].stop
        for weight in weights:
            weight.parameter.data = weight.parameter.new_empty(0)
        if hardware.cuda:
            torch.cuda.empty_cache()

        self.master, self.first, self.second = (torch.zeros(size, device=device) for _ in range(3))
        self.working = self.master.to(dtype)
        # The spare element past the end is where a non-finite loss leaves its mark.
        self.grad = torch.zeros(size + _ALIGN, device=device, dtype=dtype)
        for weight, place, shape in self._places:
            home = self.working if weight.parameter.dtype == dtype else self.master
            weight.parameter.data = home[place].view(shape)
            weight.parameter.grad_dtype = dtype
            weight.parameter.grad = self.grad[place].view(shape)

        self._heights = [max(depth for depth, _ in keys) - depth for depth, _ in keys]
        self._decays = [weight_decay * decays for _, decays in keys]
        blocks = torch.tensor([(group.stop - group.start) // _BLOCK for group in self._groups])
        self._group_of = torch.repeat_interleave(blocks).to(device, torch.int32)
        self._decay_table = torch.tensor(self._decays, device=device)
        self._scales, self._rates, self.steps = torch.zeros(3, len(keys), device=device)
        self._scales_loss = hardware.precision == "fp16"
        self.loss_scale, self.clean_steps = (torch.ones((), device=device) for _ in range(2))

    def start(self, tensors: Mapping[str, Tensor], layer_decay: float) -> None:
        """Begin a new run from these weights."""
        self.load(tensors)
        for tensor in (self.first, self.second, self.grad, self.steps, self.clean_steps):
            tensor.zero_()
        self.loss_scale.fill_(_FIRST_LOSS_SCALE if self._scales_loss else 1)
        self._scales.copy_(torch.tensor([layer_decay**height for height in self._heights]))

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        for name, view in self.named(self.master).items():
            view.copy_(tensors[name])
        self.refresh()

    def refresh(self) -> None:
        """Call after writing to `master`."""
        if self.working is not self.master:
            self.working.copy_(self.master)

    def named(self, flat: Tensor) -> dict[str, Tensor]:
        """Views of a buffer laid out like `master`, by their names in a checkpoint."""
        return {
            name: part
            for weight, place, shape in self._places
            for name, part in zip(
                weight.names, flat[place].view(shape).chunk(len(weight.names)), strict=True
            )
        }

    def state(self) -> dict[str, Tensor]:
        """By name, so that a run can resume on another engine, whose layout differs."""
        flat = {"weight": self.master, "first": self.first, "second": self.second}
        tensors = {
            f"{kind}/{name}": view
            for kind, buffer in flat.items()
            for name, view in self.named(buffer).items()
        }
        return tensors | {
            "steps": self.steps[:1],
            "loss_scale": self.loss_scale,
            "clean_steps": self.clean_steps,
        }

    def restored(self) -> None:
        """Call after writing to the tensors of `state`."""
        self.refresh()
        self.steps.fill_(self.steps[0].item())
        if not self._scales_loss:
            self.loss_scale.fill_(1)

    def set_rate(self, rate: float) -> None:
        torch.mul(self._scales, rate, out=self._rates)

    def step(self) -> Tensor:
        """Apply and clear the gradient. Returns whether it was finite; if not, nothing changes."""
        norm = _norm(self.grad) / self.loss_scale
        finite = norm.isfinite()
        divisor = self.loss_scale
        if self.max_norm:
            divisor = divisor * ((norm + 1e-6) / self.max_norm).clamp(min=1)
        skip = (~finite).float()
        if not (self.triton and self._triton_step(divisor, skip)):
            self._torch_step(divisor, skip)
        if self._scales_loss:
            self.clean_steps.add_(1).mul_(finite)
            grow = self.clean_steps == _CLEAN_STEPS_TO_GROW
            self.loss_scale.mul_(1 + grow - skip / 2).clamp_(min=1)
            self.clean_steps.mul_(~grow)
        return finite

    def _triton_step(self, divisor: Tensor, skip: Tensor) -> bool:
        steps = self.steps + (1 - skip)
        try:
            from pairtune.models.packed import kernels

            kernels.adamw[(len(self._group_of),)](
                *(self.master, None if self.working is self.master else self.working, self.grad),
                *(self.first, self.second, self._group_of, self._rates, self._decay_table),
                *(steps, divisor, skip, *_BETAS, _EPS, _BLOCK),
                num_warps=8,
            )
        except Exception as error:  # Such as a missing C compiler; nothing has run yet.
            logger.info(f"Going on without the fused optimizer: {brief(error)}")
            self.triton = False
            return False
        self.steps.copy_(steps)
        self.grad[len(self.master) :].zero_()
        return True

    def _torch_step(self, divisor: Tensor, skip: Tensor) -> None:
        cuda = self.master.is_cuda
        guards: Any = {"grad_scale": divisor, "found_inf": skip} if cuda else {}
        for number, group in enumerate(self._groups if cuda or not skip else []):
            grad = self.grad[group].float()
            if not cuda and divisor != 1:
                grad.div_(divisor)
            adamw(
                *([self.master[group]], [grad], [self.first[group]], [self.second[group]]),
                max_exp_avg_sqs=[],
                state_steps=[self.steps[number]],
                lr=self._rates[number] if cuda else self._rates[number].item(),
                weight_decay=self._decays[number],
                beta1=_BETAS[0],
                beta2=_BETAS[1],
                eps=_EPS,
                fused=True,
                capturable=cuda,
                amsgrad=False,
                maximize=False,
                **guards,
            )
        self.refresh()
        self.grad.zero_()


def _norm(flat: Tensor) -> Tensor:
    if flat.is_cuda:
        return torch.linalg.vector_norm(flat, dtype=torch.float32)
    # Over millions of elements at once, the CPU's running sum loses several digits.
    parts = (part.float() for part in flat.split(2**20))
    return torch.stack([part @ part for part in parts]).sum().sqrt()


def _lay_out(
    weights: list[Weight],
) -> tuple[list[tuple[Weight, slice, torch.Size]], list[slice], list[tuple[int, bool]]]:
    """Each weight's place, each group's place, and each group's (depth, decays)."""

    def key(weight: Weight) -> tuple[int, bool]:
        return weight.depth, weight.parameter.ndim > 1 and not weight.names[0].endswith("_bias")

    places, groups, keys, end = [], [], [], 0
    for each, members in groupby(sorted(weights, key=key), key):
        start = end
        for weight in members:
            size = weight.parameter.numel()
            places.append((weight, slice(end, end + size), weight.parameter.shape))
            end += size + -size % _ALIGN
        end += -end % _BLOCK
        for at in range(start, end, _LARGEST_GROUP):
            groups.append(slice(at, min(end, at + _LARGEST_GROUP)))
            keys.append(each)
    return places, groups, keys
