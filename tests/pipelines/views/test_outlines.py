"""A box lies on its object in the fitted view, whatever was sent."""

import numpy as np
import pytest

from pipelines.examples import Content, Example, as_table
from pipelines.sources import Source
from pipelines.views.protocols import PROTOCOLS, View
from pipelines.views.rendering import originals, render
from pipelines.views.scenes import found_box, true_box

SHAPE = (60, 72, 3)


def bright_box(image):
    rows, columns = np.nonzero(image[..., 0] > 127)
    box = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return np.divide(box, image.shape[1::-1] * 2)


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
@pytest.mark.parametrize(
    ("box", "views"),
    [
        (None, [View(), View(zoom=0.6), View(zoom=1.2)]),
        ((110, 30, 130, 45), PROTOCOLS["scenes"].views[1::2]),
        ((60, 30, 230, 60), [View()]),  # its close-up is wider than the photo is high
    ],
)
def test_both_boxes_lie_on_the_object(fit, box, views):
    left, top, right, bottom = box or (110, 30, 160, 55)
    pixels = np.zeros((120, 300, 3), np.uint8)
    pixels[top:bottom, left:right] = 255
    rows = as_table([Example("a", 0, "", "", *Content.of(pixels), box=box)])
    source = Source("one", "one", ("bright",), rows, lambda *_: pixels)
    (sent,) = originals(source, rows, np.ones(1, bool), SHAPE, fit, views)
    (fitted,) = render(source, rows, SHAPE, fit, views)
    for view, original, image in zip(views, sent, fitted, strict=True):
        shown, expected = (rows, view, SHAPE, fit), bright_box(image)
        np.testing.assert_allclose(found_box(bright_box(original), *shown), expected, atol=0.025)
        if box:
            np.testing.assert_allclose(true_box(*shown), expected, atol=0.025)
