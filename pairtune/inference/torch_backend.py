"""The torch back end: a network run over any number of rows, within the device's memory."""

from collections import deque
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pairtune.config import Scoring
from pairtune.data.batches import exact_shape, pack, plan_scoring, round_length, sequences_of
from pairtune.data.tokens.sequences import Tokens
from pairtune.inference.quantization import quantize
from pairtune.models.devices import choose_hardware, compiles_each_shape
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


class TorchBackend:
    """Training scores through this as `evaluate` does, so both see the very same batches."""

    def __init__(
        self, network: Network, device: torch.device, outputs: int, batch_size: int | None = None
    ) -> None:
        self.network, self.device, self._outputs = network, device, outputs
        self._most_tokens = _BATCH_NUMBERS[device.type] // network.width
        if network.describe()["model"] == "stock":
            self._most_tokens //= 2  # It keeps more of its intermediate results.
        self._most_rows = batch_size or self._most_tokens
        self._vectors: dict[bytes, np.ndarray] = {}
        self.make_room: Callable[[], bool] = lambda: False
        """Called when memory runs out; it says whether it freed any."""

    @staticmethod
    def open(model: Model, options: Scoring) -> "TorchBackend":
        """The model on the device and in the precision that the options ask for."""
        hardware = choose_hardware(options)
        network = model.network(hardware)
        if hardware.precision == "int8":
            quantize(network, model, hardware)
        else:
            network.freeze()
        outputs = model.spec.as_task.outputs
        return TorchBackend(network, hardware.device, outputs, options.batch_size)

    def forget(self) -> None:
        """Drop a bi-encoder's remembered vectors, once its weights have changed."""
        self._vectors.clear()

    def outputs(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """float32 (rows, outputs), for all rows unless some are picked.

        A network that labels tokens gives (tokens, outputs), with the rows laid end to end.
        """
        return self._run(tokens, rows, self._outputs)

    def features(self, tokens: Tokens, rows: np.ndarray | None = None) -> np.ndarray:
        """As `outputs`, but the input of the head's last linear layer."""
        with self.network.headless():
            return self._run(tokens, rows, self.network.last.weight.shape[1])

    @torch.no_grad()
    def vectors(self, tokens: Tokens) -> np.ndarray:
        """A bi-encoder's (texts, width)."""
        with Progress("Encoding", len(tokens), unit="text") as progress:
            return self._encode(tokens, np.arange(len(tokens)), progress)

    @torch.no_grad()
    def _run(self, tokens: Tokens, rows: np.ndarray | None, width: int) -> np.ndarray:
        if self.network.training:  # Walking its modules would slow a single pair.
            self.network.eval()
        rows = np.arange(len(tokens)) if rows is None else rows
        count = tokens.lengths[rows].sum() if self.network.per_token else len(rows)
        result, filled = np.empty((count, width), np.float32), 0
        score = self._together if self.network.pair_head is None else self._compare
        with (
            Progress("Scoring", len(rows) * tokens.per_row, unit="text") as progress,
            keep_freed_memory(self.device.type == "cpu"),
        ):
            for start in range(0, len(rows), BLOCK_ROWS):
                block = score(tokens, rows[start : start + BLOCK_ROWS], progress)
                result[filled : filled + len(block)] = block
                filled += len(block)
        return result

    def _together(self, tokens: Tokens, rows: np.ndarray, progress: Progress) -> np.ndarray:
        """A cross-encoder's outputs: the mean over a row's orders, if it has two."""
        found = self._encode(tokens, sequences_of(tokens, rows), progress)
        return found.reshape(-1, tokens.per_row, found.shape[1]).mean(axis=1)

    def _compare(self, tokens: Tokens, rows: np.ndarray, progress: Progress) -> np.ndarray:
        """A bi-encoder's outputs. Each distinct text is encoded once."""
        if len(self._vectors) * self.network.width * 4 > _KEPT_VECTOR_BYTES:
            self.forget()
        sequences = np.concatenate([2 * rows, 2 * rows + 1])
        spans = zip(tokens.offsets[sequences], tokens.offsets[sequences + 1], strict=True)
        keys = [tokens.ids[start:end].tobytes() for start, end in spans]
        new = {key: s for key, s in zip(keys, sequences, strict=True) if key not in self._vectors}
        progress.advance(len(keys) - len(new))
        if new:
            encoded = self._encode(tokens, np.array(list(new.values())), progress)
            self._vectors.update(zip(new, encoded, strict=True))
        vectors = torch.from_numpy(np.stack([self._vectors[key] for key in keys]))
        parts = (side.split(1024) for side in vectors.chunk(2))
        scored = [
            self.network.compare(u.to(self.device), v.to(self.device))
            for u, v in zip(*parts, strict=True)
        ]
        return torch.cat(scored).cpu().numpy()

    def _encode(self, tokens: Tokens, sequences: np.ndarray, progress: Progress) -> np.ndarray:
        room = lengths = tokens.lengths.ravel()[sequences]
        if compiles_each_shape(self.device):
            room = np.array([round_length(length, tokens.longest) for length in lengths.tolist()])
        waiting = deque(plan_scoring(room, self._most_tokens, self._most_rows))
        done, encoded = [], []
        while waiting:
            picked = waiting.popleft()
            fits = len(picked) == 1 or len(picked) * room[picked[0]] <= self._most_tokens
            if (
                fits
                and (found := self._try(tokens, sequences[picked], lengths[picked])) is not None
            ):
                done.append(picked.repeat(lengths[picked]) if self.network.per_token else picked)
                encoded.append(found)
                progress.advance(len(picked))
            else:
                waiting.extendleft(np.array_split(picked, 2))
        return torch.cat(encoded).cpu().numpy()[np.argsort(np.concatenate(done), kind="stable")]

    def _try(self, tokens: Tokens, sequences: np.ndarray, lengths: np.ndarray) -> Tensor | None:
        shape = exact_shape(lengths)
        if compiles_each_shape(self.device):
            shape = self.network.graph_shape(lengths, tokens.longest)
        elif self.device.type == "cpu":  # oneDNN compiles a kernel for each number of tokens.
            step = 64 if shape.tokens > 512 else 8
            shape = shape._replace(tokens=shape.tokens + -shape.tokens % step)
        batch = pack(tokens, sequences, shape)
        try:
            inputs = Inputs.view(to_device(batch.values, self.device), batch.shape)
            encoded = self.network.encode(inputs)
            return encoded[: lengths.sum()] if self.network.per_token else encoded
        except RuntimeError as error:
            if not out_of_memory(error):
                raise
        if self.make_room():
            return self._try(tokens, sequences, lengths)
        if len(sequences) == 1:
            raise no_room(batch.shape.longest)
        self._most_tokens = batch.shape.longest * -(-len(sequences) // 2)
        logger.info(
            f"Out of memory in scoring: going on with {self._most_tokens:,} tokens at a time."
        )
        return None
