"""`match` and `dedupe` by the fields alone: with no labels, with answers, and once saved."""

import numpy as np
import pandas as pd
import pytest
from made_up_records import organisations, people, products
from sklearn.metrics.cluster import pair_confusion_matrix

import pairtune
from pairtune import PairtuneError
from pairtune.cli import main
from pairtune.linking.answer_lines import meaning
from pairtune.linking.questions import estimate

FIRMS, ENTITIES = organisations(80, seed=7)
ENTITY_OF = dict(zip(FIRMS["id"], ENTITIES, strict=True))
IS_FIRST = ~pd.Series(ENTITIES).duplicated().to_numpy()


def precision_and_recall(result, entities):
    (_, wrong), (missed, right) = pair_confusion_matrix(entities, result.to_frame()["cluster"])
    return right / (right + wrong), right / (right + missed)


def write_labels(path, *rows):
    pd.DataFrame(rows, columns=["id_a", "id_b", "label"]).to_csv(path, index=False)
    return path


def answer(path, entity_of):
    asked = pd.read_csv(path, dtype=str, keep_default_na=False)
    same = asked["id_a"].map(entity_of) == asked["id_b"].map(entity_of)
    asked.assign(label=same.map({True: "Yes", False: "no"})).to_csv(path, index=False)
    return asked


@pytest.mark.parametrize("make", [organisations, people, products])
def test_dedupe_finds_the_duplicates_and_spares_relatives_and_sizes(make):
    table, entities = make(150, seed=7)
    precision, recall = precision_and_recall(pairtune.dedupe(file=table), entities)
    assert precision > 0.98
    assert recall > 0.9


@pytest.mark.parametrize("make", [organisations, people, products])
def test_a_table_with_no_duplicates_keeps_its_rows(make):
    table, _ = make(300, copies=[1], seed=7)
    assert pairtune.dedupe(file=table)["clusters"] >= 299


def test_tables_with_nothing_in_common_have_no_matches():
    first, second = (organisations(150, copies=[1], seed=seed)[0] for seed in (1, 2))
    assert pairtune.match(table_a=first, table_b=second)["rows"] == 0


def test_neither_the_order_of_rows_nor_their_case_changes_a_cluster():
    turned = FIRMS[::-1].assign(name=FIRMS["name"].str.swapcase())
    first, second = (pairtune.dedupe(file=table).to_frame() for table in (FIRMS, turned))
    assert pd.factorize(second["cluster"][::-1])[0].tolist() == (first["cluster"] - 1).tolist()


def test_columns_are_paired_by_their_values_and_many_rows_may_match_one():
    names = {"phone": "tel", "city": "town", "name": "firm", "address": "where"}
    register = FIRMS[IS_FIRST][["id", *names]].rename(columns=names).assign(remark="checked")
    result = pairtune.match(table_a=FIRMS[~IS_FIRST], table_b=register)
    assert {column["a"]: column["b"] for column in result["columns"]} == names
    assert "remark" in str(result)
    found = result.to_frame()
    assert (found["id_a"].map(ENTITY_OF) == found["id_b"].map(ENTITY_OF)).all()
    assert len(found) > 0.95 * (~IS_FIRST).sum()


def test_tables_that_share_no_column_are_refused():
    other = pd.DataFrame({"width": ["7777", "8888"] * 5, "colour": ["zzz", "qqq"] * 5})
    with pytest.raises(PairtuneError, match="share no column"):
        pairtune.match(table_a=FIRMS[["name", "city"]], table_b=other)
    cities = pd.DataFrame({"width": range(1000, 5000, 100), "city": ["Leeds", "Exeter"] * 20})
    with pytest.raises(PairtuneError, match="share no column"):
        pairtune.match(table_a=FIRMS[["name", "city"]], table_b=cities)


def test_answers_are_obeyed_even_for_exact_copies(tmp_path):
    table = pd.concat([FIRMS, FIRMS[:1].assign(id="copy")])
    stranger = FIRMS["id"][ENTITIES[1] != ENTITIES].iloc[-1]
    labels = write_labels(tmp_path / "labels.csv", ("r0", "copy", 0), ("r1", stranger, 1))
    cluster = pairtune.dedupe(file=table, labels=labels).to_frame().set_index("id")["cluster"]
    assert cluster["r0"] != cluster["copy"]
    assert cluster["r1"] == cluster[stranger]

    tables = {"table_a": FIRMS, "table_b": FIRMS}
    labels = write_labels(tmp_path / "labels.csv", ("r0", "r0", "no"), ("r1", stranger, "yes"))
    found = pairtune.match(**tables, labels=labels).to_frame()
    pairs = set(zip(found["id_a"], found["id_b"], strict=True))
    assert ("r0", "r0") not in pairs
    assert ("r1", stranger) in pairs


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("r0", "r1", 1), ("r0", "nobody", 0)], r"line 3: .* no row with the id 'nobody'"),
        ([("r0", "r1", 1), ("r1", "r0", 0)], r"line 3: .* contradicts .*line 2"),
        ([("r0", "r1", 1), ("r1", "r2", 1), ("r2", "r0", 0)], r"line 4: .*line 3 and .*line 2"),
        ([("r0", "r1", "perhaps not")], r"line 2: the label 'perhaps not'"),
    ],
)
def test_a_bad_answer_is_named_by_its_line(tmp_path, rows, message):
    with pytest.raises(PairtuneError, match=message):
        pairtune.dedupe(file=FIRMS, labels=write_labels(tmp_path / "labels.csv", *rows))


@pytest.mark.parametrize("as_file", [False, True])
def test_true_cluster_ids_are_labels_and_no_field(tmp_path, as_file):
    truth = [str(entity) if entity < 40 else "" for entity in ENTITIES]
    table, labels = FIRMS.assign(group=truth), "group"
    if as_file:
        table[["id", "group"]].to_csv(tmp_path / "truth.csv", index=False)
        table, labels = FIRMS, tmp_path / "truth.csv"
    result = pairtune.dedupe(file=table, labels=labels)
    assert [column["a"] for column in result["columns"]] == ["name", "address", "city", "phone"]
    clusters = result.to_frame()["cluster"][ENTITIES < 40]
    assert (pd.factorize(clusters)[0] == pd.factorize(ENTITIES[ENTITIES < 40])[0]).all()


@pytest.mark.slow
def test_answering_questions_improves_the_result_and_measures_it(tmp_path):
    table, entities = organisations(200, seed=3)
    table = table[["id"]].assign(name=[name[:4] + name[6:12] for name in table["name"]])
    entity_of = dict(zip(table["id"], entities, strict=True))
    first, second = tmp_path / "first.csv", tmp_path / "second.csv"
    before = pairtune.dedupe(file=table, questions=first, top=60)
    assert before["estimate"] is None
    asked = answer(first, entity_of)
    assert list(asked) == ["id_a", "id_b", "label", "name_a", "name_b"]
    assert len(asked) == 60
    assert set(asked["label"]) == {""}

    pairtune.dedupe(file=table, labels=first, questions=second, top=60)
    assert answer(second, entity_of).merge(asked, on=["id_a", "id_b"]).empty
    after = pairtune.dedupe(file=table, labels=f"{first},{second}")
    assert sum(precision_and_recall(after, entities)) > sum(precision_and_recall(before, entities))
    assert after["estimate"]["pairs"] >= 24
    for name, true in zip(
        ("precision", "recall"), precision_and_recall(after, entities), strict=True
    ):
        low, high = after["estimate"][f"{name}_interval"]
        assert low - 0.02 < true < high + 0.02
        assert low < high


def test_a_rarely_drawn_pair_stands_for_more_candidates():
    linked, truth = np.array([True, True, False]), np.array([True, False, True])
    scores = estimate(linked, truth, np.array([1.0, 1.0, 9.0]), settled=0, open_links=2)
    assert (scores["precision"], scores["recall"]) == (0.5, 0.1)


@pytest.mark.slow
def test_the_answers_train_a_model_as_they_are(train, tmp_path):
    pairtune.dedupe(file=FIRMS, questions=tmp_path / "asked.csv", top=60)
    answer(tmp_path / "asked.csv", ENTITY_OF)
    run = train(tmp_path / "run", data_dir=tmp_path / "asked.csv", epochs=1)
    result = pairtune.dedupe(run, FIRMS, labels=tmp_path / "asked.csv")
    assert result["scored_pairs"] > 0
    assert min(precision_and_recall(result, ENTITIES)) > 0.95


def test_a_saved_matcher_gives_the_same_answers_and_suits_new_tables(tmp_path):
    twin = FIRMS["id"][np.bincount(ENTITIES).argmax() == ENTITIES]
    FIRMS.to_csv(tmp_path / "firms.csv", index=False)
    write_labels(tmp_path / "labels.csv", (twin.iloc[0], twin.iloc[-1], 0))

    def run(output, *flags):
        files = ["--file", tmp_path / "firms.csv", "--output", tmp_path / output]
        assert main(["dedupe", *map(str, [*files, *flags])]) == 0
        return (tmp_path / output).read_text()

    first = run("first.csv", "--labels", tmp_path / "labels.csv", "--save", tmp_path / "saved")
    assert run("second.csv", "--checkpoint", tmp_path / "saved") == first
    assert "leeds" not in (tmp_path / "saved" / "matcher.json").read_text().lower()

    table, entities = organisations(60, seed=8)
    result = pairtune.dedupe(tmp_path / "saved", table[table.columns[::-1]])
    assert min(precision_and_recall(result, entities)) > 0.9
    with pytest.raises(PairtuneError, match="compares the column 'phone'"):
        pairtune.dedupe(tmp_path / "saved", table.drop(columns="phone"))


def test_questions_never_replace_the_answers(tmp_path):
    labels = write_labels(tmp_path / "labels.csv", ("r0", "r1", 0))
    with pytest.raises(PairtuneError, match="--questions .* is the file being read"):
        pairtune.dedupe(file=FIRMS, labels=labels, questions=labels, overwrite=True)


@pytest.mark.parametrize("cells", [["only one"], ["same", "SAME"], ["?", "!"]])
def test_the_smallest_tables_come_back_whole(cells, tmp_path):
    table = pd.DataFrame({"name": cells})
    found = pairtune.dedupe(file=table, questions=tmp_path / "asked.csv").to_frame()
    assert found["name"].tolist() == cells
    assert found["cluster"].nunique() == len({cell.lower() for cell in cells})


def test_an_answer_may_be_any_spelling_of_one_or_zero_and_no_other_number():
    assert [meaning(label, "") for label in ("1.00", "1E+00", "0,0", "NaN")] == [1, 1, 0, None]
    for label in ("-1", ".1", "1.5"):
        with pytest.raises(PairtuneError, match="is no answer"):
            meaning(label, "")


def test_tables_may_be_given_first_or_after_a_checkpoint():
    table, a, b = FIRMS[:30], FIRMS[:30], FIRMS[20:40]
    clusters = pairtune.dedupe(file=table).to_frame()
    assert pairtune.dedupe(table).to_frame().equals(clusters)
    assert pairtune.dedupe(table, checkpoint=None).to_frame().equals(clusters)
    assert pairtune.match(a, b).to_frame().equals(pairtune.match(None, a, table_b=b).to_frame())
    with pytest.raises(PairtuneError, match="By position, give only file"):
        pairtune.dedupe(None, table, file=table)
