import os
import subprocess
import sys

import pytest
import torch

from pairtune import Config, PairtuneError
from pairtune.models import devices
from pairtune.models.out_of_memory import out_of_memory


@pytest.fixture
def card(tmp_path, monkeypatch):
    """nvidia-smi lists a card, and torch sees none."""
    if sys.platform == "win32":
        pytest.skip("needs a shell script")
    (tool := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho NVIDIA GeForce RTX 3060\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    devices._warn_of_unseen_card.cache_clear()
    return tool


@pytest.mark.parametrize(("cuda", "advice"), [(None, "Install a CUDA build"), ("13.0", "driver")])
def test_a_card_that_torch_cannot_see_is_named_once(card, cuda, advice, monkeypatch, capsys):
    monkeypatch.setattr(torch.version, "cuda", cuda)
    assert [devices.choose_hardware(Config()).name for _ in range(2)] == ["CPU", "CPU"]
    said = capsys.readouterr().err
    assert said.count("RTX 3060") == 1 and advice in said
    with pytest.raises(PairtuneError, match=f"RTX 3060.*{advice}"):
        devices.choose_hardware(Config(device="cuda"))


@pytest.mark.parametrize("why", ["asked for", "hidden", "no driver"])
def test_a_cpu_run_is_otherwise_quiet(card, why, monkeypatch, capsys):
    if why == "hidden":
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    elif why == "no driver":
        card.write_text("#!/bin/sh\necho NVIDIA-SMI has failed\nexit 9\n")
    devices.choose_hardware(Config(device="cpu" if why == "asked for" else "auto"))
    assert capsys.readouterr().err == ""


def test_mps_dropout_has_a_generator_of_its_own(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.mps, "_default_mps_generator", generator)
    assert devices.generator_of(torch.device("mps")) is generator


def test_lack_of_memory_is_known_in_each_allocators_words():
    with pytest.raises(RuntimeError) as here:
        torch.empty(2**60, dtype=torch.uint8)
    windows = "DefaultCPUAllocator: not enough memory: you tried to allocate 4096 bytes."
    others = [windows, "Invalid buffer size: 20.00 GiB", "MPS backend out of memory"]
    assert all(map(out_of_memory, [here.value, *map(RuntimeError, others)]))
    assert not out_of_memory(RuntimeError("CUDA error: an illegal memory access was encountered"))


PRODUCTS = """
import torch, pairtune
from pairtune.models.devices import choose_hardware

choose_hardware(pairtune.Config(device="cpu", precision="bf16"))
with torch.backends.mkldnn.verbose(torch.backends.mkldnn.VERBOSE_ON_CREATION):
    for rows in [*range(64, 264), 64, 64]:
        torch.ones(rows, 64).bfloat16() @ torch.ones(64, 64).bfloat16()
"""


def test_onednn_forgets_the_kernels_of_old_shapes():
    if not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()):
        pytest.skip("needs oneDNN's bf16")
    plain = {name: value for name, value in os.environ.items() if "CACHE_CAPACITY" not in name}
    log = subprocess.check_output([sys.executable, "-c", PRODUCTS], env=plain, text=True)
    made = [line for line in log.splitlines() if "create:cache_miss" in line and ",matmul," in line]
    assert len(made) == 201
