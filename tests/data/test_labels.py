import pytest
from pair_rows import headed, labelled

from pairtune.data.labels import (
    are_scores,
    class_of,
    known_positive,
    label_key,
    order_labels,
    positive_label,
)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|1.0|0|+1|0.00|1e0", "1|1|0|1|0|1"),
        ("Yes |yes|yes|NO|NO|no", "yes|yes|yes|NO|NO|NO"),
        ("1||-|0", "1|_|_|0"),
        ("1|NA|0|nan|#N/A", "1|_|0|_|_"),
        ("None|some|NA|null", "None|some|NA|null"),
        ("4,2|0,5|3", "4.2|0.5|3"),
        ("1.1|1.10|1.2|1.0|1", "1.1|1.10|1.2|1|1"),
        ("007|012|7|100", "007|012|7|100"),
        ("3.800|5.000|0.50|3.8", "3.8|5|0.5|3.8"),
        ("1,790|990", "1790|990"),
        ("1,790|1,250,000|12", "1790|1250000|12"),
        ("1,790|0,500|3", "1.79|0.5|3"),
        ("１|−1|1", "1|-1|1"),
        ("-1|-1.0", "_|_"),
        ("-1||-1", "_|_|_"),
        ("-1|1|1", "-1|1|1"),
        ("-1|0|1|0|1|0|1|0|1", "-1|0|1|0|1|0|1|0|1"),
        ("0|1|2|0|1|2|-1", "0|1|2|0|1|2|_"),
        ("-1|0|1|2|-1|0|1|2", "-1|0|1|2|-1|0|1|2"),
        ("-2|-1|0|1|2|2|2", "-2|-1|0|1|2|2|2"),
        ("-1|0.5|-0.25|1", "-1|0.5|-0.25|1"),
        ("yes|no|-1", "yes|no|_"),
        ("12345678901234567|12345678901234568", "12345678901234567|12345678901234568"),
    ],
)
def test_spellings(read, cells, expected):
    rows = read(headed(labelled(cells.split("|")), "\t"))
    assert "|".join(label or "_" for *_, label in rows) == expected


def test_the_reading_of_minus_one_is_said_and_can_be_changed(read, capsys):
    rare, signed = (
        headed(labelled(["0", "1", "2", "0", "1", "2", "-1"])),
        headed(labelled(["1", "-1"])),
    )
    read(rare)
    assert "--minus_one class" in capsys.readouterr().err
    assert read(rare, minus_one="class")[-1][2] == "-1"
    assert read(headed(labelled(["-1"])), minus_one="class")[0][2] == "-1"
    read(signed)
    assert "--minus_one unlabelled" in capsys.readouterr().err
    assert read(signed, minus_one="unlabelled")[-1][2] is None


def test_rows_without_a_label_are_counted(read, capsys):
    read(headed(labelled(["", "1", "-", "0"])))
    assert "lines 2, 4 (no label in 2 of 4 rows" in capsys.readouterr().err


def test_keys_and_order():
    assert label_key("1") == label_key(" 1.0") and label_key("Yes ") == label_key("yes")
    assert label_key("nan") != label_key("inf")
    assert order_labels(["10", "9", "-1", "9.0", None]) == ("-1", "9", "10")
    assert order_labels(["b", "C", "a", "B"]) == ("a", "b", "C")


def test_only_fractions_mean_regression():
    assert not are_scores(["1", "2.0", "5", None])
    assert are_scores(["1", "2.5"])
    assert not are_scores(["v1.5", "2.5"]) and not are_scores(["1.1", "1.10"])


@pytest.mark.parametrize(
    ("positive", "other"),
    [
        ("1", "0"),
        ("1", "-1"),
        ("True", "False"),
        ("entailment", "not_entailment"),
        ("duplicate", "unique"),
        ("equivalent", "not_equivalent"),
        ("spam", "not spam"),
        ("相似", "不相似"),
    ],
)
def test_the_positive_class_in_either_order(positive, other):
    assert positive_label([positive, other]) == positive_label([other, positive]) == positive


def test_without_a_hint_the_last_class_is_positive():
    assert positive_label(["ham", "spam"]) == "spam"


def test_a_comma_that_could_mean_either_is_refused(read, refusal):
    rows = labelled(["2", "1,790", "2,500"])
    assert "line 3: the comma in the label '1,790'" in refusal(headed(rows, "\t"))
    assert read(headed(rows, ";"))[1][2] == "1.79"


def test_a_code_finds_its_class_however_it_was_saved():
    assert class_of("1.10", ["1.1", "1.10"]) == class_of("007", ["3", "7"]) == 1
    assert class_of("1.100", ["1.1", "1.10"]) is None


@pytest.mark.parametrize(
    "labels",
    [
        "accepted/rejected",
        "clicked/skipped",
        "helpful/useless",
        "informative/uninformative",
        "insult/no_insult",
        "valid/invalid",
        "not_rejected/rejected",
        "2/1",
        "Yes/No",
        "relevant/irrelevant",
    ],
)
def test_words_that_say_which_is_positive(labels):
    yes, no = labels.split("/")
    assert (
        known_positive([yes, no]) == known_positive([no, yes]) == positive_label([yes, no]) == yes
    )


@pytest.mark.parametrize(
    "labels", ["boring/informative", "banter/insult", "control/disease", "excellent/good"]
)
def test_words_that_do_not(labels):
    assert known_positive(labels.split("/")) is None
    assert positive_label(labels.split("/")) == labels.split("/")[1]


@pytest.mark.parametrize("labels", [["yes"], ["yes", "no", "maybe"], ["0", "1", "2"]])
def test_only_two_labels_have_a_positive_one(labels):
    assert known_positive(labels) is None
