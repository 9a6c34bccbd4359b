"""No file is lost: a run removes and replaces only what a run of that folder wrote."""

import errno
import shutil
from pathlib import Path

import pytest
from runs import before_step, killed_at, record_of

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.models import weights

pytestmark = pytest.mark.slow

KEPT = Path(__file__).parents[1] / "format_1"
MINE = [
    "notes.txt",
    "best/notes.txt",
    "best/onnx/config.json",
    "state/mine.safetensors",
    "seed-7/notes.txt",
    "seed-42/best/notes.txt",
    "tensorboard/events.out.tfevents.1.mine",
    "search.json",
]


def files(folder):
    found = filter(Path.is_file, folder.rglob("*"))
    return {str(path.relative_to(folder)): path.read_bytes() for path in found}


@pytest.mark.parametrize("earlier", ["plain", "seeds", "released", "stopped"])
def test_overwrite_leaves_the_users_files_and_none_of_the_old_runs(earlier, train, tmp_path):
    folder = tmp_path / "run"
    if earlier in ("released", "stopped"):
        shutil.copytree(KEPT / {"released": "bi", "stopped": "stopped"}[earlier], folder)
    else:
        train(
            folder,
            epochs=1,
            seeds=1 + (earlier == "seeds"),
            report_to="tensorboard" if earlier == "plain" else None,
        )
    for name in MINE:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    run = train(folder, epochs=2, overwrite=True)
    fresh = files(train(tmp_path / "fresh", epochs=2).output_dir)
    assert files(folder).keys() == fresh.keys() | set(MINE)
    assert all((folder / name).read_text() == "mine" for name in MINE)
    assert pairtune.evaluate(folder)["test"]["loss"] == pytest.approx(run.test["loss"])


@pytest.mark.parametrize("flag", ["overwrite", "resume"])
def test_whole_runs_that_are_named_like_seeds_stay(flag, train, tmp_path):
    train(tmp_path / "seed-1", epochs=1, seed=1)
    with killed_at(8):
        train(tmp_path / "seed-2", seed=2)
    before = files(tmp_path)
    with pytest.raises(PairtuneError, match="has its own seed-1"):
        train(tmp_path, epochs=1, seed=1, seeds=2, **{flag: True})
    for _ in range(2):
        train(tmp_path, epochs=1, **{flag: True})
    assert before.items() <= files(tmp_path).items()


def test_a_file_of_the_users_under_one_of_our_names_is_not_replaced(train, tmp_path):
    folder = shutil.copytree(KEPT / "complete", tmp_path / "run")
    (folder / "test_predictions.csv").write_text("mine")
    before = files(folder)
    with pytest.raises(PairtuneError, match="has its own test_predictions.csv"):
        train(folder, overwrite=True)
    assert before.items() <= files(folder).items()


def test_a_failure_after_overwriting_says_that_the_old_run_is_gone(
    train, tmp_path, monkeypatch, capsys
):
    def no_space(*_):
        raise PairtuneError(f"Could not write: {errno.ENOSPC}")

    train(tmp_path, epochs=1)
    monkeypatch.setattr(weights, "write_weights", no_space)
    with pytest.raises(PairtuneError, match="Could not write"):
        train(tmp_path, epochs=1, overwrite=True)
    assert "--overwrite has removed the run" in capsys.readouterr().err
    assert record_of(tmp_path)["status"] == "running"


def test_the_starting_model_cannot_be_the_output(train, random_bert, tmp_path):
    model = shutil.copytree(random_bert, tmp_path / "m")
    with pytest.raises(PairtuneError, match="is also the --output_dir"):
        train(model, model=str(model))


def test_a_run_inside_its_data_folder_is_not_taken_for_data(train, data, tmp_path, capsys):
    shutil.copy(data / "train.csv", tmp_path)
    run = train(tmp_path, data_dir=tmp_path, epochs=1)
    capsys.readouterr()
    assert list(pairtune.check(tmp_path)["splits"]) == ["train"]
    assert pairtune.evaluate(run)["dev"]["loss"] == pytest.approx(run.dev["loss"])
    assert train(tmp_path, data_dir=tmp_path, epochs=1, resume=True).dev == run.dev
    assert "changed" not in capsys.readouterr().err


def test_no_command_writes_over_the_data(trained_run, random_bert, capsys):
    data = trained_run.parent / "data"
    before, output = files(data), ["--output", str(data / "train.csv"), "--overwrite"]
    scoring = ["--checkpoint", str(trained_run), "--file", str(data / "test.csv")]
    with before_step(1, pytest.fail):
        assert main(["suspects", "--data_dir", str(data), "--model", random_bert, *output]) == 2
    assert main(["predict", *scoring, *output]) == main(["suggest", *scoring, *output]) == 2
    assert capsys.readouterr().err.count("Choose another name") == 3
    assert files(data) == before


def test_a_tilde_is_the_home_folder_in_every_output(
    train, data, random_bert, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("USERPROFILE", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    train("~/run", epochs=1)
    pairtune.predict("~/run", data / "dev.csv", "~/a.csv")
    pairtune.suggest("~/run", data / "dev.csv", "~/b.csv")
    pairtune.suspects(data, model=random_bert, epochs=1, folds=2, output="~/c.csv")
    pairtune.export("~/run", "~/onnx")
    assert {"run", "a.csv", "b.csv", "c.csv", "onnx"} <= {p.name for p in tmp_path.glob("home/*")}
    assert not (tmp_path / "~").exists()


def test_no_command_writes_over_a_table_that_it_found_by_itself(trained_run, random_bert, tmp_path):
    for side in "AB":
        rows = "".join(f"{n},apple pear {side} number {n}\n" for n in range(20))
        (tmp_path / f"table{side}.csv").write_text(f"id,name\n{rows}")
    pairs = tmp_path / "pairs.csv"
    pairs.write_text(
        "ltable_id,rtable_id,label\n" + "".join(f"{n},{n},{n % 2}\n" for n in range(20))
    )
    output = {"output": tmp_path / "tableB.csv", "overwrite": True}
    for command in (pairtune.predict, pairtune.suggest):
        with pytest.raises(PairtuneError, match="is the file being read"):
            command(trained_run, pairs, **output)
    with pytest.raises(PairtuneError, match="is the file being read"):
        pairtune.suspects(pairs, model=random_bert, **output)


def test_overwrite_does_not_delete_what_the_new_run_reads(train, tmp_path):
    train(tmp_path, epochs=1)
    with pytest.raises(PairtuneError, match="dev_predictions.csv, which this run reads"):
        train(tmp_path, test_file=str(tmp_path / "dev_predictions.csv"), overwrite=True)
