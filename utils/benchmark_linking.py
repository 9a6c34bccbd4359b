"""Score `match` on a run's two tables, or `dedupe` on the texts of its test file.

python utils/benchmark_linking.py --checkpoint RUN --tables ABT_BUY
python utils/benchmark_linking.py --checkpoint RUN --data_dir QQP
"""

import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
import tyro

import pairtune
from pairtune.config import Running
from pairtune.data.pairs import Pairs
from pairtune.data.splits import read_splits
from pairtune.linking.candidates import choose_embedder, embed
from pairtune.linking.known import measured_lines
from pairtune.tasks.decisions import Curve, in_words, precision_and_recall


@dataclass
class Options:
    checkpoint: str
    tables: str | None = None
    """A folder with tableA.csv and tableB.csv."""
    data_dir: str | None = None
    """Pairs labelled 1 and 0. The cosine's threshold is the best for F1 on their dev."""


def main(options: Options) -> None:
    started = time.perf_counter()
    if options.tables:
        tables = (f"{options.tables}/table{side}.csv" for side in "AB")
        result = pairtune.match(options.checkpoint, *tables, one_to_one=True)
    else:
        splits = read_splits(options.data_dir, pairtune.Config())
        assert splits.dev and splits.test and splits.test.text_b
        texts = list(dict.fromkeys(splits.test.text_a + splits.test.text_b))
        table = pd.DataFrame({"text": texts})
        result = pairtune.dedupe(options.checkpoint, table, data_dir=options.data_dir)
    print(f"{result['scored_pairs']:,} pairs scored, {time.perf_counter() - started:.0f} s")
    print(*measured_lines(result["labelled"]), sep="\n")
    if not options.tables:
        embedder = choose_embedder(None, None, texts, Running())

        def cosines(pairs: Pairs | None) -> tuple[np.ndarray, np.ndarray]:
            assert pairs and pairs.text_b and embedder
            first, second = embed(pairs.text_a, embedder), embed(pairs.text_b, embedder)
            return (first * second).sum(axis=1, dtype=float), np.array(pairs.labels) == "1"

        threshold, (found, truth) = (
            Curve.of(*cosines(splits.dev)).choose(None),
            cosines(splits.test),
        )
        scores = precision_and_recall(found >= threshold, truth)
        print(f"Cosine over {threshold:.3f}: {in_words(scores)}")


if __name__ == "__main__":
    main(tyro.cli(Options, use_underscores=True))
