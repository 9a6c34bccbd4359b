"""CPU time and peak memory of `pairtune check` and of preparing data, as the number of rows grows.

    python utils/benchmarks/reading.py [--rows 100000 1000000] [--words 20] [--unused 0]

Each stage runs in a new process, on a generated CSV and an empty cache. Preparing is what a
training run does before its first step, but for loading weights: read, hold out dev and test,
look for problems, choose max_length, tokenize.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate, product
from pathlib import Path

import psutil

from pairtune.data.folder import sample_folder
from pairtune.utils.console import table

STAGES = {"check": "check", "prepare": "prepare", "prepare again": "prepare"}


def generate(path: Path, rows: int, words: int, unused: int) -> None:
    """Sentences over a Zipf-distributed vocabulary: real words, then a long tail of coined ones."""
    rng = random.Random(0)
    sample = (sample_folder() / "train.csv").read_text("utf-8").replace(",", " ")
    real = [word for word in dict.fromkeys(sample.split()) if word.isalpha()]
    coined = ["".join(two) for two in product(real[:500], repeat=2)]
    rng.shuffle(coined)
    vocabulary = real + coined
    weights = list(accumulate(rank**-1.2 for rank in range(1, len(vocabulary) + 1)))

    def sentence() -> str:
        length = rng.randint(max(1, words // 2), words * 3 // 2)
        text = " ".join(rng.choices(vocabulary, cum_weights=weights, k=length))
        return text + rng.choice([".", "?", ", really?"])

    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["text_a", "text_b", "label", *(f"x{n}" for n in range(unused))])
        pair = sentence(), sentence()
        for _ in range(rows):
            # One row in a hundred repeats, so that there is something to find.
            if rng.random() > 0.01:
                pair = sentence(), sentence()
            writer.writerow([*pair, rng.randint(0, 1), *rng.choices(range(1000), k=unused)])


def check(path: str, model: str) -> float:
    import pairtune

    started = time.process_time()
    str(pairtune.check(path))
    return time.process_time() - started


def prepare(path: str, model: str) -> float:
    import torch  # noqa: F401 (a training run has it in memory too)

    from pairtune import Config
    from pairtune.data.findings import find
    from pairtune.data.language import detect_language
    from pairtune.data.tokens.cache import cached_tokens
    from pairtune.data.tokens.lengths import choose_limits
    from pairtune.data.tokens.tokenizer import length_limit, load_config, load_tokenizer
    from pairtune.splits.loading import read_splits

    tokenizer = load_tokenizer(model)
    limit = length_limit(load_config(model), tokenizer)
    started = time.process_time()
    splits = read_splits(path, Config())
    assert splits.train is not None
    find(splits).short()
    detect_language(splits.train)
    limits = choose_limits(splits.train, tokenizer, limit)
    tokens = [cached_tokens(pairs, tokenizer, limits) for _, pairs in splits.items()]
    assert sum(map(len, tokens)) == sum(len(pairs) for _, pairs in splits.items())
    return time.process_time() - started


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def measure(stage: str, path: Path, model: str) -> list[str]:
    command = [sys.executable, __file__, "--stage", stage, "--file", str(path), "--model", model]
    environment = {**os.environ, "PAIRTUNE_CACHE": str(path.parent / "cache")}
    done = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    if done.returncode:
        sys.exit(f"The stage {stage} failed:\n{done.stderr}")
    work, whole, peak = json.loads(done.stdout.splitlines()[-1])
    return [f"{work:.1f}", f"{whole:.1f}", f"{peak / 2**20:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--words", type=int, default=20, help="mean words in a text")
    parser.add_argument("--unused", type=int, default=0, help="columns of numbers to add")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--stage", help=argparse.SUPPRESS)
    parser.add_argument("--file", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stage:
        seconds = {"check": check, "prepare": prepare}[args.stage](args.file, args.model)
        print(json.dumps([seconds, time.process_time(), peak_bytes()]))
        return

    results = [["stage", "pairs", "CSV, MiB", "work, s", "with start-up, s", "peak RSS, MiB"]]
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pairs.csv")
            generate(path, rows, args.words, args.unused)
            size = f"{path.stat().st_size / 2**20:,.0f}"
            for name, stage in STAGES.items():
                print(f"{name}, {rows:,} pairs...", file=sys.stderr)
                results.append([name, f"{rows:,}", size, *measure(stage, path, args.model)])
    print(table(results))


if __name__ == "__main__":
    main()
