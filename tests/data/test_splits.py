from collections import Counter

import pandas as pd
import pytest
from pair_rows import NAMES, ROWS, headed, labelled, text

from pairtune.data.read.settings import Reading
from pairtune.data.splits import read_splits
from pairtune.tasks import kind_of
from pairtune.utils.errors import PairtuneError

MANY = labelled(["a"] * 140 + ["b"] * 50 + ["c"] * 10)


@pytest.fixture
def splits(write, tmp_path):
    """Write files, given as {name: content}, and read their folder."""

    def splits(files, task="auto", hold_out=True, only=None, **settings):
        for name, content in files.items():
            write(content, name)
        return read_splits(
            tmp_path, Reading(**settings), kind=kind_of(task), hold_out=hold_out, only=only
        )

    return splits


def rows(pairs):
    return list(zip(pairs.text_a, pairs.text_b, pairs.labels, strict=True))


def sizes(splits):
    return {name: len(pairs) for name, pairs in splits.items()}


@pytest.mark.parametrize(
    "names",
    [
        "train.csv dev.csv test.csv",
        "Train.CSV VAL.csv Test.tsv",
        "training.txt validation.csv.gz testing.jsonl",
        "SICK_train.txt snli_1.0_valid.txt sts-test.csv",
        "train/part.csv validation/part.csv test/part.csv",
        "train.tsv dev_matched.tsv test.tsv dev_mismatched.tsv msr_train.txt train.py ._test.csv",
        "train.csv dev.csv test.csv train_demo.csv ~$train.xlsx test_predictions.csv",
    ],
)
def test_file_names(splits, names):
    files = {name: headed(ROWS * count) for count, name in enumerate(names.split(), 1)}
    assert sizes(splits(files)) == {"train": 4, "dev": 8, "test": 12}


@pytest.mark.parametrize(
    ("names", "words"),
    [
        ("train.csv train.jsonl", "train.csv, train.jsonl"),
        ("train.csv dev.csv val.csv", "dev.csv, val.csv"),
        ("dev.csv test.csv", "no train split"),
        ("one.csv two.csv", "one.csv, two.csv"),
        ("notes.md", "no data file"),
        ("train-00000-of-00002.csv", "1 of the 2 parts"),
    ],
)
def test_folders_that_are_refused(splits, names, words):
    with pytest.raises(PairtuneError, match=words):
        splits(dict.fromkeys(names.split(), headed()))


def test_shards_are_joined_in_order(splits):
    files = {f"train-0000{n}-of-00002.csv": headed(ROWS[2 * n : 2 * n + 2]) for n in range(2)}
    assert rows(splits(files, hold_out=False).train) == ROWS
    assert rows(splits(files, hold_out=False, max_rows=3).train) == ROWS[:3]


def test_demo_files(splits):
    with pytest.raises(PairtuneError, match="train_demo.csv"):
        splits({"train.csv": headed(MANY), "dev.csv": headed(MANY)}, demo=True)
    found = splits({"train_demo.csv": headed(), "dev_demo.csv": headed(ROWS[:2])}, demo=True)
    assert sizes(found) == {"train": 4, "dev": 2}


def test_one_file_is_cut_by_class_and_always_alike(write):
    path = write(headed(MANY))
    found = read_splits(path, Reading())
    assert Counter(found.dev.labels) == Counter(found.test.labels) == {"a": 14, "b": 5, "c": 1}
    assert sorted(row for _, pairs in found.items() for row in rows(pairs)) == sorted(MANY)
    again = read_splits(path, Reading(), only=["test"])
    assert sizes(again) == {"test": 20} and rows(again.test) == rows(found.test)
    assert sizes(read_splits(path, Reading(), hold_out=False)) == {"train": 200}


def test_max_rows_moves_no_row_between_splits(write):
    path = write(headed(MANY))
    whole, few = read_splits(path, Reading()), read_splits(path, Reading(max_rows=7))
    for name, pairs in whole.items():
        assert rows(getattr(few, name)) == rows(pairs)[:7]


def test_max_rows_leaves_the_rest_unread(splits):
    broken = headed() + "one, two,three,1\n"
    assert sizes(splits({"train.csv": broken, "dev.csv": broken}, max_rows=3))["dev"] == 3


def test_a_missing_or_unlabelled_dev_is_cut_from_train(splits):
    assert sizes(splits({"train.csv": headed(MANY)})) == {"train": 180, "dev": 20}
    found = splits({"dev.csv": headed(labelled(["-1"] * 3))})
    assert sizes(found) == {"train": 180, "dev": 20}
    assert any("dev.csv has no labels" in line for line in found.notes)


def test_train_keeps_rare_classes_and_unlabelled_rows(splits):
    found = splits({"train.csv": headed(labelled(["a"] * 20 + ["rare", "", ""]))})
    assert found.dev.labels == ["a", "a"] and found.train.labels[-3:] == ["rare", None, None]


def test_scores_are_cut_at_random(splits):
    found = splits({"all.csv": headed(labelled([str(n / 8) for n in range(100)]))})
    assert sizes(found) == {"train": 80, "dev": 10, "test": 10}


@pytest.mark.parametrize("labels", [("1", "0"), ("yes", "no")])
def test_queries_stay_whole_and_every_split_has_an_answer(splits, labels):
    made = [
        (f"Query {q}?", f"Passage {q} {p}.", labels[p > 0 or q % 10 > 0])
        for p in range(4)
        for q in range(50)
    ]
    found = splits({"all.csv": headed(made)}, task="ranking")
    assert sum(len(set(pairs.text_a)) for _, pairs in found.items()) == 50
    assert all(labels[0] in pairs.labels for _, pairs in found.items())


@pytest.mark.parametrize(
    ("content", "words"),
    [(headed(ROWS[:2]), "too few"), (headed(labelled([""] * 30)), "no labels")],
)
def test_a_train_file_that_cannot_be_cut(splits, content, words):
    with pytest.raises(PairtuneError, match=words):
        splits({"train.csv": content})


@pytest.mark.parametrize("names", [NAMES, ("Frage", "Antwort", "Urteil")])
def test_splits_are_matched_by_name_not_by_order(splits, names):
    turned = headed([row[::-1] for row in ROWS], ";", names=names[::-1])
    found = splits({"train.csv": headed(names=names), "dev.csv": turned, "test.csv": text(ROWS)})
    assert rows(found.dev) == rows(found.test) == ROWS


def test_a_test_split_without_the_label_column(splits):
    train = text([(y, a, b, "A third text.") for a, b, y in ROWS])
    test = text([(a, b, "A third text.") for a, b, _ in ROWS])
    flags = {"label_column": "1", "text_a_column": "2", "text_b_column": "3"}
    found = splits({"train.csv": train, "dev.csv": train, "test.csv": test}, **flags)
    assert rows(found.test) == [(a, b, None) for a, b, _ in ROWS]


def test_a_split_that_lacks_a_text_is_refused(splits):
    with pytest.raises(PairtuneError, match="dev.csv has no column for text_b"):
        splits({"train.csv": headed(), "dev.csv": "text,label\nIs it open?,1\n"})


def test_labels_are_read_alike_in_all_splits(splits):
    def labels(train, dev, test):
        cells = {"train.csv": train, "dev.csv": dev, "test.csv": test}
        found = splits({name: headed(labelled(each.split())) for name, each in cells.items()})
        return found.dev.labels, found.test.labels

    assert labels("Yes No Yes No", "yes NO", "-1") == (["Yes", "No"], [None])
    assert labels("0 1 2 " * 9, "0 1.0 -1", "NA") == (["0", "1", None], [None])


def test_regression_prefers_the_column_of_scores(splits):
    names = ("sentence_A", "sentence_B", "relatedness_score", "entailment_judgment")
    files = {"train.txt": headed([("One text.", "Another.", "4.5", "NEUTRAL")], names=names)}
    assert splits(files, hold_out=False).train.labels == ["NEUTRAL"]
    assert splits(files, hold_out=False, task="regression").train.labels == ["4.5"]


def test_a_dict_of_frames_paths_and_pairs(write):
    frame = pd.DataFrame(ROWS, columns=NAMES)
    found = read_splits({"train": frame, "validation": write(headed()), "test": None}, Reading())
    assert rows(found.train) == rows(found.dev) == ROWS and found.test is None
    assert found.train.where(1) == "the train DataFrame, row 2"
    assert read_splits({"train": found.train, "dev": frame}, Reading()).train is found.train
    with pytest.raises(PairtuneError, match="make a DataFrame"):
        read_splits(frame.to_dict("list"), Reading())
