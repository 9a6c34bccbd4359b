"""Train on nine pair tasks of 1,000 rows, and print one table of accuracy and time.

    python utils/benchmarks/suite.py --data SETS
    python utils/benchmarks/suite.py --data SETS --contenders default preset=fast tfidf

SETS holds the data sets that docs/accuracy.md lists. A contender is `default`, settings of
`pairtune train` such as `batch_size=32,epochs=3`, or another library: trainer, cross-encoder,
setfit or tfidf. On each set, a library may train for as long as the default's whole command took.
Each result is kept in --output_dir as it comes, so the same command goes on where it stopped.
Choose between recipes by the mean on dev, which is the table's default.
"""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import tyro
from suite_peers import PEERS

SUITE = ("grading", "key_points", "parade", "word_sense", "farstail")
"""These come in the right size. The others are cut down to it."""
CLASSIC = ("mrpc", "rte", "sick", "qqp")
TRAIN_ROWS, DEV_ROWS, TEST_ROWS = 1000, 400, 600


@dataclass(frozen=True)
class Options:
    data: Path
    contenders: tuple[str, ...] = ("default",)
    sets: tuple[str, ...] = SUITE + CLASSIC
    seeds: int = 1
    split: Literal["dev", "test"] = "dev"
    """The one that the table shows."""
    output_dir: Path = Path("models/suite")


class Results:
    """The finished runs, kept as lines of JSON in the output folder."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.log = options.output_dir / "results.jsonl"
        options.output_dir.mkdir(parents=True, exist_ok=True)
        self.log.touch()
        lines = self.log.read_text(encoding="utf-8").splitlines()
        self.kept: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def of(self, contender: str, name: str, seed: int) -> dict[str, Any]:
        """A contender's result on a set. It is run unless it has been before."""
        cell = {"contender": contender, "set": name, "seed": seed}
        for result in self.kept:
            if cell.items() <= result.items():
                return result

        allowed = self.of("default", name, seed)["seconds"] if contender in PEERS else None
        print(f"\n== {contender}, {name}, seed {seed}", file=sys.stderr, flush=True)
        folder = folder_of(name, self.options)
        began = time.monotonic()
        if allowed is None:
            scores = run_pairtune(contender, folder, seed, self.options)
        else:
            scores = run_peer(contender, folder, seed, minutes=allowed / 60)
        result = cell | scores | {"seconds": time.monotonic() - began}
        self.kept.append(result)
        with self.log.open("a", encoding="utf-8") as file:
            print(json.dumps(result), file=file)
        return result


def folder_of(name: str, options: Options) -> Path:
    """A set's three files, which are first drawn from a classic set's own."""
    if name in SUITE:
        return options.data / "suite" / name

    def shuffled(split: str) -> pd.DataFrame:
        rows = pd.read_csv(options.data / name / f"{split}.csv", keep_default_na=False, dtype=str)
        return rows.sample(frac=1, random_state=0)

    train, test = shuffled("train"), shuffled("dev" if name == "rte" else "test")
    splits = {"train": train[:TRAIN_ROWS], "dev": train[TRAIN_ROWS:][:DEV_ROWS]}
    folder = options.output_dir / name
    folder.mkdir(exist_ok=True)
    for split, rows in (splits | {"test": test[:TEST_ROWS]}).items():
        rows.to_csv(folder / f"{split}.csv", index=False)
    return folder


def run_peer(peer: str, folder: Path, seed: int, minutes: float) -> dict[str, Any]:
    """Another library's accuracy on dev and test."""
    script = Path(__file__).with_name("suite_peers.py")
    command = [sys.executable, str(script), peer, str(folder), str(minutes), str(seed)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def run_pairtune(settings: str, folder: Path, seed: int, options: Options) -> dict[str, Any]:
    """pairtune's accuracy on dev and test, and what it chose."""
    run = options.output_dir / "run"
    flags = [] if settings == "default" else [f"--{each}" for each in settings.split(",")]
    command = [sys.executable, "-m", "pairtune", "train", f"--data_dir={folder}", f"--seed={seed}"]
    command += [f"--output_dir={run}", "--overwrite", *flags]
    subprocess.run(command, stdout=sys.stderr, check=True)
    record = json.loads((run / "run.json").read_text(encoding="utf-8"))
    shutil.rmtree(run)
    scores = {split: record[split]["accuracy"] for split in ("dev", "test")}
    return scores | {"model": record["config"]["model"], "steps": record["steps"]}


def table(results: pd.DataFrame, options: Options) -> str:
    """A row for each contender, with the mean over seeds on each set."""
    scores = 100 * results.pivot_table(options.split, "contender", "set")
    scores = scores.loc[list(options.contenders), list(options.sets)]
    minutes = results.groupby("contender").seconds.mean() / 60
    return scores.assign(mean=scores.mean(axis=1), minutes=minutes).to_markdown(floatfmt=".1f")


def main(options: Options) -> None:
    results = Results(options)
    seeds = range(42, 42 + options.seeds)
    cells = product(seeds, options.contenders, options.sets)
    shown = [results.of(contender, name, seed) for seed, contender, name in cells]
    print(f"Accuracy on {options.split}, and a whole run's mean time.\n")
    print(table(pd.DataFrame(shown), options))


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
