"""Files that Pillow alone misreads, wrongly refuses or wrongly accepts."""

import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms

from pipelines.examples import Content
from pipelines.settings import DataSettings
from pipelines.sources import open_source
from scaleproof.errors import UserError
from scaleproof.images import UnreadableImageError, decode, pixel_count

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
DEEP = NOISE.astype(np.uint16) * 257
ADOBE_RGB = imagecodecs.cms_profile("adobergb")
BRICK = np.full((32, 32, 3), (180, 90, 60), np.uint8)
END = b"\xff\xd9"


def saved(pixels, format, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, format, **options)
    return file.getvalue()


def tiff(samples, photometric, planes=False, **options):
    file = io.BytesIO()
    if samples.ndim == 3:
        options["planarconfig"] = "separate" if planes else "contig"
    samples = np.moveaxis(samples, 2, 0) if planes else samples
    tifffile.imwrite(file, samples, photometric=photometric, **options)
    return file.getvalue()


def by_pillow(file):
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(file))))


@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw", "byteorder": ">", "tile": (16, 16)}]
)
@pytest.mark.parametrize("planes", [False, True])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize(
    "samples", [NOISE, DEEP, NOISE / np.float32(255), (NOISE - np.int16(128)).astype(np.int8)]
)
def test_a_tiff_gives_its_picture_in_every_layout(samples, photometric, planes, options):
    file = tiff(samples, photometric, planes, **options)
    np.testing.assert_array_equal(decode(file), NOISE)
    assert pixel_count(file) == 48 * 64
    grey = tiff(samples[..., 0], "minisblack", **options)
    np.testing.assert_array_equal(decode(grey), NOISE[..., :1])


def test_tiff_planes_keep_their_orientation_and_transparency():
    turned = tiff(np.rot90(DEEP), "rgb", True, extratags=[(274, "H", 1, 6)])
    np.testing.assert_array_equal(decode(turned), NOISE)
    for kind, grey in [("unassalpha", 100), ("assocalpha", 40)]:
        file = tiff(np.uint16([[[grey, 102]] * 2]) * 257, "minisblack", True, extrasamples=[kind])
        assert decode(file).ravel().tolist() == [193, 193]


@pytest.mark.parametrize("planes", [False, True])
def test_many_bands_are_named_as_the_cause(planes):
    with pytest.raises(UnreadableImageError, match="6 bands"):
        decode(tiff(np.dstack([NOISE, NOISE]), "minisblack", planes))


@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_needs_all_its_pixels_but_no_end_marker(mode, options):
    file = saved(NOISE, "JPEG", mode, comment=END, **options)
    for whole in (file[:-2], file[:-1], file + b"a trailer"):
        np.testing.assert_array_equal(decode(whole), decode(file))
    for cut in (len(file) // 2, len(file) - 300, file.rindex(b"\xff\xda")):
        for ending in (END, b""):
            with pytest.raises(UnreadableImageError, match="damaged"):
                decode(file[:cut] + ending)
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode(file[: len(file) // 2].ljust(len(file), b"\0"))


def test_a_jpeg_may_be_grey_to_its_end():
    assert (decode(saved(np.full((40, 40, 3), 128, np.uint8), "JPEG")) == 128).all()


@pytest.mark.parametrize("mode", ["RGB", "L", "I;16"])
def test_a_ppm_may_be_followed_only_by_space_or_another_image(mode):
    pixels = NOISE if mode == "RGB" else (NOISE if mode == "L" else DEEP)[..., 0]
    file = saved(pixels, "PPM")
    for ending in (b"\n", b"\r\n", file):
        np.testing.assert_array_equal(decode(file + ending), decode(file))
    for longer in (file.replace(b"\n", b"\r\n"), file + b"abc"):
        with pytest.raises(UnreadableImageError, match="longer than its header"):
            decode(longer)


def in_srgb(linear):
    return 255 * (1.055 * np.asarray(linear) ** (1 / 2.4) - 0.055)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_adobe_rgb_becomes_srgb(format):
    matrix = [[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]]
    shown = decode(saved(BRICK, format, icc_profile=ADOBE_RGB))
    np.testing.assert_allclose(shown[9, 9], in_srgb(matrix @ (BRICK[0, 0] / 255) ** 2.2), atol=3)


@pytest.mark.parametrize("format", ["HEIF", "AVIF"])
def test_display_p3_named_by_its_number_becomes_srgb(format):
    file = saved(BRICK, format, quality=100, color_primaries=1, save_nclx_profile=True)
    assert b"nclx\0\1" in file
    matrix = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
    expected = in_srgb(matrix @ ((BRICK[0, 0] / 255 + 0.055) / 1.055) ** 2.4)
    np.testing.assert_allclose(
        decode(file.replace(b"nclx\0\1", b"nclx\0\x0c"))[9, 9], expected, atol=3
    )


def test_a_grey_profile_gives_grey():
    linear = imagecodecs.cms_profile("gray", gamma=1.0)
    shown = decode(saved(np.uint8([[51, 128]]), "PNG", icc_profile=linear))
    np.testing.assert_allclose(shown, in_srgb([[[0.2], [128 / 255]]]), atol=1)


def test_srgb_and_broken_or_unfitting_profiles_change_nothing():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    for profile in (srgb, b"junk", ADOBE_RGB[:200], imagecodecs.cms_profile("gray", gamma=1.0)):
        np.testing.assert_array_equal(decode(saved(NOISE, "PNG", icc_profile=profile)), NOISE)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_strips_join_up(orientation, monkeypatch):
    exif = Image.Exif()
    exif[274] = orientation
    files = [saved(NOISE, "PNG", "P", exif=exif, transparency=40), tiff(DEEP, "rgb", True)]
    whole = [decode(file) for file in files]
    for module in ("flatten", "tiff"):
        monkeypatch.setattr(f"scaleproof.images.{module}.STRIP_PIXELS", 64 * 5)
    for file, pixels in zip(files, whole, strict=True):
        np.testing.assert_array_equal(decode(file), pixels)


def source_of(files, folder, **flags):
    for name, file in {**files, "z/other.png": saved(NOISE[::-1], "PNG")}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(file)
    return open_source(DataSettings(str(folder), **flags))


@pytest.mark.parametrize(
    "file",
    [
        saved(NOISE, "PNG", icc_profile=ADOBE_RGB),
        tiff(DEEP, "rgb", True),
        tiff(NOISE[..., 0].view(np.int8), "minisblack"),
    ],
    ids=["profile", "planes", "signed"],
)
def test_a_corrected_file_keeps_the_digest_that_stored_runs_know(file, tmp_path):
    source = source_of({"a/1.png": file}, tmp_path)
    assert source.examples["digest"][0] == Content.of(by_pillow(file)).digest
    assert Content.of(decode(file)).digest != source.examples["digest"][0]
    np.testing.assert_array_equal(source.load(0, 3), decode(file, 3))


def test_an_older_run_keeps_the_files_that_it_had(tmp_path):
    jpeg = saved(NOISE, "JPEG")
    files = {"a/half.jpg": jpeg[: len(jpeg) // 2] + END, "a/no-end.jpg": jpeg[:-2]}
    for version, kept in [(1, "a/half.jpg"), (5, "a/no-end.jpg")]:
        source = source_of(files, tmp_path, skip_unreadable=True, reading_version=version)
        assert source.examples["source"].tolist() == [kept, "z/other.png"]
        assert source.load(source.examples.index[0], 3).shape == NOISE.shape


def test_a_long_list_of_broken_files_is_cut(tmp_path):
    with pytest.raises(UserError, match=r"(?s)Cannot read 30 images.*and 20 more") as raised:
        source_of({f"a/{number}.png": b"" for number in range(30)}, tmp_path)
    assert str(raised.value).count("is empty") == 10
