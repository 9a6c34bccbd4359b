"""Compile the Triton kernels for a GPU that is not here, and print what each needs, as JSON.

    python compile_kernels.py CAPABILITY PRECISION

The launches are those that the fused layers and the optimizer really make. It runs in a process of
its own, because the tests' Triton is the interpreter.
"""

import json
import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

from pairtune.models.devices import Hardware
from pairtune.models.network import Weight
from pairtune.models.packed import fused, kernels
from pairtune.models.packed.encoder import Affine
from pairtune.training.optimizer import Optimizer

WIDTH = 1024  # A large model's. BERT-base's 768 takes blocks of the same size.


def launches_of_a_step(hardware):
    """(kernel, arguments) of each launch, with dropout and without. No kernel runs."""
    launches = []
    kernels.launch = lambda kernel, grid, **arguments: launches.append((kernel, arguments))

    def adopt(tensor):
        parameter = torch.nn.Parameter(tensor.detach().to(hardware.dtype))
        parameter.grad = torch.zeros_like(parameter)
        return parameter

    def linear(inputs, outputs):
        return Affine(adopt, torch.nn.Linear(inputs, outputs))

    layer = SimpleNamespace(
        heads=16,
        qkv=linear(WIDTH, 3 * WIDTH),
        mix=linear(WIDTH, WIDTH),
        up=linear(WIDTH, 4 * WIDTH),
        down=linear(4 * WIDTH, WIDTH),
        mix_norm=Affine(adopt, torch.nn.LayerNorm(WIDTH)),
        down_norm=Affine(adopt, torch.nn.LayerNorm(WIDTH)),
        rates=[0.0, 0.0, 0.1],
    )
    attention = SimpleNamespace(attend=lambda q, k, v, p: (q + k + v).flatten(1))
    x = torch.zeros(2, WIDTH, dtype=hardware.dtype, requires_grad=True)
    fused.FusedLayers()(layer, x, attention, None).sum().backward()
    for dtype in (hardware.dtype, torch.float32):  # A padded model's weights stay float32.
        weight = Weight(torch.nn.Parameter(torch.zeros(8, dtype=dtype)), ("weight",), 0)
        optimizer = Optimizer([weight], hardware, weight_decay=0.01, max_norm=1.0)
        optimizer.triton = True
        optimizer.step()
    return launches


def compile_launch(kernel, arguments, capability):
    signature, constants, aligned = {}, {}, {}
    for number, parameter in enumerate(kernel.params):
        value = arguments[parameter.name]
        if parameter.is_constexpr or value is None:
            signature[parameter.name], constants[parameter.name] = "constexpr", value
        else:
            signature[parameter.name] = mangle_type(value)
        if isinstance(value, torch.Tensor):
            aligned[(number,)] = [["tt.divisibility", 16]]
    return triton.compile(
        ASTSource(kernel, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": arguments.get("num_warps", 4), "enable_fp_fusion": True},
    )


if __name__ == "__main__":
    capability, precision = int(sys.argv[1]), sys.argv[2]
    compiled = []
    for kernel, arguments in launches_of_a_step(Hardware(torch.device("cpu"), precision)):
        program = compile_launch(kernel, arguments, capability)
        sizes = {"shared": program.metadata.shared, "code": len(program.asm["cubin"])}
        compiled.append({"name": kernel.__name__, **sizes})
    names = [name for name, each in vars(kernels).items() if isinstance(each, JITFunction)]
    print(json.dumps({"kernels": names, "compiled": compiled}))
