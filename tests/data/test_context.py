"""--context_column: a third text that is read as part of the first."""

import pandas as pd
import pytest
from tiny import made_up_rows

from pairtune import PairtuneError
from pairtune.data.read import read_pairs
from pairtune.data.schema import Schema
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of

ROWS = pd.DataFrame(
    {
        "word": ["bank", "", "spring"],
        "field": ["money", "rivers", "time"],
        "sentence1": ["The bank is shut.", "We sat on the bank.", "It is spring."],
        "sentence2": ["A bank lends.", "A bank lends.", "Spring has come."],
        "label": ["same", "different", "same"],
    }
)
WORD = Reading(context_column="word")


def test_the_context_goes_before_the_first_text_unless_it_is_empty():
    pairs = read_pairs(ROWS, WORD)
    assert pairs.text_a[:2] == ["bank: The bank is shut.", "We sat on the bank."]
    assert pairs.text_b == list(ROWS.sentence2)


def test_several_columns_are_joined_as_a_records_fields():
    pairs = read_pairs(ROWS, Reading(context_column="word,field"))
    assert pairs.text_a[0] == "word: bank; field: money: The bank is shut."


def test_texts_that_have_no_order_both_get_it():
    schema = read_pairs(ROWS, WORD, schema=Schema(context_on_both=True)).schema
    assert read_pairs(ROWS, Reading(), schema=schema).texts(2) == (
        "spring: It is spring.",
        "spring: Spring has come.",
    )


def test_it_settles_which_two_of_three_texts_are_the_pair():
    three = ROWS.drop(columns=["word", "field"]).set_axis(["one", "two", "label"], axis=1)
    three.insert(0, "about", ["What is a bank for?", "Where did we sit?", "Which season is it?"])
    pairs = read_pairs(three, Reading(context_column="about"))
    assert pairs.texts(0) == ("What is a bank for?: The bank is shut.", "A bank lends.")


def test_a_model_finds_its_context_in_a_new_file_or_refuses_it():
    schema = read_pairs(ROWS, WORD).schema
    shuffled = ROWS[["sentence2", "sentence1", "word"]].rename(columns={"word": "Word"})
    assert read_pairs(shuffled, Reading(), schema=schema).text_a[0] == "bank: The bank is shut."
    renamed = ROWS.rename(columns={"word": "lemma"})
    plain = pd.DataFrame({"text_a": ROWS.sentence1, "text_b": ROWS.sentence2})
    for lacking in (renamed, plain):
        with pytest.raises(PairtuneError, match=r"no column 'word'.*--context_column NAME"):
            read_pairs(lacking, Reading(), schema=schema)
    for flag, first in {"lemma": "bank: The bank is shut.", "none": "The bank is shut."}.items():
        assert read_pairs(renamed, Reading(context_column=flag), schema=schema).text_a[0] == first


def test_every_split_must_have_it():
    with pytest.raises(PairtuneError, match="no column 'word'"):
        read_splits({"train": ROWS, "dev": ROWS.drop(columns="word")}, WORD)


def test_a_flag_that_names_no_column_or_a_text_is_refused():
    with pytest.raises(PairtuneError, match="no column 'topic'"):
        read_pairs(ROWS, Reading(context_column="topic"))
    with pytest.raises(PairtuneError, match="are the same column"):
        read_pairs(ROWS, Reading(context_column="sentence1", text_a_column="sentence1"))


@pytest.mark.parametrize("about", ["topic {}", "Is it so that all of this is about number {}?"])
@pytest.mark.parametrize("task", ["classification", "ranking"])
def test_it_moves_no_row_to_another_split(about, task):
    rows = pd.DataFrame(made_up_rows(400, task), columns=["text_a", "text_b", "label"])
    rows["about"] = [about.format(number % 90) for number in range(400)]
    without, read = (
        read_splits(rows, Reading(context_column=flag), kind=kind_of(task))
        for flag in (None, "about")
    )
    assert read.dev.text_a != without.dev.text_a
    for (_, then), (_, now) in zip(without.items(), read.items(), strict=True):
        assert now.lines.tolist() == then.lines.tolist()
        assert task != "ranking" or now.groups.tolist() == then.groups.tolist()
