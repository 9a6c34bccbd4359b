import errno
import io
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from tiny import write_data

from pairtune.cli import main
from pairtune.data.writers import open_writer
from pairtune.utils.console import Progress, say, table
from pairtune.utils.log import collect_warnings, logger, quiet
from pairtune.utils.result import Result

ODD = "a\x1b[2J\r\x07\x9b\u202e\udc80z"
ESCAPED = r"a\x1b[2J\r\x07\x9b\u202e\udc80z"


class Echo(Result):
    def __init__(self, text):
        self.text = text

    def to_dict(self):
        return {"text": self.text}

    def __str__(self):
        return self.text


class Terminal(io.TextIOWrapper):
    def isatty(self):
        return True


class FullDisk(io.StringIO):
    def write(self, text):
        raise OSError(errno.ENOSPC, "No space left on device")


def test_control_characters_are_escaped_and_ordinary_text_is_not(capsys):
    plain = "é\xa0中\u3000文 👨\u200d👩\nnext"
    for text in (ODD, plain):
        say(text)
        Echo(text)._print(as_json=False)
        logger.info(text)
    out, err = capsys.readouterr()
    assert (out, err) == (f"{ESCAPED}\n" * 2 + f"{plain}\n" * 2, f"{ESCAPED}\n{plain}\n")


def test_a_programs_own_handler_gets_escaped_messages(tmp_path):
    handler = logging.FileHandler(tmp_path / "log.txt", encoding="utf-8")
    logger.addHandler(handler)
    try:
        logger.info("%s", ODD)
    finally:
        logger.removeHandler(handler)
        handler.close()
    assert (tmp_path / "log.txt").read_text() == f"{ESCAPED}\n"


def test_an_error_escapes_the_folders_name(tmp_path, capsys):
    assert main(["check", str(tmp_path / "a\x1b[2Jz")]) == 2
    error = capsys.readouterr().err
    assert r"a\x1b[2Jz" in error and "\x1b" not in error


def test_a_terminal_gets_escapes_in_a_bar_and_in_csv(monkeypatch):
    terminal = Terminal(io.BytesIO(), encoding="utf-8")
    monkeypatch.setattr(sys, "stdout", terminal)
    monkeypatch.setattr(sys, "stderr", terminal)
    with Progress(ODD, 2), open_writer(None, ["text"]) as writer:
        writer.write([["cell\x1b[2J"]])
    shown = terminal.buffer.getvalue().decode()
    assert ESCAPED in shown and r"cell\x1b[2J" in shown and "\x1b" not in shown


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "ascii", "gbk"])
def test_json_is_valid_on_any_console(monkeypatch, encoding):
    text = f"😀 é 中 \x7f\u2028 {ODD}"
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding=encoding))
    Echo(text)._print(as_json=True)
    written = sys.stdout.buffer.getvalue()
    assert json.loads(written) == json.loads(written.decode(encoding)) == {"text": text}


def test_warnings_are_collected_unless_silenced():
    logger.warning("before")
    with collect_warnings() as outer:
        logger.warning(ODD)
        logger.info("A note.")
        with collect_warnings() as inner:
            logger.warning("from a reader")
        with quiet():
            logger.warning("from a trial")
    logger.warning("after")
    assert (outer, inner) == ([ESCAPED, "from a reader"], ["from a reader"])


def check_into(stdout, *flags):
    command = [sys.executable, "-m", "pairtune", "check", *flags]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_result_that_cannot_be_written_is_an_error():
    with Path("/dev/full").open("w") as full:
        done = check_into(full)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("Error: Could not write the result to stdout")


@pytest.mark.slow
def test_a_closed_pipe_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = check_into(writer)
    os.close(writer)
    assert done.returncode == 0 and "Error" not in done.stderr


@pytest.mark.slow
def test_a_full_stdout_fails_the_command_but_not_the_training(
    random_bert, tmp_path, capsys, monkeypatch
):
    data, run = write_data(tmp_path / "data"), tmp_path / "run"
    train = ["train", f"--data_dir={data}", f"--model={random_bert}", f"--output_dir={run}"]
    predict = ["predict", f"--checkpoint={run}", "--text_a=one", "--text_b=two"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", FullDisk())
        for args in ([*train, "--epochs=1"], predict, [*predict, "--json"]):
            assert main(args) == 2
            assert "stdout: No space left" in capsys.readouterr().err
    assert json.loads((run / "run.json").read_text())["status"] == "complete"


def test_a_table_aligns_wide_characters_and_leaves_numbers_as_written():
    rows = [["", "n"], ["中文", "007"], ["a\nb", "1.10"]]
    assert table(rows).splitlines() == ["         n", "中文   007", r"a\nb  1.10"]


def test_a_notebook_gets_an_escaped_table_or_escaped_text():
    class Tabled(Echo):
        def to_frame(self):
            return pd.DataFrame({self.text: [self.text]}, index=[self.text])

    page = Tabled("<b>")._repr_html_()
    assert "<table" in page and page.count("&lt;b&gt;") == 3 and "<b>" not in page
    assert Echo("<b>")._repr_html_() == "<pre>&lt;b&gt;</pre>"
