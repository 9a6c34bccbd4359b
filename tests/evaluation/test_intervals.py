import runpy
from pathlib import Path

import numpy as np
import pytest
from made_up import labelled, logits_for
from scipy import stats
from sklearn import metrics

from pairtune.evaluation import paired
from pairtune.evaluation.intervals import BLOCKS, scores_with_intervals, wilson
from pairtune.tasks import Classification, Ranking, Regression

TWO = Classification(("0", "1"))


@pytest.fixture(scope="module")
def simulation():
    names = runpy.run_path(str(Path(__file__).parents[2] / "utils/simulate_statistics.py"))
    return names | {world.name: world for world in names["WORLDS"]}


@pytest.mark.slow
@pytest.mark.parametrize("world", ["two classes", "regression", "ranking"])
def test_intervals_cover(simulation, world):
    covered = simulation["coverage"](simulation[world], 100, trials=150)
    assert min(covered.values()) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("world", "metric", "seeds", "luck"),
    [("two classes", "accuracy", 1, 0), ("ranking", "map", 1, 0), ("two classes", "f1", 3, 0.2)],
)
def test_equal_models_rarely_differ(simulation, world, metric, seeds, luck):
    found = simulation["comparisons"](simulation[world], 100, metric, 60, seeds, luck)
    assert found["equal ones differ"] <= 0.1
    assert found["interval covers"] >= 0.88


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (5, 5), (345, 408)])
def test_wilson_matches_scipy(hits, rows):
    expected = stats.binomtest(hits, rows).proportion_ci(method="wilson")
    assert wilson(hits / rows, rows) == pytest.approx(list(expected))


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["f1", "auc", "spearman", "pearson"])
def test_intervals_are_as_wide_as_a_plain_bootstraps(metric):
    rng = np.random.default_rng(0)
    rows = 2 * BLOCKS
    if metric in TWO.metric_names:
        task, truth = TWO, rng.integers(2, size=rows)
        outputs = logits_for(truth, 2, rng)
    else:
        task, truth = Regression(), rng.integers(6, size=rows)
        outputs = (truth + rng.normal(size=rows))[:, None]
    reference = {
        "f1": lambda y, out: metrics.f1_score(y, out.argmax(1)),
        "auc": lambda y, out: metrics.roc_auc_score(y, out[:, 1] - out[:, 0]),
        "spearman": lambda y, out: stats.spearmanr(y, out[:, 0]).statistic,
        "pearson": lambda y, out: stats.pearsonr(y, out[:, 0]).statistic,
    }[metric]
    draws = [reference(truth[each], outputs[each]) for each in rng.integers(rows, size=(300, rows))]
    low, high = scores_with_intervals(task, outputs, labelled(truth))[f"{metric}_interval"]
    assert high - low == pytest.approx(2 * 1.96 * np.std(draws), rel=0.12)


def test_ranking_is_resampled_by_query():
    rng = np.random.default_rng(0)
    labels, queries = np.tile([1, 0, 0], 40), np.repeat(np.arange(40), 3)
    outputs = (labels + rng.normal(size=120))[:, None]

    def width(copies):
        pairs = labelled(labels.repeat(copies), queries.repeat(copies))
        scores = scores_with_intervals(Ranking(("0", "1")), outputs.repeat(copies, 0), pairs)
        return np.ptp(scores["map_interval"])

    assert width(10) == pytest.approx(width(1))


def test_a_perfect_score_on_few_rows_is_still_in_doubt():
    scores = scores_with_intervals(TWO, np.eye(2)[[0, 1, 0, 1, 1]], labelled([0, 1, 0, 1, 1]))
    for metric in ("accuracy", "f1", "mcc", "auc"):
        assert scores[metric] == 1 == scores[f"{metric}_interval"][1]
        assert scores[f"{metric}_interval"][0] < 0.8


def test_mcnemar_matches_scipy():
    first = np.repeat([True, False, True, False], [100, 25, 10, 20])
    second = np.repeat([True, True, False, False], [100, 25, 10, 20])
    found = paired.mcnemar(first, second)
    assert found.difference == pytest.approx(15 / 155)
    assert found.p_value == pytest.approx(stats.binomtest(25, 35).pvalue)
    assert paired.mcnemar(first, first).p_value == 1


def test_the_permutation_test_agrees_with_the_exact_one():
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=300)
    outputs = [logits_for(truth, 2, rng, skill) for skill in (1.2, 1.6)]
    tallies = [TWO.tallies(each, labelled(truth), BLOCKS)[0] for each in outputs]
    exact = paired.mcnemar(*(each.argmax(1) == truth for each in outputs))
    found = paired.permutation(*tallies, "accuracy")
    assert 0.001 < exact.p_value < 0.9
    assert found.p_value == pytest.approx(exact.p_value, abs=0.02)
    assert found.interval == pytest.approx(exact.interval, abs=0.01)


def test_holm():
    assert paired.holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
