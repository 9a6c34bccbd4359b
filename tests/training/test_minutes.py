"""--minutes and --max_steps. The clock is made up, so that no test depends on speed."""

import tomllib
from itertools import product
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from runs import before_step, killed_at, results_of
from tiny import made_up_rows, save_random_model, write_conll, write_data
from token_helpers import make_pairs

import pairtune
from pairtune import Config, PairtuneError
from pairtune.models.devices import Hardware
from pairtune.tasks import Classification
from pairtune.training.auto import base_model, budget, pacing
from pairtune.training.auto.job import TrainingJob
from pairtune.training.auto.pacing import Pace
from pairtune.training.engine import Engine

TEXT = "Where can I see the status of the order that I placed last week?"


@pytest.fixture
def clock(monkeypatch):
    """Time passes only in steps, by `clock.step` seconds each."""
    clock, real = SimpleNamespace(now=0.0, step=1.0), Engine.step

    def step(*arguments):
        clock.now += clock.step
        real(*arguments)

    monkeypatch.setattr(Engine, "step", step)
    for module in ("training.auto.budget", "training.auto.pacing", "commands.train"):
        module = __import__(f"pairtune.{module}", fromlist=["time"])
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(budget.TimeBudget, "seconds_per_token", lambda *_: 1e-7)
    monkeypatch.setattr(pacing, "_PUBLISHING_SECONDS", 0)
    return clock


@pytest.fixture
def timed(train, clock):
    """The usual run, of 6 steps an epoch, with the epochs left open."""
    return lambda folder, **changes: train(folder, **{"epochs": None} | changes)


@pytest.mark.slow
def test_max_steps_ends_within_an_epoch_at_a_rate_near_zero(train, tmp_path):
    run = train(tmp_path / "whole", max_steps=8, warmup=0)
    assert (run["steps"], len(run.epochs), run["config"]["epochs"]) == (8, 2, 2)
    assert run.epochs[-1]["learning_rate"] == pytest.approx(3e-3 / 8)
    with killed_at(8):
        train(tmp_path / "run", max_steps=8, warmup=0, save_steps=1)
    train(tmp_path / "run", max_steps=8, warmup=0, resume=True)
    assert results_of(tmp_path / "run") == results_of(run.output_dir)


@pytest.mark.slow
def test_more_steps_than_the_epochs_have_change_nothing(train, unbroken, tmp_path):
    assert results_of(train(tmp_path, max_steps=100).output_dir) == unbroken


@pytest.mark.slow
@pytest.mark.parametrize(
    ("minutes", "given", "seeds"),
    [
        (0.5, {}, 1),
        (1.5, {}, 1),
        (1.5, {"batch_size": 96}, 2),
        (1, {"seeds": 2}, 2),
        (1, {"folds": 2}, 1),
    ],
)
def test_a_run_fills_its_minutes_and_its_config_repeats_it(
    minutes, given, seeds, timed, clock, tmp_path
):
    run = timed(tmp_path / "run", minutes=minutes, **given)
    assert 0.9 <= clock.now / (60 * minutes) <= 1.1 and run["config"]["seeds"] == seeds
    stored = run.output_dir / "config.toml"
    assert "minutes" not in tomllib.loads(stored.read_text())
    clock.step = 100
    again = pairtune.train(config=stored, output_dir=tmp_path / "again", device="cpu")
    assert results_of(again.output_dir) == results_of(run.output_dir)


@pytest.mark.slow
def test_a_resumed_run_keeps_its_steps_on_a_slower_machine(timed, clock, tmp_path):
    whole = timed(tmp_path / "whole", minutes=0.5)
    with killed_at(16):
        timed(tmp_path / "run", minutes=0.5)
    clock.step = 100
    timed(tmp_path / "run", minutes=0.5, resume=True)
    assert results_of(tmp_path / "run") == results_of(whole.output_dir)


@pytest.mark.slow
def test_given_epochs_are_not_exceeded_and_spare_time_goes_to_seeds(timed, tmp_path, capsys):
    run = timed(tmp_path, minutes=30, epochs=1)
    assert (run["steps"], run["config"]["seeds"]) == (6, 5)
    assert "More training would not help" in capsys.readouterr().err


@pytest.mark.slow
def test_seeds_that_the_minutes_chose_are_the_runs_own(timed, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_SEEDS", 2)
    monkeypatch.setattr(pacing, "_MOST_TIMED_STEPS", 3)
    with killed_at(3 + 6 + 2):  # In the second seed.
        timed(tmp_path, minutes=30, epochs=1)
    assert len(timed(tmp_path, minutes=30, epochs=1, resume=True)["seeds"]) == 2
    timed(tmp_path, epochs=1, overwrite=True)
    assert not list(tmp_path.glob("seed-*"))


@pytest.mark.slow
def test_a_machine_that_slows_down_still_ends_in_time(timed, clock, tmp_path):
    with before_step(20, lambda: setattr(clock, "step", 2.0)):
        run = timed(tmp_path, minutes=1)
    assert clock.now <= 66 and run["steps"] < run["config"]["max_steps"]
    assert any("slowed down" in line for line in run["warnings"])
    assert pairtune.evaluate(run)["test"]["loss"] == pytest.approx(run.test["loss"], rel=1e-3)


@pytest.mark.slow
def test_too_little_time_is_refused_and_an_earlier_run_is_kept(timed, clock, tmp_path):
    before = results_of(timed(tmp_path, epochs=1).output_dir)
    with before_step(0, None) as steps, pytest.raises(PairtuneError, match="Pass --minutes 0.2"):
        timed(tmp_path, minutes=0.02, overwrite=True)
    assert not steps
    clock.step = 20
    with pytest.raises(PairtuneError, match="--minutes 1 is too little"):
        timed(tmp_path, minutes=1, overwrite=True)
    assert results_of(tmp_path) == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["regression", "ranking", "tagging", "single", "bi", "few"])
def test_every_kind_of_run_can_be_timed(kind, train, tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_MOST_SEEDS", 1)
    monkeypatch.setattr(pacing, "_MOST_TIMED_STEPS", 3)
    task = kind if kind in ("regression", "ranking") else "classification"
    data = write_data(tmp_path / "data", task, single=kind == "single")
    settings = {
        "ranking": {"task": "ranking"},
        "bi": {"encoder": "bi"},
        "few": {"epochs": None, "learning_rate": None},
    }.get(kind, {})
    if kind == "tagging":
        data = write_conll(tmp_path / "words")
    run = train(tmp_path / "run", data_dir=data, minutes=60, max_steps=4, **settings)
    assert run["status"] == "complete" and run["timed"] == {"max_steps": 4}


@pytest.mark.slow
def test_the_steps_are_chosen_after_a_misleading_head_is_refitted(timed, clock, tmp_path):
    """Refitting brings smaller batches, and so more steps."""
    rows = pd.DataFrame(made_up_rows(400), columns=["text_a", "text_b", "label"])
    model = save_random_model(
        tmp_path / "model", "deberta-v3", head=True, id2label={0: "no", 1: "yes"}
    )
    data = {"data_dir": None, "train": rows[:340], "dev": rows[340:]}
    left_open = {"learning_rate": None, "batch_size": None}
    run = timed(tmp_path / "run", model=model, minutes=2, **data, **left_open)
    assert run["start"]["fitted_head"] and run["config"]["batch_size"] == 8
    assert run["config"]["seeds"] == 1 and 0.9 <= clock.now / 120 <= 1.1


def test_minutes_and_search_do_not_go_together(train, tmp_path):
    with pytest.raises(PairtuneError, match="Give only one"):
        train(tmp_path, minutes=5, search=1)


def test_the_steps_within_a_time_are_the_most_that_fit():
    pace = Pace(step=0.7, epoch_steps=9, epoch_end=2.1, model_end=3.3, run_end=4.9)
    for seconds, models in product((20.05, 33.05, 61.05, 500.05), (1, 2)):
        steps = pace.steps_within(seconds, models)
        assert pace.seconds(steps, models) <= seconds < pace.seconds(steps + 1, models)


@pytest.mark.parametrize(
    ("minutes", "speed", "model"),
    [
        (0.25, 1, "all-MiniLM-L6-v2"),
        (2, 1, "nli-deberta-v3-xsmall"),
        (10, 1, "nli-deberta-v3-base"),
        (10, 0.2, "nli-deberta-v3-xsmall"),
    ],
)
def test_the_base_model_follows_the_measured_speed(minutes, speed, model, clock, monkeypatch):
    per_token = budget.SCORING_SHARE * budget.catalog.NLI_SMALL.cost / speed
    monkeypatch.setattr(budget.TimeBudget, "seconds_per_token", lambda *_: per_token)
    monkeypatch.setattr(budget, "Model", lambda _: SimpleNamespace(length_limit=512))
    monkeypatch.setattr(budget.NetworkScorer, "frozen", lambda *_: SimpleNamespace(features=None))
    monkeypatch.setattr(base_model, "is_clearly_better", lambda *_: False)
    monkeypatch.setattr(base_model, "get_hf_file_metadata", lambda *_, **__: None)
    rows = make_pairs([TEXT] * 1000, [TEXT] * 1000)
    job = TrainingJob(
        Config(), Classification(("no", "yes")), {"train": rows, "dev": rows.first(200)}
    )
    name, _ = budget.TimeBudget(minutes, 0).choose_model(job, Hardware(torch.device("cpu"), "fp32"))
    assert name.endswith(model)


@pytest.mark.slow
def test_the_expected_time_is_printed_with_a_model_and_in_check(train, data, tmp_path, capsys):
    train(tmp_path, epochs=1)
    assert "Expect about" in capsys.readouterr().err
    found = pairtune.check(data)
    assert "Training: expect about" in str(found)
    assert found["expected_time"]["cpu"]["seconds"] > 0
