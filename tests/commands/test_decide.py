"""Thresholds, symmetry and subgroups."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from runs import record_of
from tiny import TINY_BERT, made_up_rows

import pairtune
from pairtune import PairtuneError
from pairtune.tasks.thresholds import choose_threshold

PAIRS = [row[:2] for row in made_up_rows(30, seed=5)]


@pytest.mark.parametrize("seed", range(5))
def test_the_threshold_is_the_best_that_a_full_search_finds(seed):
    random = np.random.default_rng(seed)
    chances = random.random(200).round(2)
    truth = random.random(200) < chances

    def figures(threshold):
        found = (truth & (chances >= threshold)).sum()
        return {"precision": found / (chances >= threshold).sum(), "recall": found / truth.sum()}

    for goal, other in (("precision", "recall"), ("recall", "precision")):
        chosen = figures(choose_threshold(chances, truth, (goal, 0.8)))
        assert chosen[goal] >= 0.8
        assert chosen[other] == max(f[other] for f in map(figures, chances) if f[goal] >= 0.8)


def test_a_stored_threshold_is_applied_everywhere(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    config = json.loads((run / "best/config.json").read_text())
    chances = pairtune.load(run).predict_proba(PAIRS)[:, 1]
    line = float(np.sort(chances)[-4:-2].mean())
    config["pairtune"]["decision"] |= {"threshold": line}
    (run / "best/config.json").write_text(json.dumps(config))
    wanted = np.where(chances >= line, "yes", "no").tolist()
    pairtune.export(run, tmp_path / "shared", format="transformers")
    for model in (
        pairtune.load(run),
        pairtune.load(run, calibrated=True),
        pairtune.load(tmp_path / "shared"),
    ):
        assert model.predict(PAIRS) == wanted
    assert (
        pairtune.predict(run, pd.DataFrame(PAIRS, columns=["text_a", "text_b"]))
        .to_frame()["prediction"]
        .tolist()
        == wanted
    )
    assert set(pairtune.load(run, threshold=0).predict(PAIRS)) == {"yes"}


@pytest.mark.slow
def test_a_goal_is_met_on_dev_stored_and_doubted_when_dev_is_small(train, tmp_path, capsys):
    run = train(tmp_path, min_recall=0.95)
    assert run.dev["recall"] == 1
    assert len(run.test["precision_interval"]) == 2
    assert "Dev is too small to promise a recall of 0.95" in capsys.readouterr().err
    assert "Precision and recall" in (tmp_path / "report.html").read_text()
    assert pairtune.evaluate(run)["test"]["precision"] == run.test["precision"]


def test_evaluate_stores_the_threshold_that_it_chooses(trained_run, tmp_path):
    run = shutil.copytree(trained_run, tmp_path / "run")
    pairtune.evaluate(run, min_precision=0.9)
    stored = json.loads((run / "best/config.json").read_text())["pairtune"]["decision"]
    assert stored["threshold"] == record_of(run)["dev"]["threshold"]
    assert not {"decision", "calibration"} & record_of(run).keys()
    assert stored["min_precision"] == 0.9


def test_goals_that_make_no_sense_are_refused(train, regression_run, tmp_path):
    with pytest.raises(PairtuneError, match="Give only one"):
        train(tmp_path, min_recall=0.9, threshold=0.5)
    with pytest.raises(PairtuneError, match="two classes"):
        pairtune.evaluate(regression_run, min_precision=0.9)


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["cross", "bi"])
def test_a_symmetric_model_gives_exactly_the_same_score_either_way(train, tmp_path, encoder):
    model = pairtune.load(train(tmp_path, symmetric=True, epochs=1, encoder=encoder, max_length=9))
    assert np.array_equal(
        model.predict_proba(PAIRS), model.predict_proba([pair[::-1] for pair in PAIRS])
    )


@pytest.mark.slow
def test_flips_and_one_sided_labels_are_reported(train, tmp_path):
    """The made-up label follows the second text alone."""
    trained_run = train(tmp_path, model=TINY_BERT, learning_rate=1e-3).output_dir
    dev, model = [row[:2] for row in made_up_rows(24, seed=1)], pairtune.load(trained_run)
    flips = np.mean(np.array(model.predict(dev)) != model.predict([pair[::-1] for pair in dev]))
    record = record_of(trained_run)
    assert 0 < record["swapped"]["flipped"] / 24 == pytest.approx(flips)
    test = pairtune.evaluate(trained_run)["test"]
    assert test["text_b_only_accuracy"] == 1 > test["text_a_only_accuracy"]


def test_subgroups_score_as_files_of_their_own_would(trained_run):
    frame = pd.DataFrame(made_up_rows(40, seed=3), columns=["text_a", "text_b", "label"])
    frame["source"] = ["web", "mail"] * 20
    frame.loc[[0, 6], "label"] = "no"
    found = pairtune.evaluate(trained_run, file=frame, by="source")
    groups = found["file"]["by"]
    assert found.to_frame().model["file, source=web", "accuracy"] == groups["web"]["accuracy"]
    for name, rows in frame.groupby("source"):
        assert (
            groups[name]["accuracy"]
            == pairtune.evaluate(trained_run, file=rows)["file"]["accuracy"]
        )
        assert len(groups[name]["accuracy_interval"]) == 2
    with pytest.raises(PairtuneError, match="source"):
        pairtune.evaluate(trained_run, file=frame, by="origin")
