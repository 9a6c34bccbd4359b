"""Train rerankers on a BEIR folder, with sentence-transformers beside them, for docs/rank.md.

    python utils/benchmarks/reranking.py --data_dir OBLIQA
    python utils/benchmarks/reranking.py --passages 1000000

Every model reranks BM25's top 20. The judging shares no code with pairtune: bm25s retrieves,
CrossEncoder scores, and ir-measures gives nDCG@10.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import tyro

import pairtune
from pairtune.utils.log import quiet

START = "cross-encoder/ms-marco-MiniLM-L6-v2"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CANDIDATES, NEGATIVES = 20, 7
Contender = Literal["start", "softmax", "pointwise", "sentence-transformers"]


@dataclass(frozen=True)
class Options:
    data_dir: Path | None = None
    only: tuple[Contender, ...] = ("start", "softmax", "pointwise", "sentence-transformers")
    judge_on: Literal["dev", "test"] = "test"
    """Dev is for choosing between settings."""
    queries: int | None = None
    """For a slow machine: train on only so many queries."""
    max_length: int | None = None
    """For a slow machine: cut every pair at so many tokens."""
    epochs: int | None = None
    learning_rate: float | None = None
    """Of pairtune, with no layer decay."""
    passages: int | None = None
    """In place of the race, search a made-up corpus of this size."""


class Trained(NamedTuple):
    """A contender's model, and the time that its training steps took."""

    folder: str
    seconds: float


class Collection:
    """A BEIR folder, and the judge of rerankers on one of its splits."""

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.corpus, self.queries = self._texts("corpus"), self._texts("queries")
        self.judged = self.qrels(options.judge_on)

    def _texts(self, name: str) -> pd.Series:
        table = pd.read_json(self.folder / f"{name}.jsonl", lines=True, dtype=False)
        return table.set_index("_id")["text"]

    def qrels(self, split: str) -> pd.DataFrame:
        """A split's judgements, under the names that ir-measures reads."""
        table = pd.read_csv(self.folder / f"qrels/{split}.tsv", sep="\t", dtype=str)
        return table.set_axis(["query_id", "doc_id", "relevance"], axis=1).astype(
            {"relevance": int}
        )

    def to_learn_from(self) -> dict[str, pd.DataFrame]:
        """Train's and dev's judgements."""
        train, dev = self.qrels("train"), self.qrels("dev")
        ids = np.random.default_rng(0).permutation(train["query_id"].unique())
        return {"train": train[train["query_id"].isin(ids[: self.options.queries])], "dev": dev}

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """BM25's results for the judged queries."""
        import bm25s
        import Stemmer

        stemmer, ids = Stemmer.Stemmer("english"), self.judged["query_id"].unique()
        words = partial(bm25s.tokenize, stopwords="en", stemmer=stemmer, show_progress=False)
        index = bm25s.BM25()
        index.index(words(self.corpus.tolist()), show_progress=False)
        places, scores = index.retrieve(
            words(self.queries[ids].tolist()), k=CANDIDATES, show_progress=False
        )
        found = {
            "query_id": np.repeat(ids, CANDIDATES),
            "doc_id": self.corpus.index[places.ravel()],
        }
        return pd.DataFrame(found).assign(score=scores.ravel().astype(float))

    def ndcg(self, model: str | None) -> pd.Series:
        """Each query's nDCG@10 in percent, after this model or after BM25 alone."""
        import ir_measures
        import torch
        from sentence_transformers import CrossEncoder

        run = self.candidates
        if model:
            reranker = CrossEncoder(model, max_length=self.options.max_length or 512)
            pairs = zip(self.queries[run["query_id"]], self.corpus[run["doc_id"]], strict=True)
            logits = reranker.predict(list(pairs), batch_size=8, activation_fn=torch.nn.Identity())
            run = run.assign(score=logits.astype(float))
        each = ir_measures.iter_calc([ir_measures.nDCG @ 10], self.judged, run)
        return pd.Series({found.query_id: 100 * found.value for found in each})


def train_ours(collection: Collection, home: Path, loss: str) -> Trained:
    """Train pairtune."""
    options, data = collection.options, home / "data"
    (data / "qrels").mkdir(parents=True)
    for name in ("corpus.jsonl", "queries.jsonl"):
        shutil.copyfile(collection.folder / name, data / name)
    for split, table in collection.to_learn_from().items():
        header = ["query-id", "corpus-id", "score"]
        table.to_csv(data / f"qrels/{split}.tsv", sep="\t", index=False, header=header)
    settings: dict[str, Any] = {"loss": loss, "epochs": options.epochs}
    settings["learning_rate"] = options.learning_rate
    if options.max_length:
        settings |= {"max_length": options.max_length, "long_text": "truncate"}
    with quiet():
        run = pairtune.train(data, output_dir=home / "run", **settings)
    return Trained(str(home / "run" / "best"), sum(epoch["seconds"] for epoch in run.epochs))


def train_theirs(collection: Collection, home: Path) -> Trained:
    """Mine with an embedder and train CrossEncoderTrainer, as that library's guide advises."""
    import torch
    from datasets import Dataset
    from sentence_transformers import CrossEncoder, SentenceTransformer, cross_encoder
    from sentence_transformers.cross_encoder.losses import BinaryCrossEntropyLoss
    from sentence_transformers.util import mine_hard_negatives

    options, train = collection.options, collection.to_learn_from()["train"]
    train = train[(train["relevance"] > 0) & train["doc_id"].isin(collection.corpus.index)]
    matches = {
        "query": collection.queries[train["query_id"]].tolist(),
        "answer": collection.corpus[train["doc_id"]].tolist(),
    }
    rows = mine_hard_negatives(
        Dataset.from_dict(matches),
        SentenceTransformer(EMBEDDER),
        corpus=collection.corpus.tolist(),
        num_negatives=NEGATIVES,
        range_max=100,
        relative_margin=0.05,
        output_format="labeled-pair",
        verbose=False,
    )
    model = CrossEncoder(START, max_length=options.max_length or 512)
    arguments = cross_encoder.CrossEncoderTrainingArguments(
        str(home),
        num_train_epochs=options.epochs or 1,
        per_device_train_batch_size=32,
        learning_rate=2e-5,
        warmup_steps=0.1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    loss = BinaryCrossEntropyLoss(model, pos_weight=torch.tensor(NEGATIVES))
    trainer = cross_encoder.CrossEncoderTrainer(model, arguments, train_dataset=rows, loss=loss)
    seconds = trainer.train().metrics["train_runtime"]
    model.save_pretrained(str(home / "model"))
    return Trained(str(home / "model"), seconds)


def race(options: Options, folder: Path) -> None:
    """Print each contender's score, its gain on BM25 with a standard error, and its time."""
    collection = Collection(options, folder)
    first_stage = collection.ndcg(None)
    print(f"BM25: {first_stage.mean():.1f} on {len(first_stage)} queries", flush=True)
    for name in options.only:
        with tempfile.TemporaryDirectory() as home:
            began, model = time.perf_counter(), Trained(START, 0)
            if name == "sentence-transformers":
                model = train_theirs(collection, Path(home))
            elif name != "start":
                model = train_ours(collection, Path(home), name)
            seconds, scores = time.perf_counter() - began, collection.ndcg(model.folder)
        gain = scores - first_stage
        line = f"{name}: {scores.mean():.1f}, a gain of {gain.mean():.1f} ± {gain.sem():.1f}"
        print(f"{line}; {model.seconds:.0f} s of steps, {seconds:.0f} s in all", flush=True)


def search_made_up_corpus(passages: int) -> None:
    """Print the time and the peak memory of `pairtune rerank`, on passages of about 60 words."""
    rng = np.random.default_rng(0)
    vocabulary = np.array(["".join(rng.choice(list("abcdefghiklmnoprstu"), 6)) for _ in range(500)])
    vocabulary = np.char.add(*np.meshgrid(vocabulary, [word[:2] for word in vocabulary])).ravel()

    def text(words: int) -> str:
        return " ".join(vocabulary[rng.zipf(1.15, words) % len(vocabulary)].tolist())

    with tempfile.TemporaryDirectory() as home:
        corpus, queries = Path(home, "corpus.jsonl"), Path(home, "queries.txt")
        with corpus.open("w") as file:
            for number in range(passages):
                print(json.dumps({"_id": f"d{number}", "text": text(60)}), file=file)
        queries.write_text("\n".join(text(8) for _ in range(20)))
        flags = {"checkpoint": START, "corpus": corpus, "file": queries, "output": f"{home}/r.trec"}
        began = time.perf_counter()
        command = [sys.executable, "-m", "pairtune", "rerank"]
        subprocess.run([*command, *(f"--{k}={v}" for k, v in flags.items())], check=True)
        size, seconds = corpus.stat().st_size / 2**20, time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**10
    print(f"{passages:,} passages, {size:.0f} MiB: {seconds:.0f} s, a peak of {peak:,.0f} MiB")


def main(options: Options) -> None:
    if options.passages:
        search_made_up_corpus(options.passages)
    elif options.data_dir:
        race(options, options.data_dir)
    else:
        sys.exit("Give --data_dir or --passages.")


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
