"""Rows that are alike but not the same stay apart, until a flag or the answers say otherwise."""

import random
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from lookalikes import LOOKALIKES
from made_up_records import organisations, people

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main

VARIANTS, PAYMENTS = LOOKALIKES["variants"](), LOOKALIKES["payments"]()


def dedupe(table, **settings):
    return pairtune.dedupe(file=table, embedder="none", **settings)


def groups(table, **settings):
    """The clusters, as sets of the table's index."""
    clusters = dedupe(table, **settings).to_frame()["cluster"].to_numpy()
    return {frozenset(table.index[clusters == cluster]) for cluster in set(clusters)}


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_distinct_records_stay_distinct(kind):
    table = LOOKALIKES[kind]()
    assert dedupe(table).to_frame()["keep"].all()


def test_rows_are_no_exact_copies_if_their_spaces_part_other_words():
    flats = ["Flat 1 12 Mill Road", "Flat 11 2 Mill Road", "FLAT  1 12 mill road", "9 High St"]
    table = pd.DataFrame({"address": flats, "town": ["York", "York", "York", "Hull"]})
    assert groups(table) == {frozenset({0, 2}), frozenset({1}), frozenset({3})}


@pytest.mark.parametrize("kind", ["variants", "payments", "bills", "refunds", "twins"])
def test_true_copies_are_found_among_lookalikes(kind):
    table = LOOKALIKES[kind]()
    column = "surname" if kind == "twins" else table.columns[0]
    copies = table.sample(frac=0.7, random_state=0)
    both = pd.concat([table, copies.assign(**{column: copies[column].str[1:]})])
    found = dedupe(both.reset_index(drop=True), candidates=40).to_frame().assign(thing=both.index)
    assert found[found["keep"]]["thing"].nunique() == len(table)
    assert (~found["keep"]).sum() >= 0.9 * len(copies)


@pytest.mark.parametrize("kind", ["variants", "payments", "refunds", "doses", "flats", "twins"])
def test_two_tables_of_lookalikes_have_no_matches(kind):
    table = LOOKALIKES[kind]().sample(frac=1, random_state=0)
    halves = table[: len(table) // 2], table[len(table) // 2 :]
    assert pairtune.match(None, *halves, embedder="none")["rows"] == 0


def survey():
    rng, scale = random.Random(0), ["Agree", "Strongly agree", "Disagree", "Strongly disagree"]
    rows = [rng.choices([*scale, "Neutral"], k=6) for _ in range(200)]
    return pd.DataFrame(rows, columns=list("abcdef")).drop_duplicates()


def ledger(nothing):
    """Each payment is followed by its reversal."""
    paid = PAYMENTS.drop_duplicates("amount").rename(columns={"amount": "debit"})
    paid = paid.assign(credit=nothing)
    return pd.concat([paid, paid.assign(debit=nothing, credit=paid["debit"])])


def test_in_a_small_table_two_uses_make_a_usual_value():
    subjects = ["Maths", "Further Maths", "Biology", "History", "Art History"]
    rows = [(name, subject, "A") for name in ("Lucas Silva", "Ada Moreau") for subject in subjects]
    table = pd.DataFrame(rows, columns=["student", "subject", "grade"])
    assert dedupe(table).to_frame()["keep"].all()


@pytest.mark.parametrize(
    "table",
    [survey(), ledger(""), ledger("0.00")],
    ids=["survey", "ledger", "ledger with zeros"],
)
def test_values_that_pass_for_noise_keep_rows_apart(table):
    assert dedupe(table).to_frame()["keep"].all()
    table = table.sample(frac=1, random_state=0)
    halves = table[: len(table) // 2], table[len(table) // 2 :]
    assert pairtune.match(None, *halves, embedder="none")["rows"] == 0


def test_a_row_of_common_values_does_not_join_one_that_says_more():
    rng = random.Random(0)
    choices = ["f", "m"], range(18, 80), ["Leeds", "York", "Bath"], ["rents", "owns"]
    rows = [[rng.choice(values) for values in choices] for _ in range(200)]
    table = pd.DataFrame(rows, columns=["sex", "age", "city", "home"]).drop_duplicates()
    table["smoker"] = rng.choices(["yes", "no"], k=len(table))
    assert dedupe(pd.concat([table, table[:5].assign(smoker="")])).to_frame()["keep"].all()


@pytest.mark.parametrize(
    ("name", "start", "settings"),
    [
        ("year", 2005, {}),
        ("invoice no", 1001, {"id_column": "none", "must_agree": "invoice no"}),
        ("week", 1, {"id_column": "none", "must_agree": "Week"}),
    ],
)
def test_a_count_that_means_something_keeps_rows_apart(name, start, settings):
    payers = 10 * ["Maria Garcia", "Omar Farouk"]
    table = pd.DataFrame({name: range(start, start + 20), "payer": payers, "fee": 40})
    assert dedupe(table, **settings).to_frame()["keep"].all()


def test_a_size_counts_even_where_two_shops_word_their_names_differently():
    ours = VARIANTS[VARIANTS["size"].isin(["S", "M", "L"])]
    theirs = VARIANTS[VARIANTS["size"].isin(["M", "L", "XL"])]
    theirs = theirs.assign(name=theirs["name"] + " for men", price="19.99")
    found = pairtune.match(None, ours, theirs).to_frame()
    a, b = (t.index[found[key].astype(int) - 1] for t, key in ((ours, "id_a"), (theirs, "id_b")))
    assert a.tolist() == b.tolist()
    assert len(found) == 60


def test_one_question_names_the_column_and_each_flag_answers_it(tmp_path, capsys):
    PAYMENTS.rename(columns={"date": "paid on"}).to_csv(tmp_path / "paid.csv", index=False)
    command = ["dedupe", "--file", str(tmp_path / "paid.csv"), "--overwrite"]

    def run(*flags):
        assert main([*command, "--output", str(tmp_path / "out.csv"), *flags]) == 0
        return capsys.readouterr().out, pd.read_csv(tmp_path / "out.csv")["cluster"].nunique()

    said, clusters = run()
    assert clusters == 100
    assert "differ only in paid on the same thing? That holds back 200 pairs, such as lines" in said
    yes, no = (shlex.split(said.split(word)[1].splitlines()[0]) for word in ("Yes:", "No:"))
    for flags, expected in ((yes, 20), (no, 100)):
        said, clusters = run(*flags)
        assert clusters == expected
        assert "same thing?" not in said


def test_the_question_about_two_tables_cites_a_row_of_each():
    result = pairtune.match(None, PAYMENTS[-1:], PAYMENTS[:-1])
    assert result["rows"] == 0
    assert result["question"]["columns"] == ["date"]
    assert re.search(r"such as row 1 of A and 9\d of B", str(result))


def test_a_column_that_may_differ_loosens_no_other():
    assert dedupe(VARIANTS, may_differ="Size")["clusters"] == 30
    assert dedupe(VARIANTS, may_differ=["size", "colour"])["clusters"] == 10


def test_a_column_that_must_agree_allows_no_typo_and_no_bridge():
    firms, _ = organisations(60, seed=7)
    found = dedupe(firms, must_agree="address").to_frame().query("address != ''")
    spellings = found["address"].str.lower().str.replace(" ", "").groupby(found["cluster"])
    assert spellings.nunique().max() == 1
    assert spellings.size().max() > 1


def test_a_row_that_fits_two_things_joins_neither():
    table = pd.concat([VARIANTS, VARIANTS[:1].assign(size="")], ignore_index=True)
    assert dedupe(table)["clusters"] == len(table)


@pytest.mark.parametrize(("label", "count", "clusters"), [(1, 1, 99), (1, 3, 20), (0, 3, 100)])
def test_answers_settle_the_question_and_a_saved_matcher_remembers(
    tmp_path, label, count, clusters
):
    answers = [(f"p{5 * group}", f"p{5 * group + 1}", label) for group in range(count)]
    pd.DataFrame(answers, columns=["id_a", "id_b", "label"]).to_csv(tmp_path / "a.csv", index=False)
    table = PAYMENTS.assign(id=[f"p{row}" for row in PAYMENTS.index])
    result = dedupe(table, labels=tmp_path / "a.csv", save=tmp_path / "saved")
    assert result["clusters"] == clusters
    assert (result["question"] is None) == (count > 1)
    later = pairtune.dedupe(tmp_path / "saved", table[25:])
    assert later["clusters"] == (15 if clusters == 20 else 75)


def test_the_questions_ask_about_what_is_held_back(tmp_path):
    dedupe(PAYMENTS, questions=tmp_path / "asked.csv", top=10)
    asked = pd.read_csv(tmp_path / "asked.csv")
    assert (asked["amount_a"] == asked["amount_b"]).sum() >= 8


def test_a_saved_matcher_keeps_its_flags(tmp_path):
    dedupe(VARIANTS, may_differ="size", save=tmp_path / "saved")
    assert pairtune.dedupe(tmp_path / "saved", VARIANTS)["clusters"] == 30
    assert pairtune.dedupe(tmp_path / "saved", VARIANTS, must_agree="size")["clusters"] == 180


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"may_differ": "sise"}, "names 'sise', but the header .* has name, colour"),
        ({"may_differ": "size", "must_agree": "size"}, "both name size"),
        ({"must_agree": "id"}, "serves as the id. Add --id_column none"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(flags, message):
    with pytest.raises(PairtuneError, match=message):
        dedupe(VARIANTS.assign(id=VARIANTS.index), **flags)


@pytest.mark.parametrize("gap", ["", "N/A"])
def test_rows_that_hold_only_a_common_value_are_no_copies(gap):
    firms, _ = organisations(60, copies=[1], seed=7)
    bare = pd.DataFrame({"name": gap, "address": gap, "city": ["Leeds"] * 20, "phone": gap})
    table = pd.concat([firms.drop(columns="id"), bare, firms.drop(columns="id")[:1]])
    assert dedupe(table).to_frame()["keep"].tolist() == [True] * 80 + [False]


SYLLABLES = {
    "Chinese": list("王李张刘陈杨黄赵伟芳娜敏静磊强军洋勇艳杰"),
    "Japanese": list("佐藤鈴木高橋田中伊渡辺山本村小林加吉太郎"),
    "Korean": list("김이박최정강조윤장임민서준도현우지하은수"),
    "Thai": list("กขคงจชซดตทนบปพมยรลวส"),
    "Hindi": ["रा", "मी", "सु", "के", "नी", "ता", "वि", "जय", "प्र", "कु", "शा", "दे"],
    "Russian": ["ка", "ми", "ро", "ле", "ну", "ва", "се", "то", "ги", "бу", "жа", "до"],
}
ADDRESSES = {
    "Chinese": ("北京市{}路{}号{}栋{}室", "北京{}路{}号{}-{}"),
    "Japanese": ("東京都{}町{}丁目{}番{}号", "東京{}町{}-{}-{}"),
    "Korean": ("서울특별시 {}로{}길 {}동 {}호", "서울 {}로{}길 {}-{}"),
    "Thai": ("ถนน{}ซอย{}อาคาร{}ห้อง{}", "ถ.{}ซ.{} {}/{}"),
    "Hindi": ("{} मार्ग {} भवन {} कमरा {}", "{} मार्ग {} {}-{}"),
    "Russian": ("улица {} дом {} корпус {} квартира {}", "ул. {} д. {} к. {} кв. {}"),
}


@pytest.mark.parametrize("script", ADDRESSES)
def test_copies_are_found_in_any_script(script):
    letters, (in_full, in_short) = SYLLABLES[script], ADDRESSES[script]
    rng, originals, copies = random.Random(0), [], []
    streets = ["".join(rng.sample(letters, 3)) for _ in range(8)]
    for _ in range(200):
        name, phone = "".join(rng.sample(letters, 3)), str(rng.randrange(10**10, 10**11))
        place = rng.choice(streets), rng.randrange(1, 300), rng.randrange(1, 20), rng.randrange(999)
        originals.append((name, in_full.format(*place), phone))
        copies.append((name, in_short.format(*place), rng.choice([phone, ""])))
    table = pd.DataFrame(originals + copies[:40], columns=["a", "b", "c"])
    cluster = dedupe(table).to_frame()["cluster"].to_numpy()
    assert len(set(cluster[:200])) == 200
    assert (cluster[200:] == cluster[:40]).mean() >= 0.9


@pytest.mark.parametrize("seed", range(3))
def test_the_layout_of_a_table_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    table = people(120, seed=seed)[0].drop(columns="id")
    expected = groups(table)
    assert 120 <= len(expected) < 135
    changes = {
        "renamed": table.set_axis([f"veld {chr(97 + n)}" for n in rng.permutation(10)], axis=1),
        "columns moved": table[rng.permutation(table.columns)],
        "rows moved": table.sample(frac=1, random_state=seed),
        "columns added": table.assign(land="UK", leeg="", volgnummer=rng.permutation(len(table))),
    }
    for name, changed in changes.items():
        assert groups(changed) == expected, name
