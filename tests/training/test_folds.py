"""train --folds."""

import numpy as np
import pandas as pd
import pytest
from runs import killed_at, record_of, results_of
from sklearn.metrics import accuracy_score
from tiny import made_up_rows, save_random_model, write_conll, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.data.pairs import Pairs
from pairtune.evaluation.cross_validation import fold_masks
from pairtune.tasks.ranking import Ranking

pytestmark = pytest.mark.slow
TEXTS = ["text_a", "text_b"]


def rows_of(count, task="classification"):
    rows = pd.DataFrame(made_up_rows(count, task, seed=1), columns=[*TEXTS, "label"])
    return rows.assign(id=range(count), shop=[f"s{n % 7}" for n in range(count)])


def saved(rows, path):
    rows.to_csv(path, index=False)
    return path


def out_of_fold(run):
    return pd.read_csv(run.output_dir / "out_of_fold.csv", encoding="utf-8-sig")


@pytest.fixture(scope="module")
def lone(train, tmp_path_factory):
    """One file and no dev, with groups and with a row that has no label."""
    home = tmp_path_factory.mktemp("folds")
    rows = rows_of(72)
    rows.loc[5, "label"] = None
    settings = {"data_dir": saved(rows, home / "all.csv"), "group_column": "shop", "folds": 3}
    settings |= {"epochs": 4, "min_recall": 0.5}
    return rows, settings, train(home / "run", **settings)


def test_every_row_is_there_once_in_order_and_groups_stay_whole(lone):
    rows, _, run = lone
    found = out_of_fold(run)
    assert found[rows.columns].equals(rows) and found["prediction"].notna().all()
    assert {*found["fold"]} == {1, 2, 3} and (found.groupby("shop")["fold"].nunique() == 1).all()
    scored = found.dropna(subset="label")
    accuracy = accuracy_score(scored["label"], scored["prediction"])
    assert run["out_of_fold"]["accuracy"] == run.dev["accuracy"] == pytest.approx(accuracy)
    assert pairtune.evaluate(run)["dev"]["accuracy"] == pytest.approx(accuracy)
    assert [fold["best_epoch"] for fold in run["folds"]] == [4, 4, 4]


def test_each_answer_is_its_folds_and_the_ensemble_is_their_mean(lone):
    rows, _, run = lone
    found = out_of_fold(run)

    def yes(model, **settings):
        return pairtune.predict(model, file=rows[TEXTS], **settings).to_frame()["probability_yes"]

    each = np.array([yes(run.output_dir / f"fold-{number}") for number in (1, 2, 3)])
    own = each[found["fold"] - 1, range(len(rows))]
    assert found["probability_yes"].tolist() == pytest.approx(own, abs=1e-4)
    assert yes(run, ensemble=True).tolist() == pytest.approx(each.mean(axis=0), abs=1e-4)


def test_a_killed_run_resumes_to_the_same_result(lone, train, tmp_path):
    _, settings, whole = lone
    with killed_at(20):
        train(tmp_path / "run", **settings)
    assert len(record_of(tmp_path / "run")["folds"]) == 1
    with pytest.raises(PairtuneError, match="not finished"):
        pairtune.load(tmp_path / "run", ensemble=True)
    run = train(tmp_path / "run", resume=True, **settings)
    assert results_of(run.output_dir) == results_of(whole.output_dir)
    assert out_of_fold(run).equals(out_of_fold(whole))

    pairtune.evaluate(run, min_recall=0.99)  # It is chosen out of fold, for the ensemble too.
    found = out_of_fold(run)
    assert (found.loc[found["label"] == "yes", "prediction"] == "yes").all()
    assert pairtune.load(run, ensemble=True).decision.threshold == run["decision"]["threshold"]

    (run.output_dir / "fold-9").mkdir()
    train(run.output_dir, overwrite=True, epochs=1)
    assert [path.name for path in run.output_dir.glob("*fold*")] == ["fold-9"]


@pytest.mark.parametrize(
    ("task", "changes", "answer", "other"),
    [
        ("classification", {"class_weights": "balanced"}, "probability_yes", "yes"),
        ("regression", {}, "prediction", 900.5),
    ],
)
def test_no_label_of_a_fold_reaches_its_model(tmp_path, task, changes, answer, other):
    """Not through the loss, the fitted head, the labels' scale or the choice of an epoch."""
    nli = save_random_model(tmp_path / "nli", head=True)
    settings = {"model": nli, "folds": 2, "epochs": 3, "device": "cpu"} | changes
    rows, found = rows_of(48, task), []
    for name in ("true", "changed"):
        file = saved(rows, tmp_path / "all.csv")
        run = pairtune.train(file, output_dir=tmp_path / name, **settings)
        assert run["start"]["fitted_head"]
        found.append(out_of_fold(run))
        is_first = found[0]["fold"] == 1
        rows.loc[is_first & (rows["id"] % 2 == 0), "label"] = other
    before, after = (each[answer] for each in found)
    assert before[is_first].equals(after[is_first])
    assert not np.allclose(before[~is_first], after[~is_first])


@pytest.mark.parametrize("task", ["regression", "ranking"])
def test_with_dev_and_test(train, tmp_path, task, capsys):
    data = write_data(tmp_path / "data", task, sizes=(48, 24, 24))
    run = train(tmp_path / "run", data_dir=data, task=task, folds=2, epochs=2)
    found, said = out_of_fold(run), "".join(capsys.readouterr())
    assert found[[*TEXTS, "label"]].equals(pd.read_csv(data / "train.csv"))
    assert f"out-of-fold {run['metric']}" in said and "on 48 training rows" in said
    together = pairtune.evaluate(run, ensemble=True)["test"]
    assert together["loss"] == pytest.approx(run["ensemble"]["test"]["loss"], rel=1e-3)
    if task == "ranking":
        assert (found.groupby("text_a")["fold"].nunique() == 1).all()
    else:
        assert found["label"].corr(found["prediction"]) == pytest.approx(
            run["out_of_fold"]["pearson"], abs=1e-4
        )


def test_groups_that_share_a_query_share_a_fold():
    pairs = Pairs(
        "f", list("aabbccdd"), list("stuvwxyz"), ["1"] * 8, np.arange(8), group_ids=list("12334455")
    )
    masks = fold_masks(Ranking(("0", "1")), pairs, 9)
    assert sorted(mask.sum() for mask in masks) == [2, 2, 2, 2]


def test_refusals(lone, train, tmp_path):
    _, settings, run = lone
    plain = {"data_dir": settings["data_dir"], "folds": 3}
    for changes, why in [
        ({"seeds": 2}, "--folds and --seeds"),
        ({"teacher": str(run.output_dir)}, "--teacher"),
        ({"patience": 1}, "--dev_file"),
        ({"folds": 8, "group_column": "shop"}, "too few distinct groups"),
        ({"model": str(run.output_dir), "earlier_rows": 0}, "already trained on 71"),
        ({"data_dir": write_conll(tmp_path / "words")}, "cannot be used for tagging"),
    ]:
        with pytest.raises(PairtuneError, match=why):
            train(tmp_path / "run", **plain | changes)
    assert not (tmp_path / "run").exists()
