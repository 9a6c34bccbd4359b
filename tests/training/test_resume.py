import errno
import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
from runs import Killed, before_step, killed_at, record_of, results_of
from tiny import save_random_model

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.models import weights
from pairtune.runs.folder import claim

pytestmark = pytest.mark.slow


def states(folder):
    return sorted((folder / "state").glob("*.safetensors"))


@pytest.mark.parametrize(
    ("step", "save_steps", "redone"),
    [(1, None, 18), (9, None, 12), (9, 4, 10), (13, 6, 6), (18, 1, 1)],
)
def test_a_killed_run_ends_bit_for_bit_as_an_unbroken_one(
    step, save_steps, redone, train, unbroken, tmp_path
):
    with killed_at(step):
        train(tmp_path, resume=True, save_steps=save_steps)
    assert len(record_of(tmp_path)["epochs"]) == (step - 1) // 6
    with before_step(0, None) as steps:
        train(tmp_path, resume=True)
    assert len(steps) == redone
    assert results_of(tmp_path) == unbroken
    assert not (tmp_path / "state").exists()


def test_a_kill_at_every_rename_leaves_a_whole_best_model_and_resumes(train, tmp_path, monkeypatch):
    """Each copy is the folder as kill -9 would leave it, temporary file and all."""
    copies, real = [], os.replace

    def copy_then_replace(source, target):
        if Path(target).is_relative_to(tmp_path / "run"):
            copies.append(shutil.copytree(tmp_path / "run", tmp_path / f"copy-{len(copies)}"))
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copy_then_replace)
        train(tmp_path / "run", save_steps=4, epochs=2)
    assert len(copies) > 12
    for copy in copies:
        if (copy / "run.json").exists() and record_of(copy)["epochs"]:
            assert pairtune.load(copy).predict([("apple", "pear")])[0] in ("yes", "no")
        train(copy, resume=True, epochs=2)
        assert results_of(copy) == results_of(tmp_path / "run")
        assert not list(copy.rglob("*.partial"))


def test_a_kill_after_the_last_epoch_trains_no_more(train, unbroken, tmp_path, monkeypatch):
    def kill(*_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr("pairtune.runs.run.write_report", kill)
        train(tmp_path)
    with before_step(1, pytest.fail):
        train(tmp_path, resume=True)
        assert train(tmp_path, resume=True).test == unbroken["test"]
    assert results_of(tmp_path) == unbroken


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped": flip_a_byte,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1000]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": Path.unlink,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_torn_state_gives_way_to_the_one_before(damage, train, unbroken, tmp_path):
    with killed_at(11):
        train(tmp_path, save_steps=2)
    DAMAGE[damage](states(tmp_path)[-1])
    with before_step(0, None) as steps:
        train(tmp_path, resume=True)
    assert len(steps) == 18 - 8
    assert results_of(tmp_path) == unbroken


@pytest.mark.parametrize("name", ["run.json", "best/model.safetensors", "best/tokenizer.json"])
@pytest.mark.parametrize("damage", ["emptied", "missing"])
def test_other_torn_files_are_rebuilt(name, damage, train, unbroken, tmp_path):
    with killed_at(14):
        train(tmp_path)
    DAMAGE[damage](tmp_path / name)
    train(tmp_path, resume=True)
    assert results_of(tmp_path) == unbroken
    assert pairtune.evaluate(tmp_path)["test"]["loss"] == pytest.approx(unbroken["test"]["loss"])


def test_a_damaged_model_is_not_scored(trained_run, tmp_path):
    folder = shutil.copytree(trained_run, tmp_path / "run")
    flip_a_byte(folder / "best" / "model.safetensors")
    with pytest.raises(PairtuneError, match="checksum"):
        pairtune.load(folder)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_says_how_to_resume(number, train, unbroken, tmp_path, capsys):
    handler = signal.getsignal(number)
    with before_step(8, lambda: signal.raise_signal(number)), pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert f"--resume --output_dir {tmp_path}" in capsys.readouterr().err
    assert signal.getsignal(number) == handler
    with before_step(0, None) as steps:
        train(tmp_path, resume=True)
    assert len(steps) == 10
    assert results_of(tmp_path) == unbroken


def test_the_command_exits_with_the_signals_status(random_bert, data, tmp_path):
    command = ["train", f"--data_dir={data}", f"--model={random_bert}", f"--output_dir={tmp_path}"]
    with before_step(2, lambda: signal.raise_signal(signal.SIGTERM)):
        assert main([*command, "--epochs=1"]) == 143
    assert main(["train", "--resume", f"--output_dir={tmp_path}"]) == 0
    assert record_of(tmp_path)["steps"] == 3


def test_changed_settings_and_data_are_refused_by_name(train, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    with killed_at(8):
        train(tmp_path / "run")
    with pytest.raises(PairtuneError, match="--epochs was 3 and is now 4.*--seed was 42"):
        train(tmp_path / "run", resume=True, epochs=4, seed=1)
    original = (copy / "train.csv").read_bytes()
    (copy / "train.csv").write_bytes(original.replace(b"yes", b"no", 1))
    with pytest.raises(PairtuneError, match="train.csv, has changed"):
        train(tmp_path / "run", resume=True, data_dir=copy)
    (copy / "train.csv").write_bytes(original)
    assert len(train(tmp_path / "run", resume=True, data_dir=copy).epochs) == 3


@pytest.mark.parametrize(
    ("family", "encoder", "packed"),
    [("bert", "cross", False), ("deberta-v3", "cross", True), ("deberta-v3", "bi", True)],
)
def test_a_run_resumes_on_another_engine(family, encoder, packed, train, tmp_path):
    model = save_random_model(tmp_path / "model", family)
    train = partial(train, model=model, encoder=encoder, dropout=0, packed=not packed)
    whole = train(tmp_path / "whole")
    with killed_at(8):
        train(tmp_path / "run")
    resumed = train(tmp_path / "run", resume=True, packed=packed)
    assert resumed["engine"]["model"] == ("packed" if packed else "padded")
    assert resumed.test["loss"] == pytest.approx(whole.test["loss"], rel=1e-2)


def test_two_runs_cannot_share_a_folder(train, tmp_path):
    with claim(tmp_path), pytest.raises(PairtuneError, match="Another run is using"):
        train(tmp_path, resume=True)


def test_too_small_a_disk_is_found_before_training(train, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with before_step(1, pytest.fail), pytest.raises(PairtuneError, match="only 97.7 KiB free"):
        train(tmp_path)


def test_an_unwritable_folder_is_found_before_training(train, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(PairtuneError, match="Could not write"):
        train(tmp_path / "file" / "run")


def test_a_disk_that_fills_keeps_what_was_saved(train, unbroken, tmp_path, monkeypatch):
    def no_space(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        fill = before_step(12, lambda: patch.setattr(weights, "save_file", no_space))
        with fill, pytest.raises(PairtuneError, match="No space left"):
            train(tmp_path)
    assert len(record_of(tmp_path)["epochs"]) <= 1
    assert not list(tmp_path.rglob("*.partial"))
    train(tmp_path, resume=True)
    assert results_of(tmp_path) == unbroken


@pytest.mark.parametrize("name", ["run.json", "best/config.json"])
def test_a_newer_format_is_refused(name, trained_run, train, tmp_path):
    folder = shutil.copytree(trained_run, tmp_path / "run")
    content = json.loads((folder / name).read_text())
    content.get("pairtune", content)["format_version"] = 99
    (folder / name).write_text(json.dumps(content))
    with pytest.raises(PairtuneError, match="format version 99.*Upgrade"):
        pairtune.load(folder)
    if name == "run.json":
        with pytest.raises(PairtuneError, match="format version 99"):
            train(folder, resume=True)


def test_a_setting_that_is_left_out_is_refused(train, tmp_path):
    train(tmp_path, max_rows=20, epochs=1)
    with pytest.raises(PairtuneError, match="--max_rows was 20 and is now None"):
        train(tmp_path, resume=True, epochs=1)
    with pytest.raises(PairtuneError, match="--batch_size was 16 and is now 32"):
        train(tmp_path, resume=True, epochs=1, max_rows=20, batch_size=32)


def test_the_model_may_be_spelled_otherwise_but_not_changed(train, tmp_path):
    model = save_random_model(tmp_path / "model")
    with killed_at(8):
        train(tmp_path / "run", model=model)
    save_random_model(tmp_path / "model", hidden_size=16)
    with pytest.raises(PairtuneError, match="weights of --model .* have changed"):
        train(tmp_path / "run", model=model, resume=True)
    save_random_model(tmp_path / "model")
    assert len(train(tmp_path / "run", model=model + "/", resume=True).epochs) == 3


def test_seeds_save_and_resume_inside_a_first_epoch(train, tmp_path):
    whole = train(tmp_path / "whole", seeds=2, epochs=1)
    for step in (4, 6):
        with killed_at(step):
            train(tmp_path / "run", seeds=2, epochs=1, save_steps=1, resume=True)
    with before_step(0, None) as steps:
        train(tmp_path / "run", seeds=2, epochs=1, resume=True)
    assert len(steps) == 4
    assert results_of(tmp_path / "run") == results_of(whole.output_dir)
