"""Check pairtune on this machine's GPU, and print one table for docs/speed.md.

    python utils/check_gpu.py                     # downloads BERT-base and DeBERTa-v3-base
    python utils/check_gpu.py --random_weights    # needs no network

It runs the CUDA tests, races Hugging Face's Trainer at training and sentence-transformers'
CrossEncoder at scoring, and compares the packed encoder's training curve with the padded model's.
The pairs are made up, with MRPC's lengths. The work is sized to take under ten minutes on a T4.

The exit status is 0 if all is well, 1 if a check failed, and 2 if nothing could be checked.
"""

import csv
import gc
import math
import os
import random
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
import tyro
from benchmarks import peers
from benchmarks.peers import Work

import pairtune
from pairtune.models.devices import Hardware, choose_hardware
from pairtune.utils.errors import brief

PROJECT = Path(__file__).resolve().parents[1]
CUDA_TESTS = ("tests/gpu/test_cuda.py", "tests/models/test_kernels.py")
NEEDED = ("pytest", "hypothesis", "accelerate", "sentence_transformers")
MOST_TEST_SECONDS = 270
MOST_CURVE_GAP = 0.1

# Each is one token to both models. A pair's label says which list its second text draws on.
TOPICS = (
    ["apple", "bread", "cheese", "milk", "rice", "soup", "salt", "sugar", "tea", "fish"],
    ["train", "ship", "truck", "plane", "bus", "boat", "road", "bridge", "port", "car"],
)
SPECIAL_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")


@dataclass(frozen=True)
class Architecture:
    """A model to race with."""

    title: str
    hub_name: str
    target: int
    """How many times Trainer's speed pairtune should reach on an H100 or H200."""
    config: dict[str, Any]
    """What a random model needs beyond transformers' defaults, to be built like the real one."""


BERT = Architecture("BERT-base", "google-bert/bert-base-uncased", 10, {"model_type": "bert"})
DEBERTA = Architecture(
    "DeBERTa-v3-base",
    "cross-encoder/nli-deberta-v3-base",
    6,
    {
        "model_type": "deberta-v2",
        "vocab_size": 128_100,
        "hidden_size": 768,
        "pooler_hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "relative_attention": True,
        "position_buckets": 256,
        "position_biased_input": False,
        "pos_att_type": ["p2c", "c2p"],
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
    },
)


@dataclass(frozen=True)
class Options:
    random_weights: bool = False
    """Build the models here and download nothing. Speed does not depend on the weights."""
    train_rows: int = 3200
    """Pairs in an epoch of the training races."""
    scored_pairs: int = 10_000
    """Pairs in the scoring races."""


class Row(NamedTuple):
    """A line of the table."""

    check: str
    ours: str
    theirs: str
    result: str
    passed: bool = True


class Checks:
    """The races and comparisons, which share one folder of models and data."""

    def __init__(self, options: Options, hardware: Hardware, home: Path) -> None:
        self.options, self.hardware, self.home = options, hardware, home
        self._data = write_pairs(home / "data", options.train_rows)

    def race_training(self, architecture: Architecture) -> Row:
        """The second epoch's time for a step, against Trainer with dynamic padding."""
        work = self._work(architecture)
        steps = math.ceil(self.options.train_rows / work.batch_size)
        run = self._train(work)
        ours, our_peak = run.epochs[-1]["seconds"] / steps, run["gpu_peak_bytes"]
        free_memory()
        theirs = peers.trainer(work)["epoch_seconds"] / steps
        their_peak = torch.cuda.max_memory_reserved()

        result = f"{theirs / ours:.1f} times as fast"
        if "H100" in self.hardware.name or "H200" in self.hardware.name:
            result += f" (the target is {architecture.target})"
        lost = self._lost_fast_paths(run["engine"], architecture)
        if lost:
            result += f"; FAILED: it ran without {', '.join(lost)}"
        return Row(
            f"{architecture.title}, a step at batch {work.batch_size}",
            f"{1000 * ours:.1f} ms, {our_peak / 2**30:.1f} GiB",
            f"Trainer: {1000 * theirs:.1f} ms, {their_peak / 2**30:.1f} GiB",
            result,
            passed=not lost,
        )

    def race_scoring(self, architecture: Architecture) -> Row:
        """From texts to scores, against CrossEncoder at a batch size that suits a GPU."""
        work = self._work(architecture)
        ours = peers.pairtune_predict(work)["scoring_seconds"]
        free_memory()
        theirs = peers.cross_encoder_predict(work, batch_size=256)["scoring_seconds"]
        return _scoring_row(f"{architecture.title}, scoring", work, ours, theirs)

    def race_unpadded(self, architecture: Architecture) -> Row:
        """The same against a CrossEncoder that does not pad, which needs the flash-attn package."""
        check, work = f"{architecture.title}, scoring, neither padded", self._work(architecture)
        if not (self.hardware.flash and find_spec("flash_attn")):
            return Row(check, "-", "-", "not run: it needs flash-attn, and an A100 or newer")
        ours = peers.pairtune_predict(work)["scoring_seconds"]
        free_memory()
        theirs = peers.unpadded_cross_encoder_predict(work)["scoring_seconds"]
        return _scoring_row(check, work, ours, theirs)

    def compare_curves(self, architecture: Architecture) -> Row:
        """Without dropout, the fastest way and the plainest should have the same losses."""
        work = replace(self._work(architecture), epochs=3)
        settings = {"dropout": 0.0, "max_rows": self.options.train_rows // 5}
        curves = []
        for fast in (True, False):
            run = self._train(work, packed=fast, graphs=fast, kernels=fast, **settings)
            curves.append([epoch["train_loss"] for epoch in run.epochs])
        gaps = [abs(packed - padded) for packed, padded in zip(*curves, strict=True)]
        passed = all(gap <= MOST_CURVE_GAP for gap in gaps)
        packed, padded = (", ".join(f"{loss:.3f}" for loss in curve) for curve in curves)
        result = f"at most {max(gaps):.3f} apart"
        return Row(
            f"{architecture.title}, loss by epoch",
            packed,
            f"padded: {padded}",
            result if passed else f"FAILED: {result}",
            passed,
        )

    def _work(self, architecture: Architecture) -> Work:
        folder = self.home / architecture.title
        if not folder.exists():
            save_model(architecture, folder, self.options.random_weights)
        return Work(
            model=str(folder),
            data_dir=str(self._data),
            output_dir=str(self.home / "peer"),
            device="cuda",
            precision=self.hardware.precision,
            batch_size=32,
            max_length=128,
            epochs=2,
            scored_pairs=self.options.scored_pairs,
        )

    def _train(self, work: Work, **settings: Any) -> Any:
        """A run with the peers' settings. With a rate given, every weight is trained, as theirs."""
        return pairtune.train(
            work.data_dir,
            model=work.model,
            output_dir=self.home / "run",
            overwrite=True,
            batch_size=work.batch_size,
            max_length=work.max_length,
            epochs=work.epochs,
            learning_rate=2e-5,
            **settings,
        )

    def _lost_fast_paths(self, engine: dict[str, Any], architecture: Architecture) -> list[str]:
        """Those that this GPU has for this model, and that the run gave up."""
        kept = {"the packed encoder": engine["model"] == "packed", "CUDA graphs": engine["graphs"]}
        if self.hardware.triton:
            kept["the fused optimizer"] = engine["optimizer"] == "fused"
        if self.hardware.flash and architecture.config["model_type"] == "bert":
            kept["flash attention"] = engine.get("attention") == "flash"
            kept["the fused kernels"] = engine.get("layers") == "fused" or not self.hardware.triton
        return [name for name, is_kept in kept.items() if not is_kept]


def _scoring_row(check: str, work: Work, our_seconds: float, their_seconds: float) -> Row:
    return Row(
        check,
        f"{work.scored_pairs / our_seconds:,.0f} pairs/s",
        f"CrossEncoder: {work.scored_pairs / their_seconds:,.0f} pairs/s",
        f"{their_seconds / our_seconds:.1f} times as fast",
    )


def run_cuda_tests() -> Row:
    """The tests that need a real GPU, in a process of their own."""
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "--tb=short", "--show-capture=no", *CUDA_TESTS],
        cwd=PROJECT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=MOST_TEST_SECONDS,
    )
    print(done.stdout, file=sys.stderr)
    counts = done.stdout.strip().rpartition("\n")[2]
    passed = done.returncode == 0
    return Row("CUDA tests", counts, "-", "passed" if passed else "FAILED", passed)


def write_pairs(folder: Path, train_rows: int) -> Path:
    """Made-up splits whose pairs have about 53 tokens, as MRPC's do."""
    folder.mkdir()
    rng = random.Random(0)
    for split, count in {"train": train_rows, "dev": 32, "test": 32}.items():
        rows: list[tuple[str, str, object]] = [("text_a", "text_b", "label")]
        for _ in range(count):
            length, label = max(4, round(rng.gauss(25, 6.5))), rng.randrange(2)
            first = rng.choices(TOPICS[0] + TOPICS[1], k=length)
            second = rng.choices(TOPICS[label], k=length)
            rows.append((" ".join(first), " ".join(second), label))
        with (folder / f"{split}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    return folder


def save_model(architecture: Architecture, folder: Path, random_weights: bool) -> None:
    """A classifier of two labels with its tokenizer, for every contender to load."""
    classifier = transformers.AutoModelForSequenceClassification
    torch.manual_seed(0)
    if random_weights:
        model = classifier.from_config(transformers.AutoConfig.for_model(**architecture.config))
        words = [*SPECIAL_TOKENS, *TOPICS[0], *TOPICS[1]]
        vocabulary = {word: number for number, word in enumerate(words)}
        tokenizer = transformers.BertTokenizer(vocab=vocabulary, model_max_length=512)
    else:
        name = architecture.hub_name
        model = classifier.from_pretrained(
            name, num_labels=2, ignore_mismatched_sizes=True, use_kernels=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model.float().save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def free_memory() -> None:
    """Let the next contender start with an empty GPU and a peak of its own."""
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()


def attempt(name: str, check: Callable[[], Row]) -> Row:
    """One check's row. If it breaks, the others still run."""
    print(f"\n== {name}", file=sys.stderr, flush=True)
    try:
        free_memory()
        with redirect_stdout(sys.stderr):
            return check()
    except Exception as error:
        traceback.print_exc()
        return Row(name, "-", "-", f"FAILED: {brief(error)}", passed=False)


def table(rows: list[Row], hardware: Hardware, options: Options, seconds: float) -> str:
    """The results in Markdown, under a line that says where they come from."""
    weights = "random" if options.random_weights else "pretrained"
    lines = [
        f"{hardware.name}, {hardware.precision}, torch {torch.__version__}, transformers "
        f"{transformers.__version__}, {weights} weights; one run, of {seconds / 60:.1f} minutes.",
        "",
        "| Check | pairtune | Compared with | Result |",
        "|---|---|---|---|",
    ]
    for row in rows:
        cells = (row.check, row.ours, row.theirs, row.result.replace("|", "/"))
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def main(options: Options) -> int:
    """Run every check and print the table. Returns the exit status."""
    if not torch.cuda.is_available():
        print(f"Nothing to check: torch {torch.__version__} sees no CUDA GPU.", file=sys.stderr)
        return 2
    missing = [name.replace("_", "-") for name in NEEDED if find_spec(name) is None]
    if missing:
        print(f"The checks need more packages: pip install {' '.join(missing)}", file=sys.stderr)
        return 2

    began, hardware = time.perf_counter(), choose_hardware(pairtune.Config(device="cuda"))
    rows = [attempt("CUDA tests", run_cuda_tests)]
    with tempfile.TemporaryDirectory() as home:
        checks = Checks(options, hardware, Path(home))
        parts = {
            "training": checks.race_training,
            "scoring": checks.race_scoring,
            "loss by epoch": checks.compare_curves,
        }
        for name, part in parts.items():
            for architecture in (BERT, DEBERTA):
                rows.append(attempt(f"{architecture.title}, {name}", partial(part, architecture)))
        # transformers has no flash attention for DeBERTa.
        rows.append(attempt("BERT-base, unpadded scoring", partial(checks.race_unpadded, BERT)))
    print(table(rows, hardware, options, time.perf_counter() - began))
    return 0 if all(row.passed for row in rows) else 1


if __name__ == "__main__":
    # Given several GPUs, Trainer would use them all.
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    sys.exit(main(tyro.cli(Options, description=__doc__, use_underscores=True)))
