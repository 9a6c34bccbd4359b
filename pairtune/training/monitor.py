"""Showing progress: the row that is printed after each epoch."""

import math
from contextlib import suppress

import torch

from pairtune.models.devices import Hardware
from pairtune.runs.record import Epoch, Record
from pairtune.tasks import TASKS
from pairtune.utils.console import clock
from pairtune.utils.memory import CardProbe, ram, size

_SHORT = {"accuracy": "acc", "f1": "F1", "macro_f1": "macro F1", "map": "MAP", "mrr": "MRR"}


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


def epoch_cells(epoch: Epoch, record: Record) -> dict[str, str]:
    """An entry of run.json's `epochs` as text, by column."""
    cells = {"epoch": str(epoch.epoch), "train loss": _number(epoch.train_loss, ".4f")}
    task = TASKS[record.task]
    if task.has_hits:
        cells["train acc"] = _number(epoch.train_accuracy, ".2%")
    for name in dict.fromkeys(("loss", *task.epoch_metrics, record.metric)):
        style = ".2%" if name in ("accuracy", "f1", "macro_f1") else ".4f"
        cells[f"dev {_SHORT.get(name, name)}"] = _number(epoch.dev[name], style)
    cells["elapsed"] = clock(epoch.elapsed)
    cells["pairs/s"] = _number(epoch.pairs_per_second, ",.0f")
    if epoch.gpu_peak_bytes is not None:
        cells["GPU peak"] = size(epoch.gpu_peak_bytes)
        cells["GPU used"] = size(epoch.gpu_used_bytes)
        cells["GPU total"] = size(epoch.gpu_total_bytes)
    return cells | {"RAM used": size(epoch.ram_bytes), "RAM free": size(epoch.ram_free_bytes)}


def epoch_lines(cells: dict[str, str]) -> tuple[str, str]:
    """The header and the row, in widths that hold from one epoch to the next."""
    widths = [max(len(name), 10 if "RAM" in name or "GPU" in name else 7) for name in cells]
    widths[0] = len("epoch")
    header, row = (map(str.rjust, texts, widths) for texts in (cells, cells.values()))
    return "  ".join(header), "  ".join(row)


def _number(value: float | None, style: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, style)
