"""The rows of accuracy.py that ask what a few labels are worth."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import pairtune

Settings = dict[str, Any]


def read(folder: Path, split: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{split}.csv", keep_default_na=False, dtype=str)


def train(home: str, name: str, *frames: pd.DataFrame | None, **settings: Any) -> Any:
    return pairtune.train(*frames, output_dir=Path(home, name), **settings)


def few_labels(folder: Path, settings: Settings, draws: int) -> dict[str, Any]:
    """60 labels in all. Each draw scores its share of test."""
    rows, test, found = read(folder, "train"), read(folder, "test"), []
    for draw in range(draws):
        with tempfile.TemporaryDirectory() as home:
            began = time.perf_counter()
            run = train(
                home, "run", rows.sample(60, random_state=draw), None, test[draw::draws], **settings
            )
            estimate = run["start"]["cross_validation"]["accuracy"]
            frozen = run["baselines"]["test"].get("start", run.test)["accuracy"]
            chose_frozen, seconds = run["start"]["head_only"], time.perf_counter() - began
            found.append([run.test["accuracy"], frozen, estimate, chose_frozen, seconds])
    names = ("test", "frozen", "cross_validated", "head_only", "seconds")
    means = dict(zip(names, np.mean(found, axis=0).round(3).tolist(), strict=True))
    return means | {"each": [round(each[0], 3) for each in found]}


def distilling(folder: Path, settings: Settings, _: int) -> dict[str, Any]:
    """2,000 labels, and up to 20,000 of the other training pairs without theirs."""
    rows = read(folder, "train")
    frames = rows[:2000], read(folder, "dev")[:500], read(folder, "test")[:2000]
    with tempfile.TemporaryDirectory() as home:
        rows[2000:22_000].drop(columns="label").to_csv(pool := Path(home, "pool.csv"), index=False)
        runs = {"alone": train(home, "alone", *frames, **settings, preset="fast")}
        runs["teacher"] = train(home, "teacher", *frames, **settings)
        lesson = {"teacher": runs["teacher"], "unlabelled": pool, "preset": "fast", "epochs": 2}
        runs["student"] = train(home, "student", *frames, **settings, **lesson)
    speeds = {k: round(v) for k, v in runs["student"]["teacher"].items() if k.endswith("second")}
    return {name: run.test["accuracy"] for name, run in runs.items()} | speeds
