"""Finding the model, and the run's record, behind what a user names as a checkpoint."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pairtune.utils.errors import PairtuneError

FORMAT_VERSION = 1
RECORD = "run.json"
BEST = "best"
WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Located:
    model: str
    """A folder, or a name on the Hub."""
    run_folder: Path | None = None
    record: dict[str, Any] | None = None
    seeds: list[Path] = field(default_factory=list)
    """Each seed's best/, when the checkpoint names a whole run of several seeds."""


def locate(checkpoint: str | Path) -> Located:
    path = Path(checkpoint).expanduser()
    if path.is_file():
        raise PairtuneError(f"{path} is a file. Name the model's folder instead: {path.parent}")
    if (path / RECORD).exists():
        record = read_record(path)
        if not (path / BEST).is_dir():
            if first := next(path.glob(f"seed-*/{BEST}"), None):  # The first seed is not done.
                return locate(first)
            raise PairtuneError(
                f"{path} holds no trained model yet: it has no {BEST}/ folder. Finish the run "
                f"with `pairtune train --resume --output_dir {path}` and its earlier flags."
            )
        seeds = [seed_folder(path, int(each["seed"])) / BEST for each in record.get("seeds", [])]
        return Located(str(path / BEST), path, record, seeds)
    if not path.is_dir():
        return Located(str(checkpoint))
    parent = path.parent if path.name == BEST else path.resolve().parent
    if path.resolve().name == BEST and (parent / RECORD).exists():
        return Located(str(path), parent, read_record(parent))
    if not (path / "config.json").exists() and (path / BEST).is_dir():
        return Located(str(path / BEST))
    return Located(str(path))


def seed_folder(run_folder: Path, seed: int) -> Path:
    return run_folder / f"seed-{seed}"


def read_record(folder: Path) -> dict[str, Any]:
    path = folder / RECORD
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        require_known_format(record["format_version"], path)
    except PairtuneError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedRecord(
            f"{path} is damaged, or is not a pairtune record. Move it away to use the model in "
            f"{folder / BEST} without it; `train --resume` rebuilds it for an unfinished run."
        ) from error
    return record


class DamagedRecord(PairtuneError):
    """run.json is there, but cannot be read."""


def require_known_format(version: int, where: object) -> None:
    if version > FORMAT_VERSION:
        raise PairtuneError(
            f"{where} has format version {version}, from a newer pairtune; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade pairtune to open it."
        )
