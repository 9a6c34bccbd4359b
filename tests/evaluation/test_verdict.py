"""The verdict on good, useless and harmful models of every task."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
from made_up import labelled, logits_for, record_for

from pairtune.data.pairs import Splits
from pairtune.evaluation.assess import assess
from pairtune.models.spec import Spec
from pairtune.runs.report.card import write_card
from pairtune.runs.report.ending import last_lines
from pairtune.runs.report.next_step import next_step
from pairtune.runs.report.page import write_report
from pairtune.tasks import Classification, MultiLabel, Ranking, Regression, Tagging
from pairtune.tasks.decisions import Decision
from pairtune.utils.ragged import Ragged

TWO, RANKING = Classification(("0", "1")), Ranking(("0", "1"))
GOOD, USELESS, HARMFUL = 3, 0, -3
"""How far a model's outputs lean to the truth, against noise of 1."""


def classes(shares):
    def make(rows, skill, rng):
        truth = rng.choice(len(shares), rows, p=shares)
        task = Classification(tuple(map(str, range(len(shares)))))
        signal = np.eye(len(shares))[truth]
        return task, labelled(truth), skill * signal + rng.normal(size=signal.shape)

    return make


def scores(rows, skill, rng):
    truth = rng.normal(size=rows)
    return Regression(), labelled(truth), (skill * truth + rng.normal(size=rows))[:, None]


def queries(rows, skill, rng):
    truth = np.tile([1, 0, 0, 0, 0], rows)
    outputs = (skill * truth + rng.normal(size=len(truth)))[:, None]
    return RANKING, labelled(truth, np.arange(len(truth)) // 5), outputs


def several(rows, skill, rng):
    truth, names = rng.random((rows, 3)) < 0.4, np.array(["a", "b", "c"])
    pairs = labelled([json.dumps(names[row].tolist()) for row in truth])
    outputs = skill * (truth - 0.5) + rng.normal(size=truth.shape)
    return MultiLabel(("a", "b", "c")), pairs, outputs


def tags(rows, skill, rng):
    truth, names = rng.choice(2, (rows, 4), p=[0.7, 0.3]), np.array(["O", "B-PER"])
    pairs = replace(
        labelled(["x"] * rows), text_b=None, words=[["w"] * 4] * rows, tags=names[truth].tolist()
    )
    signal = np.eye(2)[truth.ravel()]
    outputs = Ragged(skill * signal + rng.normal(size=signal.shape), [4] * rows)
    return Tagging(("O", "B-PER")), pairs, outputs


WORLDS = {
    "two classes": classes([0.5, 0.5]),
    "a rare class": classes([0.9, 0.1]),
    "three classes": classes([0.4, 0.3, 0.3]),
    "regression": scores,
    "ranking": queries,
    "multilabel": several,
    "tagging": tags,
}


def judged(task, pairs, outputs, train=None, **options):
    options.setdefault("word_baseline", False)
    splits = Splits(train, pairs, pairs)
    return assess(task, splits, {"dev": outputs, "test": outputs}, **options)


@pytest.mark.parametrize("world", WORLDS)
@pytest.mark.parametrize(
    ("skill", "outcomes"),
    [(GOOD, {"better"}), (USELESS, {"no better", "worse"}), (HARMFUL, {"worse"})],
)
def test_good_useless_and_harmful_models_are_told_apart(world, skill, outcomes):
    found = judged(*WORLDS[world](400, skill, np.random.default_rng(1)))
    assert found.verdict.outcome in outcomes, found.verdict
    assert ("is clearly better" in found.verdict.conclusion) == (skill == GOOD)
    assert ("clearly above" in found.verdict.evidence) == (skill == GOOD)
    assert (found.verdict.conclusion in found.warnings) == (skill != GOOD)
    if skill == HARMFUL:
        assert found.verdict.conclusion.startswith("The model is clearly worse than")


@pytest.mark.parametrize("metric", ["f1", "macro_f1"])
def test_guessing_is_not_praised_where_it_beats_a_constant(metric):
    truth, guesses = np.repeat([0, 1, 2], 300), np.eye(3)[[0, 1, 2] * 300]
    found = judged(Classification(("0", "1", "2")), labelled(truth), guesses, metric=metric)
    assert found.scores["test"][metric] > found.baselines["test"]["commonest_label"][metric] + 0.1
    assert found.verdict.outcome == "no better"


def test_a_model_that_always_answers_the_commonest_label_gets_no_praise():
    verdict = judged(TWO, labelled([0] * 95 + [1] * 5), np.tile([1.0, 0], (100, 1))).verdict
    assert verdict.conclusion.endswith("is no better than always giving the commonest label.")
    assert verdict.in_plain_words == "It answers '0' for every row."


def test_finding_a_rare_class_counts_though_it_costs_accuracy():
    truth, guess = np.repeat([0, 1], [950, 50]), np.repeat([0, 1], [870, 130])
    found = judged(TWO, labelled(truth), np.eye(2)[guess])
    assert found.scores["test"]["accuracy"] < 0.95
    assert found.verdict.outcome == "better" and "goes by macro_f1" in found.verdict.evidence


def test_few_rows_are_counted_as_they_are():
    verdict = judged(TWO, labelled([0, 1] * 5), np.eye(2)[[0, 1] * 4 + [1, 0]]).verdict
    assert "finds 4 of 5 rows labelled '1'" in verdict.in_plain_words
    assert verdict.outcome == "unknown" and "10 rows are too few" in verdict.conclusion


@pytest.mark.parametrize(("labels", "why"), [([0, 1], "at least 6 rows"), ([1] * 9, "the same")])
def test_rows_that_cannot_judge_a_model_say_so(labels, why):
    verdict = judged(TWO, labelled(labels), np.eye(2)[labels]).verdict
    assert verdict.outcome == "unknown" and why in str(verdict)


def ten_queries(ranks, first_stage=None):
    """Each query has five candidates, of which the right one is put at the rank given."""

    def order(ranks):
        return np.concatenate([[0.5 - rank, -1, -2, -3, -4] for rank in ranks])

    pairs = labelled([1, 0, 0, 0, 0] * 10, np.arange(50) // 5)
    if first_stage:
        pairs = replace(pairs, first_stage=order(first_stage).tolist())
    return judged(RANKING, pairs, order(ranks)[:, None]).verdict


def test_a_wide_lead_on_ten_queries_is_clear():
    assert ten_queries([1] * 7 + [2] * 3).outcome == "better"


def test_one_query_in_ten_does_not_put_the_first_stage_ahead():
    verdict = ten_queries([1] * 9 + [2], first_stage=[1] * 10)
    assert verdict.conclusion.endswith("is no better than the first stage alone.")
    assert ten_queries([3] * 10, first_stage=[1] * 10).outcome == "worse"


def test_harm_done_by_training_leads():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    start = dict.fromkeys(["dev", "test"], logits_for(truth, 2, rng, 3))
    found = judged(TWO, labelled(truth), logits_for(truth, 2, rng, 1), rivals={"start": start})
    assert found.verdict.conclusion == "Training made the base model clearly worse."


def test_rows_learnt_by_heart_earn_nothing():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=400)
    pairs, guess = labelled(truth), np.append(truth[:200], rng.integers(2, size=200))
    found = judged(TWO, pairs, np.eye(2)[guess], train=pairs.take(range(200)))
    assert found.scores["test"]["accuracy"] > 0.7 and found.verdict.outcome == "no better"
    assert "On 200 rows of test that train does not have" in found.verdict.evidence


@pytest.mark.parametrize("skill", [GOOD, USELESS])
def test_the_terminal_the_report_and_the_card_say_it_once_and_alike(tmp_path, skill):
    found = judged(*WORLDS["two classes"](200, skill, np.random.default_rng(1)))
    record, spec = record_for(found), Spec(task=TWO.name, labels=TWO.labels, max_length=8)
    (tmp_path / "config.json").write_text("{}")
    write_card(tmp_path, record, spec, found.verdict)
    write_report(tmp_path / "report.html", record, found, [])
    terminal = "\n".join(last_lines(record, found, tmp_path))
    report = (tmp_path / "report.html").read_text().replace("&#39;", "'")
    for text in (terminal, report, (tmp_path / "README.md").read_text()):
        assert [text.count(line) for line in found.verdict.lines] == [1, 1, 1]
        assert len(re.findall("clearly above|within noise of|clearly below", text)) == 1
    assert terminal.count("Next:") == 1


@pytest.mark.parametrize(
    ("data_dir", "given", "start"),
    [
        ("my data", {}, "pairtune train --data_dir 'my data' --min_recall 0.8 "),
        ("/home", {"train_file": "a.csv"}, "pairtune train --train_file a.csv --min_recall 0.8 "),
        (None, {}, "pairtune.train(your_data, min_recall=0.8, "),
    ],
)
def test_the_next_command_has_the_runs_data_and_its_present_goal(tmp_path, data_dir, given, start):
    made = WORLDS["two classes"](200, USELESS, np.random.default_rng(1))
    found = judged(*made, decision=Decision(threshold=0.3, min_recall=0.8))
    data = {"train": {"source": "a.csv", "rows": 5000, "digest": "0"}}
    record = record_for(found, data=data, data_dir=data_dir, given=given | {"min_precision": 0.9})
    record = record.but(config=replace(record.config, min_precision=0.9, **given))
    assert next_step(record, found, tmp_path).command.startswith(start)
    write_report(tmp_path / "report.html", record, found, [])
    report = (tmp_path / "report.html").read_text()
    assert "<dt>min_recall</dt>" in report and "min_precision" not in report
