"""Training on an LLM's labels: from a pool alone, and beside trusted rows."""

import json

import numpy as np
import pandas as pd
import pytest
from llms import distinct_rows, right_answer, write_rows
from runs import killed_at, results_of

import pairtune
from pairtune.cli import main
from pairtune.tasks.calibration import shifts_to_shares
from pairtune.training.teaching.correction import corrected
from pairtune.utils.errors import PairtuneError

ROWS = distinct_rows(260)
POOL, TRUSTED, TEST = ROWS[:160], ROWS[160:220], ROWS[220:]


@pytest.fixture
def pool(tmp_path):
    return write_rows(tmp_path / "pool.csv", POOL, ("question1", "question2"))


@pytest.fixture
def trusted(tmp_path):
    return write_rows(tmp_path / "trusted.csv", TRUSTED, ("question1", "question2", "label"))


@pytest.fixture
def teach(train, pool, tmp_path):
    def teach(name="run", **changes):
        return train(tmp_path / name, **{"data_dir": None, "unlabelled": pool} | changes)

    return teach


def strict(texts, body):
    """It finds only about half of the fruit."""
    return right_answer(texts) if len(texts[0]) % 2 else "no"


@pytest.mark.slow
def test_a_pool_alone_is_scored_as_agreement(llm, teach, tmp_path, capsys):
    llm.reply = lambda texts, body: right_answer(texts) if len(llm.bodies) > 1 else "Who knows."
    run = teach(teacher=llm.file, max_requests=120)
    assert len(set(llm.asked)) == len(llm.asked) == 120
    assert sum(split["rows"] for split in run["data"].values()) == 119
    said = capsys.readouterr().out + str(run)
    card = (run.output_dir / "best/README.md").read_text()
    for text in (
        said,
        card,
        (run.output_dir / "report.html").read_text(),
        json.dumps(run.to_dict()),
    ):
        assert "119 rows are model-labelled, by stand-in. It named no class for 1" in text
    assert "agreement" in said and "accuracy" not in said.lower()
    assert "accuracy" not in card.split("---")[-1] and llm.url not in card

    again = pairtune.evaluate(run)
    assert again["dev"]["loss"] == pytest.approx(run.dev["loss"], abs=1e-5)
    assert "agreement" in str(again)
    test = write_rows(tmp_path / "test.csv", TEST)
    assert "agreement" not in str(pairtune.evaluate(run, file=test))
    assert len(llm.asked) == 120

    rows = pairtune.predict(run, test, fallback=llm.file).to_frame()
    assert 0 < (rows["review"] != "").sum() == len(llm.asked) - 120 < len(rows)


@pytest.mark.slow
def test_a_student_gives_a_rare_class_as_often_as_its_teacher(llm, teach, tmp_path):
    llm.reply = lambda texts, body: (
        "yes" if texts[1].startswith(("apple", "pear", "plum")) else "no"
    )
    pool = write_rows(tmp_path / "large.csv", distinct_rows(500), ("text_a", "text_b"))
    run = teach(teacher=llm.file, unlabelled=pool, epochs=1, learning_rate=1e-5)
    dev = pd.read_csv(run.output_dir / "dev_predictions.csv")
    assert (dev["prediction"] == "yes").sum() == (dev["label"] == "yes").sum() > 0


@pytest.mark.slow
def test_trusted_rows_judge_both_and_stay_out_of_the_pool(llm, teach, trusted, tmp_path):
    llm.reply = strict
    swapped = [(second, first) for first, second, _ in TRUSTED[:20]]
    pool = write_rows(tmp_path / "more.csv", [*POOL, *TRUSTED, *swapped], ("text_a", "text_b"))
    run = teach(teacher=llm.file, data_dir=trusted, unlabelled=pool)
    assert sorted(llm.asked) == sorted(row[:2] for row in [*POOL, *TRUSTED])
    assert run["teacher"]["unlabelled_rows"] == len(POOL)
    assert {name: split["rows"] for name, split in run["data"].items()} == {"train": 40, "dev": 20}

    found = [strict(row[:2], None) == "yes" for row in TRUSTED if row[2] == "yes"]
    on_trusted = run["teacher"]["teaching"]["on_trusted"]
    assert (on_trusted["precision"], on_trusted["recall"]) == (1, np.mean(found))
    dev = pd.read_csv(run.output_dir / "dev_predictions.csv")
    assert (dev["prediction"] == "yes").sum() == (dev["label"] == "yes").sum()
    assert pairtune.evaluate(run)["dev"]["accuracy"] == run.dev["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("has_trusted", [False, True])
def test_a_run_resumes_with_no_llm(has_trusted, llm, teach, trusted, tmp_path, monkeypatch):
    settings = {"teacher": llm.file, "max_requests": 100, "epochs": 2}
    settings["data_dir"] = trusted if has_trusted else None
    whole = results_of(teach("whole", **settings).output_dir)
    with killed_at(9):
        teach(**settings, save_steps=1)
    monkeypatch.setenv("PAIRTUNE_CACHE", str(tmp_path / "another cache"))
    pairtune.train(output_dir=tmp_path / "run", resume=True, device="cpu", precision="fp32")
    assert results_of(tmp_path / "run") == whole
    assert main(["train", "--config", str(tmp_path / "run/config.toml")]) == 2
    assert len(llm.asked) == 100


@pytest.mark.slow
def test_a_higher_cap_asks_only_the_difference(llm, teach):
    llm.reply = lambda *_: "yes"
    for cap in (20, 20, 30):
        with pytest.raises(PairtuneError, match="answered 'yes' for every row"):
            teach(teacher=llm.file, max_requests=cap)
        assert len(set(llm.asked)) == len(llm.asked) == cap


@pytest.mark.slow
def test_trusted_labels_of_other_names_are_refused_before_any_request(llm, teach, trusted):
    llm.describe(llm.file, classes={"fruit": "", "other": ""})
    with pytest.raises(PairtuneError, match="Name them alike"):
        teach(teacher=llm.file, data_dir=trusted)
    assert not llm.bodies


@pytest.mark.slow
@pytest.mark.parametrize("has_trusted", [False, True])
@pytest.mark.parametrize(
    "columns", [("label",), ("prediction", "probability_yes", "probability_no")]
)
def test_the_pools_own_columns_serve_as_the_teacher(columns, has_trusted, teach, trusted, tmp_path):
    shares = {"yes": (0.9, 0.1), "no": (0.2, 0.8)}
    rows = [(*row, *shares[row[2]]) for row in POOL]
    pool = write_rows(tmp_path / "labelled.csv", rows, ("text_a", "text_b", *columns))
    run = teach(unlabelled=pool, data_dir=trusted if has_trusted else None, epochs=1)
    assert run["labels_note"].startswith("160 rows are model-labelled")
    assert ("agreement" in run["verdict"]) != has_trusted


@pytest.mark.parametrize("compared", [400, 0])
def test_a_good_teacher_decides_and_one_that_guesses_is_ignored(compared):
    rng = np.random.default_rng(0)
    chance = rng.uniform(0.05, 0.95, 4000)
    prior, truth = np.column_stack([1 - chance, chance]), (rng.random(4000) < chance).astype(int)

    def corrected_from(answers):
        on_trusted = np.eye(2)[answers[:400]]
        on_trusted[compared:] = np.nan
        return corrected(np.eye(2)[answers[400:]], prior[400:], on_trusted, truth[:400])

    assert (corrected_from(truth).argmax(axis=1) == truth[400:]).mean() > 0.95
    assert np.abs(corrected_from(rng.integers(0, 2, 4000)) - prior[400:]).max() < 0.1
    missing_half = corrected_from(truth * rng.integers(0, 2, 4000))
    assert missing_half[:, 1].mean() == pytest.approx(truth.mean(), abs=0.05)


@pytest.mark.parametrize("classes", [2, 4])
def test_shifts_give_each_class_its_share(classes):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, classes, 300)
    logits = np.eye(classes)[truth] + rng.normal(size=(300, classes)) + 2 * np.eye(classes)[0]
    given = (logits + shifts_to_shares(logits, truth)).argmax(axis=1)
    assert np.bincount(given) == pytest.approx(np.bincount(truth), abs=classes - 2)
