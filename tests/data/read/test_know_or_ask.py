"""What no flag, name or sole candidate settles is asked, and a stored schema is followed."""

import pytest
from pair_rows import ROWS, UNLABELLED, headed, text

from pairtune.data.read import read_pairs, stream_rows
from pairtune.data.records import read_records
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.utils.errors import PairtuneError

A, B, Y = map(list, zip(*ROWS, strict=True))
THIRD = [f"A third text, number {n}." for n in range(4)]


def table(**columns):
    return text([list(columns), *zip(*columns.values(), strict=True)], "\t")


@pytest.mark.parametrize("name", ["genre", "style"])
def test_words_that_repeat_are_a_pairs_label_only_if_something_says_so(read, name):
    kinds = ["news", "fiction"] * 2
    content = table(sentence1=A, sentence2=B, **{name: kinds})
    assert read(content) == UNLABELLED
    assert [row[2] for row in read(content, label_column=name)] == kinds
    assert [row[2] for row in read(table(text=A, **{name: kinds}))] == kinds


def test_a_name_or_the_words_themselves_may_say_so(read):
    assert read(table(sentence1=A, sentence2=B, outcome=["near", "far"] * 2))[0][2] == "near"
    assert read(table(sentence1=A, sentence2=B, how=["good", "bad"] * 2))[0][2] == "good"


@pytest.mark.parametrize(
    "header", ["prompt reference response", "question ground_truth answer", "query ideal reply"]
)
def test_a_reference_is_not_left_out_unasked(read, refusal, write, header):
    prompt, reference, answer = header.split()
    content = table(**{prompt: THIRD, reference: A, answer: B}, label=Y)
    flags = {"text_a_column": reference, "text_b_column": answer, "context_column": prompt}
    assert " ".join(f"--{flag} {name}" for flag, name in flags.items()) in refusal(content)
    assert read(content, **flags)[0] == (f"{THIRD[0]}: {A[0]}", B[0], Y[0])
    chosen = read_pairs(write(content), Reading(text_a_column=prompt, text_b_column=answer))
    assert read_pairs(write(content), Reading(), schema=chosen.schema).text_a == THIRD


def test_a_citation_or_a_models_name_is_no_reference(read):
    assert read(table(evidence=A, claim=B, reference=THIRD, label=Y)) == ROWS
    assert read(table(prompt=A, response=B, model_name=THIRD, label=Y)) == ROWS


def test_negatives_under_an_unknown_name_are_told_one_that_works(read, refusal):
    assert "negative_1" in refusal(table(question=A, answer=B, bad_1=THIRD, bad_2=THIRD[::-1]))
    renamed = read(table(question=A, answer=B, negative_1=THIRD, negative_2=THIRD[::-1]))
    assert [row[2] for row in renamed[:3]] == ["1", "0", "0"]


def test_one_refusal_names_the_texts_and_the_label(read, refusal):
    content = table(one=A, two=B, three=THIRD, ann=Y, bob=Y[::-1])
    message = refusal(content)
    assert "--text_a_column one --text_b_column two" in message and "--label_column ann" in message
    assert read(content, text_a_column="one", text_b_column="two", label_column="ann") == ROWS


def test_a_file_that_may_sum_its_neighbours_is_not_joined_with_them(write, tmp_path):
    for split in ("train", "test"):
        for name, rows in {"all": ROWS, "north": ROWS[:2], "south": ROWS[2:]}.items():
            write(headed(rows), f"{split}/{name}.csv")
    flags = "--train_file train/all.csv --test_file test/all.csv"
    with pytest.raises(PairtuneError, match=flags):
        read_splits(tmp_path, Reading(), hold_out=False)
    options = Reading(train_file="train/all.csv", test_file="test/all.csv")
    found = read_splits(tmp_path, options, hold_out=False)
    assert len(found.train) == len(found.test) == 4


def test_a_numbered_file_that_sums_its_neighbours_is_refused(write, tmp_path):
    for name, rows in {"part12": ROWS, "part1": ROWS[:2], "part2": ROWS[2:]}.items():
        write(headed(rows), f"train/{name}.csv")
    with pytest.raises(PairtuneError, match="part12.csv is the sum") as refusal:
        read_splits(tmp_path, Reading(), hold_out=False)
    options = Reading(train_file=str(refusal.value).split()[-1])
    assert len(read_splits(tmp_path, options, hold_out=False).train) == 4


def test_judgements_in_a_splits_folder_are_looked_up_and_found_again(write, tmp_path):
    write("\treply\n" + text(enumerate(B), "\t"), "answers.docs.tsv")
    write("\tpost\n" + text(enumerate(A), "\t"), "train/posts.queries.tsv")
    write("0\t0\t1\t1\n2\t0\t3\t1\n", "train/pairs.qrels")
    found = read_splits(tmp_path, Reading(corpus="none"), hold_out=False)
    again = read_splits(tmp_path, Reading(corpus="none"), hold_out=False, replay=found.schema)
    assert found.train.texts(1) == again.train.texts(1) == (A[2], B[3])


def test_marks_are_no_ids_into_a_file_beside_them(read, write):
    write(text([("", "reply"), *enumerate(B + THIRD)]), "features.csv")
    content = table(question=THIRD, ideal_answer=A, pupil_answer=B, mine="5345", score=Y)
    assert read(content) == ROWS


@pytest.mark.parametrize(
    ("columns", "spare"),
    [
        ({"question": THIRD, "reference_answer": A, "student_answer": B}, "question"),
        ({"topic": THIRD, "argument": A, "key_point": B}, "topic"),
        ({"word": ["ferry", "card", "pool", "dog"], "sentence1": A, "sentence2": B}, "word"),
        ({"sentence_1": A, "sentence_2": B, "redone_1": B, "redone_2": A}, "redone_1 redone_2"),
    ],
)
def test_a_third_text_is_spare_and_no_part_of_the_pair(read, write, columns, spare):
    about = {"id": "abcd", "annotator": ["ann", "bob"] * 2, "day": ["2024-03-01"] * 4}
    content = table(**columns, **about, label=Y)
    assert read(content) == ROWS
    assert read_pairs(write(content), Reading()).schema.spare == tuple(spare.split())


def test_a_stance_is_towards_its_topic_and_a_sentiment_is_not(read):
    topics = ["trams", "tolls"] * 2
    assert read(table(topic=topics, label=["for", "against"] * 2, sentence=A))[0][1] == "trams"
    assert read(table(topic=topics, label=["glad", "sad"] * 2, sentence=A))[0][1] is None


def test_cells_past_the_last_column_are_unused_where_nothing_can_have_shifted(read, refusal):
    rows = [("forum", "2014test", n, y, a, b) for n, (a, b, y) in enumerate(ROWS * 6, 2000)]
    later = ("forum", "2015", 7, "1", A[0], B[0], "site one", "site two")
    assert read(text([*rows, later], "\t")) == ROWS * 6 + ROWS[:1]
    worded = [(a, b, "same" if y == "1" else "different") for a, b, y in ROWS]
    assert read(headed([(*row, 0, 1) for row in worded])) == worded
    assert "the row has 4 cells" in refusal(headed([(*row, 5) for row in ROWS]))


SHOP = {"text_a": A, "category": THIRD, "price": "1234", "text_b": B, "label": Y}


@pytest.mark.parametrize(
    ("flags", "renamed"),
    [
        ({"text_a_column": "text_a,category,price"}, "price"),
        ({"text_a_column": "text_a,category,price"}, "text_b"),
        ({"text_a_column": "category", "text_b_column": "text_b"}, "category"),
        ({"text_a_column": "category", "single_text": True}, "category"),
    ],
)
def test_a_field_that_was_trained_on_is_required(write, flags, renamed):
    schema = read_pairs(write(table(**SHOP)), Reading(**flags)).schema
    columns = {"other" if name == renamed else name: cells for name, cells in SHOP.items()}
    path = write(table(**columns), "new.csv")
    for door in (read_pairs, lambda *args, **more: next(stream_rows(*args, **more))):
        with pytest.raises(PairtuneError, match=f"no column '{renamed}', which the model was"):
            door(path, Reading(), schema=schema)


def test_a_model_of_records_needs_its_fields_under_any_marks_or_whole_texts(write):
    train = table(left_name=A, left_price="1234", right_name=B, right_price="5678", label=Y)
    trained = read_pairs(write(train), Reading())

    def again(**columns):
        return read_pairs(write(table(**columns)), Reading(), schema=trained.schema).text_a

    assert again(price_1="1234", name_1=A, name_2=B, price_2="5678") == trained.text_a
    assert again(text_a=A, text_b=B) == A
    with pytest.raises(PairtuneError, match="no column 'left_price' and no 'right_price'"):
        again(name_1=A, name_2=B)
    with pytest.raises(PairtuneError, match="no column 'left_price'.*--text_a_column"):
        read_records(write(table(name=A, cost="1234")), Reading(), trained.schema)


def test_a_split_that_lacks_a_field_is_refused(write, tmp_path):
    write(
        table(left_name=A, left_price="1234", right_name=B, right_price="5678", label=Y),
        "train.csv",
    )
    write(table(left_name=A, right_name=B, right_price="5678", label=Y), "test.csv")
    with pytest.raises(
        PairtuneError, match="test.csv has no column 'left_price', which the training"
    ):
        read_splits(tmp_path, Reading(), hold_out=False)
