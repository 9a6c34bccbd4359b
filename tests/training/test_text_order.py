"""A base model that knows one order of the texts gets that order, whichever the user has."""

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import TOPICS, made_up_rows, save_random_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import pairtune

COLUMNS = ["text_a", "text_b", "label"]


@pytest.fixture(scope="module")
def turned():
    """The label of the made-up rows follows their second text. Here it follows the first."""
    rows = [(b, a, label) for a, b, label in made_up_rows(420, seed=8)]
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.fixture(scope="module")
def turned_run(trained_run, turned, tmp_path_factory):
    folder = tmp_path_factory.mktemp("turned")
    return pairtune.train(
        turned[:60],
        turned[60:200],
        model=trained_run,
        earlier_rows=0,
        output_dir=folder,
        device="cpu",
    )


@pytest.mark.slow
def test_the_order_that_the_start_knows_is_found(turned_run, trained_run, turned):
    assert turned_run["start"]["order"] == "swapped" and turned_run.dev["accuracy"] > 0.95
    assert pairtune.evaluate(trained_run, file=turned)["file"]["accuracy"] < 0.85
    answers = pairtune.load(turned_run).predict(turned[COLUMNS[:2]].to_numpy())
    assert (turned.label == answers).mean() > 0.95


def test_transformers_takes_the_users_order_too(turned_run, turned):
    best, rows = turned_run.output_dir / "best", turned[:20]
    tokenizer = AutoTokenizer.from_pretrained(best)
    inputs = tokenizer(list(rows.text_a), list(rows.text_b), padding=True, return_tensors="pt")
    with torch.no_grad():
        theirs = AutoModelForSequenceClassification.from_pretrained(best)(**inputs).logits.softmax(
            1
        )
    np.testing.assert_allclose(pairtune.load(best).predict_proba(rows), theirs, atol=1e-4)


@pytest.mark.slow
def test_a_later_run_builds_on_the_swapped_one_as_it_is(turned_run, turned, tmp_path):
    run = pairtune.train(
        turned[200:260], turned[260:], model=turned_run, output_dir=tmp_path, device="cpu"
    )
    assert run["start"]["order"] == "given" and run.dev["accuracy"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("symmetric", [False, True])
def test_both_orders_are_read_only_when_asked_for(symmetric, trained_run, tmp_path):
    """Either text may decide, so cross-validation would favour the mean of both orders."""
    rows = pd.DataFrame(made_up_rows(300, seed=9), columns=COLUMNS)
    fruits = rows.text_a.str.split().str[0].isin(TOPICS[0])
    rows["label"] = np.where(fruits | (rows.label == "yes"), "yes", "no")
    settings = {"model": trained_run, "earlier_rows": 0, "symmetric": symmetric, "device": "cpu"}
    run = pairtune.train(rows[:100], rows[100:], output_dir=tmp_path, **settings)
    assert run["config"]["symmetric"] == symmetric
    forth, back = pairtune.load(run).predict_proba([("apple", "bus"), ("bus", "apple")])
    assert (forth == back).all() == symmetric


@pytest.mark.slow
@pytest.mark.parametrize(("topics", "order"), [(4, "swapped"), (None, "given")])
def test_a_text_that_repeats_is_an_nli_models_hypothesis(topics, order, tmp_path, monkeypatch):
    monkeypatch.setattr("pairtune.training.auto.text_order.is_better", lambda *_: False)
    names = dict(enumerate(["contradiction", "entailment", "neutral"]))
    model = save_random_model(tmp_path / "nli", head=True, id2label=names)
    rows = pd.DataFrame(made_up_rows(120, seed=2), columns=COLUMNS)
    rows["text_a"] = np.resize(rows.text_a[:topics], len(rows))
    settings = {"model": model, "epochs": 1, "device": "cpu"}
    run = pairtune.train(rows[:100], rows[100:], output_dir=tmp_path / "run", **settings)
    assert run["start"]["order"] == order
