"""The page, in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from app.exporting.exporter import export_run
from app.inference.exports import CARD_FILE
from app.inference.predictor import Predictor
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View
from tests.boxed import boxed_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="needs chromium and chromedriver on PATH"),
]

BIRDS = [f"Passeriformes_Passerellidae_Zonotrichia_leucophrys_{index:02}" for index in range(40)]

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


@pytest.fixture(scope="module")
def birds(make_run, tmp_path_factory):
    """An export with many classes, whose long names differ only at the end."""
    folder = tmp_path_factory.mktemp("birds")
    run = make_run(folder / "birds", classes=BIRDS, seed=1)
    export_run(run, export_to=folder / "saved_models")
    return run.export_path()


@pytest.fixture(scope="module")
def served(server, birds, eventually):
    shutil.copytree(birds, server.root / "birds/1")
    eventually(lambda: server.http.get("/v1/models/birds/metadata").is_success)
    yield server
    shutil.rmtree(server.root / "birds")


class Page:
    def __init__(self, browser, eventually):
        self.browser = browser
        self.eventually = eventually

    def __getitem__(self, name):
        return self.browser.find_element(By.ID, name)

    def open(self, server):
        self.browser.get(f"http://127.0.0.1:{server.port}/")

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(node => node.textContent)"
        return self.browser.execute_script(script, selector)

    def edges(self, selector):
        script = "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()"
        box = self.browser.execute_script(script, selector)
        return np.array([[box["left"], box["top"]], [box["right"], box["bottom"]]])

    def wait_for(self, text, selector):
        self.eventually(lambda: any(text in found for found in self.texts(selector)))

    def choose(self, model):
        self.wait_for(model, "#model option")
        Select(self["model"]).select_by_value(model)

    def drop(self, content, name="photo.png"):
        self.browser.execute_script(DROP, list(content), name)

    def answer(self):
        return self.eventually(lambda: self.texts("#top span:first-child"))

    def block(self, *patterns):
        """Fail the page's calls to these addresses, as a broken network would."""
        self.browser.execute_cdp_cmd("Network.enable", {})
        self.browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": patterns})

    def resize(self, width, height):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 700}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


@pytest.fixture
def page(browser, served, eventually):
    page = Page(browser, eventually)
    page.resize(1280, 800)
    page.open(served)
    yield page
    page.block()
    browser.get("about:blank")
    assert not [entry for entry in browser.get_log("browser") if entry["source"] == "javascript"]


@pytest.fixture(scope="module")
def photo(picture, png):
    return png(picture(3, 60, 70))


def test_the_box_lies_where_the_model_found_the_object(page, served, shared_folder, photo):
    shutil.copytree(boxed_run(shared_folder).export_path(), served.root / "finding/1")
    try:
        page.choose("finding")
        page.drop(photo)
        page.answer()
        sweep = served.http.post("/models/finding/zoom", files={"image": photo}).json()
        for scale in (100, 50):
            page["zoom"].send_keys(Keys.LEFT * ((100 - scale) // 10))
            drawn, view = (page.edges(selector) for selector in ("#box rect", "#view"))
            shares = (drawn - view[0]) / (view[1] - view[0])
            expected = sweep["boxes"][sweep["scales"].index(scale)]
            np.testing.assert_allclose(shares.ravel(), expected, atol=0.01)
        page.choose("colours")
        page.answer()
        assert not page.texts("#box rect")
    finally:
        shutil.rmtree(served.root / "finding")
        page.eventually(lambda: not served.http.get("/v1/models/finding/metadata").is_success)


def test_drop_a_photo_and_zoom(page, colours, picture, photo):
    predictor, pixels = Predictor.open(colours.folder), picture(3, 60, 70)

    def check_top_classes(zoom):
        view = view_images(pixels[None], predictor.input_shape[:2], "crop", View(zoom=zoom))
        [expected] = predictor.probabilities(view.numpy())
        order = np.argsort(-expected)
        assert page.answer() == [predictor.class_names[i] for i in order]
        shown = [float(text[:-1]) for text in page.texts("#top span:last-child")]
        np.testing.assert_allclose(shown, 100 * expected[order], atol=0.06)

    page.choose("colours")
    page.drop(photo)
    check_top_classes(1.0)
    unscaled = page["view"].get_attribute("src")

    page["zoom"].send_keys(Keys.LEFT * 5)
    assert page["percent"].text == "50%"
    check_top_classes(0.5)
    assert page["view"].get_attribute("src") != unscaled
    assert len(page.texts("#plot polyline")) == len(predictor.class_names)
    assert not page.texts("b")
    assert page.browser.get_log("browser") == []  # The page's policy would log any outside asset.

    page.drop(b"notes", "notes.png")
    page.wait_for("notes.png cannot be read", "#message")
    assert not page["result"].is_displayed()
    assert not page["retry"].is_displayed()


def test_the_page_names_the_version_that_answered(
    page, served, colours, birds, photo, eventually, tmp_path
):
    def publish(export, version, accuracy):
        folder = shutil.copytree(export, tmp_path / "next")
        card = json.loads((folder / CARD_FILE).read_text())
        card["accuracy_by_scale"] = {"seven-scales": {"100": accuracy, "all": 0.5}}
        (folder / CARD_FILE).write_text(json.dumps(card))
        (served.root / "changing").mkdir(exist_ok=True)
        folder.rename(served.root / "changing" / version)

    publish(colours.export_path(), "1", 0.61)
    page.choose("changing")  # It appears with no reload.
    page.drop(photo)
    first = page.answer()
    assert "changing, version 1" in page["about"].text

    # A hidden page does not ask for the list, so only the answer can tell it the version.
    hide = "Object.defineProperty(document, 'hidden', {value: arguments[0], configurable: true})"
    page.browser.execute_script(hide, True)
    publish(birds, "2", 0.72)
    eventually(lambda: served.metric('scaleproof_model_version{model="changing"}') == 2)
    page.drop(photo)
    page.wait_for("Zonotrichia", "#top li")
    assert "version 2" in page["about"].text
    assert "72.0% unscaled" in page["about"].text

    page.browser.execute_script(hide, False)
    shutil.rmtree(served.root / "changing/2")
    eventually(lambda: page.answer() == first)  # with no click
    assert "version 1" in page["about"].text
    assert "61.0% unscaled" in page["about"].text

    shutil.rmtree(served.root / "changing")
    page.wait_for("changing is no longer served", "#message")
    assert not page["result"].is_displayed()


def test_the_plot_holds_the_winner_at_every_zoom(page, served, picture, png):
    for seed in range(100):
        photo = png(picture(seed, 60, 70))
        sweep = served.http.post("/models/birds/zoom", files={"image": photo}).json()
        probabilities = np.array(sweep["probabilities"])
        winners = set(probabilities.argmax(axis=1))
        if len(winners) > 6:
            break
    else:
        pytest.fail("no photo has more winners than the page has colours")
    page.choose("birds")
    page.drop(photo)
    page.answer()
    assert sorted(page.texts("#legend span")) == sorted(BIRDS[label] for label in winners)
    pens = {
        (line.get_dom_attribute("stroke"), line.get_dom_attribute("stroke-dasharray"))
        for line in page.browser.find_elements(By.CSS_SELECTOR, "#plot polyline")
    }
    assert len(pens) == len(winners)


def test_another_model_clears_the_answer_and_keeps_the_zoom(page, photo):
    page.choose("colours")
    page.drop(photo)
    page.answer()
    page["zoom"].send_keys(Keys.RIGHT * 3)
    shown_before_the_server_answers = page.browser.execute_script("""
        const choice = document.getElementById("model");
        choice.value = "birds";
        choice.dispatchEvent(new Event("change"));
        return ["result", "view"].some(id => document.getElementById(id).checkVisibility());
    """)
    assert not shown_before_the_server_answers
    assert set(page.answer()) < set(BIRDS)
    assert (page["percent"].text, page["zoom"].get_attribute("value")) == ("130%", "130")


def test_a_network_error_is_put_in_words_and_can_be_retried(page, photo):
    page.choose("birds")
    page.block("*/zoom")
    page.drop(photo)
    page.wait_for("The server cannot be reached", "#message")
    page.block()
    page["retry"].click()
    assert set(page.answer()) < set(BIRDS)
    assert (page["message"].text, page["retry"].is_displayed()) == ("", False)

    page.block("*/models")
    page.wait_for("The server cannot be reached", "#message")
    assert page["retry"].is_displayed()
    page.block()
    page.eventually(lambda: not page["message"].text)  # with no click


def test_entering_the_key_keeps_the_model(page, start_server, birds, photo):
    def enter(key):
        page["key"].send_keys(Keys.CONTROL, "a", Keys.NULL, key, Keys.ENTER)

    with start_server(key="secret") as server:
        shutil.copytree(birds, server.root / "birds/1")
        page.open(server)
        page.wait_for("Enter this server's API key", "#message")
        page.drop(photo)
        enter("secret")
        page.wait_for("birds", "#model option")
        page.choose("birds")
        page.answer()
        page.choose("colours")  # not the first in the list
        expected = page.answer()
        for wrong in ("wrong", "ключ"):
            enter(wrong)
            page.wait_for("That is not this server's API key", "#message")
            enter("secret")
            page.eventually(lambda: not page["message"].text)
            assert (page["model"].get_attribute("value"), page.answer()) == ("colours", expected)


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (360, 560), (667, 330)])
def test_the_picture_and_the_whole_answer_fit_one_screen(page, photo, width, height):
    page.resize(width, height)
    page.choose("birds")
    page.drop(photo)
    page.answer()
    script = "return document.querySelector(arguments[0]).getBoundingClientRect()"
    for selector in ("#view", "#zoom", "#top li"):
        box = page.browser.execute_script(script, selector)
        assert box["width"] > 100
        assert box["right"] <= width, selector
        assert box["bottom"] <= height, selector
    cut = """return [document.documentElement, ...document.querySelectorAll("#top *, #legend span")]
        .filter(node => node.scrollWidth > node.clientWidth).map(node => node.textContent)"""
    assert page.browser.execute_script(cut) == []
