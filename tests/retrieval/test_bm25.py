"""What BM25 finds, in several languages."""

import unicodedata

import numpy as np
import pytest
from tiny import made_up_rows

from pairtune.retrieval.bm25 import Bm25Index
from pairtune.retrieval.index import search

ENGLISH = [f"The museum number {n} is closed for the winter and opens in May" for n in range(30)]


def results(query, pool, count=5):
    return search(Bm25Index([query], pool), range(1), count)[0]


@pytest.mark.parametrize(
    ("query", "wrong", "right"),
    [
        ("vitamin D", "Foods with vitamin A", "Foods with vitamin D"),
        ("vitamin a", "Foods with vitamin D", "Foods with vitamin A"),
        ("type 2 diabetes", "What is type 1 diabetes", "What is type 2 diabetes"),
        ("a giraffe runs", "The cat and the dog", "They have running giraffes"),
        ("cafe", "The shop is closed", "The café is closed"),
        (unicodedata.normalize("NFD", "résumé"), "The sum of these", "How to write the résumé"),
        ("ＵＳＢ", "The cable", "The USB cable"),
        ("上海", "海上有船", "上海有船"),
        ("ภาษาไทย", "ยาทาแผลไฟไหม้ ภาษี", "ฉันเรียนภาษาไทย"),
        ("किताब", "कुत्ता बैठा", "यह किताब है"),
        ("பால்", "பல் வலி", "பசும் பால்"),
    ],
)
@pytest.mark.parametrize("others", [[], ENGLISH], ids=["alone", "among English"])
def test_the_right_passage_is_first_with_no_tie(query, wrong, right, others):
    found = results(query, [wrong, right, *others])
    assert found[0][0] == 1 and all(score < found[0][1] for _, score in found[1:])


@pytest.mark.parametrize(
    ("query", "pool"),
    [
        ("Haus", ["Die alten Häuser werden morgen abgerissen", "Der Zug fährt heute nicht"]),
        ("cheval", ["Les chevaux mangent dans le pré", "Le train est déjà parti ce matin"]),
        ("canción", ["Las canciones que cantaba mi abuela", "El tren sale por la mañana"]),
        ("книга", ["Мы читали интересные книги вчера", "Поезд уходит завтра утром"]),
        ("लड़का", ["लड़कों ने मैदान में खेल खेला", "आज मौसम बहुत अच्छा है"]),
    ],
)
def test_words_are_stemmed_in_the_corpus_s_language(query, pool):
    assert [place for place, _ in results(query, pool)] == [0]


def test_a_language_with_no_stemmer_keeps_its_accents():
    pool = ["Con ma trong ngôi nhà cũ của chúng tôi", "Má của tôi đang nấu cơm trong bếp"]
    assert [place for place, _ in results("má", pool)] == [1]


@pytest.mark.parametrize("query", ["zebra", "the", "", "?!"])
@pytest.mark.parametrize("pool", [ENGLISH, ["", "..."]])
def test_a_query_that_matches_nothing_has_no_results(query, pool):
    assert results(query, pool) == []


def test_ties_go_to_the_earlier_passage():
    assert [place for place, _ in results("museum", ENGLISH, 3)] == [0, 1, 2]


def test_the_scores_are_those_of_the_bm25s_library():
    from pairtune.compat.search_2 import _import_bm25s

    def coded(text):
        return [f"{word}1" for word in text.split()]  # No stemmer changes these.

    queries, pool = ([coded(row[side]) for row in made_up_rows(50)] for side in (0, 1))
    theirs = _import_bm25s().BM25()
    theirs.index(pool, show_progress=False)
    index = Bm25Index(list(map(" ".join, queries)), list(map(" ".join, pool)))
    for query, found in zip(queries, search(index, range(50), 7), strict=True):
        expected = np.sort(theirs.get_scores(query))[::-1][:7]
        assert [score for _, score in found] == pytest.approx(expected[expected > 0], rel=1e-5)
