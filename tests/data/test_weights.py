"""--weight_column, as far as reading and splitting go."""

import json

import pytest

from pairtune import PairtuneError
from pairtune.data.pairs import extend
from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits


def table(header, row, count=40):
    texts = "a man walks {n} dogs,there are {n} pets here"
    rows = [row.replace("{texts}", texts).format(n=n, y=n % 2, w=n + 1) for n in range(count)]
    return "\n".join(filter(None, [header, *rows])) + "\n"


WEIGHED = table("text_a,text_b,label,w", "{texts},{y},{w}")


@pytest.fixture
def splits(write, tmp_path):
    def splits(train=WEIGHED, dev=None, weight_column="w", **flags):
        write(train, "data/train.csv")
        if dev:
            write(dev, "data/dev.csv")
        return read_splits(tmp_path / "data", Reading(weight_column=weight_column, **flags))

    return splits


@pytest.mark.parametrize("flags", [{}, {"max_rows": 9}, {"group_column": "text_a"}])
def test_each_row_keeps_its_weight(splits, flags):
    train = splits(**flags).train
    assert len(train) < 40
    assert train.weights == [int(text.split()[3]) + 1 for text in train.text_a]


@pytest.mark.parametrize("name", ["score", "label", "context", "text_c"])
def test_the_column_gets_no_other_role_here_or_in_a_later_file(splits, write, name):
    content = table(f"mine,yours,{name},outcome", "{texts},0.{w},{y}")
    found = splits(content, content, weight_column=name)
    later = read_pairs(write(content), Reading(), schema=found.schema)
    for pairs in (found.train, found.dev, later):
        assert pairs.texts(0) == ("a man walks 0 dogs", "there are 0 pets here")
        assert pairs.labels[:2] == ["0", "1"]
    assert found.train.weights[0] == 0.1 and found.dev.weights is None and not found.schema.spare


@pytest.mark.parametrize("row", ["{texts},{y},{w}", "{w},{texts},{y}", "{texts},{w},{y}"])
def test_without_a_header_a_narrower_file_lacks_the_weights(splits, write, row):
    position = row.replace("{texts}", "a,b").split(",").index("{w}") + 1
    found = splits(table("", row), table("", "{texts},{y}"), weight_column=str(position))
    assert found.train.weights[:2] == [1, 2] and found.dev.labels[:2] == ["0", "1"]
    bare = read_pairs(write(table("", "{texts}")), Reading(), schema=found.schema)
    assert bare.texts(0) == found.train.texts(0)


@pytest.mark.parametrize(
    ("cell", "why"),
    [
        ("-1", "'-1'"),
        ("heavy", "'heavy'"),
        ("inf", "'inf'"),
        ("", "no weight"),
        ("NaN", "no weight"),
    ],
)
def test_a_bad_cell_is_named(splits, cell, why):
    with pytest.raises(PairtuneError, match=rf"train\.csv, line 42: .*{why}"):
        splits(WEIGHED + f"one more text,and its partner,1,{cell}\n")


def test_what_leaves_nothing_to_weigh_is_refused(splits, write):
    with pytest.raises(PairtuneError, match="no column 'heft', which --weight_column"):
        splits(weight_column="heft")
    with pytest.raises(PairtuneError, match="Every weight in .* is 0"):
        splits(table("text_a,text_b,label,w", "{texts},{y},0"))
    with pytest.raises(PairtuneError, match="are the same column"):
        splits(label_column="w")
    write(table("text_a,text_b,label", "{texts},{y}"), "data/more.csv")
    with pytest.raises(PairtuneError, match=r"more\.csv has no column 'w'"):
        splits(train_file="train.csv,more.csv")


def test_dev_need_have_no_weights(splits):
    rows = "one text,and another,1,,dev\na third,and a fourth,0,0,dev\n"
    found = splits(table("text_a,text_b,label,w,split", "{texts},{y},{w},train") + rows)
    assert found.dev.labels == ["1", "0"]
    assert len(splits(dev=table("text_a,text_b,label,w", "{texts},{y},none")).dev.labelled()) == 40


def test_a_row_of_weight_0_brings_in_no_class_and_is_not_held_out(splits):
    found = splits(WEIGHED + "".join(f"junk number {n},more junk,spam,0\n" for n in range(40)))
    assert {*found.train.labels} == {"0", "1", None} and {*found.dev.labels} == {"0", "1"}
    assert any("weight 0 in 40 of 80 rows" in each.why for each in found.unused)


def test_rows_of_another_file_are_brought_to_the_same_mean(splits, write):
    weighed = splits(dev=WEIGHED).train.first(3)
    plain = read_pairs(write(WEIGHED), Reading()).first(2)
    assert extend(weighed, plain).weights == [1, 2, 3, 2, 2]
    assert extend(plain, weighed).weights == [1, 1, 0.5, 1, 1.5]


def test_other_shapes_of_table(write):
    triples = table("anchor,positive,negative,w", "{texts},the sky is blue {n},{w}")
    words = {"tokens": ["red", "bus"], "ner_tags": ["O", "B-vehicle"]}
    tagged = "\n".join(json.dumps(words | {"w": n + 1}) for n in range(9))
    soft = table("text_a,text_b,cat,dog,w", "{texts},0.25,0.75,{w}")
    for path, first in [
        (write(triples, "triples.csv"), [1, 1, 2]),
        (write(tagged, "tagged.jsonl"), [1, 2, 3]),
        (write(soft, "soft.csv"), [1, 2, 3]),
    ]:
        assert read_pairs(path, Reading(weight_column="w")).weights[:3] == first
