"""--fallback: a second model answers the rows that are marked for review, and no others."""

import shutil

import pandas as pd
import pytest
from llms import distinct_rows, write_rows
from servers import serving

import pairtune
from pairtune.models.spec import update_spec
from pairtune.tasks.decisions import Decision
from pairtune.tasks.review import Review
from pairtune.utils.errors import PairtuneError

pytestmark = pytest.mark.slow
ROWS = distinct_rows(40)


@pytest.fixture(scope="module")
def plain(train, tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"), epochs=1).output_dir / "best"


@pytest.fixture(scope="module")
def student(plain, tmp_path_factory):
    """It marks about half of `ROWS`."""
    folder = shutil.copytree(plain, tmp_path_factory.mktemp("student") / "model")
    confidence = sorted(pairtune.load(folder).predict_proba([row[:2] for row in ROWS]).max(axis=1))
    review = Review(min_accuracy=0.9, confidence=(confidence[19] + confidence[20]) / 2)
    update_spec(folder, decision=Decision(review=review), familiarity=None)
    return folder


@pytest.fixture
def file(tmp_path):
    return write_rows(tmp_path / "new.csv", ROWS)


def test_only_marked_rows_are_sent(student, llm, file, tmp_path):
    alone = pairtune.predict(student, file).to_frame()
    result = pairtune.predict(student, file, tmp_path / "out.csv", fallback=llm.file, piece_rows=7)
    rows = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    sent = rows["review"] != ""
    assert rows["review"].tolist() == alone["review"].tolist()
    assert sorted(llm.asked) == sorted(zip(rows["text_a"][sent], rows["text_b"][sent], strict=True))
    assert rows["answered_by"].tolist() == [str(llm.file if each else student) for each in sent]
    assert rows["prediction"].tolist() == rows["label"].where(sent, alone["prediction"]).tolist()
    assert result["fallback_share"] == 0.5
    assert result["accuracy"] == (rows["prediction"] == rows["label"]).mean()
    assert result["accuracy_without_fallback"] == (alone["prediction"] == rows["label"]).mean()


def test_past_the_cap_or_with_no_class_the_first_answer_stands(student, llm, file):
    llm.reply = lambda *_: "yes" if len(llm.bodies) > 1 else "Who knows."
    for _ in range(2):
        rows = pairtune.predict(student, file, fallback=llm.file, max_requests=5).to_frame()
        assert len(llm.bodies) == 5
        assert (rows["answered_by"] == str(llm.file)).sum() == 4
        assert rows["prediction"].notna().all()


def test_a_checkpoint_answers_by_its_own_threshold(student, plain, file, tmp_path):
    eager = shutil.copytree(plain, tmp_path / "eager")
    update_spec(eager, decision=Decision(threshold=0.001))
    rows = pairtune.predict(student, file, fallback=eager).to_frame()
    assert rows["prediction"][rows["answered_by"] == str(eager)].tolist() == ["yes"] * 20


def test_a_cascade_that_cannot_work_is_refused(student, plain, llm, file):
    with pytest.raises(PairtuneError, match="--min_accuracy"):
        pairtune.predict(plain, file, fallback=llm.file)
    llm.describe(llm.file, classes={"a": "", "b": "", "c": ""})
    with pytest.raises(PairtuneError, match="do not pair off"):
        pairtune.predict(student, file, fallback=llm.file)
    assert not llm.bodies


def test_a_server_falls_back_and_outlives_its_fallback(student, llm):
    pytest.importorskip("uvicorn")

    def answers(rows):
        status, answers = client.ask("/predict", {"inputs": [row[:2] for row in rows]})
        assert status == 200
        return [answer[0] for answer in answers]

    with serving(student, fallback=llm.file) as client:
        assert client.ask("/health")[0] == 200 and not llm.bodies
        for row, answer in zip(ROWS, answers(ROWS[:20]), strict=False):
            assert answer["answered_by"] == str(llm.file if "review" in answer else student)
            assert "review" not in answer or answer["label"] == row[2]
        assert client.ask("/info")[1]["fallback_rows"] == len(llm.bodies) > 0
        llm.reply = lambda *_: (401, {}, {})
        assert {answer["answered_by"] for answer in answers(ROWS[20:])} == {str(student)}
        totals = client.stop()
    assert totals["fallback_rows"] + totals["fallback_unanswered"] == 20
