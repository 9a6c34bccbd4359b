import io
import json

import numpy as np
import pandas as pd
import pytest
import torch
from tiny import made_up_rows, save_random_model
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.data.read import stream_rows

FRAME = pd.DataFrame(made_up_rows(21, seed=9), columns=["text_a", "text_b", "label"])
PAIRS = list(zip(FRAME.text_a, FRAME.text_b, strict=True))
READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv": lambda path: pd.read_csv(path, sep="\t", dtype={"id": str}),
    "jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
    "xlsx": lambda path: pd.read_excel(path, dtype={"id": str}),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(
        "pairtune.batch.input_file.stream_rows",
        lambda source, options, _, **rest: stream_rows(source, options, 8, **rest),
    )


@pytest.fixture(scope="module")
def model(trained_run):
    return pairtune.load(trained_run)


@pytest.fixture(scope="module")
def logits(trained_run):
    """What plain transformers gives for PAIRS."""
    best = trained_run / "best"
    fed = AutoTokenizer.from_pretrained(best)(PAIRS, padding=True, return_tensors="pt")
    with torch.no_grad():
        return AutoModelForSequenceClassification.from_pretrained(best)(**fed).logits


def answers(*args, **settings):
    return pd.DataFrame(pairtune.predict(*args, **settings)["predictions"])


@pytest.mark.parametrize("suffix", READERS)
def test_rows_and_columns_are_kept_in_order(trained_run, logits, tmp_path, suffix):
    given = FRAME.assign(id=[f"{n:03}" for n in range(21)])[["id", "text_b", "label", "text_a"]]
    given.to_csv(tmp_path / "in.csv", index=False)
    result = pairtune.predict(trained_run, tmp_path / "in.csv", tmp_path / f"out.{suffix}")
    out = READERS[suffix](result["output"])
    assert result["rows"] == 21
    assert list(out) == [*given, "prediction", "probability_no", "probability_yes"]
    assert out[list(given)].to_numpy().tolist() == given.to_numpy().tolist()
    np.testing.assert_allclose(out.iloc[:, -2:], logits.softmax(1), atol=1e-5)
    assert list(out.prediction) == [["no", "yes"][n] for n in logits.argmax(1)]


def test_stdout_gets_every_row_and_nothing_else(trained_run, model, tmp_path, capsys):
    FRAME.assign(prediction="mine").to_parquet(tmp_path / "in.parquet")
    command = ["predict", "--checkpoint", str(trained_run)]
    assert main([*command, "--file", str(tmp_path / "in.parquet")]) == 0
    out = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert set(out.prediction) == {"mine"} and list(out.prediction_2) == model.predict(PAIRS)

    assert main([*command, "--text_a", "=1+1", "--text_b", "pear", "--json"]) == 0
    (row,) = json.loads(capsys.readouterr().out)["predictions"]
    assert [row["text_a"], row["prediction"]] == ["=1+1", *model.predict([("=1+1", "pear")])]


def test_mistakes_lose_nothing(trained_run, tmp_path):
    file, output = tmp_path / "in.csv", tmp_path / "out.csv"
    file.write_text(FRAME.to_csv(index=False) + "red, green,blue,no\n")
    output.write_text("earlier")
    for settings, message in [
        ({"file": file, "output": file, "overwrite": True}, "is the file being read"),
        ({"file": file, "output": output}, "--overwrite"),
        ({"file": file, "output": output, "overwrite": True}, "line 23"),
        ({"file": tmp_path / "*.tsv"}, "no files of data"),
        ({"file": file, "text_a": "a"}, "either --file"),
        ({}, "either --file"),
        ({"text_a": "a"}, "Add --text_b"),
    ]:
        with pytest.raises(PairtuneError, match=message):
            pairtune.predict(trained_run, **settings)
    assert output.read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_ranks_hold_when_a_query_is_scattered(ranking_run):
    given = FRAME[["text_a", "text_b"]].assign(query_id=[n % 4 for n in range(21)])
    given["text_a"] = [FRAME.text_a[n % 2] for n in given.query_id]
    for frame, key in [(given, "query_id"), (given.drop(columns="query_id"), "text_a")]:
        out = answers(ranking_run, frame)
        wanted = out.groupby(key).prediction.rank(ascending=False, method="first")
        assert list(out["rank"]) == list(wanted) and list(out.text_b) == list(given.text_b)


@pytest.mark.parametrize("run", ["regression_run", "bi_run", "single_run"])
@pytest.mark.downloads
def test_predictions_give_the_runs_own_test_score(request, run):
    folder = request.getfixturevalue(run)
    scores = json.loads((folder / "run.json").read_text())["test"]
    out = answers(folder, folder.parent / "data" / "test.csv")
    if run == "regression_run":
        assert list(out)[-2:] == ["label", "prediction"] and out.prediction.between(50, 250).all()
        assert out.prediction.corr(out.label.astype(float)) == pytest.approx(
            scores["pearson"], 1e-3
        )
    else:
        right = np.where(out.label == "yes", out.probability_yes, out.probability_no)
        assert -np.log(right).mean() == pytest.approx(scores["loss"], abs=1e-4)


def test_calibration_and_ensembles(trained_run, logits, seeds_run, regression_run):
    config = json.loads((trained_run / "best/config.json").read_text())
    stored = config["pairtune"]["decision"]["calibration"]
    out = answers(trained_run, FRAME, calibrated=True)
    wanted = (logits / stored["temperature"]).softmax(1)[:, 1]
    np.testing.assert_allclose(out.probability_yes, wanted, atol=1e-3)
    assert list(out.prediction == "yes") == list(out.probability_yes >= stored["threshold"])
    with pytest.raises(PairtuneError, match="--calibrated"):
        pairtune.load(regression_run, calibrated=True)

    each = [pairtune.load(seed).predict_proba(PAIRS) for seed in seeds_run.glob("seed-*")]
    together = pairtune.load(seeds_run, ensemble=True).predict_proba(PAIRS)
    np.testing.assert_allclose(together, np.mean(each, axis=0), atol=1e-5)


def test_the_runs_column_flags_are_reused_where_they_fit(tmp_path):
    odd = FRAME.set_axis(["x", "y", "z"], axis=1).assign(w="some other words here")[list("wyxz")]
    flags = {"text_a_column": "x", "text_b_column": "y", "label_column": "z"}
    model = save_random_model(tmp_path / "model")
    unlabelled = odd.drop(columns="z")
    run = pairtune.train(
        odd, odd, unlabelled, model=model, output_dir=tmp_path / "run", epochs=1, **flags
    )
    wanted = pairtune.load(run).predict_proba(PAIRS)
    for out in answers(run, unlabelled), answers(run, FRAME):
        np.testing.assert_allclose(out.iloc[:, -2:], wanted, atol=1e-6)
    written = pd.read_csv(next(run.output_dir.glob("*predictions.csv")))
    assert list(written.row) == list(range(1, 22))
    assert list(written)[:6] == ["row", "text_a", "text_b", "w", "y", "x"]
    np.testing.assert_allclose(written.iloc[:, -2:], wanted, atol=1e-5)


def test_load_takes_pairs_in_any_container(model, logits, single_run):
    assert model.labels == ["no", "yes"]
    for given in PAIRS, iter(PAIRS), np.array(PAIRS), FRAME, FRAME.iloc[:, ::-1]:
        np.testing.assert_allclose(model.predict_proba(given), logits.softmax(1), atol=1e-5)
    assert model.predict([]) == [] and model.predict_proba(FRAME[:0]).shape == (0, 2)
    gappy = [PAIRS[0], ("", ""), ("text_a", "text_b"), PAIRS[1]]
    np.testing.assert_allclose(
        model.predict_proba(pd.DataFrame(gappy, columns=["text_a", "text_b"], index=[7, 5, 3, 1])),
        model.predict_proba(gappy),
    )
    single = pairtune.load(single_run)
    assert single.predict(list(FRAME.text_b)) == single.predict(FRAME[["text_b"]])
    with pytest.raises(PairtuneError, match="single texts"):
        single.predict(PAIRS)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (("ab", "cd"), "Item 0 is 'ab'"),
        ("pairs.csv", "pairtune.predict"),
        ([("a", "b", "c")], "takes pairs"),
        ([("a", "b"), ("a", np.nan)], "Item 1 has nan"),
        ([{"only": "a"}], "only"),
        (None, "not a list"),
    ],
)
def test_misuse_is_named(model, given, message):
    with pytest.raises(PairtuneError, match=message):
        model.predict(given)
