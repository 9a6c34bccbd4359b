import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import PACKED, PADDED, made_up_rows, save_random_model

import pairtune
from pairtune import PairtuneError
from pairtune.exporting import graphs
from pairtune.models.model import Model

pytestmark = pytest.mark.slow

onnxruntime = pytest.importorskip("onnxruntime")
eight_bits = pytest.importorskip("pairtune.exporting.int8")

PAIRS = [row[:2] for row in made_up_rows(12, most_words=30)]


def assert_same_answers(checkpoint, exported):
    wanted, got = (pairtune.load(each, precision="fp32") for each in (checkpoint, exported))
    np.testing.assert_allclose(got.predict_proba(PAIRS), wanted.predict_proba(PAIRS), atol=1e-4)


@pytest.mark.parametrize("family", PACKED + PADDED)
def test_every_family_exports(tmp_path, family):
    model = save_random_model(tmp_path / "model", family, head=True)
    result = pairtune.export(model, tmp_path / "onnx", max_rows=8)
    assert result["agreement"] == 1 and result["change"] is None
    assert_same_answers(model, tmp_path / "onnx")


@pytest.mark.parametrize("family", ["roberta", "deberta-v3", "modernbert", "mpnet", "xlnet"])
def test_in_int8_a_score_is_near_and_depends_on_no_other_row(tmp_path, family):
    model = save_random_model(tmp_path / "model", family, head=True)
    result = pairtune.export(model, tmp_path / "onnx", max_rows=8, int8=True)
    assert result["largest_difference"] < 0.05
    small = pairtune.load(tmp_path / "onnx")
    alone = np.concatenate([small.predict_proba([pair]) for pair in PAIRS])
    np.testing.assert_allclose(alone, small.predict_proba(PAIRS), atol=2e-3)


def test_export_outlives_torchs_tracer(tmp_path, monkeypatch):
    real = torch.onnx.export

    def without_tracer(*args, dynamo, **options):
        if not dynamo:
            raise NotImplementedError
        return real(*args, dynamo=True, **options)

    monkeypatch.setattr(torch.onnx, "export", without_tracer)
    model = save_random_model(tmp_path / "model", head=True)
    pairtune.export(model, tmp_path / "onnx", max_rows=8)
    assert_same_answers(model, tmp_path / "onnx")
    small = pairtune.export(model, tmp_path / "int8", max_rows=8, int8=True)
    assert small["largest_difference"] < 0.05


@pytest.mark.parametrize("run", ["regression_run", "ranking_run", "bi_run", "single_run"])
def test_evaluate_gives_the_runs_score_for_its_export(request, tmp_path, run):
    folder = request.getfixturevalue(run)
    record = json.loads((folder / "run.json").read_text())
    result = pairtune.export(folder, tmp_path)
    assert result["export"][record["metric"]] == pytest.approx(
        record["dev"][record["metric"]], 1e-2
    )
    scores = pairtune.evaluate(tmp_path, folder.parent / "data")["test"]
    assert scores["loss"] == pytest.approx(record["test"]["loss"], rel=1e-3)


def test_a_bi_encoder_exports_in_int8(bi_run, tmp_path):
    assert pairtune.export(bi_run, tmp_path, int8=True)["largest_difference"] < 0.05


def test_int8_replaces_an_export_and_keeps_other_files(trained_run, tmp_path):
    full = pairtune.export(trained_run, tmp_path / "onnx")
    (tmp_path / "onnx" / "notes.txt").write_text("mine")
    with pytest.raises(PairtuneError, match="--overwrite"):
        pairtune.export(trained_run, tmp_path / "onnx")
    small = pairtune.export(trained_run, tmp_path / "onnx", int8=True, overwrite=True)
    assert small["export"]["bytes"] < 0.3 * full["export"]["bytes"]
    assert b"MatMulIntegerToFloat" in (tmp_path / "onnx" / "model.onnx").read_bytes()
    assert all(word in str(small) for word in ("size", "speed", "accuracy"))
    assert (tmp_path / "onnx" / "notes.txt").read_text() == "mine"
    assert [each.name for each in tmp_path.iterdir()] == ["onnx"]
    wanted, got = (pairtune.load(each) for each in (trained_run, small["output"]))
    np.testing.assert_allclose(got.predict_proba(PAIRS), wanted.predict_proba(PAIRS), atol=0.05)
    session = onnxruntime.InferenceSession(str(tmp_path / "onnx" / "model.onnx"))
    assert [each.shape for each in session.get_inputs()] == [["batch", "length"]] * 3


@pytest.mark.parametrize("int8", [False, True])
def test_a_faulty_export_is_refused(trained_run, tmp_path, monkeypatch, int8):
    write, quantize = graphs.write_onnx, eight_bits.quantize
    opened = Model(trained_run / "best")
    model, tokenizer = opened.module, opened.tokenizer
    model.classifier.bias.data += torch.tensor([2.0, -2.0])

    def spoil(source, target):
        write(source, model, tokenizer)
        quantize(source, target)

    if int8:
        monkeypatch.setattr(eight_bits, "quantize", spoil)
    else:
        monkeypatch.setattr(graphs, "write_onnx", lambda at, *_: write(at, model, tokenizer))
    with pytest.raises(PairtuneError, match="export is faulty"):
        pairtune.export(trained_run, tmp_path / "onnx", int8=int8)
    assert not list(tmp_path.iterdir())


def test_mistakes_are_named(trained_run, tmp_path, monkeypatch):
    with pytest.raises(PairtuneError, match="not an earlier export"):
        pairtune.export(trained_run, trained_run / "best", overwrite=True)
    with pytest.raises(PairtuneError, match="nowhere.csv"):
        pairtune.export(trained_run, tmp_path, file=tmp_path / "nowhere.csv")
    pairtune.export(trained_run, tmp_path)
    with pytest.raises(PairtuneError, match="is an export"):
        pairtune.export(tmp_path, tmp_path / "again")
    (tmp_path / "model.onnx").write_bytes(b"torn")
    with pytest.raises(PairtuneError, match="cannot run"):
        pairtune.load(tmp_path)
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(PairtuneError, match=r"pip install .*\[export\]"):
        pairtune.export(trained_run, tmp_path / "new")


def test_a_failure_of_the_tracer_prints_no_graph(tmp_path, monkeypatch, capfd):
    real = torch.onnx.export

    def tracer_alone(*args, dynamo, **options):
        if dynamo:
            raise NotImplementedError
        return real(*args, dynamo=False, **options)

    monkeypatch.setattr(torch.onnx, "export", tracer_alone)
    model = Model(save_random_model(tmp_path / "model", head=True))
    model.module.classifier.register_forward_hook(lambda _, __, logits: logits.digamma())
    with pytest.raises(PairtuneError, match="could not write this model as ONNX"):
        graphs.write_onnx(tmp_path, model.module, model.tokenizer)
    assert "graph(" not in "".join(capfd.readouterr())


def test_an_lstm_exports(tmp_path):
    run = Path(__file__).parents[1] / "format_1_later" / "recurrent"
    pairtune.export(run, tmp_path, max_rows=8)
    assert_same_answers(run, tmp_path)
    small = pairtune.export(run, tmp_path, max_rows=8, int8=True, overwrite=True)
    assert small["largest_difference"] < 0.05
