"""Runs of earlier releases stored no rows. They find them by rules that today's cannot change."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from pairtune import compat
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.runs.record import parse_record, read_record
from pairtune.runs.stored_data import read_as_run
from pairtune.splits.loading import read_splits
from pairtune.splits.splitter import Splitter

TESTS = Path(__file__).parent.parent


def digests(splits):
    return {name: pairs.digest for name, pairs in splits.items()}


@pytest.mark.parametrize(
    ("run", "data"),
    [
        ("format_1/held_out", "one_file.csv"),
        ("format_1/held_out_ranking", "one_file.csv"),
        ("format_1_later/few", "few.csv"),
        ("format_1_later/mined", "matches.csv"),
        ("format_2/fields", "fields.csv"),
        ("format_2/cut_mined", "matches.csv"),
        ("format_2/cut_reranker", "search"),
        ("format_2/cut_corpus", "questions.csv"),
    ],
)
def test_a_released_run_finds_its_rows_without_todays_rules(run, data, monkeypatch):
    for rule in ("assign", "add_negatives"):
        monkeypatch.delattr(Splitter, rule)
    record, home = read_record(TESTS / run), (TESTS / run).parent
    moved = Reading(corpus=str(home / "passages.csv") if "corpus" in run else None)
    found = read_as_run(home / data, moved, record, None)
    assert digests(found) == {name: split.digest for name, split in record.data.items()}


@pytest.mark.parametrize(
    ("rules", "size", "count", "expected"),
    [
        (2, 40, 2, ["39959746", "7311c021", "72f62b3f"]),
        (2, 300, 1, ["45ed778d", "dfe0f5c6", "dca4ee7d"]),
        (3, 40, 2, ["e05eaa4c", "d48b502a", "19a00dd3"]),
        (3, 300, 1, ["f39934e0", "dfe0f5c6", "dca4ee7d"]),
    ],
)
def test_an_old_miner_gives_the_rows_that_its_release_gave(rules, size, count, expected):
    """The digests are the releases' own. These texts tie often, which is the hard part."""
    firsts = [f"item number {at} red" for at in range(size)]
    seconds = [f"ITEM no {at} {'red' if at % 2 else 'blue'}" for at in range(size)]
    every = replace(Pairs.of(firsts, seconds), labels=["1"] * size)
    dev, test = size * 8 // 10, size * 9 // 10
    splits = Splits(*map(every.take, (range(dev), range(dev, test), range(test, size))))
    mined = compat.splitter_of(rules).add_negatives(splits, Reading(mine_negatives=count), count)
    assert [digest[:8] for digest in digests(mined).values()] == expected


def old_schema(**stored):
    return Schema.model_validate(compat.migrate_spec({"reading": stored})["reading"])


def test_a_model_of_format_1_keeps_its_spelling_of_numbers(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text("name_1,cost_1,name_2,cost_2,label\noak chair,4.0,tea pot,5,1\n")
    old = read_splits(path, Reading(), hold_out=False, replay=old_schema(released=False))
    assert old.train.text_a == ["name: oak chair; cost: 4.0"]
    assert read_splits(path, Reading(), hold_out=False).train.text_a == ["name: oak chair; cost: 4"]


def test_a_run_of_format_1_takes_the_order_of_its_texts_from_its_model(tmp_path):
    """Today's reader would put the evidence first."""
    run = TESTS / "format_1_later" / "cut"
    config = json.loads((run / "best/config.json").read_bytes())
    for role, name in {"text_a": "claim", "text_b": "evidence"}.items():
        config["pairtune"]["reading"][role]["columns"][0]["name"] = name
    (tmp_path / "best").mkdir()
    (tmp_path / "best/config.json").write_text(json.dumps(config))
    schema = parse_record(json.loads((run / "run.json").read_bytes()), tmp_path).data_schema
    path = tmp_path / "rows.csv"
    path.write_text("claim,evidence,label\nIt is so.,We saw it.,1\n")
    assert read_splits(path, Reading(), hold_out=False, replay=schema).train.text_a == ["It is so."]


@pytest.mark.parametrize(
    ("stored", "as_written", "by_names"),
    [
        ({"released": True}, True, True),
        ({"released": False}, True, False),
        ({"version": 3, "cells_as_written": False}, False, False),
    ],
)
def test_the_number_of_a_schemas_rules_becomes_plain_facts(stored, as_written, by_names):
    schema = old_schema(**stored)
    assert (schema.cells_as_written, schema.by_names_alone) == (as_written, by_names)
    assert schema.keeps_apostrophes
    assert old_schema(**schema.model_dump()) == schema


def test_todays_schema_needs_no_migration():
    assert old_schema(**Schema(width=3).model_dump()) == Schema(width=3)


def test_a_first_shard_under_its_old_path_stands_for_all(tmp_path):
    shards = ("train-00000-of-00002.csv", "train-00001-of-00002.csv")
    for name in (*shards, "test.csv", "train_new.csv"):
        (tmp_path / name).touch()
    stored = {"train": (f"old/home/{shards[0]}",), "dev": (), "test": ("old/home/test.csv",)}
    found = compat.with_names_in_folder(Schema(files=stored), tmp_path, Reading())
    assert found.files == {"train": shards, "dev": (), "test": ("test.csv",)}
