import itertools
import math

import numpy as np
import pytest
from made_up import labelled, logits_for
from scipy import special, stats
from sklearn import metrics

from pairtune.tasks import Classification, Ranking, Regression


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_classification_matches_scikit_learn(classes, seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=200)
    outputs = logits_for(truth, classes, rng)
    if classes == 2:
        outputs = outputs.round()  # ties
    guess, chances = outputs.argmax(1), special.softmax(outputs.astype(float), axis=1)
    task = Classification(tuple(map(str, range(classes))))
    macro = metrics.f1_score(truth, guess, average="macro")
    assert task.metrics(outputs, labelled(truth)) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(truth, guess),
            "f1": metrics.f1_score(truth, guess) if classes == 2 else macro,
            "macro_f1": macro,
            "mcc": metrics.matthews_corrcoef(truth, guess),
            "auc": metrics.roc_auc_score(
                truth, outputs[:, 1] - outputs[:, 0] if classes == 2 else chances, multi_class="ovr"
            ),
            "loss": metrics.log_loss(truth, chances),
        }
    )


def test_f1_is_the_positive_class_wherever_it_sorts():
    truth = ["duplicate", "duplicate", "not_duplicate", "not_duplicate", "not_duplicate"]
    outputs = np.array([[1, 0], [0, 1], [0, 1], [0, 1], [0, 1]], dtype=np.float32)
    task = Classification(("duplicate", "not_duplicate"))
    assert task.metrics(outputs, labelled(truth))["f1"] == pytest.approx(2 / 3)


def test_macro_f1_skips_a_class_that_is_neither_present_nor_predicted():
    outputs = np.eye(3, dtype=np.float32)[[0, 1, 1]]
    scores = Classification(("a", "b", "c")).metrics(outputs, labelled("aab"))
    assert scores["macro_f1"] == pytest.approx(
        metrics.f1_score([*"aab"], [*"abb"], average="macro")
    )


@pytest.mark.parametrize("seed", range(5))
def test_regression_matches_scipy(seed):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, 26, size=150) / 5
    guess = (truth + rng.normal(size=150)).round(1).astype(np.float32)
    assert Regression().metrics(guess[:, None], labelled(truth)) == pytest.approx(
        {
            "pearson": stats.pearsonr(truth, guess).statistic,
            "spearman": stats.spearmanr(truth, guess).statistic,
            "loss": metrics.mean_squared_error(truth, guess),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("top", [1, 3])
def test_ranking_matches_scikit_learn(top, seed):
    rng = np.random.default_rng(seed)
    queries = rng.permutation(np.repeat(np.arange(40), rng.integers(2, 9, size=40)))
    grades = rng.integers(1, top + 1, size=len(queries)) * (rng.random(len(queries)) < 0.3)
    scores = (grades + rng.normal(size=len(queries))).round().astype(np.float32)
    answered = [queries == each for each in range(40) if grades[queries == each].any()]
    assert 0 < len(answered) < 40

    def reciprocal_rank(rows):
        right, score = grades[rows] > 0, scores[rows]
        return 1 / (1 + (score[~right] >= score[right].max()).sum())

    task = Ranking(tuple(map(str, range(top + 1))))
    got = task.metrics(scores[:, None], labelled(grades, queries))
    assert got["map"] == pytest.approx(
        np.mean([metrics.average_precision_score(grades[q] > 0, scores[q]) for q in answered])
    )
    assert got["ndcg"] == pytest.approx(
        np.mean([metrics.ndcg_score([grades[q]], [scores[q]]) for q in answered])
    )
    assert got["mrr"] == pytest.approx(np.mean([reciprocal_rank(q) for q in answered]))


def test_row_order_never_settles_a_tie():
    task, outputs = Ranking(("0", "1")), np.zeros((4, 1), dtype=np.float32)
    for labels in set(itertools.permutations([1, 0, 0, 0])):
        got = task.metrics(outputs, labelled(labels, "qqqq"))
        assert (got["map"], got["mrr"]) == (0.25, 0.25)
        assert got["ndcg"] == pytest.approx(np.mean(1 / np.log2([2, 3, 4, 5])))


@pytest.mark.filterwarnings("error")
def test_undefined_metrics_are_nan():
    one = np.array([[0.0, 1.0]], dtype=np.float32)
    task = Classification(("0", "1"))
    assert task.metrics(one, labelled([1]))["accuracy"] == 1
    assert math.isnan(task.metrics(one, labelled([1]))["auc"])
    assert all(map(math.isnan, task.metrics(one * np.nan, labelled([1])).values()))
    assert all(map(math.isnan, task.metrics(one[:0], labelled([])).values()))
    assert math.isnan(Regression().metrics(np.ones((3, 1)), labelled([1, 2, 3]))["pearson"])
    assert math.isnan(Ranking(("0", "1")).metrics(np.ones((2, 1)), labelled([0, 0], "qq"))["map"])
