import gzip
import json

import pandas as pd
import pytest
from pair_rows import ROWS, headed, text

from pairtune.data import limits
from pairtune.data.limits import MAX_CELL_CHARS, MAX_COLUMNS, MAX_JSON_DEPTH


@pytest.mark.slow
def test_a_long_cell_is_read_and_a_huge_one_refused(read, refusal):
    long, huge = "word, " * 50_000 + "end", "x" * (MAX_CELL_CHARS + 1)
    assert read(headed([(f'"{long}"', "b", "1"), *ROWS]))[0][0] == long
    assert "line 2: the line is longer" in refusal(headed([(huge, "b", "1")]))
    lines = ("x" * 9999 + "\n") * (MAX_CELL_CHARS // 9000)
    assert "line 2: the quoted cell is longer" in refusal(headed([(f'"{lines}"', "b", "1")]))
    assert "line 1: a cell is longer" in refusal(json.dumps({"text_a": huge, "text_b": "b"}))


def test_too_many_columns(refusal):
    names = [f"c{n}" for n in range(MAX_COLUMNS + 1)]
    for source in text([names] * 3), json.dumps(dict.fromkeys(names)), pd.DataFrame([names]):
        assert f"limit is {MAX_COLUMNS:,}" in refusal(source)


@pytest.mark.parametrize("depth", [MAX_JSON_DEPTH + 1, 100_000])
def test_deep_json(refusal, depth):
    nest = "[" * depth + "]" * depth
    assert "nested more deeply" in refusal(f'{{"text_a": "a", "text_b": "b", "x": {nest}}}')
    assert "nested more deeply" in refusal("[" + nest + "]")


def test_a_file_that_expands_too_far(refusal, monkeypatch):
    monkeypatch.setattr(limits, "FREE_EXPANSION_BYTES", 2**20)
    frame = pd.DataFrame({"text_a": ["x" * 5000] * 2000, "text_b": "b"})
    for content in gzip.compress(headed(ROWS[:1] * 100_000).encode()), frame.to_parquet():
        assert "expands to more than" in refusal(content)
