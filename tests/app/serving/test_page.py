"""The page, in headless Chromium."""

import io
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from app.exporting.exporter import export_run
from app.exporting.graph import with_label
from pipelines.views.geometry import view_images
from pipelines.views.protocols import View
from scaleproof.inference.exports import CARD_FILE, ModelCard, read_card
from scaleproof.inference.predictor import Predictor
from tests import squares
from tests.boxed import boxed_run
from tests.scanning import COLOURS, scanning_run, scene

pytestmark = pytest.mark.slow

BIRDS = [f"Passeriformes_Passerellidae_Zonotrichia_leucophrys_{index:02}" for index in range(40)]

DROP = """
const transfer = new DataTransfer();
transfer.items.add(new File([new Uint8Array(arguments[0])], arguments[1]));
document.getElementById("drop").dispatchEvent(
    new DragEvent("drop", {dataTransfer: transfer, bubbles: true, cancelable: true}));
"""


# Sweeps wait until `release()`, unless they are aborted first.
HOLD = """
const send = window.fetch, released = new Promise(resolve => { window.release = resolve; });
window.signals = [];
window.fetch = async (path, options) => {
  if (path.endsWith("/zoom")) {
    signals.push(options.signal);
    await Promise.race([released, new Promise(resolve => { options.signal.onabort = resolve; })]);
  }
  return send(path, options);
};
"""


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

    def run(self, script):
        return self.browser.execute_script(script)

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


@pytest.fixture
def publish(served, eventually, tmp_path):
    """Serve an export as the next version of the model `extra`, with these card fields."""
    root = served.root / "extra"

    def publish(export, **fields):
        folder = shutil.copytree(export, tmp_path / "next")
        card = json.loads((folder / CARD_FILE).read_text())
        (folder / CARD_FILE).write_text(json.dumps(card | fields))
        root.mkdir(exist_ok=True)
        number = len(list(root.iterdir())) + 1
        folder.rename(root / str(number))
        eventually(lambda: served.metric('scaleproof_model_version{model="extra"}') == number)

    yield publish
    shutil.rmtree(root, ignore_errors=True)
    eventually(lambda: not served.http.get("/v1/models/extra/metadata").is_success)


def reads_originals(folder, box=None):
    """An export that takes original pixels. It finds this box in every image, or gives none."""
    facts = {"input_shape": (96, 96, 3), "fit": "stretch", "recipe": "jitter", "run_id": "0"}
    card = ModelCard(class_names=("red", "green", "blue"), reads_originals=True, **facts)

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8, "images")])
    def serve(images):
        means = tf.reduce_mean(tf.cast(images, tf.float32), (1, 2))
        outputs = with_label({"probabilities": tf.nn.softmax(means / 50)}, card.class_names)
        return outputs | ({"box": tf.tile([box], [tf.shape(images)[0], 1])} if box else {})

    tf.saved_model.save(tf.Module(), str(folder), signatures=serve)
    (folder / CARD_FILE).parent.mkdir()
    (folder / CARD_FILE).write_text(card.model_dump_json())
    return folder


@pytest.fixture(scope="module")
def photo(picture, png):
    return png(picture(3, 60, 70))


def test_the_box_lies_where_the_model_found_the_object(page, served, publish, shared_folder, photo):
    publish(export := boxed_run(shared_folder).export_path())
    page.choose("extra")
    page.drop(photo)
    page.answer()
    close_ups = read_card(export).accuracy_by_scale["unscaled"]["100"]
    assert f"{close_ups:.1%} on close-ups" in page["about"].text
    sweep = served.http.post("/models/extra/zoom", files={"image": photo}).json()
    for scale in (100, 50):
        page["zoom"].send_keys(Keys.LEFT * ((100 - scale) // 10))
        drawn, view = (page.edges(selector) for selector in ("#box rect", "#view"))
        shares = (drawn - view[0]) / (view[1] - view[0])
        expected = sweep["boxes"][sweep["scales"].index(scale)]
        np.testing.assert_allclose(shares.ravel(), expected, atol=0.01)
    page.choose("colours")
    page.answer()
    assert not page.texts("#box rect")


def test_every_kind_of_export_gets_the_apis_answer(
    page, served, publish, make_run, photo, tmp_path
):
    def exported(name, channels=3, fit="crop", **options):
        layers = [keras.layers.Rescaling(1 / 64), keras.layers.Conv2D(4, 3)]
        layers += [keras.layers.GlobalAvgPool2D(), keras.layers.Dense(4, "softmax")]
        model = keras.Sequential([keras.Input((12, 16, channels)), *layers])
        run = make_run(tmp_path / name, fit=fit, model=model)
        return export_run(run, export_to=tmp_path / "exports", **options)

    exports = [
        exported("grey", channels=1, fit="pad"),
        exported("twice", fit="stretch", second_look=True),
        exported("grey-twice", channels=1, second_look=True),
        reads_originals(tmp_path / "no-box"),
    ]
    for stored in sorted(Path(__file__).parents[2].glob("released/v*.zip")):
        shutil.unpack_archive(stored, tmp_path / stored.stem)
        exports += [card.parents[1] for card in (tmp_path / stored.stem).rglob(CARD_FILE)]
    assert len(exports) > 4
    page.drop(photo)
    for number, export in enumerate(exports, 1):
        publish(export)
        page.choose("extra")
        page.wait_for(f"extra, version {number} ", "#about")
        page.eventually(lambda: page["message"].text != "Classifying…")
        assert page["message"].text == "", export
        sent = served.http.post("/v1/models/extra:predict", files={"image": photo})
        [expected] = sent.json()["predictions"]
        assert page["label"].text == expected["label"]
        shown = float(page.texts("#top span:last-child")[0][:-1])
        assert shown == pytest.approx(100 * max(expected["probabilities"]), abs=0.06)
        assert ("found the object" in page["caption"].text) == ("box" in expected)


@pytest.mark.parametrize("width", [1280, 360])
def test_a_tiny_box_can_be_seen(page, publish, picture, tmp_path, width):
    box = np.array([900, 300, 930, 330]) / (1360, 800, 1360, 800)
    publish(reads_originals(tmp_path / "tiny", box.tolist()))
    Image.fromarray(picture(0, 800, 1360) // 64).convert("L").save(tmp_path / "frame.png")
    page.resize(width, 800)
    page.choose("extra")
    page["file"].send_keys(str(tmp_path / "frame.png"))
    page.answer()
    pixels = np.array(Image.open(io.BytesIO(page["view"].screenshot_as_png)).convert("RGB"), int)
    rows, columns = np.nonzero(pixels[..., 2] - pixels[..., 0] > 150)  # the only blue
    assert min(np.ptp(rows), np.ptp(columns)) >= 24
    centre = np.array([columns.min() + columns.max(), rows.min() + rows.max()]) / 2 / len(pixels)
    np.testing.assert_allclose(centre, (box[:2] + box[2:]) / 2, atol=0.02)


def test_a_scan_is_swept_over_the_whole_photo_and_shows_its_window(page, publish, png, tmp_path):
    publish(export_run(scanning_run(tmp_path)[0], export_to=tmp_path / "exports"))
    pixels, box = scene(1, COLOURS["red"])
    page.choose("colours")
    page.drop(png(pixels))
    page.answer()
    page["zoom"].send_keys(Keys.LEFT)  # to a scale that a scan's sweep lacks
    page.choose("extra")
    page.wait_for(
        "12\N{MULTIPLICATION SIGN}12 of 200\N{MULTIPLICATION SIGN}120 pixels", "#window-size"
    )
    page["zoom"].send_keys(Keys.END)
    assert (page["percent"].text, page["label"].text) == ("150%", "red")
    assert page["window-size"].text.endswith("of 300\N{MULTIPLICATION SIGN}180 pixels")
    drawn, (first, last) = (page.edges(selector) for selector in ("#box rect", "#view"))
    shares = (drawn.mean(0) - (first + last) / 2) / (last - first) / (1, 0.6) + 0.5
    np.testing.assert_allclose(shares, (box[:2] + box[2:]) / 2, atol=0.01)
    window = Image.open(io.BytesIO(page["window"].screenshot_as_png)).convert("RGB")
    np.testing.assert_allclose(window.getpixel((80, 80)), COLOURS["red"], atol=20)
    page.choose("colours")
    page.eventually(lambda: page["varied"].text == "Zoom" and page.answer())
    assert not page["window"].is_displayed()


def test_every_object_is_drawn_in_its_place_with_its_label(page, publish, finder, png):
    publish(finder.export_path())
    page.choose("extra")
    page.drop(png(squares.photo()))
    page.wait_for("It finds 3 objects.", "#caption")
    assert sorted(page.texts("#objects bdi")) == ["59% =red", "78% <b>grön</b>", "98% =red"]
    assert sorted(page.texts("#top li")) == ["<b>grön</b>1", "=red2"]
    for size in [(1280, 800), (360, 640)]:
        page.resize(*size)
        first, last = page.edges("#view")
        drawn = [page.edges(f"#objects div:nth-child({at})") for at in (1, 2, 3)]
        corners = ((np.array(drawn) - first) / (last - first) * (200, 120)).reshape(-1, 4)
        np.testing.assert_allclose(sorted(corners.tolist()), sorted(squares.CORNERS[:3]), atol=0.5)
        for at in (1, 2, 3):
            label = page.edges(f"#objects div:nth-child({at}) bdi")
            assert np.all((first <= label) & (label <= last))

    page.drop(png(squares.photo([])))
    page.wait_for("It finds no object.", "#caption")
    assert (page["label"].text, page.texts("#objects div")) == ("unknown", [])
    page.drop(png(squares.photo()[68:84, 18:34]))
    page.wait_for("=red", "#label")
    assert (page["against"].text[:10], page.texts("#objects div")) == ("Confidence", [])


def test_scores_are_named_for_their_protocol(page, publish, colours):
    scaled, unscaled = {"100": 0.9, "all": 0.8}, {"100": 0.7, "all": 0.7}
    boxes = {"scenes": scaled, "scenes-painted-out": {"100": 0.1, "all": 0.1}, "unscaled": unscaled}
    for scores, words in [
        (boxes, "70.0% on close-ups, 80.0% over all scales of scenes"),
        ({"center-crops": scaled}, "90.0% unscaled, 80.0% over all scales of center-crops"),
        ({"unscaled": unscaled}, "70.0% unscaled"),
    ]:
        publish(colours.export_path(), accuracy_by_scale=scores)
        page.choose("extra")
        page.wait_for(f"test accuracy {words}", "#about")
        assert page["about"].text.endswith(words)


def test_the_photo_stays_while_it_waits_and_another_cancels_it(page, photo):
    page.choose("colours")
    page.run(HOLD)
    page.drop(photo, "first.png")
    page.eventually(lambda: page["preview"].get_property("naturalWidth") == 70)
    assert (page["preview"].is_displayed(), page["hint"].is_displayed()) == (True, False)
    Image.open(io.BytesIO(photo)).save(tiff := io.BytesIO(), "TIFF")  # which Chromium cannot show
    page.drop(tiff.getvalue(), "second.tif")
    page.eventually(lambda: page["hint"].text == "second.tif")
    page.eventually(lambda: page.run("return signals.map(each => each.aborted)") == [True, False])
    assert page["message"].text == "Classifying…"
    page.run("release()")
    page.answer()
    assert page["caption"].text.startswith("second.tif")


def test_a_time_out_is_called_one(page, photo):
    page.choose("colours")
    page.run(f"""{HOLD}
        const wait = AbortSignal.timeout.bind(AbortSignal);
        AbortSignal.timeout = time => wait(time > 60000 ? 50 : time);
    """)
    page.drop(photo)
    page.wait_for("timed out", "#message")
    assert page["retry"].is_displayed()
    assert page["preview"].is_displayed()


def test_the_slider_keeps_the_focus_while_a_version_loads(page, publish, colours, birds, photo):
    publish(colours.export_path())
    page.choose("extra")
    page.drop(photo)
    first = page.answer()
    page["zoom"].send_keys(Keys.LEFT)
    page.run(HOLD)
    publish(birds)
    page.wait_for("Classifying", "#message")
    ActionChains(page.browser).send_keys(Keys.LEFT).perform()
    assert set(page.answer()) == set(first)
    assert "version 1" in page["about"].text
    page.run("release()")
    page.wait_for("Zonotrichia", "#top li")
    ActionChains(page.browser).send_keys(Keys.LEFT).perform()
    assert page["percent"].text == "70%"


def test_a_photo_over_the_limit_is_refused_before_it_is_sent(page, tmp_path):
    with (tmp_path / "large.jpg").open("wb") as file:
        file.truncate(70 * 2**20)
    page.choose("colours")
    page.block("*/zoom")
    page["file"].send_keys(str(tmp_path / "large.jpg"))
    page.wait_for("large.jpg is 70 MB, and the server takes less than 64 MB", "#message")
    assert not page["retry"].is_displayed()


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
    page, served, publish, colours, birds, photo, eventually
):
    publish(colours.export_path(), accuracy_by_scale={"seven-scales": {"100": 0.61}})
    page.choose("extra")  # It appears with no reload.
    page.drop(photo)
    first = page.answer()
    assert "extra, version 1" in page["about"].text

    # A hidden page does not ask for the list, so only the answer can tell it the version.
    hide = "Object.defineProperty(document, 'hidden', {value: arguments[0], configurable: true})"
    page.browser.execute_script(hide, True)
    publish(birds, accuracy_by_scale={"seven-scales": {"100": 0.72}})
    page.drop(photo)
    page.wait_for("Zonotrichia", "#top li")
    assert "version 2" in page["about"].text
    assert "72.0% unscaled" in page["about"].text

    page.browser.execute_script(hide, False)
    shutil.rmtree(served.root / "extra/2")
    eventually(lambda: page.answer() == first)  # with no click
    assert "version 1" in page["about"].text
    assert "61.0% unscaled" in page["about"].text

    shutil.rmtree(served.root / "extra")
    page.wait_for("extra is no longer served", "#message")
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
        page["key"].send_keys("secret")
        page["use-key"].click()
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
