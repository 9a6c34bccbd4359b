"""What labelling tools and training libraries export."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pair_rows import ROWS, headed, text

from pairtune.data.read import read_pairs, source_rows, stream_rows
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.tasks import kind_of

EXPORTS = Path(__file__).parent / "exports"
VOTED = [
    ("When does the ferry leave?", "What time is the boat?", "Same"),
    ("Can I pay by card?", "Where do I park?", "Different"),
    ("Is the pool open today?", "Can I swim there today?", None),
    ("How far is the beach?", "Do you allow dogs?", None),
    ("Where is the lift?", "How do I get upstairs?", None),
    ("Is breakfast included?", "Do we pay for breakfast?", "Same"),
]
"""Two votes to one, one vote, a tie, a skipped row, an unanswered row, and one vote."""
A, B, Y = map(list, zip(*ROWS, strict=True))
SENTENCE = "Ada met Omar in Port Varen."
TAGS = ["B-PER", "O", "O", "O", "B-LOC", "I-LOC", "O"]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        ("label_studio_choices.json", "a Label Studio export"),
        ("label_studio_choices.min.json", "a Label Studio export"),
        ("label_studio_choices.csv", "a Label Studio export"),
        ("argilla_flat.jsonl", "an Argilla export"),
        ("argilla_flat.csv", "an Argilla export"),
        ("argilla_nested.json", "an Argilla export"),
    ],
)
def test_the_label_is_what_most_people_answered(read, capsys, name, tool):
    # Label Studio leaves a task that was only skipped out of its flat exports.
    is_flat = name.endswith(("choices.csv", "min.json"))
    assert read(EXPORTS / name) == (VOTED[:3] + VOTED[4:] if is_flat else VOTED)
    said = capsys.readouterr().err
    assert f"Read as {tool}" in said and "agreed 25%" in said and "1 tie" in said


@pytest.mark.parametrize("ending", [".json", ".min.json", ".csv"])
def test_label_studios_ratings_and_spans(ending):
    assert read_pairs(EXPORTS / f"label_studio_rating{ending}", Reading()).labels == ["5", "1", "4"]
    pairs = read_pairs(EXPORTS / f"label_studio_spans{ending}", Reading())
    assert pairs.words[0] == ["Ferries", "leave", "Port", "Varen", ",", "daily", "."]
    assert pairs.tags[:2] == [["O", "O", "B-LOC", "I-LOC", "O", "O", "O"], ["O"] * 4]


def flat_label_studio(**columns):
    own = {"id": range(8), "annotation_id": range(50, 58), "annotator": 1, "lead_time": 2.5}
    return pd.DataFrame({**own, **columns}).to_csv(index=False)


def test_a_flat_export_does_not_say_which_of_two_like_columns_is_the_answer(read, refusal):
    answers = ["yes", "no"] * 4
    content = flat_label_studio(text1=A * 2, text2=B * 2, label=answers[::-1], choice=answers)
    assert "--label_column label or --label_column choice" in refusal(content)
    assert [row[2] for row in read(content, label_column="choice")] == answers


def test_a_second_question_is_asked_about_and_a_remark_is_no_text(read, refusal):
    ratings, remarks = [json.dumps([{"rating": 3}])] * 8, ["Not sure of this one."] + [""] * 7
    content = flat_label_studio(text=A * 2, label=Y * 2, sureness=ratings, why=remarks)
    assert "'sureness', 'label'" in refusal(content)
    assert read(content, label_column="label")[:4] == [(a, None, y) for a, _, y in ROWS]


def test_several_choices_are_several_labels(read):
    cells = [json.dumps({"choices": ["Same", "Vague"]}), "Same"] * 4
    found = read(flat_label_studio(text1=A * 2, text2=B * 2, label=cells))
    assert [row[2] for row in found[:2]] == ['["Same", "Vague"]', '["Same"]']


def test_labels_are_found_below_a_thousand_tasks_without_any(read):
    tasks = [
        {"id": n, "data": {"text": f"Text number {n}."}, "annotations": []} for n in range(1010)
    ]
    result = {"from_name": "mood", "type": "choices", "value": {"choices": ["glad"]}}
    tasks[-1]["annotations"] = [{"result": [result]}]
    assert read(json.dumps(tasks))[-1] == ("Text number 1009.", None, "glad")


def test_a_damaged_task_is_refused_by_its_line(refusal):
    tasks = [{"data": {"text": A[0]}, "annotations": []}, {"data": {}, "annotations": ["Same"]}]
    assert "line 2: the file is a Label Studio export" in refusal(lines(tasks))


def test_a_model_reads_an_exports_fields_from_any_table(write):
    export = EXPORTS / "label_studio_choices.csv"
    schema = read_pairs(export, Reading()).schema
    plain = write(headed(names=("found", "asked", "verdict")))
    assert read_pairs(plain, Reading(), schema=schema).text_a == B
    tasks = write(json.dumps([{"data": {"asked": a, "found": b}} for a, b, _ in ROWS]), "new.json")
    assert next(stream_rows(tasks, Reading(), schema=schema)).pairs.text_b == B
    assert len(next(stream_rows(export, Reading(), schema=schema)).rows) == 8


def test_flags_take_a_fields_path_and_may_ask_for_the_suggestion(read):
    flags = {"text_a_column": "data.found", "text_b_column": "data.asked"}
    assert read(EXPORTS / "label_studio_choices.json", **flags)[0][0] == VOTED[0][1]
    found = read(EXPORTS / "argilla_flat.jsonl", label_column="verdict.suggestion")
    assert {row[2] for row in found} == {"Different"}


def test_a_run_that_read_an_export_as_a_plain_table_keeps_its_rows():
    path = EXPORTS / "label_studio_choices.csv"
    schema = read_pairs(path, Reading()).schema.but(layout=None)
    assert len(read_splits(path, Reading(), hold_out=False, replay=schema).train) == 8


def test_argillas_first_version_and_suggestions_alone(read):
    def record(a, b, y):
        responses = [{"user_id": "u", "value": y, "status": "submitted"}]
        suggested = {"same-suggestion": "0", "same-suggestion-metadata": {"agent": "m"}}
        return {"text1": a, "text2": b, "same": responses, **suggested, "external_id": None}

    assert read(lines(record(*row) for row in ROWS)) == ROWS
    pending = [{"status": "pending", "text": a, "label.suggestion": y} for a, _, y in ROWS]
    assert read(lines(pending)) == [(a, None, None) for a in A]


def test_doccanos_labels(read):
    labels = ["bill#account", "C#", "", "account"]
    content = text(
        [("id", "text", "label", "Comments"), *zip(range(4), A, labels, "    ", strict=True)]
    )
    assert [row[2] for row in read(content)] == [
        '["account", "bill"]',
        '["C#"]',
        None,
        '["account"]',
    ]
    records = [{"id": 1, "text": a, "other": b, "label": [y], "Comments": []} for a, b, y in ROWS]
    assert read(lines(records)) == ROWS


@pytest.mark.parametrize(
    "spans",
    [
        {"id": 1, "label": [[0, 3, "PER"], [16, 26, "LOC"], [21, 26, "PER"]], "Comments": []},
        {
            "id": 1,
            "entities": [
                {"id": 1, "label": "PER", "start_offset": 0, "end_offset": 3},
                {"id": 2, "label": "LOC", "start_offset": 16, "end_offset": 26},
            ],
            "relations": [],
        },
        {
            "spans": [
                {"start": 0, "end": 3, "label": "PER"},
                {"start": 16, "end": 26, "label": "LOC"},
            ],
            "_input_hash": 1,
            "_view_id": "ner_manual",
            "answer": "accept",
        },
    ],
)
def test_spans_become_word_labels(write, spans):
    assert read_pairs(write(lines([{"text": SENTENCE, **spans}] * 2)), Reading()).tags[0] == TAGS


def test_a_span_outside_its_text_is_refused(refusal):
    records = [{"id": 1, "text": SENTENCE, "label": [[at, at + 3, "PER"]]} for at in (0, 90)]
    assert "line 2: a span lies outside" in refusal(lines(records))


def prodigy(text, answer, **more):
    return {"text": text, "_input_hash": len(text), "_task_hash": 7, "answer": answer, **more}


def test_prodigys_accept_and_reject(read):
    answers = ["accept", "reject", "ignore", "accept"]
    records = [
        prodigy(a, y, label="FERRY", meta={"seen": b})
        for a, b, y in zip(A, B, answers, strict=True)
    ]
    assert read(lines(records)) == list(
        zip(A, [None] * 4, ["accept", "reject", None, "accept"], strict=True)
    )
    again = [prodigy(A[0], "reject", label="FERRY")] * 2 + [prodigy(A[0], "reject", label="FOOD")]
    found = read(lines(records + again))
    assert (found[0], found[4]) == ((A[0], "FERRY", "reject"), (A[0], "FOOD", "reject"))


def test_prodigys_options_and_its_own_words(read, write):
    options = [{"id": "0", "text": "no"}, {"id": "1", "text": "yes"}]
    records = [prodigy(a, "accept", other=b, options=options, accept=[y]) for a, b, y in ROWS]
    records[1]["answer"] = "reject"
    assert read(lines(records)) == [ROWS[0], (A[1], B[1], None), *ROWS[2:]]
    tokens = [{"text": "U.S.", "start": 0, "end": 4}, {"text": "ports", "start": 5, "end": 10}]
    spans = [{"start": 0, "end": 4, "label": "LOC"}]
    path = write(lines([prodigy("U.S. ports", "accept", tokens=tokens, spans=spans)] * 2))
    pairs = read_pairs(path, Reading())
    assert (pairs.words, pairs.tags) == ([["U.S.", "ports"]], [["B-LOC", "O"]])


def test_two_items_on_one_line_stay_two(write):
    records = [{"id": n, "text": A[n], "label": [f"c{n}"], "Comments": []} for n in range(4)]
    *first, third, last = map(json.dumps, records)
    pairs = read_pairs(write("\n".join([*first, third + last])), Reading())
    assert (pairs.text_a, pairs.labels) == (list(A[:4]), ["c0", "c1", "c2", "c3"])


RANKED = [(A[0], B[0], "1"), (A[0], B[1], "0"), (A[0], B[2], "0")]


@pytest.mark.parametrize(
    "record",
    [
        {
            "query": A[0],
            "answer": B[0],
            "negative_1": B[1],
            "negative_2": B[2],
            "scores": [3, 2, 1],
        },
        {"question": A[0], "answer": B[0], "wrong_1": B[1], "wrong_2": B[2]},
        {"question": A[0], "distractor1": B[1], "distractor2": B[2], "correct_answer": B[0]},
        {"question": A[0], "answer": B[:3], "labels": [1, 0, 0]},
        {"anchor": A[0], "docs": B[:3], "scores": [1.0, 0.0, 0.0]},
        {"query": A[0], "pos": B[:1], "neg": B[1:3], "pos_scores": [9], "prompt": "Find it here."},
    ],
)
@pytest.mark.parametrize("form", ["json", "csv"])
def test_a_query_is_paired_with_each_candidate(read, write, record, form):
    content = (
        lines([record] * 2) if form == "json" else pd.DataFrame([record] * 2).to_csv(index=False)
    )
    assert read(content) == RANKED * 2
    schema = read_pairs(write(content), Reading()).schema
    new = write(headed(names=(next(iter(record)), "passage", "label")))
    assert schema.ranking and read_pairs(new, Reading(), schema=schema).text_b == B


def test_positives_alone_and_lists_as_numpy_prints_them(read, refusal):
    matches = [(A[0], B[0], "1"), (A[0], B[1], "1")]
    assert read(lines([{"query": A[0], "pos": B[:2]}] * 2)) == matches * 2
    assert read(f"query,pos\n{A[0]},['{B[0]}' '{B[1]}']\n") == matches
    uneven = [{"query": A[0], "docs": B, "labels": [1, 0, 0, 0][: 4 - n // 19]} for n in range(20)]
    assert "line 20: it has 4 texts and 3 labels" in refusal(lines(uneven))


@pytest.mark.parametrize("names", ["z_cluster,z_isMatch", "pair_id,label"])
def test_two_rows_that_make_one_pair(read, refusal, names):
    rows = "".join(f"{n // 2},{n // 2 % 2},Shop {n},Mill Road,Ely\n" for n in range(6))
    found = read(f"{names},shop,addr1,addr2\n{rows}")
    assert [row[2] for row in found] == ["0", "1", "0"]
    assert found[0][1] == "shop: Shop 1; addr 1: Mill Road; addr 2: Ely"
    if "z_" in names:
        assert "line 8" in refusal(f"{names},shop,addr1,addr2\n{rows}9,1,Inn,Mill Road,Ely\n")


def test_the_same_pair_twice_is_no_pair_of_rows(read):
    twice = [(n // 2, *ROWS[n // 2]) for n in range(8)]
    assert read(headed(twice, names=("pair_id", "mine", "yours", "label"))) == [
        r[1:] for r in twice
    ]


def test_a_hash_parts_labels_only_in_doccanos_export_or_for_multilabel(write):
    labels = ["FOOD#PRICES", "FOOD#STYLE", "WINE#PRICES", "WINE#STYLE"]
    path = write(text([("id", "text", "label"), *zip(range(4), A, labels, strict=True)]))
    assert read_pairs(path, Reading()).labels == labels
    several = read_splits(path, Reading(), kind=kind_of("multilabel"), hold_out=False).train
    assert several.labels[0] == '["FOOD", "PRICES"]'


def test_offsets_are_never_labels_and_spans_beside_a_label_are_unused(read, write):
    spans = [[0, 3, "PER"], [16, 26, "LOC"]]
    path = write(lines([{"sentence": SENTENCE, "labels": spans}] * 2))
    assert read_pairs(path, Reading()).tags[0] == TAGS
    records = [{"text": SENTENCE, "entities": spans, "label": y} for y in "01"]
    assert read(lines(records)) == [(SENTENCE, None, "0"), (SENTENCE, None, "1")]


@pytest.mark.parametrize("export", sorted(EXPORTS.glob("*_*")), ids=lambda path: path.name)
def test_the_rows_that_a_run_writes_out_read_as_the_export_did(write, export):
    pairs = read_pairs(export, Reading())
    (chunk,) = source_rows(pairs)
    written = pd.DataFrame(chunk.rows, columns=chunk.columns).assign(prediction="Same")
    again = read_pairs(write(written.to_csv(index=False)), Reading(), schema=pairs.schema)
    assert (again.text_a, again.labels) == (pairs.text_a, pairs.labels)


def test_label_studios_csv_is_known_in_any_letter_case(read):
    header, rest = (EXPORTS / "label_studio_choices.csv").read_text("utf-8").split("\n", 1)
    assert read(f"{header.upper()}\n{rest}") == VOTED[:3] + VOTED[4:]
