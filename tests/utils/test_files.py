"""Atomic writes, and what becomes of those that were killed."""

import os
import subprocess
import sys

import pytest

from pairtune.utils.files import replacing, write_text
from pairtune.utils.outputs import OutputFolder


def start_writing(code):
    """Start a process that runs `code`, which must stop at `pause()` in the middle of a write."""
    prelude = (
        "from pathlib import Path\n"
        "from pairtune.utils.files import replacing\n"
        "from pairtune.utils.outputs import OutputFolder\n"
        "def pause(): print(flush=True); input()\n"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", prelude + code], **pipes)
    assert process.stdout.readline()
    return process


def kill_while_writing(code):
    with start_writing(code) as process:
        process.kill()


def half_of(path):
    return f"with replacing(Path({str(path)!r})) as new: new.write_text('theirs'); pause()"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_next_write_removes_what_a_killed_one_left(tmp_path):
    out = tmp_path / "out[1].csv"
    write_text(out, "old")
    kill_while_writing(half_of(out))
    assert out.read_text() == "old" and len(names(tmp_path)) == 2
    write_text(out, "new")
    assert names(tmp_path) == [out.name]


def test_a_write_that_is_under_way_is_left_alone(tmp_path):
    out = tmp_path / "out.csv"
    with start_writing(half_of(out)) as other, replacing(out) as mine:
        mine.write_text("mine")
        for path in tmp_path.rglob("*"):
            os.utime(path, (0, 0))
        write_text(out, "a third")
        other.communicate(b"\n")
        assert out.read_text() == "theirs"
    assert out.read_text() == "mine" and names(tmp_path) == [out.name]


def test_what_was_left_of_another_file_goes_once_it_is_old(tmp_path):
    kill_while_writing(half_of(tmp_path / "other.csv"))
    (tmp_path / ".earlier.csv.123.partial").write_text("as version 0.1.0 left it")
    (tmp_path / ".notes.partial").write_text("the user's")
    write_text(tmp_path / "out.csv", "")
    assert len(names(tmp_path)) == 4
    for path in tmp_path.rglob("*"):
        os.utime(path, (0, 0))
    write_text(tmp_path / "out.csv", "")
    assert names(tmp_path) == [".notes.partial", "out.csv"]


def test_a_drive_without_locks_can_be_written_to(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    with replacing(tmp_path / "out.csv") as first:
        first.write_text("first")
        write_text(tmp_path / "out.csv", "second")
    assert (tmp_path / "out.csv").read_text() == "first" and names(tmp_path) == ["out.csv"]


@pytest.mark.parametrize("stage", ["making", "publishing"])
def test_a_killed_export_neither_stays_nor_blocks_the_next(tmp_path, stage):
    out = tmp_path / "out"
    folder = f"OutputFolder(Path({str(out)!r}), 'export.json', 'export', False)"
    making = f"with {folder}.scratch() as made: (made / 'model').touch(); pause()"
    kill_while_writing(making if stage == "making" else half_of(out / "export.json"))
    output = OutputFolder(out, "export.json", "export", overwrite=False)
    with output.scratch() as made:
        (made / "model").touch()
        output.publish(made, {}, "model")
    assert (names(tmp_path), names(out)) == (["out"], ["export.json", "model"])
