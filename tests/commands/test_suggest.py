import numpy as np
import pandas as pd
import pytest
from tiny import made_up_rows

import pairtune
from pairtune.cli import main


@pytest.fixture
def pool():
    rows = made_up_rows(200, seed=21, most_words=3)
    frame = pd.DataFrame(rows, columns=["text_a", "text_b", "label"]).drop(columns="label")
    return frame.rename_axis("id").reset_index()


def test_the_least_certain_rows_are_picked(trained_run, pool):
    picked = pairtune.suggest(trained_run, pool, top=10).to_frame()
    margins = np.abs(pairtune.load(trained_run).predict_proba(pool)[:, 0] - 0.5)
    assert len(picked) == 10 and list(picked) == [*pool, "label"] and picked.label.isna().all()
    assert margins[picked.id].max() <= np.sort(margins)[14]


def test_near_copies_and_the_runs_own_rows_are_left_out(trained_run, pool):
    first = pairtune.suggest(trained_run, pool, top=1).to_frame().drop(columns="label")
    copies = [first.assign(text_a=first.text_a + end) for end in ("", ".", " !")]
    own = [pd.read_csv(trained_run.parent / f"data/{s}.csv") for s in ("train", "dev", "test")]
    swapped = pd.concat(own).rename(columns={"text_a": "text_b", "text_b": "text_a"})
    mixed = pd.concat([*copies, swapped.drop(columns="label").assign(id=-1)])
    assert pairtune.suggest(trained_run, mixed, top=50).to_frame().id.tolist() == [first.id[0]]


def test_the_filled_in_file_trains_as_it_is(trained_run, pool, train, tmp_path):
    pool.to_csv(tmp_path / "pool.csv", index=False)
    flags = ["--file", str(tmp_path / "pool.csv"), "--output", str(tmp_path / "next.csv")]
    assert main(["suggest", "--checkpoint", str(trained_run), "--top", "60", *flags]) == 0
    header, *lines = (tmp_path / "next.csv").read_text(encoding="utf-8").splitlines()
    filled = [line + ("yes", "no")[at % 2] for at, line in enumerate(lines)]
    (tmp_path / "next.csv").write_text("\n".join([header, *filled]), encoding="utf-8")
    run = train(tmp_path / "run", data_dir=tmp_path / "next.csv", epochs=1)
    assert run["labels"] == ["no", "yes"]
    assert sum(split["rows"] for split in run["data"].values()) == 60


def test_the_pools_own_label_column_is_used_and_emptied(trained_run, pool, capsys):
    pool.insert(1, "label", "yes")
    picked = pairtune.suggest(trained_run, pool, top=3).to_frame()
    assert list(picked) == list(pool) and picked.label.isna().all()
    assert "left empty" in capsys.readouterr().err


def test_a_model_of_scores_picks_for_variety_and_says_so(regression_run, pool, capsys):
    assert pairtune.suggest(regression_run, pool, top=5)["rows"] == 5
    assert "variety alone" in capsys.readouterr().err


def test_a_row_that_came_back_with_an_apostrophe_is_known(train, pool, tmp_path):
    pool["text_a"] = "- " + pool.text_a
    labelled = pool[:60].assign(text_a="'" + pool.text_a, label=["yes", "no"] * 30)
    run = train(tmp_path, data_dir=None, train=labelled, epochs=1)
    assert pairtune.suggest(run, pool[:62], top=9).to_frame().id.min() == 60


@pytest.mark.slow
def test_a_nested_label_is_written_where_training_finds_it(train, pool, tmp_path):
    labelled = pool[:60].assign(labels=[{"label": word} for word in ["yes", "no"] * 30])
    labelled.to_json(tmp_path / "all.jsonl", orient="records", lines=True)
    run = train(
        tmp_path / "run", data_dir=tmp_path / "all.jsonl", label_column="labels.label", epochs=1
    )
    pairtune.suggest(run, pool, tmp_path / "next.jsonl", top=2)
    written = pd.read_json(tmp_path / "next.jsonl", lines=True)
    assert list(written) == list(labelled) and written.labels.tolist() == [{"label": None}] * 2


PASSAGE = " ".join(f"Line {number} of a long report on fruit." for number in range(60))


@pytest.mark.parametrize("passage_column", ["text_a", "text_b"])
def test_questions_on_one_passage_are_no_copies(trained_run, passage_column):
    questions = [f"According to the report, what does its line {n} say?" for n in range(20)]
    pool = pd.DataFrame({"text_a": questions, "text_b": questions})
    pool[passage_column] = PASSAGE
    assert pairtune.suggest(trained_run, pool, top=20)["rows"] == 20


def test_rows_that_are_much_alike_come_last(trained_run):
    alike = [f"According to the long report, what happened on its line {n}?" for n in range(9)]
    unlike = ["Who wrote it?", "Are plums ripe?", "Name a lemon."]
    pool = pd.DataFrame({"text_a": alike + unlike, "text_b": PASSAGE})
    assert set(unlike) < set(pairtune.suggest(trained_run, pool, top=4).to_frame().text_a)


@pytest.mark.parametrize("name", ["score", "similarity", "class"])
def test_a_column_that_only_looks_like_the_label_is_kept(trained_run, pool, name):
    pool[name] = pool.id / 200
    picked = pairtune.suggest(trained_run, pool, top=5).to_frame()
    assert list(picked) == [*pool, "label"] and picked.label.isna().all()
    assert picked[name].astype(float).tolist() == (picked.id.astype(int) / 200).tolist()


def test_overwrite_never_replaces_labels(trained_run, pool, tmp_path):
    path = tmp_path / "next.csv"
    for _ in range(2):
        pairtune.suggest(trained_run, pool, path, top=2, overwrite=True)
    pd.read_csv(path).assign(label=["", "yes"]).to_csv(path, index=False)
    with pytest.raises(pairtune.PairtuneError, match="holds labels"):
        pairtune.suggest(trained_run, pool, path, top=2, overwrite=True)
    assert pd.read_csv(path).label[1] == "yes"
