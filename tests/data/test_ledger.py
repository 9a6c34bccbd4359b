"""Every file, column, row and flag is either used or listed as unused."""

import csv
import json
import random
import re

import openpyxl
import pytest
from pair_rows import NAMES, ROWS, headed, labelled

import pairtune
from pairtune.data.read import read_pairs, stream_rows
from pairtune.data.settings import Reading
from pairtune.splits.loading import read_splits
from pairtune.utils.errors import PairtuneError

TEXT_NAMES = ["text_a text_b", "premise hypothesis", "query passage", "Frage Antwort", "left right"]
EXTRA_COLUMNS = {
    "id": lambda rng, mark: f"{mark}",
    "remark": lambda rng, mark: f"Looked at again, says {mark}.",
    "zq7": lambda rng, mark: f"Nobody foresaw {mark} at all.",
    "genre": lambda rng, mark: rng.choice(["news", "web"]),
    "weight": lambda rng, mark: str(rng.random()),
    "colour": lambda rng, mark: rng.choice(["red", "blue"]),
    "blank": lambda rng, mark: "",
}
OTHER_FILES = ["notes.md", "extra.csv", "old_train.csv", "train.csv.bak", ".hidden", "more/x.csv"]


def generate(rng, folder):
    """Write a folder in which each text has a mark of its own. Returns {file: (names, rows)}."""
    first, second = rng.choice(TEXT_NAMES).split()
    names = [first, second, "label", *rng.sample(sorted(EXTRA_COLUMNS), rng.randint(0, 3))]
    rng.shuffle(names)
    suffix, tables = rng.choice([".csv", ".tsv", ".jsonl"]), {}
    for split in ["train", *rng.sample(["dev", "test"], rng.randint(0, 2))]:
        rows = []
        for number in range(rng.randint(4, 12)):
            mark = f"{split}{number}x"
            row = {first: f"Is {mark} the first one?", second: f"This is {mark}, the second."}
            row["label"] = str(number % 2)
            rows.append([row.get(name) or EXTRA_COLUMNS[name](rng, mark) for name in names])
        if suffix != ".jsonl":
            rows.insert(0, names)
            oddities = [names, ["Total", *[""] * (len(names) - 1)]]
            rows += rng.sample(oddities, rng.randint(0, 2))
            if rng.random() < 0.3:
                rows.insert(0, ["Exported on Monday"])
        with (folder / f"{split}{suffix}").open("w", newline="", encoding="utf-8") as file:
            if suffix == ".jsonl":
                file.writelines(
                    json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows
                )
            else:
                csv.writer(file, delimiter="," if suffix == ".csv" else "\t").writerows(rows)
        tables[split] = (f"{split}{suffix}", rows)
    for name in rng.sample(OTHER_FILES, rng.randint(0, 3)):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(headed(), encoding="utf-8")
    return names, tables


@pytest.mark.parametrize("seed", range(60))
def test_nothing_in_a_generated_folder_goes_missing(tmp_path, seed):
    rng = random.Random(seed)
    names, tables = generate(rng, tmp_path)
    try:
        found = read_splits(tmp_path, Reading(max_rows=rng.choice([None, None, 3])), hold_out=False)
    except PairtuneError as error:
        assert "all hold text" in str(error) and "--text_a_column" in str(error)
        return
    assert all(each.why for each in found.unused)
    unused = {
        kind: [x.name for x in found.unused if x.kind == kind]
        for kind in ("file", "column", "rows")
    }

    entries = {entry.name + ("/" if entry.is_dir() else "") for entry in tmp_path.iterdir()}
    assert entries == {file for file, _ in tables.values()} ^ set(unused["file"])

    for split, (file, rows) in tables.items():
        pairs = getattr(found, split)
        # A column is used if its cells are what the pairs hold, whatever the schema says.
        read = [rows[line - 1] for line in pairs.lines]
        columns = {name: [row[at] for row in read] for at, name in enumerate(names)}
        used = {
            name for name in names if columns[name] in (pairs.text_a, pairs.text_b, pairs.labels)
        }
        assert set(names) == used ^ set(unused["column"])

        listed = set()
        for name in (name for name in unused["rows"] if f"{file}, " in name):
            numbers = [int(number) for number in re.findall(r"\d+", name.rpartition(file)[2])]
            listed |= {*range(numbers[0] + 1, len(rows) + 1)} if "after" in name else {*numbers}
        header = {rows.index(names) + 1} if names in rows else set()
        assert set(range(1, len(rows) + 1)) - header == set(pairs.lines.tolist()) ^ listed


def test_check_lists_what_is_unused(write, tmp_path):
    write("A title\n" + headed([(*row, "x") for row in ROWS], names=(*NAMES, "id")), "train.csv")
    write("", "notes.md")
    result = pairtune.check(tmp_path)
    assert [(each["kind"], each["name"]) for each in result["unused"]] == [
        ("column", "id"),
        ("rows", f"{tmp_path / 'train.csv'}, line 1"),
        ("file", "notes.md"),
    ]
    assert all(set(each) == {"kind", "name", "why"} for each in result["unused"])
    assert "file notes.md" in str(result)


def test_a_row_that_gives_no_pair_is_listed_though_no_guess_reports_it(write, capsys):
    path = write("query,positive,negative\nWhy?,For fun.,At six.\nWho?,,\nHow?,By bus.,No.\n")
    assert len(list(stream_rows(path, Reading(), 1))) == 4
    assert f"Unused rows: {path}, line 3" in capsys.readouterr().err


def test_other_sheets_are_listed(tmp_path):
    book = openpyxl.Workbook()
    for row in [NAMES, *ROWS]:
        book.active.append(row)
    book.create_sheet("Spring").append(["Nothing yet"])
    book.save(tmp_path / "pairs.xlsx")
    (unused,) = read_splits(tmp_path, Reading(), hold_out=False).unused
    assert "sheet 'Spring'" in unused.name


@pytest.mark.parametrize(
    "flag",
    ["text_a_column", "label_column", "query_column", "group_column", "split_column", "id_column"]
    + ["sheet", "table_a", "table_b", "train_file", "dev_file"],
)
def test_a_flag_that_names_nothing_is_an_error(write, tmp_path, flag):
    write(headed(labelled("01" * 5)), "train.csv")
    with pytest.raises(PairtuneError, match="nothing_here"):
        read_splits(tmp_path, Reading(**{flag: "nothing_here"}), hold_out=False)


def test_a_flag_that_does_not_apply_is_listed(write, capsys):
    content = json.dumps([dict(zip(NAMES, row, strict=True)) for row in ROWS])
    read_pairs(write(content, "pairs.json"), Reading(quotes="text", encoding="utf-8"))
    assert "Unused flags: --quotes (" in capsys.readouterr().err
