"""The shadow GPU's kernels: flash attention and our Triton kernels, written in plain torch.

Triton's interpreter would take seconds for a step. tests/models/test_kernels.py runs the real
kernels in it, and tests/gpu/test_compiling.py compiles them.
"""

import inspect
import warnings
from contextlib import contextmanager
from importlib.util import find_spec

import torch
from shadow import current_gpu, place_of
from torch.nn.functional import layer_norm


def _attend(q, k, v, offsets, p, seed):
    """Attention within each span of tokens, with dropout that the seed fixes."""
    span = torch.bucketize(torch.arange(len(q)), offsets[1:].long(), right=True)
    q, k, v = (part.transpose(0, 1).float() for part in (q, k, v))
    scores = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(span[:, None] != span, -torch.inf)
    weights, kept = scores.softmax(-1), 1.0
    if p:
        generator = torch.Generator().manual_seed(int(seed))
        kept = (torch.rand(weights.shape, generator=generator) >= p) / (1 - p)
    return q, k, v, weights, kept


def flash_forward(q, k, v, offsets, _, longest, __, p, *___, **____):
    if q.dtype not in (torch.float16, torch.bfloat16):
        raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
    # The real kernel checks none of this, and leaves what it misses unwritten.
    assert offsets.dtype == torch.int32 and offsets[-1] == len(q)
    assert offsets.diff().max() <= longest
    seed = torch.randint(2**62, (1,)) if p else torch.zeros(1, dtype=torch.int64)
    *_, values, weights, kept = _attend(q, k, v, offsets, p, seed)
    out = ((weights * kept) @ values).transpose(0, 1).to(q.dtype).contiguous()
    return out, torch.empty(0), seed, torch.empty(0), torch.empty(0)


def flash_backward(
    grad, q, k, v, _out, _sums, offsets, _, __, ___, p, _causal, seed, *_rest, **_kw
):
    dtype, grad = q.dtype, grad.transpose(0, 1).float()
    q, k, v, weights, kept = _attend(q, k, v, offsets, p, seed)
    grad_weights = (grad @ v.mT) * kept
    grad_scores = weights * (grad_weights - (grad_weights * weights).sum(-1, keepdim=True))
    grad_scores *= q.shape[-1] ** -0.5
    grads = grad_scores @ k, grad_scores.mT @ q, (weights * kept).mT @ grad
    return tuple(each.transpose(0, 1).to(dtype).contiguous() for each in grads)


def add_norm(x, residual, mask, weight, bias, out, stats, scale, eps, **_):
    total = (x.float() if mask is None else x.float() * mask * scale) + residual
    out.copy_(layer_norm(total, weight.shape, weight.float(), bias.float(), eps))
    stats.copy_(torch.stack([total.mean(1), (total.var(1, correction=0) + eps).rsqrt()], 1))
    x.copy_(total)


def add_norm_backward(grad, total, mask, weight, stats, grad_residual, grad_x, sums, scale, **_):
    mean, inverse = stats[:, :1], stats[:, 1:]
    normal, grad = (total - mean) * inverse, grad.float()
    grad_normal = grad * weight
    along = (grad_normal * normal).mean(1, keepdim=True)
    below = (grad_normal - normal * along - grad_normal.mean(1, keepdim=True)) * inverse
    grad_residual.copy_(below)
    if mask is not None:
        below = below * mask * scale
    grad_x.copy_(below)
    sums.add_(torch.cat([below.sum(0), (grad * normal).sum(0), grad.sum(0)]))


def gelu_backward(grad, x, sums, **_):
    below = torch.ops.aten.gelu_backward(grad.float(), x.float())
    grad.copy_(below)
    sums.add_(below.sum(0))


def join_three(q, k, v, out, sums, **_):
    out.copy_(torch.cat([part.flatten(1) for part in (q, k, v)], 1))
    sums.add_(out.float().sum(0))


def adamw(master, working, grad, first, second, group_of, rates, decays, steps, divisor, skip, **c):
    rate, decay, step = (
        each.index_select(0, group_of).repeat_interleave(c["BLOCK"])
        for each in (rates, decays, steps)
    )
    g = grad[: len(master)].float() / divisor
    m = c["BETA1"] * first + (1 - c["BETA1"]) * g
    v = c["BETA2"] * second + (1 - c["BETA2"]) * g * g
    change = m / (1 - c["BETA1"] ** step) / ((v / (1 - c["BETA2"] ** step)).sqrt() + c["EPS"])
    for old, new in (
        (first, m),
        (second, v),
        (master, master * (1 - rate * decay) - rate * change),
    ):
        old.copy_(new.where(skip == 0, old))
    if working is not None:
        working.copy_(master)
    grad[: len(master)].zero_()


TWINS = (add_norm, add_norm_backward, gelu_backward, join_three, adamw)


class Kernel:
    """Stands in for a Triton kernel, and refuses the launches that Triton or CUDA would."""

    def __init__(self, real, twin, launches):
        self.twin, self._signature, self._launches = twin, inspect.signature(real.fn), launches
        self.name = twin.__name__

    def __getitem__(self, grid):
        return self._launch

    @torch.no_grad()
    def _launch(self, *args, num_warps=4, enable_fp_fusion=True, **kwargs):
        arguments = self._signature.bind(*args, **kwargs).arguments
        for name, value in arguments.items():
            if not isinstance(value, torch.Tensor):
                continue
            if place_of(value) is None:
                raise ValueError(f"Pointer argument {name} cannot be accessed from Triton")
            if place_of(value) != current_gpu():
                raise RuntimeError(f"Launched on GPU {current_gpu()}, but {name} is on another")
            assert value.is_contiguous(), f"the kernel would misread {name}"
        self._launches[self.name] += 1
        self.twin(**arguments)


@contextmanager
def installed(patch, card, launches):
    """Meanwhile the twins run in the kernels' place, and `launches` counts their calls."""

    def forward(*args, **kwargs):
        if card.capability < (8, 0):
            raise RuntimeError("FlashAttention only supports Ampere GPUs or newer.")
        launches["flash_attention"] += 1
        return flash_forward(*args, **kwargs)

    if find_spec("triton"):
        from pairtune.models.packed import kernels

        for twin in TWINS:
            real = getattr(kernels, twin.__name__)
            patch.setattr(kernels, twin.__name__, Kernel(real, twin, launches))
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        library.impl("_flash_attention_forward", forward, "CPU")
        library.impl("_flash_attention_backward", flash_backward, "CPU")
    try:
        yield
    finally:
        library._destroy()
