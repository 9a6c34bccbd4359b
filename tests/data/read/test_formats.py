import bz2
import datetime
import gzip
import io
import json
import lzma
import pickle
import re
import subprocess
import sys
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest
import xopen
from pair_rows import NAMES, ROWS, headed, text

from pairtune.data.read import read_pairs, stream_rows
from pairtune.data.settings import Reading

RECORDS = [dict(zip(NAMES, (a, b, int(y)), strict=True)) for a, b, y in ROWS]
FRAME = pd.DataFrame(RECORDS)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def zipped(*contents):
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"part{number}.csv", content)
    return saved.getvalue()


FORMATS = {
    "csv": headed().encode(),
    "lines": json_lines(RECORDS).encode(),
    "array": json.dumps(RECORDS).encode(),
    "xlsx": workbook(pairs=[NAMES, *ROWS]),
    "parquet": FRAME.to_parquet(),
}


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress, zipped])
def test_every_format_under_the_name_csv(read, form, pack):
    assert read(pack(FORMATS[form])) == ROWS


def test_zstd(read, tmp_path):
    with xopen.xopen(tmp_path / "pairs.csv.zst", "w", threads=0) as file:
        file.write(headed())
    assert read(tmp_path / "pairs.csv.zst") == ROWS


def test_a_download_that_the_browser_unpacked(read, write):
    assert read(write(headed(), "pairs.csv.gz")) == ROWS


@pytest.mark.parametrize("form", ["array", "xlsx", "parquet"])
def test_a_file_cut_short_is_refused(refusal, form):
    assert "cut short" in refusal(FORMATS[form][:-30])
    assert "cut short" in refusal(gzip.compress(FORMATS[form])[:-30])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no rows"),
        (b"\n\n", "no rows"),
        (b"[]", "no rows"),
        (headed([]), "no rows"),
        ("<!doctype html><p>Sign in", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\nsize 9\n", "LFS"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "xls"),
        (pickle.dumps(ROWS), "pickle"),
        (zipped(b"a", b"b"), "several files"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=range(10),
)
def test_what_is_not_a_table_is_named(refusal, content, words):
    message = refusal(content)
    assert "pairs.csv" in message and words in message


def test_missing_files_and_other_objects(refusal, tmp_path):
    assert "absent.csv does not exist" in refusal(tmp_path / "absent.csv")
    assert "is a folder" in refusal(tmp_path)
    assert "from a list" in refusal(ROWS)


@pytest.mark.parametrize(
    "content",
    [
        *(FRAME.to_json(orient=each) for each in ("columns", "index", "split", "table", "values")),
        json.dumps(FRAME.to_dict("list")),
        json.dumps({"version": 2, "data": RECORDS}, indent=2),
        json.dumps(RECORDS, indent=2),
        json_lines(ROWS),
        "```json\n// Four pairs\n" + json_lines(RECORDS) + "```",
        json_lines([NAMES, *ROWS]),
        json_lines(RECORDS).replace("\n", ",\r\n\r\n"),
        json_lines(dict(reversed(record.items())) | {"meta": {"k": [1]}} for record in RECORDS),
        json_lines(RECORDS).encode("utf-16"),
    ],
    ids=range(14),
)
def test_json_layouts(read, content):
    assert read(content) == ROWS


def test_json_values(read):
    content = '{"text_a": 7, "text_b": null, "label": true, "tags": [["x"]]}'
    assert read(content) == [("7", "", "True")]
    assert read('{"text_a": "cut \\ud83d", "text_b": "b", "label": NaN}') == [
        ("cut \ufffd", "b", None)
    ]


def test_a_label_key_that_first_appears_far_down(read):
    records = [{"text_a": "a", "text_b": "b"}] * 1500 + RECORDS
    assert read(json_lines(records))[-4:] == ROWS


def test_a_json_array_longer_than_the_buffer(write):
    pairs = read_pairs(write(json.dumps(RECORDS * 2000, indent=1)), Reading())
    assert pairs.text_a == [row[0] for row in ROWS] * 2000
    assert pairs.lines[-1] == 2 + 5 * 7999


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"text_a": "a", "label": 1}', "has no 'text_b'"),
        ('{"text_a": ["a"], "text_b": "b", "label": 1}', "a list"),
        ('{"text_a": "a", "text_b": "b", "label": [1, 0]}', "a list"),
        ('{"text_a": "a", "text_b": "b", "label": 1, "label": 0}', "two values"),
        ('{"text_a": "a", "text_b": "b', "not valid JSON"),
        ("{'text_a': 'a'}", "not valid JSON"),
        ("17", "not a record"),
    ],
)
def test_a_bad_json_record_is_refused_by_its_line(refusal, line, words):
    message = refusal(json_lines(RECORDS) + line + "\n" + json_lines(RECORDS))
    assert "pairs.csv, line 5" in message and words in message


def test_sheet_cells_read_as_they_look(read):
    rows = [
        (2024, 3.5, 1.0),
        (datetime.datetime(2024, 3, 1), "007", 0),
        ("=1+1", "one_x000D_\ntwo", None),
        (True, "NA", "1"),
    ]
    assert read(workbook(pairs=[["Title"], [], *([None, *row] for row in (NAMES, *rows))])) == [
        ("2024", "3.5", "1"),
        ("2024-03-01", "007", "0"),
        ("=1+1", "one\r\ntwo", None),
        ("True", "NA", "1"),
    ]


@pytest.mark.parametrize(("stored", "cell"), [("", "=1+1"), ("0", "=1+1"), ("2", "2")])
def test_a_formula_is_text_until_it_is_worked_out(read, stored, cell):
    book = zipfile.ZipFile(io.BytesIO(workbook(pairs=[NAMES, ("=1+1", "b", 0)])))
    with zipfile.ZipFile(saved := io.BytesIO(), "w") as copy:
        for name in book.namelist():
            value = f"</f><v>{stored}</v></c>".encode()
            copy.writestr(name, re.sub(rb"</f>.*?</c>", value, book.read(name)))
    assert read(saved.getvalue()) == [(cell, "b", "0")]


def test_the_sheet_with_the_pairs_is_found(read, refusal, capsys):
    about = [["Made", "in March"], ["By", "us"], ["For", "tests"]]
    content = workbook(about=about, pairs=[NAMES, *ROWS], more=[NAMES, ROWS[0]])
    assert read(content) == ROWS
    assert "--sheet" in capsys.readouterr().err
    assert read(content, sheet="More") == ROWS[:1]
    assert "'about', 'pairs', 'more'" in refusal(content, sheet="other")


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float32", "object", "category"])
def test_a_frame_with_missing_values(read, dtype):
    frame = pd.DataFrame({"text_a": ["NA", None, None], "text_b": [7, 8, None]}, index=[5, 5, 1])
    frame["label"] = pd.Series([3.8, 1.0, None]).astype(dtype).array
    assert read(frame) == [("NA", "7", "3.8"), ("", "8", "1"), ("", "", None)]
    assert read(frame.to_parquet()) == read(frame)


def test_frames_without_names_or_with_a_text_as_index(read):
    assert read(pd.DataFrame(ROWS)) == ROWS
    assert read(FRAME.set_index("text_a")) == ROWS


def test_class_numbers_become_their_names(read, tmp_path):
    datasets = pytest.importorskip("datasets")
    data = datasets.Dataset.from_dict({"premise": ["a", "b"], "hypothesis": ["c", "d"]})
    data = data.add_column("label", [1, -1])
    data = data.cast_column("label", datasets.ClassLabel(names=["same", "other"]))
    data.to_parquet(tmp_path / "saved")
    data.save_to_disk(tmp_path / "folder")
    expected = [("a", "c", "other"), ("b", "d", None)]
    for source in data, data.to_iterable_dataset(), *tmp_path.glob("saved"):
        assert read(source) == expected
    assert read(next(tmp_path.glob("folder/*.arrow"))) == expected
    assert read(data.select([1, 0]).with_format("numpy")) == expected[::-1]


def test_streamed_rows_keep_every_cell(write):
    rows = [(f"00{n}", f" {a}", b, "1.0", "x") for n, (a, b, _) in enumerate(ROWS)]
    path = write(headed(rows, names=("id", *NAMES, "other")))
    chunks = list(stream_rows(path, Reading(), chunk_rows=3))
    assert [chunk.columns for chunk in chunks] == [["id", *NAMES, "other"]] * 2
    assert [tuple(row) for chunk in chunks for row in chunk.rows] == rows
    assert chunks[1].pairs.text_a == [ROWS[3][0]] and chunks[1].pairs.lines.tolist() == [5]


def test_streaming_is_not_stopped_by_doubts_about_labels(write):
    path = write(text([(a, b, y, y) for a, b, y in ROWS]))
    (chunk,) = stream_rows(path, Reading())
    assert chunk.columns[-1] == "column_4" and chunk.pairs.text_b == [row[1] for row in ROWS]


@pytest.mark.slow
@pytest.mark.parametrize("spell", [headed, lambda rows: json.dumps(list(map(list, rows)))])
def test_streaming_memory_does_not_grow_with_rows(write, spell):
    def peak(count):
        path = write(spell([("long " * 200, "text " * 200, "1")] * count))
        tracemalloc.start()
        assert sum(len(chunk.rows) for chunk in stream_rows(path, Reading(), 100)) == count
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(8000) < 1.3 * peak(2000)


def test_a_csv_is_read_without_heavy_imports(write):
    script = (
        "import sys; from pairtune.data.settings import Reading;"
        "from pairtune.splits.loading import read_splits; read_splits(sys.argv[1], Reading());"
        "print({'pandas', 'pyarrow', 'sklearn', 'torch', 'openpyxl'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write(headed(ROWS * 5))]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "set()\n"
