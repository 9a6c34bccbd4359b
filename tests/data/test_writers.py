import codecs
import csv
import datetime
import json
import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from pairtune import PairtuneError
from pairtune.data import writers
from pairtune.data.writers import open_writer, output_path

FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", "＝1+1", "- a dash"]
HARMLESS = ["-1", "-0.5", "+3", "-1e-5", "-1,5", "-", "a=b", "007", "NA", "#N/A"]


def write(path, columns, *chunks):
    with open_writer(path, columns) as writer:
        for rows in chunks:
            writer.write(rows)
    return path


def read_delimited(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("name", ["out.csv", "out.tsv"])
def test_delimited_formulas_are_defused_and_counted_once(tmp_path, capsys, name):
    path = write(tmp_path / name, ["=head"], *([[text]] for text in FORMULAS + HARMLESS), [[-2]])
    cells = [row[0] for row in read_delimited(path)]
    assert cells == ["'=head", *(f"'{text}" for text in FORMULAS), *HARMLESS, "-2"]
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{len(FORMULAS) + 1} cells" in line and ".jsonl" in line


def test_stdout_is_defused_csv_without_a_bom(capsys):
    write(None, ["a", "b"], [["=1+1", "é,ü"]])
    assert capsys.readouterr().out == 'a,b\n\'=1+1,"é,ü"\n'


def test_xlsx_texts_are_unchanged_string_cells(tmp_path):
    texts = [*FORMULAS, *HARMLESS, "bell\x07", "_x0041_", " padded ", "two\nlines", "\ufffe"]
    texts += ["{=1+1}", "<r>&</r>", "<r><t>a</t></r>", "https://example.com/a", "a\r\nb"]
    path = write(tmp_path / "out.xlsx", ["=head"], [[text] for text in texts])
    cells = [row[0] for row in openpyxl.load_workbook(path).active.rows]
    assert [unescape(cell.value) for cell in cells] == ["=head", *texts]
    assert {cell.data_type for cell in cells} == {"s"}


def test_typed_cells_keep_their_values(tmp_path):
    day = datetime.datetime(2024, 2, 29, 12)
    row = [np.int64(3), 0.5, True, None, np.nan, pd.NA, day, 2**60, Decimal("1.5"), [1, "é"]]
    columns = list("abcdefghij")
    book = openpyxl.load_workbook(write(tmp_path / "out.xlsx", columns, [row]))
    assert list(book.active.values)[1] == (
        (3, 0.5, True, None, None, None, day, str(2**60), 1.5, '[1, "é"]')
    )
    (record,) = read_lines(write(tmp_path / "out.jsonl", columns, [row]))
    assert list(record.values()) == (
        [3, 0.5, True, None, None, None, "2024-02-29T12:00:00", 2**60, "1.5", [1, "é"]]
    )


def test_what_xlsx_cannot_hold_becomes_text(tmp_path):
    row = [datetime.date(1850, 1, 2), float("inf"), "a\ud83db"]
    book = openpyxl.load_workbook(write(tmp_path / "out.xlsx", list("abc"), [row]))
    assert list(book.active.values)[1] == ("1850-01-02", "inf", r"a\ud83db")


def test_xlsx_limits_are_kept_and_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(writers, "_SHEET_ROWS", 3)
    path = write(tmp_path / "out.xlsx", ["n"], [[1], [2], [3], ["😀" * 20_000]])
    sheets = [[row[0] for row in sheet.values] for sheet in openpyxl.load_workbook(path)]
    assert sheets == [["n", 1, 2], ["n", 3, "😀" * 16_383]]
    told = capsys.readouterr().err
    assert "Cut 1 cell " in told and "2 sheets" in told


def test_a_bom_is_written_only_when_excel_needs_it(tmp_path):
    ascii_rows = [["x" * 1000]] * 1500
    assert write(tmp_path / "a.csv", ["t"], ascii_rows).read_bytes().startswith(b"t\n")
    path = write(tmp_path / "b.csv", ["t"], ascii_rows, [["中文"]], [["é"]])
    assert path.read_bytes().startswith(codecs.BOM_UTF8)
    assert read_delimited(path) == [["t"], *ascii_rows, ["中文"], ["é"]]


def test_repeated_column_names_lose_no_cell_in_json(tmp_path):
    path = write(tmp_path / "out.jsonl", ["a", "a", "a_2"], [[1, 2, 3]])
    assert read_lines(path) == [{"a": 1, "a_3": 2, "a_2": 3}]


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.lists(st.text(), min_size=2, max_size=2), max_size=4))
def test_any_text_survives(tmp_path_factory, rows):
    folder = tmp_path_factory.getbasetemp()
    records = read_lines(write(folder / "any.jsonl", ["a", "b"], rows))
    assert [list(record.values()) for record in records] == rows
    back = read_delimited(write(folder / "any.csv", ["a", "b"], rows))[1:]
    for written, read in zip(sum(rows, []), sum(back, []), strict=True):
        assert read in (written, f"'{written}") and not read.startswith(("=", "@", "\t", "\r"))


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.xlsx"])
def test_a_failure_leaves_the_earlier_file_alone(tmp_path, name):
    path = tmp_path / name
    path.write_text("earlier")
    with pytest.raises(KeyError), open_writer(path, ["a"]) as writer:
        writer.write([["new"]])
        raise KeyError
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The working and the home folder, with the data folder d."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("d/train.csv", "d/dev/0.csv", "lone/pairs.csv", "in.csv", "old.csv", "far.csv"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("a")
    Path("linked").symlink_to("d")
    Path("soft.csv").symlink_to("d/train.csv")
    Path("hard.csv").hardlink_to("d/train.csv")
    Path("d/extra.csv").symlink_to("../far.csv")
    return tmp_path


INPUTS = ["~/d", Path("lone"), "in.csv", None, pd.DataFrame(), "hf:owner/name"]


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("d", "is a folder"),
        ("out.pdf", r"\.jsonl"),
        ("old.csv/deep/out.csv", "old.csv is a file"),
        ("x" * 300 + ".csv", "Could not write"),
        ("~/d/../in.csv", "is the file being read"),
        *((name, "is train.csv of") for name in ("d/train.csv", "d/new/../train.csv")),
        *((name, "is train.csv of") for name in ("linked/train.csv", "soft.csv", "hard.csv")),
        ("far.csv", "is extra.csv of"),
        ("d/dev/0.csv", "is dev/0.csv of"),
        ("d/dev/1.csv", "taken for the dev split"),
        ("d/test/out.csv", "taken for the test split"),
        ("linked/Test_scores.xlsx", "taken for the test split"),
        ("d/train.jsonl", "taken for the train split"),
        ("lone/out.csv", "unclear which file"),
    ],
)
def test_outputs_that_cannot_work_or_would_harm_the_data_are_refused(home, output, words):
    with pytest.raises(PairtuneError, match=words):
        output_path(output, overwrite=True, inputs=INPUTS)


@pytest.mark.parametrize("name", ["old.csv", "train.csv", "d/suspects.csv", "d/new/train.csv"])
def test_a_harmless_output_is_expanded_and_nothing_is_written_yet(home, name):
    before = set(home.rglob("*"))
    assert output_path(f"~/{name}", overwrite=True, inputs=INPUTS) == home / name
    assert set(home.rglob("*")) == before


def test_an_existing_output_needs_overwrite(home):
    with pytest.raises(PairtuneError, match="--overwrite"):
        output_path("old.csv", overwrite=False)


@pytest.mark.parametrize(("locked", "output"), [("d", "d/new/out.csv"), ("old.csv", "old.csv")])
def test_an_output_without_permission_is_refused(home, locked, output):
    Path(locked).chmod(0o555)
    if os.access(locked, os.W_OK):
        pytest.skip("this user may write anywhere")
    with pytest.raises(PairtuneError, match="Permission denied|read-only"):
        output_path(output, overwrite=True)
