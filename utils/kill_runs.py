"""Kill training with SIGKILL at random moments, resume it, and compare with an unbroken run.

    python utils/kill_runs.py

State is saved every other step, so many kills land inside a save. After each kill the folder must
hold a whole best model and a whole state, if it had them before. Each run that gets to its end must
equal the unbroken one bit for bit.
"""

import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
import tyro
from safetensors.numpy import load_file

import pairtune
from pairtune.models.weights import is_whole
from pairtune.utils.log import quiet


@dataclass(frozen=True)
class Options:
    kills: int = 50
    model: str = "google/bert_uncased_L-2_H-128_A-2"
    data_dir: str | None = None
    """Default: the sample set."""
    seed: int = 0
    """Seeds the moments."""


def launch(options: Options, folder: Path) -> int:
    """Forking skips the imports, so every kill falls within the work."""
    if child := os.fork():
        return child
    status = 1
    try:
        with quiet():
            pairtune.train(
                options.data_dir,
                model=options.model,
                output_dir=folder,
                resume=True,
                epochs=3,
                save_steps=2,
                device="cpu",
            )
        status = 0
    except BaseException as error:
        print(f"A run failed: {error!r}", file=sys.stderr)
    os._exit(status)


def ending(folder: Path) -> Any:
    record = json.loads((folder / "run.json").read_text(encoding="utf-8"))
    losses = [(epoch["train_loss"], epoch["dev"]) for epoch in record["epochs"]]
    weights = load_file(folder / "best" / "model.safetensors")
    return losses, record["curve"], record["test"], {k: v.tobytes() for k, v in weights.items()}


def holdings(folder: Path) -> set[str]:
    """What a folder has that a kill must never take away."""
    record = folder / "run.json"
    complete = record.exists() and json.loads(record.read_bytes())["status"] == "complete"
    found = {"state"} if complete or any(map(is_whole, folder.glob("state/step-*"))) else set()
    return found | ({"best"} if is_whole(folder / "best" / "model.safetensors") else set())


def main(options: Options) -> int:
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    _ = pairtune.train, transformers.BertModel, transformers.AutoTokenizer
    moments, counts = random.Random(options.seed), Counter[str]()
    with tempfile.TemporaryDirectory() as home:
        began = time.monotonic()
        if os.waitpid(launch(options, Path(home, "unbroken")), 0)[1]:
            return 1
        seconds, expected = time.monotonic() - began, ending(Path(home, "unbroken"))
        while counts["kills"] < options.kills:
            folder, had = Path(home, f"run-{counts['runs']}"), set[str]()
            while True:
                child = launch(options, folder)
                if counts["kills"] < options.kills:
                    time.sleep(moments.uniform(0, 0.7 * seconds))
                    os.kill(child, signal.SIGKILL)
                if not os.WIFSIGNALED(status := os.waitpid(child, 0)[1]):
                    break
                counts["kills"] += 1
                counts["kills inside a save"] += any(folder.rglob("*.partial"))
                counts["losses"] += not had <= (had := holdings(folder))
            counts["runs"] += 1
            counts["identical runs"] += status == 0 and ending(folder) == expected
    print(", ".join(f"{name}: {count}" for name, count in counts.items()))
    return int(bool(counts["losses"]) or counts["identical runs"] != counts["runs"])


if __name__ == "__main__":
    sys.exit(main(tyro.cli(Options, description=__doc__, use_underscores=True)))
