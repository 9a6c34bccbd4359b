"""Time `dedupe` with no model on a large made-up table, from its file to the output.

python utils/linking/benchmark_scale.py --records 100000
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import made_up_records
import pandas as pd
import tyro
from linking_sets import LinkingSet


@dataclass
class Options:
    """The flags."""

    records: int = 10_000
    """About how many people, with ten fields each. Over 40% of the rows are duplicates."""


def main(options: Options) -> None:
    """The command runs in a process of its own, so that its peak memory is its own."""
    table, entities = made_up_records.people(round(options.records / 1.75))
    with tempfile.TemporaryDirectory() as folder:
        file, output = Path(folder, "people.csv"), Path(folder, "clusters.csv")
        table.to_csv(file, index=False)
        del table
        started = time.perf_counter()
        command = ["-m", "pairtune", "dedupe", "--file", str(file), "--output", str(output)]
        subprocess.run([sys.executable, *command], check=True)
        seconds = time.perf_counter() - started
        f1 = LinkingSet([], [entities]).f1(pd.read_csv(output, usecols=["cluster"]))
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{len(entities):,} records: {seconds:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} CPU s, "
        f"{usage.ru_maxrss / 1024:,.0f} MiB, F1 {f1:.1f}"
    )


if __name__ == "__main__":
    main(tyro.cli(Options, use_underscores=True))
