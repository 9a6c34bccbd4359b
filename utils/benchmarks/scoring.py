"""Race pairtune's scoring on a CPU against ONNX Runtime and OpenVINO, at each precision.

    pip install openvino nncf
    python utils/benchmarks/scoring.py --data_dir MRPC

Times are from texts to logits with the model loaded, and the best of --rounds, in which the
contenders take turns. Peers get batches sorted by length, of the size that suits them best.
"""

import os
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
import tyro
from training import BERT

import pairtune
from pairtune.exporting.graphs import write_onnx
from pairtune.splits.loading import read_splits
from pairtune.utils.console import table
from pairtune.utils.log import quiet

os.environ["CI"] = "true"  # OpenVINO and NNCF then send no telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

MODELS = {
    "minilm": "cross-encoder/ms-marco-MiniLM-L6-v2",
    "deberta": "cross-encoder/nli-deberta-v3-xsmall",
    "bert-base": BERT,
}
Pairs = list[tuple[str, str]]
Score = Callable[[Pairs], Any]
Feed = dict[str, np.ndarray]


@dataclass(frozen=True)
class Options:
    data_dir: str
    only: tuple[str, ...] = tuple(MODELS)
    precisions: tuple[str, ...] = ("fp32", "bf16", "int8")
    rounds: int = 3
    work: float = 1.0
    """Trillions of operations in each timing, which sets the number of pairs."""


class Peers:
    """One model, converted for ONNX Runtime and for OpenVINO."""

    def __init__(self, name: str, folder: Path, calibration: Pairs) -> None:
        kind = transformers.AutoModelForSequenceClassification
        self.model = kind.from_pretrained(name, use_kernels=False).float().eval()
        self.folder = folder
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.model.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        self._calibration = [self.padded(calibration[at : at + 4]) for at in range(0, 32, 4)]
        import openvino

        example = {key: torch.from_numpy(each) for key, each in self._calibration[0].items()}
        self.model.config.return_dict = False
        self._graph = openvino.convert_model(self.model, example_input=example)
        self.model.config.return_dict = True
        write_onnx(folder / "onnx", self.model, self.tokenizer)

    def padded(self, pairs: Pairs) -> Feed:
        """The pairs tokenized as one padded batch."""
        sides = map(list, zip(*pairs, strict=True))
        return dict(self.tokenizer(*sides, padding=True, truncation=True, return_tensors="np"))

    def score(self, run: Callable[[Feed], Any], batch_tokens: int, pairs: Pairs) -> None:
        """Run all pairs through a peer, in batches of similar length."""
        fed = self.padded(pairs)
        lengths = fed["attention_mask"].sum(1)
        order = np.argsort(-lengths)
        while len(order):
            longest = lengths[order[0]]
            rows, order = np.split(order, [max(1, batch_tokens // longest)])
            run({name: values[rows, :longest] for name, values in fed.items()})

    def onnx_runtime(self, precision: str) -> Callable[[Feed], Any]:
        """ONNX Runtime's forward pass, with its graph optimised."""
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        path = self.folder / "onnx" / "fused.onnx"
        if not path.exists():
            # Attention is fused only when given these sizes, which it cannot read off the graph.
            sizes = self.model.config.num_attention_heads, self.model.config.hidden_size
            fused = optimize_model(str(path.with_name("model.onnx")), "bert", *sizes, opt_level=0)
            fused.save_model_to_file(str(path))
        if precision == "int8":
            source, path = path, path.with_name("int8.onnx")
            quantize_dynamic(source, path, extra_options={"DefaultTensorType": 1})
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(path, settings)
        names = [each.name for each in session.get_inputs()]
        return lambda fed: session.run(None, {name: fed[name] for name in names})

    def openvino(self, precision: str) -> Callable[[Feed], Any]:
        """OpenVINO's forward pass. Its int8 is static, fitted on a few pairs."""
        import nncf
        import openvino

        graph, hints = self._graph, {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
        if precision == "int8":
            data, kind = nncf.Dataset(self._calibration), nncf.ModelType.TRANSFORMER
            graph, hints = nncf.quantize(graph.clone(), data, model_type=kind, subset_size=8), {}
        return openvino.compile_model(graph, "CPU", hints)

    def operations(self, pairs: Pairs) -> float:
        """The arithmetic operations in the model's matrix products for these pairs."""
        config, lengths = self.model.config, self.padded(pairs)["attention_mask"].sum(1)
        width = config.hidden_size
        each_token = 8 * width**2 + 4 * width * config.intermediate_size + 4 * width * lengths
        return float(config.num_hidden_layers * (each_token * lengths).sum())


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def latency(way: Score, pair: Pairs) -> float:
    """The median seconds for one pair."""
    return statistics.median(seconds(partial(way, pair)) for _ in range(15))


def race(peers: Peers, precision: str, sets: dict[str, Pairs], rounds: int) -> list[list[str]]:
    """The table's rows for one precision."""
    runs = {"OpenVINO": peers.openvino(precision)}
    if precision != "bf16":  # ONNX Runtime has no bf16 on x86.
        runs["ONNX Runtime"] = peers.onnx_runtime(precision)
    contenders: dict[str, Score] = {
        "pairtune": pairtune.load(peers.folder, device="cpu", precision=precision).predict
    }
    short = sets["short"]
    contenders["pairtune"](short[:16])  # It compiles at its first use.
    for name, run in runs.items():
        sizes = [partial(peers.score, run, tokens) for tokens in (512, 2048)]
        tries = [(seconds(partial(way, short[: len(short) // 4])), way) for way in sizes * 2]
        contenders[name] = min(tries, key=lambda each: each[0])[1]

    cells: dict[str, list[str]] = {name: [] for name in contenders}
    for pairs in sets.values():
        times = [
            [seconds(partial(way, pairs)) for way in contenders.values()] for _ in range(rounds)
        ]
        for row, each in zip(cells.values(), np.min(times, axis=0), strict=True):
            row.append(f"{len(pairs) / each:.1f}")
    times = [[latency(way, short[:1]) for way in contenders.values()] for _ in range(rounds + 1)]
    for row, each in zip(cells.values(), np.min(times, axis=0), strict=True):
        row.append(f"{1000 * each:.1f}")
    return [[f"{precision} {name}", *row] for name, row in cells.items()]


def main(options: Options) -> None:
    with quiet():
        train = read_splits(options.data_dir, pairtune.Config()).train
    assert train and train.text_b
    short = list(zip(train.text_a, train.text_b, strict=True))
    fives = (zip(*short[at : at + 5], strict=True) for at in range(0, len(short) - 4, 5))
    long = [(" ".join(first), " ".join(second)) for first, second in fives]
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    print(f"{cpu}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder, quiet():
            Path(folder, "onnx").mkdir()
            peers, sets = Peers(MODELS[name], Path(folder), short[-32:]), {}
            for kind, pairs in {"short": short, "long": long}.items():
                each = peers.operations(pairs[:100]) / 100
                sets[kind] = pairs[: max(8, int(options.work * 1e12 / each))]
            rows = [row for p in options.precisions for row in race(peers, p, sets, options.rounds)]
        header = [name, *(f"{len(pairs)} {kind}, pairs/s" for kind, pairs in sets.items())]
        print(f"\n{table([[*header, 'one pair, ms'], *rows])}", flush=True)


if __name__ == "__main__":
    main(tyro.cli(Options, description=__doc__, use_underscores=True))
