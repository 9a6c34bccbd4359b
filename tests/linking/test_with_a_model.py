"""`match` and `dedupe` with a checkpoint. A stand-in calls texts the same if their numbers are."""

import csv
import json
import re
import shutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from made_up_records import organisations
from tiny import TINY_BERT, WORDS

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.inference.predictor import Predictor
from pairtune.inference.scorer import Answers

NAMES = [f"{WORDS[at % 18]} {WORDS[at % 7]} of the model x{at * 7919 % 10007}" for at in range(400)]


def stand_in(monkeypatch, margin):
    """Give every model `margin(a, b)` as its log-odds. The list gains the pairs that it reads."""
    asked = []

    def answers(_, pairs, **__):
        both = list(zip(pairs.text_a, pairs.text_b, strict=True))
        asked.extend(both)
        return Answers.plain(np.array([[0.0, margin(a, b)] for a, b in both]).reshape(-1, 2))

    monkeypatch.setattr(Predictor, "answers", answers)
    return asked


def same_numbers(a, b):
    return re.findall(r"\d+", a) == re.findall(r"\d+", b)


@pytest.fixture
def asked(monkeypatch):
    def margin(a, b):
        return (5 if same_numbers(a, b) else -5) - abs(len(a) - len(b)) / 50

    return stand_in(monkeypatch, margin)


@pytest.mark.slow
@pytest.mark.parametrize("embedder", ["none", TINY_BERT])
def test_match_scores_only_candidates_and_finds_each_partner(trained_run, asked, embedder):
    left = pd.DataFrame({"id": [f"{at:03}" for at in range(40)], "name": NAMES[:40]})
    right = pd.DataFrame({"id": range(40), "title": [name.upper() for name in NAMES[39::-1]]})
    found = pairtune.match(trained_run, left, right, candidates=5, embedder=embedder).to_frame()
    assert dict(zip(found["id_a"], found["id_b"], strict=True)) == {
        f"{at:03}": str(39 - at) for at in range(40)
    }
    assert len(asked) == 200


def test_one_to_one_keeps_the_better_of_two_partners(trained_run, asked):
    left = pd.DataFrame({"name": ["red 1", "a very red 1", "blue 2"]})
    right = pd.DataFrame({"name": ["Red 1", "Green 3"]})
    assert len(pairtune.match(trained_run, left, right, threshold=0.5).to_frame()) == 2
    found = pairtune.match(trained_run, left, right, threshold=0.5, one_to_one=True).to_frame()
    assert found[["text_a", "text_b"]].to_numpy().tolist() == [["red 1", "Red 1"]]


def test_equal_rows_are_paired_off_without_making_every_pair(trained_run, asked):
    table = pd.DataFrame({"name": ["red 1"] * 3000})
    pairtune.match(trained_run, table[:2], table[:2], threshold=0.5)  # For the imports.
    tracemalloc.start()
    found = pairtune.match(trained_run, table, table, threshold=0.5, one_to_one=True).to_frame()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found["id_a"].nunique() == found["id_b"].nunique() == len(found) == 3000
    assert peak < 3000 * 3000 * 8


def test_dedupe_keeps_every_row_in_order_and_copies_cost_nothing(trained_run, asked, tmp_path):
    texts = ["red 1", "=blue 2", "red 1", "", "RED no. 1", "", "green 3", "=blue 2"]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        rows = [("id", "text"), *((f"0{at}", text) for at, text in enumerate(texts))]
        csv.writer(file, delimiter=";").writerows(rows)
    flags = ["--checkpoint", trained_run, "--file", tmp_path / "in.csv", "--threshold", "0.5"]
    assert main(["dedupe", *map(str, flags), "--output", str(tmp_path / "out.csv")]) == 0
    out = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert out["id"].tolist() == [f"0{at}" for at in range(8)]
    assert "".join(out["cluster"]) == "12131452"
    assert "".join(each[0].lower() for each in out["keep"]) == "ttftfttf"
    assert out["text"][1] == "'=blue 2"
    assert all(a != b for a, b in asked)
    assert len(asked) == len(set(asked))


@pytest.mark.parametrize("texts", [("apple pie", "big pie"), ("apple pie", "Big pie")])
@pytest.mark.parametrize("liked", ["a", "b"])
def test_dedupe_takes_the_mean_of_both_orders(trained_run, monkeypatch, texts, liked):
    stand_in(monkeypatch, lambda a, _: 5 if a.lower().startswith(liked) else -1)
    found = pairtune.dedupe(trained_run, pd.DataFrame({"text": texts}), threshold=0.5).to_frame()
    assert found["cluster"].tolist() == [1, 1]
    assert found["score"].tolist() == pytest.approx([0.631, 0.631], abs=1e-3)


def test_an_interrupted_command_leaves_no_output(trained_run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "answers", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pairtune.dedupe(trained_run, pd.DataFrame({"text": NAMES[:4]}), tmp_path / "out.csv")
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_models_that_cannot_judge_are_refused(single_run, regression_run):
    table = pd.DataFrame({"text": NAMES[:3]})
    for run, message in ((single_run, "single texts"), (regression_run, "--threshold")):
        with pytest.raises(PairtuneError, match=message):
            pairtune.dedupe(run, table)


@pytest.fixture(scope="module")
def linked(train, tmp_path_factory):
    """A run that trained on matches alone, in a folder with its data; and the two tables."""
    home = tmp_path_factory.mktemp("linked")
    frame = pd.DataFrame({"text_a": NAMES, "text_b": [f"a {name}" for name in NAMES], "label": 1})
    frame.to_csv(home / "matches.csv", index=False)
    train(home / "run", data_dir=home / "matches.csv", epochs=1)
    return home, frame[["text_a"]], frame[["text_b"]]


def shy(a, b):
    """Right about every pair, but far too unsure of the matches."""
    return -8 if same_numbers(a, b) else -12


@pytest.mark.slow
def test_the_answer_needs_only_the_checkpoint(linked, monkeypatch, tmp_path):
    home, *tables = linked
    stand_in(monkeypatch, shy)
    found = pairtune.match(home / "run", *tables, embedder="none")
    assert found["threshold"] < 0.001
    assert found["rows"] == 400
    assert found["labelled"]["test"]["recall"] == 1
    shutil.copytree(home / "run" / "best", tmp_path / "copy")
    again = pairtune.match(tmp_path / "copy", *tables, embedder="none")
    assert again["records"] == found["records"]
    assert again["labelled"]["dev"] == found["labelled"]["dev"]
    assert NAMES[0] not in (tmp_path / "copy" / "config.json").read_text()


@pytest.mark.slow
def test_a_recall_goal_is_kept_or_its_shortfall_is_stated(linked, monkeypatch, tmp_path):
    home, left, right = linked
    shutil.copytree(home / "run" / "best", tmp_path / "copy")
    config = json.loads((tmp_path / "copy" / "config.json").read_text())
    config["pairtune"]["decision"] = {"threshold": 0.5, "min_recall": 0.95}
    (tmp_path / "copy" / "config.json").write_text(json.dumps(config))

    stand_in(monkeypatch, shy)
    found = pairtune.match(tmp_path / "copy", left, right, embedder="none")
    assert found["labelled"]["dev"]["recall"] >= 0.95
    assert "falls short" not in str(found)

    # Half of the true pairs now lose to a rival, and no threshold brings them back.
    stand_in(monkeypatch, lambda a, b: -20 if int(a[-1]) % 2 and same_numbers(a, b) else shy(a, b))
    found = pairtune.match(tmp_path / "copy", left, right, embedder="none", one_to_one=True)
    recall = found["labelled"]["dev"]["recall"]
    assert recall < 0.95
    assert f"falls short: {recall:.4f} on dev" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize("knows", [True, False])
def test_a_model_settles_doubts_and_a_useless_one_does_no_harm(trained_run, monkeypatch, knows):
    table, entities = organisations(150)
    # A cut name and nothing else, so the fields alone miss some.
    table = pd.DataFrame({"name": [(name[:4] + name[6:12]).strip() for name in table["name"]]})
    entity_of = dict(zip(table["name"].str.lower(), entities, strict=True))

    def right_pairs(result):
        clusters = result.to_frame()["cluster"].to_numpy()
        return ((clusters[:, None] == clusters) == (entities[:, None] == entities)).sum()

    def margin(a, b):
        return 6 if knows and entity_of[a.lower()] == entity_of[b.lower()] else -6

    alone = pairtune.dedupe(file=table, may_differ="name")
    asked = stand_in(monkeypatch, margin)
    both = pairtune.dedupe(trained_run, table, may_differ="name")
    assert len(asked) == both["scored_pairs"] < 2 * both["candidates"] / 5
    if knows:
        assert right_pairs(both) > right_pairs(alone)
    else:
        assert right_pairs(both) == right_pairs(alone)
