import json

import pandas as pd
import pytest
from pair_rows import NAMES, ROWS, headed, labelled, text

from pairtune.data.read import read_pairs, source_rows, stream_rows
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits

GOODS = [("desk lamp", "12", "table lamp", "", "1"), ("tea pot", "8", "oak chair", "40", "0")]
JOINED = [
    ("name: desk lamp; price: 12", "name: table lamp", "1"),
    ("name: tea pot; price: 8", "name: oak chair; price: 40", "0"),
]


def lines(records):
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    "sides", ["left_{} right_{}", "ltable_{} rtable_{}", "{}_1 {}_2", "{}_left {}_right"]
)
def test_several_columns_a_side(read, sides):
    names = [side.format(field) for side in sides.split() for field in ("name", "price")]
    assert read(headed(GOODS, names=[*names, "label"])) == JOINED


def test_flags_join_columns_unless_one_has_that_name(read):
    content = headed(GOODS, "\t", names=("name", "price", "x", "name,price", "label"))
    assert read(content, text_a_column="1, price", text_b_column="x")[0][0] == JOINED[0][0]
    assert read(content, text_a_column="name,price", text_b_column="x")[1][0] == "40"


@pytest.fixture
def tables(write):
    write("id,name,price\n0,tea pot,8\n1,desk lamp,12\n", "tableA.csv")
    write("id,name,price\n0,table lamp,\n1,oak chair,40\n", "tableB.csv")
    return write("_id,rtable_id,ltable_id,label\n5,0,1,1\n6,1,0,0\n", "train.csv")


def test_ids_are_looked_up_in_the_tables_beside_them(read, refusal, write, tables):
    assert read(tables) == JOINED
    far = write("a,b,label\n1,0,1\n", "far/pairs.csv")
    flags = {"table_a": tables.with_name("tableA.csv"), "table_b": tables.with_name("tableB.csv")}
    assert read(far, **flags) == JOINED[:1]
    assert "--table_a" in refusal(write(tables.read_text(), "far/pairs.csv"))
    assert "line 2: " in (message := refusal("ltable_id,rtable_id,label\n1,7,1\n"))
    assert "tableB.csv has no row with the id '7'" in message


def test_the_chosen_columns_of_a_table_are_remembered(tables):
    flags = Reading(text_a_column="name", text_b_column="name")
    found = read_splits(tables.parent, flags, hold_out=False)
    assert {each.name for each in found.unused} == {"_id", "price"}
    again = read_pairs(tables, Reading(), schema=found.train.schema)
    assert again.text_b == found.train.text_b == ["table lamp", "oak chair"]


def test_one_side_alone_is_an_id_and_each_split_has_its_table(write, tmp_path):
    for split in ("train", "test"):
        write(f"Body ID,articleBody\n4,A story for {split}.\n", f"{split}_bodies.csv")
        write("Headline,Body ID,Stance\nFerry is late,4,agree\n", f"{split}_stances.csv")
    found = read_splits(tmp_path, Reading(), hold_out=False)
    assert found.train.texts(0) == ("Ferry is late", "A story for train.")
    assert (found.test.text_b, found.test.labels) == (["A story for test."], ["agree"])


def test_both_ids_point_into_one_table(read, write):
    write("id,text\nq1,Is it open?\nq2,Is it shut?\n", "questions.csv")
    assert read("id1,id2,label\nq2,q1,0\n") == [("Is it shut?", "Is it open?", "0")]


def test_triples_as_columns_or_lists(read, write):
    wanted = [("Why?", "For fun.", "1"), ("Why?", "At six.", "0"), ("Why?", "By bus.", "0")]
    record = {"query": "Why?", "pos": ["For fun."], "neg": ["At six.", "By bus."]}
    columns = "anchor,positive,negative_1,negative_2,negative_3\nWhy?,For fun.,At six.,By bus.,\n"
    frame = pd.DataFrame([record])
    assert read(lines([record] * 2)) == wanted * 2
    assert read(columns) == read(frame) == read(frame.to_csv(index=False)) == wanted
    assert read_pairs(frame, Reading()).implied.by_query
    assert read(columns, text_b_column="positive", label_column="none") == [
        ("Why?", "For fun.", None)
    ]


def test_nested_fields(read, write):
    records = [{"texts": [a, b], "labels": {"real": 2.5, "binary": int(y)}} for a, b, y in ROWS]
    assert read(lines(records), label_column="labels.binary") == ROWS
    records = [{"data": {"hypothesis": b, "premise": a}, "label": y} for a, b, y in ROWS]
    assert read(lines(records)) == ROWS
    assert next(stream_rows(write(lines(records)), Reading())).columns == ["data", "label"]


def test_both_texts_in_one_cell(read, refusal, write, capsys):
    content = text([("text", "label"), *((f"{a} [SEP] {b}", y) for a, b, y in ROWS)])
    assert read(content)[0][1] is None and "--pair_separator" in capsys.readouterr().err
    assert read(content, pair_separator="[SEP]") == ROWS
    known = read_pairs(write(content), Reading(pair_separator="[SEP]")).schema
    for other in (content, headed()):
        assert read_pairs(write(other), Reading(), schema=known).texts(0) == ROWS[0][:2]
    assert "line 6" in refusal(content + "Only one.,1\n", pair_separator="[SEP]")
    frame = pd.DataFrame({"text": ["One.\r\nTwo."], "label": [1]})
    assert read(frame, pair_separator="newline") == [("One.", "Two.", "1")]


@pytest.mark.parametrize("form", ["file", "frame", "shards"])
def test_held_out_pairs_find_their_rows_again(write, tmp_path, form):
    rows = [[f"n{n}", *row] for n, row in enumerate(labelled("01" * 50))]
    names = ["key", *NAMES]
    if form == "shards":
        write(headed(rows[:50], names=names), "train-0-of-2.csv")
        write(headed([row[::-1] for row in rows[50:]], names=names[::-1]), "train-1-of-2.csv")
    else:
        write(headed(rows, names=names), "train.csv")
    source = pd.DataFrame(rows, columns=names) if form == "frame" else tmp_path
    dev = read_splits(source, Reading()).dev
    dev = dev.take([*range(len(dev))][::-1] + [0])
    (chunk,) = source_rows(dev)
    by_text = {row[1]: row for row in rows}
    assert chunk.columns == names and chunk.rows == [by_text[a] for a in dev.text_a]


def test_a_changed_file_gives_no_row_of_another_pair(write, capsys):
    pairs = read_pairs(write(headed()), Reading())
    write(headed(ROWS[::-1]))
    assert next(source_rows(pairs)).rows == [list(row) for row in ROWS]
    assert "has changed" in capsys.readouterr().err


def test_a_title_joins_its_text(read):
    rows = [("Ferry times", ROWS[0][0], "Boat hours", ROWS[0][1], "1")]
    ((first, *_),) = read(headed(rows, names=("title_1", "text_1", "title_2", "text_2", "label")))
    assert first == f"title: Ferry times; text: {ROWS[0][0]}"
