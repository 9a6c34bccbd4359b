"""Keeping one seed's best model and the states to resume from, while training goes on.

Writes happen in order on one background thread. Each file is replaced in a single rename and
carries its own checksum, so a kill at any moment leaves only whole files behind.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairtune.models.format import FORMAT_VERSION, WEIGHTS, require_known_format
from pairtune.models.weights import DamagedFile, read_weights, write_weights
from pairtune.runs.record import BEST, RECORD
from pairtune.utils.files import replacing, to_json, write_text, writing
from pairtune.utils.log import logger
from pairtune.utils.memory import ram

STATE = "state"
_FREE_MEMORY_PER_COPY = 3
Saved = tuple[dict[str, Tensor], dict[str, Any]]


class Store:
    def __init__(self, folder: Path, write_model_files: Callable[[Path], None]) -> None:
        self.folder = folder
        self._write_model_files = write_model_files
        self._model_files_are_new = False
        self._thread = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._thread.shutdown()
        if kind is None:
            self.wait()

    def wait(self) -> None:
        """Wait for the writes, and raise the first one's failure."""
        writes, self._writes = self._writes, []
        for write in writes:
            write.result()

    def raise_failure(self) -> None:
        if any(write.done() and write.exception() for write in self._writes):
            self.wait()

    def new_buffer(self, size: int) -> Future[Tensor]:
        """Memory for a model's copy. Touching it first takes longer than the copy will."""
        return self._thread.submit(lambda: torch.from_numpy(np.full(size, 0, np.float32)))

    def save_record(self, record: Mapping[str, Any]) -> None:
        self._queue(write_text, self.folder / RECORD, to_json(record) + "\n")

    def save_best(self, tensors: Mapping[str, Tensor], epoch: Mapping[str, Any]) -> None:
        self._queue(self._write_best, tensors, {"epoch": epoch["epoch"], "dev": epoch["dev"]})

    def save_state(self, tensors: Mapping[str, Tensor], facts: Mapping[str, Any]) -> None:
        """`tensors` are the optimizer's own, and may change as soon as this returns."""
        self.wait()
        size, free = sum(tensor.nbytes for tensor in tensors.values()), ram()[1]
        # A copy lets training go on during the write. Where memory is short, training waits.
        copied = free is not None and size * _FREE_MEMORY_PER_COPY <= free
        if copied:
            tensors = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
        history = facts["history"]
        name = f"step-{history['step']:09}-epoch-{len(history['epochs']):05}.safetensors"
        self._queue(self._write_state, name, tensors, {"format_version": FORMAT_VERSION, **facts})
        if not copied:
            self.wait()

    def load_best(self) -> Saved | None:
        if not (self.folder / BEST).exists():
            return None
        try:
            saved = read_weights(self.folder / BEST / WEIGHTS)
        except DamagedFile as error:
            logger.warning(f"{error}, so the best model is lost.")
            return None
        # The small files have no checksum, and cost nothing to write again.
        self._queue(self._write_best, None, {})
        return saved

    def _queue(self, write: Callable[..., None], *args: Any) -> None:
        earlier = self._writes[-1:]

        def unless_failed() -> None:
            # Nothing may claim progress that an earlier, failed write did not keep.
            for each in earlier:
                each.result()
            write(*args)

        self._writes = [*earlier, self._thread.submit(unless_failed)]

    def _write_best(self, tensors: Mapping[str, Tensor] | None, facts: Mapping[str, Any]) -> None:
        with updating_best(self.folder) as place:
            if not self._model_files_are_new:
                self._write_model_files(place)
                self._model_files_are_new = True
            if tensors is not None:
                write_weights(place / WEIGHTS, tensors, facts)

    def _write_state(self, name: str, tensors: Mapping[str, Tensor], facts: Any) -> None:
        older = [path for path in _states(self.folder) if path.name != name]
        needed = sum(tensor.nbytes for tensor in tensors.values())
        with writing(self.folder / STATE):
            (self.folder / STATE).mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self.folder).free < 2 * needed:
                _remove(older[1:])
        write_weights(self.folder / STATE / name, tensors, facts)
        # The one before stays, for a drive that reports a write and then loses it.
        _remove(older[1:])


@contextmanager
def updating_best(folder: Path) -> Iterator[Path]:
    """Yield where to write best/. At first it appears whole; after that only its weights change."""
    best = folder / BEST
    with nullcontext(best) if best.exists() else replacing(best) as place:
        yield place


def whole_states(folder: Path, *, report: bool = True) -> Iterator[Saved]:
    """A folder's states that match their checksums, newest first."""
    for path in _states(folder):
        try:
            tensors, facts = read_weights(path)
        except DamagedFile as error:
            if report:
                logger.warning(f"{error}. Going back to the state before it.")
                _remove([path])
            continue
        require_known_format(facts["format_version"], path)
        yield tensors, facts


def _states(folder: Path) -> list[Path]:
    return sorted((folder / STATE).glob("step-*.safetensors"), reverse=True)


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
