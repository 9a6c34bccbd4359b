"""The processes that torchrun started, or just this one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from pairtune.models.devices import Hardware
from pairtune.utils.errors import PairtuneError, brief

T = TypeVar("T")

# Long enough for a slow save, and the bound on how long a silent machine can stall the rest.
_TIMEOUT = timedelta(minutes=10)


@dataclass(frozen=True)
class World:
    """This process among all that train together. With one process, its methods do nothing."""

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the leader. It alone touches the run folder, so no disk is shared."""
        return self.rank == 0

    def share(self, rows: np.ndarray) -> np.ndarray:
        """This process's part. It may be empty."""
        return rows[self.rank :: self.size]

    def add(self, tensor: Tensor) -> Tensor:
        """Replace the tensor by its sum over all processes."""
        if self.size > 1:
            with _contact():
                dist.all_reduce(tensor)
        return tensor

    def most(self, *values: int) -> list[int]:
        """Each value's maximum over all processes. It does not wait for the GPU."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values)
        with _contact():
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def broadcast(self, tensor: Tensor) -> None:
        """Overwrite the tensor with the leader's."""
        if self.size > 1:
            with _contact():
                dist.broadcast(tensor, 0)

    def gather(self, value: T) -> list[T]:
        """Every process's value, by rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        with _contact():
            dist.all_gather_object(values, value)
        return values

    def join_shares(self, mine: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
        """Undo `share`, for an array with one entry a row, or with `sizes` entries for each."""
        if self.size == 1:
            return mine
        parts = self.gather(mine)
        whole = np.empty((sum(map(len, parts)), *mine.shape[1:]), mine.dtype)
        owners = np.arange(len(whole)) if sizes is None else np.arange(len(sizes)).repeat(sizes)
        for rank, part in enumerate(parts):
            whole[owners % self.size == rank] = part
        return whole

    def lead(self, work: Callable[[], T]) -> T:
        """Do `work` in the leader alone; all get its result, or its error."""
        if self.size == 1:
            return work()
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except PairtuneError as error:
                outcome = error
        outcome = self.gather(outcome)[0]
        if isinstance(outcome, PairtuneError):
            raise outcome
        return outcome


@contextmanager
def join_world(hardware: Hardware) -> Iterator[World]:
    """Connect to torchrun's other processes, if there are any, until the block ends."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield World()
        return
    ours = not dist.is_initialized()
    if ours:
        nccl = hardware.cuda and dist.is_nccl_available()
        try:
            dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", timeout=_TIMEOUT)
        except RuntimeError as error:
            raise PairtuneError(
                f"The processes of this job could not connect ({brief(error)}). If this machine's "
                "name does not resolve, set GLOO_SOCKET_IFNAME to its network interface, such as "
                "eth0, or lo for a job on one machine (lo0 on macOS). Across machines, also check "
                "torchrun's --master_addr and --master_port."
            ) from error
    try:
        yield World(dist.get_rank(), dist.get_world_size())
    finally:
        if ours:
            with suppress(RuntimeError):
                dist.destroy_process_group()


@contextmanager
def _contact() -> Iterator[None]:
    """Turn a failed exchange between processes into an error that says what to do."""
    try:
        yield
    except RuntimeError as error:
        raise PairtuneError(
            f"Lost contact with another process of this job ({brief(error)}). What was saved is "
            "whole: start the job again with --resume."
        ) from error
