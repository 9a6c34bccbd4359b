"""What lets a `NetworkScorer` be pickled: its model's files travel, and open where they arrive."""

import os
import tempfile
import threading
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from pairtune.config import Scoring
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.backends import Backend, open_backend
from pairtune.models.format import WEIGHTS
from pairtune.models.model import Model
from pairtune.utils.errors import PairtuneError
from pairtune.utils.files import writing

_NEEDED = (".json", ".safetensors", ".txt", ".model", ".onnx", ".data", ".codes")
"""The endings of configs, weights and vocabularies. Reports and optimizers stay behind."""
_MOST_KEPT_OPEN = 2


@dataclass(frozen=True)
class ModelFolder:
    """The files that a model was opened from, as they stood then."""

    path: Path
    stamps: dict[str, tuple[int, int]]
    """Each file's size and time of change."""

    @staticmethod
    def of(model: Model) -> "ModelFolder":
        """The model's own folder, or the one that it was downloaded to."""
        path = Path(model.name)
        if not path.is_dir():
            from huggingface_hub import try_to_load_from_cache

            config = try_to_load_from_cache(model.name, "config.json")
            path = Path(config).parent if isinstance(config, str) else path
        return ModelFolder(path.absolute(), _stamps(path))

    def read(self) -> dict[str, bytes]:
        """The content of each file."""
        try:
            contents = {name: (self.path / name).read_bytes() for name in self.stamps}
            if contents and _stamps(self.path) == self.stamps:
                return contents
        except OSError:
            pass
        raise PairtuneError(f"{self.path} has changed since the model was loaded. Load it again.")

    @cached_property
    def digest(self) -> str:
        """Changes whenever a file does, and not when the folder is moved."""
        digest = xxhash.xxh3_128()
        for name, content in self.read().items():
            digest.update(f"{name} {len(content)}".encode())
            digest.update(content)
        return digest.hexdigest()


def _stamps(folder: Path) -> dict[str, tuple[int, int]]:
    endings = _NEEDED if (folder / WEIGHTS).exists() else (*_NEEDED, ".bin")
    files = [file for file in sorted(folder.glob("*")) if file.suffix in endings]
    found = {file.name: file.stat() for file in filter(os.path.isfile, files)}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in found.items()}


class PortableBackend:
    """A `Backend` that can be pickled. It opens its model when first used, once in a process."""

    _open: OrderedDict[tuple[str, str], Backend] = OrderedDict()
    """Dask, Ray and Spark may unpickle the same model for every task."""
    _lock = threading.Lock()

    def __init__(self, folder: ModelFolder, options: Scoring) -> None:
        self._folder, self._options = folder, options
        self._contents: dict[str, bytes] | None = None
        """The files, once it has been unpickled, perhaps on another machine."""

    def __getstate__(self) -> dict[str, Any]:
        _ = self._folder.digest  # It is kept on the folder, and so travels too.
        contents = self._contents or self._folder.read()
        return {"_folder": self._folder, "_options": self._options, "_contents": contents}

    def outputs(self, tokens: Tokens) -> np.ndarray:
        return self.opened.outputs(tokens)

    def features(self, tokens: Tokens) -> np.ndarray:
        return self.opened.features(tokens)

    def vectors(self, tokens: Tokens) -> np.ndarray:
        return self.opened.vectors(tokens)

    @cached_property
    def opened(self) -> Backend:
        """The back end that does the work, on this machine's device."""
        key = self._folder.digest, repr(self._options)
        with self._lock:
            if key not in self._open:
                self._open[key] = self._open_anew()
            self._open.move_to_end(key)
            if len(self._open) > _MOST_KEPT_OPEN:
                self._open.popitem(last=False)
            return self._open[key]

    def _open_anew(self) -> Backend:
        if self._contents is None:
            return open_backend(Model(self._folder.path), self._options)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with writing(Path(folder)):
                for name, content in self._contents.items():
                    Path(folder, name).write_bytes(content)
            return open_backend(Model(folder), self._options)
