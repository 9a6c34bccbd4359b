"""An ONNX export in 8 bits: any model's graph, rewritten with the weights of `models/int8.py`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from pairtune.exporting.check import TrialRun, relative_error, try_export
from pairtune.inference.compiled.graph import Graph
from pairtune.inference.compiled.int8 import int8_linear
from pairtune.inference.onnx_backend import MODEL, open_session, pad
from pairtune.inference.quantization import trial_tokens
from pairtune.models.int8 import Int8Weights, is_close, round_rows
from pairtune.models.model import Model
from pairtune.utils.errors import PairtuneError

_FAULTY = 0.25
"""The relative error above which an export is refused."""
_LARGEST_WEIGHT = 63
"""The graph may run on a CPU without VNNI, where sums over 8-bit weights overflow."""


def write_int8(source: Path, target: Path, before: TrialRun) -> TrialRun:
    """Write the graph of the folder `source` in 8 bits, unless it strays from the checkpoint."""
    quantize(source, target)
    after = try_export(target, before.pairs)
    error = relative_error(before, after)
    if error <= _FAULTY:
        return after
    raise PairtuneError(
        f"The int8 export is faulty: its outputs are off by {error:.0%} of their spread. "
        "Nothing was written. Export without --int8."
    )


def quantize(source: Path, target: Path) -> None:
    """Rewrite the linear layers and the table of words.

    The head, and a layer that 8-bit inputs would harm, are stored in bytes but run in floats.
    """
    seen = _inputs_of_layers(source)
    model = onnx.load(str(source / MODEL))
    old, new = model.graph, Graph()
    matrices = _matrices(old)
    # Of the tables only the words' is large, and the positions' holds outliers.
    words = max(matrices, key=lambda name: matrices[name].dims[0])

    layers = {}
    for name, trial in seen.items():
        weight = _values(matrices[name]).T
        # A fixed scale would be a little faster, but adds about half to the error.
        layer = Int8Weights(weight, trial, fixed=False, largest=_LARGEST_WEIGHT)
        if is_close(_simulate(layer, trial), trial @ weight.T):
            layers[name] = layer
        else:
            new.rename(new.op("Transpose", _stored_in_bytes(new, weight)), name)
    for name in {node.input[1] for node in old.node if node.op_type == "Gemm"} & matrices.keys():
        new.rename(_stored_in_bytes(new, _values(matrices[name])), name)

    for node in old.node:
        if node.op_type == "MatMul" and node.input[1] in layers:
            (result,) = int8_linear(new, layers[node.input[1]], node.input[0])
            new.rename(result, node.output[0])
        elif node.op_type == "Gather" and node.input[0] == words:
            table = _values(matrices[words])
            new.rename(_stored_in_bytes(new, table, rows=node.input[1]), node.output[0])
        else:
            new.nodes.append(node)
    onnx.save(_with_nodes(model, new), str(target / MODEL))


def _inputs_of_layers(folder: Path) -> dict[str, Tensor]:
    """For each linear layer's weights, its inputs on the trial pairs: (tokens, width)."""
    model = onnx.load(str(folder / MODEL), load_external_data=False)
    graph, matrices = model.graph, _matrices(model.graph)
    layers = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices]
    names = list(dict.fromkeys(node.input[0] for node in layers))
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    onnx.save(model, str(folder / "trial.onnx"))
    session, opened = open_session(folder / "trial.onnx"), Model(folder)

    tokens, found = trial_tokens(opened), defaultdict(list)
    for sequence in range(tokens.lengths.size):  # One at a time, so that none is padded.
        batch = pad(tokens, np.array([sequence]), opened.scoring_tokenizer)
        fed = {each.name: batch[each.name] for each in session.get_inputs()}
        for name, values in zip(names, session.run(names, fed), strict=True):
            found[name].append(torch.from_numpy(values).flatten(0, -2))
    seen: dict[str, list[Tensor]] = defaultdict(list)
    for node in layers:  # Some models use one layer in several places.
        seen[node.input[1]] += found[node.input[0]]
    return {name: torch.cat(inputs) for name, inputs in seen.items()}


def _simulate(layer: Int8Weights, x: Tensor) -> Tensor:
    """The layer's outputs without its bias, worked out in floats."""
    integers, steps = round_rows(x * layer.gains, 127)
    return (integers * steps[:, None]) @ (layer.integers * layer.scales[:, None]).T


def _matrices(graph: Any) -> dict[str, Any]:
    floats = (each for each in graph.initializer if each.data_type == onnx.TensorProto.FLOAT)
    return {each.name: each for each in floats if len(each.dims) == 2}


def _values(initializer: Any) -> Tensor:
    return torch.tensor(numpy_helper.to_array(initializer))


def _stored_in_bytes(graph: Graph, matrix: Tensor, rows: str | None = None) -> str:
    """The matrix, or these rows of it, in floats that the file holds as 8 bits."""
    integers, scales = round_rows(matrix, 127)
    parts: list[Any] = [integers.numpy(), scales.numpy()[:, None]]
    if rows is not None:
        parts = [graph.op("Gather", part, rows) for part in parts]
    return graph.op("Mul", graph.op("Cast", parts[0], to=onnx.TensorProto.FLOAT), parts[1])


def _with_nodes(model: Any, new: Graph) -> Any:
    """The model with these nodes, and only those of its weights that they still read."""
    old = model.graph
    read = {name for node in new.nodes for name in node.input}
    read -= {name for node in new.nodes for name in node.output}
    weights = [each for each in old.initializer if each.name in read]
    weights += [numpy_helper.from_array(array, name) for name, array in new.constants.items()]
    graph = helper.make_graph(new.nodes, old.name, old.input, old.output, weights)
    opsets = [*model.opset_import, helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=model.ir_version, functions=model.functions
    )
