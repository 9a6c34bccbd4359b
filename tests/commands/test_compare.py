import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from tiny import made_up_rows, save_random_model, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"), sizes=(1, 1, 150)) / "test.csv"


def swapped(run, folder, rename):
    """The run's model with its two outputs exchanged; with `rename`, their names too."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    model = AutoModelForSequenceClassification.from_pretrained(run / "best")
    for tensor in model.classifier.parameters():
        tensor.data = tensor.data.flip(0)
    if rename:
        model.config.id2label = {0: "YES", 1: "NO"}
    model.save_pretrained(folder)
    AutoTokenizer.from_pretrained(run / "best").save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
def test_the_difference_is_the_second_minus_the_first(trained_run, file, tmp_path, capsys):
    wrong = swapped(trained_run, tmp_path, rename=False)
    command = ["compare", wrong, str(trained_run), "--file", str(file)]
    accuracy = pairtune.evaluate(trained_run, file=file)["file"]["accuracy"]
    capsys.readouterr()
    assert main([*command, "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["difference"] == pytest.approx(2 * accuracy - 1)
    assert 0 < found["interval"][0] < found["difference"] <= found["interval"][1]
    assert found["p_value"] < 0.001
    assert main(command) == 0
    *_, caveat, verdict = capsys.readouterr().out.splitlines()
    assert "One seed a side cannot separate the recipe from luck" in caveat
    assert verdict.startswith(f"{trained_run} is better than {wrong}")
    by_loss = pairtune.compare(wrong, trained_run, file=file, metric="loss")
    assert by_loss["difference"] < 0 and by_loss["verdict"].startswith(f"{trained_run} is better")


@pytest.mark.parametrize("calibrated", [False, True])
def test_label_order_makes_no_difference(trained_run, file, tmp_path, calibrated):
    same = swapped(trained_run, tmp_path, rename=True)
    found = pairtune.compare(trained_run, same, file=file, calibrated=calibrated, precision="fp32")
    assert (found["difference"], found["p_value"]) == (0, 1)
    assert found["verdict"].startswith("There is no clear difference")


def test_several_checkpoints_are_corrected_for(trained_run, file, tmp_path):
    wrong = swapped(trained_run, tmp_path, rename=False)
    alone = pairtune.compare(trained_run, wrong, file=file)
    found = pairtune.compare(trained_run, wrong, trained_run / "best", file=file)
    assert len(found["comparisons"]) == 3
    assert found["p_value"] / alone["p_value"] == pytest.approx(3)
    assert np.ptp(found["interval"]) > np.ptp(alone["interval"])
    assert f"better than {wrong} in accuracy, but these rows cannot tell it" in found["verdict"]


@pytest.mark.slow
def test_seeds_are_used_when_both_sides_have_them(seeds_run, trained_run):
    record = json.loads((seeds_run / "run.json").read_text(encoding="utf-8"))
    found = pairtune.compare(seeds_run, seeds_run, metric="loss")
    mean = np.mean([seed["test"]["loss"] for seed in record["seeds"]])
    assert found["checkpoints"][0]["score"] == pytest.approx(mean, rel=1e-3)
    assert found["checkpoints"][0]["seeds"] == 3
    assert found["interval"][0] < 0 < found["interval"][1]
    assert "One seed" not in found["caveat"]
    assert "One seed" in pairtune.compare(seeds_run, trained_run)["caveat"]
    together = pairtune.compare(trained_run, seeds_run, metric="loss", ensemble=True)
    expected = record["ensemble"]["test"]["loss"]
    assert together["checkpoints"][1]["score"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric"), [("regression_run", "spearman"), ("ranking_run", "map")]
)
def test_other_tasks(request, tmp_path, name, metric):
    run, other = request.getfixturevalue(name), save_random_model(tmp_path, head=True, num_labels=1)
    scores = [pairtune.evaluate(each, run.parent / "data")["test"][metric] for each in (run, other)]
    assert pairtune.compare(run, other)["difference"] == pytest.approx(scores[1] - scores[0])


def test_rows_that_a_side_trained_on_are_named(trained_run, capsys):
    pairtune.compare(trained_run, trained_run, file=trained_run.parent / "data/train.csv")
    assert "trained on 96 of these 96 rows" in capsys.readouterr().err


def test_refusals(trained_run, regression_run, tmp_path):
    with pytest.raises(PairtuneError, match="two or more"):
        pairtune.compare(trained_run)
    with pytest.raises(PairtuneError, match="--metric is 'map'"):
        pairtune.compare(trained_run, trained_run, metric="map")
    with pytest.raises(PairtuneError, match="positive one of two classes"):
        pairtune.compare(regression_run, regression_run, metric="recall")
    with pytest.raises(PairtuneError, match="gives one score"):
        pairtune.compare(trained_run, regression_run)
    with pytest.raises(PairtuneError, match="do not pair off"):
        pairtune.compare(trained_run, save_random_model(tmp_path, head=True))


def test_eight_rows_rank_nothing(trained_run, file, tmp_path):
    wrong = swapped(trained_run, tmp_path, rename=False)
    found = pairtune.compare(trained_run, wrong, file=file, max_rows=8)
    assert not found["enough_rows"]
    assert found["verdict"].startswith("Too few rows to rank")
    assert "better" not in str(found) and "minus" not in str(found)


@pytest.mark.parametrize("metric", ["precision", "recall"])
def test_each_model_decides_by_its_own_threshold(trained_run, file, tmp_path, metric):
    eager = shutil.copytree(trained_run / "best", tmp_path / "eager")
    config = json.loads((eager / "config.json").read_text())
    config["pairtune"]["decision"] = {"threshold": 0.001}
    (eager / "config.json").write_text(json.dumps(config))
    found = pairtune.compare(trained_run, eager, file=file, metric=metric)

    rows, score = pd.read_csv(file), getattr(metrics, f"{metric}_score")
    answers = (pairtune.load(each).predict(rows) for each in (trained_run, eager))
    first, second = (score(rows["label"], each, pos_label="yes") for each in answers)
    assert found["difference"] == pytest.approx(second - first)
    assert [side["threshold"] for side in found["checkpoints"]] == [0.5, 0.001]
    assert "different thresholds" in str(found) and "0.0010" in str(found)


def test_the_gate_fails_only_a_model_that_is_clearly_worse(trained_run, file, tmp_path, capsys):
    good, wrong = str(trained_run), swapped(trained_run, tmp_path, rename=False)

    def gate(old, new, *flags):
        status = main(["compare", old, new, "--file", str(file), "--json", *flags])
        return status, json.loads(capsys.readouterr().out)["winner"]

    assert gate(good, wrong, "--fail_if_worse") == (1, good)
    assert gate(good, wrong) == (0, good)
    assert gate(wrong, good, "--fail_if_worse") == (0, good)
    assert gate(good, good, "--fail_if_worse") == (0, None)
    assert gate(good, wrong, "--fail_if_worse", "--metric", "loss") == (1, good)
    with pytest.raises(pairtune.PairtuneError, match="cannot decide. Too few rows"):
        pairtune.compare(good, wrong, file=file, fail_if_worse=True, max_rows=12)


def test_a_slice_that_got_worse_fails_the_gate_though_the_whole_got_better(trained_run, tmp_path):
    wrong = swapped(trained_run, tmp_path, rename=False)
    rows = pd.DataFrame(made_up_rows(125, seed=11), columns=["text_a", "text_b", "label"])
    rows["source"] = ["web"] * 100 + ["mail"] * 20 + ["fax"] * 5
    rows["label"] = pairtune.load(trained_run).predict(rows[["text_a", "text_b"]])
    rows.loc[100:, "label"] = rows.label[100:].map({"yes": "no", "no": "yes"})
    found = pairtune.compare(wrong, trained_run, file=rows, by="source", fail_if_worse=True)
    assert found["winner"] == str(trained_run) and found["worse_slices"] == ["mail"]
    assert found["failed"] and found.exit_status == 1
    assert found["by"]["mail"]["scores"] == [1, 0] and found["by"]["fax"] == {"rows": 5}
    assert "is clearly worse where source is mail" in str(found)
