"""The guide "Keep a model in production", from its first command to its last."""

import json
import shlex

import pandas as pd
import pytest
from manual import examples
from servers import labelling
from tiny import made_up_rows, write_data

from pairtune.cli import main

TEXTS = ["text_a", "text_b"]


def rows(count, seed):
    return pd.DataFrame(made_up_rows(count, seed=seed), columns=[*TEXTS, "label"])


def label_all(command, truth):
    """Answer on the page until it has no question left. Returns the command that it then shows."""
    flags = {flag[2:]: value for flag, value in zip(command[1::2], command[2::2], strict=True)}
    with labelling(flags.pop("labels"), **flags) as client:
        while not (state := client.ask("/state")[1])["ready"]:
            pass
        while question := state["question"]:
            second = "".join(piece[0] for piece in question["fields"][0][1][1])
            answer = {"key": question["key"], "label": truth[second], "job": state["job"]}
            status, state = client.ask("/answer", answer)
            assert status == 200, state
        return client.stop()["next"][0]


@pytest.mark.slow
def test_the_guide_runs_and_does_what_it_says(random_bert, tmp_path, monkeypatch, capsys):
    pytest.importorskip("uvicorn")
    monkeypatch.chdir(tmp_path)
    write_data(tmp_path / "my_data", sizes=(180, 120, 30))
    write_data(tmp_path / "more_data", sizes=(30, 120))
    traffic = rows(60, 5)
    traffic.loc[:29, "text_a"] = [f"第{number}个问题是什么意思" for number in range(30)]
    traffic[TEXTS].to_csv("traffic.csv", index=False)
    rows(60, 6).assign(source=["web", "app"] * 30).to_csv("labelled.csv", index=False)
    rows(1, 0).assign(label="no").to_csv("corrections.csv", index=False)

    first, *others = examples("docs/production.md")
    quick = ["--model", str(random_bert), "--learning_rate=3e-3", "--batch_size=16", "--epochs=4"]
    for command in ([*first, *quick], *others):
        if command[0] == "label":
            shown = label_all(command, dict(zip(traffic.text_b, traffic.label, strict=True)))
            assert {"reviewed.csv", "models/v1/best"} <= {*shlex.split(shown)}
        else:
            assert main(command) == 0, command

    marked = pd.read_csv("answered.csv").dropna(subset="review")
    assert marked.review.tolist()[:30] == ["unfamiliar"] * 30 and len(marked) < 60
    assert sorted(pd.read_csv("reviewed.csv").text_a) == sorted(marked.text_a)
    record = json.loads((tmp_path / "models/v2/run.json").read_text())
    assert record["data"]["train"]["rows"] == len(marked)
    assert record["retrained"]["earlier_rows"] > 170
    said = "".join(capsys.readouterr())
    for words in ("is promised", "are unfamiliar", "Old rows: ", "these labels: 1 in train"):
        assert words in said
