"""What release 0.2.0 stored must open in every later release. Never regenerate it.

Each run holds a random model of about a thousand numbers, briefly trained on made-up words, and
`expected.json` holds what the release answered. The runs name their data by a folder that does not
exist, as a run does once it has been copied to another machine.
"""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from runs import before_step
from servers import labelling, wait_until
from sklearn.base import clone

import pairtune

KEPT = Path(__file__).parent / "format_2"
EXPECTED = json.loads((KEPT / "expected.json").read_text(encoding="utf-8"))
CPU = {"device": "cpu", "precision": "fp32"}

DATA_OF_RUN = {
    "threshold": "data",  # --min_precision 0.9
    "symmetric": "data",
    "few": "few.csv",  # So few rows that the run has no dev or test.
    "fields": "fields.csv",  # Two seeds. Three columns make the first text; rows were held out.
    "mined": "matches.csv",  # Matches alone, so the run added its own negatives.
    "reranker": "search",  # BEIR's layout, with BM25 as the first stage.
    "corpus": "questions.csv",  # With --corpus, which lacks one of the answers.
    "windows": "long",
    "windows_single": "long_single",
    "multilabel": "topics",
    "tagger": "tagged",
}
MOVED_FILES = {"corpus": {"corpus": "passages.csv"}}
ROWS_TO_PREDICT = {"windows": "long_pairs", "windows_single": "long_texts", "tagger": "words"}


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(KEPT, tmp_path / "format_2"))


def assert_scores(scores, expected):
    numbers = {name: value for name, value in expected.items() if isinstance(value, int | float)}
    if "ndcg" in expected:  # So small a model all but ties many rows, and rounding orders them.
        numbers = {"loss": expected["loss"]}
    assert {name: scores[name] for name in numbers} == pytest.approx(numbers, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in DATA_OF_RUN if name != "few"])
def test_a_run_finds_its_held_out_rows_and_scores_them_as_it_did(name, capsys):
    scores = pairtune.evaluate(name, DATA_OF_RUN[name], **MOVED_FILES.get(name, {}), **CPU)
    assert "has changed" not in capsys.readouterr().err
    for split in ("dev", "test"):
        assert_scores(scores[split], EXPECTED[name][split])


@pytest.mark.parametrize("name", DATA_OF_RUN)
def test_a_model_predicts_as_it_did(name):
    rows, expected = EXPECTED[ROWS_TO_PREDICT.get(name, "pairs")], EXPECTED[name]
    model = pairtune.load(name, **CPU)
    if name in ("reranker", "corpus"):
        assert model.predict(rows) == pytest.approx(expected["labels"], abs=1e-4)
    else:
        assert model.predict(rows) == expected["labels"]
    if "probabilities" in expected:
        np.testing.assert_allclose(model.predict_proba(rows), expected["probabilities"], atol=1e-4)
    if "calibrated" in expected:
        model = pairtune.load(name, calibrated=True, **CPU)
        np.testing.assert_allclose(model.predict_proba(rows), expected["calibrated"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["few", "fields", "mined", "reranker"])
def test_a_complete_run_knows_its_data_and_is_not_trained_again(name):
    with before_step(0, None) as steps:
        run = pairtune.train(DATA_OF_RUN[name], output_dir=name, resume=True, **CPU)
    assert not steps
    assert_scores(run.dev, EXPECTED[name]["dev"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["threshold", "mined", "reranker", "corpus", "windows", "multilabel"]
)
def test_a_cut_run_resumes_to_the_same_end(name):
    """`cut_NAME` is the run `NAME`, killed in its second epoch."""
    flags = CPU
    if name in MOVED_FILES:  # One setting that is given again calls for all of them.
        flags = flags | json.loads(Path(name, "run.json").read_bytes())["given"]
    with before_step(0, None) as steps:
        run = pairtune.train(DATA_OF_RUN[name], output_dir=f"cut_{name}", resume=True, **flags)
    assert len(steps) == EXPECTED[name]["steps_left"]
    expected = EXPECTED[name]["test"]
    if name == "threshold":  # It had none yet, so its threshold is chosen by today's rule.
        expected = {metric: expected[metric] for metric in ("loss", "auc")}
    assert_scores(run.test, expected)


def test_a_pickled_estimator_predicts_as_it_did():
    estimator = pickle.loads(Path("estimator.pickle").read_bytes())
    pairs, expected = EXPECTED["pairs"], EXPECTED["estimator"]
    np.testing.assert_allclose(estimator.predict_proba(pairs), expected["probabilities"], atol=1e-4)
    assert estimator.predict(pairs).tolist() == expected["labels"]
    assert clone(estimator).get_params()["learning_rate"] == 0.03


def test_a_saved_matcher_gives_the_same_clusters_but_for_lookalikes():
    before = EXPECTED["dedupe_matcher"]["cluster"]
    as_before = pairtune.dedupe("dedupe_matcher", "firms.csv", may_differ="address").to_frame()
    assert as_before.cluster.tolist() == before
    found = pairtune.dedupe("dedupe_matcher", "firms.csv").to_frame().assign(before=before)
    assert found.groupby("cluster").before.nunique().max() == 1
    assert found.cluster.nunique() <= 1.15 * len(set(before))


def test_a_saved_matcher_gives_the_same_matches_but_for_lookalikes():
    def links(**flags):
        found = pairtune.match("match_matcher", "firms_a.csv", "firms_b.csv", **flags).to_frame()
        return {f"{a} {b}" for a, b in zip(found.id_a, found.id_b, strict=True)}

    before, now = set(EXPECTED["match_matcher"]["links"]), links()
    assert links(may_differ="address") == before
    assert now <= before and len(now) >= 0.9 * len(before)


@pytest.mark.parametrize("how", [{"labels": "answers.csv"}, {"checkpoint": "dedupe_matcher"}])
@pytest.mark.parametrize("is_changed", [False, True])
def test_answers_from_the_labelling_page_are_obeyed(how, is_changed):
    firms = pd.read_csv("firms.csv", dtype=str)
    changed = firms[firms.columns[::-1]].assign(source="survey").sort_values("name")
    table = changed if is_changed else "firms.csv"
    result = pairtune.dedupe(file=table, save="again", **how)
    line = f"Labelled pairs that it obeys: {len(pd.read_csv('answers.csv'))}."
    assert line in str(result) and line in str(pairtune.dedupe("again", table))
    found = result.to_frame()
    cluster = dict(zip(found.id, found.cluster, strict=True))
    answers = pd.read_csv("answers.csv")
    together = answers.id_a.map(cluster) == answers.id_b.map(cluster)
    assert together.tolist() == answers.label.astype(bool).tolist()


def test_answers_to_a_file_of_questions_are_obeyed():
    found = pairtune.match(None, "firms_a.csv", "firms_b.csv", labels="match_answers.csv")
    links = set(found.to_frame()[["id_a", "id_b"]].itertuples(index=False, name=None))
    for answer in pd.read_csv("match_answers.csv").itertuples():
        assert ((answer.id_a, answer.id_b) in links) == bool(answer.label)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "source", "label"),
    [
        ("answers.csv", {"table_a": "firms.csv"}, "0"),
        ("pool_answers.csv", {"file": "pool.csv", "checkpoint": "threshold", **CPU}, "no"),
    ],
)
def test_the_labelling_page_goes_on_from_its_answers(file, source, label):
    pytest.importorskip("uvicorn")
    before = pd.read_csv(file, dtype=str)
    with labelling(Path(file), **source) as client:
        wait_until(lambda: client.ask("/state")[1]["ready"])
        question = client.ask("/state")[1]["question"]
        assert (
            client.ask(
                "/answer",
                {"job": client.ask("/state")[1]["job"], "key": question["key"], "label": label},
            )[0]
            == 200
        )
    after = pd.read_csv(file, dtype=str)
    assert len(after) == len(before) + 1
    pd.testing.assert_frame_equal(after[before.columns][:-1], before)


def assert_answers(found):
    expected = pd.DataFrame(EXPECTED["shards"])
    pd.testing.assert_frame_equal(found[expected.columns], expected, atol=1e-4, check_dtype=False)


def test_an_unfinished_folder_of_parts_is_completed():
    finished = {part: part.read_bytes() for part in Path("parts").glob("part-*")}
    pairtune.predict("threshold", "shards", "parts", piece_rows=8, resume=True, **CPU)
    assert len(finished) == 4
    assert {part: part.read_bytes() for part in finished} == finished
    assert_answers(pd.read_parquet("parts"))


def test_an_unfinished_file_is_completed_from_its_saved_scores(capsys):
    pairtune.predict("threshold", "shards", "scored.csv", resume=True, **CPU)
    assert "24 pairs had been scored before" in capsys.readouterr().err
    assert_answers(pd.read_csv("scored.csv"))
