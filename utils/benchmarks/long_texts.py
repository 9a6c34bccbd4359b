"""Measure windows against truncation, for docs/long-texts.md.

    python utils/benchmarks/long_texts.py --data SETS

SETS/wice holds train.jsonl and test.jsonl, with `document`, `claim` and `label`. SETS/sick and
SETS/mrpc hold train.csv, dev.csv and test.csv, with `text_a`, `text_b` and `label`. The scores are
scikit-learn's. Test's labels choose nothing.
"""

import json
import random
import tempfile
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
import tyro
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import pairtune
from pairtune.utils.log import quiet

START = "cross-encoder/nli-deberta-v3-xsmall"
POSITIVE = "supported"
Way = Literal["truncate", "windows"]
Part = Literal["lengths", "sentence", "sameness", "start", "trained"]
FOOTER = (
    "This e-mail and its attachments are confidential, and meant only for the person addressed. "
    "If it has reached you by mistake, please tell the sender and delete it from your system. "
    "Any opinions in it are the author's own, and not necessarily those of the company. "
    "We scan all messages for viruses, but accept no liability for any damage that they cause."
)


@dataclass(frozen=True)
class Options:
    data: Path
    only: tuple[Part, ...] = get_args(Part)
    ways: tuple[Way, ...] = ("truncate", "windows")
    split: Literal["dev", "test"] = "test"
    """Where the sentences of the made-up pages come from."""
    pages: int = 100
    """Of each kind."""
    paraphrase_model: Path | None = None
    """For `sameness`. Default: one is trained on the first 1,600 rows of MRPC."""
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


def sentence_in_a_page(options: Options, way: Way) -> dict[str, dict[str, int]]:
    """The answers when a SICK premise stands among 40 news sentences, and when it is left out.

    It takes only pairs that the model gets right when it reads them alone.
    """
    model, rng = pairtune.load(START, long_text=way), random.Random(0)
    news = pd.read_csv(options.data / "mrpc" / f"{options.split}.csv").text_a.tolist()
    sick = pd.read_csv(options.data / "sick" / f"{options.split}.csv")
    sick = sick.sample(frac=1, random_state=0).assign(label=lambda rows: rows.label.str.lower())
    found = {}
    for kind in ("entailment", "contradiction", "unrelated"):
        rows = sick if kind == "unrelated" else sick[sick.label == kind]
        pairs = [(f"{row.text_a}.", row.text_b) for row in rows[: 2 * options.pages].itertuples()]
        if kind != "unrelated":
            alone = model.predict(pairs)
            pairs = [pair for pair, answer in zip(pairs, alone, strict=True) if answer == kind]
        pages = []
        for premise, claim in pairs[: options.pages]:
            sentences = rng.sample(news, 40)
            if kind != "unrelated":
                sentences.insert(rng.randrange(41), premise)
            pages.append((" ".join(sentences), claim))
        found[kind] = dict(Counter(model.predict(pages)))
    return found


def sameness(options: Options, checkpoint: Path, way: Way) -> dict[str, float]:
    """The share of pairs of 1,500-word pages that a paraphrase model calls the same."""
    model, rng = pairtune.load(checkpoint, long_text=way), random.Random(0)
    mrpc = pd.read_csv(options.data / "mrpc" / f"{options.split}.csv")
    paraphrases = list(mrpc[mrpc.label == 1].itertuples())
    pairs = defaultdict(list)
    for _ in range(options.pages):
        drawn = rng.sample(paraphrases, 136)
        own, other = [row.text_a for row in drawn[:68]], [row.text_a for row in drawn[68:]]
        for kind, sides in {
            "unrelated": (own, other),
            "same_footer": ([*own, FOOTER], [*other, FOOTER]),
            "same_first_half": (own, own[:34] + other[34:]),
            "copy_with_new_start": (own, other[:3] + own),
            "paraphrased": (own, [row.text_b for row in drawn[:68]]),
        }.items():
            pairs[kind].append([" ".join(side) for side in sides])
    return {kind: model.predict(each).count("1") / len(each) for kind, each in pairs.items()}


def paraphrase_model(options: Options) -> Path:
    """The folder of a small model that has learnt from pairs of single sentences."""
    if options.paraphrase_model:
        return options.paraphrase_model
    settings: dict[str, Any] = {"preset": "fast", "max_rows": 1600, "epochs": 2, "resume": True}
    with quiet():
        pairtune.train(options.data / "mrpc", output_dir=options.output_dir / "mrpc", **settings)
    return options.output_dir / "mrpc"


def main(options: Options) -> None:
    train, test = (
        pd.read_json(options.data / "wice" / f"{name}.jsonl", lines=True)
        for name in ("train", "test")
    )
    if "lengths" in options.only:
        print("CPU seconds a row, by words:", json.dumps(seconds_by_length(test)), flush=True)
    for way in options.ways if "sentence" in options.only else ():
        print("sentence", way, json.dumps(sentence_in_a_page(options, way)), flush=True)
    for way in options.ways if "sameness" in options.only else ():
        found = sameness(options, paraphrase_model(options), way)
        print("sameness", way, json.dumps(found), flush=True)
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
