"""Exports whose columns were renamed, reordered or saved in another format."""

import json

import pandas as pd
import pytest
from pair_rows import ROWS, text

A, B, Y = map(list, zip(*ROWS, strict=True))
OTHER = [f"Quite another matter, number {n}." for n in range(4)]
RANKED = [row for a, b, c in zip(A, B, OTHER, strict=True) for row in ((a, b, "1"), (a, c, "0"))]


def as_json(**columns):
    return pd.DataFrame(columns).to_json(orient="records", lines=True)


def as_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


either_format = pytest.mark.parametrize("saved", [as_json, as_csv])


@either_format
def test_accept_and_reject_are_never_a_text(read, saved):
    answers = ["accept", "reject"] * 2
    content = saved(question=A, reply=B, label=["FITS"] * 4, answer=answers)
    assert read(content) == list(zip(A, B, answers, strict=True))


@either_format
@pytest.mark.parametrize("own", [{}, {"annotation_id": [5, 6, 7, 8], "annotator": [1] * 4}])
def test_label_studios_choices_are_known_in_any_column(read, saved, own):
    faults = [{"choices": ["facts", "tone"]}, "tone"] * 2
    rows = read(saved(**own, faults=faults, id=[1, 2, 3, 4], asked=A, told=B))
    assert [json.loads(label) for *_, label in rows] == [["facts", "tone"], ["tone"]] * 2


def test_nested_exports_that_were_saved_as_csv(read):
    fields = [{"asked": a, "told": b} for a, b in zip(A, B, strict=True)]
    results = [[{"result": [{"from_name": "fit", "value": {"choices": [y]}}]}] for y in Y]
    assert read(as_csv(data=fields, annotations=results)) == ROWS
    responses = [{"fit": [{"value": y, "user_id": "u"}]} for y in Y]
    assert read(as_csv(fields=fields, responses=responses, status=["completed"] * 4)) == ROWS


def test_the_pieces_of_an_object_are_no_labels(refusal):
    labels = [{"value": y, "by": "ann"} for y in Y]
    message = refusal(as_csv(text_a=A, text_b=B, label=labels))
    assert "line 2" in message and "neither a label" in message


@either_format
def test_spans_under_any_name(read, saved):
    rows = read(saved(body=["Ada met Omar.", "Ada left early."], ner=[[[0, 3, "PER"]]] * 2))
    assert len(rows) == 2 and all("B-PER" in str(label) for *_, label in rows)


@either_format
def test_a_number_for_each_candidate_under_any_name(read, saved):
    hits = list(map(list, zip(B, OTHER, strict=True)))
    assert read(saved(search=A, hits=hits, hit_ids=[[7, 8]] * 4, clicked=[[1, 0]] * 4)) == RANKED


@pytest.mark.parametrize("order", ["answer query negative_1", "negative_1 query answer"])
def test_a_named_query_is_never_its_own_positive(read, order):
    columns = {"query": A, "answer": B, "negative_1": OTHER}
    assert read(as_json(**{name: columns[name] for name in order.split()})) == RANKED


def test_mostly_empty_numbered_columns_are_no_part_of_the_texts(read):
    spare = [OTHER[0], "", "", ""]
    assert read(as_csv(offer_1=A, offer_2=B, label=Y, edit_1=spare, edit_2=spare)) == ROWS


def test_many_rows_with_two_more_cells_under_a_header(read, refusal):
    head = text([("text_a", "text_b", "label"), *ROWS], "\t")
    longer = [(*row, "site one", "site two") for row in ROWS]
    assert read(head + text(longer * 2, "\t")) == ROWS * 3
    assert "line 6" in refusal(head + text(longer[:1], "\t"))


def test_two_rows_of_a_pair_need_not_be_neighbours(read, refusal):
    fields = {"street1": A + B, "street2": OTHER + OTHER[::-1]}
    rows = read(as_csv(pair_id=[5, 6, 7, 8] * 2, label=Y * 2, **fields))
    assert [(A[n] in a, B[n] in b, y) for n, (a, b, y) in enumerate(rows)] == [
        (True, True, y) for y in Y
    ]
    unnamed = as_csv(link=[5, 6, 7, 8] * 2, same=Y * 2, **fields)
    assert "pair_id" in refusal(unnamed)
    assert (
        len(read(unnamed, text_a_column="street1", text_b_column="street2", label_column="same"))
        == 8
    )


def test_a_table_of_records_is_not_read_as_pairs(read, refusal):
    first, last = ["ada", "omar", "li", "jo"], ["lund", "haddad", "wei", "park"]
    content = as_csv(given_name=first, surname=last, state=["qld", "nsw"] * 2)
    assert "--text_a_column given_name --text_b_column surname" in refusal(content)
    flags = {"text_a_column": "given_name", "text_b_column": "surname", "label_column": "state"}
    assert read(content, **flags)[0] == ("ada", "lund", "qld")
    assert read(as_csv(this=first, that=last, alike=Y))[0] == ("ada", "lund", Y[0])


@either_format
def test_a_list_of_answers_is_not_joined_into_one_text(refusal, saved):
    answers = list(map(list, zip(B, OTHER, strict=True)))
    assert "--text_b_column" in refusal(saved(question=A, answers=answers))
