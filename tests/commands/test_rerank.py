"""`rerank` on queries and passages as people save them."""

import pytest
from tiny import save_random_model

import pairtune
from pairtune import PairtuneError

TEXTS = ["The stock market closes at four.", "A pear is a fruit.", "The bus leaves the market."]
LIST = "corpus.txt", "\n".join(TEXTS)
QUESTIONS = "What is the best pear for a cake?\nWhen does the last bus leave the town?\n"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_random_model(tmp_path_factory.mktemp("model"), head=True, num_labels=2)


@pytest.fixture
def rerank(model, tmp_path):
    """rerank(queries, corpus): each is a file's name and its text."""

    def run(queries, corpus=LIST, output=None, **settings):
        for name, text in (queries, corpus):
            (tmp_path / name).write_text(text, encoding="utf-8")
        result = pairtune.rerank(
            model, tmp_path / queries[0], output, corpus=tmp_path / corpus[0], **settings
        )
        return result if output else result.to_frame()

    return run


@pytest.mark.parametrize(
    ("name", "first", "settings", "is_a_query"),
    [
        ("queries.txt", "stock market", {}, True),
        ("queries.txt", "market", {}, True),
        ("queries.txt", "Query", {}, False),
        ("queries.txt", "market", {"header": "yes"}, False),
        ("queries.csv", "stock market", {"header": "no"}, True),
    ],
)
def test_the_first_line_of_a_list_is_a_query(name, first, settings, is_a_query, rerank):
    found = rerank((name, f"{first}\n{QUESTIONS}"), **settings)
    assert list(found["query"].unique()) == [first] * is_a_query + QUESTIONS.splitlines()


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("corpus.csv", "id,text\n", "{},{}\n"),
        ("corpus.csv", "faq,answer\n", "{},{}\n"),
        ("corpus.tsv", "", "{}\t{}\n"),
        ("corpus.jsonl", "", '{{"_id": "{}", "title": "", "text": "{}"}}\n'),
    ],
)
def test_ids_with_spaces_are_kept(name, header, row, rerank, tmp_path):
    ids = ["FAQ 7", "FAQ 12", "FAQ 3"]
    corpus = name, header + "".join(row.format(*each) for each in zip(ids, TEXTS, strict=True))
    found = rerank(("queries.txt", "pear\n"), corpus)
    assert found[["doc_id", "passage"]].values.tolist() == [["FAQ 12", TEXTS[1]]]
    with pytest.raises(PairtuneError, match="cannot hold the id 'FAQ 12'"):
        rerank(("queries.txt", "pear\n"), corpus, tmp_path / "out.trec")


@pytest.mark.parametrize(("queries", "expected"), [("zebra\npear\n", ["pear"]), ("zebra\n", [])])
def test_a_query_that_matches_nothing_gets_no_rows(queries, expected, rerank, capsys):
    assert list(rerank(("queries.txt", queries))["query"]) == expected
    assert "no results for 1 of the queries" in capsys.readouterr().err


def test_equal_scores_are_ranked_as_trec_eval_would(rerank):
    corpus = (
        "corpus.csv",
        "id,text\n" + "".join(f"{key},{TEXTS[1]}\n" for key in ("d10", "d9", "d2")),
    )
    found = rerank(("queries.txt", "pear\n"), corpus, batch_size=1)
    assert found.score.nunique() == 1 and list(found.doc_id) == ["d9", "d2", "d10"]
