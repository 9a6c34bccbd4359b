"""The torch back end: a network run over any number of rows, within the device's memory."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from pairtune.config import Scoring
from pairtune.data.batches import exact_shape, pack, plan_scoring, round_length, sequences_of
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.compiled.network import CompiledNetwork
from pairtune.inference.quantization import quantize
from pairtune.models.devices import choose_hardware, compiles_each_shape, current_device
from pairtune.models.lost_gpu import reporting_lost_gpu
from pairtune.models.model import Model
from pairtune.models.network import Inputs, Network, to_device
from pairtune.models.out_of_memory import no_room, out_of_memory
from pairtune.utils.console import Progress
from pairtune.utils.log import logger
from pairtune.utils.memory import keep_freed_memory

# Tokens times width in a batch: enough to keep a GPU busy, and to stay in a CPU's cache.
_BATCH_NUMBERS = {"cuda": 8192 * 768, "mps": 4096 * 768, "cpu": 1024 * 768}
BLOCK_ROWS = 16384
_KEPT_VECTOR_BYTES = 2**30
_TOKENS_TO_COMPILE_FOR_ONCE = 50_000


class TorchBackend:
    """Runs a network over tokenized rows, from any thread.

    Training scores through this as `evaluate` does, so the two differ by rounding at most.
    """

    def __init__(
        self, network: Network, device: torch.device, outputs: int, batch_size: int | None = None
    ) -> None:
        self.network, self.device, self._outputs = network, device, outputs
        self._most_tokens = _BATCH_NUMBERS[device.type] // network.width
        if not network.packed:
            self._most_tokens //= 2  # It keeps more of its intermediate results.
        self._most_rows = batch_size or self._most_tokens
        self._vectors: dict[bytes, np.ndarray] = {}
        self.make_room: Callable[[], bool] = lambda: False
        """Called when memory runs out; it says whether it freed any."""
        self.compiled: CompiledNetwork | None = None
        """The same network in ONNX Runtime, which is offered the work first."""
        self.may_compile = False
        """Whether a network in training may be compiled, for one large piece of scoring."""

    @staticmethod
    def open(model: Model, options: Scoring) -> "TorchBackend":
        """The model on the device and in the precision that the options ask for."""
        hardware = choose_hardware(options)
        network = model.network(hardware)
        compiles = options.kernels and CompiledNetwork.suits(network)
        if hardware.precision == "int8":
            quantize(network, model, hardware)
        elif not compiles:
            network.freeze()
        outputs = model.spec.as_task.outputs
        backend = TorchBackend(network, hardware.device, outputs, options.batch_size)
        if compiles:
            backend.compiled = CompiledNetwork(network, is_int8=hardware.precision == "int8")
        return backend

    @contextmanager
    def with_weights_at_rest(self, token_count: int) -> Iterator[None]:
        """Meanwhile, a network in training is ready to score so many tokens quickly."""
        self.forget()
        if self.may_compile and token_count >= _TOKENS_TO_COMPILE_FOR_ONCE:
            self.compiled = CompiledNetwork(self.network, is_int8=False)
        else:
            self.network.freeze()
        try:
            yield
        finally:
            if self.compiled and self.compiled.has_failed:
                self.may_compile = False
            self.compiled = None
            self.network.thaw()

    def forget(self) -> None:
        """Drop a bi-encoder's remembered vectors, once its weights have changed."""
        self._vectors = {}  # Another thread may still be reading the old ones.

    def outputs(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """The outputs, float32 (rows, outputs), of all rows unless some are picked.

        A network that labels tokens gives (tokens, outputs), with the rows laid end to end.
        """
        return self._run(tokens, rows, self._outputs)

    def features(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """As `outputs`, but the input of the head's last linear layer."""
        with self.network.headless():
            return self._run(tokens, rows, self.network.last.weight.shape[1])

    @torch.no_grad()
    def vectors(self, tokens: Tokens) -> np.ndarray:
        """A bi-encoder's vectors, (texts, width)."""
        with (
            reporting_lost_gpu(self.device),
            Progress("Encoding", len(tokens), unit="text") as progress,
            current_device(self.device),
        ):
            return self._encode(tokens, np.arange(len(tokens)), progress)

    @torch.no_grad()
    def _run(self, tokens: Tokens, rows: np.ndarray | None, width: int) -> np.ndarray:
        """`width` numbers for each row or token, worked out in blocks of rows to bound memory."""
        if self.network.training:  # Walking its modules would slow a single pair.
            self.network.eval()
        rows = np.arange(len(tokens)) if rows is None else rows
        count = tokens.lengths[rows].sum() if self.network.per_token else len(rows)
        result, filled = np.empty((count, width), np.float32), 0
        score = self._cross_outputs if self.network.pair_head is None else self._bi_outputs
        with (
            reporting_lost_gpu(self.device),
            Progress("Scoring", len(rows) * tokens.per_row, unit="text") as progress,
            keep_freed_memory(self.device.type == "cpu"),
            current_device(self.device),
        ):
            for start in range(0, len(rows), BLOCK_ROWS):
                block = score(tokens, rows[start : start + BLOCK_ROWS], progress)
                result[filled : filled + len(block)] = block
                filled += len(block)
        return result

    def _cross_outputs(self, tokens: Tokens, rows: np.ndarray, progress: Progress) -> np.ndarray:
        """A cross-encoder's outputs: the mean over a row's orders, if it has two."""
        found = self._encode(tokens, sequences_of(tokens, rows), progress)
        return found.reshape(-1, tokens.per_row, found.shape[1]).mean(axis=1)

    def _bi_outputs(self, tokens: Tokens, rows: np.ndarray, progress: Progress) -> np.ndarray:
        """A bi-encoder's outputs. Each distinct text is encoded once."""
        if len(self._vectors) * self.network.width * 4 > _KEPT_VECTOR_BYTES:
            self.forget()
        known, sequences = self._vectors, np.concatenate([2 * rows, 2 * rows + 1])
        spans = zip(tokens.offsets[sequences], tokens.offsets[sequences + 1], strict=True)
        keys = [tokens.ids[start:end].tobytes() for start, end in spans]
        sequence_of = dict(zip(keys, sequences, strict=True))
        new = {key: number for key, number in sequence_of.items() if key not in known}
        progress.advance(len(keys) - len(new))
        if new:
            encoded = self._encode(tokens, np.array(list(new.values())), progress)
            known.update(zip(new, encoded, strict=True))
        vectors = torch.from_numpy(np.stack([known[key] for key in keys]))
        parts = (side.split(1024) for side in vectors.chunk(2))
        scored = [
            self.network.compare(u.to(self.device), v.to(self.device))
            for u, v in zip(*parts, strict=True)
        ]
        return torch.cat(scored).cpu().numpy()

    def _encode(self, tokens: Tokens, sequences: np.ndarray, progress: Progress) -> np.ndarray:
        """`Network.encode` of these sequences, in their order, run in batches of similar length."""
        if self.compiled and self.compiled.takes(tokens, sequences):
            return self.compiled.encode(tokens, sequences, self._most_rows, progress)
        lengths = padded = tokens.lengths.ravel()[sequences]
        if compiles_each_shape(self.device):
            padded = np.array([round_length(length, tokens.longest) for length in lengths.tolist()])
        waiting = deque(plan_scoring(padded, self._most_tokens, self._most_rows))
        order, encoded = [], []
        while waiting:
            picked = waiting.popleft()
            found = None
            # The limit may have fallen since the batches were planned.
            if len(picked) == 1 or len(picked) * padded[picked[0]] <= self._most_tokens:
                found = self._encode_if_room(tokens, sequences[picked], lengths[picked])
            if found is None:
                waiting.extendleft(np.array_split(picked, 2))
                continue
            order.append(picked.repeat(lengths[picked]) if self.network.per_token else picked)
            encoded.append(found)
            progress.advance(len(picked))
        return torch.cat(encoded).cpu().numpy()[np.argsort(np.concatenate(order), kind="stable")]

    def _encode_if_room(
        self, tokens: Tokens, sequences: np.ndarray, lengths: np.ndarray
    ) -> Tensor | None:
        """Encode one batch. If memory runs out, lower the limit on batches and return None."""
        shape = exact_shape(lengths)
        if compiles_each_shape(self.device):
            shape = self.network.graph_shape(lengths, tokens.longest)
        elif self.device.type == "cpu":  # oneDNN compiles a kernel for each number of tokens.
            step = 64 if shape.tokens > 512 else 8
            shape = shape._replace(tokens=math.ceil(shape.tokens / step) * step)
        batch = pack(tokens, sequences, shape)
        try:
            inputs = Inputs.view(to_device(batch.values, self.device), batch.shape)
            encoded = self.network.with_fallbacks(partial(self.network.encode, inputs))
            return encoded[: lengths.sum()] if self.network.per_token else encoded
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
        if self.make_room():
            return self._encode_if_room(tokens, sequences, lengths)
        if len(sequences) == 1:
            raise no_room(batch.shape.longest)
        self._most_tokens = batch.shape.longest * math.ceil(len(sequences) / 2)
        logger.info(
            f"Out of memory in scoring: going on with {self._most_tokens:,} tokens at a time."
        )
        return None
