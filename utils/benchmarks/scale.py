"""Time `pairtune predict` on very many pairs, and on one and two workers, for docs/scale.md.

    python utils/benchmarks/scale.py

The pairs are made up, with about ten words a text, and lie in Parquet files. The tiny model has
one layer of width 16 and random weights, so that nearly all of its run is the work around a model.
It needs Linux, to pin a command to its cores.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import psutil
import pyarrow.dataset
import transformers
import tyro

MINILM = "cross-encoder/ms-marco-MiniLM-L6-v2"
_ROWS_IN_A_FILE = 500_000


@dataclass(frozen=True)
class Options:
    only: tuple[Literal["tiny", "workers"], ...] = ("tiny", "workers")
    tiny_rows: int = 10_000_000
    minilm_rows: tuple[int, ...] = (8192, 30_000)
    """The difference between two sizes leaves out the time that starting takes."""


def write_pairs(folder: Path, rows: int) -> None:
    """Words of MiniLM's vocabulary, the early ones more often. Hardly any text comes twice."""
    known = transformers.AutoTokenizer.from_pretrained(MINILM).convert_ids_to_tokens(
        range(2000, 30000)
    )
    words, rng = (
        np.array([word for word in known if word.isalpha()], object),
        np.random.default_rng(0),
    )

    def texts(count: int) -> list[str]:
        drawn = words[rng.zipf(1.1, (count, 15)) % len(words)].tolist()
        sizes = rng.integers(5, 16, count)
        return [" ".join(text[:size]) for text, size in zip(drawn, sizes, strict=True)]

    folder.mkdir()
    for start in range(0, rows, _ROWS_IN_A_FILE):
        ids = np.arange(start, min(rows, start + _ROWS_IN_A_FILE))
        table = pd.DataFrame({"id": ids, "text_a": texts(len(ids)), "text_b": texts(len(ids))})
        table.to_parquet(folder / f"{start:010}.parquet", row_group_size=100_000)


def write_tiny_model(folder: Path) -> None:
    """A classifier of two classes, with MiniLM's tokenizer."""
    config = transformers.BertConfig(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16
    )
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(MINILM).save_pretrained(folder)


def predict(model: object, pairs: Path, cores: int, *flags: str) -> str:
    """Run the command on so many cores. Returns its speed, and its memory as it went on."""
    allowed = sorted(os.sched_getaffinity(0))[-cores:]
    with tempfile.TemporaryDirectory() as home:
        command = ["taskset", "--cpu-list", ",".join(map(str, allowed)), sys.executable, "-m"]
        command += ["pairtune", "predict", f"--checkpoint={model}", f"--file={pairs}", *flags]
        began, sizes = time.perf_counter(), []
        process = psutil.Popen([*command, f"--output={home}/scored"], stderr=subprocess.DEVNULL)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                sizes.append(sum(each.memory_info().rss for each in family) / 2**20)
            time.sleep(0.5)
        seconds, rows = time.perf_counter() - began, 0
        for batch in pyarrow.dataset.dataset(f"{home}/scored").to_batches(
            ["id"], use_threads=False
        ):
            assert np.array_equal(batch["id"], np.arange(rows, rows + len(batch)))
            rows += len(batch)
    assert rows == pyarrow.dataset.dataset(pairs).count_rows()
    peaks = ", ".join(f"{part.max():,.0f}" for part in np.array_split(np.array(sizes), 4))
    speed = f"{rows:,} pairs in {seconds:,.0f} s, {1e6 * seconds / rows:,.0f} µs each"
    return f"{speed}; peak MiB in each quarter: {peaks}"


def main(options: Options) -> None:
    with tempfile.TemporaryDirectory() as folder:
        tiny, many = Path(folder, "tiny"), Path(folder, "many")
        if "tiny" in options.only:
            write_tiny_model(tiny)
            write_pairs(many, options.tiny_rows)
            print("Tiny model, one process:", predict(tiny, many, 1), flush=True)
        for rows in options.minilm_rows if "workers" in options.only else ():
            few = Path(folder, str(rows))
            write_pairs(few, rows)
            for count in (1, 2):
                found = predict(MINILM, few, count, f"--workers={count}", "--piece_rows=512")
                print(f"MiniLM, --workers {count} on as many cores: {found}", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
