"""Race pairtune against its peers, with the same model, data, batch size and precision.

    python utils/benchmarks/training.py --data_dir MRPC                   # all for this device
    python utils/benchmarks/training.py --data_dir MRPC --only bert-base  # one of them

Each contender is a process of its own, timed from its launch. "step" is the last epoch's training
time over its steps. On a shared machine, pass --rounds: the contenders then take turns, and each
one's best time counts. With no network, pass --random_weights and --models FOLDER, where
FOLDER/NAME holds each model's config and tokenizer. Speed does not depend on the weights.
"""

import csv
import json
import math
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
import transformers
import tyro
from peers import Work

from pairtune import Config
from pairtune.models.devices import choose_hardware
from pairtune.splits.loading import read_splits
from pairtune.utils.console import table

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DEBERTA = "cross-encoder/nli-deberta-v3-base"
TWO = ("trainer", "pairtune")
SCORERS = ("cross-encoder-predict", "cross-encoder-predict-256", "pairtune-predict")
OTHERS = ("trainer-grouped", "cross-encoder", "plain")


@dataclass(frozen=True)
class Race:
    """One comparison: a model, its contenders and their common settings."""

    model: str = BERT
    contenders: tuple[str, ...] = TWO
    """The first is the one that the others are measured against."""
    batch_size: int = 32
    max_length: int = 128
    epochs: int = 2
    max_rows: int | None = None
    """The most rows of train. Dev and test then get a quarter as many."""
    t4: bool = False
    """Only a T4's features: fp16, no flash attention, no Triton."""
    stretch: bool = False
    """Repeat each pair's texts 1 to 10 times, for lengths all the way up to 512."""
    scored_pairs: int = 0


RACES = {
    "cuda": {
        "bert-base": Race(
            contenders=("trainer", "pairtune-first-run", "pairtune", *OTHERS, "trainer-compiled"),
            epochs=3,
        ),
        "t4-features": Race(t4=True),
        "deberta": Race(DEBERTA),
        "batch-8": Race(batch_size=8, max_rows=800),
        "batch-128": Race(batch_size=128, epochs=3),
        "length-512": Race(max_length=512, stretch=True),
        "scoring": Race(contenders=SCORERS, scored_pairs=100_000),
    },
    "cpu": {
        # There is nothing to capture or compile, so one epoch will do. A second one this short
        # would be slowed by the saving of the first.
        "minilm": Race(MINILM, (*TWO, *OTHERS), epochs=1, max_rows=480),
        "bert-base": Race(epochs=1, max_rows=384),
        "deberta": Race(DEBERTA, epochs=1, max_rows=192),
        "deberta-xsmall": Race(DEBERTA.replace("base", "xsmall"), epochs=1, max_rows=384),
        "batch-8": Race(MINILM, batch_size=8, epochs=1, max_rows=320),
        "batch-128": Race(MINILM, batch_size=128, epochs=1, max_rows=512),
        "length-512": Race(
            MINILM, batch_size=8, max_length=512, epochs=1, max_rows=64, stretch=True
        ),
        "compiled": Race(MINILM, (*TWO, "trainer-compiled"), max_rows=320),
        "scoring": Race(MINILM, SCORERS[::2], scored_pairs=100_000),
    },
}


@dataclass(frozen=True)
class Options:
    data_dir: str
    """Pairs of two classes, with labelled train, dev and test. The docs' figures use MRPC."""
    only: tuple[str, ...] = ()
    """The races to run. Default: all for this device."""
    contenders: tuple[str, ...] = ()
    """Run these in place of each race's own."""
    device: Literal["auto", "cuda", "cpu"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    rounds: int = 1
    scored_pairs: int | None = None
    """Score this many in place of the race's 100,000."""
    random_weights: bool = False
    models: Path | None = None
    """Look for each model in this folder, under the last part of its name."""
    output: Path | None = None
    """Also append every result to this file, as JSON lines."""


def stage_model(race: Race, options: Options, home: Path) -> Path:
    """A local classifier that every contender loads, so that no download is timed."""
    folder = home / Path(race.model).name
    if not folder.exists():
        source = str(options.models / folder.name) if options.models else race.model
        kind = transformers.AutoModelForSequenceClassification
        config = transformers.AutoConfig.from_pretrained(source, num_labels=2)
        if options.random_weights:
            model = kind.from_config(config)
        else:
            model = kind.from_pretrained(
                source, config=config, ignore_mismatched_sizes=True, use_kernels=False
            )
        model.float().save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


def stage_data(race: Race, options: Options, folder: Path) -> list[tuple[str, str]]:
    """Write the splits as plain CSV, and return the training pairs."""
    folder.mkdir()
    splits = dict(read_splits(options.data_dir, Config(max_rows=race.max_rows)).items())
    classes = sorted(set(filter(None, splits["train"].labels)))
    for name in ("test", "dev", "train"):
        pairs, rows = splits[name].labelled(), []
        most = race.max_rows // 4 if race.max_rows and name != "train" else None
        for row, label in enumerate(pairs.labels[:most]):
            times = row % 10 + 1 if race.stretch else 1
            texts = (" ".join([side[row]] * times) for side in (pairs.text_a, pairs.text_b or []))
            rows.append((*texts, classes.index(str(label))))
        with (folder / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text_a", "text_b", "label"), *rows])
    return [(str(row[0]), str(row[1])) for row in rows]


def run(contender: str, work: Work, race: Race, home: Path) -> dict[str, Any]:
    """Run one contender in a process of its own. The result is empty if it failed."""
    ours = contender in ("pairtune", "pairtune-first-run")
    if ours:
        flags = {key: value for key, value in asdict(work).items() if key != "scored_pairs"}
        command = ["-m", "pairtune", "train", "--json"]
        if race.t4:
            command.append("--no_kernels")
        # With a rate given, every weight is trained, as the peers train them.
        command += ["--learning_rate=2e-5"]
        command += [f"--{key}={value}" for key, value in flags.items()]
    else:
        script = Path(__file__).with_name("peers.py")
        command = [str(script), contender, json.dumps(asdict(work))]
    # Tokens are never cached. Compiled kernels are, except for a first run.
    environment = os.environ | {
        "PAIRTUNE_CACHE": tempfile.mkdtemp(dir=home),
        "TRITON_CACHE_DIR": str(home / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": tempfile.mkdtemp(dir=home),
    }
    if contender == "pairtune-first-run":
        shutil.rmtree(home / "triton", ignore_errors=True)
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, *command], capture_output=True, encoding="utf-8", env=environment
    )
    whole = time.perf_counter() - began
    shutil.rmtree(work.output_dir, ignore_errors=True)
    if done.returncode:
        print(f"{contender} failed:\n{done.stderr[-2000:]}", file=sys.stderr)
        return {}
    if not ours:
        return json.loads(done.stdout.splitlines()[-1]) | {"whole_seconds": whole}
    record = json.loads(done.stdout)
    return {
        "epoch_seconds": record["epochs"][-1]["seconds"],
        "peak_bytes": record["gpu_peak_bytes"],
        "engine": record["engine"],
        "whole_seconds": whole,
    }


def best_of(rounds: list[dict[str, Any]]) -> dict[str, Any]:
    """The shortest times and the highest peak, with every round beside them."""
    if not all(rounds):
        return {}
    times = {key: min(each[key] for each in rounds) for key in rounds[0] if key.endswith("seconds")}
    peak = max(each.get("peak_bytes") or 0 for each in rounds)
    return rounds[0] | times | {"peak_bytes": peak, "rounds": rounds}


def floor_seconds(work: Work, pairs: list[tuple[str, str]], ceilings: dict[str, float]) -> float:
    """An epoch's matrix products on real tokens at the best rate, plus AdamW's memory traffic."""
    config = transformers.AutoConfig.from_pretrained(work.model)
    tokenizer = transformers.AutoTokenizer.from_pretrained(work.model)
    encoded = tokenizer(
        *map(list, zip(*pairs, strict=True)), truncation=True, max_length=work.max_length
    )
    lengths = [len(ids) for ids in encoded["input_ids"]]
    width, layers = config.hidden_size, config.num_hidden_layers
    matrices = layers * (4 * width**2 + 2 * width * config.intermediate_size)
    flops = 6 * matrices * sum(lengths) + 12 * layers * width * sum(n * n for n in lengths)
    # A weight, its gradient and two moments are read, and all but the gradient are written.
    traffic = 28 * (matrices + config.vocab_size * width) * math.ceil(len(pairs) / work.batch_size)
    return flops / ceilings["flops"] + traffic / ceilings["bytes_per_second"]


def report(results: dict[str, dict[str, Any]], steps: int, floor: float) -> str:
    """A race's results as a table."""
    results = {name: result for name, result in results.items() if result}
    first = next(iter(results.values()), {})
    if "scoring_seconds" in first:
        rows = [["", "seconds", "speed-up"]]
        for name, result in results.items():
            seconds = result["scoring_seconds"]
            rows.append([name, f"{seconds:.2f}", f"{first['scoring_seconds'] / seconds:.2f}"])
        return table(rows)
    rows = [["", "step ms", "speed-up", "x floor", "whole s", "speed-up", "peak GiB", "graphs"]]
    for name, result in results.items():
        epoch, whole = result["epoch_seconds"], result["whole_seconds"]
        rows.append(
            [
                name,
                f"{1000 * epoch / steps:.2f}",
                f"{first['epoch_seconds'] / epoch:.2f}",
                f"{epoch / floor:.1f}",
                f"{whole:.1f}",
                f"{first['whole_seconds'] / whole:.2f}",
                f"{result['peak_bytes'] / 2**30:.2f}" if result.get("peak_bytes") else "-",
                str(result.get("engine", {}).get("graph_count") or "-"),
            ]
        )
    return f"{table(rows)}\nfloor: {1000 * floor / steps:.2f} ms a step"


def main(options: Options) -> None:
    transformers.utils.logging.disable_progress_bar()
    hardware = choose_hardware(Config(device=options.device, precision=options.precision))
    device = "cuda" if hardware.cuda else "cpu"
    if unknown := set(options.only) - RACES[device].keys():
        sys.exit(f"There is no race {min(unknown)!r} on {device}: {', '.join(RACES[device])}.")
    print(
        f"{hardware.name}, {torch.get_num_threads()} threads, {platform.machine()}, "
        f"torch {torch.__version__}, transformers {transformers.__version__}"
    )
    ceilings: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as temporary:
        home = Path(temporary)
        for name in options.only or RACES[device]:
            race = RACES[device][name]
            race = replace(
                race,
                contenders=options.contenders or race.contenders,
                scored_pairs=options.scored_pairs or race.scored_pairs,
            )
            pairs = stage_data(race, options, home / f"data-{name}")
            work = Work(
                model=str(stage_model(race, options, home)),
                data_dir=str(home / f"data-{name}"),
                output_dir=str(home / "run"),
                device=device,
                precision="fp16" if race.t4 else hardware.precision,
                batch_size=race.batch_size,
                max_length=race.max_length,
                epochs=race.epochs,
                scored_pairs=race.scored_pairs,
            )
            ceilings = ceilings or run("ceilings", work, race, home)
            rounds = [
                {each: run(each, work, race, home) for each in race.contenders}
                for _ in range(options.rounds)
            ]
            results = {each: best_of([one[each] for one in rounds]) for each in race.contenders}
            steps = math.ceil(len(pairs) / race.batch_size)
            floor = floor_seconds(work, pairs, ceilings)
            print(f"\n{name}: {race.model}, {work.precision}, batch {race.batch_size}")
            print(report(results, steps, floor), flush=True)
            if options.output:
                entry = {"race": name, "steps": steps, "floor": floor, "results": results}
                with options.output.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(entry | {"ceilings": ceilings}) + "\n")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
