"""Find what helps a cross-encoder on records, for docs/matching.md. Test is never read.

    python utils/benchmark_records.py --data_dir WALMART_AMAZON

Each recipe learns from the same part of train, and is scored on dev by average precision, which
needs no threshold. The folder is one of `linking_sets`.
"""

import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from linking_sets import LinkingSet
from sklearn.metrics import average_precision_score

import pairtune
from pairtune.utils.log import quiet

RERANKER = {"model": "cross-encoder/ms-marco-MiniLM-L6-v2", "epochs": 3}
RECIPES: dict[str, dict[str, Any]] = {
    "minilm": {"model": "sentence-transformers/all-MiniLM-L6-v2", "epochs": 3},
    "nli": {"model": "cross-encoder/nli-deberta-v3-xsmall", "epochs": 3},
    "reranker": RERANKER,
    "reranker-6-epochs": RERANKER | {"epochs": 6},
    "reranker-augmented": RERANKER | {"swapped": 0.5, "dropped": 0.15},
}
"""`swapped` is the share of pairs whose records change places, and `dropped` that of fields."""


@dataclass(frozen=True)
class Options:
    data_dir: Path
    only: tuple[str, ...] = tuple(RECIPES)
    rows: int = 1200
    """Of train. A third are matches."""


def as_texts(data: LinkingSet, pairs: pd.DataFrame, swapped: float, dropped: float) -> pd.DataFrame:
    """The pairs as `pairtune train` writes records out: "name: Lamp; price: 12"."""
    rng, rows = np.random.default_rng(0), []
    for *ids, label in pairs[["id_a", "id_b", "label"]].itertuples(index=False):
        texts = []
        for table, row in zip(data.tables, ids, strict=True):
            fields = table.iloc[int(row)].drop("id").items()
            kept = [f"{name}: {cell}" for name, cell in fields if cell and rng.random() >= dropped]
            texts.append("; ".join(kept))
        rows.append([*texts[:: -1 if rng.random() < swapped else 1], label])
    return pd.DataFrame(rows, columns=["text_a", "text_b", "label"])


def main(options: Options) -> None:
    data = LinkingSet.read(options.data_dir)
    assert data.pairs is not None
    train, dev = (data.pairs[data.pairs["split"] == name] for name in ("train", "valid"))
    counts = {"1": options.rows // 3, "0": options.rows - options.rows // 3}
    train = pd.concat(train[train.label == k].sample(n, random_state=0) for k, n in counts.items())
    dev = as_texts(data, dev, 0, 0)
    for name in options.only:
        settings, began = dict(RECIPES[name]), time.process_time()
        rows = as_texts(data, train, settings.pop("swapped", 0), settings.pop("dropped", 0))
        with tempfile.TemporaryDirectory() as home, quiet():
            # A small dev picks the epoch, and the rest of it judges.
            run = pairtune.train(
                train=rows, dev=dev[:200], output_dir=home, metric="auc", **settings
            )
            chances = pairtune.load(run).predict_proba(dev[200:])[:, 1]
        score = 100 * average_precision_score(dev["label"][200:] == "1", chances)
        seconds = time.process_time() - began
        print(f"{name}: {score:.1f} at epoch {run.best_epoch}, {seconds:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
