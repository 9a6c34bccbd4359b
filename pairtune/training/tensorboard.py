"""A run's curves as TensorBoard events."""

import math
from pathlib import Path
from types import ModuleType
from typing import Any

from pairtune.utils.console import warn
from pairtune.utils.errors import require


def require_tensorboard() -> ModuleType:
    require("tensorboard", "tensorboard", "--tensorboard")
    return require("torch.utils.tensorboard", "tensorboard", "--tensorboard")


def write_events(folder: Path, record: dict[str, Any]) -> None:
    """Write them all anew, so that a resumed run shows no step twice."""
    try:
        for old in folder.glob("events.out.tfevents.*"):
            old.unlink()
        with require_tensorboard().SummaryWriter(str(folder)) as writer:
            for point in record["curve"]:
                writer.add_scalar("train/loss", point["loss"], point["step"])
                writer.add_scalar("train/learning_rate", point["learning_rate"], point["step"])
            for epoch in record["epochs"]:
                values = {f"dev/{name}": value for name, value in epoch["dev"].items()}
                values |= {f"epoch/{key}": epoch[key] for key in epoch.keys() - {"epoch", "dev"}}
                for tag, value in values.items():
                    if value is not None and math.isfinite(value):
                        writer.add_scalar(tag, value, epoch["epoch"])
    except OSError as error:
        warn(f"Could not write TensorBoard's events to {folder}: {error.strerror}.")
