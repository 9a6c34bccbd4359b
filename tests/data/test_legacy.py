"""Runs of 0.1.0 find their rows by digest. Only the path in their run.json was edited."""

import json
from pathlib import Path

import pytest

from pairtune.data.legacy import empty_schema
from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.tasks import kind_of
from pairtune.utils.settings import narrow

KEPT = Path(__file__).parent.parent / "format_1"


@pytest.mark.parametrize("run", ["held_out", "held_out_ranking"])
def test_a_released_run_finds_the_rows_that_it_held_out(run):
    record = json.loads((KEPT / run / "run.json").read_text(encoding="utf-8"))
    options, kind = narrow(Reading, record["config"]), kind_of(record["task"])
    splits = read_splits(KEPT / record["data_dir"], options, kind=kind, replay=empty_schema(1))
    then = {name: split["digest"] for name, split in record["data"].items()}
    assert {name: pairs.digest for name, pairs in splits.items()} == then
