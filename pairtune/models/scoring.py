"""A saved model, ready to score pairs."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pairtune.data.pairs import Pairs
from pairtune.data.tokens.encode import encode
from pairtune.data.tokens.sequences import Tokens
from pairtune.data.tokens.tokenizer import load_tokenizer
from pairtune.models.build import build_network
from pairtune.models.hardware import choose_hardware
from pairtune.models.loading import load_trained, read_spec
from pairtune.models.record import Located, locate
from pairtune.models.runner import BLOCK_ROWS, Runner
from pairtune.models.settings import Running
from pairtune.models.spec import Spec
from pairtune.utils.errors import PairtuneError
from pairtune.utils.settings import narrow

Member = Callable[[Tokens], np.ndarray]


@dataclass(frozen=True)
class Scorer:
    spec: Spec
    tokenizer: Any
    located: Located
    members: list[Member]

    def outputs(self, pairs: Pairs) -> np.ndarray:
        """float32 (rows, spec.outputs), in the order of the rows."""
        if (pairs.text_b is None) != self.spec.single_text:
            wanted, found = ("single texts", "pairs")[:: 1 if self.spec.single_text else -1]
            raise PairtuneError(
                f"{self.located.model} was trained on {wanted}, but {pairs.source} was read as "
                f"{found}. Name its columns with --text_a_column, and --text_b_column or "
                "--single_text."
            )
        result = np.empty((len(pairs), self.spec.outputs), np.float32)
        blocks = [
            range(len(pairs))[at : at + BLOCK_ROWS] for at in range(0, len(pairs), BLOCK_ROWS)
        ]

        def tokenize(rows: range) -> Tokens:
            return encode(pairs.take(rows), self.tokenizer, self.spec.limits)

        # The next block is tokenized while the device scores this one.
        with ThreadPoolExecutor(1) as pool:
            ahead = [pool.submit(tokenize, rows) for rows in blocks[:1]]
            for number, rows in enumerate(blocks):
                tokens = ahead.pop().result()
                ahead += [pool.submit(tokenize, rows) for rows in blocks[number + 1 : number + 2]]
                each = [member(tokens) for member in self.members]
                result[rows.start : rows.stop] = average(each, self.spec)
        return result


def average(outputs: Sequence[np.ndarray], spec: Spec) -> np.ndarray:
    """Several models' outputs as one: the mean of their probabilities, or of their scores."""
    if len(outputs) == 1:
        return outputs[0]
    stacked = np.stack(outputs)
    if spec.task != "classification":
        return stacked.mean(0)
    logs = stacked - np.logaddexp.reduce(stacked, axis=2, keepdims=True)
    return np.logaddexp.reduce(logs, axis=0) - np.float32(np.log(len(outputs)))


def open_scorer(
    checkpoint: str | Path,
    hardware: Running,
    *,
    batch_size: int | None = None,
    ensemble: bool = False,
) -> Scorer:
    located = locate(checkpoint)
    if ensemble and not located.seeds:
        raise PairtuneError(
            f"--ensemble needs the folder of a run trained with --seeds, and {checkpoint} is not "
            "one. Leave the flag out, or train with --seeds 5."
        )
    if Path(located.model, "model.onnx").is_file():
        from pairtune.models.onnx import OnnxModel

        spec, tokenizer = read_spec(located.model), load_tokenizer(located.model)
        exported = OnnxModel(Path(located.model), spec, tokenizer)
        return Scorer(spec, tokenizer, located, [exported.outputs])

    record = located.record or {}
    chosen = choose_hardware(_as_trained(hardware, record.get("engine", {})))
    members: list[Member] = []
    for folder in located.seeds if ensemble else [located.model]:
        model, spec, tokenizer = load_trained(folder)
        network = build_network(model, tokenizer, chosen, spec.max_length, trains=False)
        members.append(Runner(network, chosen.device, spec.outputs, batch_size).outputs)
    if ensemble:
        spec = replace(spec, **record["ensemble"]["calibration"])
    return Scorer(spec, tokenizer, located, members)


def _as_trained(wanted: Running, engine: dict[str, Any]) -> Running:
    """On the kind of device that trained it, a run is scored with the same arithmetic."""
    wanted = narrow(Running, vars(wanted))
    if engine.get("device") != choose_hardware(wanted).name:
        return wanted
    precision = engine["precision"] if wanted.precision == "auto" else wanted.precision
    return replace(
        wanted, precision=precision, packed=wanted.packed and engine["model"] == "packed"
    )
