import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from made_up import labelled, logits_for
from sklearn import metrics

from pairtune import Config
from pairtune.data.pairs import Splits
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import assess
from pairtune.evaluation.baselines import linear_baseline
from pairtune.evaluation.summary import summary
from pairtune.evaluation.words import count_features, overlap_features
from pairtune.tasks import Classification, Ranking, Regression
from pairtune.tasks.calibration import calibration_error, fit_calibration
from pairtune.utils.settings import in_force

TWO = Classification(("0", "1"))


def assessed(truth, outputs, train=None, task=TWO, queries=None, **options):
    train = labelled(truth if train is None else train, source="train.csv")
    splits = Splits(train, labelled(truth, queries), None)
    return assess(task, splits, {"dev": np.asarray(outputs, np.float32)}, **options)


def test_classes_and_confusion_match_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=200)
    outputs = logits_for(truth, 3, rng)
    split = assessed(truth, outputs, task=Classification(("0", "1", "2"))).headline
    guess = outputs.argmax(1)
    by_class, confusion = (
        np.array([row[1:] for row in table.rows[1:]], float) for table in analyse(split).tables()
    )
    *expected, rows = metrics.precision_recall_fscore_support(truth, guess)
    assert np.allclose(by_class, np.transpose([rows, *expected]), atol=1e-4)
    assert confusion.tolist() == metrics.confusion_matrix(truth, guess).tolist()


def test_the_commonest_label_is_never_below_chance():
    found = assessed([0, 0, 0, 1], np.eye(2)[[0, 0, 0, 1]], train=[1, 1, 0], metric="f1")
    assert found.baselines["dev"]["commonest_label"]["accuracy"] == 0.75


@pytest.mark.parametrize(("column", "answer"), [("commonest_label", 0), ("always_positive", 1)])
def test_each_constant_baseline_is_one_answer(column, answer):
    truth = [0, 0, 0, 1]
    scores = assessed(truth, np.eye(2)[truth]).baselines["dev"][column]
    assert scores["accuracy"] == metrics.accuracy_score(truth, [answer] * 4)
    assert scores["f1"] == metrics.f1_score(truth, [answer] * 4, zero_division=0)


def test_out_of_fold_outputs_stand_in_for_dev_and_lead_a_small_test():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=60)
    train = replace(labelled(truth), text_a=[f"word{row}" for row in range(60)], text_b=None)
    test = replace(labelled([0, 1], source="test.csv"), text_b=None)
    outputs = {"dev": logits_for(truth, 2, rng), "test": np.eye(2)}
    found = assess(TWO, Splits(train, None, test), outputs)
    assert found.headline is found.splits["dev"]
    assert summary(found.headline).startswith("cross-validation: 60 training rows")
    assert "leaked_rows" not in found.scores["dev"]
    assert found.baselines["dev"]["word_counts"]["accuracy"] < 0.7


def test_a_class_that_is_never_predicted_gets_a_warning():
    truth, task = [0, 1, 2] * 10, Classification(("0", "1", "2"))
    outputs = np.eye(3)[[0, 1, 1] * 10]
    (warning,) = assessed(truth, outputs, task=task, word_baseline=False).warnings
    assert "never predicts '2', the label of 10 of the rows" in warning


@pytest.mark.parametrize("weights", ["none", "balanced"])
def test_advice_leaves_out_the_flags_that_are_set(weights):
    with in_force(Config(class_weights=weights)):
        said = " ".join(assessed([0] * 9 + [1], np.tile([1, 0], (10, 1))).warnings)
    assert "--metric macro_f1" in said
    assert ("--class_weights" in said) == (weights == "none")


@pytest.mark.parametrize(("first", "joint"), [(ord("a"), " "), (0x4E00, "")])
def test_word_overlap_learns_with_and_without_spaces(first, joint):
    rng, words = random.Random(0), [chr(first + n) for n in range(26)]

    def pairs(rows):
        labels = [row % 2 for row in range(rows)]
        a = [rng.sample(words, 6) for _ in labels]
        b = [rng.sample(each if label else words, 5) for each, label in zip(a, labels, strict=True)]
        return replace(labelled(labels), text_a=[*map(joint.join, a)], text_b=[*map(joint.join, b)])

    for train in (pairs(100), None):
        baseline = linear_baseline(TWO, train, {"test": pairs(60)}, overlap_features)["test"]
        assert baseline.metrics()["accuracy"] > 0.9


def test_cross_validation_never_scores_a_row_that_it_learnt():
    labels = np.random.default_rng(0).integers(2, size=200)
    pairs = replace(labelled(labels), text_a=[f"word{row}" for row in range(200)], text_b=None)
    seen, unseen = (
        linear_baseline(TWO, train, {"file": pairs}, partial(count_features, "text_a"))["file"]
        for train in (replace(pairs), None)
    )
    assert seen.metrics()["accuracy"] > 0.95 and unseen.metrics()["accuracy"] < 0.65


def test_the_temperature_undoes_overconfidence():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=4000)
    outputs = 3 * logits_for(truth, 2, rng)
    temperature = fit_calibration(TWO, outputs, labelled(truth), "accuracy").temperature
    assert temperature == pytest.approx(3, rel=0.1)
    assert calibration_error(TWO.probabilities(outputs), truth) > 0.07
    assert calibration_error(TWO.probabilities(outputs, temperature), truth) < 0.02


def test_calibration_error_by_hand():
    chances = np.array([[0.95, 0.05], [0.05, 0.95], [0.35, 0.65], [0.35, 0.65]])
    assert calibration_error(chances, np.array([0, 0, 1, 1])) == pytest.approx((0.45 + 0.35) / 2)


@pytest.mark.parametrize("metric", ["accuracy", "f1", "mcc"])
def test_no_threshold_beats_the_fitted_one_on_dev(metric):
    rng = np.random.default_rng(0)
    truth = (rng.random(150) < 0.2).astype(int)
    outputs, dev = logits_for(truth, 2, rng).astype(float), labelled(truth)
    fitted = fit_calibration(TWO, outputs, dev, metric)
    outputs /= fitted.temperature
    tried = [TWO.metrics(outputs, dev, cut)[metric] for cut in np.linspace(0.01, 0.95, 95)]
    assert TWO.metrics(outputs, dev, fitted.threshold)[metric] >= max(tried)


@pytest.mark.slow
def test_calibration_never_sees_test():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=80)
    outputs = dict.fromkeys(["dev", "test"], logits_for(truth, 2, rng))
    one, other = (
        assess(TWO, Splits(None, labelled(truth), labelled(test)), outputs)
        for test in (truth, 1 - truth)
    )
    assert one.decision == other.decision
    assert one.scores["test"]["accuracy"] > 0.7 > other.scores["test"]["accuracy"]


def test_leaked_rows_are_also_left_out():
    test = labelled([0, 1, 0, 1, 0, 1])
    train = replace(test, text_a=test.text_b, text_b=[t.upper() for t in test.text_a]).take([0, 1])
    found = assess(TWO, Splits(train, None, test), {"test": np.eye(2)[[0, 1, 0, 0, 1, 0]]})
    scores = found.scores["test"]
    assert (scores["accuracy"], scores["accuracy_without_leaks"]) == (0.5, 0.25)
    assert scores["leaked_rows"] == 2
    assert "without leaks" in summary(found.headline)
    wholly = assess(TWO, Splits(test, None, test), {"test": np.eye(2)[[0, 1] * 3]})
    assert "Every row of test is also in train" in wholly.verdict.conclusion


def test_warnings():
    lopsided = np.repeat([0, 1], [90, 10])
    collapsed = " ".join(assessed(lopsided, np.tile([1, 0], (100, 1))).warnings)
    assert "no better than always giving the commonest label" in collapsed
    assert "one class, '0'" in collapsed and "finds 0% of '1'" in collapsed
    assert assessed([0, 1] * 20, np.eye(2)[[0, 1] * 20]).warnings == []
    assert "same score" in assessed(range(9), np.ones((9, 1)), task=Regression()).warnings[0]


def test_ranking_counts_the_queries_with_no_answer():
    labels, outputs = [1, 0, 0, 0, 0, 1], [[2], [1], [1], [0], [1], [0]]
    found = assessed(labels, outputs, task=Ranking(("0", "1")), queries="aabbcc")
    assert found.scores["dev"]["map"] == 0.75
    assert found.scores["dev"]["queries_without_answer"] == 1
    assert "3 queries; 1 with no right answer" in summary(found.headline)


def test_the_verdict_is_no_surer_than_the_rows_allow():
    def verdict(copies):
        outputs = np.eye(2)[[0, 0, 0, 1, 0] * copies]
        return str(assessed([0, 0, 0, 1, 1] * copies, outputs, word_baseline=False).verdict)

    assert "within noise of always giving the commonest label" in verdict(2)
    assert "clearly above always giving the commonest label" in verdict(50)
