"""What is said of a model whose threshold was chosen for a goal."""

from dataclasses import replace

import numpy as np
import pytest
from made_up import labelled, logits_for
from sklearn import metrics

from pairtune.config import Goal
from pairtune.data.pairs import Splits
from pairtune.evaluation.analysis import analyse
from pairtune.evaluation.assess import assess
from pairtune.evaluation.deciding import decide
from pairtune.tasks import Classification
from pairtune.tasks.decisions import Decision

TASK = Classification(("0", "1"))


def rows(count, name, rng):
    """Pairs whose second text gives the label away two times in three."""
    truth = rng.integers(2, size=count)
    hints = np.where(rng.random(count) < 2 / 3, truth, 1 - truth)
    return replace(labelled(truth, source=name), text_b=[f"hint{hint}" for hint in hints]), truth


@pytest.fixture(scope="module")
def world():
    rng = np.random.default_rng(0)
    made = {name: rows(600, name, rng) for name in ("train", "dev", "test")}
    truth = {name: made[name][1] for name in ("dev", "test")}
    model, start = (
        {n: logits_for(t, 2, rng, skill) for n, t in truth.items()} for skill in (1, 0.6)
    )
    return Splits(*(pairs for pairs, _ in made.values())), truth, model, start


def under(world, **goal):
    splits, _, model, start = world
    decision = decide(Goal(**goal), TASK, model["dev"], splits.dev)
    return assess(TASK, splits, model, decision=decision, rivals={"start": start})


def test_a_decision_states_what_it_reached(world):
    _, truth, model, _ = world
    decision = under(world, min_precision=0.9).decision
    flagged = TASK.scores(model["dev"]) >= decision.threshold
    precision = metrics.precision_score(truth["dev"], flagged)
    recall = metrics.recall_score(truth["dev"], flagged)
    assert (decision.dev_precision, decision.dev_recall) == (precision, recall)
    assert f": on dev, precision is {precision:.4f} and recall {recall:.4f}" in str(decision)


def test_a_missed_goal_is_called_missed():
    scores, truth = np.linspace(0.1, 0.9, 40), np.array([True, False] * 20)
    decision = Decision.choose(scores, truth, ("precision", 0.85))
    assert decision.goal_met is False
    assert "a precision of 0.85, was missed: on dev, precision is 0.5" in str(decision)


def test_a_decision_that_was_stored_without_figures_claims_nothing():
    decision = Decision.model_validate({"threshold": 0.7, "min_precision": 0.85})
    assert decision.goal_met is None
    assert "whether it was reached is not recorded" in str(decision)


@pytest.mark.parametrize("goal", ["precision", "recall"])
def test_the_start_gets_its_own_threshold_for_the_goal(world, goal):
    _, truth, _, start = world
    found = under(world, **{f"min_{goal}": 0.85})
    dev, test = (found.baselines[name]["start"] for name in ("dev", "test"))
    own = Decision.choose(TASK.scores(start["dev"]), truth["dev"] == 1, (goal, 0.85))
    assert dev["threshold"] == own.threshold != found.decision.threshold
    flagged = TASK.scores(start["test"]) >= dev["threshold"]
    assert test["accuracy"] == metrics.accuracy_score(truth["test"], flagged)
    assert "auc is" in found.verdict.evidence


def test_a_strict_threshold_brings_no_blame_on_the_labels(world):
    found = under(world, min_precision=0.99)
    one_sided = under(world).baselines["test"]["text_b_only"]["accuracy"]
    assert found.scores["test"]["accuracy"] < one_sided
    assert found.verdict.outcome == "better"
    assert not any("labels" in line or "no better" in line for line in found.warnings)


def test_baselines_get_a_threshold_for_a_file_that_comes_with_no_dev(world):
    splits, _, model, _ = world
    found = assess(
        TASK,
        Splits(splits.train, None, None),
        {"file": model["test"]},
        decision=under(world, min_recall=0.95).decision,
        scored={"file": splits.test},
    )
    assert list(found.splits) == ["file"]
    assert found.baselines["file"]["text_b_only"]["recall"] > 0.9


def test_the_confidence_of_a_mistake_is_that_of_the_label_predicted():
    outputs = {"dev": np.log([[0.2, 0.8], [0.9, 0.1]])}
    splits = Splits(None, labelled([1, 1]), None)
    found = assess(TASK, splits, outputs, decision=Decision(threshold=0.9))
    facts = [mistake.facts for mistake in analyse(found.headline).mistakes().rows]
    assert [(each["predicted"], each["confidence"]) for each in facts] == [
        ("0", "0.900"),
        ("0", "0.200"),
    ]
