"""CUDA graphs: recording a step's kernels once, so that Python need not launch each again.

No replay counts until its graph has given the same result as the plain, eager code. If a graph
cannot be captured or replayed, gives another result, or takes memory that is needed, all graphs
are given up and the work is done eagerly.
"""

import gc
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from pairtune.models.devices import Hardware, generator_of, side_stream
from pairtune.models.faults import agree
from pairtune.utils.errors import PairtuneError, brief
from pairtune.utils.log import logger

MOST_GRAPHS = 64
# Some kernels add in no fixed order, and 16-bit layers magnify the difference.
_BATCH_TOLERANCE = 0.05
_UPDATE_TOLERANCE = 1e-3
_WRONG_REPLAY = "a replay did not give the result of the code that it recorded"

Work = Callable[[], object]
"""Launches kernels and reads nothing back. All graphs share one pool of memory, so it must leave
its results in tensors that existed before."""


class CaptureSpoiled(PairtuneError):
    """A failed capture has left the GPU unusable. The step did not happen: the weights and the
    optimizer's state are those from before it."""


class Graphs:
    """One graph for each shape of batch, and one for the optimizer's update."""

    def __init__(self, hardware: Hardware) -> None:
        self.enabled = hardware.graphs
        self._device = hardware.device
        self._batches: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._checked: set[Hashable] = set()
        self._update: torch.cuda.CUDAGraph | None = None

    def __len__(self) -> int:
        """The number of shapes that have a graph."""
        return len(self._batches)

    def run_batch(self, shape: Hashable, work: Work, results: Sequence[Tensor]) -> None:
        """Do `work`, which writes to `results` and launches the same kernels for the same shape.

        A shape's first batch runs eagerly, which compiles its kernels, and is then captured. Its
        second runs both ways, to check the graph on new data. Later ones are only replayed.
        """
        if shape not in self._batches:
            work()
            if self.enabled and len(self) < MOST_GRAPHS:
                graph = self._capture(work)
                if graph is not None:
                    self._batches[shape] = graph
        elif shape not in self._checked:
            self._run_both_ways(shape, work, results)
        elif not self._replay(self._batches[shape]):
            work()

    def capture_update(self, work: Work, trial: Callable[[Work], list[Tensor]]) -> None:
        """Capture the update before training starts, since a wrong one could not be undone.

        `trial` calls the function that it is given on made-up numbers, and returns what it wrote.
        """
        if not self.enabled:
            return
        expected = trial(work)
        self._update = self._capture(work)
        found = trial(lambda: self.run_update(work))
        pairs = zip(found, expected, strict=True)
        if self.enabled and not all(agree(*pair, _UPDATE_TOLERANCE) for pair in pairs):
            self._give_up(_WRONG_REPLAY)

    def run_update(self, work: Work) -> None:
        """Do the `work` that `capture_update` was given."""
        if self._update is None or not self._replay(self._update):
            work()

    def make_room(self) -> bool:
        """Free memory after it ran out. Returns whether graphs held any.

        They are then given up for good: batches that fill a GPU keep it busy without them.
        """
        had_graphs = bool(self._batches)
        if had_graphs:
            self._give_up("their memory is needed")
        gc.collect()
        if self._device.type == "cuda":
            torch.cuda.empty_cache()
        return had_graphs

    def _give_up(self, reason: str) -> None:
        logger.info(f"Going on without CUDA graphs: {reason}")
        self.enabled = False
        self._drop_all()

    def _drop_all(self) -> None:
        self._batches.clear()
        self._checked.clear()
        self._update = None

    def _replay(self, graph: torch.cuda.CUDAGraph) -> bool:
        """Returns whether it ran. A graph is launched whole or not at all."""
        try:
            graph.replay()
        except Exception as error:
            self._give_up(brief(error))
            return False
        return True

    def _run_both_ways(self, shape: Hashable, work: Work, results: Sequence[Tensor]) -> None:
        """Replay, undo that, run eagerly with the same dropout, and compare."""
        replayed = self._replay_and_undo(self._batches[shape], results)
        work()
        # After an overflow there is nothing to compare, so the shape's next batch is checked too.
        if replayed is None or not all(each.isfinite().all() for each in results):
            return
        pairs = zip(replayed, results, strict=True)
        if all(agree(*pair, _BATCH_TOLERANCE) for pair in pairs):
            self._checked.add(shape)
        else:
            self._give_up(_WRONG_REPLAY)

    def _replay_and_undo(
        self, graph: torch.cuda.CUDAGraph, results: Sequence[Tensor]
    ) -> list[Tensor] | None:
        """Copies of the results after a replay, or None if it failed."""
        generator = generator_of(self._device)
        random_state = generator.get_state()
        before = [each.clone() for each in results]
        after = [each.clone() for each in results] if self._replay(graph) else None
        for result, old in zip(results, before, strict=True):
            result.copy_(old)
        generator.set_state(random_state)
        return after

    def _capture(self, work: Work) -> torch.cuda.CUDAGraph | None:
        """Record `work`, which has just run eagerly. If that fails, give up graphs."""
        # Capture resets the random state that replays still in flight read.
        torch.cuda.synchronize(self._device)
        # The graphs' pool cannot reuse what eager work left in the ordinary one.
        torch.cuda.empty_cache()
        was_collecting = gc.isenabled()
        # Freeing an older graph in the middle of a capture would spoil it.
        gc.disable()
        try:
            return self._record(work)
        except CaptureSpoiled:
            raise
        except Exception as error:
            self._give_up(brief(error))
            return None
        finally:
            if was_collecting:
                gc.enable()

    def _record(self, work: Work) -> torch.cuda.CUDAGraph:
        """The capture itself, which runs nothing. However it ends, the GPU can work afterwards."""
        graph = torch.cuda.CUDAGraph()
        older = next(iter(self._batches.values()), None)
        pool = torch.cuda.graph_pool_handle() if older is None else older.pool()
        sync_mode, ended = torch.cuda.get_sync_debug_mode(), False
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
            raise
        return graph

    def _recover(self, pool: Any, cause: BaseException) -> None:
        """Clean up after a capture that did not end.

        torch 2.11 leaves its allocator and its generator capturing, so that every later dropout
        raises (pytorch/pytorch#171263).
        """
        with suppress(RuntimeError, AttributeError):  # A later torch may have done this itself.
            torch._C._cuda_endAllocateToPool(self._device.index, pool)
            torch._C._cuda_releasePool(self._device.index, pool)
        # They would go on reading the random state that is replaced here.
        self._drop_all()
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
