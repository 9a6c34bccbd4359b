"""The ONNX back end: an exported folder, run with no torch.

model.onnx maps token ids to logits. For a bi-encoder it maps them to a text's vector, and
head.onnx maps two vectors to logits, so that vectors can be stored and reused.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from pairtune.config import Scoring
from pairtune.data.batches import plan_scoring
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.model import Model
from pairtune.models.spec import Spec
from pairtune.utils.console import Progress
from pairtune.utils.errors import PairtuneError, brief, require

MODEL, HEAD = "model.onnx", "head.onnx"
_BATCH_TOKENS = 512
_KEPT_VECTORS = 2**18


class UnusableGraph(PairtuneError):
    """ONNX Runtime cannot load or run a graph."""

    reason: str
    """What ONNX Runtime said."""


class OnnxBackend:
    """An exported folder, run on the CPU by ONNX Runtime."""

    def __init__(self, folder: Path, spec: Spec, tokenizer: Any) -> None:
        self._model = open_session(folder / MODEL)
        self._head = open_session(folder / HEAD) if spec.encoder == "bi" else None
        self._names = [each.name for each in self._model.get_inputs()]
        self._tokenizer, self._folder = tokenizer, folder
        self._vectors: dict[bytes, np.ndarray] = {}

    @staticmethod
    def open(model: Model, options: Scoring) -> "OnnxBackend":
        """The export in the model's folder."""
        if options.precision == "int8":
            raise PairtuneError(
                f"{model.name} is an export, whose precision is fixed. Leave out --precision int8."
            )
        return OnnxBackend(Path(model.name), model.spec, model.scoring_tokenizer)

    def outputs(self, tokens: Tokens) -> np.ndarray:
        """float32 (rows, outputs)."""
        if self._head is None:
            # A symmetric model has a sequence for each order of a row's texts.
            logits = self.vectors(tokens)
            return logits.reshape(-1, tokens.per_row, logits.shape[1]).mean(axis=1)
        vectors = self._cached_vectors(tokens)
        return self._head.run(None, {"u": vectors[0::2].copy(), "v": vectors[1::2].copy()})[0]

    def features(self, tokens: Tokens) -> np.ndarray:
        """The outputs, since an export does not show what its last layer reads."""
        return self.outputs(tokens)

    def vectors(self, tokens: Tokens) -> np.ndarray:
        """The first graph's output for each sequence."""
        return self._encode(tokens, np.arange(tokens.lengths.size))

    def _cached_vectors(self, tokens: Tokens) -> np.ndarray:
        """As `vectors`, but a text that was seen before is not encoded again."""
        if len(self._vectors) > _KEPT_VECTORS:
            self._vectors = {}  # Another thread may still be reading the old ones.
        known = self._vectors
        keys = [ids.tobytes() for ids in np.split(tokens.ids, tokens.offsets[1:-1])]
        new = {key: sequence for sequence, key in enumerate(keys) if key not in known}
        if new:
            encoded = self._encode(tokens, np.array(list(new.values())))
            known.update(zip(new, encoded, strict=True))
        return np.stack([known[key] for key in keys])

    def _encode(self, tokens: Tokens, sequences: np.ndarray) -> np.ndarray:
        """Run the first graph on these sequences, in batches of like length."""
        lengths = tokens.lengths.ravel()[sequences]
        batches = list(plan_scoring(lengths, _BATCH_TOKENS, len(sequences)))
        encoded = []
        with Progress("Scoring", len(sequences), unit="text") as progress:
            for picked in batches:
                padded = pad(tokens, sequences[picked], self._tokenizer)
                inputs = {name: padded[name] for name in self._names}
                try:
                    encoded.append(self._model.run(None, inputs)[0])
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    raise _unusable(self._folder / MODEL, error) from error
                progress.advance(len(picked))
        return np.concatenate(encoded)[np.argsort(np.concatenate(batches))]


def import_runtime(purpose: str) -> Any:
    """ONNX Runtime, with its telemetry off. By default it reports to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # This is read as it starts.
    runtime = require("onnxruntime", "export", purpose)
    runtime.disable_telemetry_events()
    return runtime


def open_session(path: Path) -> Any:
    """ONNX Runtime's session for the graph in this file."""
    runtime = import_runtime("An exported model")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = _threads()
    options.log_severity_level = 4  # Fatal errors alone: the others are raised too.
    try:
        return runtime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise _unusable(path, error) from error


def _threads() -> int:
    """The threads that torch would use. ONNX Runtime ignores OMP_NUM_THREADS and affinity."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdecimal():
        return int(given)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(allowed or 1, psutil.cpu_count(logical=False) or allowed or 1)


def _unusable(path: Path, error: Exception) -> UnusableGraph:
    unusable = UnusableGraph(
        f"ONNX Runtime cannot run {path} ({brief(error)}). Export the checkpoint again with "
        "`pairtune export`, or use the checkpoint itself."
    )
    unusable.reason = brief(error)
    return unusable


def pad(tokens: Tokens, sequences: np.ndarray, tokenizer: Any) -> dict[str, np.ndarray]:
    """These sequences as a padded batch: each input that a model may have, in int64."""
    lengths = tokens.lengths.ravel()[sequences, None]
    positions = np.arange(lengths.max())[None]
    if tokenizer.padding_side == "left":
        positions = positions - (lengths.max() - lengths)
    real = (positions >= 0) & (positions < lengths)
    source = np.where(real, tokens.offsets[sequences, None] + positions, 0)
    padded = {
        "input_ids": np.where(real, tokens.ids[source], tokenizer.pad_token_id or 0),
        "attention_mask": real,
        "token_type_ids": np.where(real, tokens.segments[source], 0),
    }
    return {name: values.astype(np.int64) for name, values in padded.items()}
