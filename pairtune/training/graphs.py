"""Replaying a function's GPU work as a CUDA graph, so that Python launches it only once."""

import gc
import warnings
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any

import torch

from pairtune.models.build import brief
from pairtune.models.devices import Hardware, generator_of, side_stream
from pairtune.models.out_of_memory import out_of_memory
from pairtune.utils.errors import PairtuneError
from pairtune.utils.log import logger

MOST_GRAPHS = 64


class CaptureSpoiled(PairtuneError):
    """The step did not happen: the weights and the optimizer's state are those from before it."""


class Graphs:
    """All graphs share one pool of memory, so `work` must leave its results in older tensors."""

    def __init__(self, hardware: Hardware) -> None:
        self.enabled = hardware.graphs
        self._device = hardware.device
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._warmed: set[str] = set()

    def __len__(self) -> int:
        return len(self._graphs)

    def run(self, kind: str, shape: Hashable, work: Callable[[], None]) -> None:
        """Do `work` once. It must launch the same kernels whenever kind and shape are the same."""
        key = kind, shape
        if key in self._graphs:
            self._graphs[key].replay()
        elif not self.enabled or len(self._graphs) >= MOST_GRAPHS:
            work()
        elif kind not in self._warmed:
            # Kernels compile, and libraries set themselves up, outside a graph.
            work()
            self._warmed.add(kind)
        elif graph := self._capture(work):
            self._graphs[key] = graph
            graph.replay()
        else:
            work()

    def clear(self) -> bool:
        """Give back the graphs' memory. Returns whether there were any."""
        had_some = bool(self._graphs)
        self._graphs.clear()
        gc.collect()
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
        return had_some

    def _capture(self, work: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
        """Record `work` without running it."""
        # Capture resets the random state that replays still in flight read.
        torch.cuda.synchronize()
        # The graphs' pool cannot reuse what eager work left in the ordinary one.
        torch.cuda.empty_cache()
        graph, ended = torch.cuda.CUDAGraph(), False
        older = next(iter(self._graphs.values()), None)
        pool = torch.cuda.graph_pool_handle() if older is None else older.pool()
        collecting, sync_mode = gc.isenabled(), torch.cuda.get_sync_debug_mode()
        # Freeing an older graph in the middle of a capture would spoil it.
        gc.disable()
        try:
            with torch.cuda.stream(side_stream(self._device, "capture")), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                graph.capture_begin(pool, capture_error_mode="thread_local")
                try:
                    # A model that waits for the GPU then raises before it can spoil the stream.
                    torch.cuda.set_sync_debug_mode("error")
                    work()
                except BaseException:
                    with suppress(RuntimeError):
                        graph.capture_end()
                        ended = True
                    raise
                finally:
                    torch.cuda.set_sync_debug_mode(sync_mode)
                graph.capture_end()
        except BaseException as error:
            if not ended:
                self._recover(pool, error)
            if not isinstance(error, RuntimeError) or out_of_memory(error):
                raise
            logger.info(
                f"Going on without CUDA graphs, which cannot hold this model: {brief(error)}"
            )
            self.enabled = False
            self._graphs.clear()
            return None
        finally:
            if collecting:
                gc.enable()
        return graph

    def _recover(self, pool: Any, cause: BaseException) -> None:
        """When `capture_end` fails, torch 2.11 leaves its allocator and its generator capturing,
        so that every later dropout raises (pytorch/pytorch#171263)."""
        with suppress(RuntimeError, AttributeError):  # A later torch may have done this itself.
            torch._C._cuda_endAllocateToPool(self._device.index, pool)
            torch._C._cuda_releasePool(self._device.index, pool)
        # They would go on reading the random state that is replaced here.
        self._graphs.clear()
        try:
            generator = generator_of(self._device)
            generator.graphsafe_set_state(generator.clone_state())
            torch.rand(1, device=self._device).item()
            torch.cuda.empty_cache()
        except RuntimeError as error:
            self.enabled = False
            raise CaptureSpoiled(
                f"Capturing a CUDA graph failed ({brief(cause)}), and this process can no longer "
                "train on the GPU. Start a new one (in a notebook, restart the session), and train "
                "again with --resume --no_graphs."
            ) from error
