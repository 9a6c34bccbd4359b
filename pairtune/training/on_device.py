"""Holding the device for a piece of work, and giving its memory back however that ends."""

import gc
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import torch

from pairtune.config import Training
from pairtune.models.devices import choose_hardware
from pairtune.models.lost_gpu import reporting_lost_gpu
from pairtune.training.distributed import join_world
from pairtune.utils.errors import PairtuneError

T = TypeVar("T")


def on_device(work: Callable[..., T], config: Training, data: Any) -> T:
    """Choose the device, join other processes, and call `work(config, data, hardware, world)`."""
    hardware = choose_hardware(config)
    try:
        with reporting_lost_gpu(hardware.device), join_world(hardware) as world:
            return work(config, data, hardware, world)
    except BaseException as error:
        _let_go(error, keep_lines=not isinstance(error, KeyboardInterrupt | PairtuneError))
        raise
    finally:
        gc.collect()
        if hardware.cuda:
            with suppress(RuntimeError):  # A lost GPU refuses this too.
                torch.cuda.empty_cache()


def _let_go(error: BaseException | None, keep_lines: bool) -> None:
    """Clear the error's frames. A notebook keeps them, and they would keep the engine's memory."""
    while error is not None:
        traceback.clear_frames(error.__traceback__)
        if not keep_lines:  # A cleared frame still holds its function's closure.
            error.__traceback__ = None
        error = error.__context__
