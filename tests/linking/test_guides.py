"""The commands of the guides to matching and labelling run, with the truth as their reader."""

import shlex
from pathlib import Path

import pandas as pd
import pytest
from made_up_records import organisations
from manual import examples
from servers import labelling, wait_until
from tiny import made_up_rows

from pairtune.cli import main

pytest.importorskip("uvicorn")
pytestmark = pytest.mark.slow
FIRMS, ENTITIES = organisations(100, seed=7)
ENTITY_OF = dict(zip(FIRMS["id"], ENTITIES, strict=True))


@pytest.fixture(autouse=True)
def users_files(tmp_path, monkeypatch, tiny_starts):
    monkeypatch.chdir(tmp_path)
    programs = (["Head Start", "Child Care", ""] * len(FIRMS))[: len(FIRMS)]
    sites = FIRMS.rename(columns={"name": "Site name"}).assign(**{"Program Name": programs})
    pool = pd.DataFrame(made_up_rows(90, "three"), columns=["text_a", "text_b", "label"])
    for name, table in {
        "sites": sites,
        "sites-june": sites[::-1][5:],
        "fodors": FIRMS[::2],
        "zagat": FIRMS[1::2].rename(columns={"name": "restaurant", "phone": "tel"}),
        "pool": pool.drop(columns="label"),
    }.items():
        table.to_csv(f"{name}.csv", index=False)


def flag(command, name):
    return command[command.index(name) + 1] if name in command else None


def fill_in(path):
    asked = pd.read_csv(path, dtype=str, keep_default_na=False)
    same = asked["id_a"].map(ENTITY_OF) == asked["id_b"].map(ENTITY_OF)
    asked.assign(label=same.map({True: "✓", False: "✗"})).to_csv(path, index=False)


def sit_at_the_page(command):
    """Answer 30 questions. Returns the command that the page then offers."""
    settings = {name[2:]: value for name, value in zip(command[1::2], command[2::2], strict=True)}
    with labelling(**settings) as client:
        wait_until(lambda: client.ask("/state")[1]["ready"])
        state = client.ask("/state")[1]
        for turn in range(30):
            key, labels = state["question"]["key"], [each["label"] for each in state["classes"]]
            label = labels[turn % len(labels)]
            if "table_a" in settings:
                label = str(int(len({ENTITIES[int(row)] for row in key.split()}) == 1))
            state = client.ask("/answer", {"job": state["job"], "key": key, "label": label})[1]
        return shlex.split(client.stop()["next"][0])[1:]


def assert_obeyed(clusters, labels):
    cluster = pd.read_csv(clusters).set_index("id")["cluster"]
    answers = pd.concat(pd.read_csv(each, dtype=str) for each in labels.split(","))
    together = answers["id_a"].map(cluster) == answers["id_b"].map(cluster)
    assert len(answers) and together.tolist() == answers["label"].isin(["1", "✓"]).tolist()


@pytest.mark.parametrize("page", ["matching", "labelling"])
def test_the_commands_run_in_their_order(page):
    commands = [each for each in examples(f"docs/{page}.md") if isinstance(each, list)]
    # The benchmarks' commands need the public sets.
    commands = [each for each in commands if not any("SETS" in word for word in each)]
    assert commands
    offered = None
    for command in commands:
        if command[0] == "label":
            offered = sit_at_the_page(command)
            continue
        if "round2.csv" in " ".join(command) and not Path("round2.csv").exists():
            # The guide gives this step in words.
            main(["dedupe", "--file=sites.csv", "--labels=round1.csv", "--questions=round2.csv"])
            fill_in("round2.csv")
        assert main(command) == 0, command
        assert page == "matching" or command == offered
        if questions := flag(command, "--questions"):
            fill_in(questions)
        labels = flag(command, "--labels")
        if command[0] == "dedupe" and labels and Path(labels.split(",")[0]).is_file():
            assert_obeyed(flag(command, "--output"), labels)
