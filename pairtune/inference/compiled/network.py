"""`CompiledNetwork`: when scoring goes to ONNX Runtime, and in what batches."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from pairtune.data.batches import exact_shape, pack, tokens_of
from pairtune.data.tokens.sequences import Tokens
from pairtune.models.network import Inputs, Network
from pairtune.models.packed.bert import Bert
from pairtune.utils.console import Progress
from pairtune.utils.errors import brief
from pairtune.utils.log import logger

Encoder = Callable[[np.ndarray, np.ndarray], np.ndarray]

_BATCH_NUMBERS = 128 * 768
"""Tokens times width in a batch: few enough to stay in one core's cache."""
_SEQUENCES_FOR_A_THREAD = 4
"""From so many on, each thread takes batches of its own. Below, they share each operation."""
_MOST_ERROR = {"fp32": 1e-3, "int8": 0.2}
"""Against torch, relative to the features' size. In int8, the two round some values apart."""


class CompiledNetwork:
    """Scores as a packed network does, and faster. It compiles at its first use."""

    def __init__(self, network: Any, is_int8: bool) -> None:
        self._network, self._precision = network, "int8" if is_int8 else "fp32"
        self._encoders: dict[int, Encoder] = {}
        """By their number of threads."""
        self._lock = threading.Lock()
        self.has_failed = False

    @staticmethod
    def suits(network: Network) -> bool:
        """Whether it is a cross-encoder that we can compile, on a CPU and not in 16 bits."""
        return (
            isinstance(network, Bert)
            and network.last.weight.is_cpu
            and network.dtype == torch.float32
            and not (network.per_token or network.pools_mean)
            and all(map(find_spec, ("onnx", "onnxruntime")))
        )

    def takes(self, tokens: Tokens, sequences: np.ndarray) -> bool:
        """Get ready for these sequences. False if that fails, and torch must score them."""
        threads = _threads_in_a_batch(len(sequences))
        with self._lock:
            if threads not in self._encoders and not self.has_failed:
                try:
                    self._encoders[threads] = self._compile(threads, tokens, sequences[:1])
                except Exception as error:  # ONNX Runtime's errors share no base class.
                    self.has_failed = True
                    logger.info(f"Going on without ONNX Runtime: {brief(error)}")
                    if self._precision == "fp32":
                        self._network.freeze()
        return not self.has_failed

    def encode(
        self, tokens: Tokens, sequences: np.ndarray, most_rows: int, progress: Progress
    ) -> np.ndarray:
        """As `Network.encode`, for sequences that it `takes`."""
        threads, last = _threads_in_a_batch(len(sequences)), self._network.last
        encoder, lengths = self._encoders[threads], tokens.lengths.ravel()[sequences]
        batches = list(_of_one_length(lengths, _BATCH_NUMBERS // self._network.width, most_rows))
        weight, bias = last.weight.detach().numpy(), last.bias.detach().numpy()
        result = np.empty((len(sequences), weight.shape[1 if last.skipped else 0]), np.float32)

        def run(batch: np.ndarray) -> int:
            found = _features(encoder, tokens, sequences[batch])
            result[batch] = found if last.skipped else np.einsum("sw,ow->so", found, weight) + bias
            return len(batch)

        pool = ThreadPoolExecutor(max(1, torch.get_num_threads() // threads))
        try:
            in_turn = map if threads == torch.get_num_threads() else pool.map
            for done in in_turn(run, batches):
                progress.advance(done)
        finally:
            pool.shutdown(cancel_futures=True)
        return result

    def _compile(self, threads: int, tokens: Tokens, trial: np.ndarray) -> Encoder:
        """An encoder that has agreed with torch on the trial sequence."""
        from pairtune.inference.compiled.encoder import CompiledEncoder

        network, encoder = self._network, CompiledEncoder(self._network, threads)
        batch = pack(tokens, trial, exact_shape(tokens.lengths.ravel()[trial]))
        inputs = Inputs.view(torch.from_numpy(batch.values), batch.shape)
        wanted = network.head(network.states(inputs, keep=inputs.offsets[:1])).numpy()
        error = np.linalg.norm(_features(encoder, tokens, trial) - wanted)
        if not error <= _MOST_ERROR[self._precision] * np.linalg.norm(wanted):
            raise ArithmeticError("its outputs differ from torch's")
        return encoder


def _threads_in_a_batch(sequences: int) -> int:
    threads = torch.get_num_threads()
    return threads if sequences < threads * _SEQUENCES_FOR_A_THREAD else 1


def _of_one_length(lengths: np.ndarray, most_tokens: int, most_rows: int) -> Iterator[np.ndarray]:
    """Batches whose sequences are equally long, from the longest."""
    order = np.argsort(-lengths, kind="stable")
    for alike in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        size = max(1, min(most_rows, most_tokens // int(lengths[alike[0]])))
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _features(encoder: Encoder, tokens: Tokens, sequences: np.ndarray) -> np.ndarray:
    places = tokens_of(tokens, sequences).reshape(len(sequences), -1)
    return encoder(tokens.ids[places], tokens.segments[places])
