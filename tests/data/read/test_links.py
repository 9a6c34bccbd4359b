"""Pairs of ids, whose texts are in other tables."""

import json

import pytest
from pair_rows import text

from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits

BOOKS = ["Tides of the north", "Peat bog mosses", "River gravel", "Dune shapes", "Marsh birds"]
LINKS = [(0, 0, "1"), (1, 2, "0"), (3, 3, "1"), (4, 1, "0"), (2, 4, "0")]
EXPECTED = [(BOOKS[a], BOOKS[b].lower(), y) for a, b, y in LINKS]


def table(header, ids, texts):
    return text([*([header.split(",")] if header else []), *zip(ids, texts, strict=True)])


def rows(pairs):
    return list(zip(pairs.text_a, pairs.text_b, pairs.labels, strict=True))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("", "a{a},b{b},{y}"),
        ("", "{y},a{a},b{b}"),
        ("text_a,text_b,label", "a{a},b{b},{y}"),
        ("mine,theirs,same", "a{a},b{b},{y}"),
        ("ref_l,origin_l,ref_r,origin_r,label", "a{a},shelf,b{b},web,{y}"),
    ],
)
@pytest.mark.parametrize("files", ["tableA.csv tableB.csv", "library.csv shop.csv"])
@pytest.mark.parametrize("table_header", ["id,title", "sku,title", ""])
def test_values_that_a_neighbour_has_as_ids_are_looked_up(
    write, tmp_path, header, row, files, table_header
):
    first, second = files.split()
    write(table(table_header, [f"a{n}" for n in range(5)], BOOKS), first)
    write(table(table_header, [f"b{n}" for n in range(5)], map(str.lower, BOOKS)), second)
    body = "".join(row.format(a=a, b=b, y=y) + "\n" for a, b, y in LINKS)
    write(f"{header}\n{body}".lstrip(), "train.csv")
    write(f"{header}\n{body}".lstrip(), "test.csv")
    found = read_splits(tmp_path, Reading(), hold_out=False)
    assert rows(found.train) == rows(found.test) == EXPECTED
    assert not [each for each in found.unused if each.kind == "file"]


@pytest.fixture
def numbered(write):
    write(table("id,title", range(5), BOOKS), "tableA.csv")
    write(table("id,title", range(5), map(str.lower, BOOKS)), "tableB.csv")


@pytest.mark.parametrize("order", ["{a},{b},{y}", "{y},{a},{b}"])
def test_labels_are_told_from_ids_that_are_small_numbers(read, numbered, order):
    assert read("".join(order.format(a=a, b=b, y=y) + "\n" for a, b, y in LINKS)) == EXPECTED


@pytest.mark.parametrize("names", ["source target label", "id other_id label", "this that same"])
def test_numbers_under_any_names_are_ids_if_a_neighbour_has_them(read, write, names):
    write(table("id,title", range(100, 105), BOOKS), "books.csv")
    assert read(text([names.split(), (100, 103, 1), (104, 101, 0)]))[1] == (BOOKS[4], BOOKS[1], "0")


def test_a_list_of_clusters_is_no_list_of_pairs(refusal, write):
    write(table("id,title", range(5), BOOKS), "books.csv")
    assert "no column for" in refusal("id,cluster\n0,1\n1,1\n2,2\n3,4\n")


def test_a_wrong_id_is_reported_and_no_other_column_stands_in(refusal, numbered):
    assert "line 6" in refusal(text([*LINKS, (1, 9, "1")]))


def test_evidence_beats_the_order_of_the_columns(read, write):
    write(table("id,title", "abcde", BOOKS), "tableA.csv")
    write(table("id,title", "vwxyz", map(str.lower, BOOKS)), "tableB.csv")
    content = text([("id1", "id2", "label"), *(("vwxyz"[b], "abcde"[a], y) for a, b, y in LINKS)])
    assert read(content) == EXPECTED


def test_two_tables_that_both_have_the_ids_are_refused_with_the_flags_for_each(refusal, write):
    write(table("id,title", range(5), BOOKS), "new.csv")
    write(table("id,title", range(5), BOOKS[::-1]), "old.csv")
    message = refusal(text([("id1", "id2", "label"), *LINKS]))
    assert "--table_a" in message and "new.csv" in message and "old.csv" in message


def test_words_that_a_glossary_has_stay_words(read, write):
    write("word,meaning\ncat,A small hunter.\ndog,A loyal friend.\n", "glossary.csv")
    assert read("word1,word2,label\ncat,dog,0\n") == [("cat", "dog", "0")]


def test_a_record_has_all_its_fields_but_not_its_true_cluster(read, write):
    write("id,title,year,isbn_id,cluster_id\nr1,Dunes,1990,77,5\nr2,Dune,1991,78,5\n", "books.csv")
    assert read("r1,r2,1\n")[0][0] == "title: Dunes; year: 1990; isbn id: 77"


def test_the_flag_names_the_tables_id_columns(read, refusal, write):
    flags = {
        "table_a": write("id,code,title\n1,2,First\n2,1,Second\n", "a.csv"),
        "table_b": write("no,title\n1,One\n2,Two\n", "b.csv"),
        "text_a_column": "title",
    }
    content = "left_id,right_id,label\n1,2,1\n"
    assert read(content, **flags) == [("First", "Two", "1")]
    assert read(content, **flags, id_column="code,no") == [("Second", "Two", "1")]
    assert "no column 'key'" in refusal(content, **flags, id_column="key")


def test_a_beir_folder(write, tmp_path):
    def lines(prefix, texts, **more):
        records = ({"_id": f"{prefix}{n}", **more, "text": each} for n, each in enumerate(texts))
        return "\n".join(map(json.dumps, records))

    write(lines("q", ["why tides", "what moss"], metadata={"d0": "SUPPORT"}), "queries.jsonl")
    write(lines("d", BOOKS, title=""), "corpus.jsonl")
    write("query-id\tcorpus-id\tscore\nq0\td0\t1\nq0\td2\t0\n", "qrels/train.tsv")
    write("query-id\tcorpus-id\tscore\nq1\td1\t1\n", "qrels/test.tsv")
    found = read_splits(tmp_path, Reading(corpus="none"), hold_out=False)
    assert rows(found.train) == [("why tides", BOOKS[0], "1"), ("why tides", BOOKS[2], "0")]
    assert rows(found.test) == [("what moss", BOOKS[1], "1")]
    assert found.train.implied.by_query and found.pool == BOOKS
    assert {each.name for each in found.unused} == {"metadata", "title"}


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_trec_judgements_beside_tables_without_a_header(write, tmp_path, separator):
    write("301\twhy are there tides\n302\twhat is peat moss\n", "queries.train.tsv")
    write(text(enumerate(BOOKS), "\t"), "collection.tsv")
    write(text([(301, 0, 0, 1), (301, 0, 3, 0), (302, 0, 4, 1)], separator), "qrels.train.tsv")
    train = read_splits(tmp_path, Reading(corpus="none"), hold_out=False).train
    assert train.text_b == [BOOKS[0], BOOKS[3], BOOKS[4]] and train.labels == ["1", "0", "1"]
    assert train.text_a[2] == "what is peat moss" and train.implied.by_query
