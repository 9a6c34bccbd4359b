"""What the last release to write format 1 stored must open in every later one. Never regenerate it.

That release added thresholds, symmetric and few-label runs, taggers, the LSTM and mined negatives,
which `format_1/` lacks. Each run holds a random model of about a thousand numbers, briefly trained
on made-up words, and `expected.json` holds what the release answered. The runs name their data by a
folder that does not exist, as a run does once it has been copied to another machine.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from runs import before_step
from sklearn.base import clone

import pairtune

KEPT = Path(__file__).parent / "format_1_later"
EXPECTED = json.loads((KEPT / "expected.json").read_text(encoding="utf-8"))
CPU = {"device": "cpu", "precision": "fp32"}

DATA_OF_RUN = {
    "threshold": "data",  # --min_precision 0.9
    "symmetric": "data",
    "recurrent": "data",  # --model lstm, with 6 units
    "few": "few.csv",  # One file, so the run held out its own dev and test rows.
    "mined": "matches.csv",  # Matches alone, so the run added its own negatives.
    "tagger": "tagged",
}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KEPT, tmp_path / "format_1_later"))


def assert_scores(scores, expected):
    assert {name: scores[name] for name in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", DATA_OF_RUN)
def test_a_run_finds_its_test_rows_and_scores_them_as_it_did(name):
    scores = pairtune.evaluate(name, DATA_OF_RUN[name], **CPU)
    assert_scores(scores["test"], EXPECTED[name]["test"])


@pytest.mark.parametrize("name", ["threshold", "symmetric", "recurrent", "few", "mined"])
def test_a_classifier_predicts_as_it_did(name):
    pairs, expected = EXPECTED["pairs"], EXPECTED[name]
    model = pairtune.load(name, **CPU)
    assert model.predict(pairs) == expected["labels"]
    np.testing.assert_allclose(model.predict_proba(pairs), expected["probabilities"], atol=1e-4)
    calibrated = pairtune.load(name, calibrated=True, **CPU)
    np.testing.assert_allclose(calibrated.predict_proba(pairs), expected["calibrated"], atol=1e-4)


def test_a_tagger_predicts_as_it_did():
    model = pairtune.load("tagger", **CPU)
    assert model.predict(EXPECTED["words"]) == EXPECTED["tagger"]["labels"]


@pytest.mark.slow
def test_a_cut_run_resumes_to_the_same_end():
    """`cut` is the run `threshold`, killed after its state of step 8 of 18 was saved."""
    with before_step(0, None) as steps:
        run = pairtune.train("data", output_dir="cut", resume=True, **CPU)
    assert len(steps) == 10
    # It had no threshold yet, so that is chosen by today's rule.
    assert_scores(run.test, {"loss": EXPECTED["threshold"]["test"]["loss"]})


def test_a_settings_file_that_asks_for_tensorboard_still_gets_it():
    pytest.importorskip("tensorboard")
    run = pairtune.train("data", output_dir="new", config="settings.toml", **CPU)
    assert run["config"]["symmetric"]
    assert any(Path("new", "tensorboard").iterdir())


def test_a_pickled_estimator_predicts_as_it_did():
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    pairs, expected = EXPECTED["pairs"], EXPECTED["estimator"]
    np.testing.assert_allclose(estimator.predict_proba(pairs), expected["probabilities"], atol=1e-4)
    assert estimator.predict(pairs).tolist() == expected["labels"]
    assert clone(estimator).get_params()["memory_tokens"] == 2
