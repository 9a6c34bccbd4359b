"""What is chosen for the user: model, recipe, seeds, search and suspect rows."""

import csv
import json
import signal
import tomllib
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from runs import before_step, killed_at, record_of, results_of, weights_of
from tiny import made_up_rows

import pairtune
from pairtune import Config
from pairtune.data.read.reader import read_pairs
from pairtune.models.hardware import Hardware
from pairtune.training import engine, job, search
from pairtune.training.recipe import Recipe, choose_model, fill_recipe, recipe_for

ENGLISH = "Where can I see the status of my order?"
CHINESE = "我在哪里可以查看订单的状态"
GERMAN = "Wo kann ich den Stand meiner Bestellung sehen und wann wird sie geliefert?"


@pytest.mark.parametrize(
    ("text", "device", "preset", "model"),
    [
        (ENGLISH, "cpu", None, "sentence-transformers/all-MiniLM-L6-v2"),
        (ENGLISH, "cuda", None, "google-bert/bert-base-uncased"),
        (ENGLISH, "cuda", "fast", "sentence-transformers/all-MiniLM-L6-v2"),
        (ENGLISH, "cpu", "best", "cross-encoder/nli-deberta-v3-base"),
        (CHINESE, "cpu", None, "google-bert/bert-base-chinese"),
        (CHINESE, "cuda", "best", "google-bert/bert-base-chinese"),
        (GERMAN, "cpu", None, "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"),
        (GERMAN, "cuda", None, "google-bert/bert-base-multilingual-cased"),
    ],
)
def test_the_model_follows_language_device_and_preset(text, device, preset, model, capsys):
    pairs = read_pairs(pd.DataFrame({"text_a": [text] * 9, "text_b": [text] * 9}), Config())
    hardware = Hardware(torch.device(device), "fp32")
    assert choose_model(Config(preset=preset), pairs, hardware) == model
    assert f"{model}, because" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "changes", "advised"),
    [
        (ENGLISH, {}, True),
        (GERMAN, {}, False),
        (ENGLISH, {"task": "auto"}, False),
        (ENGLISH, {"encoder": "bi"}, False),
        (ENGLISH, {"model": "my-model"}, False),
    ],
)
def test_english_ranking_is_told_of_a_trained_reranker(text, changes, advised, capsys):
    pairs = read_pairs(pd.DataFrame({"text_a": [text] * 9, "text_b": [text] * 9}), Config())
    config = Config(**{"task": "ranking"} | changes)
    choose_model(config, pairs, Hardware(torch.device("cpu"), "fp32"))
    assert ("--model cross-encoder/ms-marco-MiniLM-L6-v2" in capsys.readouterr().err) == advised


@pytest.mark.parametrize(
    ("family", "layers", "width", "recipe"),
    [
        ("bert", 12, 768, (2e-4, 0.8)),
        ("bert", 6, 384, (4e-4, 0.8)),
        ("bert", 24, 1024, (1e-5, 1.0)),
        ("roberta", 12, 768, (2e-5, 1.0)),
        ("deberta-v2", 12, 768, (1e-4, 0.8)),
        ("deberta-v2", 24, 1536, (1e-5, 1.0)),
    ],
)
def test_each_family_has_its_recipe(family, layers, width, recipe):
    model = SimpleNamespace(
        model_type=family, num_hidden_layers=layers, hidden_size=width, vocab_size=30_000
    )
    assert recipe_for(model, keeps_head=False)[:2] == recipe


@pytest.mark.parametrize(("words", "keeps_head"), [(128_100, True), (251_000, False)])
def test_a_kept_head_and_multilingual_deberta_get_the_cautious_recipe(words, keeps_head):
    model = SimpleNamespace(model_type="deberta-v2", vocab_size=words)
    assert recipe_for(model, keeps_head)[:2] == (2e-5, 1.0)


def test_a_run_resumes_with_its_own_recipe_when_the_default_has_changed(
    train, tmp_path, monkeypatch
):
    whole = train(tmp_path / "whole", learning_rate=None)
    with killed_at(8):
        train(tmp_path / "run", learning_rate=None)
    monkeypatch.setattr(job, "recipe_for", lambda *_: Recipe(7e-3, 0.5, "a later release"))
    train(tmp_path / "run", learning_rate=None, resume=True)
    assert results_of(tmp_path / "run") == results_of(whole.output_dir)
    assert train(tmp_path / "new", learning_rate=None)["config"]["layer_decay"] == 0.5


@pytest.mark.parametrize(
    ("given", "rows", "expected"),
    [
        ({}, 3668, (2e-4, 0.8, 3)),
        ({"learning_rate": 3e-5}, 3668, (3e-5, 1.0, 3)),
        ({"learning_rate": 3e-5, "layer_decay": 0.9}, 3668, (3e-5, 0.9, 3)),
        ({"layer_decay": 1.0}, 3668, (5e-5, 1.0, 3)),
        ({}, 400, (2e-4, 0.8, 8)),
        ({}, 10, (2e-4, 0.8, 20)),
        ({"epochs": 1}, 10, (2e-4, 0.8, 1)),
    ],
)
def test_given_settings_override_the_recipe(given, rows, expected):
    config = fill_recipe(Config(**given), Recipe(2e-4, 0.8, "BERT"), rows)
    assert (config.learning_rate, config.layer_decay, config.epochs) == expected


def test_each_seed_equals_a_run_of_its_own_and_the_best_is_kept(train, tmp_path):
    run = train(tmp_path / "all", seeds=3, epochs=1)
    alone = train(tmp_path / "one", seed=44, epochs=1)
    assert (
        results_of(run.output_dir / "seed-44")["weights"] == results_of(alone.output_dir)["weights"]
    )
    seeds = run["seeds"]
    best = max(seeds, key=lambda seed: (seed["dev"]["accuracy"], -seed["dev"]["loss"]))
    torch.testing.assert_close(
        weights_of(run.output_dir), weights_of(run.output_dir / f"seed-{best['seed']}")
    )
    losses = [seed["test"]["loss"] for seed in seeds]
    assert run.test["loss"] == best["test"]["loss"] and len(set(losses)) == 3
    assert run["mean"]["test"]["loss"] == pytest.approx(np.mean(losses))
    assert run["spread"]["test"]["loss"] == pytest.approx(np.std(losses, ddof=1))

    pairs = [row[:2] for row in made_up_rows(5)]
    each = [pairtune.load(run.output_dir / f"seed-{n}").predict_proba(pairs) for n in (42, 43, 44)]
    together = pairtune.load(run.output_dir, ensemble=True).predict_proba(pairs)
    np.testing.assert_allclose(together, np.mean(each, 0), atol=1e-5)
    scored = pairtune.evaluate(run.output_dir, ensemble=True)
    assert scored["test"]["loss"] == pytest.approx(run["ensemble"]["test"]["loss"])


def test_seeds_resume_where_they_stopped(train, tmp_path):
    whole = train(tmp_path / "whole", seeds=2)
    with killed_at(18 + 8):
        train(tmp_path / "run", seeds=2)
    with before_step(0, None) as steps:
        train(tmp_path / "run", seeds=2, resume=True)
    assert len(steps) == 12
    assert results_of(tmp_path / "run") == results_of(whole.output_dir)


def test_a_collapsed_seed_is_named(train, tmp_path, capsys):
    run = train(tmp_path, seeds=2, epochs=1, learning_rate=1e-4, batch_size=4)
    assert run["seeds"][1]["collapsed"]
    assert "Seed 43 collapsed" in capsys.readouterr().err


@pytest.fixture
def step_clock(monkeypatch):
    """A search's clock that gains a second with each step."""
    with before_step(0, None) as steps:
        monkeypatch.setattr(search, "time", SimpleNamespace(monotonic=lambda: float(len(steps))))
        yield steps


def test_search_starts_from_the_recipe_keeps_its_time_and_never_sees_test(
    train, tmp_path, step_clock, monkeypatch
):
    scored, real = [], engine.Engine.predict
    monkeypatch.setattr(
        engine.Engine,
        "predict",
        lambda engine, tokens, *rows: scored.append(tokens) or real(engine, tokens, *rows),
    )
    run = train(tmp_path, search=2, learning_rate=None, epochs=2)
    trials = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert len(step_clock) == 120 + 12 and len(trials) >= 9
    assert trials[0]["settings"] == {"learning_rate": 4e-4, "layer_decay": 0.8}
    assert not all(trial["complete"] for trial in trials)
    assert all(tokens is scored[0] for tokens in scored[:-1]) and scored[-1] is not scored[0]

    best = max(max((d["accuracy"], -d["loss"]) for d in t["dev"]) for t in trials if t["complete"])
    assert (run.dev["accuracy"], -run.dev["loss"]) == pytest.approx(best)
    winner = Config(**tomllib.loads((tmp_path / "search.toml").read_text()))
    assert winner.learning_rate == run["config"]["learning_rate"] and winner.search is None
    again = pairtune.train(replace(winner, data_dir=run["data_dir"], output_dir=tmp_path / "again"))
    assert again.test == run.test


def test_search_resumes_with_its_trials_and_the_time_that_is_left(train, tmp_path, step_clock):
    settings = {"search": 1, "learning_rate": None, "epochs": 2}
    stop = before_step(30, lambda: signal.raise_signal(signal.SIGTERM))
    with stop, pytest.raises(KeyboardInterrupt):
        train(tmp_path, **settings)
    first = json.loads((tmp_path / "search.json").read_text())["trials"]
    train(tmp_path, resume=True, **settings)
    trials = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert len(first) == 2 < len(trials) and trials[:2] == first
    assert len(step_clock) == 60 + 12
    assert record_of(tmp_path)["search"]["trials"] == len(trials)


def test_suspects_ranks_flipped_labels_first_with_their_lines(random_bert, tmp_path):
    rows, flipped = [list(row) for row in made_up_rows(450)], [4, 60, 121]
    for row in flipped:
        rows[row][2] = "no" if rows[row][2] == "yes" else "yes"
    pd.DataFrame(rows, columns=["text_a", "text_b", "label"]).to_csv(
        tmp_path / "train.csv", index=False
    )
    found = pairtune.suspects(
        tmp_path,
        model=random_bert,
        folds=3,
        learning_rate=3e-3,
        batch_size=16,
        epochs=4,
        dropout=0,
        output=tmp_path / "out.csv",
    )
    assert {row["line"] for row in found.rows[:5]} >= {row + 2 for row in flipped}
    assert f"line {found.rows[0]['line']}: labelled" in str(found)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 450
