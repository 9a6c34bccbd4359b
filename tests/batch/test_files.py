"""Folders and patterns in; Parquet, whole or in parts, out."""

import datetime
import decimal
import json
import shutil
from contextlib import nullcontext

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from runs import Killed
from tiny import save_random_model

import pairtune
from pairtune import PairtuneError


def same(found, expected):
    pd.testing.assert_frame_equal(found, expected, atol=1e-5, check_dtype=False)


def parts_in(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("part-*")}


@pytest.mark.parametrize("name", ["", "*.csv", "[012].*"])
def test_several_files_give_the_rows_of_one(name, classifier, rows, folder, capsys):
    (folder / "_SUCCESS").touch()
    (folder / "notes.md").write_text("On these files")
    (folder / "3.csv").write_text("text_a,text_b,query_id\n")
    found = pairtune.predict(classifier, folder / name).to_frame()
    told = capsys.readouterr().err
    assert told.count("Read ") == 1 and ("notes.md" in told) == (name == "")
    same(found, pairtune.predict(classifier, rows).to_frame())


def test_files_may_differ_in_format_and_columns(classifier, rows, folder, tmp_path):
    rows[20:40].assign(shop=7)[["shop", "text_b", "text_a"]].to_parquet(folder / "1.parquet")
    (folder / "1.csv").unlink()
    pairtune.predict(classifier, folder, tmp_path / "out.parquet")
    table = pq.read_table(tmp_path / "out.parquet")
    assert table["text_b"].to_pylist() == list(rows.text_b)
    assert table["shop"].to_pylist() == [None] * 20 + [7] * 20 + [None] * 20
    assert table["query_id"].null_count == 20


def test_columns_in_the_names_of_folders_are_kept(classifier, rows, tmp_path):
    rows.assign(year=[2023] * 25 + [2024] * 35).to_parquet(tmp_path / "in", partition_cols=["year"])
    found = pairtune.predict(classifier, tmp_path / "in").to_frame()
    assert list(found.year) == ["2023"] * 25 + ["2024"] * 35


@pytest.mark.parametrize("output", ["out.parquet", "parts"])
def test_parquets_types_and_values_are_kept(output, classifier, rows, tmp_path):
    count = len(rows)
    columns = {
        "text_a": pa.array(rows.text_a, pa.large_string()),
        "text_b": pa.array(list(rows.text_b)),
        "weight": pa.array(np.linspace(0.1, 0.9, count, dtype=np.float32)),
        "late": pa.array([None] * (count - 1) + [2**62 + 1]),
        "seen": pa.array(range(count), pa.timestamp("ns", "Europe/Oslo")),
        "price": pa.array([decimal.Decimal("1.10")] * count),
        "tags": pa.array([[], [1, 2]] * (count // 2), pa.list_(pa.int16())),
        "raw": pa.array([b"\xff"] * count),
        "kind": pa.array(["x", "y"] * (count // 2)).dictionary_encode(),
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet", row_group_size=11)
    pairtune.predict(classifier, tmp_path / "in.parquet", tmp_path / output, piece_rows=8)
    found, given = pq.read_table(tmp_path / output), pq.read_table(tmp_path / "in.parquet")
    assert found.select(list(columns)).schema.equals(given.schema)
    assert found.select(list(columns)).to_pylist() == given.to_pylist()
    assert found.schema.field("prediction").type == pa.string()


def test_a_column_with_no_type_gets_one_that_holds_all_its_values(classifier, rows, tmp_path):
    last = {"late": 3, "number": 2.5, "mixed": "007", "nested": {}}
    first = {"late": None, "number": 1, "mixed": 1, "nested": {}}
    records = [row | first for row in rows.to_dict("records")]
    records[-1] |= last
    (tmp_path / "in.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    pairtune.predict(classifier, tmp_path / "in.jsonl", tmp_path / "out", piece_rows=8)
    found = pq.read_table(tmp_path / "out").select(["late", "number", "mixed"]).to_pylist()
    assert found[0] == {"late": None, "number": 1.0, "mixed": "1"}
    assert found[-1] == {"late": 3, "number": 2.5, "mixed": "007"}


def test_a_data_frames_types_are_kept(classifier, rows, tmp_path):
    rows = rows.assign(n=pd.array([1, None] * 30, "Int8"), day=datetime.datetime(2024, 2, 29, 8))
    pairtune.predict(classifier, rows, tmp_path / "out.parquet", piece_rows=8)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet")[rows.columns], rows)


@pytest.mark.parametrize("output", ["out.parquet", "parts", "out.csv"])
def test_each_shard_keeps_its_own_index(output, classifier, rows, tmp_path):
    (tmp_path / "in").mkdir()
    rows = rows.rename_axis("rid")
    shards = [rows[:10], rows[10:20], rows.iloc[[21, 25, 26]], rows[30::3]]
    for number, shard in enumerate(shards):
        shard.to_parquet(tmp_path / f"in/{number}.parquet")
    pairtune.predict(classifier, tmp_path / "in", tmp_path / output)
    if output == "out.csv":
        found = pd.read_csv(tmp_path / output, index_col="rid")
    else:
        found = pd.read_parquet(tmp_path / output)
    same(found[rows.columns], pd.concat(shards))
    if output == "parts":
        same(
            pd.read_parquet(tmp_path / "parts/part-000001-000000.parquet")[rows.columns], shards[1]
        )


def test_an_index_with_no_name_is_not_given_to_other_rows(classifier, rows, tmp_path):
    (tmp_path / "in").mkdir()
    rows[10:20].to_parquet(tmp_path / "in/a.parquet")
    rows[:10].to_parquet(tmp_path / "in/b.parquet")
    pairtune.predict(classifier, tmp_path / "in", tmp_path / "parts")
    assert pd.read_parquet(tmp_path / "parts/part-000001-000000.parquet").index[0] == 0
    pairtune.predict(classifier, tmp_path / "in/a.parquet", tmp_path / "one.parquet")
    assert list(pd.read_parquet(tmp_path / "one.parquet").index) == list(range(10, 20))


MONEY, PRECISE = decimal.Decimal("1.10"), decimal.Decimal("1.000000000000000000001")


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        (pa.array([MONEY]), pa.array([0.1]), [1.1, 0.1]),
        (pa.array([MONEY]), pa.array([0.5], pa.float32()), [1.1, 0.5]),
        (pa.array([PRECISE]), pa.array([0.1]), [str(PRECISE), "0.1"]),
        (pa.array([7], pa.uint64()), pa.array([-1]), [7, -1]),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([1]), [2**64 - 1, 1]),
        (pa.array([2**64 - 1], pa.uint64()), pa.array([-1]), [2**64 - 1, -1]),
        (pa.array([2**62 + 1]), pa.array([0.5]), [str(2**62 + 1), "0.5"]),
        (pd.array([3], "Int8"), pa.array([0.5]), [3.0, 0.5]),
    ],
)
def test_shards_of_different_types_lose_no_value(one, other, expected, classifier, tmp_path):
    (tmp_path / "in").mkdir()
    texts = {"text_a": ["pear"], "text_b": ["plum"]}
    for number, column in enumerate([one, other]):
        table = pa.table if isinstance(column, pa.Array) else lambda x: pa.table(pd.DataFrame(x))
        pq.write_table(table(texts | {"size": column}), tmp_path / f"in/{number}.parquet")
    pairtune.predict(classifier, tmp_path / "in", tmp_path / "out")
    assert list(pd.read_parquet(tmp_path / "out")["size"]) == expected


def test_a_shard_of_no_bytes_is_damaged_unless_it_is_text(classifier, rows, folder, tmp_path):
    (folder / "3.csv").touch()
    (folder / "4.parquet").touch()
    with pytest.raises(PairtuneError, match="4.parquet is damaged"):
        pairtune.predict(classifier, folder, tmp_path / "out")
    rows.to_parquet(folder / "4.parquet")
    assert pairtune.predict(classifier, folder, tmp_path / "out")["rows"] == 120


@pytest.mark.parametrize(
    ("file", "output", "is_refused"),
    [
        ("in", "in/out.csv", True),
        ("in", "in/deeper/out.parquet", True),
        ("in/*.csv", "in/out.csv", True),
        ("in/*", "in/parts", True),
        ("*/*.csv", "other/out.csv", True),
        ("in/*.csv", "in/out.jsonl", False),
        ("in/*.csv", "in/parts", False),
        ("in", "in/_out.csv", False),
        ("in", "input.csv", False),
    ],
)
def test_the_next_run_never_reads_the_output(
    file, output, is_refused, classifier, folder, monkeypatch
):
    home = folder.parent / "[1]"
    home.mkdir()
    shutil.move(folder, home)
    monkeypatch.chdir(home)
    for _ in range(2):
        with pytest.raises(PairtuneError, match="lies within") if is_refused else nullcontext():
            assert pairtune.predict(classifier, file, output, overwrite=True)["rows"] == 60


def test_earlier_parts_within_the_folder_are_passed_over(classifier, folder, capsys):
    pairtune.predict(classifier, folder / "0.csv", folder / "scored")
    assert len(pairtune.predict(classifier, folder).to_frame()) == 60
    assert "scored/" in capsys.readouterr().err


def test_a_rank_counts_the_rows_of_other_pieces_and_files(ranker, folder, tmp_path):
    result = pairtune.predict(ranker, folder, tmp_path / "out", piece_rows=8)
    found = pd.read_parquet(tmp_path / "out")
    assert result["parts"] == 9 and not (tmp_path / "out/_scores").exists()
    for _, query in found.groupby("query_id"):
        assert sorted(query["rank"]) == list(range(1, len(query) + 1))
        assert query.sort_values("rank").prediction.is_monotonic_decreasing


@pytest.mark.parametrize("model", ["classifier", "ranker"])
def test_resuming_scores_only_what_is_missing(model, request, folder, scored, tmp_path):
    model, out = request.getfixturevalue(model), tmp_path / "out"
    expected = pairtune.predict(model, folder, piece_rows=8).to_frame()
    scored.clear()
    scored.limit = 4
    with pytest.raises(Killed):
        pairtune.predict(model, folder, out, piece_rows=8)
    before = parts_in(out)
    assert not (out / "_SUCCESS").exists()
    with pytest.raises(PairtuneError, match="--resume"):
        pairtune.predict(model, folder, out, piece_rows=8)
    moved = shutil.move(folder, tmp_path / "moved")
    for _ in range(2):
        assert pairtune.predict(model, moved, out, piece_rows=8, resume=True)["rows"] == 60
        assert sum(scored) == 60
    assert before.items() <= parts_in(out).items() and (out / "_SUCCESS").exists()
    same(pd.read_parquet(out), expected)


def test_one_file_as_output_resumes_too(classifier, folder, scored, tmp_path):
    scored.limit, out = 2, tmp_path / "out.csv"
    with pytest.raises(Killed):
        pairtune.predict(classifier, folder, out, resume=True)
    assert not out.exists()
    pairtune.predict(classifier, folder, out, resume=True)
    assert scored == [20, 20, 20] and len(pd.read_csv(out)) == 60
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out.csv"]


@pytest.mark.parametrize("change", ["model", "--precision", "--piece_rows", "2.csv", "new.csv"])
def test_a_changed_job_is_not_resumed(change, classifier, rows, folder, scored, tmp_path):
    scored.limit, out = 1, tmp_path / "out"
    with pytest.raises(Killed):
        pairtune.predict(classifier, folder, out)
    before = parts_in(out)
    settings = {"--precision": {"precision": "bf16"}, "--piece_rows": {"piece_rows": 5}}
    if change == "model":
        classifier = save_random_model(tmp_path / "other", head=True, intermediate_size=16)
    elif change.endswith(".csv"):
        rows[:5].to_csv(folder / change, index=False)
    with pytest.raises(PairtuneError, match=f"Cannot resume.*{change}"):
        pairtune.predict(classifier, folder, out, resume=True, **settings.get(change, {}))
    assert parts_in(out) == before


@pytest.fixture
def long_file(rows, tmp_path):
    """write(changes): 1,500 rows, so the last lie past those that the reader looks at first."""
    records = pd.concat([rows] * 25).to_csv(index=False).splitlines()

    def write(changes):
        lines = [changes.get(number, line) for number, line in enumerate(records, 1)]
        (tmp_path / "in.csv").write_text("\n".join(lines))
        return tmp_path / "in.csv"

    return write


def test_after_a_bad_row_is_mended_the_finished_parts_are_kept(classifier, long_file, tmp_path):
    out, settings = tmp_path / "out", {"piece_rows": 200, "resume": True}
    with pytest.raises(PairtuneError, match="in.csv, line 1450"):
        pairtune.predict(classifier, long_file({1450: "pear,plum,bus,q1"}), out, **settings)
    before = parts_in(out)
    assert len(before) >= 5
    assert pairtune.predict(classifier, long_file({}), out, **settings)["rows"] == 1500
    assert before.items() < parts_in(out).items()


def test_mending_may_not_change_a_finished_part(classifier, long_file, tmp_path):
    out, settings = tmp_path / "out", {"piece_rows": 200, "resume": True}
    with pytest.raises(PairtuneError, match="line 1450"):
        pairtune.predict(classifier, long_file({1450: "pear,plum,bus,q1"}), out, **settings)
    other = "pear,bus,q0"
    with pytest.raises(PairtuneError, match="Cannot resume.*line 202"):
        pairtune.predict(classifier, long_file({300: other}), out, **settings)


def test_overwriting_leaves_no_earlier_part_and_all_other_files(classifier, folder, tmp_path):
    out = tmp_path / "out"
    pairtune.predict(classifier, folder, out, piece_rows=8)
    (out / "_notes.txt").write_text("mine")
    pairtune.predict(classifier, folder, out, overwrite=True)
    assert len(parts_in(out)) == 3 and (out / "_notes.txt").exists()


def test_a_folder_of_other_things_is_never_written_to(classifier, folder, tmp_path):
    for out, message in [(tmp_path, "other things"), (folder / "out", "lies within")]:
        with pytest.raises(PairtuneError, match=message):
            pairtune.predict(classifier, folder, out, overwrite=True)
    with pytest.raises(PairtuneError, match="being read"):
        pairtune.predict(classifier, folder, folder / "2.csv", overwrite=True)


@pytest.mark.parametrize("output", ["parts", "out.parquet"])
def test_addresses_go_through_fsspec(output, ranker, folder, tmp_path):
    store, home = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put(str(folder), f"{home}/in", recursive=True)
    pairtune.predict(ranker, f"{home}/in/*.csv", f"{home}/{output}", resume=True)
    same(pd.read_parquet(f"{home}/{output}"), pairtune.predict(ranker, folder).to_frame())
    assert not [name for name in store.find(home) if "scores" in name or "/." in name]
    with pytest.raises(PairtuneError, match="Could not use nowhere://"):
        pairtune.predict(ranker, "nowhere://in")
