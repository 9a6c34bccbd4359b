"""The quick way to open a run, and int8."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from tiny import PACKED, made_up_rows, save_random_model

import pairtune
from pairtune import PairtuneError
from pairtune.models.own_files import OwnFiles
from pairtune.models.packed.int8 import Int8

PAIRS = [row[:2] for row in made_up_rows(40, seed=4, most_words=12)]


@pytest.mark.slow
@pytest.mark.parametrize("family", PACKED)
def test_the_quick_way_and_int8_score_as_transformers_does(family, tmp_path):
    start = save_random_model(tmp_path / "start", family, head=True)
    pairtune.export(start, tmp_path / "ours", format="transformers")
    padded = pairtune.load(start, packed=False, device="cpu").predict_proba(PAIRS)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr("pairtune.models.loading.load_trained")
        quick = pairtune.load(tmp_path / "ours", device="cpu", kernels=False).predict_proba(PAIRS)
    assert quick == pytest.approx(padded, abs=1e-5)
    small = pairtune.load(tmp_path / "ours", precision="int8", kernels=False).predict_proba(PAIRS)
    assert 0 < np.abs(small - padded).mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bi", "tagging"])
def test_other_heads_open_the_quick_way(request, monkeypatch, kind):
    run = request.getfixturevalue(f"{kind}_run")
    rows = PAIRS if kind == "bi" else [text for text, _ in PAIRS]
    with monkeypatch.context() as patch:
        patch.delattr("pairtune.models.loading.load_trained")
        quick = pairtune.load(run, device="cpu").predict(rows)
    monkeypatch.setattr(OwnFiles, "packed_network", lambda *_: None)
    assert quick == pairtune.load(run, device="cpu").predict(rows)


@pytest.mark.slow
def test_predict_imports_no_transformers_and_an_export_no_torch(trained_run, tmp_path):
    pytest.importorskip("onnxruntime")
    pairtune.export(trained_run, tmp_path / "onnx")
    script = """if True:
        import sys, pairtune
        run, export, file = sys.argv[1:]
        pairtune.predict(export, file)
        assert "torch" not in sys.modules
        pairtune.predict(run, file, device="cpu")
        assert "transformers" not in sys.modules
    """
    paths = trained_run, tmp_path / "onnx", trained_run.parent / "data/test.csv"
    done = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("fixed", [False, True])
def test_the_largest_products_do_not_saturate(fixed):
    x, weight = torch.ones(8, 256), torch.ones(16, 256)
    assert Int8(weight, None, x, fixed, torch.float32)(x, False) == pytest.approx(256, rel=0.02)


def test_evaluate_says_how_many_labels_int8_changed(trained_run):
    assert "Against fp32, int8 changed" in str(pairtune.evaluate(trained_run, precision="int8"))
    with pytest.raises(PairtuneError, match="runs packed"):
        pairtune.load(trained_run, precision="int8", packed=False)
