"""A shadow GPU, so that a CPU can run whole commands the way that they run on CUDA.

A tensor "on a GPU" is a CPU tensor whose storage is tagged with that GPU's number. It reports a
`cuda` device, and the shadow raises wherever CUDA would:

- an operation mixes tensors of two devices;
- NumPy is given a tensor that is on a GPU;
- a graph that is being captured copies to or from the host, or waits for the GPU;
- a kernel is launched that this card lacks, or from a thread whose current GPU is another;
- a GPU is used after an error that lasts (`lose_gpu`).

CUDA graphs are tapes (tape.py), and kernels are plain torch (shadow_kernels.py). The shadow says
nothing of speed, memory, the order of streams, or a real kernel's arithmetic.
"""

import re
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import count
from types import SimpleNamespace

import pytest
import torch
from tape import Tape
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_CPU = torch.device("cpu")
_HOST = None  # A place is this, or a GPU's number.
_TensorBase = torch._C.TensorBase
# These take their indices from the host, too.
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_PRODUCTS = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.baddbmm}


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    memory: int


T4 = Card("Tesla T4", (7, 5), 15 * 2**30)
H100 = Card("NVIDIA H100 80GB HBM3", (9, 0), 79 * 2**30)


class _ThreadState(threading.local):
    current_gpu = 0
    new_tensors_place = _HOST
    """Where the Python call in progress puts the tensors that it makes from nothing."""


_thread = _ThreadState()


def place_of(tensor):
    """The number of the GPU that holds a tensor, or None for the host."""
    with torch._C.DisableTorchFunction():
        if not torch._C._has_storage(tensor):
            return _HOST
        return getattr(tensor.untyped_storage(), "gpu", _HOST)


class _Health:
    lasting_error = None


def lose_gpu(message="CUDA error: an illegal memory access was encountered"):
    """From now until the shadow ends, every use of a GPU raises, as it does after such an error."""
    _Health.lasting_error = message


def _refuse_if_lost():
    if _Health.lasting_error:
        raise RuntimeError(_Health.lasting_error)


def current_gpu():
    return _thread.current_gpu


def _put(tensor, place):
    with torch._C.DisableTorchFunction():
        if torch._C._has_storage(tensor):
            tensor.untyped_storage().gpu = place
    return tensor


def _place_of_device(device):
    if isinstance(device, int):
        return device
    device = torch.device(device)
    if device.type != "cuda":
        return _HOST
    return _thread.current_gpu if device.index is None else device.index


def _device_of(tensor):
    place = place_of(tensor)
    return _TensorBase.device.__get__(tensor) if place is _HOST else torch.device("cuda", place)


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _refuse_in_capture(what):
    _refuse_if_lost()
    if Tape.recording is not None and Tape.recording.thread is threading.current_thread():
        raise RuntimeError(f"CUDA error: {what} is not permitted when stream is capturing")


class _Move(torch.autograd.Function):
    """A copy on another device. Its gradient travels back."""

    @staticmethod
    def forward(ctx, tensor, place):
        _refuse_in_capture("a copy between devices")
        ctx.source = place_of(tensor)
        return _put(tensor.clone(), place)

    @staticmethod
    def backward(ctx, grad):
        return _put(grad.clone(), ctx.source), None


class _Calls(TorchFunctionMode):
    """Sees torch's Python calls, and turns a request for a GPU into one for the CPU and a tag."""

    def __torch_function__(self, call, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(call, "__name__", "")
        if name in ("__get__", "__set__", "device", "_parse_to", "untyped_storage"):
            return call(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self._convert(name, *args, **kwargs)

        device = kwargs.get("device")
        if device is None:
            places = (place_of(each) for each in _tensors(args))
            place = next((each for each in places if each is not _HOST), _HOST)
        else:
            place = _place_of_device(device)
            if place is not _HOST:
                kwargs = kwargs | {"device": _CPU}
        outer, _thread.new_tensors_place = _thread.new_tensors_place, place
        try:
            result = call(*args, **kwargs)
        finally:
            _thread.new_tensors_place = outer

        if device is None or not isinstance(result, Tensor) or place_of(result) == place:
            return result
        if name.endswith("_like") or name.startswith("new_"):
            return _put(result, place)
        return _Move.apply(result, place)  # It was made from values on the host.

    @staticmethod
    def _convert(name, tensor, *args, **kwargs):
        copy, dtype = kwargs.pop("copy", False), None
        if name == "cpu":
            device = _CPU
        elif name == "cuda":
            device = args[0] if args else kwargs.get("device") or "cuda"
        elif args and isinstance(args[0], Tensor):
            device, dtype = args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if device is not None and torch.device(device).type == "meta":
            return tensor.to(device, dtype)
        converted = tensor.to(dtype or tensor.dtype, copy=copy)
        place = place_of(tensor) if device is None else _place_of_device(device)
        return converted if place == place_of(tensor) else _Move.apply(converted, place)


class _Operations(TorchDispatchMode):
    """Sees every aten operation, checks that its tensors are in one place, and tags its results."""

    def __init__(self, card):
        super().__init__()
        self.card = card

    def __torch_dispatch__(self, call, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():
            given = list(_tensors([*args, *kwargs.values()]))
            place = self._place_of_results(call, given)
            if place is not _HOST:
                _refuse_if_lost()
            if place is not _HOST and call.overloadpacket in _PRODUCTS:
                self._check_product(call, given)
            result = call(*args, **kwargs)
            if place is not _HOST:
                for tensor in _tensors([result]):
                    _put(tensor, place)
        return result

    @staticmethod
    def _place_of_results(call, given):
        if not given:
            return _thread.new_tensors_place
        first = place_of(given[0])
        if call.overloadpacket is aten.copy_:
            if first != place_of(given[1]) and given[1].ndim:
                _refuse_in_capture("a copy between devices")
            return first
        if call.overloadpacket in _INDEXING and first is not _HOST:
            indices = (torch.int32, torch.int64, torch.bool)
            given = [each for each in given if each.dtype not in indices] or given[:1]
        # A single number on the host may join in, though nothing may be written to it.
        places = {place_of(each) for each in given if each.ndim or place_of(each) is not _HOST}
        if call._schema.is_mutable:
            places.add(first)
        if len(places) > 1:
            found = " and ".join(sorted("cpu" if at is _HOST else f"cuda:{at}" for at in places))
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {call} found {found}"
            )
        place = places.pop() if places else _HOST
        if place is not _HOST and call.namespace in ("mkldnn", "onednn"):
            raise NotImplementedError(f"Could not run {call} with the 'CUDA' backend")
        return place

    def _check_product(self, call, given):
        if given[0].dtype == torch.bfloat16 and self.card.capability < (8, 0):
            raise RuntimeError(f"{call} in bf16, which a {self.card.name} can only emulate")


class _Stream:
    """The shadow does all work at once, so there is never anything to wait for."""

    def __init__(self, device=None):
        self.gpu = _place_of_device("cuda" if device is None else device)

    def wait_stream(self, other):
        assert other.gpu == self.gpu, "it waits for a stream of another GPU"

    wait_event = wait_stream

    def is_capturing(self):
        return Tape.recording is not None

    def record_event(self):
        return self


class _Graph(Tape):
    def replay(self):
        _refuse_if_lost()
        # The operations were checked when they were recorded, and a real replay runs no Python.
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            super().replay()


@contextmanager
def _switched_to(device):
    outer, _thread.current_gpu = _thread.current_gpu, _place_of_device(device)
    try:
        yield
    finally:
        _thread.current_gpu = outer


def _stand_in_for_cuda(patch, card, gpus):
    """Answer `torch.cuda`'s questions as a machine with these cards would."""
    pools = count(1)
    properties = SimpleNamespace(
        name=card.name,
        major=card.capability[0],
        minor=card.capability[1],
        total_memory=card.memory,
        uuid="shadow",
    )

    def set_device(device):
        _thread.current_gpu = _place_of_device(device)

    def answer(value):
        return lambda *_, **__: value

    def is_bf16_supported(including_emulation=True):
        return including_emulation or card.capability >= (8, 0)

    stand_ins = {
        "is_available": answer(True),
        "device_count": answer(gpus),
        "get_device_name": answer(card.name),
        "get_device_capability": answer(card.capability),
        "get_device_properties": answer(properties),
        "is_bf16_supported": is_bf16_supported,
        "current_device": current_gpu,
        "set_device": set_device,
        "device": _switched_to,
        "Stream": _Stream,
        "current_stream": _Stream,
        "stream": lambda stream: _switched_to(stream.gpu),
        "synchronize": lambda *_: _refuse_in_capture("synchronizing"),
        "empty_cache": _refuse_if_lost,
        "CUDAGraph": _Graph,
        "graph_pool_handle": lambda: (0, next(pools)),
        "is_current_stream_capturing": lambda: Tape.recording is not None,
        "get_sync_debug_mode": answer(0),
        "default_generators": (torch.default_generator,) * gpus,
        "get_rng_state": lambda *_: torch.get_rng_state(),
        "set_rng_state": lambda state, *_: torch.set_rng_state(state),
        "mem_get_info": answer((card.memory - 2**30, card.memory)),
    }
    for name in ("max_memory_reserved", "memory_reserved", "memory_allocated"):
        stand_ins[name] = answer(2**29)
    for name in ("reset_peak_memory_stats", "set_sync_debug_mode"):
        stand_ins[name] = answer(None)
    for name, stand_in in stand_ins.items():
        patch.setattr(torch.cuda, name, stand_in)
    patch.setattr(torch.accelerator, "current_accelerator", answer(torch.device("cuda")))
    patch.setattr(torch.accelerator, "current_stream", _Stream)


def _make_tensors_tell_their_place(patch):
    """On the class, since torch switches `_Calls` off in a backward pass."""

    def numpy(tensor, *, force=False):
        if place_of(tensor) is not _HOST and not force:
            raise TypeError(
                f"can't convert {tensor.device} device type tensor to numpy. Use Tensor.cpu() to "
                "copy the tensor to host memory first."
            )
        with torch._C.DisableTorchFunction():
            return _TensorBase.numpy(tensor, force=force)

    def tolist(tensor):
        if place_of(tensor) is not _HOST:
            _refuse_in_capture("a copy to the host")
        return _TensorBase.tolist(tensor)

    def pin_memory(tensor):
        if place_of(tensor) is not _HOST:
            raise RuntimeError("only dense CPU tensors can be pinned")
        return tensor.clone()

    members = {
        "device": property(_device_of),
        "is_cuda": property(lambda tensor: place_of(tensor) is not _HOST),
        "is_cpu": property(lambda tensor: _device_of(tensor) == _CPU),
        "numpy": numpy,
        "tolist": tolist,
        "pin_memory": pin_memory,
    }
    for name, member in members.items():
        patch.setattr(Tensor, name, member)


def _teach_torch(patch):
    """Adapt the parts of torch whose C++ would see that the tensors are really on the CPU."""
    autocast = torch.autocast.__init__
    group = torch.optim.Optimizer._group_tensors_by_device_and_dtype

    def cpu_autocast(self, device_type, *args, **kwargs):
        autocast(self, "cpu" if device_type == "cuda" else device_type, *args, **kwargs)

    def group_by_place(*args, **kwargs):
        groups = group(*args, **kwargs).items()
        return {(found[0][0][0].device, dtype): found for (_, dtype), found in groups}

    patch.setattr(torch.autocast, "__init__", cpu_autocast)
    patch.setattr(
        torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", staticmethod(group_by_place)
    )


def _follow_new_threads(patch, card):
    """Modes belong to one thread, so each new thread enters its own."""
    start = threading.Thread.start

    def start_in_shadow(thread):
        run = thread.run

        def run_in_shadow():
            with _Calls(), _Operations(card):
                run()

        thread.run = run_in_shadow
        start(thread)

    patch.setattr(threading.Thread, "start", start_in_shadow)


def _forget_the_machine():
    """transformers remembers whether there is a GPU, and of what kind."""
    for name, question in vars(import_module("transformers.utils.import_utils")).items():
        if re.search("cuda|bf16|fp16|tf32|accelerator", name) and hasattr(question, "cache_clear"):
            question.cache_clear()


@contextmanager
def shadow_gpu(card, gpus=1):
    """Meanwhile this machine seems to have such cards. Yields a count of each kernel's launches."""
    import shadow_kernels

    from pairtune.models.devices import side_stream

    if torch.cuda.is_available() or sys.platform != "linux":
        pytest.skip("the shadow needs Linux, and a torch that sees no real GPU")
    # These look at the machine as they are imported, and must not remember the shadow.
    import_module("torch._dynamo")
    import_module("transformers.modeling_utils")

    launches = Counter()
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setattr(Tape, "replays", 0)
        patch.setattr(_Health, "lasting_error", None)
        _stand_in_for_cuda(patch, card, gpus)
        _make_tensors_tell_their_place(patch)
        _teach_torch(patch)
        _follow_new_threads(patch, card)
        stack.enter_context(shadow_kernels.installed(patch, card, launches))
        stack.callback(side_stream.cache_clear)
        _forget_the_machine()
        stack.callback(_forget_the_machine)
        stack.enter_context(_switched_to(0))
        stack.enter_context(_Calls())
        stack.enter_context(_Operations(card))
        yield launches
