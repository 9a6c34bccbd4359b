"""Training learns a row's distribution over the classes, and not only its likeliest class."""

import numpy as np
import pandas as pd
import pytest
from tiny import made_up_rows

import pairtune
from pairtune.tasks.classification import Classification


def test_the_model_gives_back_the_probabilities(train, tmp_path):
    rows = pd.DataFrame(made_up_rows(96, seed=1), columns=["text_a", "text_b", "label"])
    rows = rows.drop(columns="label").assign(p_x=0.6, p_y=0.3, p_z=0.1)
    rows.loc[::12, ["p_x", "p_y"]] = 0.44, 0.46
    (tmp_path / "data").mkdir()
    rows.to_csv(tmp_path / "data/train.csv", index=False)
    rows[:24].to_csv(tmp_path / "data/dev.csv", index=False)
    run = train(tmp_path / "run", data_dir=tmp_path / "data", epochs=5, metric="f1")
    answers = pairtune.predict(run, file=rows[["text_a", "text_b"]]).to_frame()
    learnt = answers[["probability_x", "probability_y", "probability_z"]].mean()
    assert learnt.tolist() == pytest.approx([0.59, 0.31, 0.1], abs=0.06)
    assert run.dev["accuracy"] == pytest.approx(22 / 24)
    assert pairtune.evaluate(run).to_dict()["dev"]["accuracy"] == pytest.approx(22 / 24)


def test_a_fitted_head_learns_them_too():
    features, targets = np.eye(2)[[0, 1] * 50], np.array([[0.7, 0.3], [0.1, 0.9]] * 50)
    task = Classification(("no", "yes"))
    head = task.fit_linear(features, targets, 1000.0)
    assert task.probabilities(head(features)) == pytest.approx(targets, abs=0.01)
