"""`match` and `dedupe`. A stand-in judge calls two texts the same if they share their number."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
from tiny import TINY_BERT, WORDS

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.data.nearest import TextIndex
from pairtune.inference.predictor import Predictor
from pairtune.linking.clusters import cluster
from pairtune.linking.matching import one_to_one

NAMES = [f"{WORDS[at % 18]} {WORDS[at % 7]} model x{at * 7919 % 10007}" for at in range(40)]


@pytest.fixture
def asked(monkeypatch):
    pairs_seen = []

    def answers(_, pairs):
        pairs_seen.extend(both := list(zip(pairs.text_a, pairs.text_b, strict=True)))
        same = [re.findall(r"\d+", a) == re.findall(r"\d+", b) for a, b in both]
        gaps = [abs(len(a) - len(b)) / 50 for a, b in both]
        return np.column_stack([gaps, np.where(same, 5.0, -5.0)])

    monkeypatch.setattr(Predictor, "outputs", answers)
    return pairs_seen


@pytest.mark.parametrize("embedder", ["none", TINY_BERT])
def test_match_scores_only_candidates_and_finds_each_partner(trained_run, asked, embedder):
    left = pd.DataFrame({"id": [f"{at:03}" for at in range(40)], "name": NAMES, "maker": "acme"})
    right = pd.DataFrame({"id": range(40), "title": [name.upper() for name in NAMES[::-1]]})
    found = pairtune.match(
        trained_run, left, right, candidates=5, embedder=embedder, text_a_column="name,maker"
    ).to_frame()
    assert dict(zip(found["id_a"], found["id_b"], strict=True)) == {
        f"{at:03}": str(39 - at) for at in range(40)
    }
    assert len(asked) == 200
    assert all("acme" in text for text, _ in asked)


def test_one_to_one_keeps_the_better_of_two_partners(trained_run, asked):
    left = pd.DataFrame({"name": ["red 1", "a very red 1", "blue 2"]})
    right = pd.DataFrame({"name": ["Red 1", "Green 3"]})
    assert len(pairtune.match(trained_run, left, right).to_frame()) == 2
    found = pairtune.match(trained_run, left, right, one_to_one=True).to_frame()
    assert found[["text_a", "text_b"]].to_numpy().tolist() == [["red 1", "Red 1"]]


def test_no_record_has_two_partners():
    random = np.random.default_rng(0)
    pairs = np.unique(random.integers(20, size=(150, 2)), axis=0)
    scores = random.random(len(pairs))
    kept = pairs[one_to_one(pairs, scores)]
    assert len(set(kept[:, 0])) == len(set(kept[:, 1])) == len(kept)
    assert pairs[scores.argmax()].tolist() in kept.tolist()


def test_dedupe_keeps_every_row_in_order_and_copies_cost_nothing(trained_run, asked, tmp_path):
    texts = ["red 1", "=blue 2", "red 1", "", "RED no. 1", "", "green 3", "=blue 2"]
    with (tmp_path / "in.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows(
            [("id", "text"), *((f"0{at}", text) for at, text in enumerate(texts))]
        )
    flags = [
        "--checkpoint",
        trained_run,
        "--file",
        tmp_path / "in.csv",
        "--output",
        tmp_path / "out.csv",
    ]
    assert main(["dedupe", *map(str, flags)]) == 0
    out = pd.read_csv(tmp_path / "out.csv", dtype=str, keep_default_na=False)
    assert out["id"].tolist() == [f"0{at}" for at in range(8)]
    assert "".join(out["cluster"]) == "12131452"
    assert [each.lower() == "true" for each in out["keep"]] == [
        True,
        True,
        False,
        True,
        False,
        True,
        True,
        False,
    ]
    assert out["text"][1] == "'=blue 2"
    assert all(a != b for a, b in asked)
    assert len(asked) == len(set(asked))


def test_a_chain_of_links_does_not_merge_everything():
    def score(pairs):
        return np.where(np.abs(pairs[:, 0] - pairs[:, 1]) == 1, 0.9, 0.1)

    home = cluster(30, {(at, at + 1): 0.9 for at in range(29)}, 0.5, score)
    assert np.bincount(home).max() == 2


def test_a_group_is_found_whole_though_most_of_its_pairs_were_no_candidates():
    home = cluster(
        30, {(at, at + 1): 0.9 for at in range(29)}, 0.5, lambda pairs: np.ones(len(pairs))
    )
    assert len(set(home)) == 1


def test_an_interrupted_command_leaves_no_output(trained_run, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Predictor, "outputs", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pairtune.dedupe(trained_run, pd.DataFrame({"text": NAMES[:4]}), tmp_path / "out.csv")
    assert not any(tmp_path.iterdir())


def test_models_that_cannot_judge_are_refused(single_run, regression_run):
    table = pd.DataFrame({"text": NAMES[:3]})
    for run, message in ((single_run, "single texts"), (regression_run, "--threshold")):
        with pytest.raises(PairtuneError, match=message):
            pairtune.dedupe(run, table)


def test_trigrams_find_a_text_despite_a_typo():
    typed = [name[:3] + name[4:] for name in NAMES]
    queries, found = TextIndex.of_trigrams(typed, NAMES).nearest(range(40), 1)
    assert queries.tolist() == found.tolist() == list(range(40))


def test_matches_alone_are_enough_to_train_and_the_result_is_measured(train, tmp_path, capsys):
    frame = pd.DataFrame({"text_a": NAMES, "text_b": [name.upper() for name in NAMES], "label": 1})
    frame.to_csv(tmp_path / "matches.csv", index=False)
    run = train(tmp_path / "run", data_dir=tmp_path / "matches.csv", epochs=1)
    assert run["labels"] == ["0", "1"]
    assert run["data"]["train"]["rows"] > 100
    found = pairtune.match(run, frame[["text_a"]], frame[["text_b"]], embedder="none")
    assert found["labelled"]["dev"]["candidate_recall"] == 1
