import re
from dataclasses import replace

import numpy as np
import pytest
from browsing import broken_words
from made_up import labelled, logits_for, record_for

from pairtune.data.pairs import Splits
from pairtune.evaluation.assess import assess
from pairtune.runs.report.ending import last_lines
from pairtune.runs.report.page import write_report
from pairtune.tasks import Classification, Ranking, Regression, Tagging
from pairtune.utils.ragged import Ragged

pytestmark = pytest.mark.slow

HOSTILE = '</script><img src=x onerror="window.ran=1"><script>window.ran=1</script>{{ 7*7 }}'
TASKS = [Classification(("0", "1")), Regression(), Ranking(("0", "1"))]


def report(folder, task, pairs, outputs, findings=(), **changes):
    splits = Splits(labelled([*task.labels] or [0, 1], source="train.csv"), pairs, pairs)
    assessment = assess(task, splits, {"dev": outputs, "test": outputs})
    path = folder / "report.html"
    write_report(path, record_for(assessment, **changes), assessment, list(findings))
    return path


@pytest.fixture
def show(browser):
    """Open a report. It must load no other file and raise no error."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.url.endswith("report.html") or faults.append(asked.url))

    def open_report(path):
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert not faults


@pytest.mark.parametrize(
    ("run", "titles"),
    [
        ("trained_run", ["Accuracy", "Confusion matrix", "Reliability", "Accuracy by length"]),
        ("regression_run", ["Spearman", "Prediction against label", "Mean error by word overlap"]),
        ("ranking_run", ["MAP", "Rank of the first right answer", "MAP by word overlap"]),
        ("single_run", ["Accuracy by length"]),
        ("seeds_run", ["Seeds"]),
    ],
)
def test_a_runs_report_has_every_part_and_fits_a_phone(request, show, run, titles):
    page = show(request.getfixturevalue(run) / "report.html")
    always = ["Loss", "Learning rate", "Time and memory per epoch", "Data findings", "Settings"]
    assert {*always, *titles} <= set(page.locator("h2, h3").all_inner_texts())
    for chart in page.locator("svg").all():
        assert chart.locator("path.first").count()
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_mistakes_are_listed_surest_first_and_can_be_searched(show, tmp_path):
    texts = ["a red Apple", "a green apple", "a red bus", "a right answer"]
    pairs = replace(labelled([0, 0, 0, 0]), text_a=texts)
    page = show(report(tmp_path, TASKS[0], pairs, np.array([[0, 1], [0, 3], [0, 2], [5, 0.0]])))

    def found(words):
        page.fill("#search", words)
        return page.locator("#mistakes tr:visible .texts dd:first-of-type").all_inner_texts()

    assert found("") == ["a green apple", "a red bus", "a red Apple"]
    assert found("APPLE") == ["a green apple", "a red Apple"]
    assert found("apple red") == ["a red Apple"]
    assert page.inner_text("#found") == "1 of 3"
    assert found("(.*") == []


def test_hostile_text_stays_text(show, tmp_path):
    task = Classification((HOSTILE, "x" * 500))
    pairs = replace(labelled([*task.labels] * 3), text_a=[HOSTILE] * 6, text_b=["\ud800" * 900] * 6)
    outputs = np.tile([0, 1.0], (6, 1))
    page = show(
        report(tmp_path, task, pairs, outputs, [HOSTILE], model=HOSTILE, engine={HOSTILE: HOSTILE})
    )
    assert page.evaluate("window.ran") is None
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)
    for part in ("header", "#mistakes", "#data", "#settings"):
        assert HOSTILE in page.inner_text(part)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", TASKS, ids=lambda task: task.name)
@pytest.mark.parametrize("labels", [[0], [1], [1, 1], [0, 0, 0], [0, 1], [0, 1, 1, 0, 1]])
@pytest.mark.parametrize("spread", [0, 1, 1e4, np.nan])
def test_tiny_and_broken_splits_still_get_a_report(tmp_path, task, labels, spread):
    outputs = spread * np.random.default_rng(0).normal(size=(len(labels), task.outputs))
    path = report(tmp_path, task, labelled(labels, "q" * len(labels)), outputs, epochs=1)
    page = path.read_text(encoding="utf-8")
    assert f"test {task.metric_names[0]}" in page
    assert not re.search(r"\b(nan|inf)\b", page)


def test_many_classes_and_rows_keep_the_page_small(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(150, size=3000)
    task = Classification(tuple(map(str, range(150))))
    path = report(tmp_path, task, labelled(truth), logits_for(truth, 150, rng))
    assert "the commonest mix-ups" in path.read_text(encoding="utf-8")
    assert path.stat().st_size < 200_000


def test_mistakes_are_filtered_by_label_and_a_search_reads_only_texts(show, tmp_path):
    pairs = replace(labelled([0, 1, 2]), text_a=["top 1", "middle", "last"], text_b=["b"] * 3)
    page = show(report(tmp_path, Classification(("0", "1", "2")), pairs, np.eye(3)[[1, 0, 1]]))
    shown = page.locator("#mistakes tr:visible .texts dd:first-of-type")
    page.select_option("select[name=predicted]", "1")
    assert shown.all_inner_texts() == ["top 1", "last"]
    page.select_option("select[name=label]", "2")
    assert shown.all_inner_texts() == ["last"]
    page.select_option("select[name=label]", "")
    page.fill("#search", "1")
    assert shown.all_inner_texts() == ["top 1"]


def test_the_words_that_a_tagger_got_wrong_are_marked(show, tmp_path):
    words, tags = [["Ann", "met", "Bob"]], [["B-PER", "O", "B-PER"]]
    pairs = replace(labelled(["x"]), text_a=["Ann met Bob"], text_b=None, words=words, tags=tags)
    outputs = {"dev": Ragged(np.eye(2)[[1, 0, 0]], [3])}
    assessment = assess(Tagging(("O", "B-PER")), Splits(None, pairs, None), outputs)
    write_report(tmp_path / "report.html", record_for(assessment), assessment, [])
    page = show(tmp_path / "report.html")
    assert page.locator("mark").all_inner_texts() == ["Bob/B-PER", "Bob"]
    assert page.locator(".texts dd").first.inner_text() == "Ann/B-PER met Bob/B-PER"


@pytest.mark.parametrize("classes", [2, 4, 12])
def test_no_table_is_cut_off(show, tmp_path, classes):
    rng = np.random.default_rng(0)
    task = Classification(tuple(f"not_entailment_{number}" for number in range(classes)))
    truth = rng.integers(classes, size=300)
    pairs = labelled([task.labels[number] for number in truth])
    page = show(report(tmp_path, task, pairs, logits_for(truth, classes, rng)))
    for width in (1280, 900, 390):
        page.set_viewport_size({"width": width, "height": 700})
        cut = "boxes => boxes.filter(box => box.scrollWidth > box.clientWidth + 1).length"
        assert page.eval_on_selector_all(".scroll", cut) == 0, width


@pytest.mark.parametrize(
    "labels", [("duplicate", "not_duplicate"), ("contradiction", "entailment", "neutral")]
)
def test_a_phone_breaks_no_label_of_the_confusion_matrix(show, tmp_path, labels):
    rng = np.random.default_rng(0)
    truth = rng.integers(len(labels), size=300)
    pairs = labelled([labels[number] for number in truth])
    page = show(
        report(tmp_path, Classification(labels), pairs, logits_for(truth, len(labels), rng))
    )
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.locator(".matrix").count() and not broken_words(page, ".matrix")
    assert page.eval_on_selector(".matrix", "m => m.offsetWidth <= m.parentNode.clientWidth + 1")


def test_the_verdict_is_in_plain_words_and_the_terminal_says_the_same(show, tmp_path):
    # 35 of the 100 positives are found, and 15 of the 100 negatives are flagged.
    truth, guess = np.repeat([1, 0], 100), np.repeat([1, 0, 1, 0], [35, 65, 15, 85])
    outputs = dict.fromkeys(["dev", "test"], np.eye(2)[guess])
    splits = Splits(None, labelled(truth), labelled(truth))
    assessment = assess(TASKS[0], splits, outputs, word_baseline=False, rivals={"start": outputs})
    record = record_for(assessment)
    write_report(tmp_path / "report.html", record, assessment, [])
    top = show(tmp_path / "report.html").inner_text("#verdict")
    assert top.startswith("The model is clearly better than always giving the commonest label")
    assert "cannot tell it from the base model" in top
    assert "It finds 35 of 100 rows labelled '1', and is right on 35 of 50 that it flags" in top
    assert f"pairtune evaluate --checkpoint {tmp_path} --min_recall 0.9" in top
    for line in last_lines(record, assessment, tmp_path):
        assert line.removeprefix("Next: ").strip() in top
