import numpy as np
import pytest
from PIL import Image

from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError

NOISE = np.random.default_rng(0).integers(0, 256, (40, 12, 12), np.uint8)
DEEP = NOISE.astype(np.uint16)
STARS = np.where(NOISE > 245, NOISE, NOISE // 64)
WHITE_INK = np.stack([np.full_like(NOISE, 255)] * 3 + [NOISE], axis=-1)


def as_files(images, folder, **flags):
    for number, image in enumerate(images):
        (folder / f"{number % 2}").mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / f"{number % 2}/{number}.png")
    return open_source(DataSettings(str(folder), **flags))


def as_array(images, folder):
    np.savez(folder / "data.npz", x_train=images, y_train=np.arange(len(images)) % 2)
    return open_source(DataSettings(str(folder / "data.npz")))


@pytest.mark.parametrize("opened", [as_files, as_array])
@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (DEEP * 4, r"0 to 1,023 \(10 bits\).* by 64"),
        (DEEP * 16, r"0 to 4,095 \(12 bits\).* by 16"),
        (DEEP * 64, r"0 to 16,383 \(14 bits\).* by 4"),
        (NOISE // 128, "0 to 1 of 0 to 255"),
        (NOISE | 255, "every pixel is 255"),
    ],
)
def test_blank_or_nearly_black_data_stops_with_its_cause(opened, images, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        opened(images, tmp_path)


@pytest.mark.parametrize("opened", [as_files, as_array])
@pytest.mark.parametrize(
    "images",
    [
        STARS,
        STARS.astype(np.uint16) * 100,
        NOISE // 8,
        np.concatenate([NOISE, NOISE[:8] * 0]),
        np.concatenate([DEEP * 257, DEEP[:8] * 4]),
    ],
)
def test_sparse_or_dark_data_and_a_few_blank_frames_pass(opened, images, tmp_path):
    assert len(opened(images, tmp_path).examples) == len(images)


@pytest.mark.parametrize(("images", "cause"), [(WHITE_INK, "transparency"), (DEEP * 16, "12 bits")])
def test_a_share_of_lost_files_stops_the_data_but_not_an_older_run(images, cause, tmp_path):
    mixed = [*images[:10], *NOISE[10:]]
    with pytest.raises(UserError, match=f"In 10 images .*{cause}"):
        as_files(mixed, tmp_path)
    assert len(as_files(mixed, tmp_path, reading_version=1).examples) == 40


def test_dark_ink_on_transparency_passes(tmp_path):
    ink = WHITE_INK * np.uint8([0, 0, 0, 1])
    np.testing.assert_array_equal(as_files(ink, tmp_path).load(0, 1)[..., 0], 255 - NOISE[0])
