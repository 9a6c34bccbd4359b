"""Measuring the memory that a run uses."""

from contextlib import suppress

import torch

from pairtune.models.devices import Hardware
from pairtune.utils.memory import CardProbe, ram


class Monitor:
    """Measures the memory of the machine and of its GPU, once an epoch."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware, self._probe = hardware, None
        if hardware.cuda:
            self._probe = CardProbe(str(torch.cuda.get_device_properties(hardware.device).uuid))

    def sample(self) -> None:
        """Ask for the whole GPU's use, in the middle of an epoch. `memory` reports the answer."""
        if self._probe:
            self._probe.ask()

    def memory(self) -> dict[str, int | None]:
        """The memory fields of an epoch's entry in run.json."""
        held, free = ram()
        used = total = None
        if self._probe:
            with suppress(RuntimeError):
                unused, total = torch.cuda.mem_get_info(self._hardware.device)
                used, total = self._probe.reading or (total - unused, total)
        return {
            "ram_bytes": held,
            "ram_free_bytes": free,
            "gpu_peak_bytes": gpu_peak(self._hardware),
            "gpu_used_bytes": used,
            "gpu_total_bytes": total,
        }


def gpu_peak(hardware: Hardware) -> int | None:
    """The most bytes that this run has reserved. An Apple GPU tells only what it holds now."""
    with suppress(RuntimeError):
        if hardware.cuda:
            return torch.cuda.max_memory_reserved(hardware.device)
        if hardware.device.type == "mps":
            return torch.mps.driver_allocated_memory()
    return None
