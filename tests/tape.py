"""A stand-in for CUDA graphs, so that a CPU can run the captured step.

A graph is a list of kernels with the addresses that they read and write. A tape is a list of aten
calls with their very tensors. It says nothing of streams, memory pools or the GPU's own kernels.
"""

import threading
from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

aten = torch.ops.aten
_READS_BACK = {
    *(aten._local_scalar_dense, aten.equal, aten.nonzero, aten.masked_select),
    *(aten._unique2, aten.unique_consecutive),
}


class Tape(TorchDispatchMode):
    recording = None
    replays = 0

    def capture_begin(self, pool=None, capture_error_mode=None):
        self.calls, self._before, self._random = [], {}, torch.get_rng_state()
        self.thread = threading.current_thread()
        Tape.recording = self.__enter__()

    def capture_end(self):
        """A capture runs nothing, so all that the calls changed is put back."""
        self.__exit__(None, None, None)
        Tape.recording = None
        for storage, before in self._before.values():
            storage.copy_(before)
        self._before.clear()
        torch.set_rng_state(self._random)

    @staticmethod
    def spoil(patch, for_good):
        """From now on a capture fails to end, and leaves things as torch 2.11 does."""
        spoiled, end, rand = SpoiledDevice(for_good), Tape.capture_end, torch.rand

        def fail(tape):
            end(tape)
            spoiled.failures += 1
            spoiled.generator = spoiled.allocator = True
            raise RuntimeError("CUDA error: operation failed due to a previous error in capture")

        def draw(*args, **kwargs):
            if spoiled.generator:
                raise RuntimeError("Offset increment outside graph capture")
            return rand(*args, **kwargs)

        patch.setattr(Tape, "capture_end", fail)
        patch.setattr(torch, "rand", draw)
        patch.setattr("pairtune.training.graphs.generator_of", lambda _: spoiled)
        patch.setattr(torch._C, "_cuda_endAllocateToPool", spoiled.end_allocating, raising=False)
        patch.setattr(torch._C, "_cuda_releasePool", lambda *_: None, raising=False)
        return spoiled

    def pool(self):
        return 0, 1

    @torch.no_grad()
    def replay(self):
        Tape.replays += 1
        for call, args, kwargs, recorded in self.calls:
            for old, new in zip(recorded, _tensors(call(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.copy_(new)

    def __torch_dispatch__(self, call, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if call.overloadpacket in _READS_BACK:
            _refuse(call)
        for place, argument in enumerate(call._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                given = args[place] if place < len(args) else kwargs.get(argument.name)
                for storage in (tensor.untyped_storage() for tensor in _tensors(given)):
                    if storage.data_ptr() not in self._before:
                        self._before[storage.data_ptr()] = storage, storage.clone()
        result = call(*args, **kwargs)
        if not call.is_view and torch.Tag.inplace_view not in call.tags:
            # Aliases keep the address and the shape of this moment, as a kernel's arguments do.
            kept = tree_map_only(torch.Tensor, torch.detach, (args, kwargs, _tensors(result)))
            self.calls.append((call, *kept))
        return result


class SpoiledDevice:
    """Whether the generator and the allocator still think that a capture is going on."""

    def __init__(self, for_good):
        self.for_good, self.failures, self.generator, self.allocator = for_good, 0, False, False

    def get_state(self):
        return torch.get_rng_state()

    def set_state(self, state):
        torch.set_rng_state(state)

    def clone_state(self):
        return None

    def graphsafe_set_state(self, _):
        self.generator = self.for_good

    def end_allocating(self, *_):
        self.allocator = False


def install(patch):
    """Make CPU tensors take a GPU's way through pairtune, and make its graphs tapes."""
    patch.setattr(torch.Tensor, "is_cuda", True)
    patch.setattr(torch.Tensor, "is_cpu", False)
    for name in ("tolist", "numpy"):  # On a CPU these two go past the dispatcher.
        patch.setattr(torch.Tensor, name, _not_in_capture(getattr(torch.Tensor, name)))
    patch.setattr(Tape, "replays", 0)
    patch.setattr(torch.cuda, "CUDAGraph", Tape)
    patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: Tape.recording is not None)
    patch.setattr(torch.cuda, "stream", nullcontext)
    for name in ("synchronize", "graph_pool_handle", "get_sync_debug_mode", "set_sync_debug_mode"):
        patch.setattr(torch.cuda, name, lambda *_: None)
    patch.setattr("pairtune.training.graphs.side_stream", lambda *_: None)
    return Tape


def _tensors(values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _refuse(what):
    raise RuntimeError(f"{what} is not permitted when stream is capturing")


def _not_in_capture(method):
    """Captures are thread-local, so the thread that writes checkpoints may go on."""

    def guarded(*args, **kwargs):
        tape = Tape.recording
        if tape and tape.thread is threading.current_thread():
            _refuse(method)
        return method(*args, **kwargs)

    return guarded
