"""What a finished run says and stores."""

import gc
import json
import shutil
import weakref

import pandas as pd
import pytest
from runs import before_step, killed_at, record_of
from tiny import made_up_rows, save_random_model, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.training.engine import Engine

pytestmark = pytest.mark.slow


def frame(rows, task="classification", seed=0):
    return pd.DataFrame(made_up_rows(rows, task, seed), columns=["text_a", "text_b", "label"])


def test_the_consoles_warnings_are_in_the_record_and_the_report(train, tmp_path, capsys):
    run = train(tmp_path, max_length=8, long_text="truncate", epochs=1, learning_rate=1e-9)
    lines = capsys.readouterr().err.splitlines()
    said = [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]
    assert run["warnings"] == said
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("of the rows are cut", "The model is clearly worse than"):
        assert words in " ".join(said) and words in page
    assert "the base model (" in run["verdict"].partition("clearly below")[2]


def test_an_escape_in_a_folders_name_reaches_neither_console_nor_report(train, tmp_path, capsys):
    folder = tmp_path / "a\x1b[2Jb"
    train(folder / "run\x1b", data_dir=write_data(folder), epochs=1)
    page = (folder / "run\x1b" / "report.html").read_text(encoding="utf-8")
    for text in (page, "".join(capsys.readouterr())):
        assert "\x1b" not in text and r"a\x1b[2Jb" in text


def test_the_start_is_scored_as_it_is_when_its_head_is_kept(train, data, tmp_path, capsys):
    model = save_random_model(
        tmp_path / "model", head=True, id2label={0: "yes", 1: "no"}, num_labels=2
    )
    run = train(tmp_path / "run", model=model)
    before = pairtune.evaluate(model, data)["test"]
    assert run["baselines"]["test"]["start"]["loss"] == pytest.approx(before["loss"], rel=1e-4)
    assert run.test["accuracy"] > before["accuracy"]
    out, err = capsys.readouterr()
    assert "base model" in out and "did not beat" not in err


@pytest.mark.parametrize("task", ["classification", "regression", "ranking"])
def test_held_out_rows_are_written_as_predict_would_write_them(task, train, tmp_path):
    rows = frame(200, task).assign(note=[f"n{at}" for at in range(200)])
    rows.to_csv(tmp_path / "all.csv", index=False)
    run = train(tmp_path / "run", data_dir=tmp_path / "all.csv", task=task, epochs=1)
    for split in ("dev", "test"):
        written = pd.read_csv(run.output_dir / f"{split}_predictions.csv")
        assert len(written) == run["data"][split]["rows"]
        own = rows.set_index("note").loc[written.note].reset_index()[list(rows)]
        expected = pairtune.predict(run, own).to_frame()
        pd.testing.assert_frame_equal(written, expected, check_dtype=False, rtol=1e-4)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize(("low", "step"), [(2003.9, 0.5), (250_000, 1000)])
def test_scores_keep_their_scale_in_16_bits(precision, low, step, train, tmp_path):
    rows = frame(48, "regression")
    rows["label"] = low + step * (rows.label - 100) / 40
    settings = {"train": rows, "dev": rows, "data_dir": None, "task": "regression", "epochs": 2}
    run = train(tmp_path, precision=precision, **settings)
    exact = pairtune.load(run, precision="fp32").predict(rows)
    written = pd.read_csv(tmp_path / "dev_predictions.csv").prediction
    assert low - step < min(exact) < max(exact) < low + 3 * step
    for found in (written, pairtune.load(run, precision=precision).predict(rows)):
        assert list(found) == pytest.approx(exact, abs=step / 20)


def test_the_positive_label_is_stored_with_the_model(train, data, tmp_path, capsys):
    run = train(tmp_path / "run", positive_label="no", epochs=1)
    alone = shutil.copytree(run.output_dir / "best", tmp_path / "alone")
    capsys.readouterr()
    assert pairtune.evaluate(alone, data)["test"]["f1"] == run.test["f1"]
    assert "Positive label: 'no'" in capsys.readouterr().err
    assert pairtune.evaluate(alone, data, positive_label="yes")["test"]["f1"] != run.test["f1"]


def test_a_ranker_that_an_earlier_release_trained_backwards_says_so(ranking_run, tmp_path, capsys):
    model = shutil.copytree(ranking_run / "best", tmp_path / "model")
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    config["pairtune"] |= {"labels": ["accepted", "rejected"], "positive": None}
    (model / "config.json").write_text(json.dumps(config), encoding="utf-8")
    pairtune.load(model)
    assert (
        "ranks backwards. Train it again with --positive_label accepted" in capsys.readouterr().err
    )


def test_a_checkpoint_opens_without_newer_fields_and_with_unknown_ones(trained_run, tmp_path):
    model = shutil.copytree(trained_run / "best", tmp_path / "model")
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    config["pairtune"] = {key: config["pairtune"][key] for key in ("task", "labels", "max_length")}
    config["pairtune"]["from_a_later_release"] = 1
    (model / "config.json").write_text(json.dumps(config), encoding="utf-8")
    found, expected = (pairtune.load(m).predict_proba([("a", "b")]) for m in (model, trained_run))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("step", [8, 18 + 8])
def test_an_unfinished_run_has_no_ensemble(step, train, tmp_path):
    with killed_at(step):
        train(tmp_path, seeds=2)
    with pytest.raises(PairtuneError, match="not finished.*--resume"):
        pairtune.load(tmp_path, ensemble=True)
    assert pairtune.load(tmp_path).labels == ["no", "yes"]


def test_rows_that_the_starting_run_has_seen_are_pointed_out(train, data, tmp_path, capsys):
    folder = shutil.copytree(data, tmp_path / "data")
    parent = train(tmp_path / "parent", data_dir=folder, epochs=1)
    child = train(
        tmp_path / "child", model=parent, train=frame(40, seed=7), data_dir=None, epochs=1
    )
    assert "has trained on" not in capsys.readouterr().err
    seen = pd.read_csv(folder / "train.csv").head(9)
    shutil.rmtree(folder)
    frames = {"train": frame(40, seed=8), "dev": frame(9, seed=9), "test": seen, "data_dir": None}
    train(tmp_path / "grandchild", model=child, epochs=1, **frames)
    assert (
        "has trained on 9 of the 9 rows of test"
        in record_of(tmp_path / "grandchild")["warnings"][0]
    )
    alone = shutil.copytree(tmp_path / "child/best", tmp_path / "alone")
    assert "not at hand" in train(tmp_path / "last", model=alone, epochs=1)["warnings"][0]


def test_files_that_flags_name_are_found_again_from_elsewhere(train, data, tmp_path, monkeypatch):
    monkeypatch.chdir(data)
    named = {"train_file": "train.csv", "dev_file": "test.csv", "data_dir": None}
    with killed_at(8):
        train(tmp_path / "run", **named)
    monkeypatch.chdir(tmp_path)
    run = pairtune.train(output_dir="run", resume=True)
    assert run["data_dir"] == str(data / "train.csv") and run.test is None
    assert pairtune.evaluate("run")["dev"]["loss"] == pytest.approx(run.dev["loss"])


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_a_kept_traceback_does_not_keep_the_engine(error, train, tmp_path, monkeypatch):
    engines, real = [], Engine.start
    monkeypatch.setattr(
        Engine, "start", lambda e, *a: engines.append(weakref.ref(e)) or real(e, *a)
    )

    def stop():
        raise error

    with before_step(8, stop), pytest.raises(error) as kept:
        train(tmp_path)
    gc.collect()
    assert kept.value.__traceback__ and engines and engines[0]() is None


def test_files_that_flags_name_move_with_their_folder_and_no_other(train, data, tmp_path):
    folder = write_data(tmp_path / "data", sizes=(96, 30))
    for split, name in {"train": "a.csv", "dev": "b.csv"}.items():
        (folder / f"{split}.csv").rename(folder / name)
    named = {"train_file": "a.csv", "dev_file": "b.csv"}
    with killed_at(8):
        train(tmp_path / "run", data_dir=folder, **named)
    run = train(tmp_path / "run", data_dir=folder.rename(tmp_path / "moved"), resume=True, **named)
    assert "dev: 30 rows" in str(pairtune.evaluate(run))
    assert "dev: 24 rows" in str(pairtune.evaluate(run, data))
