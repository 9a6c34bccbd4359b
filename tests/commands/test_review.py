"""--min_accuracy: the doubtful rows are left to a person."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import special
from servers import serving
from tiny import made_up_rows

import pairtune
from pairtune.data.settings import Reading
from pairtune.labelling.pool import Pool
from pairtune.tasks import Classification
from pairtune.tasks.base import UNCALIBRATED, Calibration
from pairtune.tasks.review import Review

THREE = Classification(("0", "1", "2"))
TEXTS = ["text_a", "text_b"]


def draw(rows, rng, skill=2.0):
    truth = rng.integers(3, size=rows)
    return skill * (skill * np.eye(3)[truth] + rng.normal(size=(rows, 3))), truth


def test_the_promised_accuracy_holds_on_new_rows_of_three_classes():
    rng = np.random.default_rng(0)
    outputs, truth = draw(20_000, rng)
    confidence, correct = special.softmax(outputs, 1).max(1), outputs.argmax(1) == truth
    assert correct.mean() < 0.9
    reviews = []
    for _ in range(100):
        dev, labels = draw(1500, rng)
        reviews.append(Review.choose(special.softmax(dev, 1), labels, 0.95))
    assert all(review.promised and review.dev_share > 0.4 for review in reviews)
    assert sum(correct[confidence >= each.confidence].mean() < 0.95 for each in reviews) <= 9


def test_a_model_that_is_wrong_when_sure_leaves_everything_to_a_person():
    outputs, truth = draw(500, np.random.default_rng(0))
    review = Review.choose(special.softmax(-outputs, 1), truth, 0.9)
    assert set(review.marks(THREE, -outputs, UNCALIBRATED)) == {"unsure"}
    assert "was missed" in str(review)


def test_an_answer_that_a_threshold_overrules_is_unsure():
    review, outputs = Review(min_accuracy=0.9, confidence=0.8), np.log([[0.1, 0.9], [0.01, 0.99]])
    two = Classification(("0", "1"))
    assert review.marks(two, outputs, UNCALIBRATED) == ["", ""]
    assert review.marks(two, outputs, Calibration(None, 0.95)) == ["unsure", ""]


def rows(count, seed):
    """In half of them, the second text says nothing of the label."""
    frame = pd.DataFrame(made_up_rows(count, seed=seed), columns=[*TEXTS, "label"])
    frame.loc[::2, "text_b"] = "the"
    return frame


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("review")
    for seed, (split, count) in enumerate({"train": 240, "dev": 300, "test": 90}.items()):
        rows(count, seed).to_csv(folder / f"{split}.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def run(data, random_bert, tmp_path_factory):
    settings = {"epochs": 6, "batch_size": 16, "learning_rate": 3e-3, "precision": "fp32"}
    folder = tmp_path_factory.mktemp("run")
    return pairtune.train(data, output_dir=folder, model=random_bert, min_accuracy=0.9, **settings)


@pytest.mark.slow
def test_every_door_marks_the_same_rows(run, data, tmp_path):
    stored = pd.read_csv(run.output_dir / "test_predictions.csv", keep_default_na=False)
    confidence = stored[["probability_no", "probability_yes"]].max(axis=1)
    automatic = confidence >= run["decision"]["review"]["confidence"]
    familiar = stored.review != "unfamiliar"
    wanted = np.where(familiar, np.where(automatic, "", "unsure"), "unfamiliar").tolist()
    automatic &= familiar
    assert run["decision"]["review"]["promised"] and 0.3 < automatic.mean() < 1
    assert stored.review.tolist() == wanted
    assert run.test["automatic_share"] == pytest.approx(automatic.mean())
    right = (stored.prediction == stored.label)[automatic]
    assert run.test["automatic_accuracy"] == pytest.approx(right.mean())

    assert pairtune.load(run).review(stored[TEXTS]) == wanted
    with serving(run) as client:
        _, answers = client.ask("/predict", {"inputs": stored[TEXTS].to_numpy().tolist()})
    assert [answer[0].get("review", "") for answer in answers] == wanted
    pairtune.predict(run, data / "test.csv", tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").review.tolist() == wanted
    assert pairtune.evaluate(run)["test"]["automatic_share"] == run.test["automatic_share"]
    for file in ("report.html", "best/README.md"):
        assert "are marked unsure" in (run.output_dir / file).read_text(encoding="utf-8")


@pytest.mark.slow
def test_the_marked_rows_are_labelled_and_train_the_next_model(run, data, tmp_path):
    new = rows(60, 9)
    new.loc[:2, "text_a"] = ["天地", "山水", "日月"]
    pairtune.predict(run, new[TEXTS], tmp_path / "out.csv")
    marked = pd.read_csv(tmp_path / "out.csv").dropna(subset="review")
    assert marked.review.tolist()[:3] == ["unfamiliar"] * 3 and "unsure" in {*marked.review}
    pool = Pool.read(tmp_path / "out.csv", Reading(), None)
    assert pool.columns == [*TEXTS, "label"]
    assert {*map(tuple, pool.rows)} == {*map(tuple, marked[TEXTS].to_numpy())}

    new.loc[marked.index].to_csv(tmp_path / "answers.csv", index=False)
    files = [data / "train.csv", tmp_path / "answers.csv"]
    second = pairtune.train(data, train_file=files, model=run, epochs=1, output_dir=tmp_path / "2")
    assert second["data"]["train"]["rows"] == 240 + len(marked)
    assert second["decision"]["review"]["min_accuracy"] == 0.9


@pytest.mark.slow
def test_another_goal_replaces_it_even_when_the_data_is_gone(run, tmp_path):
    copy = shutil.copytree(run.output_dir, tmp_path / "run")
    record = json.loads((copy / "run.json").read_text())
    (copy / "run.json").write_text(json.dumps(record | {"data_dir": str(tmp_path / "gone")}))
    answers = ["prediction", "probability_no", "probability_yes"]
    for goal, last in (("min_recall", []), ("min_accuracy", ["review"])):
        pairtune.evaluate(copy, {"dev": rows(200, 7)}, **{goal: 0.9})
        columns = pd.read_csv(copy / "test_predictions.csv").columns.tolist()
        assert columns == [*TEXTS, "label", *answers, *last]


def test_it_is_refused_where_it_means_nothing(regression_run, trained_run):
    with pytest.raises(pairtune.PairtuneError, match="needs one class for each row"):
        pairtune.evaluate(regression_run, min_accuracy=0.9)
    with pytest.raises(pairtune.PairtuneError, match="Give only one"):
        pairtune.evaluate(trained_run, min_accuracy=0.9, min_recall=0.9)
    with pytest.raises(pairtune.PairtuneError, match="--min_accuracy"):
        pairtune.load(trained_run).review([("a", "b")])
