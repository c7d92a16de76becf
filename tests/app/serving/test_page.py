"""The page, in headless Chromium."""

import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from app.inference.predictor import Predictor
from pipelines.geometry import view_images
from pipelines.protocols import View

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(
    not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH"
)

DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.getElementById("drop").dispatchEvent(
    new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    for flag in ("gpu", "quic", "background-networking", "component-update", "sync"):
        options.add_argument(f"--disable-{flag}")
    options.add_argument("--headless")
    options.add_argument("--no-first-run")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium will not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
    return browser.execute_script(script, selector)


def test_drop_a_photo_and_zoom(browser, server, colours, picture, png, eventually):
    predictor, photo = Predictor.open(colours.folder), picture(3, 60, 70)

    def check_top_classes(zoom):
        view = view_images(photo[None], predictor.input_shape[:2], "crop", View(zoom=zoom))
        [expected] = predictor.probabilities(view.numpy())
        order = np.argsort(-expected)
        assert texts(browser, "#top span:first-child") == [predictor.class_names[i] for i in order]
        shown = [float(text[:-1]) for text in texts(browser, "#top span:last-child")]
        np.testing.assert_allclose(shown, 100 * expected[order], atol=0.06)

    browser.get(f"http://127.0.0.1:{server.port}/")
    eventually(lambda: "colours" in texts(browser, "#model option"))
    Select(browser.find_element(By.ID, "model")).select_by_value("colours")
    browser.execute_script(DROP, list(png(photo)), "photo.png")
    eventually(lambda: texts(browser, "#top li"))
    check_top_classes(1.0)
    unscaled = browser.find_element(By.ID, "view").get_attribute("src")

    browser.find_element(By.ID, "zoom").send_keys(Keys.LEFT * 5)
    assert texts(browser, "#percent") == ["50%"]
    check_top_classes(0.5)
    assert browser.find_element(By.ID, "view").get_attribute("src") != unscaled
    assert len(texts(browser, "#plot polyline")) == len(predictor.class_names)
    assert not texts(browser, "b")
    assert browser.get_log("browser") == []  # The page's policy would log any outside asset.

    browser.execute_script(DROP, list(b"notes"), "notes.png")
    eventually(lambda: "notes.png cannot be read" in texts(browser, "#message")[0])
    assert not browser.find_element(By.ID, "result").is_displayed()
