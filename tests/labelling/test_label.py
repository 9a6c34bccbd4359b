"""`pairtune label`, through its HTTP routes and its file."""

import json
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from made_up_records import organisations
from servers import Client, labelling, wait_until
from tiny import TOPICS, made_up_rows

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.labelling.asker import Answer
from pairtune.labelling.pool import Pool
from pairtune.labelling.texts import TextAsker
from pairtune.tasks import Classification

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


def move(client, path, body):
    return client.ask(path, body | {"job": client.ask("/state")[1]["job"]})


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
        status, state = move(client, "/answer", {"key": question["key"], "label": truth(question)})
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
        assert move(client, "/answer", {"key": key, "label": "1"})[0] == 200
        assert move(client, "/answer", {"key": key, "label": "1"})[0] == 409
        assert move(client, "/answer", {"key": key, "label": "0"})[0] == 409
        assert move(client, "/undo", {"key": key, "label": "0"})[0] == 409
        assert pd.read_csv(firms["labels"]).label.tolist() == [1]
        assert move(client, "/undo", {"key": key, "label": "1"})[1]["question"]["key"] == key
        assert pd.read_csv(firms["labels"]).empty
        assert move(client, "/answer", {"key": key})[1]["question"]["key"] != key
        for unknown in ("0 99999", "-1 2", "x"):
            assert move(client, "/answer", {"key": unknown, "label": "1"})[0] == 409
        with pytest.raises(PairtuneError, match="Another `pairtune label`"):
            pairtune.label(**firms, port=0)


def test_an_answer_that_contradicts_others_is_not_saved(firms):
    with labelling(**firms) as client:
        for key in ("0 1", "1 2"):
            move(client, "/answer", {"key": key, "label": "1"})
        status, refusal = move(client, "/answer", {"key": "0 2", "label": "0"})
        assert status == 409 and "line 2" in refusal["error"]
    assert len(pd.read_csv(firms["labels"])) == 2


def test_a_file_that_was_edited_by_hand_keeps_its_edits(firms):
    ids = FIRMS["id"]
    lines = ["Label;ID_A;ID_B;notes", f"Yes;{ids[0]};{ids[1]};déjà vu", "", f";{ids[2]};{ids[3]};?"]
    firms["labels"].write_text("\r\n".join(lines), encoding="utf-16")
    with labelling(**firms) as client:
        assert move(client, "/answer", {"key": "2 3", "label": "0"})[0] == 200
        answer(client, truth_of_firms, 1)
    saved = pd.read_csv(firms["labels"], sep=";", dtype=str, keep_default_na=False)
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
        key, job = first_question(client)["key"], client.ask("/state")[1]["job"]
        body = {"job": job, "key": key, "label": "1"}
        assert client.ask("/answer", body, Origin="http://other.example")[0] == 403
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


def test_a_field_called_id_and_fields_with_like_names_keep_their_own_columns(tmp_path):
    table = FIRMS.assign(id=np.arange(len(FIRMS))[::-1] // 1.2).rename(columns={"city": "phone #"})
    labels = tmp_path / "answers.csv"
    for _ in range(2):
        with labelling(labels, table_a=table) as client:
            answer(client, truth_of_firms, 3)
    saved = pd.read_csv(labels, keep_default_na=False)
    assert len(saved) == 6
    for side in "ab":
        rows = table.iloc[saved[f"id_{side}"] - 1]
        assert saved[f"own_id_{side}"].tolist() == rows["id"].tolist()
        for name in ("name", "phone", "phone #"):
            assert saved[f"{name}_{side}"].tolist() == rows[name].tolist()


def test_the_page_goes_on_after_the_table_has_changed(tmp_path):
    table, labels = FIRMS.drop(columns="id"), tmp_path / "answers.csv"
    with labelling(labels, table_a=table) as client:
        given = answer(client, truth_of_firms, 8)
    gone = next(iter(given)).split()[0]
    kept = sum(gone not in key.split() for key in given)
    later = table.drop(int(gone))[::-1].rename(columns={"name": "firm"}).assign(checked="no")
    with labelling(labels, table_a=later) as client:
        assert sum(each["count"] for each in client.ask("/state")[1]["classes"]) == kept
        answer(client, lambda _: "0", 2)
    assert pd.read_csv(labels).label.astype(str).tolist() == [*given.values(), "0", "0"]
    result = pairtune.dedupe(file=later.sort_values("firm"), labels=labels)
    assert f"obeys: {kept + 2}." in str(result)


def test_a_contradiction_in_the_file_is_shown_and_skips_nothing(firms):
    with labelling(**firms) as client:
        job = client.ask("/state")[1]["job"]
        firms["labels"].write_text("id_a,id_b,label\nr0,r1,1\nr1,r2,1\nr0,r2,0\n")
        status, refusal = client.ask("/answer", {"job": job, "key": "5 6", "label": "0"})
        assert status == 422 and "line 4" in refusal["error"]
        assert client.ask("/state")[1]["skipped"] == 0


@pytest.mark.parametrize("note", [",,,ask the clerk", "Checked up to here,,,"])
@pytest.mark.parametrize("place", [1, 3])
def test_a_row_that_holds_only_a_note_is_kept(firms, note, place):
    lines = ["id_a,id_b,label,notes", "r0,r1,0,", "r2,r3,0,"]
    firms["labels"].write_text("\n".join([*lines[:place], note, *lines[place:]]) + "\n")
    with labelling(**firms) as client:
        assert move(client, "/answer", {"key": "5 6", "label": "0"})[0] == 200
    assert note.strip(",") in firms["labels"].read_text().splitlines()[place]
    assert "obeys: 3." in str(pairtune.dedupe(file=firms["table_a"], labels=firms["labels"]))


def test_a_text_that_starts_like_a_formula_is_read_back_as_it_was(tmp_path, tiny_starts):
    texts, labels = ["@ada hello", "- a list", "=1+1", "'@quoted'", "'tis"], tmp_path / "a.csv"
    pool = pd.DataFrame({"text_a": texts, "text_b": "some words"})
    with labelling(labels, file=pool) as client:
        answer(client, lambda _: "yes", len(texts))
    assert all(cell.startswith("'") for cell in pd.read_csv(labels).text_a)
    assert sorted(read_pairs(labels, Reading()).text_a) == sorted(texts)


@pytest.mark.slow
def test_rows_that_have_a_label_are_learnt_from_and_not_asked(tmp_path, tiny_starts, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pd.DataFrame(made_up_rows(60, "three"), columns=["text_a", "text_b", "label"])
    rows.assign(label=rows.label[:56]).to_csv("pool.csv", index=False)
    with labelling("answers.csv", file="pool.csv") as client:
        wait_until(lambda: "guesses are" in client.ask("/state")[1]["result"])
        answer(client, lambda _: rows.label[0], 4)
        assert client.ask("/state")[1]["question"] is None
        result = client.stop()
    assert sorted(pd.read_csv("answers.csv").text_a) == sorted(rows.text_a[56:])
    assert main([*shlex.split(result["next"][0])[1:], "--output_dir=run", "--epochs=1"]) == 0
    splits = json.loads((tmp_path / "run/run.json").read_text())["data"].values()
    assert sum(split["rows"] for split in splits) == 60 + 4  # The pool's, and the answers.


def test_texts_come_at_random_until_there_are_many_answers():
    frame = pd.DataFrame({"text_a": [f"{n} units" for n in range(400)], "text_b": "a large order"})
    pool = Pool.read(frame, Reading(), None)
    sizes = {
        key: int(text.split()[0]) for key, text in zip(pool.keys, pool.pairs.text_a, strict=True)
    }

    def features(rows):
        return np.array([[int(text.split()[0]) / 100] for text in rows.text_a])

    asker = TextAsker(pool, Classification(("no", "yes")), features, None)
    labels = {key: Answer("yes" if size >= 200 else "no", "") for key, size in sizes.items()}
    asker.fit({})
    assert asker.fit(dict(list(labels.items())[:199])).queue == pool.keys
    chosen = asker.fit(dict(list(labels.items())[:200])).queue[:5]
    assert all(abs(sizes[key] - 200) < 30 for key in chosen)
