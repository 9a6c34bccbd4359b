"""Runs of 0.1.0 find their rows by digest. Only the path in their run.json was edited."""

import json
from pathlib import Path

import pytest

from pairtune.data.legacy import empty_schema
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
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


@pytest.mark.parametrize(
    ("content", "then", "now"),
    [
        ("claim,evidence,label\nIt is so.,We saw it.,1\n", "It is so.", "We saw it."),
        (
            "name_1,cost_1,name_2,cost_2,label\noak chair,4.0,tea pot,5,1\n",
            "name: oak chair; cost: 4.0",
            "name: oak chair; cost: 4",
        ),
    ],
)
def test_a_run_of_the_second_version_keeps_its_texts(write, content, then, now):
    path = write(content)
    old = read_splits(path, Reading(), hold_out=False, replay=empty_schema(2))
    assert old.train.text_a == [then] and old.schema.version == 2
    assert read_splits(path, Reading(), hold_out=False).train.text_a == [now]


@pytest.mark.parametrize(("released", "version"), [(True, 1), (False, 2)])
def test_a_schema_from_before_versions_gets_its_own(released, version):
    schema = Schema.model_validate({"width": 3, "released": released})
    assert (schema.version, schema.cells_as_written) == (version, True)
    assert Schema.model_validate(schema.model_dump()) == schema
