"""Run folders that release 0.1.0 wrote must open in every later release. Never regenerate them.

They hold a random model of about a thousand numbers, briefly trained on made-up words.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import before_step, record_of
from sklearn.base import clone

import pairtune

KEPT = Path(__file__).parent / "format_1"
EXPECTED = json.loads((KEPT / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KEPT, tmp_path / "format_1"))


@pytest.mark.parametrize("name", ["complete", "bi"])
def test_a_complete_run_scores_and_predicts_as_it_did(name):
    scores = pairtune.evaluate(name, "data", device="cpu")
    assert scores["test"]["loss"] == pytest.approx(record_of(Path(name))["test"]["loss"], rel=1e-4)
    model = pairtune.load(name, calibrated=True, device="cpu")
    np.testing.assert_allclose(model.predict_proba(EXPECTED["pairs"]), EXPECTED[name], atol=1e-4)


def test_a_stopped_run_resumes_to_the_same_end():
    frames = [pd.read_csv(f"data/{split}.csv") for split in ("train", "dev", "test")]
    with before_step(0, None) as steps:
        run = pairtune.train(
            *frames, output_dir="stopped", resume=True, device="cpu", precision="fp32"
        )
    assert len(steps) == 4
    assert run.test["loss"] == pytest.approx(record_of(Path("complete"))["test"]["loss"], rel=1e-3)


def test_a_pickled_estimator_predicts_as_it_did():
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    expected = json.loads(Path("estimator.json").read_text(encoding="utf-8"))
    np.testing.assert_allclose(estimator.predict_proba(EXPECTED["pairs"]), expected, atol=1e-5)
    assert estimator.predict(EXPECTED["pairs"]).tolist() == [-1, -1, -1]
    assert clone(estimator).get_params()["learning_rate"] == 0.02


@pytest.mark.parametrize("name", ["held_out", "held_out_ranking"])
def test_a_run_that_held_out_its_own_rows_finds_them(name):
    record, scores = record_of(Path(name)), pairtune.evaluate(name, "one_file.csv", device="cpu")
    for split in ("dev", "test"):
        assert scores[split]["loss"] == pytest.approx(record[split]["loss"], rel=1e-4)


def test_a_complete_run_is_reported_with_every_key_that_it_stored():
    frames = [pd.read_csv(f"data/{split}.csv") for split in ("train", "dev", "test")]
    stored, run = (
        record_of(Path("complete")),
        pairtune.train(*frames, output_dir="complete", resume=True),
    )
    config = stored.pop("config") | {"preset": "auto"}
    assert (stored.pop("format_version"), config.pop("tensorboard")) == (1, False)
    assert stored.pop("calibration") == run["decision"]["calibration"]
    assert stored.items() <= run.to_dict().items() and config.items() <= run["config"].items()
