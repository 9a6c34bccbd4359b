"""`pairtune label`, through its HTTP routes and its file."""

import shlex
import subprocess
import sys

import pandas as pd
import pytest
from made_up_records import organisations
from servers import Client, labelling, wait_until
from tiny import TOPICS, made_up_rows

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main

pytest.importorskip("uvicorn")
FIRMS, ENTITIES = organisations(60, seed=7)


@pytest.fixture
def firms(tmp_path):
    FIRMS.to_csv(tmp_path / "firms.csv", index=False)
    return {"labels": tmp_path / "answers.csv", "table_a": str(tmp_path / "firms.csv")}


@pytest.fixture
def pool(tmp_path, tiny_starts):
    rows = pd.DataFrame(made_up_rows(150, "three"), columns=["one", "other", "label"])
    rows.loc[0, "one"] = "=1+1 apple"
    rows.drop(columns="label").rename_axis("id").to_csv(tmp_path / "pool.csv")
    files = {"labels": tmp_path / "answers.csv", "file": tmp_path / "pool.csv"}
    return files | {"classes": "fruit,travel,colour"}


def first_question(client):
    wait_until(lambda: client.ask("/state")[1]["ready"])
    return client.ask("/state")[1]["question"]


def truth_of_firms(question):
    a, b = map(int, question["key"].split())
    return str(int(ENTITIES[a] == ENTITIES[b]))


def truth_of_texts(question):
    word = question["fields"][0][1][1][0][0]
    return ["fruit", "travel", "colour"][[word in topic for topic in TOPICS].index(True)]


def answer(client, truth, count):
    question, given = first_question(client), {}
    for _ in range(count):
        given[question["key"]] = truth(question)
        status, state = client.ask("/answer", {"key": question["key"], "label": truth(question)})
        assert status == 200, state
        question = state["question"]
    return given


@pytest.mark.slow
def test_answers_about_records_feed_the_command_that_it_shows(firms, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with labelling(**firms) as client:
        given = answer(client, truth_of_firms, 40)
        assert len(given) == len(pd.read_csv(firms["labels"])) == 40
        assert {*given.values()} == {"0", "1"}
        wait_until(lambda: "Precision is between" in client.ask("/state")[1]["result"])
        result = client.stop()
    assert main(shlex.split(result["next"][0])[1:]) == 0
    clusters = pd.read_csv("clusters.csv")["cluster"]
    for key, label in given.items():
        a, b = map(int, key.split())
        assert (clusters[a] == clusters[b]) == (label == "1")
    assert pairtune.check(firms["labels"])["splits"]["file"]["rows"] == 40


def test_two_tables_show_like_columns_side_by_side(firms, tmp_path):
    FIRMS[:50].rename(columns={"name": "firm"}).to_csv(tmp_path / "b.csv", index=False)
    with labelling(**firms, table_b=str(tmp_path / "b.csv"), one_to_one=True) as client:
        assert "name / firm" in [name for name, _ in first_question(client)["fields"]]
        assert "pairtune match" in client.stop()["next"][0]


@pytest.mark.slow
def test_a_pool_is_labelled_from_nothing_and_trains(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with labelling(**pool) as client:
        given = answer(client, truth_of_texts, 150 - 5)
        wait_until(lambda: "guesses are" in client.ask("/state")[1]["result"])
        result = client.stop()
    saved = pd.read_csv(pool["labels"])
    assert list(saved) == ["id", "one", "other", "label"] and saved.id.is_unique
    assert saved.label.tolist() == list(given.values())
    assert main([*shlex.split(result["next"][0])[1:], "--output_dir=run", "--epochs=1"]) == 0
    with labelling(pool["labels"], file=pool["file"], checkpoint=tmp_path / "run") as client:
        assert first_question(client)["key"] not in given
        assert sum(each["count"] for each in client.ask("/state")[1]["classes"]) == len(given)


@pytest.mark.slow
def test_it_says_when_answers_have_stopped_helping(firms):
    with labelling(**firms) as client:
        for _ in range(7):
            assert not client.ask("/state")[1]["settled"] or len(pd.read_csv(firms["labels"])) >= 50
            answer(client, truth_of_firms, 10)
        wait_until(lambda: client.ask("/state")[1]["settled"])
        assert "answers changed" in client.ask("/state")[1]["trend"]


def test_a_second_tab_overwrites_nothing_and_undo_asks_again(firms):
    with labelling(**firms) as client:
        key = first_question(client)["key"]
        assert client.ask("/answer", {"key": key, "label": "1"})[0] == 200
        assert client.ask("/answer", {"key": key, "label": "1"})[0] == 200
        assert client.ask("/answer", {"key": key, "label": "0"})[0] == 409
        assert client.ask("/undo", {"key": key, "label": "0"})[0] == 409
        assert pd.read_csv(firms["labels"]).label.tolist() == [1]
        assert client.ask("/undo", {"key": key, "label": "1"})[1]["question"]["key"] == key
        assert pd.read_csv(firms["labels"]).empty
        assert client.ask("/answer", {"key": key})[1]["question"]["key"] != key
        for unknown in ("0 99999", "-1 2", "x"):
            assert client.ask("/answer", {"key": unknown, "label": "1"})[0] == 409
        with pytest.raises(PairtuneError, match="Another `pairtune label`"):
            pairtune.label(**firms, port=0)


def test_an_answer_that_contradicts_others_is_not_saved(firms):
    with labelling(**firms) as client:
        for key in ("0 1", "1 2"):
            client.ask("/answer", {"key": key, "label": "1"})
        status, refusal = client.ask("/answer", {"key": "0 2", "label": "0"})
        assert status == 409 and "line 2" in refusal["error"]
    assert len(pd.read_csv(firms["labels"])) == 2


def test_a_file_that_was_edited_by_hand_keeps_its_edits(firms):
    ids = FIRMS["id"]
    lines = ["Label;ID_A;ID_B;notes", f"Yes;{ids[0]};{ids[1]};déjà vu", "", f";{ids[2]};{ids[3]};?"]
    firms["labels"].write_text("\r\n".join(lines), encoding="utf-16")
    with labelling(**firms) as client:
        assert client.ask("/answer", {"key": "2 3", "label": "0"})[0] == 200
        answer(client, truth_of_firms, 1)
    saved = pd.read_csv(firms["labels"], dtype=str, keep_default_na=False)
    assert saved["Label"].tolist()[:2] == ["Yes", "0"] and saved.notes.tolist() == [
        "déjà vu",
        "?",
        "",
    ]


@pytest.mark.parametrize(
    ("content", "words"),
    [("id_a,id_b,label\n1,nobody,1\n", "line 2"), ("name,town\nAda,Elmford\n", "need id_a")],
)
def test_a_file_that_does_not_fit_is_refused_and_left_alone(firms, content, words):
    firms["labels"].write_text(content)
    with pytest.raises(PairtuneError, match=words):
        pairtune.label(**firms, port=0)
    assert firms["labels"].read_text() == content
    with pytest.raises(PairtuneError, match="--labels"):
        pairtune.label(firms["table_a"], table_a=firms["table_a"], port=0)


def test_other_sites_are_refused(firms):
    with labelling(**firms) as client:
        move = {"key": first_question(client)["key"], "label": "1"}
        assert client.ask("/answer", move, Origin="http://other.example")[0] == 403
        assert client.ask("/state", Host="other.example")[0] == 403
    assert not firms["labels"].exists()


@pytest.mark.slow
def test_a_kill_loses_no_confirmed_answer(firms):
    flags = [f"--{name}={value}" for name, value in firms.items()]
    command = [sys.executable, "-m", "pairtune", "label", "--port=0", *flags]
    for sitting in (1, 2):
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            line = next(line for line in process.stderr if "http://127.0.0.1:" in line)
            answer(Client(int(line.split(":")[2].split(".")[0])), truth_of_firms, 5)
            process.kill()
        assert len(pd.read_csv(firms["labels"])) == 5 * sitting
