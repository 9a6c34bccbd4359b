"""`Graph`: an ONNX graph that is written an operation at a time."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from pairtune.inference.onnx_backend import import_runtime

_OPSETS = {"": 18, "com.microsoft": 1}
_LARGE_BYTES = 4096


class Graph:
    """Collects operations. A value is the name of an input or a result, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self._inputs: list[Any] = []
        self.constants: dict[str, np.ndarray] = {}

    def input(self, name: str, dtype: type, shape: list[int | str]) -> str:
        """Declare an input. A size that varies has a name in place of a number."""
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Add an operation, such as "MatMul" or "com.microsoft.Gelu". None skips an input."""
        domain, _, name = kind.rpartition(".")
        result = f"{name}{len(self.nodes)}"
        names = [self._name(each) for each in inputs]
        self.nodes.append(helper.make_node(name, names, [result], domain=domain, **attributes))
        return result

    def rename(self, value: str, name: str) -> None:
        """Give a result the name under which another graph's nodes read it."""
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def _name(self, value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        name, array = f"constant{len(self.constants)}", np.asarray(value, order="C")
        self.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def session(self, output: str, threads: int) -> Any:
        """ONNX Runtime's session for this float32 output."""
        # Large constants are handed over directly: protobuf would copy them, and ends at 2 GB.
        large = {k: v for k, v in self.constants.items() if v.nbytes > _LARGE_BYTES}
        constants = [
            _placeholder(name, array) if name in large else numpy_helper.from_array(array, name)
            for name, array in self.constants.items()
        ]
        outputs = [helper.make_tensor_value_info(output, TensorProto.FLOAT, None)]
        graph = helper.make_graph(self.nodes, "pairtune", self._inputs, outputs, constants)
        opsets = [helper.make_opsetid(*each) for each in _OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9)

        onnxruntime = import_runtime("A compiled model")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = False  # It would keep a plan for every shape.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), values)
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def _placeholder(name: str, array: np.ndarray) -> Any:
    """A constant's name, type and shape, without its data."""
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=kind)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="given")
    return tensor
