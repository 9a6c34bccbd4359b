"""--model with an earlier run: its rows are mixed in, none leaks, and forgetting is measured."""

import shutil

import pandas as pd
import pytest
from runs import killed_at, results_of, trainer_for
from tiny import made_up_rows, write_data

import pairtune
from pairtune.config import Config
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.training.retraining import Retraining

COLUMNS = ["text_a", "text_b", "label"]
pytestmark = pytest.mark.slow


def new_rows(count, seed):
    """They contradict the old rows, unless the model heeds the word that they all begin with."""
    rows = pd.DataFrame(made_up_rows(count, seed=seed), columns=COLUMNS)
    labels = rows.label.map({"yes": "no", "no": "yes"})
    return rows.assign(text_a="unknown " * 3 + rows.text_a, label=labels)


def texts(rows):
    return {*zip(rows.text_a, rows.text_b, strict=True)}


def mixed(base, train, dev=None, **settings):
    splits = read_splits(
        {"train": train, "dev": new_rows(20, 9) if dev is None else dev}, Reading()
    )
    return Retraining.of(Config(model=base, **settings), splits)


@pytest.fixture(scope="module")
def first(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("first"), epochs=6)


@pytest.fixture(scope="module")
def new_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("new")
    new_rows(48, 5).to_csv(folder / "train.csv", index=False)
    new_rows(24, 6).to_csv(folder / "dev.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def retrain(first, new_data):
    return trainer_for(first, new_data, epochs=2)


@pytest.fixture(scope="module")
def second(retrain, tmp_path_factory):
    return retrain(tmp_path_factory.mktemp("second"))


def test_old_and_new_rows_are_scored_before_and_after(first, second, data):
    (old,), new = second["retrained"]["old"], second["retrained"]["new"]
    assert second["retrained"]["earlier_rows"] == 96 and second["data"]["train"]["rows"] == 48
    dev = pd.read_csv(data / "dev.csv")
    assert old["before"] == pytest.approx(first.dev["accuracy"])
    assert old["after"] == pytest.approx((pairtune.load(second).predict(dev) == dev.label).mean())
    assert new["after"] == pytest.approx(second.dev["accuracy"])
    assert "Old rows: accuracy went from" in (second.output_dir / "report.html").read_text("utf-8")


def test_the_earlier_dev_holds_training_back_even_across_a_resume(train, new_data, tmp_path):
    data = write_data(tmp_path / "data", sizes=(180, 120))
    first = train(tmp_path / "first", data_dir=data, epochs=4)
    retrain = trainer_for(first, new_data, earlier_rows=1, epochs=6, learning_rate=1e-2)
    whole = retrain(tmp_path / "whole")
    assert whole["retrained"]["old"][0]["after"] >= first.dev["accuracy"] - 0.015 > 0.9
    with killed_at(18):
        retrain(tmp_path / "cut")
    assert results_of(retrain(tmp_path / "cut", resume=True).output_dir) == results_of(
        whole.output_dir
    )


def test_forgetting_is_warned_of_where_dev_is_too_small_to_prevent_it(retrain, tmp_path):
    run = retrain(tmp_path, earlier_rows=1, epochs=6, learning_rate=1e-2)
    assert any("has forgotten" in line for line in run["warnings"])


def test_no_held_out_row_of_either_run_is_trained_on(first, data):
    old = {name: pd.read_csv(data / f"{name}.csv") for name in ("train", "dev", "test")}
    new, turned = (
        new_rows(30, 5),
        old["test"].rename(columns={"text_a": "text_b", "text_b": "text_a"}),
    )
    found = mixed(first, pd.concat([new, old["dev"], turned]), dev=old["train"][:10])
    assert texts(found.train) == texts(new) | texts(old["train"][10:])
    with pytest.raises(pairtune.PairtuneError, match="none is left to train on"):
        mixed(first, old["test"])


def test_a_newer_label_replaces_an_earlier_one(first, data):
    old = pd.read_csv(data / "train.csv")
    corrected = old[:6].assign(label=old.label[:6].map({"yes": "no", "no": "yes"}))
    assert mixed(first, corrected).train.labels == [*corrected.label, *old.label[6:]]


def test_a_third_run_remembers_the_first(second, data, new_data):
    found = mixed(second, new_rows(12, 7))
    earlier = [pd.read_csv(folder / "train.csv") for folder in (data, new_data)]
    assert texts(found.train) == texts(pd.concat([*earlier, new_rows(12, 7)]))
    assert len(found.earlier_devs) == 2


@pytest.mark.parametrize("task", ["regression", "ranking", "three"])
def test_other_tasks_are_retrained_too(task, train, tmp_path):
    data = write_data(tmp_path / "data", task, sizes=(48, 100))
    settings = {"task": task.replace("three", "auto"), "epochs": 1}
    first = train(tmp_path / "first", data_dir=data, **settings)
    rows = pd.DataFrame(made_up_rows(48, task, seed=5), columns=COLUMNS)
    rows = rows[rows.label != "colour"]  # The earlier rows bring that class back.
    new = {"data_dir": None, "train": rows[:24], "dev": rows[24:]}
    second = train(tmp_path / "second", model=first, **new, **settings)
    assert second["retrained"]["earlier_rows"] > 30 and second["labels"] == first["labels"]
    assert second["retrained"]["old"][0]["before"] == pytest.approx(first.dev[first["metric"]])


def test_another_task_mixes_in_nothing(first):
    rows = new_rows(30, 5)
    other = rows.assign(label=rows.label.map({"yes": "spam", "no": "ham"}))
    assert mixed(first, other, dev=other[:9]) is None
    assert mixed(first, rows, earlier_rows=0) is None


def test_it_resumes_to_the_same_end(retrain, second, tmp_path):
    with killed_at(12):
        retrain(tmp_path)
    resumed = retrain(tmp_path, resume=True)
    assert results_of(tmp_path) == results_of(second.output_dir)
    assert resumed["retrained"] == second["retrained"]


def test_without_the_earlier_rows_the_head_and_the_rate_stay(random_bert, new_data, tmp_path):
    data = write_data(tmp_path / "data")
    first = pairtune.train(data, model=random_bert, epochs=1, output_dir=tmp_path / "first")
    shutil.rmtree(data)
    run = pairtune.train(new_data, model=first, output_dir=tmp_path / "second")
    assert not run["start"]["fitted_head"] and run["config"]["learning_rate"] == 2e-5
    assert any("Forgetting was not measured" in line for line in run["warnings"])


def test_with_no_dev_the_new_rows_are_cross_validated(first, data, tmp_path):
    new = new_rows(30, 5)
    pd.concat([pd.read_csv(data / "dev.csv")[:3], new]).to_csv(tmp_path / "new.csv", index=False)
    run = pairtune.train(tmp_path / "new.csv", model=first, output_dir=tmp_path / "run")
    answers = pd.read_csv(run.output_dir / "dev_predictions.csv")
    assert answers.text_a.tolist() == new.text_a.tolist()
    accuracy = pytest.approx((answers.label == answers.prediction).mean())
    assert run["retrained"]["new"]["after"] == accuracy
    assert pairtune.evaluate(run)["dev"]["accuracy"] == accuracy
