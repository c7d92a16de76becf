"""The TIFF layouts that Pillow misreads or refuses: planes, bands, signed bytes and floats."""

import io
from importlib.util import find_spec
from math import prod

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile, TiffPage

from scaleproof.images.errors import MAX_PIXELS, TOO_LARGE, ImageTooLargeError, UnreadableImageError
from scaleproof.images.flatten import NO_RANGE, STRIP_PIXELS, to_levels

_GREY = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
_ALPHA = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
# Files may be untrusted, so codecs that embed whole images, such as JPEG, are disabled.
_COMPRESSIONS = {
    COMPRESSION[name]
    for name in ("NONE", "LZW", "ADOBE_DEFLATE", "DEFLATE", "PACKBITS", "LZMA", "ZSTD")
}


def unusual_page(data: bytes) -> TiffPage | None:
    """The first page's header, unless the file is one for Pillow."""
    try:
        page = TiffFile(io.BytesIO(data)).pages.first
    except Exception:  # Pillow forgives more, and names the damage if it cannot.
        return None
    if page.compression not in _COMPRESSIONS or page.bitspersample not in range(8, 65):
        return None
    is_unusual = (
        page.sampleformat != 1
        or page.bitspersample > 16
        or (page.samplesperpixel > 1 and (page.planarconfig == 2 or page.photometric in _GREY))
        or (page.photometric == PHOTOMETRIC.RGB and page.bitspersample not in (8, 16))
        or len(page.extrasamples) > 1
        or (page.parent.byteorder == ">" and (page.parent.is_bigtiff or page.bitspersample > 8))
    )
    if not is_unusual or page.photometric not in (*_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.SEPARATED):
        return None
    area = page.imagewidth * page.imagelength
    if area > MAX_PIXELS or max(prod(page.shaped), prod(page.chunks)) > 4 * MAX_PIXELS:
        raise ImageTooLargeError(TOO_LARGE)
    return page


def read_page(page: TiffPage) -> Image.Image:
    """As an 8-bit image that carries the page's orientation and colour profile."""
    mode, bands = _mode(page)
    try:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    except Exception as error:
        if find_spec("imagecodecs") or "imagecodecs" not in str(error):
            raise
        raise UnreadableImageError(
            "this kind of TIFF needs imagecodecs; install it with `pip install imagecodecs`"
        ) from error
    samples = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
    height, width = samples.shape[:2]
    image = Image.new(mode.upper(), (width, height))
    step = max(STRIP_PIXELS // width, 1)
    for top in range(0, height, step):
        levels = _levels(samples[top : top + step, :, bands], page.bitspersample)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            levels[..., : len(mode.rstrip("Aa"))] ^= 255
        strip = Image.frombytes(mode, (width, len(levels)), levels.tobytes())
        image.paste(strip.convert(image.mode), (0, top))
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    image.info["icc_profile"] = page.tags.valueof("InterColorProfile")
    return image


def _mode(page: TiffPage) -> tuple[str, list[int]]:
    """Pillow's name for the bands that a viewer shows, and their positions."""
    count, extras = page.samplesperpixel, page.extrasamples
    if page.photometric == PHOTOMETRIC.SEPARATED:
        return "CMYK", [0, 1, 2, 3]
    alphas = {at: kind for at, kind in enumerate(extras, count - len(extras)) if kind in _ALPHA}
    colours = count - len(alphas) if page.photometric in _GREY else 3
    if colours not in (1, 3):
        raise UnreadableImageError(
            f"it has {colours} bands and does not say which to show; save one band or three"
        )
    mode, bands = ("L", [0]) if colours == 1 else ("RGB", [0, 1, 2])
    for position, kind in alphas.items():
        return mode + ("a" if kind == EXTRASAMPLE.ASSOCALPHA else "A"), [*bands, position]
    return mode, bands


def _levels(samples: np.ndarray, bits: int) -> np.ndarray:
    if samples.dtype == np.int8:
        return samples.view(np.uint8) ^ np.uint8(128)
    if samples.dtype.kind == "f":
        return to_levels(samples, 1)
    if samples.dtype.kind == "u" and bits <= 16:
        return to_levels(samples, 2**bits - 1)
    raise UnreadableImageError(NO_RANGE)
