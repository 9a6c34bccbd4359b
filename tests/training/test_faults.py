import json
import shutil
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from runs import before_step, record_of, weights_of

import pairtune
from pairtune import PairtuneError
from pairtune.models.packed.encoder import PackedNetwork
from pairtune.tasks import Classification
from pairtune.utils import memory

pytestmark = pytest.mark.slow


def limit_memory(monkeypatch, most_rows):
    real = PackedNetwork.encode

    def encode(network, inputs):
        if inputs.shape.sequences > most_rows:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(network, inputs)

    monkeypatch.setattr(PackedNetwork, "encode", encode)


def test_lack_of_memory_splits_batches_and_keeps_the_result(train, tmp_path, monkeypatch, capsys):
    roomy = train(tmp_path / "roomy", dropout=0, epochs=2)
    limit_memory(monkeypatch, 5)
    tight = train(tmp_path / "tight", dropout=0, epochs=2)
    said = capsys.readouterr().err
    assert "batches of 4" in said and "from 16 rows" in said and "Out of memory in scoring" in said
    assert tight.epochs[1]["train_loss"] == pytest.approx(roomy.epochs[1]["train_loss"], rel=1e-3)
    assert tight.test["loss"] == pytest.approx(roomy.test["loss"], rel=1e-3)


def test_lack_of_memory_for_one_row_gives_advice(train, tmp_path, monkeypatch):
    fill = before_step(2, lambda: limit_memory(monkeypatch, 0))
    with fill, pytest.raises(PairtuneError, match="single row.*--max_length"):
        train(tmp_path)


def spoil(monkeypatch, steps, how):
    real, calls = Classification.loss, []

    def loss(task, outputs, targets):
        calls.append(None)
        if len(calls) not in steps:
            return real(task, outputs, targets)
        if how == "loss":
            return real(task, outputs, targets) + torch.inf
        outputs.register_hook(lambda grad: grad * torch.nan)
        return real(task, outputs, targets)

    monkeypatch.setattr(Classification, "loss", loss)


@pytest.mark.parametrize("how", ["loss", "gradient"])
def test_a_non_finite_step_is_skipped(how, train, tmp_path, monkeypatch, capsys):
    spoil(monkeypatch, {3, 9}, how)
    run = train(tmp_path)
    assert "Skipped 2 of 18 steps" in capsys.readouterr().err
    assert np.isfinite([epoch["train_loss"] for epoch in run.epochs]).all()
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())


@pytest.mark.parametrize("first", [7, 9])
def test_lasting_non_finite_steps_stop_the_run_with_advice(first, train, tmp_path, monkeypatch):
    spoil(monkeypatch, range(first, 99), "gradient")
    with pytest.raises(PairtuneError, match="finite.*lower --learning_rate"):
        train(tmp_path, epochs=5)
    assert len(record_of(tmp_path)["epochs"]) <= 2
    assert all(tensor.isfinite().all() for tensor in weights_of(tmp_path).values())


def test_weights_with_non_finite_outputs_are_never_saved(train, tmp_path, monkeypatch):
    real = PackedNetwork.encode

    def encode(network, inputs):
        return real(network, inputs) * (1 if network.training else torch.nan)

    spoil_dev = before_step(1, lambda: monkeypatch.setattr(PackedNetwork, "encode", encode))
    with spoil_dev, pytest.raises(PairtuneError, match="outputs on dev were not finite"):
        train(tmp_path)
    assert not (tmp_path / "best").exists()


class Touch:
    """Unpickling this makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickled_weights_never_run(trained_run, train, tmp_path):
    folder = shutil.copytree(trained_run / "best", tmp_path / "model")
    (folder / "model.safetensors").unlink()
    torch.save({"weight": Touch(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(PairtuneError):
        pairtune.load(folder)
    with pytest.raises(PairtuneError):
        train(tmp_path / "run", model=str(folder))
    assert not (tmp_path / "ran").exists()


def test_a_checkpoints_own_code_never_runs(trained_run, tmp_path):
    folder = shutil.copytree(trained_run / "best", tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "own.A", "AutoModelForSequenceClassification": "own.B"}
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "some/kernel"}))
    chances = [pairtune.load(each).predict_proba([("a", "b")]) for each in (folder, trained_run)]
    np.testing.assert_allclose(*chances, atol=1e-6)
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(PairtuneError, match="its own code"):
        pairtune.load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_failing_ram_reading_does_not_stop_a_run(train, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "psutil", None)
    assert train(tmp_path, epochs=1).epochs[0]["ram_bytes"] is None


@pytest.mark.parametrize(
    ("used", "reading"), [(3.0, (3 * 2**20, 8 * 2**20)), (float("nan"), None), ("error", None)]
)
def test_the_card_is_found_by_uuid_and_may_fail(used, reading, monkeypatch):
    cards = [
        types.SimpleNamespace(uuid="GPU-other", memoryUsed=1.0, memoryTotal=2.0),
        types.SimpleNamespace(uuid="GPU-ours", memoryUsed=used, memoryTotal=8.0),
    ]
    monkeypatch.setitem(sys.modules, "GPUtil", types.SimpleNamespace(getGPUs=lambda: cards))
    probe = memory.CardProbe("ours")
    probe.ask()
    probe._asking.join()
    assert probe.reading == reading
