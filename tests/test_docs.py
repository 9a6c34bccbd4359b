"""The manual's examples run, and its links lead somewhere."""

import logging
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from llms import right_answer
from manual import PAGES, ROOT, examples
from searches import write_search
from tiny import made_up_rows, write_data

import pairtune
from pairtune.cli import COMMANDS, main
from pairtune.training.auto import recipe
from pairtune.utils.result import Summary

COLUMNS = ["text_a", "text_b", "label"]
BY_NAME = {"argvalues": PAGES, "ids": lambda page: page.name}


@pytest.mark.slow
@pytest.mark.parametrize("page", **BY_NAME)
def test_every_command_has_only_flags_that_exist(page, monkeypatch):
    for command in COMMANDS:
        monkeypatch.setattr(pairtune, command, lambda *_, **__: Summary({}, ""), raising=False)
    monkeypatch.setattr("pairtune.cli.with_file", lambda settings, _: settings)
    for example in examples(page):
        if isinstance(example, list):
            assert main(example) == 0, example


@pytest.mark.parametrize("page", **BY_NAME)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target in re.findall(r"\]\(((?!https?:)[^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", path.read_text(encoding="utf-8"))
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in slugs, target


@pytest.fixture(scope="module")
def users_files(random_bert, tmp_path_factory):
    """A folder with the files that the examples name, all made up."""
    home = tmp_path_factory.mktemp("manual")
    shutil.copytree(ROOT / "data/sample", home / "data/sample")
    for name in ("my_data", "more_data", "qqp"):
        write_data(home / name)
    write_search(home / "obliqa")
    (home / "queries.txt").write_text("which fruit is red\nwhere does the bus go\n")
    write_data(home / "wikiqa", "ranking")
    rows = pd.DataFrame(made_up_rows(60, seed=5), columns=COLUMNS)
    pool = pd.DataFrame(made_up_rows(60, seed=6), columns=COLUMNS).drop(columns="label")
    (home / "tickets").mkdir()
    (home / "pairs").mkdir()
    for name, table in {
        "tickets/train": rows.assign(label=["billing|delivery", "account", "billing"] * 20),
        "claims": pool.assign(text_a=pool["text_a"] + ". More words follow." * 200).head(2),
        "pairs/monday": pool,
        "labelled": rows,
        "random_rows": rows,
        "pool": pool,
        "new": pool,
        "answers": pool.assign(label=1),
        "rows": rows[["text_a"]],
    }.items():
        table.to_csv(home / f"{name}.csv", index=False)
    for seed, name in enumerate(("mine", "old", "new")):
        folder = home / "models" / name
        pairtune.train(home / "my_data", output_dir=folder, model=random_bert, epochs=1, seed=seed)
    return home


GUIDES = ["classify", "multilabel", "long-texts", "rank", "few-labels", "scale", "serving"]
REFERENCES = ["training", "runs", "evaluate", "predict", "python"]
# What these need is outside the test: an account, a cluster, or someone to stop a server.
NOT_RUN = ("serve", "wandb", "--push_to_hub", "my_nli", "--scheduler", "ray", "pyspark.sql")


@pytest.mark.slow
def test_the_examples_with_an_llm_run(llm, users_files, tiny_starts, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    written = re.search(r"(?s)```toml\n(.*?)```", (ROOT / "docs/llm.md").read_text("utf-8"))[1]
    Path("judge.toml").write_text(re.sub(r"http://[^\"]+", llm.url, written))
    names = {"yes": "same", "no": "different"}
    llm.reply = lambda texts, body: names[right_answer(texts)]
    for seed, name in enumerate(("trusted", "test", "llm_labels"), 10):
        rows = pd.DataFrame(made_up_rows(60, seed=seed), columns=COLUMNS)
        rows.replace({"label": names}).to_csv(f"{name}.csv", index=False)
    for example in examples("docs/llm.md"):
        assert "serve" in example or main(example) == 0, example
    assert "answered_by" in pd.read_csv("answered.csv")


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES + REFERENCES)
def test_the_examples_run_in_their_order(page, users_files, tiny_starts, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    monkeypatch.setattr("pairtune.models.lstm.language_model._TOKENS_TO_READ", 500)
    monkeypatch.setattr(recipe, "_LSTM", recipe._LSTM._replace(rows_to_see=1))
    names, ran = {}, 0
    try:
        for example in examples(f"docs/{page}.md"):
            if set(example.split() if isinstance(example, str) else example) & set(NOT_RUN):
                continue
            if isinstance(example, str):
                exec(example, names)
            else:
                assert main(example) == 0, example
            ran += 1
    finally:
        logging.getLogger("pairtune").setLevel(logging.INFO)
    assert ran
