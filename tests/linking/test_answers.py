"""An answer is about two records, whatever becomes of their table's rows and columns."""

import random
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from made_up_records import organisations

import pairtune
from pairtune import PairtuneError
from pairtune.data.records import read_records
from pairtune.data.settings import Reading
from pairtune.linking.matcher import Matcher
from pairtune.linking.settings import Linking
from pairtune.linking.tables import DistinctRecords

FIRMS = organisations(30, seed=7)[0].drop(columns="id")
FIRMS = FIRMS[~FIRMS.map(str.lower).duplicated()].reset_index(drop=True)
PAYMENTS = pd.DataFrame(
    {
        "payer": payer,
        "account": f"0{1000 + number}",
        "date": f"2024-{month:02}-15",
        "barcode": str(4006381333931 + 100 * number + month),
        "note": "@home" if month % 2 else "- office",
    }
    for number, payer in enumerate(["Elm Works", "Oak Mill", "Ash Yard"])
    for month in range(1, 13)
)


def with_ids(table, kind):
    """The table with no ids, with ids that are dealt anew, or with ids that stay with a row."""
    if kind == "none":
        return table
    counted = range(1, len(table) + 1)
    return table.assign(id=counted if kind == "counted" else [f"k{7 * n}" for n in table.index])


def ask(table, path, ids="none", top=15):
    """Write questions, and answer all with no. Returns the pairs, by the table's index."""
    shown = with_ids(table, ids)
    pairtune.dedupe(file=shown, questions=path, top=top)
    asked = pd.read_csv(path, dtype=str, keep_default_na=False)
    asked.assign(label="no").to_csv(path, index=False)
    names = shown["id"] if "id" in shown else range(1, len(table) + 1)
    index = dict(zip(map(str, names), table.index, strict=True))
    return {frozenset((index[a], index[b])) for a, b in zip(asked.id_a, asked.id_b, strict=True)}


def obeyed(table, **settings):
    """The labelled pairs of rows, by the table's index."""
    matcher = Matcher(Linking(**settings), [table])
    rows = table.index[matcher.tables.left.first_rows]
    return {frozenset((rows[a], rows[b])) for a, b in matcher.labelled.pairs}


def changed(table, seed):
    """The table after some of: sorting, deleting rows, and adding, moving or renaming columns."""
    draw = random.Random(seed)
    if draw.random() < 0.6:
        table = table.sample(frac=1, random_state=seed)
    table = table.drop(draw.sample(list(table.index), draw.choice([0, 1, 5])))
    if draw.random() < 0.6:
        table = table.assign(remark=draw.choices(["checked", "open", ""], k=len(table)))
    names = list(table)
    if draw.random() < 0.6:
        table = table[draw.sample(names, len(names))]
    renamed = draw.sample(names, draw.choice([0, 1, len(names)]))
    return table.rename(columns={name: f"veld {'abcdef'[at]}" for at, name in enumerate(renamed)})


@pytest.mark.parametrize("ids", ["none", "counted", "own"])
@pytest.mark.parametrize("table", [FIRMS, PAYMENTS], ids=["firms", "payments"])
def test_answers_follow_their_records_in_a_file_and_in_a_saved_matcher(table, ids, tmp_path):
    labels, saved = tmp_path / "answers.csv", tmp_path / "saved"
    pairs = ask(table, labels, ids)
    pairtune.dedupe(file=with_ids(table, ids), labels=labels, save=saved)
    for seed in range(8):
        later = with_ids(changed(table, seed), ids)
        left = {pair for pair in pairs if pair <= set(later.index)}
        assert obeyed(later, labels=labels) == left, seed
        assert obeyed(later, checkpoint=saved) == left, seed


def test_answers_about_two_tables_follow_their_records(tmp_path):
    first, second, labels = FIRMS[::2], FIRMS[1::2], tmp_path / "answers.csv"
    pairtune.match(table_a=first, table_b=second, questions=labels, top=10)
    asked = pd.read_csv(labels).assign(label="✓")
    asked.to_csv(labels, index=False)
    pairtune.match(table_a=first, table_b=second, labels=labels, save=tmp_path / "saved")
    later = [first[::-1].rename(columns={"name": "firm"}), second[::-1][second.columns[::-1]]]
    for settings in ({"labels": labels}, {"checkpoint": tmp_path / "saved"}):
        matcher = Matcher(Linking(**settings), later)
        names = matcher.tables.left.column("firm"), matcher.tables.right.column("name")
        found = sorted((names[0][a], names[1][b]) for a, b in matcher.labelled.pairs)
        assert found == sorted(zip(asked.name_a, asked.name_b, strict=True))


@pytest.mark.parametrize("ids", ["none", "counted"])
def test_an_answer_never_passes_to_the_look_alike_that_takes_its_place(ids, tmp_path, capsys):
    (pair,) = ask(PAYMENTS, tmp_path / "answers.csv", ids, top=1)
    assert not obeyed(with_ids(PAYMENTS.drop(max(pair)), ids), labels=tmp_path / "answers.csv")
    assert "Left out 1 answer about a record that is gone" in capsys.readouterr().err


def test_answers_about_another_table_are_refused(tmp_path):
    ask(FIRMS, tmp_path / "answers.csv")
    for other in (PAYMENTS, organisations(40, seed=8)[0].drop(columns="id")):
        with pytest.raises(PairtuneError, match="line 2: the records of this answer are not in"):
            pairtune.dedupe(file=other, labels=tmp_path / "answers.csv")


def test_a_record_that_was_corrected_in_place_keeps_its_answers(tmp_path):
    pairs = ask(FIRMS, tmp_path / "answers.csv", "own")
    corrected = with_ids(FIRMS, "own")[::-1].copy()
    corrected.loc[min(map(min, pairs)), "name"] = "Under New Owners"
    assert obeyed(corrected, labels=tmp_path / "answers.csv") == pairs


@pytest.mark.parametrize("form", ["%d.%m.%y", "%m/%d/%Y", "%d-%b-%y", "%B %d, %Y"])
def test_answers_outlast_a_spreadsheets_spelling_of_numbers_and_dates(form, tmp_path):
    labels = tmp_path / "answers.csv"
    pairs = ask(PAYMENTS, labels)
    sheet = pd.read_csv(labels)
    for side in "ab":
        sheet[f"date_{side}"] = pd.to_datetime(sheet[f"date_{side}"]).dt.strftime(form)
        sheet[f"barcode_{side}"] = [f"{code:.5E}" for code in sheet[f"barcode_{side}"]]
    sheet.to_csv(labels, index=False, sep=";")
    assert obeyed(PAYMENTS[::-1], labels=labels) == pairs


def test_copies_that_are_marked_as_different_stay_apart(tmp_path):
    table, labels = pd.concat([FIRMS, FIRMS[:1]]), tmp_path / "answers.csv"
    cells = {f"{name}_{side}": FIRMS[name][0] for name in FIRMS for side in "ab"}
    pd.DataFrame([{"id_a": 1, "id_b": len(table), "label": "✗"} | cells]).to_csv(
        labels, index=False
    )
    pairtune.dedupe(file=table, labels=labels, save=tmp_path / "saved")
    later = table.sort_values("name")
    for settings in ({"labels": labels}, {"checkpoint": tmp_path / "saved"}):
        clusters = pairtune.dedupe(file=later, **settings).to_frame()["cluster"]
        assert clusters[later.index == 0].nunique() == 2


def test_matches_with_a_label_column_added_are_answers(tmp_path):
    first, second = FIRMS[::2], FIRMS[1::2]
    found = pairtune.match(table_a=first, table_b=second).to_frame()
    found.assign(label=0).to_csv(tmp_path / "checked.csv", index=False)
    again = pairtune.match(table_a=first[::-1], table_b=second, labels=tmp_path / "checked.csv")
    assert len(found) and again.to_frame().merge(found, on=["text_a", "text_b"]).empty


@pytest.mark.parametrize("flag", ["questions", "output"])
@pytest.mark.parametrize("column", ["label", "Answer"])
def test_overwrite_never_replaces_answers(flag, column, tmp_path):
    path = tmp_path / "round1.csv"
    for _ in range(2):
        pairtune.dedupe(file=FIRMS, questions=path, top=5, overwrite=True)
    asked = pd.read_csv(path).drop(columns="label")
    asked.assign(**{column: ["", "", "1", "", ""]}).to_csv(path, index=False)
    before = path.read_bytes()
    with pytest.raises(PairtuneError, match=f"--{flag} .* holds answers, .* line 4"):
        pairtune.dedupe(file=FIRMS, overwrite=True, **{flag: path})
    assert path.read_bytes() == before


@pytest.mark.parametrize("seed", range(5))
def test_records_are_numbered_alike_in_any_order_of_rows_and_columns(seed):
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(draw.choice(["elm", "oak", "ash", ""], (60, 3)), columns=["p", "q", "r"])
    other = table.sample(frac=1, random_state=seed)[["r", "p", "q"]].set_axis([*"xyz"], axis=1)
    other = other[(other != "").any(axis=1)].assign(source="survey")
    first, second = (DistinctRecords(read_records(each, Reading())) for each in (table, other))
    assert first.record_of[other.index].tolist() == second.record_of.tolist()
    assert len(second) == len(other.drop_duplicates())


def test_a_column_that_counts_the_rows_may_be_filled_anew(tmp_path):
    def counted(table):
        return table.assign(position=range(1, len(table) + 1))

    labels, saved = tmp_path / "answers.csv", tmp_path / "saved"
    pairs = ask(counted(FIRMS), labels)
    pairtune.dedupe(file=counted(FIRMS), labels=labels, save=saved)
    later = counted(FIRMS[::-1])
    assert obeyed(later, labels=labels) == obeyed(later, checkpoint=saved) == pairs


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("soffice"), reason="needs LibreOffice")
def test_answers_outlast_being_saved_by_libreoffice(tmp_path):
    pairs = ask(PAYMENTS, tmp_path / "answers.csv")
    office = ["soffice", "--headless", f"-env:UserInstallation={(tmp_path / 'office').as_uri()}"]
    # It reads with commas and detects dates, and writes with semicolons. 76 is UTF-8.
    office += ["--infilter=CSV:44,34,76,1,,0,false,true"]
    office += ["--convert-to", "csv:Text - txt - csv (StarCalc):59,34,76", "--outdir", "saved"]
    subprocess.run([*office, "answers.csv"], cwd=tmp_path, check=True, capture_output=True)
    saved = tmp_path / "saved/answers.csv"
    assert ";1000;" in saved.read_text() or ";1001;" in saved.read_text()  # It was 01000.
    assert obeyed(PAYMENTS[::-1], labels=saved) == pairs
