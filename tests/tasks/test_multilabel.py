"""Several labels a row."""

import json
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from servers import serving
from sklearn.metrics import f1_score
from tiny import TOPICS

import pairtune
from pairtune.data.label_sets import names_in
from pairtune.data.pairs import Pairs
from pairtune.splits.loading import read_splits
from pairtune.tasks import choose_task
from pairtune.tasks.multilabel import MultiLabel

NAMES = ["fruit", "travel", "colour"]


def table(count, seed=0):
    """A label applies if the second text has a word of its topic."""
    rng, rows = random.Random(seed), []
    for _ in range(count):
        has = [rng.random() < 0.4 for _ in NAMES]
        words = [rng.choice(topic) for topic, yes in zip(TOPICS, has, strict=True) if yes] * 2
        rows.append(
            [f"a question of {rng.randrange(10**6)}", " ".join(["so", *words]), *map(int, has)]
        )
    return pd.DataFrame(rows, columns=["text_a", "text_b", *NAMES])


def label_sets(rows):
    return [[name for name in NAMES if row[name]] for _, row in rows.iterrows()]


def write(folder, spell=None):
    folder.mkdir()
    for seed, (split, count) in enumerate({"train": 320, "dev": 60, "test": 60}.items()):
        rows = table(count, seed)
        if spell:
            rows = rows[["text_a", "text_b"]].assign(label=list(map(spell, label_sets(rows))))
        rows.to_csv(folder / f"{split}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(random_bert, tmp_path_factory):
    home = tmp_path_factory.mktemp("multilabel")
    settings = {"model": random_bert, "epochs": 2, "learning_rate": 3e-3, "batch_size": 16}
    return pairtune.train(write(home / "data"), output_dir=home / "run", **settings)


@pytest.mark.parametrize(
    "spell",
    [None, json.dumps, str, "|".join, ";".join, ", ".join, lambda names: "|".join(names[::-1])],
)
def test_each_way_of_writing_the_labels_reads_alike(spell, tmp_path):
    splits = read_splits(write(tmp_path / "data", spell), pairtune.Config())
    task = choose_task("auto", splits)
    assert task.name == "multilabel" and sorted(task.labels) == sorted(NAMES)
    found = [sorted(names_in(label)) for label in splits.test.labels]
    assert found == list(map(sorted, label_sets(table(60, 2))))


def test_a_class_with_a_comma_in_its_name_stays_one_class(tmp_path):
    data = write(tmp_path / "data", lambda names: "yes, partly" if names else "no")
    assert choose_task("auto", read_splits(data, pairtune.Config())).name == "classification"


@pytest.mark.slow
def test_the_scores_are_scikit_learns_for_the_predictions(run):
    test = table(60, 2)
    guess = [[name in names for name in NAMES] for names in pairtune.load(run).predict(test)]
    scores = pairtune.evaluate(run)["test"]
    for average in ("macro", "micro"):
        wanted = f1_score(test[NAMES], np.array(guess), average=average)
        assert run.test[f"{average}_f1"] == pytest.approx(wanted)
        assert scores[f"{average}_f1"] == pytest.approx(wanted)
    low, high = scores["macro_f1_interval"]
    assert scores["always_positive_macro_f1"] < low <= scores["macro_f1"] <= high
    always = f1_score(test[NAMES], np.ones((60, 3)), average="macro")
    assert scores["always_positive_macro_f1"] == pytest.approx(always)


@pytest.mark.slow
def test_each_threshold_is_the_best_on_dev(run):
    dev, model = table(60, 1), pairtune.load(run)
    columns = zip(
        NAMES, model.predict_proba(dev).T, model.spec.decision.label_thresholds, strict=True
    )
    for name, chances, threshold in columns:
        best = max(f1_score(dev[name], chances >= other) for other in chances)
        assert f1_score(dev[name], chances >= threshold) == pytest.approx(best)


@pytest.mark.parametrize("seed", range(20))
def test_a_label_that_was_not_learnt_gets_no_threshold_of_its_own(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((152, 4)) < 0.4
    truth[:, 2:] = (np.arange(152) < 5)[:, None]
    # Two common labels are learnt. Of two rare ones, the first is learnt but never gets far.
    logits = np.where(truth, [3, 3, -2, -4], [-3, -3, -5, -4]) + rng.normal(0, 0.3, truth.shape)
    cells = [json.dumps(np.array(list("abcd"))[row].tolist()) for row in truth]
    dev = replace(Pairs.of(["text"] * 152, None), labels=cells)
    given = MultiLabel.of(dev).tuned(logits, dev).decide(logits)
    assert (given[:, :3] == truth[:, :3]).all() and not given[:, 3].any()


def test_transformers_reads_the_checkpoint(run):
    from transformers import pipeline

    classify = pipeline("text-classification", str(run.output_dir / "best"), top_k=None)
    assert classify.model.config.problem_type == "multi_label_classification"
    theirs = {each["label"]: each["score"] for each in classify({"text": "a", "text_pair": "bus"})}
    (ours,) = pairtune.load(run).predict_proba([("a", "bus")])
    assert ours == pytest.approx([theirs[name] for name in NAMES], abs=1e-5)


def test_predictions_the_report_and_the_server_agree(run, tmp_path):
    test = table(60, 2)
    wanted = pairtune.load(run).predict(test)
    pairtune.predict(run, test[["text_a", "text_b"]], tmp_path / "out.csv")
    for file in (tmp_path / "out.csv", run.output_dir / "test_predictions.csv"):
        assert list(map(json.loads, pd.read_csv(file)["prediction"])) == wanted
    assert "By label" in (run.output_dir / "report.html").read_text(encoding="utf-8")
    with serving(run) as client:
        _, answers = client.ask("/predict", {"inputs": test.iloc[:, :2].to_numpy().tolist()})
    given = [{each["label"] for each in answer if each["applies"]} for answer in answers]
    assert given == list(map(set, wanted))


def test_labels_in_another_form_or_order_score_alike(run):
    test = table(60, 2)
    as_lists = test[["text_a", "text_b"]].assign(label=label_sets(test))
    for rows in (as_lists, test[["text_a", "text_b", *NAMES[::-1]]]):
        found = pairtune.evaluate(run, file=rows)["file"]
        assert found["macro_f1"] == pytest.approx(run.test["macro_f1"])


def test_a_stray_cell_names_its_line(tmp_path):
    rows = table(40).astype(str)
    rows.loc[30, "travel"] = "maybe"
    rows.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(pairtune.PairtuneError, match=r"rows.csv, line 32.*travel.*maybe"):
        pairtune.train(
            tmp_path / "rows.csv", label_column=",".join(NAMES), output_dir=tmp_path / "o"
        )


@pytest.mark.slow
def test_an_export_gives_the_same_labels(run, tmp_path):
    pairtune.export(run, tmp_path / "onnx")
    test = table(60, 2)
    assert pairtune.load(tmp_path / "onnx").predict(test) == pairtune.load(run).predict(test)


@pytest.mark.slow
def test_an_ensemble_has_thresholds_of_its_own(random_bert, run, tmp_path):
    data = run.output_dir.parent / "data"
    seeds = pairtune.train(data, output_dir=tmp_path, model=random_bert, epochs=1, seeds=2)
    found = pairtune.evaluate(seeds, ensemble=True)["test"]["macro_f1"]
    assert found == pytest.approx(seeds.record.ensemble.test["macro_f1"])


@pytest.mark.slow
def test_few_rows_are_cross_validated(random_bert, tmp_path):
    table(80).to_csv(tmp_path / "rows.csv", index=False)
    few = pairtune.train(tmp_path / "rows.csv", output_dir=tmp_path / "run", model=random_bert)
    assert few.dev["macro_f1"] > 0.7 and len(pairtune.load(few).spec.decision.label_thresholds) == 3
    assert pairtune.evaluate(few)["dev"]["macro_f1"] == pytest.approx(few.dev["macro_f1"])


def test_encode_writes_a_list_of_zeros_and_ones(random_bert, run, tmp_path):
    pairtune.encode(run.output_dir.parent / "data", tmp_path / "out", model=random_bert)
    labels = pq.read_table(tmp_path / "out/test.parquet")["label"].to_pylist()
    assert labels == table(60, 2)[NAMES].to_numpy().tolist()


@pytest.mark.slow
def test_with_no_flag_a_sentence_encoder_trains_for_longer(tiny_starts, tmp_path, monkeypatch):
    monkeypatch.setattr("pairtune.training.auto.job._WAIT_PER_ROW", 0)
    run = pairtune.train(write(tmp_path / "data"), output_dir=tmp_path / "run", batch_size=4)
    assert (run["config"]["model"], len(run.epochs)) == (
        "sentence-transformers/all-MiniLM-L6-v2",
        6,
    )
