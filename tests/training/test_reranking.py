"""Training a reranker from a corpus, judging it, and using it."""

import numpy as np
import pandas as pd
import pytest
import torch
from runs import killed_at, results_of
from searches import write_search
from tiny import save_random_model

import pairtune
from pairtune.tasks.list_loss import ListLoss
from pairtune.training.engine import Engine
from pairtune.training.lists import Lists

pytestmark = pytest.mark.slow

QUICK = {"epochs": 6, "learning_rate": 5e-3, "batch_size": 16, "candidates": 6, "device": "cpu"}


@pytest.fixture(scope="module")
def beir(tmp_path_factory):
    return write_search(tmp_path_factory.mktemp("search") / "beir")


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("start"), head=True, num_labels=1)


@pytest.fixture(scope="module")
def fit(beir, start):
    usual = QUICK | {"data_dir": beir, "model": start, "mine_negatives": 3}
    return lambda folder, **changes: pairtune.train(output_dir=folder, **usual | changes)


@pytest.fixture(scope="module")
def run(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"))


def rerank(checkpoint, beir, output=None, **settings):
    corpus = beir / "corpus.jsonl"
    return pairtune.rerank(checkpoint, beir / "queries.jsonl", output, corpus=corpus, **settings)


def test_it_beats_the_first_stage_and_stays_under_the_ceiling(run):
    assert (run["task"], run["metric"]) == ("ranking", "ndcg_at_10")
    rivals = run["baselines"]["test"]
    assert rivals["first_stage"]["ndcg_at_10_gain_interval"][0] > 0
    assert rivals["start"]["mrr_gain_interval"][0] > 0
    assert 0.9 < run.test["ndcg_at_10"] <= rivals["ceiling"]["ndcg_at_10"] < 1
    assert (run.test["relevant"], run.test["relevant_missed"]) == (19, 3)
    assert pairtune.evaluate(run)["test"]["ndcg_at_10"] == pytest.approx(run.test["ndcg_at_10"])
    assert "Queries that gained most" in (run.output_dir / "report.html").read_text()
    assert len(pd.read_csv(run.output_dir / "test_predictions.csv")) == 16 * 6


def test_the_scores_are_those_that_trec_eval_gives_its_run(fit, beir, tmp_path):
    ir = pytest.importorskip("ir_measures")
    weak = fit(tmp_path / "run", epochs=1, learning_rate=1e-6, candidates=14)
    rerank(weak, beir, tmp_path / "out.trec")
    judged = pd.read_csv(beir / "qrels/test.tsv", sep="\t").itertuples(index=False)
    names = {"ndcg_at_10": ir.nDCG @ 10, "recall_at_10": ir.R @ 10, "mrr": ir.RR, "map": ir.AP}
    theirs = ir.calc_aggregate(
        names.values(), [ir.Qrel(*row) for row in judged], ir.read_trec_run(f"{tmp_path}/out.trec")
    )
    assert {name: weak.test[name] for name in names} == pytest.approx(
        {name: theirs[measure] for name, measure in names.items()}
    )
    found = pairtune.compare(tmp_path / "out.trec", weak)
    assert found["difference"] == pytest.approx(0, abs=1e-9)


def test_rerank_writes_a_table(run, beir):
    table = rerank(run, beir, top=2).to_frame()
    assert (
        table["rank"].tolist() == [1, 2] * 72
        and (table.score[::2].values >= table.score[1::2]).all()
    )
    relevant = pd.read_csv(beir / "qrels/test.tsv", sep="\t")["corpus-id"]
    assert table[table["rank"] == 1].doc_id[-16:].isin(relevant).mean() > 0.9
    own = pairtune.rerank(run, pd.DataFrame({"query": ["code3"]}), corpus=beir / "corpus.jsonl")
    assert own["results"][0]["doc_id"].startswith("d3-")


def test_compare_takes_the_first_stage_and_a_column(run, beir, tmp_path):
    found = pairtune.compare("bm25", run)
    assert found["difference"] == pytest.approx(
        run["baselines"]["test"]["first_stage"]["ndcg_at_10_gain"]
    )
    table = pd.read_csv(run.output_dir / "test_predictions.csv").assign(mine=lambda t: t.label)
    table[["query_id", "text_a", "text_b", "label", "mine"]].to_csv(tmp_path / "t.csv", index=False)
    found = pairtune.compare(run, "column:mine", file=tmp_path / "t.csv")
    assert found["checkpoints"][1]["score"] == 1


def test_a_file_of_judgements_is_scored_on_retrieved_lists(run, beir):
    found = pairtune.evaluate(run, file=beir / "qrels/test.tsv", candidates=6)["file"]
    assert found["ndcg_at_10"] == pytest.approx(run.test["ndcg_at_10"])


def test_a_start_that_training_harms_is_handed_back_unchanged(run, fit, tmp_path, capsys):
    again = fit(tmp_path, model=str(run.output_dir), epochs=1, learning_rate=0.5)
    assert again.best_epoch == 0 and "it is kept unchanged" in capsys.readouterr().out
    pairs = [("what is the bus", "apple pear"), ("bus", "red")]
    assert pairtune.load(again).predict(pairs) == pytest.approx(pairtune.load(run).predict(pairs))
    assert fit(tmp_path, model=str(run.output_dir), epochs=1, learning_rate=0.5, resume=True).test


def test_a_reranker_that_the_first_epoch_does_not_beat_ends_there(run, fit, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "pairtune.training.linear_probe.LinearProbe.outputs", None
    )  # No second pass.
    again = fit(tmp_path, model=str(run.output_dir), epochs=None, learning_rate=1e-9)
    assert again["config"]["epochs"] > len(again.epochs) == 1 and again.best_epoch == 0
    assert again.test["ndcg_at_10"] == pytest.approx(run.test["ndcg_at_10"])


def test_it_says_first_when_the_search_alone_is_best(fit, tmp_path, capsys):
    fit(tmp_path, epochs=1, learning_rate=1e-9, candidates=20)
    ending = capsys.readouterr().out.rsplit("\n\n", 1)[1]
    assert ending.startswith("The model is clearly worse than the first stage alone")
    assert "Keep your search as it is" in ending


def test_a_killed_run_resumes_on_the_same_lists(fit, run, tmp_path):
    with killed_at(15):
        fit(tmp_path, save_steps=2)
    fit(tmp_path, save_steps=2, resume=True)
    assert results_of(tmp_path) == results_of(run.output_dir)


def test_smaller_batches_part_no_list(fit, tmp_path, monkeypatch):
    whole = fit(tmp_path / "whole", epochs=1, dropout=0, loss="softmax")
    add_batch = Engine._add_batch

    def with_little_room(engine, examples, rows, step_targets):
        if len(rows) > 5:
            raise torch.OutOfMemoryError("out of memory")
        add_batch(engine, examples, rows, step_targets)

    monkeypatch.setattr(Engine, "_add_batch", with_little_room)
    parted = fit(tmp_path / "parted", epochs=1, dropout=0, loss="softmax")
    assert parted.epochs[0]["train_loss"] == pytest.approx(whole.epochs[0]["train_loss"], 1e-3)


@pytest.mark.parametrize("how", ["softmax", "teacher"])
def test_other_losses_learn_too(how, fit, run, tmp_path):
    changes = {"loss": "softmax"} if how == "softmax" else {"teacher": str(run.output_dir)}
    assert fit(tmp_path, **changes).test["ndcg_at_10"] > 0.9


def test_few_queries_are_cross_validated(start, tmp_path):
    beir = write_search(tmp_path / "beir", sizes=(40,))
    few = pairtune.train(beir, output_dir=tmp_path / "run", model=start, candidates=15)
    assert few["start"]["cross_validation"]["queries"] == 40 and few.test is None


def test_the_list_loss_is_cross_entropy_plus_the_teachers_margins():
    logits, teacher = torch.tensor([[2.0], [0], [1], [0], [3], [0]]), torch.arange(6.0)
    expected = torch.nn.functional.cross_entropy(logits.view(2, 3), torch.zeros(2).long())
    assert ListLoss(list_size=3).loss(logits, teacher).mean() == pytest.approx(expected.item())
    distilling = ListLoss(list_size=3, has_teacher=True)
    assert distilling.loss(logits, logits[:, 0] + 7).mean() == pytest.approx(expected.item())
    assert distilling.loss(logits, teacher).mean() > expected


def test_likely_answers_are_no_negatives():
    lists = Lists(np.array([0, 4]), [np.array([1, 2, 3]), np.array([5, 6])], size=3)
    kept = lists.without_likely_answers(np.array([8, 7.9, 5, -2, 1, 9, 4]))
    assert [rows.tolist() for rows in kept.worse] == [[2, 3], [6]]
    assert sorted(map(sorted, kept.draw(0, 0).tolist())) == [[0, 2, 3], [4, 6, 6]]
