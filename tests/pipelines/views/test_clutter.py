import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipelines.records.batches import ordered_batches
from pipelines.records.prepared import PreparedData
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from pipelines.views.clutter import backdrop_rows, on_backdrop


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 2), min_size=1, max_size=12))
def test_a_backdrop_is_of_another_class_whatever_the_order_of_the_rows(labels):
    rows = pd.DataFrame(
        {"label": labels, "digest": [f"{7 * n % 13:x}" for n in range(len(labels))]}
    )
    found = backdrop_rows(rows)
    assert (found["label"].to_numpy() != labels).all() or len(set(labels)) == 1
    assert backdrop_rows(rows[::-1]).index[::-1].tolist() == found.index.tolist()


@pytest.mark.parametrize(("digest", "corner"), [("0" * 32, (0, 0)), ("f" * 8 + "0" * 24, (4, 0))])
def test_the_digest_places_a_small_image_and_cuts_a_large_one(digest, corner):
    backdrop, large = np.arange(64).reshape(8, 8, 1), np.arange(144).reshape(12, 12, 1)
    top, left = corner
    expected = np.roll(backdrop, (4, 4), (0, 1))
    expected[top : top + 4, left : left + 4] = -1
    np.testing.assert_array_equal(on_backdrop(np.full((4, 4, 1), -1), backdrop, digest), expected)
    np.testing.assert_array_equal(
        on_backdrop(large, backdrop, digest), large[top : top + 8, left : left + 8]
    )


def test_the_records_hold_the_seven_scales_images_in_other_places(tiny_npz):
    settings = DataSettings(str(tiny_npz))
    data = PreparedData(open_source(settings), settings, (28, 28, 1))

    def images(protocol, scale):
        return next(iter(ordered_batches(data.scaled("test", protocol)[scale], 30)))[
            "image"
        ].numpy()

    np.testing.assert_array_equal(images("seven-scales-clutter", 100), images("seven-scales", 100))
    places = set()
    pairs = zip(images("seven-scales-clutter", 50), images("seven-scales", 50), strict=True)
    for cluttered, centred in pairs:
        windows = np.lib.stride_tricks.sliding_window_view(cluttered[..., 0], (14, 14))
        (place,) = np.argwhere((windows == centred[7:21, 7:21, 0]).all((2, 3)))
        places.add(tuple(place))
        assert (cluttered > 0).mean() > 0.9
    assert len(places) > 20
