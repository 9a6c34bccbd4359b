import io
import json
import subprocess
import sys

import pandas as pd
import pytest
from token_helpers import BERT

import pairtune
from pairtune.cli import main
from pairtune.data.folder import sample_folder

HEADER = "text_a,text_b,label\n"


@pytest.fixture
def data(tmp_path):
    train = 'a cat,a dog,yes\n"two\nlines",NA,no\nA cat,a dog,no\n中文 😀,last one,yes\n'
    (tmp_path / "train.csv").write_text(HEADER + train, encoding="utf-8", newline="")
    (tmp_path / "test.csv").write_text(HEADER + "fresh,pair,no\na dog,a cat,yes\n")
    return tmp_path


def run(capsys, *args):
    assert main(["check", *map(str, args)]) == 0
    return capsys.readouterr().out


def test_problems_are_reported_by_line_and_the_status_is_zero(data, capsys):
    out = run(capsys, data)
    assert "train: 4 rows; no: 2 (50.0%), yes: 2 (50.0%)" in out
    assert "1 pair with conflicting labels (lines 2, 5)" in out
    assert "(line 3 = train line 2)" in out
    assert "last one" in out


def test_json(data, capsys):
    found = json.loads(run(capsys, "--data_dir", data, "--json"))
    assert found == pairtune.check(data).to_dict()
    assert found["splits"]["train"]["labels"] == {"no": 2, "yes": 2}
    last = {"line": 6, "text_a": "中文 😀", "text_b": "last one", "label": "yes"}
    assert found["splits"]["train"]["last"] == last
    assert [problem["kind"] for problem in found["problems"]] == ["leak", "conflict"]


def test_rows_are_utf8_whatever_the_console(data, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert main(["check", str(data / "train.csv"), "--rows"]) == 0
    rows = [json.loads(line) for line in console.buffer.getvalue().decode().splitlines()]
    assert rows[1] == {"text_a": "two\nlines", "text_b": "NA", "label": "no"}
    assert [row["text_a"] for row in rows] == ["a cat", "two\nlines", "A cat", "中文 😀"]


def test_rows_of_a_folder_name_their_split(data):
    rows = pairtune.check(data, rows=True)["rows"]
    assert [row["split"] for row in rows] == ["train"] * 4 + ["test"] * 2


def test_a_dataframe_without_labels():
    table = pd.DataFrame({"text_a": ["a cat", "a cow"], "text_b": ["a dog", "a hen"]})
    assert pairtune.check(table)["splits"]["file"]["unlabelled"] == 2
    assert [row["label"] for row in pairtune.check(table, rows=True)["rows"]] == [None, None]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--json"], ["--rows"], ["--model", BERT]])
def test_control_characters_never_reach_the_terminal(tmp_path, capsys, flags):
    text = "a\x1b[2J\x9b\u202e\u2028\x7f\x07b"
    file = tmp_path / "pairs.csv"
    plain = "a plain first text,a plain second text,no\n" * 20
    file.write_text(f"{HEADER}{text},{text},y\x1b[1mes\n{plain}", encoding="utf-8")
    out = run(capsys, file, *flags)
    assert out.replace("\n", "").isprintable()
    if flags == ["--rows"]:
        assert json.loads(out.splitlines()[0])["text_a"] == text


@pytest.mark.downloads
def test_a_model_adds_cuts_unknowns_and_tokens(data):
    result = pairtune.check(data, model=BERT, max_length=7)
    tokens = result["tokens"]
    assert (tokens["splits"]["train"]["cut_share"], tokens["splits"]["test"]["cut"]) == (0.25, 0)
    assert tokens["examples"][0]["tokens"] == ["[CLS]", "a", "cat", "[SEP]", "a", "dog", "[SEP]"]
    assert tokens["examples"][0]["segment_ids"] == [0, 0, 0, 0, 1, 1, 1]
    assert "segment 1: a dog [SEP]" in str(result)

    tokens = pairtune.check(data, model=BERT)["tokens"]
    assert tokens["splits"]["train"]["unknown"] == 1
    assert (tokens["examples"][-1]["line"], tokens["examples"][-1]["tokens"][3]) == (6, "[UNK]")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["gone.csv"], "gone.csv"),
        (["a", "--data_dir", "b"], "once"),
        (["--max_length=9"], "--model"),
    ],
)
def test_mistakes_exit_with_two(capsys, args, message):
    assert main(["check", *args]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_no_heavy_library_is_imported_without_a_model():
    heavy = {"torch", "transformers", "pandas", "sklearn", "scipy"}
    code = "import sys; from pairtune.cli import main; main(['check']); "
    code += f"print({heavy} & set(sys.modules))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.endswith("No problems found.\nset()\n")


@pytest.mark.parametrize(("demo", "sizes"), [(False, [400, 80, 120]), (True, [64, 16, 16])])
def test_the_sample_set_is_clean_and_balanced(demo, sizes):
    found = pairtune.check(sample_folder(), demo=demo).to_dict()
    assert (found["problems"], found["language"]) == ([], "english")
    expected = [{"different": size // 2, "duplicate": size // 2} for size in sizes]
    assert [split["labels"] for split in found["splits"].values()] == expected


@pytest.mark.parametrize(
    ("labels", "kind"),
    [("00", "refused"), (["", "", ""], "refused"), ([*"01" * 10, "3.8"], "stray_score")],
)
def test_what_training_would_refuse_is_a_problem(tmp_path, labels, kind):
    rows = "".join(f"First {n}.,Second {n}.,{label}\n" for n, label in enumerate(labels))
    (tmp_path / "all.csv").write_text(f"text_a,text_b,label\n{rows}", encoding="utf-8")
    assert pairtune.check(tmp_path / "all.csv")["problems"][0]["kind"] == kind


def test_joined_files_are_cited_by_their_own_lines(tmp_path):
    header = "text_a,text_b,label\n"
    (tmp_path / "a.csv").write_text(f"{header}one,two,yes\nthree,four,no\n")
    (tmp_path / "b.csv").write_text(f"{header}five,six,no\nseven,eight,yes\nthree,four,yes\n")
    found = pairtune.check(train_file=[tmp_path / "a.csv", tmp_path / "b.csv"])
    assert "conflicting labels (a.csv line 3 and b.csv line 4)" in str(found)
    (conflict,) = found["problems"]
    assert conflict["lines"] == [[3, 4]] and conflict["files"][0][1].endswith("b.csv")
    assert found["splits"]["train"]["last"]["line"] == 4
