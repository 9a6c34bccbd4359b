import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from token_helpers import make_pairs

from pairtune.data.doubts import find_doubt, refuse_doubtful_labels
from pairtune.data.findings import find, leaked
from pairtune.data.pairs import Splits
from pairtune.data.tokens.sequences import Limits, Tokens
from pairtune.data.tokens.warnings import token_warnings
from pairtune.tasks import kind_of
from pairtune.utils.errors import PairtuneError


def rows(*triples):
    return make_pairs(*zip(*triples, strict=True))


def labelled(labels, prefix="train"):
    return rows(*[(f"{prefix} {n}", "b", label) for n, label in enumerate(labels)])


def problems(train, dev=None, test=None, task="auto"):
    found = find(Splits(train, dev, test), kind_of(task)).problems
    return {(each.kind, each.split): (each.count, each.lines) for each in found}


def test_clean_data_has_no_problems_and_its_labels_are_counted():
    findings = find(Splits(labelled("10101"), labelled("01", "dev"), labelled([None], "test")))
    assert findings.problems == []
    assert findings.short() == [
        "train: 5 rows; 0: 2 (40.0%), 1: 3 (60.0%)",
        "dev: 2 rows; 0: 1 (50.0%), 1: 1 (50.0%)",
        "test: 1 row; 1 unlabelled",
    ]


def test_duplicates_conflicts_and_gaps_have_line_numbers():
    train = rows(
        ("a cat", "a dog", "1"),
        ("x", "y", "0"),
        ("A  cat", "a dog ", "1"),
        ("x", "y", "1"),
        ("a dog", "a cat", "0"),
        ("\u3000 ", "z", "0"),
        ("a cat", "a dog", None),
    )
    assert problems(train) == {
        ("duplicate", "train"): (1, [[2, 4]]),
        ("conflict", "train"): (1, [[3, 5]]),
        ("empty_text", "train"): (1, [[7]]),
        ("unlabelled", "train"): (1, [[8]]),
    }


def test_leaks_are_found_swapped_and_in_other_case_and_spacing():
    train = rows(("a cat", "a dog", "1"), ("Straße, ja", "y", "0"))
    test = rows(("a", "cata dog", "1"), ("a dog", "a cat", "0"), ("STRASSE ,\xa0JA", "y", "0"))
    assert leaked(train, test).tolist() == [False, True, True]
    assert problems(train, test=test) == {("leak", "test"): (2, [[3, 2], [4, 3]])}
    assert find(Splits(train, None, test)).lines()[-1] == (
        "test: 2 rows (66.7%) also in train, 1 with the texts swapped "
        "(line 3 = train line 2; line 4 = train line 3)."
    )


def test_single_texts_and_empty_splits():
    train = make_pairs(["One", "two\0", "\ud800"])
    assert leaked(train, make_pairs(["three", "one"])).tolist() == [False, True]
    assert leaked(make_pairs([]), train).tolist() == [False] * 3
    assert problems(make_pairs([]), train, make_pairs([])) == {}


TEXT = st.text("aAb ", max_size=2)
ROWS = st.lists(st.tuples(TEXT, TEXT, st.sampled_from("01")), min_size=1, max_size=25)


@given(ROWS, ROWS)
def test_counts_agree_with_plain_sets(train, test):
    def fold(table):
        return [(a.lower().replace(" ", ""), b.lower().replace(" ", ""), y) for a, b, y in table]

    seen = {frozenset(row[:2]) for row in fold(train)}
    expected = [frozenset(row[:2]) in seen for row in fold(test)]
    assert leaked(rows(*train), rows(*test)).tolist() == expected
    found, distinct = problems(rows(*train)), set(fold(train))
    assert found.get(("duplicate", "train"), [0])[0] == len(train) - len(distinct)
    assert found.get(("conflict", "train"), [0])[0] == len(distinct) - len(
        {row[:2] for row in distinct}
    )


def test_faults_of_labels():
    assert problems(labelled("000")) == {("one_class", "train"): (3, [])}
    assert problems(labelled("0" * 9 + "1")) == {("imbalance", "train"): (1, [])}
    assert problems(labelled("0" * 9 + "1"), task="ranking") == {}
    assert problems(labelled(map(str, range(30)))) == {("many_classes", "train"): (30, [])}
    assert problems(labelled("01"), labelled("021", "dev")) == {("unseen_label", "dev"): (1, [[3]])}


def test_scores_are_summarized_and_a_word_among_them_is_found():
    train = labelled(["0.5", "0.5", "high", "3.5"])
    findings = find(Splits(train, None, None), kind_of("regression"))
    assert findings.summaries["train"]["scores"] == pytest.approx(
        {"min": 0.5, "mean": 1.5, "max": 3.5}
    )
    assert problems(train, task="regression") == {("not_a_number", "train"): (1, [[4]])}


def test_findings_stay_small_however_much_is_wrong():
    train = rows(*[(f"a{n % 500}", "", str(n % 7)) for n in range(20_000)])
    findings = find(Splits(train, train, train))
    assert len(json.dumps(findings.to_dict())) < 400_000
    assert max(map(len, findings.lines())) < 400
    assert len(findings.short()) == 3 + 3


def test_token_warnings():
    def warnings(**counts):
        return token_warnings(Tokens([0] * 1000, None, range(101), **counts), Limits(10), "m")

    assert warnings(cut=1, unknown=1) == []
    assert "30.0% of the rows are cut at --max_length 10," in warnings(cut=30)[0]
    assert "25.0% of the tokens are unknown to m" in warnings(unknown=250)[0]


def test_texts_that_train_has_in_other_pairs_are_counted():
    train = rows(*[(f"Claim {n}", f"Source {n}", str(n % 2)) for n in range(10)])
    test = rows(*[(f"New {n}", f"source {n}", str(n % 2 ^ 1)) for n in range(5, 15)])
    findings = find(Splits(train, None, test))
    assert findings.summaries["test"]["shared_texts"] == 5
    assert "5 rows (50.0%) with a text that train has" in findings.lines()[-1]
    assert "5 with another label there (line 2 = train line 7;" in findings.lines()[-1]


def test_a_few_topics_are_meant_to_be_in_every_split():
    def posts(numbers):
        return rows(*[(f"Target {n % 5}", f"Post {n}", str(n % 2)) for n in numbers])

    splits = Splits(posts(range(100)), posts(range(100, 120)), None)
    assert find(splits).problems == []
    assert find(splits, kind_of("ranking")).summaries["dev"]["shared_texts"] == 20


@pytest.mark.parametrize(("first_query", "shared"), [(5, 5), (10, 0)])
def test_a_searchs_splits_may_share_passages_but_not_queries(first_query, shared):
    def searched(queries):
        pairs = rows(*[(f"Query {n}", f"Passage {at}", "1") for at, n in enumerate(queries)])
        return replace(pairs, first_stage=[1.0] * len(pairs))

    splits = Splits(searched(range(10)), None, searched(range(first_query, first_query + 10)))
    assert find(splits).summaries["test"]["shared_texts"] == shared


@pytest.mark.parametrize(
    ("odd", "usual", "words"),
    [("3.8", "01", "fraction"), ("[0, 1]", "01", "several"), ("a|b", "ab", "several")],
)
def test_doubtful_labels_are_refused(odd, usual, words):
    splits = Splits(labelled(usual * 10), labelled([*usual, odd]), None)
    with pytest.raises(PairtuneError, match=f"line 4: .*{words}"):
        refuse_doubtful_labels(splits, kind_of("auto"))
    assert find_doubt(replace(splits, is_replay=True), kind_of("auto")) is None
    assert (find_doubt(splits, kind_of("regression")) is None) == ("[" not in odd)


@pytest.mark.parametrize("labels", [["0", "2.5", "4", "3.5"], ["Food, drink", "Toys", "(no idea)"]])
def test_scores_and_names_with_commas_are_not_in_doubt(labels):
    assert find_doubt(Splits(labelled(labels * 9), None, None), kind_of("auto")) is None


def test_a_group_on_both_sides_of_a_split_is_found():
    train = replace(labelled("1010"), group_ids=["g1", "g1", "g2", "g2"])
    dev = replace(labelled("101", "dev"), group_ids=["g3", "g2", "g3"])
    assert problems(train, dev)["shared_group", "dev"] == (1, [[3]])
