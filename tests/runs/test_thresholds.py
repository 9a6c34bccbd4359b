"""All that follows from a run's threshold changes with it."""

import json
import random
import shutil

import pandas as pd
import pytest
from runs import killed_at, record_of
from sklearn.metrics import accuracy_score, precision_score
from tiny import made_up_rows

import pairtune

pytestmark = pytest.mark.slow


def noisy_rows(count, seed):
    """A fifth of the labels are wrong, so that no threshold is right on every row."""
    rng = random.Random(seed)
    rows = [
        (a, b, label if rng.random() > 0.2 else rng.choice(["yes", "no"]))
        for a, b, label in made_up_rows(count, seed=seed)
    ]
    return pd.DataFrame(rows, columns=["text_a", "text_b", "label"])


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    for seed, (split, count) in enumerate({"train": 96, "dev": 90, "test": 90}.items()):
        rows = noisy_rows(count, seed).assign(note="kept")
        rows.to_csv(tmp_path / f"data/{split}.csv", index=False)
    return tmp_path / "data"


@pytest.fixture
def train(random_bert, data):
    usual = {"model": random_bert, "epochs": 2, "batch_size": 16, "learning_rate": 3e-3}
    return lambda folder, **changes: pairtune.train(
        data, output_dir=folder, device="cpu", **usual | changes
    )


def assert_follows_its_threshold(folder):
    """The prediction file, the scores, the model, the card and the report all agree."""
    record = record_of(folder)
    threshold = pairtune.load(folder).decision.threshold
    rows = pd.read_csv(folder / "test_predictions.csv")
    assert list(rows.columns[:5]) == ["text_a", "text_b", "label", "note", "prediction"]
    assert len(rows.columns) == 7
    assert ((rows.probability_yes >= threshold) == (rows.prediction == "yes")).all()
    assert record["test"]["accuracy"] == pytest.approx(accuracy_score(rows.label, rows.prediction))
    precision = precision_score(rows.label, rows.prediction, pos_label="yes")
    assert record["test"]["precision"] == pytest.approx(precision)
    assert pairtune.load(folder).predict(rows[["text_a", "text_b"]]) == rows.prediction.tolist()
    for file in ("report.html", "best/README.md"):
        text = (folder / file).read_text(encoding="utf-8")
        assert f"{threshold:.6g}" in text and f"{record['test']['accuracy']:.4f}" in text


def test_a_new_goal_gives_what_training_with_it_would_have(train, tmp_path):
    wanted = train(tmp_path / "wanted", min_recall=1)
    run = train(tmp_path / "run", min_precision=0.99)
    assert run.test["recall"] < wanted.test["recall"]
    pairtune.evaluate(run, min_recall=1)
    assert_follows_its_threshold(run.output_dir)
    assert run["decision"]["threshold"] == pytest.approx(wanted["decision"]["threshold"])
    assert run.test["recall"] == wanted.test["recall"]
    assert run["warnings"] == wanted["warnings"] and run["swapped"] == wanted["swapped"]
    assert run["baselines"]["test"].keys() == wanted["baselines"]["test"].keys()


def test_every_seed_and_the_ensemble_take_the_goal(train, tmp_path):
    run = train(tmp_path / "run", seeds=2)
    pairtune.evaluate(run.output_dir / "seed-43", min_recall=1)
    record = record_of(run.output_dir)
    for folder in (run.output_dir, run.output_dir / "seed-42", run.output_dir / "seed-43"):
        assert_follows_its_threshold(folder)
    assert [seed["dev"]["recall"] for seed in record["seeds"]] == [1, 1]
    together = pairtune.evaluate(run.output_dir, ensemble=True)
    assert together["dev"]["recall"] == record["ensemble"]["dev"]["recall"] == 1
    assert together["test"]["accuracy"] == record["ensemble"]["test"]["accuracy"]


@pytest.mark.parametrize("kept_outputs", [True, False])
def test_a_run_whose_data_is_gone_is_brought_up_to_date_too(train, data, tmp_path, kept_outputs):
    run = train(tmp_path / "run")
    shutil.rmtree(data)
    if not kept_outputs:
        (run.output_dir / "outputs.npz").unlink()
    pairtune.evaluate(run, {"dev": noisy_rows(60, 7)}, min_recall=1)
    assert_follows_its_threshold(run.output_dir)


def test_an_edited_card_is_kept(train, tmp_path):
    run = train(tmp_path / "run")
    pairtune.evaluate(run, min_recall=0.9)
    assert not (run.output_dir / "README.before.md").exists()
    (run.output_dir / "best/README.md").write_text("My own words.")
    pairtune.evaluate(run, min_recall=1)
    assert (run.output_dir / "README.before.md").read_text() == "My own words."


def test_a_copy_of_best_keeps_no_word_of_the_old_threshold(train, data, tmp_path):
    run = train(tmp_path / "run", min_precision=0.99)
    copy = shutil.copytree(run.output_dir / "best", tmp_path / "copy")
    pairtune.evaluate(copy, data, min_recall=1)
    stored = json.loads((copy / "config.json").read_text())["pairtune"]["decision"]
    card = (copy / "README.md").read_text(encoding="utf-8")
    assert f"{stored['threshold']:.6g}" in card
    assert f"{run['decision']['threshold']:.6g}" not in card


@pytest.mark.parametrize("flag", ["model", "teacher"])
def test_a_run_keeps_the_goal_of_the_one_that_it_builds_on(train, tmp_path, flag, capsys):
    first = train(tmp_path / "first", min_recall=1)
    second = train(tmp_path / "second", epochs=1, **{flag: first})
    assert second["decision"]["min_recall"] == second.dev["recall"] == 1
    assert "Keeping --min_recall 1" in capsys.readouterr().err
    third = train(tmp_path / "third", epochs=1, threshold=0.5, **{flag: first})
    assert third["decision"]["threshold"] == 0.5


def test_a_stopped_run_says_so_wherever_it_is_used(train, data, tmp_path, capsys):
    with killed_at(9):
        train(tmp_path / "run")
    said = "is not finished: it has run 1 of 2 epochs"
    pairtune.predict(tmp_path / "run", data / "dev.csv")
    assert said in capsys.readouterr().err
    pairtune.dedupe(tmp_path / "run/best", noisy_rows(8, 0)[["text_a"]], embedder="none")
    assert said in capsys.readouterr().err
    pairtune.evaluate(tmp_path / "run", min_recall=1)
    assert "The threshold is not stored" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("way", "goal"),
    [
        ("train", {"threshold": 0.3}),
        ("train", {"min_precision": 0.9}),
        ("train", {"min_recall": 0.95}),
        ("evaluate", {"min_precision": 0.9}),
        ("evaluate", {"min_recall": 0.95}),
        ("inherit", {"min_recall": 0.95}),
    ],
)
def test_the_report_lists_the_mistakes_that_predict_makes(
    way, goal, train, data, browser, tmp_path
):
    run = train(tmp_path / "run", epochs=6, **{} if way == "evaluate" else goal)
    if way == "evaluate":
        pairtune.evaluate(run, **goal)
    elif way == "inherit":
        run = train(tmp_path / "later", model=str(run.output_dir))
    assert_follows_its_threshold(run.output_dir)
    rows = pairtune.predict(run, data / "test.csv").to_frame()
    with browser.new_page() as page:
        page.goto((run.output_dir / "report.html").as_uri())
        listed = page.locator("#mistakes tr .texts dd:first-of-type").all_inner_texts()
    assert listed and sorted(listed) == sorted(rows.text_a[rows.prediction != rows.label])
