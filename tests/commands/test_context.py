"""A model that was trained with a third text gets it, or refuses, wherever it is used."""

import re

import numpy as np
import pandas as pd
import pytest
from servers import labelling, serving, wait_until
from tiny import WORDS, made_up_rows

import pairtune
from pairtune import PairtuneError

pytestmark = pytest.mark.slow

ROWS = pd.DataFrame(made_up_rows(120), columns=["one", "other", "label"])
ROWS.insert(0, "topic", [WORDS[number % 7] for number in range(120)])
NEW = ROWS[:6].drop(columns="label")
TRIPLES = list(NEW.itertuples(index=False, name=None))
JOINED = [(f"{topic}: {one}", other) for topic, one, other in TRIPLES]
CPU = {"device": "cpu", "precision": "fp32"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("context")
    (home / "data").mkdir()
    ROWS[:90].to_csv(home / "data/train.csv", index=False)
    ROWS[90:].to_csv(home / "data/dev.csv", index=False)
    return home


@pytest.fixture(scope="module")
def run(train, home):
    return train(home / "run", data_dir=home / "data", context_column="topic", epochs=1)


@pytest.fixture(scope="module")
def expected(run):
    """What transformers gives for the texts, built as the card says."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    best = run.output_dir / "best"
    card = (best / "README.md").read_text(encoding="utf-8")
    assert "build the first text so yourself: CONTEXT: TEXT" in card
    assert 'tokenizer("A context: A first text.", "A second text."' in card
    inputs = AutoTokenizer.from_pretrained(best)(JOINED, padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForSequenceClassification.from_pretrained(best)(**inputs).logits
    return logits.softmax(1).numpy()


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_loaded_model_takes_tables_dicts_and_triples(run, expected):
    model = pairtune.load(run, **CPU)
    for rows in (NEW, NEW.to_dict("records"), TRIPLES):
        close(model.predict_proba(rows), expected)
    for rows in (NEW.drop(columns="topic"), JOINED):
        with pytest.raises(PairtuneError, match="topic"):
            model.predict(rows)
    close(pairtune.load(run, context_column="none", **CPU).predict_proba(JOINED), expected)


def test_predict_takes_it_from_a_file_or_a_flag(run, expected):
    close(pairtune.predict(run, NEW, **CPU).to_frame().probability_yes, expected[:, 1])
    one = dict(zip(("context", "text_a", "text_b"), TRIPLES[0], strict=True))
    close(pairtune.predict(run, **one, **CPU).to_frame().probability_yes, expected[0, 1])
    with pytest.raises(PairtuneError, match=r"topic too. Give it as --context"):
        pairtune.predict(run, text_a="apple", text_b="pear", **CPU)


def test_evaluate_finds_the_runs_rows_and_refuses_a_file_without_it(run):
    assert pairtune.evaluate(run, **CPU)["dev"]["loss"] == pytest.approx(run.dev["loss"])
    with pytest.raises(PairtuneError, match="no column 'topic'"):
        pairtune.evaluate(run, file=ROWS.drop(columns="topic"), **CPU)


def test_the_server_takes_it_first(run, expected):
    pytest.importorskip("uvicorn")
    with serving(run, **CPU) as client:
        assert client.ask("/info")[1]["context"] == "topic"
        answer = client.ask("/predict", {"inputs": TRIPLES[0]})[1]
        close({each["label"]: each["score"] for each in answer}["yes"], expected[0, 1])
        status, refusal = client.ask("/predict", {"inputs": JOINED[0]})
        assert status == 422 and "topic" in refusal["error"]


def test_matching_refuses_the_model(run):
    with pytest.raises(PairtuneError, match=r"topic.*matching cannot give it"):
        pairtune.dedupe(run, NEW[["one"]], embedder="none", **CPU)


def test_searching_a_corpus_refuses_the_model(run):
    with pytest.raises(PairtuneError, match=r"topic.*`rerank` cannot give it"):
        pairtune.rerank(run, corpus=NEW[["other"]], file=NEW[["one"]], **CPU)


def test_a_student_must_read_it_too(run, train, home, tmp_path):
    flags = {"data_dir": home / "data", "teacher": str(run.output_dir), "context_column": "none"}
    with pytest.raises(PairtuneError, match=re.escape("reads a third text, topic")):
        train(tmp_path / "student", **flags)


def test_ranking_takes_it_beside_the_query(run, expected):
    model, (topic, query, text) = pairtune.load(run, **CPU), TRIPLES[0]
    close(model.rank(query, [text], context=topic)[0]["score"], expected[0, 1])
    with pytest.raises(PairtuneError, match="topic too"):
        model.rank(query, [text])


@pytest.mark.parametrize("flag", ["model", "teacher"])
def test_a_later_run_keeps_it(flag, run, train, home, tmp_path):
    later = train(tmp_path / "run", data_dir=home / "data", epochs=1, **{flag: str(run.output_dir)})
    assert later["config"]["context_column"] == "topic"


def test_a_symmetric_model_still_ignores_the_order(train, home, tmp_path):
    flags = {"context_column": "topic", "symmetric": True, "epochs": 1}
    model = pairtune.load(train(tmp_path / "run", data_dir=home / "data", **flags), **CPU)
    swapped = [(topic, other, one) for topic, one, other in TRIPLES]
    close(model.predict_proba(swapped), model.predict_proba(TRIPLES))


def test_labelling_keeps_it_in_its_own_column(run, tmp_path, tiny_starts):
    pytest.importorskip("uvicorn")
    ROWS.drop(columns="label").to_csv(tmp_path / "pool.csv", index=False)
    flags = {"file": tmp_path / "pool.csv", "checkpoint": run.output_dir, **CPU}
    with labelling(tmp_path / "answers.csv", **flags) as client:
        wait_until(lambda: client.ask("/state")[1]["ready"])
        state = client.ask("/state")[1]
        for _ in range(3):
            answer = {"job": state["job"], "key": state["question"]["key"], "label": "no"}
            state = client.ask("/answer", answer)[1]
        assert "--context_column topic" in client.stop()["next"][0]
    answers = pd.read_csv(tmp_path / "answers.csv")
    assert list(answers) == list(ROWS)
    assert len(answers.drop(columns="label").merge(ROWS).drop_duplicates()) == 3
