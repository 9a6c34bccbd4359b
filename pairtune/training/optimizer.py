"""AdamW over flat buffers, with clipping and loss scaling, that never waits for a GPU."""

from collections.abc import Callable, Mapping
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from pairtune.models.devices import Hardware
from pairtune.models.faults import agree
from pairtune.models.network import Weight
from pairtune.utils.errors import brief
from pairtune.utils.log import logger

_BETAS, _EPS = (0.9, 0.999), 1e-8
_ALIGN = 64  # Matrix kernels are slower on weights that start at odd addresses.
_BLOCK = 2048  # One Triton program's share. No block spans two groups.
_LARGEST_GROUP = 2**24  # Without Triton, a group's gradient is copied to float32.
_FIRST_LOSS_SCALE = 2.0**14
_CLEAN_STEPS_TO_GROW = 2000
_TRIAL_STRIDE = 61  # Between a trial's samples. A prime reaches every place in a block.
_KERNEL_TOLERANCE = 1e-3


class Optimizer:
    """AdamW with a rate for each depth, gradient clipping and, in fp16, loss scaling.

    It takes over the parameters: each becomes a view of `working`, and its gradient of `grad`.
    `first` and `second` are Adam's moments.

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
        self._decays = [weight_decay if decays else 0.0 for _, decays in keys]
        blocks = torch.tensor([(group.stop - group.start) // _BLOCK for group in self._groups])
        self._group_of = torch.repeat_interleave(blocks).to(device, torch.int32)
        self._decay_table = torch.tensor(self._decays, device=device)
        self._scales, self._rates, self.steps = torch.zeros(3, len(keys), device=device)
        self._scales_loss = hardware.precision == "fp16"
        self.loss_scale, self.clean_steps = (torch.ones((), device=device) for _ in range(2))
        if self.triton:
            self._check_kernel()

    def start(self, tensors: Mapping[str, Tensor], layer_decay: float) -> None:
        """Begin a new run from these weights."""
        self._clear()
        self.load(tensors)
        self._scales.copy_(torch.tensor([layer_decay**height for height in self._heights]))

    def load(self, tensors: Mapping[str, Tensor]) -> None:
        """Replace the weights, and keep the rest of the state."""
        for name, view in self.named(self.master).items():
            view.copy_(tensors[name])
        self.refresh()

    def refresh(self) -> None:
        """Bring the 16-bit copy up to date. Call it after writing to `master`."""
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
        """The tensors that resuming needs, by name, since layouts differ between engines."""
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
        """Take up a state that was written to the tensors of `state`, from any precision."""
        self.refresh()
        self.steps.fill_(self.steps[0].item())
        # A state that was saved in bf16 or fp32 holds a scale of 1, at which small fp16
        # gradients would round to zero.
        if not self._scales_loss or self.loss_scale.item() == 1:
            self._reset_loss_scale()

    def set_rate(self, rate: float) -> None:
        """Set the head's learning rate for the next step. Lower layers get their share of it."""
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
            # Halve the scale after an overflow, and double it after a long time without one.
            self.clean_steps.add_(1).mul_(finite)
            grow = self.clean_steps == _CLEAN_STEPS_TO_GROW
            self.loss_scale.mul_(1 + grow - skip / 2).clamp_(min=1)
            self.clean_steps.mul_(~grow)
        return finite

    def trial(self, step: Callable[[], object]) -> list[Tensor]:
        """Call `step` on made-up weights and gradients, and return samples of all that it wrote.

        This compares two ways to take a step. It overwrites the state, so it precedes `start`.
        """
        self._clear()
        wave = torch.arange(_BLOCK, device=self.master.device, dtype=torch.float32)
        self.master.view(-1, _BLOCK).copy_(wave.sin())
        self._scales.copy_(torch.linspace(0.5, 1, len(self._scales)))
        # The last gradient is not finite, so its step must be skipped.
        for rate, size in ((0.5, 0.01), (0.25, 0.03), (1.0, float("inf"))):
            gradient = (wave * rate).cos() * size * self.loss_scale
            self.grad[: len(self.master)].view(-1, _BLOCK).copy_(gradient)
            self.set_rate(rate)
            step()
        buffers = (self.master, self.working, self.first, self.second, self.grad)
        written = [each[::_TRIAL_STRIDE] for each in buffers] + [self.steps, self.loss_scale]
        return [each.to(torch.float32, copy=True) for each in written]

    def _clear(self) -> None:
        for tensor in (self.first, self.second, self.grad, self.steps):
            tensor.zero_()
        self._reset_loss_scale()

    def _reset_loss_scale(self) -> None:
        self.loss_scale.fill_(_FIRST_LOSS_SCALE if self._scales_loss else 1)
        self.clean_steps.zero_()

    def _check_kernel(self) -> None:
        """Keep the Triton kernel only if it takes the same steps as torch's AdamW."""
        found = self.trial(self.step)
        if not self.triton:  # It did not even run.
            return
        self.triton = False
        pairs = zip(found, self.trial(self.step), strict=True)
        self.triton = all(agree(*pair, _KERNEL_TOLERANCE) for pair in pairs)
        if not self.triton:
            logger.info("Going on without the fused optimizer: its steps differ from torch's")

    def _triton_step(self, divisor: Tensor, skip: Tensor) -> bool:
        """The whole update in one kernel. Returns whether it ran."""
        steps = self.steps + (1 - skip)
        working = None if self.working is self.master else self.working
        try:
            from pairtune.models.packed import kernels

            kernels.launch(
                kernels.adamw,
                (len(self._group_of),),
                master=self.master,
                working=working,
                grad=self.grad,
                first=self.first,
                second=self.second,
                group_of=self._group_of,
                rates=self._rates,
                decays=self._decay_table,
                steps=steps,
                divisor=divisor,
                skip=skip,
                BETA1=_BETAS[0],
                BETA2=_BETAS[1],
                EPS=_EPS,
                BLOCK=_BLOCK,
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
        """The update by torch's AdamW, group by group. On a GPU its kernel does the skipping."""
        cuda = self.master.is_cuda
        if not cuda and skip:
            self.grad.zero_()
            return
        guards: Any = {"grad_scale": divisor, "found_inf": skip} if cuda else {}
        for number, group in enumerate(self._groups):
            grad = self.grad[group].float()
            if not cuda and divisor != 1:
                grad.div_(divisor)
            adamw(
                params=[self.master[group]],
                grads=[grad],
                exp_avgs=[self.first[group]],
                exp_avg_sqs=[self.second[group]],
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
    """The float32 norm of a flat tensor."""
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
        decays = weight.parameter.ndim > 1 and not weight.names[0].endswith("_bias")
        return weight.depth, decays

    places, groups, keys, end = [], [], [], 0
    for each, members in groupby(sorted(weights, key=key), key):
        start = end
        for weight in members:
            size = weight.parameter.numel()
            places.append((weight, slice(end, end + size), weight.parameter.shape))
            end += _round_up(size, _ALIGN)
        end = _round_up(end, _BLOCK)
        for at in range(start, end, _LARGEST_GROUP):
            groups.append(slice(at, min(end, at + _LARGEST_GROUP)))
            keys.append(each)
    return places, groups, keys


def _round_up(count: int, multiple: int) -> int:
    return count + (-count % multiple)
