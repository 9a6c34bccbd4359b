"""safetensors files that carry their own record and checksum, so that one rename commits all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from pairtune.utils.files import replacing, to_json


class DamagedFile(Exception):
    """A file is missing, cut short or changed."""


def write_weights(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    text = to_json(record, indent=None)
    metadata = {"format": "pt", "pairtune": text, "checksum": checksum(tensors, text)}
    with replacing(path) as partial:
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
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, SafetensorError) as error:
        raise DamagedFile(f"{path} is missing or cut short") from error
    if not ours and "pairtune" not in metadata:
        return tensors, {}
    if metadata.get("checksum") != checksum(tensors, metadata.get("pairtune", "")):
        raise DamagedFile(f"{path} does not match its checksum")
    return tensors, json.loads(metadata["pairtune"])


def is_whole(path: Path) -> bool:
    try:
        read_weights(path)
    except DamagedFile:
        return False
    return True


def checksum(tensors: Mapping[str, Tensor], record: str = "") -> str:
    digest = xxhash.xxh3_128(record.encode())
    for name in sorted(tensors):
        digest.update(f"{name}{list(tensors[name].shape)}".encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
