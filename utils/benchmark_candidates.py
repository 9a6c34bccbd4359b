"""Time the search for candidates, as `dedupe` runs it.

python utils/benchmark_candidates.py --data_dir QQP --records 100000
"""

import random
import resource
import time
from dataclasses import dataclass

import tyro

from pairtune.config import Running
from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.linking.candidates import choose_embedder, find_candidates
from pairtune.utils.log import quiet


@dataclass
class Search:
    """A record is half of one text and half of another. One in ten has a copy with a typo."""

    data_dir: str | None = None
    records: int = 10_000
    embedder: str | None = None


def main(search: Search) -> None:
    with quiet():
        splits = read_splits(search.data_dir, Reading()).items()
    texts = [text.split() for _, pairs in splits for text in [*pairs.text_a, *(pairs.text_b or ())]]
    rng, copies = random.Random(0), search.records // 10
    records = []
    for _ in range(search.records - copies):
        first, second = rng.sample(texts, 2)
        records.append(" ".join(first[: len(first) // 2] + second[len(second) // 2 :]))
    for text in records[:copies]:
        at = rng.randrange(len(text))
        records.append(text[:at] + text[at + 1 :])

    started = time.perf_counter()
    embedder = choose_embedder(search.embedder, None, records, Running(device="cpu"))
    found = find_candidates(records, records, 10, embedder)
    seconds = time.perf_counter() - started
    recall = (found[:, 0] - found[:, 1] == len(records) - copies).sum() / copies
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{len(records):,} records: {seconds:.0f} s, {peak:,.0f} MiB, {recall:.1%} of the copies")


if __name__ == "__main__":
    main(tyro.cli(Search, use_underscores=True))
