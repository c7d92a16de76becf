import io
import struct
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image

from scaleproof.errors import UserError
from scaleproof.images import (
    ImageTooLargeError,
    UnreadableImageError,
    decode,
    pixel_count,
    with_channels,
)

# Four flat blocks, wider than high: every turn or flip changes it, and lossy formats keep it.
BLOCKS = np.uint8([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [230, 220, 40]]])
PICTURE = BLOCKS.repeat(32, axis=0).repeat(48, axis=1)
NOISE = np.random.default_rng(0).integers(0, 256, (128, 128, 3), np.uint8)
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "HEIF", "PPM"]

# How a camera stores an upright scene under each orientation, from the EXIF standard's table
# of where the stored first row and first column belong.
STORED = {
    1: lambda scene: scene,
    2: lambda scene: scene[:, ::-1],
    3: lambda scene: scene[::-1, ::-1],
    4: lambda scene: scene[::-1],
    5: lambda scene: scene.swapaxes(0, 1),
    6: lambda scene: scene[:, ::-1].swapaxes(0, 1),
    7: lambda scene: scene[::-1, ::-1].swapaxes(0, 1),
    8: lambda scene: scene[::-1].swapaxes(0, 1),
}


def saved(image, format, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(
        file, format, **options
    )
    return file.getvalue()


def png(width, height, depth, colour_type, rows=(), key=None):
    """Pillow cannot write these depths, nor a header without its pixels."""

    def chunk(kind, body):
        return struct.pack(f">I4s{len(body)}sI", len(body), kind, body, zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0))
        + (chunk(b"tRNS", key) if key else b"")
        + chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows), 1))
        + chunk(b"IEND", b"")
    )


def assert_shows(pixels, expected):
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    assert np.abs(pixels.astype(int) - expected).mean() < 5


@pytest.mark.parametrize("format", FORMATS)
def test_content_decides_the_format_and_a_path_equals_its_bytes(format, tmp_path):
    path = tmp_path / "фото 1.JPG"
    path.write_bytes(saved(PICTURE, format))
    assert_shows(decode(path), PICTURE)
    np.testing.assert_array_equal(decode(path), decode(path.read_bytes()))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_is_turned_upright_once(format, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    file = saved(STORED[orientation](PICTURE).copy(), format, exif=exif.tobytes())
    assert_shows(decode(file), PICTURE)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_damaged_metadata_does_not_lose_the_photo(format):
    assert_shows(decode(saved(PICTURE, format, exif=b"Exif\0\0not a directory")), PICTURE)


@pytest.mark.parametrize(
    ("format", "dtype"), [("PNG", "<u2"), ("TIFF", "<u2"), ("TIFF", ">u2"), ("PPM", "<u2")]
)
def test_sixteen_bit_grey_is_scaled(format, dtype):
    samples = np.array([[0, 300, 257 * 100, 40_000, 65_535]], dtype)
    assert decode(saved(samples, format)).tolist() == [[[0], [1], [100], [156], [255]]]


def test_a_grey_map_is_scaled_by_its_own_maximum():
    file = b"P5 3 1 4095\n" + struct.pack(">3H", 0, 819, 4095)
    assert decode(file).ravel().tolist() == [0, 51, 255]


def test_floats_run_from_zero_to_one():
    assert decode(saved(np.float32([[0, 0.2, 1]]), "TIFF")).ravel().tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    "samples", [np.float32([[0, 900]]), np.float32([[0, np.nan]]), np.int32([[0, 200]])]
)
def test_samples_without_a_known_range_are_refused(samples):
    with pytest.raises(UnreadableImageError, match="8 or 16 unsigned bits"):
        decode(saved(samples, "TIFF"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
def test_transparency_goes_onto_white(format):
    alpha = np.uint8([[0, 255], [102, 255]]).repeat(32, axis=0).repeat(48, axis=1)[..., None]
    expected = PICTURE * (alpha / 255) + (255 - alpha)
    assert_shows(decode(saved(np.dstack([PICTURE, alpha]), format)), expected)


def test_transparent_grey_stays_grey():
    file = saved(np.uint8([[[10, 0], [0, 102], [10, 255]]]), "PNG")
    assert decode(file).tolist() == [[[255], [153], [10]]]


@pytest.mark.parametrize(
    ("format", "transparency", "second"),
    [("GIF", 0, [0, 0, 0]), ("PNG", 0, [0, 0, 0]), ("PNG", b"\x00\x66", [153, 153, 153])],
)
def test_a_palette_may_be_transparent(format, transparency, second):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([200, 0, 0, 0, 0, 0])
    assert decode(saved(image, format, transparency=transparency)).tolist() == [[[255] * 3, second]]


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key", "opaque"),
    [
        (2, 0, "60", "0001", [170]),
        (4, 0, "35", "0003", [85]),
        (8, 0, "0305", "0003", [5]),
        (16, 0, "03000301", "0300", [3]),
        (8, 2, "010203010204", "000100020003", [1, 2, 4]),
        (16, 2, "010002000300010002000400", "010002000300", [1, 2, 4]),
    ],
)
def test_a_transparent_colour_is_matched_at_every_depth(depth, colour_type, row, key, opaque):
    file = png(2, 1, depth, colour_type, [bytes.fromhex(row)], bytes.fromhex(key))
    assert decode(file).tolist() == [[[255] * len(opaque), opaque]]


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_is_not_inverted(format):
    inks = np.dstack([255 - PICTURE, np.zeros(PICTURE.shape[:2], np.uint8)])
    assert_shows(decode(saved(Image.frombytes("CMYK", (96, 64), inks.tobytes()), format)), PICTURE)


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP", "TIFF", "MPO"])
def test_several_frames_give_the_first(format):
    later = [Image.fromarray(255 - PICTURE)]
    assert_shows(decode(saved(PICTURE, format, save_all=True, append_images=later)), PICTURE)


@pytest.mark.parametrize("format", FORMATS)
def test_half_a_file_is_an_error(format):
    file = saved(NOISE, format)
    with pytest.raises(UnreadableImageError, match="damaged"):
        decode(file[: len(file) // 2])


def test_a_tiled_heic_that_lost_its_last_tiles_is_an_error(monkeypatch):
    monkeypatch.setattr(pillow_heif.options, "GRID_TILE_SIZE", 64)
    file = saved(NOISE, "HEIF")
    assert decode(file).shape == NOISE.shape
    with pytest.raises(UnreadableImageError, match="truncated"):
        decode(file[: len(file) * 3 // 4])


def test_heic_is_read_without_the_encoder_that_is_under_the_gpl():
    script = "import sys; sys.modules['pillow_heif'] = None; from pipelines.images import decode; "
    script += "print(decode(sys.stdin.buffer.read()).shape)"
    shape = subprocess.check_output([sys.executable, "-c", script], input=saved(PICTURE, "HEIF"))
    assert shape.decode().strip() == str(PICTURE.shape)


@pytest.mark.parametrize("format", ["EPS", "TGA", "ICO"])
def test_pillows_other_readers_stay_shut(format):
    with pytest.raises(UnreadableImageError, match="JPEG, PNG"):
        decode(saved(PICTURE, format))


def test_empty_and_missing_files_say_so(tmp_path):
    with pytest.raises(UnreadableImageError, match="empty"):
        decode(b"")
    with pytest.raises(UnreadableImageError, match="No such file"):
        decode(tmp_path / "gone.png")


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")  # pytest resets ours
@pytest.mark.parametrize("height", [10_001, 60_000])
def test_too_many_pixels_are_refused_from_the_header_alone(height):
    with pytest.raises(ImageTooLargeError, match="200 megapixels"):
        decode(png(20_000, height, 8, 0))


def test_pixels_are_counted_from_the_header_alone():
    assert pixel_count(png(3_000, 4_000, 8, 2)) == 12_000_000


@pytest.mark.slow
def test_the_largest_allowed_image_decodes_in_silence(tmp_path):
    path = tmp_path / "large.png"
    path.write_bytes(png(20_000, 10_000, 1, 0, [bytes(2_500)] * 10_000))
    script = "import sys, pathlib, scaleproof.images as m; "
    script += "print(m.decode(pathlib.Path(sys.argv[1])).shape, 'tensorflow' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(10000, 20000, 1) False\n", "")


def test_threads_get_the_same_pixels():
    files = [saved(NOISE, format) for format in FORMATS] * 4
    with ThreadPoolExecutor(8) as pool:
        for file, pixels in zip(files, pool.map(decode, files), strict=True):
            np.testing.assert_array_equal(pixels, decode(file))


def test_colour_becomes_luma_for_files_and_batches_alike():
    grey = with_channels(np.stack([NOISE, NOISE[::-1]]), 1)
    np.testing.assert_allclose(grey[0, ..., 0], NOISE @ [0.299, 0.587, 0.114], atol=0.51)
    np.testing.assert_array_equal(grey[1], decode(saved(NOISE[::-1].copy(), "PNG"), channels=1))


def test_grey_survives_a_trip_through_colour():
    grey = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    colour = decode(saved(grey[..., 0], "PNG"), channels=3)
    np.testing.assert_array_equal(colour, np.broadcast_to(grey, (16, 16, 3)))
    np.testing.assert_array_equal(with_channels(colour, 1), grey)


def test_other_channel_counts_are_refused():
    with pytest.raises(UserError, match="2 channels into 3"):
        with_channels(np.zeros((4, 4, 2), np.uint8), 3)
