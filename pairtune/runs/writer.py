"""Writing a run's record, best model and saved states in the background, while training goes on.

Writes happen in order on one thread. Each file is replaced in a single rename and carries its own
checksum, so a kill at any moment leaves only whole files behind.
"""

import shutil
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pairtune.models.format import FORMAT_VERSION, WEIGHTS, require_known_format
from pairtune.models.model import Model
from pairtune.models.weights import DamagedFile, read_weights, write_weights
from pairtune.runs.layout import BEST, RECORD, STATE, has_model, state_files, updating_best
from pairtune.runs.record import Record
from pairtune.utils.files import to_json, write_text, writing
from pairtune.utils.log import logger
from pairtune.utils.memory import ram

_FREE_MEMORY_PER_COPY = 3

Saved = tuple[dict[str, Tensor], dict[str, Any]]
"""A file's tensors, and the notes that were stored with them."""


class BackgroundWriter:
    """What `Run.writer` gives to training. Leaving its `with` block waits for the writes."""

    def __init__(self, folder: Path, model: Model) -> None:
        self._folder, self._model = folder, model
        self._has_saved_whole_model = False
        self._thread = ThreadPoolExecutor(1)
        self._writes: list[Future[None]] = []

    def __enter__(self) -> "BackgroundWriter":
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
        """Raise the error of a write that has failed, without waiting for one that has not."""
        if any(write.done() and write.exception() for write in self._writes):
            self.wait()

    def new_buffer(self, size: int) -> Future[Tensor]:
        """Memory for a model's copy. Touching it first takes longer than the copy will."""
        return self._thread.submit(lambda: torch.from_numpy(np.full(size, 0, np.float32)))

    def save_record(self, record: Record) -> None:
        """Replace run.json."""
        self._queue(write_text, self._folder / RECORD, to_json(record.to_dict()) + "\n")

    def save_best(self, weights: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        """Replace the model in best/. `weights` must not change until the write is done."""
        self._queue(self._write_best, weights, notes)

    def save_state(self, tensors: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        """Add a state to resume from. `tensors` may change as soon as this returns."""
        self.wait()
        size, free = sum(tensor.nbytes for tensor in tensors.values()), ram()[1]
        # A copy lets training go on during the write. Where memory is short, training waits.
        can_copy = free is not None and size * _FREE_MEMORY_PER_COPY <= free
        if can_copy:
            tensors = {key: tensor.to("cpu", copy=True) for key, tensor in tensors.items()}
        history = notes["history"]
        name = f"step-{history['step']:09}-epoch-{len(history['epochs']):05}.safetensors"
        self._queue(self._write_state, name, tensors, {"format_version": FORMAT_VERSION, **notes})
        if not can_copy:
            self.wait()

    def load_best(self) -> Saved | None:
        """A copy of the weights in best/, with their notes; None if there are no whole ones."""
        if not has_model(self._folder):
            return None
        try:
            mapped, notes = read_weights(self._folder / BEST / WEIGHTS)
        except DamagedFile as error:
            logger.warning(f"{error}, so the best model is lost.")
            return None
        # The file is about to be replaced, which Windows forbids while it is mapped.
        weights = {name: tensor.clone() for name, tensor in mapped.items()}
        del mapped
        self.save_best(weights, notes)  # This mends the small files, which have no checksum.
        return weights, notes

    def _queue(self, write: Callable[..., None], *args: Any) -> None:
        earlier = self._writes[-1:]

        def unless_failed() -> None:
            # Nothing may claim progress that an earlier, failed write did not keep.
            for each in earlier:
                each.result()
            write(*args)

        self._writes = [*earlier, self._thread.submit(unless_failed)]

    def _write_best(self, weights: Mapping[str, Tensor], notes: Mapping[str, Any]) -> None:
        if self._has_saved_whole_model:
            write_weights(self._folder / BEST / WEIGHTS, weights, notes)
            return
        with updating_best(self._folder) as place:
            self._model.save(place, weights, notes)
        self._has_saved_whole_model = True

    def _write_state(self, name: str, tensors: Mapping[str, Tensor], notes: Any) -> None:
        older = [path for path in state_files(self._folder) if path.name != name]
        needed = sum(tensor.nbytes for tensor in tensors.values())
        with writing(self._folder / STATE):
            (self._folder / STATE).mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(self._folder).free < 2 * needed:
                _remove(older[1:])
        write_weights(self._folder / STATE / name, tensors, notes)
        # The one before stays, for a drive that reports a write and then loses it.
        _remove(older[1:])


def whole_states(folder: Path, *, remove_damaged: bool = True) -> Iterator[Saved]:
    """A folder's saved states that match their checksums, newest first."""
    for path in state_files(folder):
        try:
            tensors, notes = read_weights(path)
        except DamagedFile as error:
            if remove_damaged:
                logger.warning(f"{error}. Going back to the state before it.")
                _remove([path])
            continue
        require_known_format(notes["format_version"], path)
        yield tensors, notes


def _remove(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
