"""A new task needs only its class and its line in `TASKS`."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from made_up import labelled
from tiny import made_up_rows, write_data
from toy_tasks import Absolute

from pairtune.tasks import Regression
from pairtune.tasks.base import Task

# The flag's choices are read when the settings are declared, so this takes a fresh interpreter.
USE_THEM = """
import sys, typing
from pathlib import Path

import pairtune, pairtune.tasks as tasks, toy_tasks

for task in (toy_tasks.Absolute, toy_tasks.Topics):
    tasks.TASKS[task.name] = task
tasks.TaskFlag = typing.Literal[("auto", *tasks.TASKS)]

model, home = sys.argv[1], Path(sys.argv[2])
for name in ("absolute", "topics"):
    data, common = home / name, {"model": model, "task": name, "device": "cpu"}
    tuned = pairtune.train(
        data, output_dir=data / "tuned", epochs=1, learning_rate=1e-9, dropout=0, **common
    )
    few = pairtune.train(data, output_dir=data / "few", **common)
    assert few["start"]["cross_validation"]
    scores = pairtune.evaluate(tuned)["test"]
    assert abs(scores["loss"] - tuned["test"]["loss"]) < 1e-4
    assert "verdict" in pairtune.compare(tuned, few).to_dict()
    pairtune.predict(few, data / "test.csv", data / "predicted.csv")
    assert "mistakes</h2>" in (data / "few/report.html").read_text(encoding="utf-8")
    on_train = pairtune.evaluate(tuned, file=data / "train.csv")["file"]["loss"]
    assert abs(tuned["epochs"][0]["train_loss"] / on_train - 1) < 1e-3
"""


@pytest.mark.slow
def test_new_tasks_train_report_evaluate_compare_and_predict(random_bert, tmp_path):
    write_data(tmp_path / "absolute", "regression")
    (tmp_path / "topics").mkdir()
    for seed, (name, rows) in enumerate({"train": 96, "dev": 24, "test": 24}.items()):
        frame = pd.DataFrame(made_up_rows(rows, seed=seed), columns=["text_a", "text_b", "label"])
        frame["label"] += np.where(frame["text_a"].str.len() > 20, "+long", "")
        frame.to_csv(tmp_path / "topics" / f"{name}.csv", index=False)
    done = subprocess.run(
        [sys.executable, "-c", USE_THEM, random_bert, tmp_path],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    predicted = pd.read_csv(tmp_path / "topics/predicted.csv")
    assert {"prediction", "probability_long", "probability_yes"} <= set(predicted)


@pytest.mark.parametrize(("task", "power"), [(Regression(), 2), (Absolute(), 1)])
def test_a_loss_is_reported_on_the_labels_scale(task, power):
    import torch

    pairs, outputs = labelled([100, 130, 190]), np.array([[110.0], [100], [190]])
    expected = (10**power + 30**power) / 3
    assert task.metrics(outputs, pairs)["loss"] == pytest.approx(expected)
    centre, spread, loss_factor = task.target_scale(task.targets(pairs))
    standardised = (
        torch.tensor((each - centre) / spread) for each in (outputs, task.targets(pairs))
    )
    assert task.loss(*standardised).mean().item() * loss_factor == pytest.approx(expected, rel=1e-5)


def test_a_new_task_must_write_only_six_methods():
    assert Task.__abstractmethods__ == {"of", "head", "targets", "loss", "predictions", "tallies"}
