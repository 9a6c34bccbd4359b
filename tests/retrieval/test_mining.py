"""Negatives for data that has only matches."""

from collections import Counter
from dataclasses import replace

from pairtune import compat
from pairtune.data import repeats
from pairtune.data.fingerprints import fingerprint
from pairtune.data.pairs import Pairs, Splits
from pairtune.data.vocabulary import text_key, text_keys
from pairtune.retrieval.matches import with_negatives

CORPUS = [f"Rule {at} says how firm {at % 7} reports its trades" for at in range(100)]


def matches(rows):
    first, second = zip(*rows, strict=True)
    return replace(Pairs.of(list(first), list(second)), labels=["1"] * len(first))


def negatives(pairs):
    rows = zip(pairs.text_a, pairs.text_b, pairs.labels, strict=True)
    return [(a, b) for a, b, label in rows if label == "0"]


def mined_for(rows, count=3, **how):
    return negatives(with_negatives(Splits(matches(rows), None, None), count, **how).train)


def test_each_match_gets_its_negatives_though_queries_share_passages():
    # Each question shares a passage with the next, so all of them form one chain.
    rows = [(f"What does rule {at} say?", CORPUS[at + step]) for at in range(30) for step in (0, 1)]
    mined = mined_for(rows)
    assert set(Counter(query for query, _ in mined).values()) == {6}
    assert len(set(mined)) == len(mined) == 180
    assert not set(mined) & set(rows)


def test_negatives_come_from_the_whole_corpus():
    mined = mined_for([("What does rule 77 say?", CORPUS[0])], corpus=CORPUS)
    assert len(mined) == 3
    assert mined[0][1] == CORPUS[77]


def test_a_query_that_is_spelled_like_nothing_still_gets_negatives():
    assert len(mined_for([("什么规则", CORPUS[0])], corpus=CORPUS)) == 3


def test_a_match_is_no_negative_in_another_case_or_spacing():
    rows = [("Red lamp", "Lamp, red"), ("RED  LAMP", "A red lamp"), ("Blue lamp", "LAMP,  RED")]
    mined = mined_for(rows, corpus=["lamp, red", "red lamp", "Green lamp"])
    assert {b for a, b in mined if "red" in a.lower()} == {"Green lamp"}


def test_the_same_text_means_one_thing_to_the_miner_the_leak_check_and_a_fingerprint():
    texts = ["Café noir", " CAFÉ\u00a0 noir\u200b", "Cafénoir", "Cafe noir"]
    is_same = [True, True, True, False]
    keys = repeats.text_keys(Pairs.of(texts, None))[0]
    assert (keys == keys[0]).tolist() == is_same
    assert [fingerprint(text) == fingerprint(texts[0]) for text in texts] == is_same
    assert mined_for([("black coffee", texts[0])], corpus=texts) == [("black coffee", texts[3])]


def test_stored_keys_keep_their_values():
    """These are what 0.2.0 gave."""
    assert text_key("Straße 7\0") == text_keys(["x", "STRASSE7"])[1] == 5068210147934144134
    assert fingerprint("Straße 7") == "RlXmRuql"
    assert compat.older_fingerprint("a\u200bb") == "NMLJbt7b"


def test_a_duplicate_of_a_duplicate_is_no_negative():
    rows = [("lamp one", "lamp two"), ("lamp two", "lamp three"), ("desk", "table")]
    assert [b for a, b in mined_for(rows) if a == "lamp one"] == ["table"]


def test_without_a_corpus_no_text_of_dev_is_trained_on():
    rows = [(f"What does rule {at} say?", CORPUS[at]) for at in range(12)]
    mined = with_negatives(Splits(matches(rows[:8]), matches(rows[8:]), None), 3)
    assert set(mined.train.text_b) == set(CORPUS[:8])
