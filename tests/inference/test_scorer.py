"""A new kind of model is one subclass of `Scorer`, and every way of asking it then works."""

import pickle
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from servers import serving

import pairtune
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers, Scorer
from pairtune.models.spec import Spec
from pairtune.runs.checkpoint import Checkpoint

PAIRS = [("red bus", "red bus"), ("red bus", "green apple")]


@dataclass(frozen=True, eq=False)
class EqualTexts(Scorer):
    """Takes texts and gives probabilities, with no tokenizer and no weights."""

    digest = "equal texts"

    def score(self, pairs):
        same = [a == b for a, b in zip(pairs.text_a, pairs.text_b, strict=True)]
        chances = np.array([[0.1, 0.9] if each else [0.8, 0.2] for each in same], np.float32)
        return Answers.plain(np.log(chances).reshape(-1, 2))


@pytest.fixture(autouse=True)
def opened_by_any_name(monkeypatch):
    spec = Spec(task="classification", labels=("no", "yes"), max_length=512, foreign=True)
    monkeypatch.setattr(
        Checkpoint, "predictor", lambda self, options: Predictor(EqualTexts("equal", spec), options)
    )


def test_it_predicts_ranks_and_is_pickled():
    model = pickle.loads(pickle.dumps(pairtune.load("equal")))
    assert model.predict(PAIRS) == ["yes", "no"]
    assert model.predict_proba(PAIRS)[:, 1] == pytest.approx([0.9, 0.2])
    assert [each["corpus_id"] for each in model.rank("bus", ["ship", "bus"])] == [1, 0]
    assert pairtune.load("equal", threshold=0.1).predict(PAIRS) == ["yes", "yes"]


def test_it_scores_files(tmp_path):
    table = pd.DataFrame(PAIRS * 10, columns=["text_a", "text_b"])
    pairtune.predict("equal", table, tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv").prediction.tolist() == ["yes", "no"] * 10
    scores = pairtune.evaluate("equal", file=table.assign(label=["yes", "no"] * 10))
    assert scores["file"]["accuracy"] == 1


def test_it_is_served():
    with serving("equal") as client:
        _, answers = client.ask("/predict", {"inputs": PAIRS, "truncate": True})
    assert [answer[0]["label"] for answer in answers] == ["yes", "no"]


def test_a_new_remark_of_the_predictors_reaches_files_and_the_server(monkeypatch, tmp_path):
    def with_review(self, pairs, *, check=True):
        outputs = self.scorer.score(pairs).outputs
        review = np.where(np.exp(outputs).max(axis=1) < 0.85, "unsure", "")
        return Answers(outputs, {"review": review.tolist()})

    monkeypatch.setattr(Predictor, "answers", with_review)
    monkeypatch.setattr(Predictor, "remark_names", lambda self, pairs: ["review"])
    table = pd.DataFrame(PAIRS, columns=["text_a", "text_b"])
    pairtune.predict("equal", table, tmp_path / "parts", resume=True)
    assert pd.read_parquet(tmp_path / "parts").review.tolist() == ["", "unsure"]
    with serving("equal") as client:
        _, answers = client.ask("/predict", {"inputs": PAIRS})
    assert [answer[0].get("review") for answer in answers] == [None, "unsure"]
