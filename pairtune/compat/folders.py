"""Which files the earliest runs wrote. Any other file in their folders is the user's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def files_of_first_release(folder: Path, record: Mapping[str, Any]) -> dict[Path, bool]:
    """The files in which such a run differs from today's, and whether it wrote each.

    It kept one file of events, and predictions only for an unlabelled test. {} for a later run.
    """
    if record["reader"] != 1 or (folder / "row_keys.npz").exists():
        return {}
    wrote = {
        folder / "dev_predictions.csv": False,
        folder / "test_predictions.csv": "test" in record["data"] and not record["test"],
    }
    if record["config"]["report_to"] == "tensorboard":
        events = sorted((folder / "tensorboard").glob("events.out.tfevents.*"))
        wrote |= dict.fromkeys(events[:1], True)
    return wrote
