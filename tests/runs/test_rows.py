"""A run stores which rows it held out and which it added, so no later rule can move them."""

import shutil

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, results_of
from searches import write_search
from tiny import WORDS, made_up_rows

import pairtune
from pairtune import PairtuneError
from pairtune.data.settings import Reading
from pairtune.runs.row_keys import RowKeys
from pairtune.runs.rows import StoredRows
from pairtune.splits.loading import read_splits
from pairtune.splits.splitter import Splitter

COLUMNS = ["text_a", "text_b", "label"]
ROWS = pd.DataFrame(made_up_rows(400), columns=COLUMNS)
MATCHES = ROWS[:60].assign(label=1)


@pytest.fixture
def forget_the_rules(monkeypatch):
    """After this call, any use of today's hold-out, miner or search fails."""
    return lambda: [monkeypatch.delattr(Splitter, rule) for rule in ("assign", "add_negatives")]


def stored(source, folder, **flags):
    """The splits of a new run, and a function that reads them again by what that run stores."""
    options = Reading(**flags)
    splits = read_splits(source, options)
    none = np.zeros(0, np.uint64)
    RowKeys(none, none, StoredRows.of(splits, options)).write(folder)

    def again(source=source, **changes):
        rows = RowKeys.read(folder).rows
        return read_splits(source, Reading(**flags | changes), replay=splits.schema, splitter=rows)

    return splits, again


def contents(pairs):
    return pairs.digest, pairs.id_b, pairs.first_stage, pairs.lines.tolist()


def texts(pairs):
    return sorted(zip(pairs.text_a, pairs.text_b, strict=True))


@pytest.mark.parametrize("case", ["held out", "copies", "mined", "search", "corpus", "cut short"])
def test_the_rows_come_back_without_the_rules_that_chose_them(case, tmp_path, forget_the_rules):
    ROWS[["text_b"]].to_csv(tmp_path / "corpus.csv", index=False)
    source, flags = {
        "held out": (ROWS, {}),
        "copies": (pd.concat([ROWS[:2]] * 20), {}),  # Equal rows are dealt to different splits.
        "mined": (MATCHES, {"corpus": "none"}),
        "search": (write_search(tmp_path / "search"), {}),
        "corpus": (MATCHES, {"corpus": str(tmp_path / "corpus.csv")}),
        "cut short": (MATCHES, {"max_rows": 5, "mine_negatives": 2}),
    }[case]
    splits, again = stored(source, tmp_path, **flags)
    if splits.before_negatives:
        forget_the_rules()
        assert len(splits.train) > len(splits.before_negatives.train)
    else:
        assert case in ("held out", "copies")
    for (name, then), (_, now) in zip(splits.items(), again().items(), strict=True):
        assert contents(now) == contents(then), name


def test_no_text_is_stored(tmp_path):
    stored(MATCHES, tmp_path)
    with np.load(tmp_path / "row_keys.npz") as arrays:
        words = {str(each) for name in arrays for each in arrays[name].flat}
        assert len(arrays["negatives/train/text_b"]) > len(MATCHES)
    assert not any(word in each for word in WORDS for each in words)


def test_held_out_rows_stay_so_when_the_file_is_sorted_relabelled_and_added_to(tmp_path):
    splits, again = stored(ROWS, tmp_path)
    more = pd.DataFrame(made_up_rows(200, seed=1, most_words=9), columns=COLUMNS)
    mended = ROWS.assign(label=ROWS.label[::-1].to_list(), text_a=ROWS.text_a.str.upper())
    found = again(pd.concat([mended, more]).sort_values("text_b"))
    for name in ("dev", "test"):
        then = [(a.upper(), b) for a, b in texts(getattr(splits, name))]
        assert texts(getattr(found, name)) == then


def test_a_file_without_the_held_out_rows_is_refused(tmp_path):
    _, again = stored(ROWS, tmp_path)
    with pytest.raises(PairtuneError, match=r"none of the \d+ rows that the run held out as dev"):
        again(ROWS.assign(text_a=ROWS.text_a + " pie"))


def test_only_a_changed_split_gets_new_negatives(tmp_path):
    home = write_search(tmp_path / "search")
    splits, again = stored(home, tmp_path)
    judgements = home / "qrels" / "test.tsv"
    judgements.write_text("\n".join(judgements.read_text().splitlines()[:-3]))
    found = again()
    assert "The negatives of train and dev are those that the run chose." in found.notes
    assert contents(found.dev) == contents(splits.dev)
    assert 0 < len(found.test) < len(splits.test) and found.test.first_stage


def test_another_depth_or_corpus_is_searched_anew(tmp_path):
    home = write_search(tmp_path / "search")
    splits, again = stored(home, tmp_path, candidates=2)
    assert len(again(candidates=3).test) > len(splits.test)
    with (home / "corpus.jsonl").open("a") as file:
        file.write('{"_id": "new", "title": "", "text": "code71 code71 bus"}\n')
    assert "new" in again().test.id_b


@pytest.mark.slow
def test_a_run_resumes_and_is_scored_after_the_rules_have_changed(train, tmp_path, monkeypatch):
    MATCHES.to_csv(tmp_path / "matches.csv", index=False)
    flags = {"data_dir": tmp_path / "matches.csv", "task": "classification", "save_steps": 2}
    whole = train(tmp_path / "whole", **flags)
    with killed_at(6):
        train(tmp_path / "cut", **flags)
    monkeypatch.setattr("pairtune.data.holdout.SHARE", 0.3)
    monkeypatch.setattr("pairtune.retrieval.matches.USUAL_NEGATIVES", 1)
    train(tmp_path / "cut", resume=True, **flags)
    assert results_of(tmp_path / "cut") == results_of(tmp_path / "whole")
    scores = pairtune.evaluate(whole, shutil.move(flags["data_dir"], tmp_path / "moved.csv"))
    assert scores["test"]["loss"] == pytest.approx(whole.test["loss"])


@pytest.mark.slow
def test_a_run_that_has_lost_its_keys_still_resumes(train, tmp_path):
    ROWS.to_csv(tmp_path / "rows.csv", index=False)
    flags = {"data_dir": tmp_path / "rows.csv", "epochs": 1, "save_steps": 2}
    with killed_at(6):
        train(tmp_path / "run", **flags)
    (tmp_path / "run" / "row_keys.npz").write_bytes(b"torn")
    assert train(tmp_path / "run", resume=True, **flags)["status"] == "complete"
    assert RowKeys.read(tmp_path / "run").rows.held_out.keys() == {"dev", "test"}
