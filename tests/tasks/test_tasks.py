import numpy as np
import pytest
from made_up import labelled

from pairtune import PairtuneError
from pairtune.data.pairs import Splits
from pairtune.tasks import Classification, Ranking, Regression, choose_task
from pairtune.tasks.base import Calibration


def splits(train, dev=None, queries=None):
    return Splits(
        labelled(train, queries, "train.csv"), labelled(dev or train, queries, "dev.csv"), None
    )


def test_the_guess_is_printed(capsys):
    assert choose_task("auto", splits(["yes", "no", None])) == Classification(("no", "yes"))
    assert choose_task("auto", splits([0.5, 2, 3])) == Regression()
    printed = capsys.readouterr().err
    assert "Task: classification" in printed and "Task: regression" in printed
    assert "Hint" not in printed


def test_whole_ratings_stay_classes_with_a_hint(capsys):
    assert choose_task("auto", splits([1, 2, 10, 4, 5])).labels == ("1", "2", "4", "5", "10")
    assert "--task regression" in capsys.readouterr().err
    assert choose_task("regression", splits([1, 2, 10, 4, 5])) == Regression()


def test_ranking_is_hinted_and_never_guessed(capsys):
    data = splits([0, 0, 1, 1, 0, 0], queries="aaabbb")
    assert choose_task("auto", data).name == "classification"
    assert "--task ranking" in capsys.readouterr().err
    assert choose_task("ranking", data) == Ranking(("0", "1"), "1")


@pytest.mark.parametrize(
    ("task", "data", "message"),
    [
        ("auto", splits(["a", "a"]), "train.csv has only one class"),
        ("regression", splits([2.5, 2.5]), "only one class"),
        ("auto", splits([None, None]), "no labels"),
        ("auto", splits("ab", "abc"), "dev.csv, line 4: label 'c' is not in"),
        ("auto", splits([f"text {n}" for n in range(99)]), "99 classes in 99 rows"),
        ("regression", splits([1, "high"]), "train.csv, line 3: label 'high' is not a number"),
        ("regression", splits([1, "nan"]), "line 3: label 'nan' is not a number"),
        ("regression", splits([1, 1e30]), "line 3: label 1e.30 is too large"),
        ("ranking", splits("abc", queries="qqq"), "more than two grades"),
        ("ranking", splits([0, 1], [0, 0], "qq"), "No query in dev.csv"),
        ("ranking", splits([0, 1]), "--query_column"),
    ],
)
def test_refusals(task, data, message):
    with pytest.raises(PairtuneError, match=message):
        choose_task(task, data)


def test_labels_match_by_meaning():
    assert Classification(("NO", "YES")).targets(labelled(["yes", "No"])).tolist() == [1, 0]
    unnamed = Classification(("LABEL_0", "LABEL_1"))
    assert unnamed.targets(labelled(["1.0", "0", "label_1"])).tolist() == [1, 0, 1]
    with pytest.raises(PairtuneError, match="id2label"):
        unnamed.targets(labelled(["yes"]))


@pytest.mark.parametrize(
    ("labels", "relevance"),
    [
        (["relevant", "irrelevant"], [1, 0]),
        (["match", "other"], [1, 0]),
        (["accepted", "rejected"], [1, 0]),
        (["clicked", "skipped"], [1, 0]),
        (["helpful", "useless"], [1, 0]),
        ([1, 5, 3], [0, 1, 0.5]),
        ([-1, 1], [0, 1]),
        ([-2, 0, 1, 2], [0, 0, 0.5, 1]),
    ],
)
def test_relevance_lies_between_zero_and_one(labels, relevance):
    data = splits(labels, queries="q" * len(labels))
    assert choose_task("ranking", data).targets(data.train).tolist() == relevance


def test_balanced_weights_match_scikit_learn():
    from sklearn.utils.class_weight import compute_sample_weight

    targets = np.array([0, 0, 0, 0, 1, 2, 2], dtype=np.float32)
    weights = Classification(("a", "b", "c")).row_weights(targets)
    assert weights == pytest.approx(compute_sample_weight("balanced", targets))


def test_the_threshold_is_about_the_positive_class():
    task, outputs = Classification(("match", "other")), np.log([[0.4, 0.6], [0.2, 0.8]])
    assert task.predictions(outputs) == ["other", "other"]
    assert task.predictions(outputs, Calibration(None, 0.3)) == ["match", "other"]
    assert task.predictions(outputs, Calibration(3, 0.3)) == ["match", "match"]


@pytest.mark.parametrize(
    "task", [Classification(("0", "1", "2")), Regression(), Ranking(("0", "2"))]
)
def test_the_training_loss_is_the_reported_one(task):
    import torch

    rng = np.random.default_rng(0)
    pairs = labelled(rng.integers(3, size=30), rng.integers(5, size=30))
    outputs = rng.normal(size=(30, task.outputs)).astype(np.float32)
    tensors = torch.from_numpy(outputs), torch.from_numpy(task.targets(pairs)).float()
    losses, scores = task.loss(*tensors), task.metrics(outputs, pairs)
    assert losses.shape == (30,)
    assert losses.mean().item() == pytest.approx(scores["loss"], rel=1e-5)
    if "accuracy" in scores:
        assert task.correct(*tensors).mean().item() == pytest.approx(scores["accuracy"])


def test_ranking_does_not_guess_between_unknown_words():
    data = splits(["alpha", "omega"], queries="qq")
    with pytest.raises(PairtuneError, match="'alpha', 'omega'.*--positive_label"):
        choose_task("ranking", data)
    assert choose_task("ranking", data, "Alpha").targets(data.train).tolist() == [1, 0]


def test_the_positive_label_may_be_the_lower_number():
    data = splits([0, 1], queries="qq")
    assert choose_task("ranking", data, "0").targets(data.train).tolist() == [1, 0]


@pytest.mark.parametrize(("given", "positive", "f1"), [(None, "yes", 2 / 3), ("NO", "no", 0.8)])
def test_the_positive_label_is_printed_and_is_the_one_that_f1_is_about(given, positive, f1, capsys):
    data = splits(["no", "no", "no", "yes"])
    task = choose_task("auto", data, given)
    assert f"Positive label: '{positive}'" in capsys.readouterr().err
    assert task.metrics(np.eye(2)[[0, 0, 1, 1]], data.dev)["f1"] == pytest.approx(f1)


@pytest.mark.parametrize(
    ("task", "labels", "message"),
    [
        ("auto", "ab", "--positive_label is 'z', but the labels are 'a', 'b'"),
        ("auto", "xyz", "one of two labels, but there are 3"),
        ("regression", [1, 2], "this task is regression"),
    ],
)
def test_a_positive_label_that_does_not_fit_is_refused(task, labels, message):
    with pytest.raises(PairtuneError, match=message):
        choose_task(task, splits(labels), "z")


def test_a_distribution_has_the_loss_of_its_mixture():
    import torch

    task, outputs = Classification(("a", "b")), torch.tensor([[0.3, -1.0]] * 2)
    first, second = task.loss(outputs, torch.tensor([0.0, 1.0]))
    mixed = task.loss(outputs[:1], torch.tensor([[0.25, 0.75]]))
    assert mixed.item() == pytest.approx(0.25 * first + 0.75 * second)
