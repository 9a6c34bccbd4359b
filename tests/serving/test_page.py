"""The server's page, in a real browser."""

from contextlib import contextmanager
from pathlib import Path

import pytest
from browsing import broken_words
from servers import held_model, serving

import pairtune

pytest.importorskip("uvicorn")
KEPT = Path(__file__).parents[1] / "format_1_later"
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>'


@contextmanager
def opened(browser, checkpoint, key=None, **settings):
    """Yield the page of a served model, and its server. It may raise and fetch nothing else."""
    faults = []
    with serving(checkpoint, key, **settings) as server, browser.new_page() as page:
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto(server.url)
        expect(page.locator("#about")).not_to_contain_text("Connecting")
        yield page, server
    assert not faults


def submit(page, first, second=None, button="#predict"):
    page.fill("#first", first)
    if second is not None:
        page.fill("#second", second)
    page.click(button)


def test_it_shows_the_decision_and_why(browser):
    pair = ["apple apple pear", "pear lemon pear"]
    yes = pairtune.load(KEPT / "threshold").predict_proba([pair])[0, 1]
    assert 0.5 < yes < 0.9
    with opened(browser, KEPT / "threshold", threshold=0.9) as (page, _):
        submit(page, *pair)
        expect(page.locator("h2")).to_have_text("Answer: no")
        expect(page.locator("#result")).to_contain_text(
            f"“yes” is {yes:.1%}, which is below this model's threshold of 90.0%"
        )
        expect(page.locator("th")).to_have_text(["Label", "Probability"])
        expect(page.locator(".chosen td").first).to_have_text("no")


def test_a_ranker_ranks_each_line_and_shows_it_as_text(browser, ranking_run):
    texts = [MARKUP, "apple pear plum"]
    ranked = [texts[each["corpus_id"]] for each in pairtune.load(ranking_run).rank("red", texts)]
    with opened(browser, ranking_run) as (page, _):
        expect(page.locator("#predict")).to_be_hidden()
        page.fill("#first", "red")
        page.fill("#second", "\n\n".join(texts))
        page.keyboard.press("Control+Enter")
        expect(page.locator("td:first-child")).to_have_text(ranked)


def test_a_score_comes_with_its_scale(browser, regression_run):
    with opened(browser, regression_run) as (page, _):
        submit(page, "red", "apple")
        expect(page.locator("h2")).to_contain_text("Score: 1")
        text = page.inner_text("#result")
        assert "from 100" in text and " to 18" in text


def test_spans_are_marked(browser):
    tags = {"red": "O", "apple": "B-fruit", "pear": "I-fruit", "fig": "B-fruit", "bus": "I-car"}
    answer = [{"word": word, "label": tag, "score": 0.9} for word, tag in tags.items()]
    with opened(browser, KEPT / "tagger") as (page, _):
        page.route("**/predict", lambda route: route.fulfill(json=answer))
        submit(page, " ".join(tags))
        expect(page.locator("mark")).to_have_text(["apple pearfruit", "figfruit", "buscar"])
        expect(page.locator("h2")).to_have_text("Found: 2 fruit, 1 car")
        expect(page.locator("td:first-child")).to_have_text(["apple pear", "fig", "bus"])
        del answer[1:]
        submit(page, "red")
        expect(page.locator("h2")).to_have_text("Nothing found")
        assert not page.locator("td").count()


def test_ranking_says_that_it_reads_lines_and_shows_what_decided_a_long_one(browser):
    texts = ["apple pear", "The bus is blue. " * 200 + "An apple is no pear."]
    with opened(browser, KEPT / "threshold") as (page, server):
        expect(page.locator("#rank-hint")).to_be_visible()
        submit(page, "apple", "\n".join(texts), "#rank")
        expect(page.locator("#result")).to_contain_text("Each of the 2 lines")
        ranked = server.ask("/rerank", {"query": "apple", "texts": texts})[1]
        (evidence,) = [each["evidence"] for each in ranked if each.get("evidence")]
        expect(page.locator("td blockquote")).to_have_text(evidence)


def test_a_probability_just_below_its_threshold_looks_so_and_fits_a_phone(browser):
    with opened(browser, KEPT.with_name("format_2") / "multilabel") as (page, server):
        info = server.ask("/info")[1]
        label, place = next(iter(info["model_type"]["classifier"]["label2id"].items()))
        info["thresholds"] = [0.3832] * (place + 1)
        answer = [{"label": label, "score": 0.3829, "applies": False}]
        page.route("**/info", lambda route: route.fulfill(json=info))
        page.route("**/predict", lambda route: route.fulfill(json=answer))
        page.set_viewport_size({"width": 320, "height": 700})
        submit(page, "red", None if info["single_text"] else "apple")
        expect(page.locator("td")).to_have_text([label, "38.32%", "38.29%"])
        assert not broken_words(page, "#result")


def test_a_key_is_asked_for_and_a_wrong_one_is_named(browser):
    with opened(browser, KEPT / "threshold", key="clé-钥匙") as (page, _):
        page.fill("#key", "wrong")
        page.keyboard.press("Enter")
        expect(page.locator("#problem")).to_contain_text("key is wrong")
        page.fill("#key", "clé-钥匙")
        page.keyboard.press("Enter")
        expect(page.locator("#key")).to_be_hidden()
        submit(page, "red", "apple")
        expect(page.locator("h2")).to_contain_text("Answer")


def test_no_answer_outlives_its_texts_or_its_server(browser):
    with opened(browser, KEPT / "threshold") as (page, server):
        submit(page, "red", " ")
        expect(page.locator("#problem")).to_contain_text("“Second text” is empty")
        with held_model():
            submit(page, "red", "apple")
            expect(page.locator("#status")).to_have_text("Working…")
        expect(page.locator("h2")).to_contain_text("Answer")
        page.fill("#second", "bus")
        expect(page.locator("#result")).to_be_hidden()
        server.stop()
        page.click("#predict")
        expect(page.locator("#problem")).to_contain_text("server is not answering")
