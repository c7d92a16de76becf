"""From a decoded image of any mode to upright, opaque 8-bit pixels."""

from collections.abc import Callable

import numpy as np
from PIL import ExifTags, Image

from scaleproof.images.errors import UnreadableImageError

BACKGROUND = "white"
"""What shows through transparent pixels, as on a page. Black would hide dark drawings."""

NO_RANGE = (
    "its signed or 32-bit samples have no agreed black and white; "
    "save it with 8 or 16 unsigned bits"
)
STRIP_PIXELS = 2**22

# For each EXIF orientation: whether rows and columns are swapped, then the step along each.
_STORED_AS = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, -1, 1),
    7: (True, -1, -1),
    8: (True, 1, -1),
}

ToSrgb = Callable[[Image.Image], Image.Image]


def flatten(image: Image.Image, to_srgb: ToSrgb | None = None) -> np.ndarray:
    """Give uint8 (height, width, 1 or 3). It works in strips, so a large photo is not copied."""
    width, height = image.size
    swapped, down, across = _stored_as(image)
    step = max(STRIP_PIXELS // width, 1)
    channels = 1 if is_grey(image) else 3
    pixels = np.empty((width, height, channels) if swapped else (height, width, channels), np.uint8)
    stored = (pixels.swapaxes(0, 1) if swapped else pixels)[::down, ::across]
    for top in range(0, height, step):
        strip = image if step >= height else image.crop((0, top, width, min(top + step, height)))
        strip = _eight_bit(strip, image)
        if not (to_srgb and strip.mode == "CMYK"):
            strip = _opaque(strip)
        stored[top : top + step] = np.atleast_3d(np.asarray(to_srgb(strip) if to_srgb else strip))
    return pixels


def as_image(pixels: np.ndarray) -> Image.Image:
    """From uint8 (height, width, 1 or 3)."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)


def is_grey(image: Image.Image) -> bool:
    return image.mode in ("1", "L", "LA") or image.mode.startswith(("I", "F"))


def to_levels(samples: np.ndarray, white: int) -> np.ndarray:
    """Scale by the range of the format, never by the content, so equal samples stay equal."""
    if not 0 <= samples.min() <= samples.max() <= white:
        raise UnreadableImageError(NO_RANGE)
    levels = np.multiply(samples, 255 / white, dtype=np.float32)
    return np.rint(levels, out=levels).astype(np.uint8)


def _stored_as(image: Image.Image) -> tuple[bool, int, int]:
    # `ImageOps.exif_transpose` also rewrites the metadata, which fails on many cameras' files.
    try:
        return _STORED_AS[image.getexif()[ExifTags.Base.Orientation]]
    except Exception:  # Viewers show a photo whose metadata is missing or damaged as it is stored.
        return False, 1, 1


def _eight_bit(strip: Image.Image, whole: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow would clip. Colour it scales itself."""
    if not strip.mode.startswith(("I", "F")):
        return strip
    if strip.mode == "I" and whole.format == "TIFF":
        raise UnreadableImageError(NO_RANGE)
    samples = np.asarray(strip)
    tiff_tags = getattr(whole, "tag_v2", {})
    bits = tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    grey = to_levels(samples, 1 if strip.mode == "F" else 2**bits - 1)
    zero_is_white = tiff_tags.get(ExifTags.Base.PhotometricInterpretation) == 0
    result = Image.fromarray(255 - grey if zero_is_white else grey)
    if (key := whole.info.get("transparency")) is not None:
        result.putalpha(Image.fromarray(samples != key))
    return result


def _opaque(image: Image.Image) -> Image.Image:
    mode = "L" if is_grey(image) else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image if image.mode == f"{mode}A" else image.convert(f"{mode}A")
    page = Image.new(mode, image.size, BACKGROUND)
    page.paste(layer, mask=layer)
    return page
