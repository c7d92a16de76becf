import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from pipelines.augment.transforms import augment_batch
from pipelines.settings import Augmentation
from pipelines.views.geometry import view_images
from pipelines.views.protocols import PROTOCOLS
from scaleproof.errors import UserError

EVERYTHING = Augmentation(mirror=True, shift=0.125, zoom=(0.5, 1.5))


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def augment(images, size, settings, seed):
    batch = augment_batch({"image": images}, size, settings, seed)
    return batch["image"], batch["placement"]


def augmented(images, size, settings, seed=(1, 2)):
    return augment(tf.constant(images), size, settings, tf.constant(seed))[0].numpy()


def resized_by_pillow(image, height, width):
    planes = [Image.fromarray(plane) for plane in np.float32(image.transpose(2, 0, 1))]
    return np.dstack([plane.resize((width, height), Image.BICUBIC) for plane in planes]).clip(
        0, 255
    )


def test_the_default_changes_nothing():
    images = noise(3, 8, 10, 3)
    np.testing.assert_array_equal(augmented(images, (8, 10), Augmentation()), images)


@pytest.mark.parametrize("stored", [(16, 24), (24, 36)])
@pytest.mark.parametrize(("fill", "padding"), [("black", "constant"), ("mirror", "symmetric")])
@pytest.mark.parametrize("zoom", [0.25, 0.5, 0.75, 1.0, 1.25, 1.5])
def test_a_zoom_is_an_antialiased_bicubic_resize_centred_on_the_fill(zoom, fill, padding, stored):
    images = noise(2, *stored, 3)
    height, width = int(16 * zoom), int(24 * zoom)
    large = np.pad(
        resized_by_pillow(images[1], height, width), [(20, 20), (20, 20), (0, 0)], padding
    )
    top, left = 20 + (height - 16) // 2, 20 + (width - 24) // 2
    result = augmented(images, (16, 24), Augmentation(zoom=(zoom, zoom), fills=(fill,)))
    np.testing.assert_allclose(result[1], large[top : top + 16, left : left + 24], atol=0.01)


@pytest.mark.parametrize("protocol", ["seven-scales", "seven-scales-mirror"])
def test_zooms_agree_with_the_test_protocols(protocol):
    images = noise(2, 28, 32, 1)
    for view in PROTOCOLS[protocol].views:
        settings = Augmentation(zoom=(view.zoom, view.zoom), fills=(view.fill,))
        expected = view_images(images, (28, 32), "crop", view)
        np.testing.assert_allclose(augmented(images, (28, 32), settings), expected, atol=0.51)


def test_about_half_are_mirrored_and_none_is_otherwise_changed():
    images = noise(200, 6, 8, 1)
    result = augmented(images, (6, 8), Augmentation(mirror=True))
    mirrored = (result == images[:, :, ::-1]).all(axis=(1, 2, 3))
    np.testing.assert_array_equal(result[~mirrored], images[~mirrored])
    assert 75 < mirrored.sum() < 125


def test_shifts_reach_every_whole_pixel_in_range_and_blur_nothing():
    images = np.zeros((400, 8, 16, 1), np.uint8)
    images[:, 4, 8] = 200
    result = augmented(images, (8, 16), Augmentation(shift=0.125, fills=("black",)))
    _, rows, columns, _ = np.nonzero(result)
    assert result[result > 0].tolist() == [200] * 400
    assert set(zip(rows - 4, columns - 8, strict=True)) == {
        (down, across) for down in range(-1, 2) for across in range(-2, 3)
    }


def test_zooms_spread_evenly_over_octaves():
    images = np.full((900, 32, 32, 1), 255, np.uint8)
    result = augmented(images, (32, 32), Augmentation(zoom=(0.25, 1), fills=("black",)))
    sides = np.sqrt((result > 128).sum(axis=(1, 2, 3)))
    np.testing.assert_allclose(np.quantile(sides, [0, 0.5, 1]), [8, 16, 32], atol=1)


def test_fills_are_mixed_and_leave_the_image_alone():
    images = np.full((300, 8, 8, 3), 77, np.uint8)
    result = augmented(images, (8, 8), Augmentation(zoom=(0.5, 0.5)))
    np.testing.assert_allclose(result[:, 2:6, 2:6], 77, atol=0.01)
    corners = result[:, 0, 0].round(2)
    np.testing.assert_allclose(result[:, 4, 7], corners, atol=0.01)
    black, mirrored = (corners == 0).all(axis=1), (corners == 77).all(axis=1)
    assert 70 < black.sum() < 130
    assert 70 < mirrored.sum() < 130
    assert len(np.unique(corners[~black & ~mirrored], axis=0)) > 70


def test_clutter_is_a_neighbours_pixels_and_a_share_of_the_images_lies_off_centre():
    images = np.broadcast_to(np.uint8(np.arange(1, 251))[:, None, None, None], (250, 8, 8, 1))
    settings = Augmentation(zoom=(0.5, 0.5), fills=("clutter",), off_centre=0.5)
    result = augmented(images, (8, 8), settings).round()
    own = result == images
    assert (own.sum((1, 2, 3)) == 16).all()
    np.testing.assert_array_equal(result[~own], np.roll(images, 1, axis=0)[~own])
    corners = [tuple(np.argwhere(mask)[0, :2]) for mask in own]
    assert 110 < corners.count((2, 2)) < 160
    assert {top for top, _ in corners} == {left for _, left in corners} == set(range(5))


@pytest.mark.parametrize("zoom", [0.7, 1.3])
def test_an_image_off_centre_never_leaves_the_frame_or_uncovers_it(zoom):
    settings = Augmentation(zoom=(zoom, zoom), fills=("black",), off_centre=1)
    result = augmented(np.full((200, 10, 10, 1), 255, np.uint8), (10, 10), settings)
    assert set((result > 128).sum((1, 2, 3))) == {min(round(10 * zoom), 10) ** 2}


def test_the_seed_alone_decides_also_inside_a_pipeline():
    images = noise(4, 12, 12, 1)
    batches = tf.data.Dataset.from_tensor_slices(images).batch(4)
    in_graph = batches.map(lambda batch: augment(batch, (8, 8), EVERYTHING, tf.constant([1, 2]))[0])
    result = augmented(images, (8, 8), EVERYTHING)
    assert in_graph.element_spec.shape == (None, 8, 8, 1)
    np.testing.assert_allclose(in_graph.get_single_element(), result, atol=0.01)
    assert np.abs(result - augmented(images, (8, 8), EVERYTHING, seed=(1, 3))).mean() > 10
    assert 0 <= result.min() <= result.max() <= 255


@pytest.mark.parametrize(
    ("name", "value"),
    [("zoom", (1.5, 0.5)), ("zoom", (50, 150)), ("zoom", (0, 1)), ("shift", 4), ("fills", ())],
)
def test_impossible_settings_name_their_flag(name, value):
    with pytest.raises(UserError, match=f"--{name}"):
        Augmentation(**{name: value})


def test_each_placement_is_where_the_image_went():
    settings = Augmentation(True, 0.1, (0.3, 0.7), ("black",), off_centre=0.5)
    white = tf.fill((200, 60, 45, 1), np.uint8(255))
    images, placements = (each.numpy() for each in augment(white, (40, 30), settings, [1, 2]))
    whole = 0
    for image, (zoom, *centre) in zip(images[..., 0] > 128, placements, strict=True):
        if image[[0, -1]].any() or image[:, [0, -1]].any():
            continue  # perhaps cut off by the shift
        whole += 1
        found = np.argwhere(image) + 0.5
        np.testing.assert_allclose(found.mean(0) / (40, 30) - 0.5, centre, atol=1e-6)
        np.testing.assert_allclose(np.ptp(found, axis=0) + 1, zoom * np.array([40, 30]), atol=0.5)
    assert whole > 100


def test_a_share_of_the_images_keeps_its_size():
    images = noise(400, 8, 8, 1)
    result = augmented(images, (8, 8), Augmentation(zoom=(0.5, 0.7), off_centre=1, unzoomed=0.25))
    assert 70 < (np.abs(result - images).max((1, 2, 3)) < 0.01).sum() < 130


def test_clutter_shows_the_whole_of_an_image_that_is_stored_larger():
    images = noise(2, 24, 36, 1)
    result = augmented(images, (16, 24), Augmentation(zoom=(0.25, 0.25), fills=("clutter",)))
    whole = resized_by_pillow(images[0], 16, 24)
    rolls = (np.roll(whole, shift, (0, 1)) for shift in np.ndindex(16, 24))
    assert min(np.abs(rolled[:6] - result[1, :6]).max() for rolled in rolls) < 0.01
