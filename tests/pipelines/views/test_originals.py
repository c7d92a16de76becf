import numpy as np
import pytest

from pipelines.examples import Content, Example, as_table
from pipelines.sources import Source
from pipelines.views.geometry import fit_images
from pipelines.views.protocols import PROTOCOLS
from pipelines.views.rendering import originals, render
from scaleproof.images.resizing import MOST_SCANNED_PIXELS, bounded, rescaled
from tests.scenery import photo

SHAPE = (20, 20, 3)


def source_of(sizes, box=None):
    photos = [np.asarray(photo(seed, *size)) for seed, size in enumerate(sizes)]
    examples = [
        Example(str(at), at % 2, "", "", *Content.of(pixels), box=box)
        for at, pixels in enumerate(photos)
    ]
    return Source("s", "s", ("a", "b"), as_table(examples), lambda at, _: photos[at]), photos


@pytest.mark.parametrize(
    ("protocol", "fit"),
    [
        *(("seven-scales", fit) for fit in ("stretch", "crop", "pad")),
        ("seven-scales-clutter", "stretch"),
        ("center-crops", "crop"),
        ("scenes", "stretch"),
        ("resolutions", "pad"),
    ],
)
def test_fitted_to_the_input_they_are_what_other_models_get(protocol, fit):
    box = (70, 50, 90, 70) if protocol == "scenes" else None
    source, _ = source_of([(120, 200), (200, 160), (160, 160)], box)
    rows, views, chosen = source.examples, PROTOCOLS[protocol].views, np.array([True, False, True])
    expected = np.array([*render(source, rows, SHAPE, fit, views)])[chosen]
    found = [*originals(source, rows, chosen, SHAPE, fit, views)]
    assert max(found[0][-1].shape) > 3 * SHAPE[0]
    fitted = [[fit_images(each[None], SHAPE[:2], fit)[0] for each in own] for own in found]
    assert np.abs(np.array(fitted, float) - expected).mean() < 6  # margins round to whole pixels


def test_an_unscaled_photo_is_itself_and_its_copies_are_bounded():
    source, (pixels,) = source_of([(300, 400)])
    views = PROTOCOLS["seven-scales"].views
    (found,) = originals(source, source.examples, np.array([True]), SHAPE, "stretch", views)
    np.testing.assert_array_equal(found.pop(3), pixels)
    assert {each.shape for each in found} == {(120, 160, 3)}


def test_only_images_past_16_megapixels_are_reduced():
    twelve = np.zeros((3000, 4000, 1), np.uint8)
    assert bounded(twelve) is twelve
    reduced = bounded(np.tile(np.uint8([[0, 200]]), (4000, 3000))[..., None])
    assert (reduced.shape, np.unique(reduced).tolist()) == ((2000, 3000, 1), [100])


def test_a_scan_gets_a_cameras_50_megapixels_and_never_more():
    fifty = np.zeros((6144, 8192, 1), np.uint8)
    assert bounded(fifty, scans=True) is fifty
    height, width, _ = rescaled(fifty[:5000, :5000], 1.5).shape
    assert height == width
    assert 0.999 < height * width / MOST_SCANNED_PIXELS <= 1


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_a_scans_copies_keep_the_photos_own_size(fit):
    source, (pixels,) = source_of([(300, 400)])
    views = PROTOCOLS["seven-scales"].views
    (found,) = originals(source, source.examples, np.array([True]), SHAPE, fit, views, scans=True)
    assert {each.shape for each in found} == {pixels.shape}
