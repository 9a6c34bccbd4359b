"""Measure windows against truncation, for docs/long-texts.md.

    python utils/benchmark_long_texts.py --data_dir WICE

WICE holds train.jsonl and test.jsonl, with `document`, `claim` and `label`. The scores are
scikit-learn's. Test's labels choose nothing.
"""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tyro
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import pairtune
from pairtune.utils.log import quiet

START = "cross-encoder/nli-deberta-v3-xsmall"
POSITIVE = "supported"
Way = Literal["truncate", "windows"]
Part = Literal["lengths", "start", "trained"]


@dataclass(frozen=True)
class Options:
    data_dir: Path
    only: tuple[Part, ...] = ("lengths", "start", "trained")
    ways: tuple[Way, ...] = ("truncate", "windows")
    output_dir: Path = Path("models/long-texts")
    """Where the runs are kept."""


def scores(model: Any, yes: str, train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """AUC, and balanced accuracy both as the model answers and with train's share flagged."""
    began = time.perf_counter()
    probabilities = model.predict_proba(list(zip(test.document, test.claim, strict=True)))
    seconds, column = time.perf_counter() - began, list(model.labels).index(yes)
    truth, chance = test.label == POSITIVE, probabilities[:, column]
    threshold = np.quantile(chance, (train.label != POSITIVE).mean())
    return {
        "auc": round(roc_auc_score(truth, chance), 3),
        "as_answered": round(balanced_accuracy_score(truth, probabilities.argmax(1) == column), 3),
        "at_trains_share": round(balanced_accuracy_score(truth, chance > threshold), 3),
        "scoring_seconds": round(seconds),
    }


def seconds_by_length(test: pd.DataFrame) -> dict[int, float]:
    """The time for one row, by its document's words."""
    model, words = pairtune.load(START), " ".join(test.document).split()
    model.predict([("A first text.", "A second text.")])
    found = {}
    for length in (400, 1_000, 4_000, 40_000):
        texts = [" ".join(words[at * length : (at + 1) * length]) for at in range(8)]
        began = time.process_time()
        model.predict(list(zip(texts, test.claim, strict=False)))
        found[length] = round((time.process_time() - began) / len(texts), 2)
    return found


def main(options: Options) -> None:
    train, test = (
        pd.read_json(options.data_dir / f"{name}.jsonl", lines=True) for name in ("train", "test")
    )
    if "lengths" in options.only:
        print("CPU seconds a row, by words:", json.dumps(seconds_by_length(test)), flush=True)
    for way in options.ways if "start" in options.only else ():
        found = scores(pairtune.load(START, long_text=way), "entailment", train, test)
        print("start", way, json.dumps(found), flush=True)
    for way in options.ways if "trained" in options.only else ():
        with tempfile.TemporaryDirectory() as home, quiet():
            train.to_json(Path(home, "train.jsonl"), orient="records", lines=True)
            began = time.perf_counter()
            run = pairtune.train(home, output_dir=options.output_dir / way, long_text=way)
            found = {"training_seconds": round(time.perf_counter() - began)}
            found |= scores(pairtune.load(run), POSITIVE, train, test)
        print("trained", way, json.dumps(found), flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
