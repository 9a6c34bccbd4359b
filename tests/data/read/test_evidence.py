"""Roles that follow from what the columns hold, whatever they are called."""

import json

import pandas as pd
import pytest
from pair_rows import ROWS, UNLABELLED, headed, text

from pairtune.data.read import read_pairs
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of

REVIEWS = ["The soup was hot, but we waited an hour.", "A lovely view and a shocking bill."]
ASPECTS = [
    (REVIEWS[0], "food", "good"),
    (REVIEWS[0], "service", "bad"),
    (REVIEWS[1], "place", "good"),
    (REVIEWS[1], "price", "bad"),
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    "names",
    [
        ("text", "aspect", "label"),
        ("review", "category", "polarity"),
        ("comment", "domain", "label"),
        ("tweet", "topic", "stance"),
        ("Bewertung", "Merkmal", "Urteil"),
    ],
)
def test_a_short_column_on_which_the_label_depends_is_the_second_text(read, names):
    assert read(headed(ASPECTS * 2, "\t", names=names)) == ASPECTS * 2


@pytest.mark.parametrize("name", ["annotator", "rater_name", "worker"])
def test_raters_who_disagree_are_no_second_text(read, name):
    rows = [(review, who, y) for review in REVIEWS for who, y in (("ann", "1"), ("bob", "0"))]
    assert read(headed(rows, "\t", names=("text", name, "label"))) == [
        (review, None, y) for review, _, y in rows
    ]


def test_a_short_column_that_explains_nothing_is_no_second_text(read):
    rows = [(f"Review number {n}.", "ab"[n % 2], str(n % 3)) for n in range(12)]
    assert read(headed(rows, names=("text", "shop", "label")))[0] == (rows[0][0], None, "0")


def test_two_columns_that_explain_the_labels_are_refused_with_the_flags_for_each(refusal):
    rows = [(review, aspect, aspect + "s", y) for review, aspect, y in ASPECTS]
    message = refusal(headed(rows, "\t", names=("text", "term", "kind", "label")))
    assert "--text_b_column term" in message and "--text_b_column kind" in message


@pytest.mark.parametrize(
    ("name", "cells"),
    [("lang_abv", "en fr"), ("src", "de-DE pt-BR"), ("idioma", "uno dos"), ("coder", "ann bob")],
)
def test_where_a_pair_is_from_is_no_label(read, name, cells):
    rows = [(a, b, cell) for (a, b, _), cell in zip(ROWS, cells.split() * 2, strict=True)]
    assert read(headed(rows, names=("premise", "hypothesis", name))) == UNLABELLED


def test_a_column_of_words_in_a_test_file_needs_a_sign_to_be_its_label(read, write):
    rows = [(a, b, cell) for (a, b, _), cell in zip(ROWS, ["web", "mail"] * 2, strict=True)]
    assert (
        read(write(headed(rows, names=("text_a", "text_b", "channel")), "test.csv")) == UNLABELLED
    )


@pytest.mark.parametrize(
    ("names", "task", "first", "is_known"),
    [
        ("claim evidence", "auto", "evidence", True),
        ("evidence claim", "classification", "evidence", True),
        ("hypothesis premise", "auto", "premise", True),
        ("claim document", "auto", "document", True),
        ("statement source_text", "auto", "source_text", True),
        ("summary context", "auto", "context", False),
        ("claim evidence", "ranking", "claim", True),
        ("query passage", "auto", "query", False),
        ("text_a text_b", "auto", "text_a", False),
    ],
)
def test_the_evidence_comes_before_the_claim_but_after_a_query(write, names, task, first, is_known):
    path = write(headed(names=(*names.split(), "label")))
    schema = read_splits(path, Reading(), kind=kind_of(task), hold_out=False).schema
    assert (schema.text_a.names, schema.order_is_known) == ([first], is_known)


def test_flags_keep_their_order(read):
    content = headed(names=("claim", "evidence", "label"))
    assert read(content, text_a_column="claim", text_b_column="evidence") == ROWS


@pytest.mark.parametrize("form", ["json", "frame", "csv"])
@pytest.mark.parametrize("flags", [{}, {"text_a_column": "evidence", "text_b_column": "claim"}])
def test_a_list_of_sentences_is_one_text(read, form, flags):
    sentences = [
        ["It rained.", "The fair shut."],
        ["It was dry."],
        ["Snow fell.", "It lay.", "Deep."],
    ]
    records = [
        {"claim": f"Claim {n}.", "evidence": s, "label": n % 2} for n, s in enumerate(sentences)
    ]
    frame = pd.DataFrame(records)
    source = {"json": lines(records), "frame": frame, "csv": frame.to_csv(index=False)}[form]
    assert read(source, **flags) == [
        (" ".join(each), f"Claim {n}.", str(n % 2)) for n, each in enumerate(sentences)
    ]


def test_turns_are_one_text_but_candidates_are_not(read, refusal):
    turns = [["Hello there.", "How are you?", "Fine, thanks."], ["Good day."]]
    records = [{"dialogue": each, "reply": "Nice to hear.", "label": 1} for each in turns]
    assert read(lines(records))[1] == ("Good day.", "Nice to hear.", "1")
    assert "no column for" in refusal(lines({"query": "Why so?", "options": t} for t in turns))


LAMPS = [({"name": "desk lamp", "price": 12}, {"name": "table lamp", "price": 9})] * 2
JOINED = ("name: desk lamp; price: 12", "name: table lamp; price: 9")


@pytest.mark.parametrize(
    ("content", "label"),
    [
        (lines(LAMPS), None),
        (json.dumps(LAMPS), None),
        (lines([*both, 1] for both in LAMPS), "1"),
        (lines({"pair": both, "label": 1} for both in LAMPS), "1"),
        (lines({"shop": a, "web": b, "label": 1} for a, b in LAMPS), "1"),
        (lines({"record_a": a, "record_b": b, "match": True} for a, b in LAMPS), "True"),
        ("name_l,price_l,name_r,price_r\n" + "desk lamp,12,table lamp,9\n" * 2, None),
        ("name_x,price_x,name_y,price_y,label\n" + "desk lamp,12,table lamp,9,1\n" * 2, "1"),
        (
            "abt_name,abt_price,buy_name,buy_price,label\n" + "desk lamp,12,table lamp,9,1\n" * 2,
            "1",
        ),
    ],
)
def test_a_record_on_each_side(read, content, label):
    found = read(content)
    assert len(found) == 2 and found[0][2] == label
    assert [text.replace("abt ", "").replace("buy ", "") for text in found[0][:2]] == list(JOINED)


def test_the_sides_need_not_have_the_same_fields(read):
    content = "id_a,id_b,label,name_a,city_a,title_b,city_b\n7,8,1,Oak Inn,Ely,The Oak,Ely\n"
    assert read(content) == [("name: Oak Inn; city: Ely", "title: The Oak; city: Ely", "1")]


@pytest.mark.parametrize(
    ("names", "is_ranking"),
    [
        ("query passage label", True),
        ("search_term product_title relevance", True),
        ("question answer score", False),
        ("topic text label", False),
        ("query1 query2 label", False),
    ],
)
def test_graded_queries_are_for_ranking(write, names, is_ranking):
    rows = [(f"How to mend {n // 4}?", f"Answer number {n}.", n % 4) for n in range(12)]
    implied = read_pairs(write(headed(rows, names=names.split())), Reading()).implied
    assert bool(implied and implied.by_query) == is_ranking


def test_a_csv_and_the_frame_read_from_it_give_the_same_texts(read, write):
    cells = [
        ["desk lamp", "399.0", "TRUE", "1e3", "N/A", "0.10"],
        ["tea pot", "12.50", "false", "", "red", "41.87811360000000"],
        ["oak chair", "NA", "true", "7", "null", "-0.0"],
    ]
    fields = ["name", "price", "new", "stock", "colour", "place"]
    names = [f"{side}_{field}" for side in ("left", "right") for field in fields]
    path = write(text([[*names, "label"], *([*row, *row, "1"] for row in cells)]))
    assert read(path) == read(pd.read_csv(path))
    assert read(path)[0][0] == "name: desk lamp; price: 399; new: True; stock: 1000; place: 0.1"
    answers = write("question,answer,label\nHow many?,4.0,1\nHow long?,2.50,0\n")
    assert read(answers) == read(pd.read_csv(answers))
