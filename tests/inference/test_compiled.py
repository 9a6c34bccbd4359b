"""Scoring through ONNX Runtime, against transformers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from tiny import PACKED, made_up_rows, random_classifier, save_random_model, tokenizer_for

import pairtune
from pairtune.inference.compiled.network import CompiledNetwork

encoder = pytest.importorskip("pairtune.inference.compiled.encoder")
pytest.importorskip("onnxruntime")

PAIRS = [row[:2] for row in made_up_rows(40, seed=4, most_words=12)] + [("red [PAD] bus", "")]
FAMILIES = [family for family in PACKED if family != "modernbert"]


def expected(family):
    batch = tokenizer_for(family)(*zip(*PAIRS, strict=True), padding=True, return_tensors="pt")
    with torch.no_grad():
        return random_classifier(family)(**batch).logits.softmax(1).numpy()


@pytest.fixture
def compiled_rows(monkeypatch):
    """Gains the number of sequences in each call that ONNX Runtime answers."""
    counts, real = [], CompiledNetwork.encode

    def encode(self, tokens, sequences, *rest):
        counts.append(len(sequences))
        return real(self, tokens, sequences, *rest)

    monkeypatch.setattr(CompiledNetwork, "encode", encode)
    return counts


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("family", FAMILIES)
def test_many_pairs_and_one_score_as_in_transformers(family, tmp_path, compiled_rows, two_threads):
    model = pairtune.load(save_random_model(tmp_path, family, head=True), device="cpu")
    wanted = expected(family)
    assert model.predict_proba(PAIRS) == pytest.approx(wanted, abs=1e-5)
    assert model.predict_proba(PAIRS[-1:]) == pytest.approx(wanted[-1:], abs=1e-5)
    assert compiled_rows == [len(PAIRS), 1]


@pytest.mark.parametrize("family", FAMILIES)
def test_in_int8_a_score_is_near_and_depends_on_no_other_row(family, tmp_path, compiled_rows):
    model = pairtune.load(save_random_model(tmp_path, family, head=True), precision="int8")
    alone, together = model.predict_proba(PAIRS[:1]), model.predict_proba(PAIRS)
    assert compiled_rows == [1, len(PAIRS)]
    assert alone == pytest.approx(together[:1], abs=1e-6)
    assert 0 < np.abs(together - expected(family)).mean() < 0.01


def test_threads_may_share_a_model(tmp_path):
    model = pairtune.load(save_random_model(tmp_path, head=True), device="cpu")
    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(lambda pair: model.predict_proba([pair]), PAIRS)))
    assert found == pytest.approx(expected("bert"), abs=1e-5)


@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda *_: np.ones((1, 32), np.float32)])
def test_torch_takes_over_after_an_error_or_a_wrong_value(fault, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(encoder.CompiledEncoder, "__call__", fault)
    model = pairtune.load(save_random_model(tmp_path, head=True), device="cpu")
    for _ in range(3):
        assert model.predict_proba(PAIRS) == pytest.approx(expected("bert"), abs=1e-5)
    assert capsys.readouterr().err.count("Going on without ONNX Runtime") == 1


def test_no_kernels_keeps_the_work_in_torch(tmp_path, compiled_rows):
    model = pairtune.load(save_random_model(tmp_path, head=True), device="cpu", kernels=False)
    assert model.predict_proba(PAIRS) == pytest.approx(expected("bert"), abs=1e-5)
    assert not compiled_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "work",
    ["load(model, precision='int8').predict([('a', 'b')])", "export(model, 'onnx', int8=True)"],
)
def test_the_runtimes_telemetry_is_off(work, tmp_path):
    """With it on, ONNX Runtime stores an id and a queue of events in the user's cache."""
    model, home = save_random_model(tmp_path / "model", head=True), tmp_path / "home"
    home.mkdir()
    env = os.environ | {"HOME": str(home), "XDG_CACHE_HOME": str(home)}
    del env["ORT_DISABLE_TELEMETRY"]
    code = f"import pairtune, sys; model = {model!r}; pairtune.{work}; sys.modules['onnxruntime']"
    subprocess.run([sys.executable, "-c", code], env=env, cwd=tmp_path, check=True)
    assert not list(home.rglob("*onnxruntime*"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["bert", "deberta-v3"])
def test_training_scores_the_weights_of_the_moment(
    family, data, tmp_path, monkeypatch, compiled_rows
):
    start = save_random_model(tmp_path / "start", family)
    settings = {"model": start, "epochs": 2, "learning_rate": 3e-3, "device": "cpu"}
    plain = pairtune.train(data, output_dir=tmp_path / "plain", **settings)
    assert not compiled_rows
    monkeypatch.setattr("pairtune.inference.torch_backend._TOKENS_TO_COMPILE_FOR_ONCE", 0)
    run = pairtune.train(data, output_dir=tmp_path / "compiled", **settings)
    assert len(compiled_rows) > 3
    for ours, theirs in zip(run.epochs, plain.epochs, strict=True):
        assert ours["dev"]["loss"] == pytest.approx(theirs["dev"]["loss"], abs=1e-5)
    assert run["baselines"]["dev"]["start"]["loss"] == pytest.approx(
        plain["baselines"]["dev"]["start"]["loss"], abs=1e-3
    )
