import pandas as pd
import pytest
from runs import killed_at, results_of
from tiny import made_up_rows, write_data

import pairtune
from pairtune import PairtuneError
from pairtune.inference.predictor import Predictor
from pairtune.training.distillation import Distillation

pytestmark = pytest.mark.slow


def pool(path, rows, task="classification", *extra):
    made = pd.DataFrame(made_up_rows(rows, task, seed=11), columns=["text_a", "text_b", "label"])
    pd.concat([made, *extra])[["text_a", "text_b"]].to_csv(path, index=False)
    return path


@pytest.fixture
def asked(monkeypatch):
    """The pairs that a saved model has scored."""
    pairs, real = [], Predictor.outputs

    def outputs(predictor, rows, **rest):
        pairs.extend(zip(rows.text_a, rows.text_b, strict=True))
        return real(predictor, rows, **rest)

    monkeypatch.setattr(Predictor, "outputs", outputs)
    return pairs


@pytest.mark.parametrize(
    ("task", "teacher", "metric"),
    [
        ("classification", "trained_run", "auc"),
        ("regression", "regression_run", "pearson"),
        ("ranking", "ranking_run", "map"),
    ],
)
def test_a_student_learns_from_rows_that_have_no_label(
    request, task, teacher, metric, train, tmp_path
):
    teacher = request.getfixturevalue(teacher)
    settings = {"data_dir": write_data(tmp_path / "data", task, (4, 24, 48)), "task": task}
    unlabelled = pool(tmp_path / "pool.csv", 300, task)
    student = train(tmp_path / "run", teacher=teacher, unlabelled=unlabelled, epochs=5, **settings)
    alone = train(tmp_path / "alone", epochs=20, **settings)
    assert student.test[metric] > alone.test[metric] + 0.03
    expected = pairtune.evaluate(teacher, tmp_path / "data")["test"][metric]
    facts = student["teacher"]
    assert facts["scores"]["test"][metric] == pytest.approx(expected)
    assert facts["pairs_per_second"] > 0 < facts["student_pairs_per_second"]
    assert "Teacher and student" in (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert not (tmp_path / "run/teacher.npz").exists()


def test_dev_and_test_never_enter_training(train, trained_run, data, tmp_path, monkeypatch, capsys):
    dev, test = (pd.read_csv(data / f"{split}.csv") for split in ("dev", "test"))
    swapped = test.assign(text_a=test.text_b.str.upper(), text_b=test.text_a)
    lessons, real = [], Distillation.of
    monkeypatch.setattr(Distillation, "of", lambda *a: lessons.append(real(*a)) or lessons[0])
    unlabelled = pool(tmp_path / "pool.csv", 30, "classification", dev, swapped)
    run = train(tmp_path / "run", teacher=trained_run, unlabelled=unlabelled, epochs=1)
    assert run["teacher"]["unlabelled_rows"] == 30 and run["steps"] == -(-(96 + 30) // 16)
    assert "48 that are in dev or test" in capsys.readouterr().err
    rows = set(zip(lessons[0].pairs.text_a, lessons[0].pairs.text_b, strict=True))
    assert not rows & set(zip(dev.text_a, dev.text_b, strict=True))


def test_the_teacher_scores_each_row_once_even_over_a_resume(train, trained_run, tmp_path, asked):
    settings = {"teacher": trained_run, "unlabelled": pool(tmp_path / "pool.csv", 30)}
    with killed_at(11):
        train(tmp_path / "run", **settings)
    original = settings["unlabelled"].read_bytes()
    settings["unlabelled"].write_bytes(original + b"plum,bus\n")
    with pytest.raises(PairtuneError, match="pool.csv has changed"):
        train(tmp_path / "run", resume=True, **settings)
    settings["unlabelled"].write_bytes(original)
    train(tmp_path / "run", resume=True, **settings)
    assert len(asked) == len(set(asked)) == 96 + 30 + 24 + 24
    assert results_of(tmp_path / "run") == results_of(
        train(tmp_path / "whole", **settings).output_dir
    )


@pytest.mark.parametrize("flag", ["unlabelled", "corpus", "table_a", "dev_file"])
def test_a_command_that_names_a_file_never_trains_on_the_sample(flag, trained_run, tmp_path):
    named = {flag: pool(tmp_path / "pool.csv", 30)}
    with pytest.raises(PairtuneError, match=f"no labelled rows to train on, only --{flag}"):
        pairtune.train(output_dir=tmp_path / "run", teacher=trained_run, **named)
    assert not (tmp_path / "run").exists()


def test_refusals(train, trained_run, regression_run, tmp_path):
    pool = tmp_path / "pool.csv"
    pool.write_text("text_a,text_b\napple pear,red green\nbus ship,plum lemon\n")
    with pytest.raises(PairtuneError, match="--unlabelled needs --teacher"):
        train(tmp_path / "run", unlabelled=pool)
    with pytest.raises(PairtuneError, match="regression model, and cannot teach classification"):
        train(tmp_path / "run", teacher=regression_run)
    with pytest.raises(PairtuneError, match="do not pair off"):
        train(
            tmp_path / "run", teacher=trained_run, data_dir=write_data(tmp_path / "data", "three")
        )
    assert not (tmp_path / "run").exists()


def test_a_held_out_group_stays_out_of_training(train, trained_run, tmp_path):
    def grouped(rows, seed, groups):
        made = pd.DataFrame(made_up_rows(rows, seed=seed), columns=["text_a", "text_b", "label"])
        return made.assign(shop=[groups[at % len(groups)] for at in range(rows)])

    grouped(30, 3, "ABC").drop(columns="label").to_csv(tmp_path / "pool.csv", index=False)
    frames = {"data_dir": None, "train": grouped(40, 4, "AB"), "dev": grouped(24, 5, "C")}
    lesson = {"teacher": trained_run, "unlabelled": tmp_path / "pool.csv", "group_column": "shop"}
    assert train(tmp_path / "run", epochs=1, **frames, **lesson)["teacher"]["unlabelled_rows"] == 20
