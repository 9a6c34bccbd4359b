"""Memory figures for the epoch table. A figure that cannot be had is None, and never an error."""

import math
import threading
from contextlib import suppress

import humanize
import psutil

_MIB = 2**20


def size(count: float | None) -> str:
    return "-" if count is None else humanize.naturalsize(count, binary=True)


def ram() -> tuple[int | None, int | None]:
    """Bytes that this process holds, and bytes that the machine has free."""
    with suppress(Exception):
        return psutil.Process().memory_info().rss, psutil.virtual_memory().available
    return None, None


class CardProbe:
    """Asks nvidia-smi for a whole card's memory in the background, since it may be slow or hang."""

    def __init__(self, uuid: str) -> None:
        self.reading: tuple[int, int] | None = None
        """The latest bytes used and in total."""
        self._uuid = uuid
        self._asking = threading.Thread()

    def ask(self) -> None:
        if not self._asking.is_alive():
            self._asking = threading.Thread(target=self._ask, daemon=True)
            self._asking.start()

    def _ask(self) -> None:
        with suppress(Exception):
            import GPUtil

            # GPUtil ignores CUDA_VISIBLE_DEVICES, so its numbering may not be torch's.
            card = next(card for card in GPUtil.getGPUs() if card.uuid.endswith(self._uuid))
            if math.isfinite(card.memoryUsed + card.memoryTotal):
                self.reading = int(card.memoryUsed * _MIB), int(card.memoryTotal * _MIB)
