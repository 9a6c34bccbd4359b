"""safetensors files that carry their own record and checksum, so that one rename commits all."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pairtune.utils.files import replacing, to_json

_PIECE = 2**23


class DamagedFile(Exception):
    """A file is missing, cut short or changed."""


def write_weights(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Replace the file, with no copy made of the tensors. Any on a GPU must be float32."""
    text = to_json(record, indent=None)
    metadata = {"format": "pt", "pairtune": text, "checksum": checksum(tensors, text)}
    with replacing(path) as partial:
        if not all(tensor.is_cpu for tensor in tensors.values()):
            _write_in_pieces(partial, tensors, metadata)
            return
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(dict(tensors), partial, metadata)
        except SafetensorError as error:
            raise OSError(str(error)) from error
        # safetensors may make the file private, whatever the user's umask says.
        if partial.stat().st_mode != mode:
            partial.chmod(mode)


def read_weights(path: Path, *, ours: bool = True) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the record. Unless `ours`, a file with no checksum passes too."""
    tensors, metadata = _map(path)
    if not ours and "pairtune" not in metadata:
        return tensors, {}
    # Through a mapping of its own, so that the pages that it reads do not stay in memory.
    if metadata.get("checksum") != checksum(_map(path)[0], metadata.get("pairtune", "")):
        raise DamagedFile(f"{path} does not match its checksum")
    return tensors, json.loads(metadata["pairtune"])


def is_whole(path: Path) -> bool:
    """Whether the file is there and matches its checksum."""
    try:
        read_weights(path)
    except DamagedFile:
        return False
    return True


def checksum(tensors: Mapping[str, Tensor], record: str = "") -> str:
    """A digest of the tensors' names, shapes and values, and of the record."""
    digest = xxhash.xxh3_128(record.encode())
    for name in sorted(tensors):
        digest.update(f"{name}{list(tensors[name].shape)}".encode())
        for piece in _pieces(tensors[name]):
            digest.update(piece)
    return digest.hexdigest()


def _map(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors, mapped and not yet read, and its metadata."""
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            return tensors, file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise DamagedFile(f"{path} is missing or cut short") from error


def _pieces(tensor: Tensor) -> Iterator[memoryview]:
    for piece in tensor.reshape(-1).split(_PIECE):
        yield piece.cpu().view(torch.uint8).numpy().data


def _write_in_pieces(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str]) -> None:
    """The same format as `save_file`'s, which would first bring every tensor to the host."""
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, tensor in tensors.items():
        assert tensor.dtype == torch.float32
        start, end = end, end + tensor.nbytes
        header[name] = {"dtype": "F32", "shape": list(tensor.shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            file.writelines(_pieces(tensor))
