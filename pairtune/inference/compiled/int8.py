"""Linear layers in 8 bits as ONNX operations, for a compiled network and for an export."""

import numpy as np

from pairtune.inference.compiled.graph import Graph
from pairtune.models.int8 import ZERO, Int8Weights

_STEP = 1 / 127


def int8_linear(
    graph: Graph, layer: Int8Weights, x: str, bias: np.ndarray | None = None, parts: int = 1
) -> list[str]:
    """Write the layer. Returns its outputs, cut into equal parts."""
    op, zero = graph.op, np.uint8(ZERO)
    weights = np.split(layer.integers.numpy(), parts)
    scales = np.split(layer.scales.numpy(), parts)
    biases = [None] * parts if bias is None else np.split(bias, parts)

    def product(small: str, step: float, part: int, added: np.ndarray | None) -> str:
        """`small` is in bytes, each of which counts for `step`."""
        inputs = small, weights[part].T, step, scales[part], zero, None, added
        return op("com.microsoft.MatMulIntegerToFloat", *inputs)

    x = op("Mul", x, layer.gains.numpy())
    if layer.is_fixed:
        small = op("QuantizeLinear", x, 1.0, zero)
        return [product(small, 1.0, part, biases[part]) for part in range(parts)]
    peaks = op("Max", op("ReduceMax", op("Abs", x), [-1]), 1e-20)
    small = op("QuantizeLinear", op("Div", x, peaks), _STEP, zero)
    outputs = [op("Mul", product(small, _STEP, part, None), peaks) for part in range(parts)]
    return (
        outputs
        if bias is None
        else [op("Add", *each) for each in zip(outputs, biases, strict=True)]
    )
