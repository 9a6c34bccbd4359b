"""Every Triton kernel compiles to machine code for each generation of card, and fits it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

# The most shared memory that one block may ask for, in KiB, by compute capability.
SHARED_MEMORY = {75: 64, 80: 163, 90: 227}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("capability", "precision"), [(75, "fp16"), (80, "bf16"), (90, "bf16")], ids=str
)
def test_every_kernel_compiles_and_fits(capability, precision, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("compile_kernels.py")
    command = [sys.executable, script, str(capability), precision]
    found = json.loads(subprocess.check_output(command, env=environment))
    assert {each["name"] for each in found["compiled"]} == set(found["kernels"])
    for each in found["compiled"]:
        assert each["code"] > 0 and each["shared"] <= SHARED_MEMORY[capability] * 1024, each
