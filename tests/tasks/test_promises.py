import numpy as np
import pytest
from scipy import special, stats

from pairtune.tasks.decisions import Decision
from pairtune.tasks.promises import choose_for_goal

SKILL = 2.0


def draw(rows, rng):
    """Half the rows are positive, and their margins lie SKILL above the others'."""
    truth = rng.random(rows) < 0.5
    return special.expit(SKILL * (truth - 0.5) + rng.normal(size=rows)), truth


def in_truth(threshold):
    found, wrong = stats.norm.sf(special.logit(threshold), [SKILL / 2, -SKILL / 2])
    return {"precision": found / (found + wrong), "recall": found}


@pytest.mark.parametrize(("goal", "other"), [("precision", "recall"), ("recall", "precision")])
def test_promises_are_made_kept_and_of_use(goal, other):
    rng = np.random.default_rng(0)
    choices = [choose_for_goal(*draw(600, rng), goal, 0.85) for _ in range(400)]
    truths = [in_truth(choice.threshold) for choice in choices if choice.is_promised]
    assert len(truths) > 380
    broken = sum(truth[goal] < 0.85 for truth in truths)
    assert stats.binomtest(broken, 400, 0.05, alternative="greater").pvalue > 0.05
    assert np.mean([truth[other] for truth in truths]) > 0.7


def test_a_goal_that_is_out_of_reach_is_hardly_ever_promised():
    rng = np.random.default_rng(0)
    luck = [(rng.random(300), rng.random(300) < 0.69) for _ in range(300)]
    assert sum(choose_for_goal(*rows, "precision", 0.7).is_promised for rows in luck) <= 15


@pytest.mark.parametrize("goal", ["precision", "recall"])
def test_a_small_dev_is_told_how_many_rows_would_do(goal):
    def flawless(rows):
        truth = np.arange(rows) % 2 == 0
        return Decision.choose(np.where(truth, 0.99, 0.01), truth, (goal, 0.95))

    small = flawless(40)
    assert not small.promised and "was met but is not promised" in str(small)
    # 0.95 ** 59 is the first power under 5%, so that many positive rows are the fewest.
    assert flawless(118).promised and not flawless(116).promised
    assert 116 < 40 + small.more_rows_needed < 200


def test_out_of_fold_scores_and_a_goal_of_one_promise_nothing():
    rows = draw(2000, np.random.default_rng(0))
    assert Decision.choose(*rows, ("recall", 0.9)).promised
    assert not Decision.choose(*rows, ("recall", 0.9), cross_validated=True).promised
    for goal in ("precision", "recall"):
        perfect = Decision.choose(*rows, (goal, 1.0))
        assert perfect.goal_met and not perfect.promised and perfect.more_rows_needed is None


def test_rows_that_chose_among_models_promise_less():
    rows = draw(600, np.random.default_rng(0))
    one, many = (choose_for_goal(*rows, "recall", 0.85, tried) for tried in (1, 10))
    assert many.is_promised and many.threshold < one.threshold
