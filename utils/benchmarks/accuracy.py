"""Train the rows of the accuracy table in docs/accuracy.md.

    python utils/benchmarks/accuracy.py --data SETS --only 'base/*' 'fast/mrpc'

SETS holds a folder for each data set that docs/accuracy.md lists.
A row is named RECIPE/SET. With no network, --models FOLDER holds each model as FOLDER/NAME.
"""

import json
import tempfile
import time
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro
from few_labels import distilling, few_labels

import pairtune
from pairtune.utils.log import quiet

BERT = {"model": "google-bert/bert-base-uncased", "preset": "base"}
MINILM = {"model": "sentence-transformers/all-MiniLM-L6-v2", "preset": "fast"}
TINY = {"model": "google/bert_uncased_L-2_H-128_A-2"}
NLI = {"model": "cross-encoder/nli-deberta-v3-base", "preset": "best"}
CHINESE = {"model": "google-bert/bert-base-chinese"}
MULTILINGUAL = {"model": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"}
MCC = {"metric": "mcc"}
USUAL = {"learning_rate": 2e-5, "epochs": 3, "warmup": 0}
PADDED = {"packed": False, "kernels": False}
THREE = ("mrpc", "rte", "sick")
RECIPES: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "auto": ({}, (*THREE, "stsb", "wikiqa", "qqp", "covid_zh", "values")),
    "auto-few": ({}, ("mrpc", "sick", "qqp", "covid_zh")),
    "auto-distil": ({}, ("qqp", "sick")),
    "base": (BERT, (*THREE, "stsb", "wikiqa", "qqp")),
    "base-usual": (BERT | USUAL, (*THREE, "qqp")),
    "base-padded": (BERT | PADDED, THREE),
    "base-bi": (BERT | {"encoder": "bi"}, ("stsb", "qqp")),
    "fast": (MINILM, (*THREE, "stsb", "wikiqa", "qqp", "values")),
    "fast-usual": (MINILM | USUAL, ("qqp",)),
    "fast-bi": (MINILM | {"encoder": "bi"}, ("qqp",)),
    "tiny": (TINY, THREE),
    "tiny-padded": (TINY | PADDED, THREE),
    "best": (NLI, THREE),
    "best-cautious": (NLI | {"learning_rate": 2e-5}, ("mrpc", "rte")),
    "reranker": ({"model": "cross-encoder/ms-marco-MiniLM-L6-v2"}, ("wikiqa",)),
    "chinese": (CHINESE, ("covid_zh",)),
    "chinese-usual": (CHINESE | USUAL, ("covid_zh",)),
    "cased": ({"model": "google-bert/bert-base-cased"}, ("wnut17",)),
    "multilingual": (MULTILINGUAL | MCC, ("mlqe_ro_en",)),
    "multilingual-single": (MULTILINGUAL | MCC | {"single_text": True}, ("mlqe_ro_en",)),
    "tiny-memory": (TINY | {"memory_tokens": 20}, ("sick",)),
    "lstm": ({"model": "lstm"}, ("sick",)),
    "base-suspects": (BERT, ("sick",)),
    "fast-suspects": (MINILM, ("sick",)),
}
STUDIES = {"auto-few": few_labels, "auto-distil": distilling}
FLIPPED_SHARE = 0.05


@dataclass(frozen=True)
class Options:
    data: Path
    only: tuple[str, ...] = ("*",)
    """Patterns for the rows to run."""
    seeds: int = 5
    max_rows: int | None = None
    """For a slow machine: only the first rows of each split."""
    epochs: int | None = None
    models: Path | None = None


def train_row(folder: Path, settings: dict[str, Any], seeds: int) -> dict[str, Any]:
    task = "ranking" if folder.name == "wikiqa" else "auto"
    with tempfile.TemporaryDirectory() as output:
        run = pairtune.train(folder, output_dir=output, seeds=seeds, task=task, **settings)
        record, metric = run.to_dict(), run["metric"]
        result = {"metric": metric, "device": record["engine"]["device"]}
        splits = [name for name in ("dev", "test") if record[name]]
        rows = [record["data"][name]["rows"] for name in splits]
        scores = np.array(
            [[s[name][metric] for name in splits] for s in record.get("seeds", [record])]
        )
        columns = dict(zip(splits, scores.T, strict=True))
        if metric == "accuracy":
            columns["pooled"] = np.average(scores, axis=1, weights=rows)
        for name, values in columns.items():
            spread = f" ± {100 * values.std(ddof=1):.1f}" if seeds > 1 else ""
            result[name] = f"{100 * values.mean():.1f}{spread}"
        if seeds > 1:
            result["ensemble"] = {n: round(100 * record["ensemble"][n][metric], 1) for n in splits}
        result["training_seconds"] = round(sum(epoch["seconds"] for epoch in run.epochs), 1)
        if folder.name == "qqp" and "learning_rate" not in settings:
            result |= scoring_speed(run, folder)
    return result


def scoring_speed(run: Any, folder: Path) -> dict[str, int]:
    """Pairs a second: on the test pairs, and on all pairings of 100 of their texts with 100."""
    test = pd.read_csv(folder / "test.csv", keep_default_na=False)
    lists = {
        "test_pairs_per_second": list(zip(test.text_a, test.text_b, strict=True)),
        "grid_pairs_per_second": [(a, b) for a in test.text_a[:100] for b in test.text_b[:100]],
    }
    speeds = {}
    for name, pairs in lists.items():
        model = pairtune.load(run)
        model.predict([("A first text.", "A second text.")])
        began = time.perf_counter()
        model.predict(pairs)
        speeds[name] = round(len(pairs) / (time.perf_counter() - began))
    return speeds


def suspects_row(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Give 5% of the rows another label, and see how many of the top 5% are those rows."""
    frame = pd.read_csv(folder / "train.csv", keep_default_na=False)
    rng, classes = np.random.default_rng(0), sorted(set(frame.label))
    flipped = rng.choice(len(frame), round(FLIPPED_SHARE * len(frame)), replace=False)
    for row in flipped:
        frame.loc[row, "label"] = rng.choice([c for c in classes if c != frame.label[row]])
    with tempfile.TemporaryDirectory() as home:
        frame.to_csv(Path(home, "train.csv"), index=False)
        top = pairtune.suspects(home, **settings)["rows"][: len(flipped)]
    found = np.isin([row["line"] - 2 for row in top], flipped)
    return {"flipped": len(flipped), "share_of_top_that_is_flipped": round(found.mean(), 3)}


def main(options: Options) -> None:
    for recipe, (settings, sets) in RECIPES.items():
        if options.max_rows:
            settings = settings | {"max_rows": options.max_rows}
        if options.epochs:
            settings = settings | {"epochs": options.epochs}
        if options.models and "model" in settings:
            settings = settings | {"model": str(options.models / Path(settings["model"]).name)}
        for name in sets:
            if not any(fnmatch(f"{recipe}/{name}", pattern) for pattern in options.only):
                continue
            began = time.perf_counter()
            with quiet():
                if recipe.endswith("suspects"):
                    result = suspects_row(options.data / name, settings)
                elif study := STUDIES.get(recipe):
                    result = study(options.data / name, settings, options.seeds)
                else:
                    result = train_row(options.data / name, settings, options.seeds)
            result["whole_seconds"] = round(time.perf_counter() - began, 1)
            print(f"{recipe}/{name}", json.dumps(result, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
