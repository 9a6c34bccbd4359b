"""A model reads the columns that it was trained on, in every command and wherever it is copied."""

import json
import shutil

import pandas as pd
import pytest
from tiny import made_up_rows

import pairtune
from pairtune import PairtuneError


def table(rows, seed):
    """The label follows `title`. `body` is the title of another row, and tells nothing."""
    frame = pd.DataFrame(made_up_rows(rows, seed=seed), columns=["query", "title", "label"])
    frame.insert(2, "body", frame.title.sample(frac=1, random_state=seed).to_numpy())
    return frame


@pytest.fixture(scope="module")
def home(train, tmp_path_factory):
    home = tmp_path_factory.mktemp("columns")
    (home / "data").mkdir()
    for seed, (split, rows) in enumerate({"train": 192, "dev": 30, "test": 60}.items()):
        table(rows, seed).to_csv(home / "data" / f"{split}.csv", index=False)
    for name, columns in {
        "title": {"text_a_column": "query", "text_b_column": "title"},
        "body": {"text_a_column": "query", "text_b_column": "body"},
        "swapped": {"text_a_column": "2", "text_b_column": "1"},
        "single": {"text_a_column": "title", "single_text": True},
    }.items():
        train(home / name, data_dir=home / "data", dropout=0, **columns)
    return home


def score_of(run, metric="loss"):
    return json.loads((run / "run.json").read_text(encoding="utf-8"))["test"][metric]


@pytest.mark.slow
@pytest.mark.parametrize("names", ["title body", "body title", "single body", "swapped single"])
@pytest.mark.parametrize("source", ["own", "file"])
def test_compare_gives_each_model_its_own_texts(home, names, source):
    runs = [home / name for name in names.split()]
    file = home / "data/test.csv" if source == "file" else None
    found = pairtune.compare(*runs, file=file, metric="loss")
    scores = [side["score"] for side in found["checkpoints"]]
    assert scores == pytest.approx([score_of(run) for run in runs], rel=1e-4)
    assert len({round(score, 3) for score in scores}) == 2


@pytest.mark.slow
def test_compare_finds_the_held_out_rows_for_each_model(train, tmp_path, capsys):
    rows = table(200, 0)
    rows.assign(query=rows["query"] + [f" {n}" for n in range(200)]).to_csv(
        tmp_path / "all.csv", index=False
    )
    common = {"data_dir": tmp_path / "all.csv", "epochs": 1, "text_a_column": "query"}
    first, second = (train(tmp_path / c, text_b_column=c, **common) for c in ("title", "body"))
    single = train(tmp_path / "single", single_text=True, **common)
    capsys.readouterr()
    for runs in ([first, second, single], [single, second, first]):
        found = pairtune.compare(*runs, metric="loss")
        assert found["rows"] == first["data"]["test"]["rows"]
        scores = [side["score"] for side in found["checkpoints"]]
        assert scores == pytest.approx([run.test["loss"] for run in runs], rel=1e-4)
    assert "flatters" not in capsys.readouterr().err


@pytest.mark.slow
def test_compare_refuses_models_of_different_labels(home, train, tmp_path):
    frame = table(60, 0).assign(other=["yes", "no"] * 30)
    columns = {"text_a_column": "query", "text_b_column": "title", "label_column": "other"}
    other = train(tmp_path, data_dir=None, train=frame, epochs=1, **columns)
    with pytest.raises(PairtuneError, match="different columns.*--label_column"):
        pairtune.compare(home / "title", other, file=frame)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["title", "swapped"])
@pytest.mark.parametrize("form", ["run", "copy", "export"])
def test_every_command_reads_as_the_run_did(home, name, form, tmp_path):
    checkpoint, file = home / name, home / "data/test.csv"
    if form == "copy":
        checkpoint = shutil.copytree(checkpoint / "best", tmp_path / "alone")
    elif form == "export":
        checkpoint = pairtune.export(checkpoint, tmp_path / "onnx")["output"]
    loss = pairtune.evaluate(checkpoint, file=file)["file"]["loss"]
    assert loss == pytest.approx(score_of(home / name), rel=1e-3)
    expected = pd.read_csv(home / name / "test_predictions.csv")
    assert list(expected)[:4] == ["query", "title", "body", "label"]
    by_file = pairtune.predict(checkpoint, file).to_frame().probability_yes
    by_frame = pairtune.load(checkpoint).predict_proba(pd.read_csv(file))[:, 1]
    for found in (by_file, by_frame):
        assert list(found) == pytest.approx(list(expected.probability_yes), abs=1e-4)


@pytest.mark.slow
def test_an_export_of_a_released_run_takes_the_runs_flags_along(home, tmp_path):
    run = shutil.copytree(home / "title", tmp_path / "run")
    config = json.loads((run / "best/config.json").read_text(encoding="utf-8"))
    del config["pairtune"]["reading"], config["pairtune"]["positive"]
    (run / "best/config.json").write_text(json.dumps(config), encoding="utf-8")
    exported = pairtune.export(run, tmp_path / "onnx")["output"]
    loss = pairtune.evaluate(exported, file=home / "data/test.csv")["file"]["loss"]
    assert loss == pytest.approx(score_of(run), rel=1e-3)


def test_a_teacher_of_other_columns_is_refused(home, train, tmp_path):
    columns = {"text_a_column": "query", "text_b_column": "body", "data_dir": home / "data"}
    with pytest.raises(PairtuneError, match="Pass --text_b_column title"):
        train(tmp_path / "run", teacher=home / "title", **columns)


def test_a_released_model_keeps_the_columns_that_its_release_chose(trained_run, tmp_path, capsys):
    model = shutil.copytree(trained_run / "best", tmp_path / "model")
    config = json.loads((model / "config.json").read_text(encoding="utf-8"))
    del config["pairtune"]["reading"]
    (model / "config.json").write_text(json.dumps(config), encoding="utf-8")
    frame = table(30, 0).set_axis(["question", "claim", "evidence", "label"], axis=1)
    pairtune.predict(model, frame)
    assert "text_a = 'question', text_b = 'evidence'" in capsys.readouterr().err
