import random

import pandas as pd
import pytest
from pair_rows import NAMES, ROWS, headed, labelled, text

from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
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
        "train.csv eval.csv test_eval.csv",
        "train.csv dev.csv test.csv eval.csv",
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
    assert all({*pairs.labels} == {*"abc"} for _, pairs in found.items())
    assert 12 <= len(found.dev) <= 28 and 12 <= len(found.test) <= 28
    assert sorted(row for _, pairs in found.items() for row in rows(pairs)) == sorted(MANY)
    again = read_splits(path, Reading(), only=["test"])
    assert list(sizes(again)) == ["test"] and rows(again.test) == rows(found.test)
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
    alone = sizes(splits({"train.csv": headed(MANY)}))
    assert list(alone) == ["train", "dev"] and sum(alone.values()) == 200
    found = splits({"dev.csv": headed(labelled(["-1"] * 3))})
    assert sizes(found) == alone
    assert any("dev.csv has no labels" in line for line in found.notes)


def test_train_keeps_rare_classes_and_unlabelled_rows(splits):
    found = splits({"train.csv": headed(labelled(["a"] * 20 + ["rare", "", ""]))})
    assert {*found.dev.labels} == {"a"} and found.train.labels[-3:] == ["rare", None, None]


def test_scores_are_cut_at_random(splits):
    found = splits({"all.csv": headed(labelled([str(n / 8) for n in range(5000)]))})
    assert sizes(found) == pytest.approx({"train": 4000, "dev": 500, "test": 500}, abs=70)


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


@pytest.mark.parametrize(
    ("task", "settings"), [("auto", {}), ("ranking", {}), ("auto", {"group_column": "text_a"})]
)
def test_no_row_changes_split_when_the_file_grows_or_is_shuffled(splits, task, settings):
    made = [(f"Query {n // 4}?", f"Passage {n}.", str(n % 2)) for n in range(1100)]
    before = splits({"all.csv": headed(made[:1000])}, task, **settings)
    random.Random(0).shuffle(made)
    after = splits({"all.csv": headed(made)}, task, **settings)
    for name, pairs in before.items():
        assert {*rows(pairs)} < {*rows(getattr(after, name))}


@pytest.mark.parametrize("size", range(6, 40, 3))
def test_a_small_file_has_every_class_in_train_and_rows_in_every_split(splits, size):
    found = splits({"all.csv": headed(labelled([*"ab" * size][:size] + ["rare"]))})
    assert {*found.train.labels} == {"a", "b", "rare"} and len(sizes(found)) == 3
    assert len(found.dev) and len(found.test) and len(found.train) >= size / 2


@pytest.mark.parametrize("flag", ["group_column", "query_column"])
def test_a_group_stays_in_one_split_for_any_task(splits, flag):
    made = [(*row, f"shop{n % 30}") for n, row in enumerate(MANY)]
    found = splits({"all.csv": headed(made, names=(*NAMES, "shop"))}, **{flag: "shop"})
    assert sum(len({*pairs.group_ids}) for _, pairs in found.items()) == 30


def test_a_text_that_repeats_like_a_key_is_pointed_out(splits):
    files = {"all.csv": headed([(a, f"Article {n % 20}.", y) for n, (a, _, y) in enumerate(MANY)])}
    assert "--group_column text_b" in splits(files).notes[-1]
    found = splits(files, group_column="text_b")
    assert sum(len({*pairs.text_b}) for _, pairs in found.items()) == 20


def test_a_split_column(splits):
    def files(cells, name="split"):
        made = [(*row, cell) for row, cell in zip(MANY, cells, strict=False)]
        return {"all.csv": headed(made, names=(*NAMES, name))}

    cells = ["Train"] * 150 + ["validation"] * 20 + ["TEST"] * 30
    assert sizes(splits(files(cells))) == {"train": 150, "dev": 20, "test": 30}
    assert sizes(splits(files(cells), max_rows=25)) == {"train": 25, "dev": 20, "test": 25}
    assert sizes(splits(files(cells, "part"), split_column="part"))["test"] == 30
    assert sizes(splits(files(cells), split_column="none", hold_out=False)) == {"train": 200}
    found = splits(files(["train"] * 150 + ["test"] * 50))
    assert len(found.train) + len(found.dev) == 150 and rows(found.test) == MANY[150:]
    with pytest.raises(PairtuneError, match="line 3: the split 'trian'"):
        splits(files(["train", "trian", "test"]))


def test_flags_name_the_files_and_unused_ones_are_named(splits, tmp_path):
    names = ("train.csv", "dev.csv", "hard.csv", "extra.csv")
    files = {name: headed(ROWS * count) for count, name in enumerate(names, 1)}
    found = splits(files, dev_file="hard.csv")
    assert sizes(found) == {"train": 4, "dev": 12}
    assert [each.name for each in found.unused] == ["dev.csv", "extra.csv"]
    flags = {
        f"{split}_file": tmp_path / name
        for split, name in zip(("test", "dev", "train"), names, strict=False)
    }
    assert sizes(read_splits(None, Reading(**flags))) == {"train": 12, "dev": 8, "test": 4}


@pytest.mark.parametrize("bare", ["x_dev.csv", "dev.csv"])
def test_a_labelled_file_wins_over_its_unlabelled_copy(splits, bare):
    copy = headed([row[:2] for row in ROWS], names=NAMES[:2])
    found = splits({"train.csv": headed(), bare: copy, "x_dev_with_labels.csv": headed()})
    assert rows(found.dev) == ROWS and f"not {bare}" in found.notes[0]


@pytest.mark.parametrize(
    "names",
    [
        "news.train news.dev news.test",
        "eng.train eng.testa eng.testb",
        "train.txt.small valid.txt.small test.txt",
        "train.pairs dev.pairs test.pairs train.py test.log",
        "train.csv dev.csv test.csv train.csv.bak dev.csv.small",
    ],
)
def test_file_names_with_other_endings(splits, names):
    files = {name: headed(ROWS * count) for count, name in enumerate(names.split(), 1)}
    assert sizes(splits(files)) == {"train": 4, "dev": 8, "test": 12}


@pytest.mark.parametrize("flag", ["a.csv,b, c.csv", ["a.csv", "b, c.csv"]])
def test_several_training_files(splits, flag):
    turned = headed([row[::-1] for row in ROWS[2:]], names=NAMES[::-1])
    files = {"a.csv": headed(ROWS[:2]), "b, c.csv": turned, "dev.csv": headed()}
    found = splits(files, train_file=flag)
    assert rows(found.train) == ROWS and not found.unused
    assert found.train.where(3).endswith("b, c.csv, line 3")


def test_a_stored_schema_is_replayed_without_guessing_again(splits, write, tmp_path):
    names = ("one", "two", "mark")
    first = splits({"my_train.csv": headed(MANY, names=names)})
    schema = Schema.model_validate_json(first.schema.model_dump_json())
    # Each of these would now win a guess.
    write(headed(), "train.csv")
    write(headed(), "dev.csv")
    wider = [(*row, "0") for row in MANY]
    write(headed(wider, names=(*names, "label")), "my_train.csv")
    again = read_splits(tmp_path, Reading(), replay=schema)
    assert (again.train.digest, again.dev.digest) == (first.train.digest, first.dev.digest)
    assert {each.name for each in again.unused} == {"label", "train.csv", "dev.csv"}
