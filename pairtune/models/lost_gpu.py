"""Recognising that a GPU has failed for good.

After an illegal memory access or a device-side assert, CUDA refuses every later call of the
process. Each attempt to clean up or to save then raises too, and hides the error before it.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from pairtune.utils.errors import PairtuneError, brief


class GpuLost(PairtuneError):
    """This process can no longer use its GPU, nor read anything back from it."""


@contextmanager
def reporting_lost_gpu(device: torch.device) -> Iterator[None]:
    """If the block fails and leaves the GPU unusable, raise `GpuLost` in place of its error."""
    try:
        yield
    except Exception as error:
        if device.type != "cuda" or isinstance(error, PairtuneError):
            raise
        try:
            torch.cuda.synchronize(device)
        except RuntimeError as lasting:
            raise GpuLost(
                f"The GPU failed ({brief(lasting)}), and this process can no longer use it. "
                "Start a new one (in a notebook, restart the session)."
            ) from error
        raise
