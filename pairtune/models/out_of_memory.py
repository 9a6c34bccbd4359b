"""Recognising that a device has run out of memory."""

import torch

from pairtune.models.faults import KernelFailed
from pairtune.utils.errors import PairtuneError

_NO_MEMORY = (
    "out of memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "can't allocate memory",  # A CPU, on Linux and macOS.
    "not enough memory",  # A CPU, on Windows.
    "Invalid buffer size",  # MPS, for one tensor that is too large.
)


def out_of_memory(error: BaseException) -> bool:
    """Whether the error means that a smaller batch might fit."""
    if isinstance(error, KernelFailed):  # A kernel's code takes the same room for any batch.
        return False
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return any(sign in str(error) for sign in _NO_MEMORY)


def no_room(length: int) -> PairtuneError:
    """The error for a batch that cannot be made any smaller."""
    return PairtuneError(
        f"Out of memory on a single row of {length} tokens. Close other programs that use this "
        "device, lower --max_length, or choose a smaller model, such as --preset fast."
    )
