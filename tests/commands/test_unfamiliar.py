"""A model notices rows that are unlike those that it was trained on."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from servers import serving
from tiny import WORDS, made_up_rows, write_data

import pairtune
from pairtune.data.familiarity import Familiarity, Unfamiliar
from pairtune.data.pairs import Pairs

TEXTS = ["text_a", "text_b"]


def usual(count, seed):
    return pd.DataFrame(made_up_rows(count, seed=seed), columns=[*TEXTS, "label"])


def strange(count, letters="天地人山水火木金土日月", between=""):
    rng = random.Random(0)
    texts = [between.join(rng.choices(letters, k=6)) for _ in range(2 * count)]
    labels = rng.choices(["yes", "no"], k=count)
    return pd.DataFrame({"text_a": texts[::2], "text_b": texts[1::2], "label": labels})


def pairs(frame):
    return Pairs.of(frame.text_a.tolist(), frame.text_b.tolist())


@pytest.fixture(scope="module")
def familiarity():
    return Familiarity.of(pairs(usual(600, 0)), pairs(usual(100, 1)))


def test_other_scripts_and_other_words_are_unfamiliar_and_new_rows_are_not(familiarity):
    assert familiarity.is_unfamiliar(pairs(usual(1000, 2))).mean() < 0.03
    assert familiarity.is_unfamiliar(pairs(strange(50))).all()
    assert familiarity.is_unfamiliar(pairs(strange(50, ["tax", "law", "fee"], " "))).all()


def test_a_row_is_judged_alike_in_any_company_case_or_order(familiarity):
    rows = pd.concat([usual(7000, 3), strange(3)])
    marks = familiarity.is_unfamiliar(pairs(rows))
    turned = Pairs.of(rows.text_b.str.upper().tolist(), rows.text_a.tolist())
    assert np.array_equal(familiarity.is_unfamiliar(turned), marks)
    assert np.array_equal(familiarity.is_unfamiliar(pairs(rows[-9:])), marks[-9:])
    assert familiarity.is_unfamiliar(Pairs.of(["", "\ud800"], ["", "a"])).all()
    assert familiarity.estimate(Pairs.of([], [])) == Unfamiliar(0, 0)


def test_the_summary_has_no_word_and_no_trace_of_a_rare_one():
    rows = usual(300, 0)
    named = [rows.assign(text_b=[name, *rows.text_b[1:]]) for name in ("ada", "grace")]
    first, second = (Familiarity.of(pairs(each), None) for each in named)
    assert first == second
    assert not any(word in first.model_dump_json() for word in WORDS)


def test_few_rows_give_no_summary_and_few_strange_ones_no_alarm():
    assert Familiarity.of(pairs(usual(149, 0)), None) is None
    assert Familiarity.of(pairs(usual(300, 0).assign(text_a="one query")), None) is None
    assert not Unfamiliar(1, 1).is_alarming and not Unfamiliar(50, 1000).is_alarming


@pytest.fixture(scope="module")
def run(random_bert, tmp_path_factory):
    home = tmp_path_factory.mktemp("unfamiliar")
    data = write_data(home / "data", sizes=(300, 60, 60))
    return pairtune.train(data, output_dir=home / "run", model=random_bert, epochs=1)


@pytest.mark.slow
def test_its_own_kind_of_rows_get_no_warning_and_no_column(run, capsys):
    assert "review" not in pairtune.predict(run, usual(100, 5)).to_frame()
    assert pairtune.evaluate(run)["test"]["unfamiliar_share"] == run.test["unfamiliar_share"] < 0.1
    assert "are unfamiliar" not in capsys.readouterr().err + str(run["warnings"])


@pytest.mark.slow
def test_every_door_tells_of_the_same_rows(run, tmp_path, capsys):
    familiar = usual(40, 5)
    familiar = familiar[[mark == "" for mark in pairtune.load(run).review(familiar)]][:30]
    rows, wanted = pd.concat([familiar, strange(20)]), [""] * 30 + ["unfamiliar"] * 20
    pairtune.predict(run, rows, tmp_path / "out.parquet")
    assert "40% of the rows of the input are unfamiliar" in capsys.readouterr().err
    assert pd.read_parquet(tmp_path / "out.parquet").review.tolist() == wanted
    assert pairtune.evaluate(run, file=rows)["file"]["unfamiliar_share"] == 0.4
    assert "are unfamiliar" in capsys.readouterr().err
    assert pairtune.load(run.output_dir / "best").review(rows) == wanted
    with serving(run) as client:
        client.ask("/health")
        client.ask("/predict", {"inputs": rows[TEXTS].to_numpy().tolist()})
        info = client.ask("/info")[1]
    assert (info["rows"], info["unfamiliar_rows"]) == (50, 20)


@pytest.mark.slow
def test_a_model_with_no_summary_says_nothing(run, tmp_path, capsys):
    for file in (run.output_dir / "best").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    config = json.loads((tmp_path / "config.json").read_text())
    del config["pairtune"]["familiarity"]
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert "review" not in pairtune.predict(tmp_path, strange(20)).to_frame()
    assert "unfamiliar_share" not in pairtune.evaluate(tmp_path, file=strange(20))["file"]
    assert "are unfamiliar" not in capsys.readouterr().err
