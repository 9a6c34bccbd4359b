"""`CompiledEncoder`: a cross-encoder of the BERT or the DeBERTa family, as one graph.

A batch holds sequences of one length, so there is no padding and no mask. As in the packed
network, the last layer goes on with each sequence's first token alone.
"""

from typing import Any

import numpy as np
import torch

from pairtune.inference.compiled.graph import Graph
from pairtune.inference.compiled.int8 import int8_linear
from pairtune.models.packed.bert import Bert
from pairtune.models.packed.deberta import Deberta
from pairtune.models.packed.int8 import Int8

_ACTIVATIONS = {
    torch.tanh: "Tanh",
    torch.relu: "Relu",
    torch.nn.functional.gelu: "com.microsoft.Gelu",
}


class CompiledEncoder:
    """Computes what a frozen network does. A layer that is in int8 there is so here."""

    def __init__(self, network: Bert, threads: int) -> None:
        self._embeddings: Any = network.embeddings
        self._distances = None
        if isinstance(network, Deberta):
            self._distances = network.distances.rows.numpy(), network.distances.reach
        writer = _Writer(network)
        self._session = writer.graph.session(writer.features(), threads)

    def __call__(self, ids: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """From (sequences, length), the input of the last linear layer: (sequences, width)."""
        inputs = {"embedded": self._embed(ids, segments)}
        if self._distances:
            rows, reach = self._distances
            rows = rows[np.arange(-ids.shape[1], ids.shape[1] + 1).clip(-reach, reach) + reach]
            inputs |= {"query_rows": rows[:-1], "key_rows": rows[:0:-1].copy()}
        return self._session.run(None, inputs)[0]

    def _embed(self, ids: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """The sum of the embeddings. It is taken here, so that the graph needs no copy of them."""
        tables = self._embeddings
        x = _array(tables.words)[ids]
        if tables.segments is not None:
            x += _array(tables.segments)[segments if len(tables.segments) > 1 else 0]
        if tables.pad_position is not None:
            real = ids != tables.pad
            x += _array(tables.positions)[real.cumsum(1) * real + tables.pad]
        elif tables.positions is not None:
            x += _array(tables.positions)[: ids.shape[1]]
        return x


class _Writer:
    """Writes a network's operations into a graph. States are (sequences, length, width)."""

    def __init__(self, network: Any) -> None:
        self.graph, self.network = Graph(), network
        self.op = self.graph.op
        self.heads, self.width = network.heads, network.width
        self.head_size = self.width // self.heads

    def features(self) -> str:
        """Write all of the network but its last linear layer."""
        network, embeddings = self.network, self.network.embeddings
        shape = ["sequences", "length", embeddings.words.shape[1]]
        x = self._norm(embeddings.norm, self.graph.input("embedded", np.float32, shape))
        if embeddings.project is not None:
            x = self._linear(embeddings.project, x)
        tables: list[Any] = [None] * len(network.layers)
        if isinstance(network, Deberta):
            tables = network.tables or network.project_distances()
            self.graph.input("query_rows", np.int64, ["distances"])
            self.graph.input("key_rows", np.int64, ["distances"])
        for layer, table in zip(network.layers, tables, strict=True):
            x = self._layer(layer, x, table, is_last=layer is network.layers[-1])
        x = self.op("Reshape", x, [-1, self.width])
        if network.head.dense is not None:
            x = self.op(_ACTIVATIONS[network.head.activation], self._linear(network.head.dense, x))
        return x

    def _layer(self, layer: Any, x: str, table: Any, is_last: bool) -> str:
        if is_last and table is None:
            attended = self._attend_first(layer.qkv, x)
        else:
            attended = self._attend(layer.qkv, x, table)
            attended = self._first(attended) if is_last else attended
        x = self._first(x) if is_last else x
        x = self._norm(layer.mix_norm, self.op("Add", x, self._linear(layer.mix, attended)))
        wide = self.op("com.microsoft.Gelu", self._linear(layer.up, x))
        return self._norm(layer.down_norm, self.op("Add", x, self._linear(layer.down, wide)))

    def _first(self, x: str) -> str:
        """(sequences, 1, width)."""
        return self.op("Gather", x, [0], axis=1)

    def _norm(self, norm: Any, x: str) -> str:
        # With a separate Add, this takes a fifth of SkipLayerNormalization's time.
        return self.op("LayerNormalization", x, *_weights(norm), epsilon=norm.eps)

    # Linear layers

    def _linear(self, layer: Any, x: str) -> str:
        return self._linear_in_parts(layer, x, 1)[0]

    def _linear_in_parts(self, layer: Any, x: str, parts: int) -> list[str]:
        """A layer's outputs, cut into equal parts."""
        weight, bias = _weights(layer)
        if isinstance(layer.kernel, Int8):
            return int8_linear(self.graph, layer.kernel.weights, x, bias, parts)
        cuts = zip(np.split(weight, parts), np.split(bias, parts), strict=True)
        return [self.op("Add", self.op("MatMul", x, rows.T), added) for rows, added in cuts]

    # Attention

    def _attend(self, qkv: Any, x: str, table: Any) -> str:
        """Self-attention. `table` has DeBERTa's Q and K for each distance."""
        q, k, v = self._linear_in_parts(qkv, x, 3)
        scale, by_distance = self.head_size**-0.5, None
        if table is not None:
            scale /= 3**0.5
            queries, keys = _array(table) * np.float32(scale)
            transposed = self._by_offset(k, queries, "query_rows")
            by_distance = self.op(
                "Add",
                self._by_offset(q, keys, "key_rows"),
                self.op("Transpose", transposed, perm=[0, 1, 3, 2]),
            )
        inputs = q, k, v, None, None, by_distance
        return self.op(
            "com.microsoft.MultiHeadAttention", *inputs, num_heads=self.heads, scale=scale
        )

    def _by_offset(self, x: str, table: np.ndarray, rows: str) -> str:
        """As deberta.py's function of this name, but (sequences, heads, length, length)."""
        op, length = self.op, self.op("Shape", x, start=1, end=2)
        x = op("Transpose", op("Reshape", x, [0, 0, self.heads, -1]), perm=[0, 2, 1, 3])
        scores = op("com.microsoft.FusedMatMul", x, op("Gather", table, rows, axis=1), transB=1)
        shifted = op("Slice", op("Reshape", scores, [0, 0, -1]), length, [2**62], [2])
        skewed = op("Reshape", shifted, op("Concat", [0, 0], length, [-1], axis=0))
        return op("Slice", skewed, [0], length, [3])

    def _attend_first(self, qkv: Any, x: str) -> str:
        """As `SortedAttention.of_first`: (sequences, 1, width)."""
        op, width, (weight, bias) = self.op, self.width, _weights(qkv)
        for_q, for_k, for_v = weight.reshape(3, self.heads, -1, width)
        q = op("Add", op("MatMul", self._first(x), for_q.reshape(width, -1).T), bias[:width])
        probes = op("MatMul", op("Reshape", q, [-1, self.heads, 1, self.head_size]), for_k)
        probes = op("Reshape", probes, [-1, self.heads, width])
        scores = op("com.microsoft.FusedMatMul", probes, x, transB=1, alpha=self.head_size**-0.5)
        pooled = op("Reshape", op("MatMul", op("Softmax", scores), x), [-1, self.heads, 1, width])
        attended = op("MatMul", pooled, for_v.transpose(0, 2, 1))
        return op("Add", op("Reshape", attended, [-1, 1, width]), bias[-width:])


def _array(tensor: Any) -> Any:
    return None if tensor is None else tensor.detach().numpy()


def _weights(layer: Any) -> tuple[Any, Any]:
    return _array(layer.weight), _array(layer.bias)
