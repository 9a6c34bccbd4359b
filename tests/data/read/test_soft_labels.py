"""Columns of class probabilities."""

import json

import pandas as pd
import pytest

from pairtune import PairtuneError
from pairtune.data.columns import Request
from pairtune.data.labels import ONE_CLASS, LabelKind
from pairtune.data.ledger import Ledger
from pairtune.data.read import Reader, read_pairs, stream_rows
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import choose_task

SHARES = ["0.7,0.2,0.1", "0.1,0.6,0.3", "0.33,0.33,0.33", "0,1,0"] * 2


def table(header, cells=SHARES, texts="text_a,text_b"):
    rows = [f"a man walks {n} dogs,there are {n} pets here,{each}" for n, each in enumerate(cells)]
    return "\n".join([f"{texts},{header}", *rows, ""])


@pytest.mark.parametrize(
    "header",
    [
        "probability_{},probability_{},probability_{}",
        "prob_{},prob_{},prob_{}",
        "p_{},p_{},p_{}",
        "P({}),P({}),P({})",
        "{} prob,{} prob,{} prob",
        "{},{},{}",
    ],
)
@pytest.mark.parametrize(
    "classes", ["entailment neutral contradiction", "positive negative comment"]
)
@pytest.mark.parametrize("texts", ["text_a,text_b", "mine,yours"])
def test_conventions(write, header, classes, texts):
    names = classes.split()
    pairs = read_pairs(write(table(header.format(*names), texts=texts)), Reading())
    assert pairs.texts(0) == ("a man walks 0 dogs", "there are 0 pets here")
    assert pairs.labels[:4] == [names[0], names[1], names[0], names[1]]
    assert pairs.soft_labels[0] == pytest.approx(dict(zip(names, [0.7, 0.2, 0.1], strict=True)))
    assert sum(pairs.soft_labels[2].values()) == pytest.approx(1)


def test_predictions_with_numbered_classes_are_no_fields_of_the_texts(write):
    cells = [f"1,{each}" for each in SHARES]
    header = "prediction,probability_-1,probability_1,probability_2"
    pairs = read_pairs(write(table(header, cells, "name_1,name_2")), Reading())
    assert pairs.text_a[0] == "a man walks 0 dogs" and pairs.labels[:2] == ["-1", "1"]


def test_other_forms_read_alike(write):
    clean = table("p_x,p_y,p_z")
    frame = pd.read_csv(write(clean))
    nested = [
        {"text_a": a, "text_b": b, "probs": dict(zip("xyz", rest, strict=True))}
        for a, b, *rest in frame.to_numpy().tolist()
    ]
    forms = [
        frame,
        write(clean.replace(",", ";").replace(".", ","), "european.csv"),
        write(table("p_x,p_y,p_z", ["70%,20%,10%", "10%,60%,30%", *SHARES[2:]]), "percent.csv"),
        write(clean.replace("0,1,0", ",1,"), "gaps.csv"),
        write("\n".join(map(json.dumps, nested)), "nested.jsonl"),
    ]
    expected = read_pairs(write(clean), Reading()).soft_labels
    for form in forms:
        assert read_pairs(form, Reading()).soft_labels == list(map(pytest.approx, expected))


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        ("0.5,0.2,0.1", "sum to 0.8, not 1"),
        ("1.2,-0.2,0", "'-0.2', which is no probability"),
        ("0.5,half,0", "'half', which is no probability"),
        ("0,0,0", "sum to 0, not 1"),
    ],
)
@pytest.mark.parametrize("header", ["prob_x,prob_y,prob_z", "cat,dog,bird"])
def test_a_bad_row_is_named(refusal, header, bad, why):
    message = refusal(table(header, [*SHARES[:3], bad, *SHARES]))
    assert "pairs.csv, line 5" in message and why in message


def test_named_or_flagged_columns_that_never_sum_to_one_are_refused(refusal):
    assert "line 2: the class" in refusal(table("prob_x,prob_y", ["70,30", "20,80"] * 4))
    assert "sum to 0.9" in refusal(table("x,y", ["0.7,0.2"] * 8), label_column="x,y")


def test_an_empty_row_has_no_label(read):
    assert read(table("p_x,p_y,p_z", [*SHARES, ",,"]))[-1][2] is None


@pytest.mark.parametrize(
    ("header", "cells", "first"),
    [
        ("food,travel,sport", ["1,0,0", "0,1,0", "0,0,1"], '["food"]'),
        ("similarity,distance", ["0.8,0.2", "0.3,0.7"], "0.8"),
        ("label,probability_no,probability_yes", ["no,0.2,0.8", "yes,0.3,0.7"], "no"),
        ("answer,probability_no,probability_yes", ["no,0.2,0.8", "yes,0.3,0.7"], "no"),
        ("label,cat,dog", ["1,0.2,0.8", "0,0.3,0.7"], "1"),
        ("p_value,p_adjusted", ["0.01,0.03", "0.2,0.4"], None),
    ],
)
def test_what_is_no_soft_label(write, header, cells, first):
    pairs = read_pairs(write(table(header, cells * 4)), Reading())
    assert pairs.soft_labels is None and pairs.labels[0] == first


@pytest.mark.parametrize(
    ("header", "cells", "flags"),
    [
        ("duplicate,different", ["0.8,0.2", "0.3,0.7"], ["duplicate,different", "duplicate"]),
        ("p_x,p_y,entropy", ["0.8,0.2,1.5", "0.3,0.7,2.5"], ["p_x,p_y", "entropy"]),
        ("p_x,p_y,prob_u,prob_v", ["0.8,0.2,0.4,0.6"] * 2, ["p_x,p_y", "prob_u,prob_v"]),
    ],
)
def test_two_readings_are_refused_with_the_flags_for_each(read, refusal, header, cells, flags):
    content = table(header, cells * 4)
    message = refusal(content)
    for flag in flags:
        assert f"--label_column {flag}" in message
        assert read(content, label_column=flag)[0][2]


def test_one_hot_columns_are_classes_when_the_task_says_so(write):
    path = write(table("cat,dog,bird", ["1,0,0", "0,1,0"] * 4))
    assert Reader(path, Request(Reading(), ONE_CLASS), Ledger()).read().labels[:2] == ["cat", "dog"]


def test_another_task_is_refused(write):
    request = Request(Reading(label_column="p_x,p_y,p_z"), LabelKind(scale=True))
    with pytest.raises(PairtuneError, match="--task classification"):
        Reader(write(table("p_x,p_y,p_z")), request, Ledger())


@pytest.mark.parametrize("flags", [{}, {"label_column": "p_x,p_y,p_z"}])
def test_other_splits_may_have_plain_labels_or_none(write, tmp_path, flags):
    write(table("p_x,p_y,p_z"), "train.csv")
    write(table("label,p_x,p_y,p_z", ["z,1,0,0", "X,0,1,0"]), "dev.csv")
    write(table("note", ["one", "two"]), "test.csv")
    splits = read_splits(tmp_path, Reading(**flags))
    task = choose_task("auto", splits)
    assert task.labels == ("x", "y", "z")  # z is never the likeliest.
    assert task.targets(splits.dev).tolist() == [2, 0] and splits.test.labels == [None, None]
    assert task.training_targets(splits.train)[1] == pytest.approx([0.1, 0.6, 0.3])


def test_a_correction_replaces_the_probabilities(write, tmp_path):
    write(table("p_x,p_y,p_z"), "data/train.csv")
    mended = write(table("label", ["x", "x"]), "mended.csv")
    splits = read_splits(tmp_path / "data", Reading(corrections=str(mended)), hold_out=False)
    targets = choose_task("auto", splits).training_targets(splits.train)
    assert targets[:2].tolist() == [[1, 0, 0]] * 2 and targets[4, 0] == pytest.approx(0.7)


def test_bad_probabilities_do_not_stop_a_prediction(write):
    schema = read_pairs(write(table("p_x,p_y,p_z")), Reading()).schema
    (chunk,) = stream_rows(write(table("p_x,p_y,p_z", ["9,9,9"] * 2)), Reading(), schema=schema)
    assert len(chunk.rows) == 2


def test_the_digest_shows_a_change_of_probabilities(write):
    one, other = (table("p_x,p_y", [cells, "0.1,0.9"]) for cells in ("0.8,0.2", "0.7,0.3"))
    assert read_pairs(write(one), Reading()).digest != read_pairs(write(other), Reading()).digest
