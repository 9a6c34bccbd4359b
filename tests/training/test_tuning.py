"""What is chosen for the user: recipe, seeds, search and suspect rows."""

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
from engines import SPEC
from runs import before_step, killed_at, record_of, results_of, weights_of
from tiny import made_up_rows

import pairtune
from pairtune import Config
from pairtune.runs.record import Start
from pairtune.training import engine
from pairtune.training.auto import recipe, search
from pairtune.training.auto.recipe import Recipe, make_plan, recipe_for

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("family", "layers", "width", "expected"),
    [
        ("bert", 12, 768, (2e-4, 0.8)),
        ("bert", 6, 384, (4e-4, 0.8)),
        ("bert", 24, 1024, (1e-5, 1.0)),
        ("roberta", 12, 768, (2e-5, 1.0)),
        ("deberta-v2", 12, 768, (1e-4, 0.8)),
        ("deberta-v2", 24, 1536, (1e-5, 1.0)),
    ],
)
def test_each_family_has_its_recipe(family, layers, width, expected):
    model = SimpleNamespace(
        model_type=family, num_hidden_layers=layers, hidden_size=width, vocab_size=30_000
    )
    assert recipe_for(model, keeps_head=False)[:2] == expected


@pytest.mark.parametrize(("words", "keeps_head"), [(128_100, True), (251_000, False)])
def test_a_kept_head_and_multilingual_deberta_get_the_cautious_recipe(words, keeps_head):
    model = SimpleNamespace(model_type="deberta-v2", vocab_size=words)
    assert recipe_for(model, keeps_head)[:2] == (2e-5, 1.0)


@pytest.mark.parametrize(
    ("layers", "is_search", "expected"),
    [(6, True, (1e-4, 0.9)), (6, False, (2e-5, 1.0)), (12, True, (2e-5, 1.0))],
)
def test_a_small_reranker_learns_a_search_at_a_higher_rate(layers, is_search, expected):
    model = SimpleNamespace(model_type="bert", num_hidden_layers=layers, hidden_size=384)
    assert recipe_for(model, True, is_search)[:2] == expected


def test_a_run_resumes_with_its_own_recipe_when_the_default_has_changed(
    train, tmp_path, monkeypatch
):
    whole = train(tmp_path / "whole", learning_rate=None)
    with killed_at(8):
        train(tmp_path / "run", learning_rate=None)
    monkeypatch.setattr(recipe, "recipe_for", lambda *_: Recipe(7e-3, 0.5, "a later release"))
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
    bert = SimpleNamespace(model_type="bert", vocab_size=30_000)
    config = make_plan(Config(**given), "bert", bert, SPEC, Start(), False, rows)
    assert (config.learning_rate, config.layer_decay, config.epochs) == expected


@pytest.mark.parametrize(
    ("given", "rows", "distance", "expected"),
    [
        ({}, 1000, 0.9, (2e-4, 0.9, 8, 4)),
        ({}, 2500, 0.9, (2e-4, 0.9, 16, 4)),
        ({}, 400, 0.9, (2e-4, 0.9, 8, 4)),
        ({}, 60, 0.9, (2e-4, 0.9, 8, 4)),
        ({}, 1000, 0.5, (2e-4, 0.8, 8, 4)),
        ({}, 2490, 0.5, (1e-4, 0.8, 32, 3)),
        ({}, 3668, 0.9, (1e-4, 0.8, 32, 3)),
        ({"batch_size": 32}, 1000, 0.9, (2e-4, 0.9, 32, 4)),
        ({"teacher": "judge.toml"}, 1000, 0.9, (2e-4, 0.8, 16, 3)),
        ({"epochs": 1}, 1000, 0.9, (2e-4, 0.9, 8, 1)),
    ],
)
def test_a_small_set_trains_the_more_the_newer_its_task_is(given, rows, distance, expected):
    model = SimpleNamespace(model_type="deberta-v2", vocab_size=128_100, hidden_size=384)
    start = Start(fitted_head=True, distance=distance)
    plan = make_plan(Config(**given), "deberta", model, SPEC, start, False, rows)
    assert (plan.learning_rate, plan.layer_decay, plan.batch_size, plan.epochs) == expected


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
    scored, real = [], engine.Engine.outputs
    monkeypatch.setattr(
        engine.Engine,
        "outputs",
        lambda engine, tokens, *rows: scored.append(tokens) or real(engine, tokens, *rows),
    )
    run = train(tmp_path, search=2, learning_rate=None, epochs=2)
    trials = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert len(step_clock) == 120 + 12 and len(trials) >= 9
    assert trials[0]["settings"] == {"learning_rate": 4e-4, "layer_decay": 0.8}
    assert not all(trial["complete"] for trial in trials)
    *searched, test, swapped_dev = scored
    assert all(tokens is scored[0] for tokens in searched)
    assert test is not scored[0] and len(swapped_dev) == len(scored[0])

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
    assert {row["line"] for row in found["rows"][:5]} >= {row + 2 for row in flipped}
    assert f"line {found['rows'][0]['line']}: labelled" in str(found)
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert len(list(csv.DictReader(file))) == 450
