"""The three pages in Firefox. Their other tests use Chromium."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from made_up_records import organisations
from servers import labelling, serving, wait_until

pytest.importorskip("uvicorn")
webdriver = pytest.importorskip("selenium.webdriver")
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def firefox():
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if not (program and shutil.which("geckodriver")):
        pytest.skip("needs Firefox and geckodriver on PATH")
    options = webdriver.FirefoxOptions()
    options.add_argument("--headless")
    service = webdriver.FirefoxService(shutil.which("geckodriver"))
    with webdriver.Firefox(options, service) as driver:
        driver.set_window_size(500, 800)
        yield driver


def find(driver, selector):
    return driver.find_element("css selector", selector)


def shows(driver, selector, words):
    wait_until(lambda: words in find(driver, selector).text)
    widths = "return [document.documentElement.scrollWidth, window.innerWidth]"
    content, window = driver.execute_script(widths)
    assert content <= window


def test_the_labelling_page(firefox, tmp_path):
    with labelling(tmp_path / "a.csv", table_a=organisations(20)[0]) as server:
        firefox.get(server.url)
        shows(firefox, "#question", "name")
        find(firefox, "body").send_keys("y")
        shows(firefox, "#saved", "Saved")
    assert pd.read_csv(tmp_path / "a.csv").label.tolist() == [1]


def test_the_servers_page(firefox):
    with serving(Path(__file__).parent / "format_1_later/threshold", key=None) as server:
        firefox.get(server.url)
        shows(firefox, "#about", "classification")
        find(firefox, "#first").send_keys("apple")
        find(firefox, "#second").send_keys("pear")
        find(firefox, "#predict").click()
        shows(firefox, "#result", "Answer")


def test_the_report(firefox, train, tmp_path):
    train(tmp_path, epochs=1, learning_rate=1e-9)
    firefox.get((tmp_path / "report.html").as_uri())
    shows(firefox, "#verdict", "What to do next")
    visible = "return [...document.querySelectorAll('#mistakes tr')].filter(m => !m.hidden).length"
    assert firefox.execute_script(visible)
    find(firefox, "input[type=search]").send_keys("no such words")
    wait_until(lambda: not firefox.execute_script(visible))
