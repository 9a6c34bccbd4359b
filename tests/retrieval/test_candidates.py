"""From a corpus and judgements to each query's candidates."""

import re
import subprocess
import sys

import pandas as pd
import pytest
from searches import write_search

from pairtune import PairtuneError, check
from pairtune.data.labels import BY_QUERY
from pairtune.data.ledger import Ledger
from pairtune.data.run_file import RunFile
from pairtune.data.settings import Reading
from pairtune.evaluation.first_stage import search_outputs
from pairtune.splits.loading import read_splits
from pairtune.tasks import Ranking


@pytest.fixture
def beir(tmp_path):
    return write_search(tmp_path / "beir")


def lists(pairs):
    frame = pd.DataFrame({"query": pairs.queries, "doc": pairs.id_b, "label": pairs.labels})
    return frame.assign(missed=pairs.missed)


def append(path, line):
    path.write_text(path.read_text() + line + "\n")


def as_texts(beir, split):
    """The judgements of a split, with texts in place of ids."""
    texts = [pd.read_json(beir / f"{name}.jsonl", lines=True) for name in ("queries", "corpus")]
    queries, corpus = (each.set_index("_id")["text"] for each in texts)
    qrels = pd.read_csv(beir / f"qrels/{split}.tsv", sep="\t")
    return pd.DataFrame(
        {"question": qrels["query-id"].map(queries), "answer": qrels["corpus-id"].map(corpus)}
    )


def test_each_query_gets_the_top_of_the_whole_corpus_and_keeps_what_was_missed(beir):
    test = lists(read_splits(beir, Reading(candidates=4)).test)
    retrieved = test[~test.missed]
    assert (retrieved.doc.str[1:].str.split("-").str[0] == retrieved["query"].str[1:]).all()
    assert retrieved.label.value_counts().to_dict() == {"0": 48, "2": 16}
    assert test[test.missed].doc.tolist() == ["far60", "far65", "far70"]


def test_missing_ids_and_idle_queries_are_named_and_stop_nothing(beir, capsys):
    append(beir / "qrels/test.tsv", "q56\tgone\t1\nq999\td1-1\t1\nq3\td3-0\t0")
    append(beir / "qrels/dev.tsv", "q7\td7-0\t1")
    splits = read_splits(beir, Reading(candidates=4))
    said, test = capsys.readouterr().err, lists(splits.test)
    assert "line 21: the corpus has no text for 1 id: 'gone'" in said
    assert "1 query with no relevant passage: 'q3'" in said and "'q999'" in said
    assert test[test.doc == "gone"].missed.tolist() == [True]
    assert "2 queries also in dev or test: 'q3', 'q7'" in said
    assert not set(splits.train.queries) & {"q3", "q7"}


def test_trec_qrels_read_as_beir_does(beir, tmp_path):
    for split in ("train", "dev", "test"):
        qrels = pd.read_csv(beir / f"qrels/{split}.tsv", sep="\t")
        qrels.insert(1, "round", 0)
        qrels.to_csv(tmp_path / f"{split}.txt", sep=" ", header=False, index=False)
    flags = {"table_a": str(beir / "queries.jsonl"), "corpus": str(beir / "corpus.jsonl")}
    theirs = read_splits(tmp_path, Reading(**flags))
    assert theirs.test.digest == read_splits(beir, Reading()).test.digest


def test_judgements_may_name_passages_by_ids_with_spaces(beir):
    expected = lists(read_splits(beir, Reading()).test)
    for path in [*beir.glob("*.jsonl"), *(beir / "qrels").iterdir()]:
        path.write_text(re.sub(r"\b(d|far|bus|q)(\d+)", r"\1 \2", path.read_text()))
    found = lists(read_splits(beir, Reading()).test)
    assert found.doc[0].startswith("d ")
    pd.testing.assert_frame_equal(found.replace(" ", "", regex=True), expected)


def test_queries_and_passages_need_only_a_corpus(beir, capsys):
    frames = {split: as_texts(beir, split) for split in ("train", "dev")}
    frames["dev"].loc[0, "answer"] = frames["dev"].answer[0].upper()
    frames["dev"].loc[len(frames["dev"])] = ["what is the odd one", "an odd passage"]
    dev = read_splits(frames, Reading(corpus=str(beir / "corpus.jsonl"), candidates=4)).dev
    assert dev.implied == BY_QUERY and (~dev.missed).sum() == 16 * 4 + 1
    assert dev.labels.count("1") == len(frames["dev"]) and dev.labels[:4].count("1") == 1
    assert "lacks 1 judged passage, now added" in capsys.readouterr().err


def test_without_a_corpus_no_passage_of_dev_is_trained_on(beir):
    frames = {split: as_texts(beir, split).assign(label=1) for split in ("train", "dev")}
    splits = read_splits(frames, Reading(), kind=BY_QUERY)
    assert set(splits.train.text_b) == set(frames["train"].answer)
    assert (~splits.train.missed).sum() == 40 * 20 and (~splits.dev.missed).sum() == 16


def test_a_query_that_matches_nothing_counts_as_missed_and_is_still_learnt_from(beir):
    for number, split in ((100, "train"), (101, "test")):
        append(beir / "queries.jsonl", f'{{"_id": "q{number}", "text": "zebra{number}"}}')
        append(beir / f"qrels/{split}.tsv", f"q{number}\td3-0\t2")
    splits = read_splits(beir, Reading(candidates=4))
    train, test = lists(splits.train), lists(splits.test)
    assert test[test["query"] == "q101"].missed.tolist() == [True]
    assert train[train["query"] == "q100"].label.tolist() == [*"00002"]


def test_a_split_for_which_bm25_finds_nothing_scores_nothing_and_stops_nothing(beir, capsys):
    append(beir / "queries.jsonl", '{"_id": "q100", "text": "zebra"}')
    (beir / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq100\td3-0\t2\n")
    test, task = read_splits(beir, Reading(candidates=4)).test, Ranking(("0", "1", "2"))
    task.check_scoring(test)
    assert task.metrics(search_outputs(test), test)["ndcg_at_10"] == 0
    assert "BM25 misses every answer" in capsys.readouterr().err


def test_grades_in_words_follow_the_flag(beir):
    for path in (beir / "qrels").iterdir():
        path.write_text(path.read_text().replace("\t2", "\tFully").replace("\t1\n", "\tpartly\n"))
    splits = read_splits(beir, Reading(grades="no, partly, fully", candidates=4))
    assert lists(splits.test).label.value_counts().to_dict() == {"0": 48, "2": 16, "1": 3}
    with pytest.raises(PairtuneError, match=r"line 3: the label 'partly' is not in --grades"):
        read_splits(beir, Reading(grades="no,fully"))
    with pytest.raises(PairtuneError, match="--grades"):
        read_splits(beir, Reading(), kind=BY_QUERY)


def test_a_run_file_is_the_first_stage(beir, capsys):
    run = beir / "mine.trec"
    lines = [f"q{n} Q0 d{n}-{at} {at} {9 - at}.5 x" for n in range(71) for at in (2, 0, 1)]
    run.write_text("\n".join(lines))
    splits = read_splits(beir, Reading(run_file=str(run), candidates=2))
    test = lists(splits.test)
    assert test[~test.missed].doc.tolist()[:2] == ["d56-0", "d56-1"] and not splits.unused[2:]
    assert "1 query with no results in" in capsys.readouterr().err
    append(run, "\nq0 Q0 nowhere 1 99 x")
    with pytest.raises(PairtuneError, match="line 214: .* no passage with the id 'nowhere'"):
        read_splits(beir, Reading(run_file=str(run)))


@pytest.mark.parametrize(
    "text",
    [
        "q Q0 b 2 0.1 x\nq Q0 a 1 0.9 x\n",
        "q\tQ0\tb\t2\t0\tx\r\n\r\nq\tQ0\ta\t1\t0\tx\r\n",
        "q\ta\t1\nq\tb\t2\n",
        "\ufeffquery,doc,score\nq,b,-3\nq,a,-1\n",
        'Results\n\n"Score";"Doc ID";"Query ID"\n"0,25";"b";"q"\n"0,5";"a";"q"\n',
        "query_id,doc_id,rank,score,query\nq,b,2,1,why\nq,a,1,2,why\n",
        "qid,pid,rank\nq,b,7\nq,a,3\n",
        '{"qid": "q", "docid": "b", "score": 1}\n{"qid": "q", "docid": "a", "score": 2}\n',
    ],
)
def test_run_files_as_people_write_them(text, tmp_path):
    (tmp_path / "run").write_bytes(text.encode())
    hits = RunFile.read(str(tmp_path / "run"), Ledger()).hits
    assert {query: [hit.doc_id for hit in each] for query, each in hits.items()} == {"q": [*"ab"]}


def test_ties_in_a_run_fall_as_in_trec_eval(beir):
    ir_measures = pytest.importorskip("ir_measures")

    scores = [[1, 1, 1, 1], [2.5, 2.5, 1, 1], [0.1, 0.3, 0.3 + 1e-9, 0.3]]
    lines = [
        f"q{n} Q0 d{n}-{at} {at + 1} {scores[n % 3][at]} x" for n in range(72) for at in range(4)
    ]
    (beir / "mine.trec").write_text("\n".join(lines))
    test = read_splits(beir, Reading(run_file=str(beir / "mine.trec"))).test
    ours = Ranking(("0", "1", "2")).metrics(search_outputs(test), test)
    qrels = pd.read_csv(beir / "qrels/test.tsv", sep="\t")
    qrels.columns = ["query_id", "doc_id", "relevance"]
    run = ir_measures.read_trec_run(str(beir / "mine.trec"))
    measures = {"mrr": ir_measures.RR, "map": ir_measures.AP, "ndcg_at_10": ir_measures.nDCG @ 10}
    theirs = ir_measures.pytrec_eval.calc_aggregate(measures.values(), qrels, run)
    for name, measure in measures.items():
        assert ours[name] == pytest.approx(theirs[measure])


def test_between_tabs_an_id_may_hold_a_space(tmp_path):
    (tmp_path / "run").write_text("q 1\tQ0\tFAQ 7\t1\t0.5\tx\nq 1\tQ0\tFAQ 8\t2\t0.25\tx\n")
    hits = RunFile.read(str(tmp_path / "run"), Ledger()).hits
    assert [hit.doc_id for hit in hits["q 1"]] == ["FAQ 7", "FAQ 8"]


def test_a_bad_line_of_a_run_is_named(tmp_path):
    (tmp_path / "run").write_text("q Q0 a 1 0.9 x\nq Q0 b 2 high x\n")
    with pytest.raises(PairtuneError, match="line 2"):
        RunFile.read(str(tmp_path / "run"), Ledger())


def test_a_column_of_scores_is_the_first_stage_and_the_rows_stay():
    rows = [
        (f"query {n}", f"passage {n} {at}", at == 1, 5.5 - at) for n in range(9) for at in (0, 1)
    ]
    frame = pd.DataFrame(rows, columns=["query", "passage", "label", "bm25"])
    train = read_splits({"train": frame, "dev": frame}, Reading()).train
    assert train.implied == BY_QUERY and train.first_stage == frame.bm25.tolist()


def test_own_candidates_with_ids_are_not_replaced(beir):
    rows = [(f"q{n}", f"d{n}-{at}", int(at == 0)) for n in range(30) for at in range(2)]
    pd.DataFrame(rows, columns=["qid", "docid", "label"]).to_csv(beir / "lists.csv", index=False)
    tables = {"table_a": str(beir / "queries.jsonl"), "table_b": str(beir / "corpus.jsonl")}
    splits = read_splits(beir / "lists.csv", Reading(**tables), kind=BY_QUERY, hold_out=False)
    assert len(splits.train) == 60 and splits.train.first_stage is None


def test_check_shows_the_judgements_and_says_what_training_will_do(beir):
    found = check(beir)
    assert found["splits"]["train"]["rows"] == 48 and found["task"] == "ranking"
    assert any("top 20 by BM25" in note for note in found["notes"]) and not found["problems"]


@pytest.mark.slow
def test_the_search_of_older_runs_does_not_start_jax(tmp_path):
    (tmp_path / "jax.py").write_text("raise SystemExit('started')")
    script = "from pairtune.compat.search_2 import _import_bm25s; _import_bm25s()"
    script = f"import sys; sys.path.append({str(tmp_path)!r}); {script}"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
