"""The main job needs no glue: a short console, a run that repeats, and answers as asked."""

import logging
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import results_of
from tiny import made_up_rows, save_random_model, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.data.labels import label_values

pytestmark = pytest.mark.slow

ROWS = pd.DataFrame(made_up_rows(48, seed=9), columns=["text_a", "text_b", "label"])
NUMBERED = ROWS.assign(label=(ROWS.label == "yes").astype(int))
NLI = ["contradiction", "entailment", "neutral"]


@pytest.fixture(scope="module")
def numbered(train, tmp_path_factory):
    """A run on a DataFrame whose labels are 0 and 1."""
    return train(tmp_path_factory.mktemp("numbered"), data_dir=NUMBERED, dev=NUMBERED[:24])


@pytest.fixture(scope="module")
def nli(tmp_path_factory):
    return save_random_model(
        tmp_path_factory.mktemp("nli"), head=True, id2label=dict(enumerate(NLI))
    )


def test_a_run_says_little_and_its_config_file_repeats_it(
    tiny_starts, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    write_data("data", sizes=(320, 24, 24))
    assert main(["train", "--data_dir", "data", "--seed", "7", "--device", "cpu"]) == 0
    out, err = capsys.readouterr()
    assert len((out + err).splitlines()) <= 30
    assert len(out.split("\n\n")[0].splitlines()) == 1 + 4
    assert all(part in out for part in ("dev acc", "elapsed", "RAM used", "Next:", "Report:"))

    first = tmp_path / "models/data"
    monkeypatch.chdir(first)
    assert main(["train", "--config", "config.toml", "--output_dir", "../again"]) == 0
    assert results_of(tmp_path / "models/again") == results_of(first)

    monkeypatch.chdir(tmp_path)
    assert main(["evaluate"]) == 0
    assert f"Checkpoint: {Path('models/again')}, the newest run" in capsys.readouterr().err


def test_the_config_file_is_replaced_with_its_run_unless_it_is_the_users(train, tmp_path):
    path = tmp_path / "config.toml"
    for seed in (1, 2):
        train(tmp_path, epochs=1, seed=seed, overwrite=True)
        assert tomllib.loads(path.read_text())["seed"] == seed
    path.write_text("seed = 3")
    train(tmp_path, epochs=1, config=path, overwrite=True)
    assert path.read_text() == "seed = 3"


def test_a_run_on_a_frame_is_never_repeated_on_the_sample(numbered, tmp_path):
    with pytest.raises(PairtuneError, match="YOUR_DATA"):
        pairtune.train(config=numbered.output_dir / "config.toml", output_dir=tmp_path)


def test_it_says_what_a_given_rate_changes(train, tiny_starts, tmp_path, capsys):
    train(tmp_path / "plain", model=None, epochs=1)
    said = capsys.readouterr().err
    assert "--layer_decay 0.8" in said and "the word embeddings are trained too" in said
    train(tmp_path / "flat", epochs=1, learning_rate=None, layer_decay=1)
    assert "--layer_decay lowers the rate from 0.0004" in capsys.readouterr().err


def test_at_the_level_warning_only_warnings_are_printed(train, tmp_path, capsys):
    logging.getLogger("pairtune").setLevel(logging.WARNING)
    try:
        train(tmp_path, epochs=1, seeds=2)
    finally:
        logging.getLogger("pairtune").setLevel(logging.INFO)
    out, err = capsys.readouterr()
    assert out == "" and all(line.startswith("Warning: ") for line in err.splitlines())


def test_the_column_of_the_slices_is_not_called_unused(numbered, capsys):
    pairtune.evaluate(numbered, file=NUMBERED.assign(Source=["a", "b"] * 24, id=1), by="source")
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "Unused" in line]
    assert "'id'" in line and "Source" not in line


def test_predictions_compare_with_the_labels_beside_them(numbered, tmp_path):
    answers = pairtune.load(numbered).predict(NUMBERED)
    accuracy = np.mean(NUMBERED.label.astype(str) == answers)
    assert accuracy > 0
    NUMBERED.to_csv(tmp_path / "rows.csv", index=False)
    for rows in (NUMBERED, NUMBERED.astype(str), tmp_path / "rows.csv"):
        found = pairtune.predict(numbered, rows).to_frame()
        assert (found.prediction == found.label).mean() == accuracy
    result = pairtune.predict(numbered, NUMBERED.drop(columns="label"), columns="y=prediction")
    assert result.to_frame().y.tolist() == list(map(int, answers))
    assert [row["y"] for row in result["predictions"]] == answers


@pytest.mark.parametrize(
    ("labels", "values"),
    [
        (["-1", "0.5"], [-1, 0.5]),
        (["False", "True"], [False, True]),
        (["007", "8"], []),
        (["1.1", "1.10"], []),
        (["1", "other"], []),
        (["null", "1"], []),
    ],
)
def test_only_labels_that_spell_distinct_values_get_a_type(labels, values):
    assert repr(list(label_values(labels).values())) == repr(values)


def test_columns_make_a_submission_file_with_no_bom(numbered, tmp_path):
    rows, path = ROWS[["text_a", "text_b"]].assign(id=[f"é{n}" for n in range(48)]), tmp_path
    pairtune.predict(numbered, rows, path / "all.csv")
    pairtune.predict(numbered, rows, path / "few.csv", columns=["id", "target=probability_1"])
    assert (path / "few.csv").read_bytes().startswith("id,target\né0,".encode())
    everything, few = pd.read_csv(path / "all.csv"), pd.read_csv(path / "few.csv")
    assert few.target.tolist() == everything.probability_1.tolist()
    with pytest.raises(PairtuneError, match="names 'score', but the columns are .*'probability_1'"):
        pairtune.predict(numbered, rows, path / "no.csv", columns="id,target=score")
    with pytest.raises(PairtuneError, match="Parquet keeps every column"):
        pairtune.predict(numbered, rows, path / "no.parquet", columns="id")
    assert not list(path.glob("*no.*"))


def test_labels_are_mapped_onto_a_downloaded_models_classes(nli):
    from sklearn.metrics import log_loss, roc_auc_score

    rows = ROWS.assign(label=["supported", "partly", "unsupported"] * 16)
    probabilities = pairtune.load(nli).predict_proba(rows[["text_a", "text_b"]])
    with pytest.raises(PairtuneError, match="--label_map"):
        pairtune.evaluate(nli, file=rows)

    def scores(label_map):
        return pairtune.evaluate(nli, file=rows, label_map=label_map)["file"]

    found = scores("Supported=ENTAILMENT, partly=neutral, unsupported=contradiction")
    assert found["loss"] == pytest.approx(log_loss([1, 2, 0] * 16, probabilities), rel=1e-4)
    found = scores("supported=entailment,partly=neutral,unsupported=neutral")
    assert found["loss"] == pytest.approx(
        log_loss([1, 2, 2] * 16, probabilities, labels=range(3)), rel=1e-4
    )
    others = "neutral+contradiction"
    found = scores(f"supported=entailment,partly={others},unsupported={others}")
    truth = rows.label == "supported"
    assert found["loss"] == pytest.approx(log_loss(truth, probabilities[:, 1]), rel=1e-4)
    assert found["auc"] == pytest.approx(roc_auc_score(truth, probabilities[:, 1]))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"label_map": "yes=entails"}, "one of the model's: 'contradiction'"),
        ({"label_map": "yes=entailment"}, "label 'no' is not"),
        ({"label_map": "yes=entailment+neutral,no=neutral"}, "share no class"),
        ({"label_map": "neutral=entailment"}, "no name"),
        ({"label_map": "yes=entailment", "min_recall": 0.9}, "--min_recall cannot go with"),
    ],
)
def test_a_map_that_leaves_doubt_is_refused(nli, settings, words):
    with pytest.raises(PairtuneError, match=words):
        pairtune.evaluate(nli, file=ROWS, **settings)


def test_a_mapped_run_keeps_its_threshold(train, tmp_path):
    run = train(tmp_path, epochs=1, threshold=0.0)
    rows = ROWS.assign(label=ROWS.label.map({"yes": "b", "no": "a"}))
    found = pairtune.evaluate(run, file=rows, label_map="b=yes,a=no")["file"]
    assert (found["recall"], found["precision"]) == (1, pytest.approx(1 / 3))
