"""The labelling page, in Chromium."""

import pandas as pd
import pytest
from browsing import broken_words
from made_up_records import organisations
from servers import labelling

pytest.importorskip("uvicorn")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
PHONE = {"width": 390, "height": 700}
FIRMS = organisations(20)[0].drop(columns="id")
MARKUP = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>'


def press(page, key):
    """Press a key, once there has been time to read the question."""
    expect(page.locator("#skip")).to_be_enabled()
    expect(page.locator("#skip")).not_to_have_attribute("aria-disabled", "true")
    page.keyboard.press(key)


def is_on_screen(page, selector):
    box = page.locator(selector).bounding_box()
    return box["y"] >= 0 and box["y"] + box["height"] <= page.viewport_size["height"]


@pytest.fixture
def opened(browser, tmp_path):
    """A phone's page on a small table, its server, and its file of answers."""
    names = [f"{MARKUP} {kind} works" for kind in ("iron", "irons", "glass", "brass", "salt")]
    table, labels, faults = pd.DataFrame({"name": names, "town": "Elmford"}), tmp_path / "a.csv", []
    with labelling(labels, table_a=table) as server, browser.new_page(viewport=PHONE) as page:
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(server.url) or faults.append(sent.url))
        page.goto(server.url)
        expect(page.locator("#question")).to_contain_text(MARKUP)
        yield page, server, labels
    assert not faults


def test_keys_answer_skip_and_undo_across_a_reload(opened):
    page, _, labels = opened
    asked = page.inner_text("#question")
    assert page.locator("mark").count() == 2
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    press(page, "n")
    expect(page.locator("#saved")).to_contain_text("Saved “No, different”")
    assert pd.read_csv(labels).label.tolist() == [0] and page.inner_text("#question") != asked
    press(page, "s")
    expect(page.locator("#counts")).to_contain_text("Skipped: 1")

    page.reload()
    for counts in ("Answers: 1", "Skipped: 0"):
        expect(page.locator("#counts")).to_contain_text(counts)
        press(page, "u")
    expect(page.locator("#counts")).to_contain_text("Answers: 0")
    assert pd.read_csv(labels).empty and page.inner_text("#question") == asked


def test_it_ends_with_the_next_command_and_owns_up_to_a_stopped_server(opened):
    page, server, labels = opened
    page.keyboard.press("f")
    expect(page.locator("#next")).to_contain_text(f"--labels {labels}")
    page.keyboard.press("y")
    page.keyboard.press("f")
    server.stop()
    page.keyboard.press("y")
    expect(page.locator("#saved")).to_have_text("Not saved.")
    expect(page.locator("#problem")).to_contain_text("not answering")
    assert not labels.exists()


def test_a_double_tap_or_a_held_enter_gives_one_answer(opened):
    page, _, labels = opened
    button = page.locator("#classes button").nth(1)
    # The second tap comes as soon as the next question is shown, however slow the machine is.
    button.evaluate(
        """button => {
            const again = new MutationObserver(() => (again.disconnect(), button.click()));
            again.observe(document.getElementById("question"), { childList: true });
        }"""
    )
    button.click()
    expect(page.locator("#counts")).to_contain_text("Answers: 1")
    expect(button).to_have_attribute("aria-disabled", "false")
    for _ in range(12):
        page.keyboard.down("Enter")
        page.wait_for_timeout(100)
    expect(page.locator("#counts")).to_contain_text("Answers: 2")
    assert pd.read_csv(labels).label.tolist() == [0, 0]


def test_undo_in_a_second_tab_leaves_the_first_tabs_answer(opened, browser):
    page, server, labels = opened
    with browser.new_page(viewport=PHONE) as second:
        second.goto(server.url)
        expect(second.locator("#question")).to_contain_text(MARKUP)
        press(page, "y")
        expect(page.locator("#saved")).to_contain_text("Saved")
        press(second, "y")
        expect(second.locator("#problem")).to_contain_text("already")
        press(second, "u")
        expect(second.locator("#undo")).to_be_disabled()
    assert pd.read_csv(labels).label.tolist() == [1]


@pytest.mark.parametrize(
    ("table", "file", "saved"),
    [(FIRMS[::-1], "a.csv", False), (FIRMS, "other.csv", False), (FIRMS, "a.csv", True)],
    ids=["sorted", "another job", "the same job"],
)
def test_a_tab_that_outlives_its_job_saves_nothing(browser, tmp_path, table, file, saved):
    with browser.new_page() as page:
        with labelling(tmp_path / "a.csv", table_a=FIRMS) as first:
            page.goto(first.url)
            expect(page.locator("#question")).to_contain_text("name")
        with labelling(tmp_path / file, table_a=table, port=first.port):
            press(page, "y")
            expect(page.locator("#saved")).to_contain_text("Saved" if saved else "Not saved")
            expect(page.locator("#problem")).to_contain_text("" if saved else "Reload")
    assert (tmp_path / file).exists() == saved


def test_a_phone_shows_the_top_of_each_pair_and_any_refusal(browser, tmp_path):
    stories = [f"{name} was founded long ago. " * 40 for name in FIRMS["name"]]
    table = FIRMS.assign(neighbourhood_history=stories)
    with (
        labelling(tmp_path / "a.csv", table_a=table) as server,
        browser.new_page(viewport=PHONE) as page,
    ):
        page.goto(server.url)
        expect(page.locator("#question")).to_contain_text("history")
        assert not broken_words(page, "#question")
        cells = "[...document.querySelectorAll('td div')]"
        assert page.evaluate(f"{cells}.every(cell => cell.scrollHeight <= cell.clientHeight + 1)")
        page.evaluate("scrollTo(0, 900)")
        press(page, "n")
        expect(page.locator("#counts")).to_contain_text("Answers: 1")
        assert is_on_screen(page, "#question thead") and is_on_screen(page, "#classes")
        page.evaluate("scrollTo(0, 900)")
        server.stop()
        press(page, "n")
        expect(page.locator("#problem")).to_contain_text("not answering")
        assert is_on_screen(page, "#problem")


def test_many_classes_do_not_cover_the_text(browser, tmp_path, tiny_starts):
    pool = pd.DataFrame({"text": [f"Ticket {n} is about a late parcel. " * 30 for n in range(9)]})
    classes = [f"department {n}" for n in range(16)]
    with (
        labelling(tmp_path / "a.csv", file=pool, classes=classes, single_text=True) as server,
        browser.new_page(viewport=PHONE) as page,
    ):
        page.goto(server.url)
        expect(page.locator("#question")).to_contain_text("parcel")
        text, buttons = (page.locator(each).bounding_box() for each in ("#question", "#controls"))
        assert buttons["y"] >= text["y"] + text["height"]
