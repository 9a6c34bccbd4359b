"""An ONNX export in 8 bits, by ONNX Runtime's own tools, which work on any model's graph.

`--precision int8` is apart from this: it quantizes a packed network, in `models/packed/int8.py`.
"""

from pathlib import Path

from pairtune.exporting.check import Trial, relative_error, try_export
from pairtune.exporting.graphs import quiet_exporters
from pairtune.inference.onnx_backend import MODEL
from pairtune.utils.errors import PairtuneError, require
from pairtune.utils.log import logger

_INT8_CLOSE, _INT8_FAULTY = 0.05, 0.25
"""Above the first relative error, finer kernels are tried. Above the second, it is refused."""


def write_int8(source: Path, target: Path, before: Trial) -> Trial:
    """Write the int8 graph with the quickest kernels that stay close to the checkpoint."""
    quantize(source / MODEL, target / MODEL, careful=False)
    after = try_export(target, before.pairs)
    if relative_error(before, after) <= _INT8_CLOSE:
        return after
    logger.info("The quickest int8 kernels stray from this model, so finer ones are tried.")
    quantize(source / MODEL, target / MODEL, careful=True)
    after = try_export(target, before.pairs)
    error = relative_error(before, after)
    if error <= _INT8_FAULTY:
        return after
    raise PairtuneError(
        f"The int8 export is faulty: its outputs are off by {error:.0%} of their spread. "
        "Nothing was written. Export without --int8."
    )


def quantize(source: Path, target: Path, careful: bool) -> None:
    """Write 8-bit weights.

    The quickest kernels give a batch's activations one scale, which a few huge values ruin. Those
    enter the layers that narrow (DeBERTa-v3 then changes one answer in six), so these get a scale
    for each block of 128 values. With `careful`, every layer does.
    """
    onnx = require("onnx", "export", "--int8")
    tools = require("onnxruntime.quantization", "export", "--int8")
    blocks = require("onnxruntime.quantization.matmul_nbits_quantizer", "export", "--int8")
    graph = onnx.load(str(source), load_external_data=False).graph
    narrowing = {w.name for w in graph.initializer if len(w.dims) == 2 and w.dims[0] > w.dims[1]}
    # Of the tables only the words' is large, and the positions' holds outliers.
    words = max(graph.initializer, key=lambda w: max(w.dims, default=0)).name
    spared = [
        node.name
        for node in graph.node
        if (node.op_type == "MatMul" and (careful or node.input[1] in narrowing))
        or (node.op_type == "Gather" and node.input[0] != words)
    ]
    large = any(w.data_location == onnx.TensorProto.EXTERNAL for w in graph.initializer)
    del graph
    halfway = source.with_name("halfway.onnx")
    with quiet_exporters():
        tools.quantize_dynamic(
            source,
            halfway,
            op_types_to_quantize=["MatMul", "Gather"],
            nodes_to_exclude=spared,
            per_channel=True,
            reduce_range=True,  # On CPUs without VNNI, sums over the full range overflow.
            use_external_data_format=large,
        )
        config = blocks.DefaultWeightOnlyQuantConfig(
            block_size=128, is_symmetric=True, accuracy_level=4, bits=8
        )
        quantizer = blocks.MatMulNBitsQuantizer(onnx.load(str(halfway)), algo_config=config)
        quantizer.process()
        quantizer.model.save_model_to_file(str(target))
