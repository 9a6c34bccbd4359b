"""The labelling page, in Chromium."""

import pandas as pd
import pytest
from servers import labelling

pytest.importorskip("uvicorn")
expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="alert(1)"></td><script>alert(2)</script>'


@pytest.fixture
def opened(browser, tmp_path):
    """A phone's page on a small table, its server, and its file of answers."""
    names = [f"{MARKUP} {kind} works" for kind in ("iron", "irons", "glass", "brass", "salt")]
    table, labels, faults = pd.DataFrame({"name": names, "town": "Elmford"}), tmp_path / "a.csv", []
    phone = {"width": 390, "height": 700}
    with labelling(labels, table_a=table) as server, browser.new_page(viewport=phone) as page:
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
    page.keyboard.press("n")
    expect(page.locator("#saved")).to_contain_text("Saved “No, different”")
    assert pd.read_csv(labels).label.tolist() == [0] and page.inner_text("#question") != asked
    page.keyboard.press("s")
    expect(page.locator("#counts")).to_contain_text("Skipped: 1")

    page.reload()
    for counts in ("Answers: 1", "Skipped: 0"):
        expect(page.locator("#counts")).to_contain_text(counts)
        page.keyboard.press("u")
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
