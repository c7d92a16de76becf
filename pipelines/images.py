"""The one decoder: file bytes to upright 8-bit pixels, for training, `predict` and `serve` alike.

Importing this module sets Pillow's size limit to `MAX_PIXELS` and teaches it to read HEIC.
"""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from pipelines.errors import UserError

MAX_PIXELS = 200_000_000
BACKGROUND = "white"
"""What shows through transparent pixels, as on a page. Black would hide dark drawings."""

# Files may come from strangers, so Pillow's rarer readers stay shut: one runs Ghostscript.
_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png", ".apng"),
    "WEBP": (".webp",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
}
IMAGE_SUFFIXES = frozenset(suffix for group in _SUFFIXES_BY_FORMAT.values() for suffix in group)
"""In lower case. They say which files in a folder are images; content decides the format."""

_TURN_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"it has more than {MAX_PIXELS // 1_000_000} megapixels; save a smaller copy"

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
# Pillow's checks stay on, because some readers allocate while they parse the header. Its
# warnings are about sizes that we refuse anyway, or about metadata that we do not use.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


class UnreadableImageError(UserError):
    """A file that gives no pixels. The message says why; the caller says which file."""


class ImageTooLargeError(UnreadableImageError):
    """An image whose header announces more than `MAX_PIXELS`."""


def decode(file: bytes | Path, channels: int | None = None) -> np.ndarray:
    """The image as a viewer shows it: uint8 (height, width, 1 or 3), which may be read-only.

    Without `channels`, a grey file gives one channel and any other three. An animation or a
    file of several pages gives its first image. Safe to call from several threads.
    """
    with _opened(file) as image:
        _match_colour_key_to_pixels(image)
        # Loading turns TIFF and HEIC upright and clears their tag, so the tag is read after it.
        image.load()
        turn = _turn_to_upright(image)
        flat = _opaque(_eight_bit(image))
        pixels = np.atleast_3d(np.asarray(flat if turn is None else flat.transpose(turn)))
    return pixels if channels is None else with_channels(pixels, channels)


def pixel_count(file: bytes | Path) -> int:
    """Width times height, from the header alone: a measure of what decoding will cost."""
    with _opened(file) as image:
        return image.width * image.height


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Convert uint8 (..., height, width, 1 or 3): grey is repeated, colour becomes BT.601 luma."""
    present = pixels.shape[-1]
    if present == channels:
        return pixels
    if (present, channels) == (1, 3):
        return np.repeat(pixels, 3, axis=-1)
    if (present, channels) == (3, 1):
        rows = Image.fromarray(pixels.reshape(-1, *pixels.shape[-2:]))
        return np.asarray(rows.convert("L")).reshape(*pixels.shape[:-1], 1)
    raise UserError(f"Cannot turn {present} channels into {channels}: images have 1 or 3.")


@contextmanager
def _opened(file: bytes | Path) -> Iterator[ImageFile.ImageFile]:
    """The image before it is decoded. Whatever fails in the block becomes one of our errors."""
    try:
        with io.BytesIO(file) if isinstance(file, bytes) else file.open("rb") as stream:
            if not stream.read(1):
                raise UnreadableImageError("the file is empty")
            image = Image.open(stream, formats=tuple(_SUFFIXES_BY_FORMAT))
            if image.width * image.height > MAX_PIXELS:
                raise ImageTooLargeError(_TOO_LARGE)
            if image.format == "HEIF" and _ends_inside_its_pixels(stream):
                raise UnreadableImageError("it is damaged (image file is truncated)")
            yield image
    except (UnreadableImageError, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise ImageTooLargeError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        formats = ", ".join(_SUFFIXES_BY_FORMAT)
        raise UnreadableImageError(
            f"it is damaged, or not an image in one of the formats {formats}"
        ) from error
    except Exception as error:  # Pillow's readers report damage through many exception types.
        reason = getattr(error, "strerror", None) or f"it is damaged ({str(error).strip()})"
        raise UnreadableImageError(reason) from error


def _ends_inside_its_pixels(heif: IO[bytes]) -> bool:
    """Phones store a photo as tiles, and libheif leaves missing ones blank without a word."""
    file_size = heif.seek(0, io.SEEK_END)
    box_start = 0
    while box_start + 16 <= file_size:
        heif.seek(box_start)
        size, kind, long_size = struct.unpack(">I4sQ", heif.read(16))
        size = long_size if size == 1 else size
        box_start += size
        if kind == b"mdat" or size < 8:
            return box_start > file_size
    return False


def _turn_to_upright(image: Image.Image) -> Image.Transpose | None:
    # `ImageOps.exif_transpose` also rewrites the metadata, which fails on many cameras' files.
    try:
        return _TURN_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a photo whose metadata is damaged as it is stored.
        return None


def _match_colour_key_to_pixels(image: ImageFile.ImageFile) -> None:
    """Pillow brings a PNG's samples to 8 bits, but not the colour that stands for transparent."""
    if image.format != "PNG" or (key := image.info.get("transparency")) is None:
        return
    match image.tile[0].args:
        case "L;2":
            image.info["transparency"] = (key & 0b11) * 85
        case "L;4":
            image.info["transparency"] = (key & 0b1111) * 17
        case "RGB;16B":
            image.info["transparency"] = tuple(sample >> 8 for sample in key)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale deep grey by the range of its format. Pillow would clip it; colour it scales itself."""
    if not image.mode.startswith(("I", "F")):
        return image
    samples = np.asarray(image)
    tiff_tags = getattr(image, "tag_v2", {})
    bits = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    white = 1 if image.mode == "F" else 2**bits - 1
    signed_or_wide = image.mode == "I" and image.format == "TIFF"
    if signed_or_wide or not 0 <= samples.min() <= samples.max() <= white:
        raise UnreadableImageError(
            "its signed or 32-bit samples have no agreed black and white; "
            "save it with 8 or 16 unsigned bits"
        )
    levels = np.multiply(samples, 255 / white, dtype=np.float32)
    grey = np.rint(levels, out=levels).astype(np.uint8)
    zero_is_white = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    result = Image.fromarray(255 - grey if zero_is_white else grey)
    if (key := image.info.get("transparency")) is not None:
        result.putalpha(Image.fromarray(samples != key))
    return result


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
    page = Image.new(mode, image.size, BACKGROUND)
    page.paste(layer, mask=layer)
    return page
