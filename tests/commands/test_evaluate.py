import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from tiny import made_up_rows, save_random_model, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main


def frame(rows=30, task="classification", columns=("text_a", "text_b", "label"), seed=9):
    return pd.DataFrame(made_up_rows(rows, task, seed), columns=list(columns))


def record_of(run):
    return json.loads((run / "run.json").read_text(encoding="utf-8"))


def assert_own_scores(result, run):
    for split in ("dev", "test"):
        for name, value in record_of(run)[split].items():
            stored = np.array(value, dtype=float)  # JSON has null for an undefined score.
            np.testing.assert_allclose(result[split][name], stored, 1e-3, 1e-5, err_msg=name)


def train(data, folder, model, **settings):
    return pairtune.train(data, output_dir=folder, model=model, epochs=1, **settings).output_dir


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["trained_run", "regression_run", "ranking_run", "bi_run", "single_run", "seeds_run"]
)
def test_a_run_gets_its_own_scores(request, name):
    run = request.getfixturevalue(name)
    assert_own_scores(pairtune.evaluate(run), run)
    assert_own_scores(pairtune.evaluate(run / "best", run.parent / "data"), run)


def test_the_command_prints_tables_or_json(trained_run, capsys):
    command = ["evaluate", "--checkpoint", str(trained_run)]
    assert main(command) == 0
    printed = capsys.readouterr().out
    for part in ("95% interval", "commonest label", "word overlap", "recall", "true \\ predicted"):
        assert part in printed
    assert main([*command, "--file", str(trained_run.parent / "data/test.csv"), "--json"]) == 0
    ((split, scores),) = json.loads(capsys.readouterr().out).items()
    assert split == "file"
    assert scores["accuracy"] == record_of(trained_run)["test"]["accuracy"]
    assert scores["accuracy_interval"][0] < scores["accuracy"] <= scores["accuracy_interval"][1]
    assert scores["commonest_label_accuracy"] == pytest.approx(2 / 3)


@pytest.mark.slow
def test_reading_settings_follow_the_runs_data_and_no_other(random_bert, tmp_path, capsys):
    data, moved = tmp_path / "all.csv", tmp_path / "moved.csv"
    frame(150, columns=["x", "y", "z"]).assign(label="noise").to_csv(data, index=False)
    columns = {"text_a_column": "x", "text_b_column": "y", "label_column": "z"}
    run = train(data, tmp_path / "run", random_bert, max_rows=100, **columns)
    assert_own_scores(pairtune.evaluate(run, data), run)

    usual = pairtune.evaluate(run, file=frame(120))
    assert "file: 120 rows" in str(usual)
    alike = frame(120, columns=["x", "y", "z"]).assign(label="noise")
    assert pairtune.evaluate(run, file=alike).to_dict() == usual.to_dict()
    assert "Baselines learn from" in capsys.readouterr().err

    data.rename(moved)
    assert_own_scores(pairtune.evaluate(run, moved), run)
    with pytest.raises(PairtuneError, match="no longer there"):
        pairtune.evaluate(run)
    assert "word_overlap_accuracy" in pairtune.evaluate(run, file=frame())["file"]
    assert "cross-validated" in capsys.readouterr().err


def test_a_run_from_a_dataframe(random_bert, tmp_path):
    run = train(frame(100), tmp_path / "run", random_bert)
    assert_own_scores(pairtune.evaluate(run, frame(100)), run)
    assert list(pairtune.evaluate(run, frame(40, seed=1)).to_dict()) == ["file"]
    with pytest.raises(PairtuneError, match="--data_dir DIR or --file"):
        pairtune.evaluate(run)


def test_changed_data_is_pointed_out(random_bert, tmp_path, capsys):
    run = train(write_data(tmp_path / "data"), tmp_path / "run", random_bert)
    frame().to_csv(tmp_path / "data/test.csv", index=False)
    assert "test: 30 rows" in str(pairtune.evaluate(run))
    assert "changed since the run (test)" in capsys.readouterr().err


def test_folders_that_lack_splits_or_labels(trained_run, tmp_path):
    frame().drop(columns="label").to_csv(tmp_path / "test.csv", index=False)
    with pytest.raises(PairtuneError, match="no labels in .*test.csv.*pairtune predict"):
        pairtune.evaluate(trained_run, tmp_path)
    frame().to_csv(tmp_path / "dev.csv", index=False)
    assert list(pairtune.evaluate(trained_run, tmp_path).to_dict()) == ["dev"]
    (tmp_path / "dev.csv").replace(tmp_path / "test.csv")
    assert list(pairtune.evaluate(trained_run, tmp_path).to_dict()) == ["test"]


def test_rows_from_train_are_noticed(trained_run):
    seen = pd.read_csv(trained_run.parent / "data/train.csv").head(7)
    both = pairtune.evaluate(trained_run, file=pd.concat([seen, frame()]))["file"]
    assert both["leaked_rows"] == 7
    fresh = pairtune.evaluate(trained_run, file=frame())["file"]
    assert both["loss_without_leaks"] == pytest.approx(fresh["loss"], rel=1e-3)


def test_calibration_is_applied_on_request(trained_run, regression_run, tmp_path):
    best = shutil.copytree(trained_run / "best", tmp_path / "model")
    config = json.loads((best / "config.json").read_text())
    config["pairtune"]["decision"]["calibration"] = {"temperature": 1000.0, "threshold": 0.4}
    (best / "config.json").write_text(json.dumps(config))
    plain, mended = (
        pairtune.evaluate(best, file=frame(), calibrated=flag)["file"] for flag in (False, True)
    )
    assert plain["accuracy"] > 0.6
    assert mended["accuracy"] == pytest.approx(1 / 3)
    assert mended["loss"] == pytest.approx(0.693, abs=0.01)
    with pytest.raises(PairtuneError, match="this task is regression"):
        pairtune.evaluate(regression_run, calibrated=True)


@pytest.mark.slow
def test_any_classifier_is_scored_by_label_name(tmp_path):
    from transformers import pipeline

    names = {0: "TRAVEL", 1: "Fruit", 2: "COLOUR"}
    model = save_random_model(tmp_path / "model", head=True, id2label=names)
    data = frame(30, "three")
    inputs = [{"text": a, "text_pair": b} for a, b, _ in data.values]
    answers = pipeline("text-classification", model, device="cpu")(inputs, top_k=None)
    chances = [[e["score"] for e in sorted(a, key=lambda e: e["label"].lower())] for a in answers]
    scores = pairtune.evaluate(model, file=data, precision="fp32")["file"]
    assert scores["loss"] == pytest.approx(
        metrics.log_loss(data.label, np.float32(chances)), abs=1e-4
    )
    with pytest.raises(PairtuneError, match="label 'yes' is not in .*'TRAVEL'"):
        pairtune.evaluate(model, file=frame())
    with pytest.raises(PairtuneError, match="no temperature fitted on dev"):
        pairtune.evaluate(model, file=data, calibrated=True)
    folder = write_data(tmp_path / "data", "three")
    plain, mended = (pairtune.evaluate(model, folder, calibrated=flag) for flag in (False, True))
    assert mended["dev"]["loss"] < plain["dev"]["loss"]


def test_any_classifier_can_read_single_texts(tmp_path):
    model = save_random_model(tmp_path, head=True, num_labels=2, id2label={0: "no", 1: "yes"})
    texts = frame(columns=["first", "text", "label"]).drop(columns="first")
    assert (
        pairtune.evaluate(model, file=texts, single_text=True)["file"]["word_counts_accuracy"] > 0.9
    )


def test_unnamed_classes_match_numbers(tmp_path):
    model = save_random_model(tmp_path, head=True, num_labels=2)
    assert "accuracy" in pairtune.evaluate(model, file=frame(32, "ranking"))["file"]
    assert "map" in pairtune.evaluate(model, file=frame(32, "ranking"), task="ranking")["file"]
    with pytest.raises(PairtuneError, match="id2label"):
        pairtune.evaluate(model, file=frame())


@pytest.mark.parametrize(
    ("task", "metric"), [("ranking", "map"), ("regression", "pearson"), ("classification", "f1")]
)
def test_one_output_is_read_by_the_data(tmp_path, capsys, task, metric):
    model = save_random_model(tmp_path, head=True, num_labels=1)
    assert metric in pairtune.evaluate(model, file=frame(32, task))["file"]
    assert f"Task: {task}" in capsys.readouterr().err


def test_refusals(trained_run, random_bert, tmp_path):
    with pytest.raises(PairtuneError, match="no trained head"):
        pairtune.evaluate(random_bert, file=frame())
    with pytest.raises(PairtuneError, match="not both"):
        pairtune.evaluate(trained_run, tmp_path, file=frame())
    with pytest.raises(PairtuneError, match="--data_dir"):
        pairtune.evaluate(trained_run, file=tmp_path)
    with pytest.raises(PairtuneError, match="nothing to rank"):
        pairtune.evaluate(trained_run, file=frame(6), task="ranking")
