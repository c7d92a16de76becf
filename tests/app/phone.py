"""What a report must be like on a phone."""

import base64
import io

from PIL import Image

from app.reporting.style import DPI

WIDTH = 360
_FONT_POINTS = 9.5

_MEASURE = """
document.querySelectorAll("details").forEach(details => { details.open = true; });
const shown = selector => [...document.querySelectorAll(selector)].filter(n => n.checkVisibility());
const plots = shown("figure:not(.tile) img");
return Promise.all(plots.map(image => image.decode())).then(() => ({
  width: document.documentElement.scrollWidth,
  plots: plots.map(image => [image.currentSrc, image.width]),
  hidden: shown("table:not(.matrix) td").filter(cell => {
    const frame = cell.closest(".scroll").getBoundingClientRect();
    return cell.getBoundingClientRect().right > frame.right + 1;
  }).map(cell => cell.outerHTML.slice(0, 99)),
  unnamed: shown(".wraps td:not([data-label])").map(cell => cell.outerHTML.slice(0, 99)),
}));
"""


def check_on_a_phone(browser, report):
    """No cell is out of sight or without its column's name, and plots' text is 10 pixels high."""
    size = {"width": WIDTH, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    browser.get(report.absolute().as_uri())
    found = browser.execute_script(_MEASURE)
    assert (found["width"], found["hidden"], found["unnamed"]) == (WIDTH, [], [])
    assert found["plots"]
    for source, width in found["plots"]:
        image = Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2])))
        inches = image.width / DPI
        assert _FONT_POINTS / 72 * width / inches >= 10
