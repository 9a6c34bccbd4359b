"""utils/check_gpu.py: without a GPU, and under the shadow with tiny models."""

import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import pytest
from shadow import H100, T4, shadow_gpu
from tape import Tape

pytestmark = pytest.mark.slow

UTILS = Path(__file__).parents[2] / "utils"
TINY = {"hidden_size": 32, "pooler_hidden_size": 32, "intermediate_size": 48, "vocab_size": 32}
TINY |= {"num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture
def script(monkeypatch, tmp_path):
    """The script as a module, with tiny models, no network, and one test for the CUDA tests."""
    pytest.importorskip("accelerate")
    pytest.importorskip("sentence_transformers")
    monkeypatch.syspath_prepend(UTILS)
    module = import_module("check_gpu")
    for name in ("BERT", "DEBERTA"):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, replace(real, config=real.config | TINY))
    assert all((module.PROJECT / each).is_file() for each in module.CUDA_TESTS)
    (tmp_path / "test_one.py").write_text("def test_sum():\n    assert 1 + 1 == 2\n")
    monkeypatch.setattr(module, "CUDA_TESTS", ["-q", str(tmp_path / "test_one.py")])
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    yield module
    # accelerate remembers the device and the precision for the whole process.
    import_module("accelerate.state").AcceleratorState._reset_state(reset_partial_state=True)


def options_for(script):
    return script.Options(random_weights=True, train_rows=64, scored_pairs=32)


def test_with_no_gpu_it_says_so_and_exits_with_2():
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, UTILS / "check_gpu.py", "--random_weights"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert "sees no CUDA GPU" in done.stderr


def test_every_part_runs_and_fills_one_table(script, capsys):
    with shadow_gpu(T4):
        status = script.main(options_for(script))
    printed = capsys.readouterr()
    assert status == 0, printed.out + printed.err
    title, _, header, _, *rows = printed.out.splitlines()
    assert title.startswith("Tesla T4, fp16")
    assert len(rows) == 8 and all(row.count("|") == header.count("|") for row in rows)
    assert "1 passed" in rows[0]
    assert all(re.search(r"[\d.]+ times as fast", row) for row in rows[1:5])
    assert all("at most 0.00" in row for row in rows[5:7]) and "not run" in rows[7]


def test_the_cross_encoder_that_can_unpad_is_built_and_scores(script, tmp_path):
    hardware = script.choose_hardware(script.pairtune.Config(device="cpu"))
    work = script.Checks(options_for(script), hardware, tmp_path)._work(script.BERT)
    found = script.peers.unpadded_cross_encoder_predict(replace(work, device="cpu"), "sdpa")
    assert found["scoring_seconds"] > 0


@pytest.mark.parametrize("graphs_work", [True, False])
def test_a_race_names_its_target_and_any_lost_fast_path(graphs_work, script, tmp_path, monkeypatch):
    if not graphs_work:
        monkeypatch.setattr(Tape, "replay", lambda _: None)
    with shadow_gpu(H100):
        hardware = script.choose_hardware(script.pairtune.Config())
        row = script.Checks(options_for(script), hardware, tmp_path).race_training(script.BERT)
    assert "the target is 10" in row.result and row.passed == graphs_work
    assert row.result.endswith("without CUDA graphs") != graphs_work


def test_a_part_that_breaks_is_reported_and_the_rest_still_run(script, monkeypatch, capsys):
    def save_model(*_):
        raise OSError("No space left on device")

    monkeypatch.setattr(script, "save_model", save_model)
    Path(script.CUDA_TESTS[-1]).write_text("def test_sum():\n    assert 1 + 1 == 3\n")
    with shadow_gpu(T4):
        assert script.main(options_for(script)) == 1
    printed = capsys.readouterr().out
    assert "1 failed" in printed and printed.count("FAILED: No space left") == 7
